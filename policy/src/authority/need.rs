//! What a request asks for, worked out from a run's effects or from an agent's draft.

use std::collections::BTreeSet;
use std::path::Path;

use super::operation::{sets_off, triggers};
use super::{Draft, Evidence, Operation, Refusal, Scope};
use crate::effect::{Effect, FileType, Write, WriteKind};
use crate::{BadValue, List, Permissions, Places, Policy, Rule, Ruling, Subject, check};

/// The most entries in a request's scope. A run that changed more is described by its directories.
const MOST_ENTRIES: usize = 200;
/// The most effects that a request spells out. Its digest covers all.
const MOST_EVIDENCE: usize = 100;
/// The most bytes in one field of a draft.
const LONGEST_FIELD: usize = 4096;

/// What a request asks for.
#[derive(Clone, Debug, Default)]
pub struct Need<'a> {
    pub scope: Scope,
    pub exclusions: Vec<String>,
    /// What the scope was made from. Empty for a draft.
    pub(super) subjects: Vec<Subject<'a>>,
    /// The scope names directories in place of their many changed files.
    pub(super) is_widened: bool,
}

impl<'a> Need<'a> {
    /// The need behind effects and tool calls that escalated.
    pub fn of(effects: &[&'a Effect], tools: &'a [String]) -> Self {
        let mut paths = BTreeSet::new();
        let mut rules: Vec<Rule> =
            tools.iter().filter_map(|tool| Rule::naming(Subject::Tool(tool))).collect();
        for effect in effects {
            let Effect::Write(write) = effect else {
                rules.extend(Rule::naming(*effect));
                continue;
            };
            if let WriteKind::Rename { from } = &write.kind {
                paths.insert(from.as_path());
            }
            paths.insert(write.path.as_path());
        }
        let mut paths = outermost(paths);
        let is_widened = paths.len() > MOST_ENTRIES;
        while paths.len() > MOST_ENTRIES {
            let depth = |path: &Path| path.components().count();
            let deepest = paths.iter().map(|path| depth(path)).max();
            let raised = paths
                .iter()
                .map(|&path| path.parent().filter(|_| Some(depth(path)) == deepest).unwrap_or(path));
            paths = outermost(raised.collect());
        }
        rules.extend(paths.into_iter().filter_map(|path| Rule::naming(&Write::file(path, None))));
        let subjects = effects.iter().map(|&effect| effect.into());
        Self {
            scope: rules.into_iter().collect(),
            exclusions: Vec::new(),
            subjects: subjects.chain(tools.iter().map(|tool| Subject::Tool(tool))).collect(),
            is_widened,
        }
    }

    /// The need that a draft states. Refuses free text where authority is meant.
    pub fn drafted(draft: &Draft, own: &Permissions) -> Result<Self, Refusal> {
        let rules = draft.capability.rules();
        let invalid =
            |cause: &str| Err(Refusal::new(cause, "`previewexec request --schema` prints the form"));
        if rules.is_empty() || rules.len() + draft.exclusions.len() > MOST_ENTRIES {
            return invalid(&format!("a request names from 1 to {MOST_ENTRIES} capabilities and exclusions"));
        }
        if draft.reason.trim().is_empty() || draft.work.trim().is_empty() {
            return invalid("a request needs a reason, and a pointer to the work");
        }
        let exclusions = Scope::writing(&draft.exclusions);
        let entries = rules.iter().map(|rule| &rule.pattern).chain(&draft.exclusions);
        if entries.chain([&draft.reason, &draft.work]).any(|field| field.len() > LONGEST_FIELD) {
            return invalid(&format!("a field of the request is longer than {LONGEST_FIELD} bytes"));
        }
        rules.iter().chain(&exclusions.rules()).try_for_each(|rule| refuse_free_text(rule, own))?;
        let places = own.policy().places();
        let (scope, exclusions) = (draft.capability.absolute(places)?, exclusions.absolute(places)?.write);
        Ok(Self { scope, exclusions, ..Self::default() })
    }

    /// The rulings on the effects, or for a draft on a sample of each entry.
    pub(super) fn rulings<'p>(&'p self, permissions: &'p Permissions) -> impl Iterator<Item = Ruling> + 'p {
        let drafted = if self.subjects.is_empty() { self.scope.rules() } else { Vec::new() };
        let probed = drafted.into_iter().filter_map(|rule| probe(permissions, &rule));
        self.subjects.iter().map(|subject| check(permissions, *subject)).chain(probed)
    }

    /// Whether these permissions allow every effect. A draft has none, and is never met.
    pub fn is_met_by(&self, permissions: &Permissions) -> bool {
        !self.subjects.is_empty() && self.is_allowed_by(permissions)
    }

    pub(super) fn is_allowed_by(&self, permissions: &Permissions) -> bool {
        self.rulings(permissions).all(|ruling| ruling.is_allowed())
    }

    /// The named operations that it involves.
    pub(super) fn operations(&self, policy: &Policy) -> Vec<Operation> {
        let rules = self.scope.rules();
        let is_involved = |operation: &Operation| {
            let triggers = triggers(*operation, policy);
            self.subjects.iter().any(|subject| triggers.matches(*subject))
                || rules.iter().any(|rule| sets_off(rule, &triggers, policy.places()))
        };
        [Operation::Merge, Operation::Deploy, Operation::Spend].into_iter().filter(is_involved).collect()
    }
}

/// Drops each path that lies beneath another, which names it already.
fn outermost(sorted: BTreeSet<&Path>) -> Vec<&Path> {
    let mut paths: Vec<&Path> = sorted.into_iter().collect();
    paths.dedup_by(|path, kept| path.starts_with(*kept));
    paths
}

fn refuse_free_text(rule: &Rule, own: &Permissions) -> Result<(), BadValue> {
    let text = rule.pattern.trim();
    let has_spaces = text.contains(char::is_whitespace);
    let why = match rule.list {
        List::Read | List::Write | List::Sockets
            if has_spaces && !["/", "~/", "./"].iter().any(|start| text.starts_with(start)) =>
        {
            "is free text, not a path; start a path that has spaces with ./, ~/ or /"
        }
        List::Tools if has_spaces || text.contains('*') => "is free text, not the name of one tool",
        List::Commands if text.contains('*') => "is a pattern; name the one command in full",
        List::Commands if check(own, Subject::Line(text)).is_allowed() => {
            "is free text, or a command that needs no approval; name a protected command"
        }
        _ => return Ok(()),
    };
    Err(BadValue::new(text, why))
}

/// The ruling on one thing that an absolute rule names, with its wildcards read as plain letters.
pub(super) fn probe(permissions: &Permissions, rule: &Rule) -> Option<Ruling> {
    let text = rule.pattern.as_str();
    Some(match rule.list {
        List::Read => check(permissions, Subject::Read(text.as_ref())),
        List::Write => check(permissions, &Write::file(text, Some(FileType::File))),
        List::Sockets => check(permissions, Subject::Socket(text.as_ref())),
        List::Commands => check(permissions, Subject::Line(text)),
        List::Tools => check(permissions, Subject::Tool(text)),
        List::Domains => {
            let host = text.replace('*', "any");
            let destination = host.parse().or_else(|_| format!("{host}:443").parse()).ok()?;
            check(permissions, Subject::Connect(&destination))
        }
        List::Env => return None,
    })
}

impl Evidence {
    /// Whether these permissions allow the effects that are spelled out, as far as those can tell.
    pub(super) fn is_allowed_by(&self, permissions: &Permissions) -> bool {
        self.effects.iter().all(|fields| match serde_json::from_value(fields.clone().into()) {
            Ok(Effect::Write(write)) if permissions.policy().judges_content(&write.path) => true,
            Ok(effect) => check(permissions, &effect).is_allowed(),
            Err(_) => false,
        })
    }

    /// `stage` is the digest of the staged content, if there is any.
    pub fn new(command: Vec<String>, effects: &[&Effect], stage: Option<&str>) -> Self {
        let digest_of_effects = || {
            let mut digest = blake3::Hasher::new();
            serde_json::to_writer(std::io::BufWriter::new(&mut digest), effects)
                .expect("effects are plain data");
            digest.finalize().to_string()
        };
        let spell = |effect: &&Effect| match serde_json::to_value(effect) {
            Ok(serde_json::Value::Object(mut fields)) => {
                // A file's bytes may be secret, and the ledger forgets nothing.
                fields.shift_remove("content");
                Some(fields)
            }
            _ => None,
        };
        Self {
            command,
            effects: effects.iter().take(MOST_EVIDENCE).filter_map(spell).collect(),
            count: effects.len(),
            digest: stage.map_or_else(digest_of_effects, str::to_owned),
        }
    }
}

impl Scope {
    /// Whether it names something that only a person may approve.
    pub fn is_protected(&self, permissions: &Permissions) -> bool {
        self.rules()
            .iter()
            .filter_map(|rule| probe(permissions, rule))
            .any(|ruling| ruling.ground == crate::Ground::Protected)
    }

    /// What like requests have in common: the directories of their paths, and all else as it is.
    pub fn template(&self, places: &Places) -> Self {
        let widen = |rule: Rule| {
            let is_too_wide = |up: &&Path| {
                [&places.home, &places.workspace]
                    .iter()
                    .any(|root| Path::new(&Rule::escape_path(root)).starts_with(up))
            };
            let directory = Path::new(&rule.pattern).parent().filter(|up| !is_too_wide(up));
            match (rule.list, directory.and_then(Path::to_str)) {
                (List::Write, Some(directory)) => Rule::new(List::Write, format!("{directory}/**")),
                _ => rule,
            }
        };
        self.rules().into_iter().map(widen).collect()
    }
}

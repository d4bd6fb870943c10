//! The permission rules that coding agents have of their own.
//!
//! A harness matches its rules against the command that the hook rewrote, so the hook has to match
//! the original. Each harness's syntax is translated to one [`NativeRules`].

mod agent;
pub mod claude;
pub mod codex;
mod commands;
pub mod gemini;

use serde_json::{Map, Value};

pub use self::agent::AgentTools;
pub use self::commands::commands;
use crate::effect::Host;
use crate::pattern::{DomainPattern, Wildcard};
use crate::{BadValue, Decision, Imported, List, Places, Rule, RuleSet, Subject};

/// One rule from a harness's settings.
#[derive(Clone, Debug)]
pub struct NativeRule {
    pub decision: Decision,
    /// The rule as it was written, and where.
    pub source: String,
    /// The highest wins, and among equals the strictest.
    priority: u32,
    target: Target,
}

#[derive(Clone, Debug)]
enum Target {
    /// Every call of the tools whose name fits.
    Tool(String),
    /// Calls of a tool in which a parameter fits.
    Parameter {
        tool: String,
        name: String,
        value: String,
    },
    /// Paths or commands, in the policy's own syntax.
    Listed(Rule),
    /// Whole lines that fit once their spaces are gone, for a pattern such as `curl * | sh`.
    Line(String),
    /// Commands that start with these words, with no wrapper looked through.
    Prefix(String),
    /// Calls of a tool in whose arguments, spelled as JSON, this is found.
    Json {
        tool: &'static str,
        regex: regex_lite::Regex,
    },
    Domain(String),
}

/// A tool call, as rules see it.
#[derive(Clone, Copy, Debug)]
pub struct ToolCall<'a> {
    /// The tool's name, and those of any tools whose rules also govern it.
    pub names: &'a [&'a str],
    pub input: &'a Map<String, Value>,
}

/// The rules from all of a harness's files.
#[derive(Clone, Debug, Default)]
pub struct NativeRules(Vec<NativeRule>);

impl NativeRules {
    fn add(&mut self, decision: Decision, priority: u32, target: Target, source: &str) {
        self.0.push(NativeRule { decision, priority, target, source: source.to_owned() });
    }

    /// The rule that decides a call, given one thing that it touches. Of a line's simple commands,
    /// the one that fares worst decides.
    pub fn judge(
        &self,
        call: ToolCall<'_>,
        subject: Option<Subject<'_>>,
        places: &Places,
    ) -> Result<Option<&NativeRule>, BadValue> {
        let argvs = match subject {
            Some(Subject::Line(line)) if !self.0.is_empty() => commands(line),
            _ => Vec::new(),
        };
        let subjects = match &argvs[..] {
            [] => vec![subject],
            _ => argvs.iter().map(|argv| Some(Subject::Argv(argv))).collect(),
        };

        let rank = |rule: &NativeRule| (rule.priority, rule.decision, !rule.names_whole_tool());
        let mut winners: Vec<Option<&NativeRule>> = vec![None; subjects.len()];
        for rule in &self.0 {
            let matches = rule.matcher(call, subject, places)?;
            for (subject, winner) in subjects.iter().zip(&mut winners) {
                if winner.is_none_or(|winner| rank(rule) > rank(winner)) && matches(*subject) {
                    *winner = Some(rule);
                }
            }
        }
        Ok(winners.into_iter().flatten().max_by_key(|rule| rule.decision))
    }

    /// The rules that deny or ask about a path or a domain, for the policy to enforce in a sandbox.
    pub fn restrictions(&self) -> Vec<Imported> {
        let restrictions = self.0.iter().filter(|rule| rule.decision != Decision::Allow);
        let imported = restrictions.filter_map(|native| match &native.target {
            Target::Listed(rule) if rule.list != List::Commands => Some(native.imported(rule.clone())),
            // Otherwise a shell, which no longer prompts, would do what the editing tools may not.
            Target::Tool(tool) if tool == "Edit" || tool == "Write" => Some(Imported {
                decision: Decision::Escalate,
                ..native.imported(Rule::new(List::Write, "."))
            }),
            // The policy has no wildcard but a leading one.
            Target::Domain(domain) if DomainPattern::parse(domain).is_ok() => {
                Some(native.imported(Rule::new(List::Domains, domain)))
            }
            _ => None,
        });
        imported.collect()
    }
}

impl NativeRule {
    /// Makes `rule` a restriction in this one's name. Nobody can be asked in the middle of a read.
    pub fn imported(&self, rule: Rule) -> Imported {
        let decision = if rule.list == List::Read { Decision::Deny } else { self.decision };
        Imported { decision, rule, source: self.source.clone() }
    }

    /// Whether it speaks of a tool as a whole, and not of what the tool touches.
    pub fn names_whole_tool(&self) -> bool {
        matches!(self.target, Target::Tool(_))
    }

    /// A test of each part of `whole`. A rule about another kind of subject is not even compiled.
    fn matcher(
        &self,
        call: ToolCall<'_>,
        whole: Option<Subject<'_>>,
        places: &Places,
    ) -> Result<impl Fn(Option<Subject<'_>>) -> bool, BadValue> {
        let list = whole.and_then(|subject| match subject {
            Subject::Read(_) => Some(List::Read),
            Subject::Write(_) => Some(List::Write),
            Subject::Line(_) | Subject::Argv(_) => Some(List::Commands),
            _ => None,
        });
        let compiled = match &self.target {
            Target::Listed(rule) if Some(rule.list) == list => Some(
                RuleSet::new([rule], places)
                    .map_err(|bad| BadValue::new(&self.source, format!("cannot be used: {bad}")))?,
            ),
            _ => None,
        };
        Ok(move |subject: Option<Subject<'_>>| match (&self.target, subject) {
            (Target::Tool(pattern), _) => call.names.iter().any(|name| wildcard(pattern, name)),
            (Target::Parameter { tool, name, value }, _) => {
                let fits = |given: &Value| wildcard(value, given.as_str().unwrap_or(&given.to_string()));
                call.names.contains(&tool.as_str()) && call.input.get(name).is_some_and(fits)
            }
            (Target::Listed(_), Some(subject)) => compiled.as_ref().is_some_and(|set| set.matches(subject)),
            (Target::Line(pattern), _) => matches!(whole, Some(Subject::Line(line))
                if wildcard(pattern, &line.split_whitespace().collect::<String>())),
            (Target::Prefix(prefix), Some(subject)) => command_text(subject).is_some_and(|text| {
                text.strip_prefix(prefix.as_str())
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
            }),
            (Target::Json { tool, regex }, _) if call.names.contains(tool) => {
                regex.is_match(&gemini::spell_arguments(call.input, subject.and_then(command_text)))
            }
            (Target::Domain(pattern), Some(Subject::Connect(destination))) => match &destination.host {
                Host::Name(name) => domain_fits(pattern, name),
                Host::Address(address) => domain_fits(pattern, &address.to_string()),
            },
            _ => false,
        })
    }
}

fn command_text(subject: Subject<'_>) -> Option<String> {
    match subject {
        Subject::Line(line) => Some(line.trim().to_owned()),
        Subject::Argv(argv) => Some(argv.join(" ".as_ref()).to_string_lossy().into_owned()),
        _ => None,
    }
}

/// A leading `*.` stands for any number of labels. Elsewhere `*` stays within one.
fn domain_fits(pattern: &str, name: &str) -> bool {
    let (any_depth, rest) = pattern.strip_prefix("*.").map_or((false, pattern), |rest| (true, rest));
    let mut labels = name.rsplit('.');
    pattern == "*"
        || rest.rsplit('.').all(|part| labels.next().is_some_and(|label| wildcard(part, label)))
            && labels.next().is_some() == any_depth
}

/// `*` stands for any text.
fn wildcard(pattern: &str, text: &str) -> bool {
    Wildcard::new(pattern.as_bytes()).matches(text.as_bytes())
}

#[cfg(test)]
mod testing {
    use super::*;

    pub fn places() -> Places {
        Places { home: "/h".into(), workspace: "/h/p".into(), ..Places::default() }
    }

    pub fn decide(rules: &NativeRules, tool: &str, subject: Option<Subject<'_>>) -> Option<Decision> {
        let call = ToolCall { names: &[tool], input: &Map::new() };
        rules.judge(call, subject, &places()).unwrap().map(|rule| rule.decision)
    }
}

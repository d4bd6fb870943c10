//! Reads, and what a sandbox must do to enforce the rules on them.

use std::path::{Path, PathBuf};

use super::ruling::fixed;
use super::{Ground, Judge, Ruling, Subject, check};
use crate::defaults::credentials::Store;
use crate::defaults::protected::renamed;
use crate::permissions::Mode;
use crate::places::{beneath, is_within};
use crate::rules::{Entry, Item};
use crate::{Decision, List, Permissions, Rule, is_inherited};

impl Judge<'_> {
    pub(super) fn read(self, path: &Path) -> Ruling {
        let policy = self.permissions.policy();
        if is_within(path, &policy.places().state_dir) {
            return fixed!(Denied, "it is previewexec's own state");
        }
        let item = Item::Read(path);
        if let Some(ruling) = self.restricted(item) {
            return ruling;
        }
        // Stores can lie in one another through links, and each has to be lifted.
        let hiding = policy.stores_near(path).iter().filter(|store| store.hides(path));
        let hidden = hiding.map(|store| self.hidden(path, store)).reduce(Ruling::stricter);
        hidden.unwrap_or_else(|| self.scoped(item, &|level| level.readable(path)))
    }

    fn hidden(self, path: &Path, store: &Store) -> Ruling {
        let item = Item::Read(path);
        let names_it =
            |entry: &&Entry| entry.pattern.as_path().is_some_and(|rule| store.is_named_by(rule.base()));
        if let Some(grant) = self.grants(item, false).find(names_it) {
            return Ruling::new(Ground::Allowed, grant.reason.clone());
        }
        // A rule may name the store by a name that is a link, wherever that leads.
        let by_name = beneath(path, &store.real).map(|rest| renamed(&store.name, rest));
        let declared = &self.permissions.own.declared;
        let mut entries = declared
            .matching(item)
            .chain(by_name.iter().flat_map(|name| declared.matching(Item::Read(name))));
        let own = match entries.find(names_it) {
            Some(entry) => Ruling::new(Ground::Allowed, entry.reason.clone()),
            None if store.redacted.is_some() => {
                fixed!(Hidden, "default: commands see it without its credentials")
            }
            None => fixed!(Hidden, "default: it is a credential store"),
        };
        match self.ceiling() {
            Some(ceiling) => own.stricter(ceiling.hidden(path, store)),
            None => own,
        }
    }

    fn readable(self, path: &Path) -> Ruling {
        let (own, policy) = (&self.permissions.own, self.permissions.policy());
        if !own.confine_reads {
            return fixed!(Allowed, "default: all but credentials may be read");
        }
        let rules = [&own.declared, &own.given].into_iter();
        let mut named = rules.flat_map(|set| set.paths(List::Read).chain(set.paths(List::Write)));
        let found = self.allowed(Item::Read(path)).or_else(|| self.allowed(Item::Write(path)));
        found.or_else(|| self.scratch(path)).unwrap_or_else(|| {
            let places = policy.places();
            if policy.system().holds(path, places) {
                fixed!(Allowed, "it belongs to the system or a toolchain")
            } else if is_within(&places.workspace, path)
                || named.any(|(rule, _)| is_within(rule.base(), path))
            {
                fixed!(Allowed, "it is a directory on the way to the agent's paths")
            } else if own.mode >= Mode::Supervised && places.temp_dirs.iter().any(|dir| dir == path) {
                fixed!(Allowed, "it is a temporary directory")
            } else {
                // Reading never waits for approval.
                Ruling {
                    decision: Decision::Deny,
                    ..fixed!(OutsideScope, "confine_reads: not among the agent's paths")
                }
            }
        })
    }
}

/// What a sandbox must do so that the read rules hold.
#[derive(Debug, Default)]
pub struct Hiding {
    /// Real paths to cover.
    pub hide: Vec<PathBuf>,
    /// Files to serve with other bytes.
    pub replace: Vec<(PathBuf, Vec<u8>)>,
    /// Covers cannot express the rules, so each read has to be put to [`Permissions::may_open`].
    pub guard_reads: bool,
}

impl Permissions {
    /// Whether a command in a sandbox set up by [`hiding`](Self::hiding) may open this path. Unlike
    /// [`check`], it admits the files that are served there without their credentials.
    pub fn may_open(&self, path: &Path) -> bool {
        let ruling = check(self, Subject::Read(path));
        let is_replaced = |store: &Store| store.redacted.is_some() && store.real == path;
        ruling.is_allowed()
            || (ruling.ground == Ground::Hidden && self.policy().stores().iter().any(is_replaced))
    }

    /// Whether an inherited rule opens a credential store that exists. No other read needs such a rule.
    pub fn inherits_hidden_reads(&self) -> bool {
        self.own.declared.paths(List::Read).any(|(rule, reason)| {
            is_inherited(reason)
                && self.policy().stores().iter().any(|store| store.exists && store.is_named_by(rule.base()))
        })
    }

    pub fn hiding(&self) -> Hiding {
        let (policy, places) = (self.policy(), self.policy().places());
        let mut hiding =
            Hiding { guard_reads: self.levels().any(|level| level.own.confine_reads), ..Hiding::default() };
        let mut hidden = Vec::new();
        for store in policy.stores().iter().filter(|store| store.exists) {
            match (check(self, Subject::Read(&store.real)).ground, &store.redacted) {
                (Ground::Allowed, _) => {}
                (Ground::Hidden, Some(bytes)) => hiding.replace.push((store.real.clone(), bytes.clone())),
                // A cover shows a directory's own files at most.
                _ if self.reads_deep_within(&store.real) => hiding.guard_reads = true,
                _ => hidden.push(store.real.clone()),
            }
        }
        for (rule, _) in policy.deny.paths(List::Read).chain(policy.protect.paths(List::Read)) {
            // In the workspace, the file may well appear while the command runs.
            if !rule.is_literal() || places.in_workspace(rule.base()) {
                hiding.guard_reads = true;
                continue;
            }
            let found = policy.site().locate(rule.base());
            // No mount can lie on a missing path, and saving a file often replaces it, which ends the mount.
            hiding.guard_reads |= !policy.site().has_entry(&found.real.join("."));
            hidden.extend(found.exists.then_some(found.real));
        }

        // A cover in the workspace would show as a placeholder, and one above it would hide it.
        let clashes = |path: &PathBuf| places.in_workspace(path) || is_within(&places.workspace, path);
        hiding.guard_reads |= hidden.iter().any(clashes);
        hidden.retain(|path| !clashes(path));
        hidden.push(places.state_dir.clone());
        hidden.sort();
        hidden.dedup_by(|path, kept| is_within(path, kept));
        hiding.replace.retain(|(path, _)| !hidden.iter().any(|root| is_within(path, root)));
        Hiding { hide: hidden, ..hiding }
    }

    /// Whether a rule could lift the hiding of something below this directory's own files.
    fn reads_deep_within(&self, directory: &Path) -> bool {
        let granted = self.levels().flat_map(|level| &level.grants).map(|grant| &grant.rules);
        granted.chain([&self.own.declared]).flat_map(|set| set.paths(List::Read)).any(|(rule, _)| {
            beneath(rule.base(), directory).is_some_and(|rest| {
                let is_plain_file = || self.policy().site().read(rule.base()).is_some();
                rest.contains(&b'/') || !rule.is_literal() || !is_plain_file()
            })
        })
    }

    /// The rule that lifts the hiding of this path: its whole store, which tools need together.
    pub(super) fn store_rule(&self, path: &Path) -> Option<Rule> {
        let store = self.policy().stores().iter().find(|store| store.hides(path))?;
        let is_one_of_many = store.name.ends_with(".ssh");
        Rule::naming(Subject::Read(if is_one_of_many { path } else { &store.name }))
    }
}

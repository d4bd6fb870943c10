//! Every policy file in force, merged over the defaults.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::authority::FleetSettings;
use crate::defaults::caches::Caches;
use crate::defaults::credentials::{Store, Stores};
use crate::defaults::protected::Protected;
use crate::defaults::system::System;
use crate::file::AgentTable;
use crate::git::layout;
use crate::permissions::Mode;
use crate::rules::Pattern;
use crate::{
    BadValue, Decision, Limits, List, Permissions, Places, PolicyError, PolicyFile, Rule, RuleSet, Site,
};

/// Chains of modes and of parents are walked for every table, so their length is bounded.
const LONGEST_CHAIN: usize = 64;

/// The agent when none is named.
pub const MAIN_AGENT: &str = "main";

/// Every policy file in force, merged over the defaults. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Policy {
    shared: Arc<Shared>,
    pub(crate) deny: Arc<RuleSet>,
    pub(crate) protect: Arc<RuleSet>,
}

#[derive(Debug)]
struct Shared {
    files: Vec<PolicyFile>,
    places: Places,
    site: Box<dyn Site>,
    limits: Limits,
    fleet: FleetSettings,
    pins: BTreeMap<String, IpAddr>,
    // Each of these costs look-ups on the host, which most calls can do without.
    stores: OnceLock<Stores>,
    protected: OnceLock<Protected>,
    caches: OnceLock<Caches>,
    system: OnceLock<System>,
}

/// A restriction from somewhere else, such as a harness's own settings.
#[derive(Clone, Debug)]
pub struct Imported {
    /// `Deny` acts as `[deny]` does, and `Escalate` as `[protect]`. `Allow` adds nothing.
    pub decision: Decision,
    pub rule: Rule,
    /// What a ruling by this rule says.
    pub source: String,
}

impl Policy {
    /// Lists add up. Where a key has one value, the last file's counts.
    pub fn new(files: Vec<PolicyFile>, places: Places, site: Box<dyn Site>) -> Result<Self, PolicyError> {
        let (mut limits, mut fleet, mut pins) =
            (Limits::default(), FleetSettings::default(), BTreeMap::new());
        let (mut deny, mut protect) = (RuleSet::default(), RuleSet::default());
        let restrict = |set: &mut RuleSet, table: &str, (list, text): (List, &str)| {
            let pattern = Pattern::parse(list, text, &places).expect("checked when the file was read");
            add_restriction(set, list, pattern, reason(table, list.key(), text), &*site);
        };
        for PolicyFile { tables, trusted, .. } in &files {
            limits.merge(&tables.limits, *trusted);
            fleet.merge(tables.fleet.clone(), *trusted);
            pins.extend(tables.hosts.iter().filter(|_| *trusted).map(|(name, pin)| (name.0.clone(), pin.0)));
            tables.deny.rules().for_each(|rule| restrict(&mut deny, "deny", rule));
            tables.protect.rules().for_each(|rule| restrict(&mut protect, "protect", rule));
        }
        let commands = fleet.operation_commands().map(|text| (List::Commands, text));
        for rule in commands.chain(fleet.operation_tools().map(|text| (List::Tools, text))) {
            restrict(&mut protect, "fleet.operations", rule);
        }
        let (stores, protected, caches, system) = Default::default();
        let shared = Shared { files, places, site, limits, fleet, pins, stores, protected, caches, system };
        let policy = Self { shared: shared.into(), deny: deny.into(), protect: protect.into() };
        policy.shared.files.iter().try_for_each(|file| policy.check_names(file))?;
        Ok(policy)
    }

    pub fn with_imported(mut self, imported: &[Imported]) -> Result<Self, BadValue> {
        for Imported { decision, rule, source } in imported {
            let pattern = Pattern::parse(rule.list, &rule.pattern, self.places())?;
            let set = match decision {
                Decision::Allow => continue,
                Decision::Escalate => &mut self.protect,
                Decision::Deny => &mut self.deny,
            };
            add_restriction(
                Arc::make_mut(set),
                rule.list,
                pattern,
                source.as_str().into(),
                &*self.shared.site,
            );
        }
        Ok(self)
    }

    pub fn places(&self) -> &Places {
        &self.shared.places
    }

    pub fn limits(&self) -> Limits {
        self.shared.limits
    }

    pub fn fleet(&self) -> &FleetSettings {
        &self.shared.fleet
    }

    /// The agents that trusted files declare, each with its parent.
    pub fn agents(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let mut agents = BTreeMap::new();
        for (name, table) in self.files().filter(|file| file.trusted).flat_map(|file| &file.tables.agents) {
            let parent: &mut Option<&str> = agents.entry(name.as_str()).or_default();
            *parent = table.parent.as_deref().or(*parent);
        }
        agents.into_iter()
    }

    /// The `parent` that trusted files give an agent, then that one's, and so on.
    pub(crate) fn parents<'a>(&'a self, agent: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let parent_of = |agent: &str| {
            let mut trusted = self.files().rev().filter(|file| file.trusted);
            trusted.find_map(|file| file.tables.agents.get(agent)?.parent.as_deref())
        };
        std::iter::successors(parent_of(agent), move |agent| parent_of(agent)).take(LONGEST_CHAIN)
    }

    /// An agent that no file declares is `supervised`, unless it is `main`.
    pub fn permissions(&self, agent: &str) -> Permissions {
        Permissions::declared(self, agent)
    }

    /// The address that `[hosts]` pins this normalised name to.
    pub fn pinned(&self, name: &str) -> Option<IpAddr> {
        self.shared.pins.get(name).copied()
    }

    /// Whether a write to this path needs [`Write::content`](crate::effect::Write::content) to be judged.
    pub fn judges_content(&self, path: &Path) -> bool {
        layout::judges_content(path)
            || self.protected().other_names(path).any(|name| layout::judges_content(&name))
    }

    /// Whether this path belongs to a toolchain's cache, where a conflict need not block an apply.
    pub fn is_cache(&self, path: &Path) -> bool {
        !self.places().in_workspace(path) && self.caches().hold(path)
    }

    pub(crate) fn files(&self) -> impl DoubleEndedIterator<Item = &PolicyFile> {
        self.shared.files.iter()
    }

    pub(crate) fn site(&self) -> &dyn Site {
        &*self.shared.site
    }

    pub(crate) fn stores(&self) -> &[Store] {
        self.stores_near(Path::new("/"))
    }

    /// The stores that could hold this path.
    pub(crate) fn stores_near(&self, path: &Path) -> &[Store] {
        let stores = self.shared.stores.get_or_init(|| Stores::find(self.places(), self.site()));
        stores.near(path, self.places())
    }

    pub(crate) fn protected(&self) -> &Protected {
        self.shared.protected.get_or_init(|| {
            let files: Vec<PathBuf> = self.files().map(|file| file.path.clone()).collect();
            Protected::find(&files, self.places(), self.site())
        })
    }

    pub(crate) fn caches(&self) -> &Caches {
        self.shared.caches.get_or_init(|| Caches::find(self.places(), self.site()))
    }

    pub(crate) fn system(&self) -> &System {
        self.shared.system.get_or_init(|| System::find(self.places(), self.site()))
    }

    /// The tables of a user's mode, each with whether its file is trusted.
    pub(crate) fn mode_tables(&self, mode: &str) -> impl DoubleEndedIterator<Item = (&AgentTable, bool)> {
        self.files().filter_map(move |file| Some((file.tables.modes.get(mode)?, file.trusted)))
    }

    /// Every mode and parent that the file names must exist, and none may lead back to itself.
    fn check_names(&self, file: &PolicyFile) -> Result<(), PolicyError> {
        let endless = |start: &str, next: &dyn Fn(&str) -> Option<String>| {
            std::iter::successors(Some(start.to_owned()), |name| next(name)).nth(LONGEST_CHAIN).is_some()
        };
        let declared = |agent: &str| {
            self.files().rev().filter_map(|file| file.tables.agents.get(agent)).collect::<Vec<_>>()
        };
        let base_of = |mode: &str| self.mode_tables(mode).rev().find_map(|(table, _)| table.mode.clone());
        let parent_of = |agent: &str| declared(agent).iter().find_map(|table| table.parent.clone());

        for (kind, tables) in [("agents", &file.tables.agents), ("modes", &file.tables.modes)] {
            for (name, table) in tables {
                let refuse = |key: &str, message: String| Err(file.error_at(&[kind, name, key], &message));
                if kind == "modes" && Mode::named(name).is_some() {
                    return Err(
                        file.error_at(&[kind, name], "this mode is built in; give yours another name")
                    );
                }
                match &table.mode {
                    Some(mode) if Mode::named(mode).is_none() && self.mode_tables(mode).next().is_none() => {
                        let known = "read-only, supervised or autonomous, or define it under [modes]";
                        return refuse("mode", format!("there is no mode {mode:?}; use {known}"));
                    }
                    Some(mode) if endless(mode, &base_of) => {
                        return refuse(
                            "mode",
                            format!("the mode {mode:?} builds on itself; end with a built-in one"),
                        );
                    }
                    _ => {}
                }
                match &table.parent {
                    Some(_) if kind == "modes" => {
                        return refuse("parent", "a mode has no parent; set it under [agents]".into());
                    }
                    Some(parent) if parent != MAIN_AGENT && declared(parent).is_empty() => {
                        return refuse(
                            "parent",
                            format!("there is no agent {parent:?}; declare it under [agents]"),
                        );
                    }
                    Some(_) if endless(name, &parent_of) => {
                        return refuse(
                            "parent",
                            format!("the parents of {name:?} go round in a circle; remove one"),
                        );
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// A ruling's words for one entry of a policy file.
pub(crate) fn reason(table: &str, key: &str, pattern: &str) -> Arc<str> {
    ["[", table, "] ", key, " = [\"", pattern, "\"]"].concat().into()
}

/// A restriction on a path holds for its name and for where that leads.
fn add_restriction(set: &mut RuleSet, list: List, mut pattern: Pattern, reason: Arc<str>, site: &dyn Site) {
    match &mut pattern {
        Pattern::Path(path) => {
            let found = site.locate(path.base());
            if !found.links.is_empty() {
                set.push(list, Pattern::Path(path.rebased(found.real)), reason.clone());
            }
        }
        Pattern::Domain(domain) => domain.restrict(),
        Pattern::Command(_) | Pattern::Name(_) => {}
    }
    set.push(list, pattern, reason);
}

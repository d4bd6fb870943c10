//! What one agent may do: its mode and lists, the ceiling above it, and what it was granted.

use std::path::Path;
use std::sync::Arc;

use crate::defaults::caches::follow;
use crate::file::AgentTable;
use crate::pattern::PathPattern;
use crate::policy::reason;
use crate::rules::{Entry, Item, Pattern};
use crate::{BadValue, List, MAIN_AGENT, Policy, Rule, RuleSet, Subject};

/// How the words of a rule start once an agent has it from another.
const INHERITED: &str = "inherited from ";

/// Whether the rule of a ruling is one that the agent has only from an agent above it.
pub fn is_inherited(rule: &str) -> bool {
    rule.starts_with(INHERITED)
}

/// The built-in modes, from the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    ReadOnly,
    Supervised,
    Autonomous,
}

impl Mode {
    pub(crate) fn named(name: &str) -> Option<Self> {
        match &*name.trim().to_ascii_lowercase() {
            "read-only" | "read_only" | "readonly" => Some(Self::ReadOnly),
            "supervised" => Some(Self::Supervised),
            "autonomous" => Some(Self::Autonomous),
            _ => None,
        }
    }
}

/// What one agent may do. `Send`, `Sync` and cheap to clone.
#[derive(Clone, Debug)]
pub struct Permissions {
    agent: Arc<str>,
    policy: Policy,
    pub(crate) own: Arc<Own>,
    pub(crate) ceiling: Option<Arc<Permissions>>,
    pub(crate) grants: Vec<Arc<Grant>>,
    /// It works for another agent, so prompts are protected from it.
    pub(crate) is_subordinate: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Own {
    pub(crate) mode: Mode,
    /// From trusted files. An entry that names a built-in default lifts it.
    pub(crate) declared: RuleSet,
    /// From the mode and from leases. These lift nothing.
    pub(crate) given: RuleSet,
    pub(crate) disallowed_tools: RuleSet,
    /// A tool has to be on each of these.
    pub(crate) tool_lists: Vec<RuleSet>,
    pub(crate) confine_reads: bool,
    live: RuleSet,
    devices: RuleSet,
}

#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) rules: RuleSet,
    exclusions: Vec<PathPattern>,
    pub(crate) by_person: bool,
}

impl Grant {
    pub(crate) fn excludes(&self, item: Item<'_>) -> bool {
        let (Item::Read(path) | Item::Write(path) | Item::Socket(path)) = item else { return false };
        self.exclusions.iter().any(|excluded| excluded.matches(path))
    }
}

impl Permissions {
    pub(crate) fn declared(policy: &Policy, agent: &str) -> Self {
        let usual = if agent == MAIN_AGENT { Mode::Autonomous } else { Mode::Supervised };
        let (declared, given, disallowed_tools, tool_lists, live, devices) = Default::default();
        let mut own = Own {
            mode: usual,
            declared,
            given,
            disallowed_tools,
            tool_lists,
            confine_reads: false,
            live,
            devices,
        };
        let tables: Vec<_> =
            policy.files().filter_map(|file| Some((file.tables.agents.get(agent)?, file.trusted))).collect();
        own.mode = own.add_tables(policy, &format!("agents.{agent}"), &tables, usual, true, 0);
        if own.mode == Mode::Autonomous && !policy.places().no_workspace {
            own.add_workspace(policy, "mode autonomous: the workspace and its git metadata".into());
        }
        Self {
            agent: agent.into(),
            policy: policy.clone(),
            own: own.into(),
            ceiling: None,
            grants: Vec::new(),
            is_subordinate: policy.parents(agent).next().is_some(),
        }
    }

    pub fn agent(&self) -> &str {
        &self.agent
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Whether the `live` list names this [`Subject::Line`] or [`Subject::Argv`].
    pub fn runs_live(&self, command: Subject<'_>) -> bool {
        let live = &self.own.live;
        let names_all = || {
            Pattern::parse(List::Commands, "*", self.policy.places())
                .is_ok_and(|all| live.has(List::Commands, &all))
        };
        !live.list(List::Commands).is_empty() && (names_all() || live.matches(command))
    }

    /// Whether the `devices` list names this path, or (`Some(false)`) could name one beneath it.
    pub fn names_device(&self, path: &Path) -> Option<bool> {
        let own = self.own.devices.paths(List::Read).filter(|(pattern, _)| pattern.may_match_beneath(path));
        let own = own.map(|(pattern, _)| pattern.matches(path)).max();
        self.ceiling.as_ref().map_or(own, |ceiling| own.min(ceiling.names_device(path)))
    }

    /// Whether all that the rule names lies in this agent's scope. May say no wrongly, never yes.
    /// `[protect]` and `[deny]` still hold within a scope.
    pub fn covers(&self, rule: &Rule) -> bool {
        let Ok(pattern) = Pattern::parse(rule.list, &rule.pattern, self.policy.places()) else {
            return false;
        };
        let own = &self.own;
        let listed = |list| own.declared.has(list, &pattern) || own.given.has(list, &pattern);
        let is_own = match (rule.list, &pattern) {
            (List::Read, Pattern::Path(path)) => {
                let is_hidden = self.policy.stores().iter().any(|store| store.hides(path.base()));
                listed(List::Read) || (!is_hidden && (!own.confine_reads || listed(List::Write)))
            }
            (List::Tools, Pattern::Name(name)) => {
                let is_disallowed = own.disallowed_tools.has(List::Tools, &pattern)
                    || (name.literal().is_none() && !own.disallowed_tools.list(List::Tools).is_empty());
                !is_disallowed && own.tool_lists.iter().all(|tools| tools.has(List::Tools, &pattern))
            }
            (List::Commands, _) => true,
            (list, _) => listed(list),
        };
        is_own && self.ceiling.as_ref().is_none_or(|ceiling| ceiling.covers(rule))
    }

    /// Replaces the write scope, the workspace included. Temporary files and caches stay as the mode
    /// has them.
    pub fn with_write_scope(mut self, globs: &[String]) -> Result<Self, BadValue> {
        let own = Arc::make_mut(&mut self.own);
        own.declared.list_mut(List::Write).clear();
        own.given.list_mut(List::Write).clear();
        let rules: Vec<Rule> = globs.iter().map(|glob| Rule::new(List::Write, glob)).collect();
        self = self.with_rules(&rules)?;
        let whole = self.own.given.find(Item::Write(&self.policy.places().workspace));
        if let Some(reason) =
            whole.map(|entry| entry.reason.clone()).filter(|_| !self.policy.places().no_workspace)
        {
            Arc::make_mut(&mut self.own).add_workspace(&self.policy, reason);
        }
        Ok(self)
    }

    /// Adds to the agent's own lists. They stay beneath any ceiling, and lift no protection.
    pub fn with_rules(mut self, rules: &[Rule]) -> Result<Self, BadValue> {
        let own = Arc::make_mut(&mut self.own);
        for rule in rules {
            let reason = format!("the lease's {}", rule.shortened(self.policy.places()));
            add_permission(&mut own.given, (rule.list, &rule.pattern), reason.into(), &self.policy)?;
        }
        Ok(self)
    }

    /// Adds the other's `read` list, unless this one is confined to its own.
    pub fn with_reads_of(mut self, other: &Self) -> Self {
        if self.own.confine_reads {
            return self;
        }
        let own = Arc::make_mut(&mut self.own);
        let inherit = |entry: &Entry| match is_inherited(&entry.reason) {
            true => entry.clone(),
            false => Entry {
                pattern: entry.pattern.clone(),
                reason: format!("{INHERITED}agent \"{}\": {}", other.agent, entry.reason).into(),
            },
        };
        own.declared.list_mut(List::Read).extend(other.own.declared.list(List::Read).iter().map(inherit));
        own.given.list_mut(List::Read).extend(other.own.given.list(List::Read).iter().map(inherit));
        self
    }

    /// Makes every ruling the stricter of this one's and the ceiling's, and protects prompts and
    /// agent definitions, which are never delegated.
    pub fn within(mut self, ceiling: Self) -> Self {
        let ceiling = match self.ceiling.take() {
            Some(earlier) => Arc::unwrap_or_clone(earlier).within(ceiling),
            None => ceiling,
        };
        Self { ceiling: Some(ceiling.into()), is_subordinate: true, ..self }
    }

    /// Adds a runtime grant, above any ceiling. It never beats `[deny]`, and lifts a protection only
    /// if a person made it and the rule itself names what is protected. `exclusions` are path globs.
    pub fn with_grant(
        mut self,
        rules: &[Rule],
        exclusions: &[String],
        by_person: bool,
        reason: &str,
    ) -> Result<Self, BadValue> {
        let exclusions = exclusions.iter().map(|glob| PathPattern::parse(glob, self.policy.places()));
        let mut grant =
            Grant { rules: RuleSet::default(), exclusions: exclusions.collect::<Result<_, _>>()?, by_person };
        let reason: Arc<str> = reason.into();
        for rule in rules {
            // Not followed through links: what was approved is the real path that was shown.
            let pattern = Pattern::parse(rule.list, &rule.pattern, self.policy.places())?;
            grant.rules.push(rule.list, pattern, reason.clone());
        }
        self.grants.push(grant.into());
        self.is_subordinate |= !by_person;
        Ok(self)
    }

    /// These permissions as they would be with one more rule in the policy.
    pub(crate) fn declaring(&self, rule: &Rule) -> Option<Self> {
        let mut widened = self.clone();
        let declared = &mut Arc::make_mut(&mut widened.own).declared;
        add_permission(declared, (rule.list, &rule.pattern), "".into(), &self.policy).ok()?;
        Some(widened)
    }

    /// These permissions, then each ceiling above them.
    pub(crate) fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.ceiling.as_deref())
    }
}

impl Own {
    /// Adds the tables of one agent or mode, then those of the modes that they name. Returns the
    /// built-in mode beneath them all. Without `may_widen`, only restrictions count.
    fn add_tables(
        &mut self,
        policy: &Policy,
        name: &str,
        tables: &[(&AgentTable, bool)],
        usual: Mode,
        may_widen: bool,
        depth: usize,
    ) -> Mode {
        /// Files that are each sound can still name each other's modes in a circle.
        const DEEPEST: usize = 8;
        for (table, trusted) in tables {
            self.add_table(policy, name, table, may_widen && *trusted);
        }
        let mut follow_mode = |mode: &str, may_widen: bool| {
            Mode::named(mode).unwrap_or_else(|| match depth {
                DEEPEST => Mode::ReadOnly,
                _ => {
                    let tables: Vec<_> = policy.mode_tables(mode).collect();
                    self.add_tables(
                        policy,
                        &format!("modes.{mode}"),
                        &tables,
                        Mode::Supervised,
                        may_widen,
                        depth + 1,
                    )
                }
            })
        };
        let modes = |wanted: bool| {
            tables
                .iter()
                .filter(move |(_, trusted)| *trusted == wanted)
                .filter_map(|(table, _)| table.mode.as_deref())
        };
        let chosen = modes(true).next_back().map_or(usual, |mode| follow_mode(mode, may_widen));
        modes(false).fold(chosen, |narrowest, mode| narrowest.min(follow_mode(mode, false)))
    }

    fn add_table(&mut self, policy: &Policy, name: &str, table: &AgentTable, may_widen: bool) {
        let add = |set: &mut RuleSet, key: &str, rule: (List, &str)| {
            add_permission(set, rule, reason(name, key, rule.1), policy)
                .expect("checked when the file was read");
        };
        self.confine_reads |= table.confine_reads;
        for rule in table.disallowed_tools.as_list(List::Tools) {
            add(&mut self.disallowed_tools, "disallowed_tools", rule);
        }
        if let Some(tools) = &table.tools {
            let mut list = RuleSet::default();
            tools.as_list(List::Tools).for_each(|rule| add(&mut list, "tools", rule));
            self.tool_lists.push(list);
        }
        if may_widen {
            table.allowed().for_each(|rule| add(&mut self.declared, rule.0.key(), rule));
            table.live.as_list(List::Commands).for_each(|rule| add(&mut self.live, "live", rule));
            table
                .devices
                .iter()
                .for_each(|device| add(&mut self.devices, "devices", (List::Read, &device.0)));
        }
    }

    fn add_workspace(&mut self, policy: &Policy, reason: Arc<str>) {
        let places = policy.places();
        for root in std::iter::once(&places.workspace).chain(&places.git_dirs) {
            self.given.push(List::Write, Pattern::Path(PathPattern::literal(root.clone())), reason.clone());
        }
    }
}

fn add_permission(
    set: &mut RuleSet,
    (list, text): (List, &str),
    reason: Arc<str>,
    policy: &Policy,
) -> Result<(), BadValue> {
    let pattern = Pattern::parse(list, text, policy.places())?;
    if let Some(real) = pattern.as_path().and_then(|path| follow(path, policy.places(), policy.site())) {
        set.push(list, Pattern::Path(real), reason.clone());
    }
    set.push(list, pattern, reason);
    Ok(())
}

//! Permissions and rulings.
#![allow(unused_variables)]

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::BadValue;
use crate::effect::{Destination, Effect, Write};

/// The agent when none is named.
pub const MAIN_AGENT: &str = "main";

/// Ordered from the mildest, so the verdict over many is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Escalate,
    Deny,
}

/// Why a decision is what it is, and so who could change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ground {
    Allowed,
    /// An ancestor whose own permissions cover it may approve. A read is refused meanwhile.
    OutsideScope,
    /// Only a person may approve.
    Protected,
    /// A credential that is out of reach by default. A line in the policy lifts that.
    Hidden,
    /// Nobody may approve.
    Denied,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub decision: Decision,
    pub ground: Ground,
    /// The deciding rule, in words. Cheap to clone.
    pub rule: std::sync::Arc<str>,
}

/// Whatever can be put to [`check`]. `&Effect` and `&Write` convert into it.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Write(&'a Write),
    Read(&'a Path),
    Exec {
        path: &'a Path,
        argv: &'a [OsString],
        needs_privilege: bool,
    },
    Resolve(&'a str),
    Connect(&'a Destination),
    Socket(&'a Path),
    Listen,
    Tool(&'a str),
    Env {
        name: &'a OsStr,
        value: &'a OsStr,
    },
    /// A shell line that is about to run.
    Line(&'a str),
    /// A command that is about to run.
    Argv(&'a [OsString]),
}

impl<'a> From<&'a Effect> for Subject<'a> {
    fn from(effect: &'a Effect) -> Self {
        todo!()
    }
}

impl<'a> From<&'a Write> for Subject<'a> {
    fn from(write: &'a Write) -> Self {
        Self::Write(write)
    }
}

pub fn check<'a>(permissions: &Permissions, subject: impl Into<Subject<'a>>) -> Ruling {
    todo!()
}

/// The rulings on a run, summed up. Refused reads and connections and mere look-ups do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub decision: Decision,
    /// Something that escalates is protected.
    pub needs_person: bool,
}

impl Verdict {
    pub const ALLOW: Self = Self { decision: Decision::Allow, needs_person: false };

    pub fn of<'a, S: Into<Subject<'a>>>(
        permissions: &Permissions,
        subjects: impl IntoIterator<Item = S>,
    ) -> Self {
        todo!()
    }

    pub fn add<'a>(&mut self, subject: impl Into<Subject<'a>>, ruling: &Ruling) {
        todo!()
    }
}

/// The lists of a policy file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum List {
    Read,
    Write,
    Domains,
    Sockets,
    Env,
    Commands,
    Tools,
}

/// One entry of one list, as a policy file spells it. Displays as `write = ["src/**"]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub list: List,
    pub pattern: String,
}

impl Rule {
    pub fn new(list: List, pattern: impl Into<String>) -> Self {
        Self { list, pattern: pattern.into() }
    }

    /// The rule that names this subject and no more, with an absolute, escaped path.
    pub fn naming<'a>(subject: impl Into<Subject<'a>>) -> Option<Self> {
        todo!()
    }

    /// Checks the pattern, and spells it so that it means the same from any workspace.
    pub fn absolute(&self, places: &Places) -> Result<Self, BadValue> {
        todo!()
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

/// Rules that are ready to be matched.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {}

impl RuleSet {
    pub fn new<'a>(rules: impl IntoIterator<Item = &'a Rule>, places: &Places) -> Result<Self, BadValue> {
        todo!()
    }

    /// A rename matches if both ends do; a line, if any of its simple commands does.
    pub fn matches<'a>(&self, subject: impl Into<Subject<'a>>) -> bool {
        todo!()
    }

    /// Whether all that `other` matches is matched here. May say no wrongly, never yes.
    pub fn contains(&self, other: &Self) -> bool {
        todo!()
    }
}

/// The real, absolute directories that rules speak of.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The workspace's git directory and common directory, where they lie outside it.
    pub git_dirs: Vec<PathBuf>,
    pub temp_dirs: Vec<PathBuf>,
    /// `$XDG_CONFIG_HOME/previewexec`.
    pub config_dir: PathBuf,
    /// `$XDG_STATE_HOME/previewexec`.
    pub state_dir: PathBuf,
}

/// The `[limits]` table, with its defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes that one run may stage.
    pub stage_size: u64,
    pub processes: u64,
    pub effects: u64,
    pub memory: Option<u64>,
    /// Bytes and age of all the stages that are kept.
    pub kept_size: u64,
    pub kept_age: Duration,
    /// Bytes and age of the undo store.
    pub undo_size: u64,
    pub undo_age: Duration,
}

/// Every policy file in force, merged over the defaults. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Policy {}

impl Policy {
    /// For tests: the defaults under one trusted file, on a host without symbolic links.
    pub fn from_text(text: &str, places: Places) -> Result<Self, PolicyError> {
        todo!()
    }

    pub fn places(&self) -> &Places {
        todo!()
    }

    pub fn limits(&self) -> Limits {
        todo!()
    }

    /// The declared agents, each with its parent.
    pub fn agents(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        std::iter::empty()
    }

    /// An agent that no file declares is `supervised`, unless it is `main`.
    pub fn permissions(&self, agent: &str) -> Permissions {
        todo!()
    }

    /// The address that `[hosts]` pins this normalised name to.
    pub fn pinned(&self, name: &str) -> Option<IpAddr> {
        todo!()
    }

    /// Whether a write to this path needs [`Write::content`] to be judged.
    pub fn judges_content(&self, path: &Path) -> bool {
        todo!()
    }

    /// Whether this path belongs to a toolchain's cache, where a conflict need not block an apply.
    pub fn is_cache(&self, path: &Path) -> bool {
        todo!()
    }
}

/// A policy file cannot be used. The message points at the line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(String);

/// What one agent may do. `Send`, `Sync` and cheap to clone.
#[derive(Clone, Debug)]
pub struct Permissions {}

impl Permissions {
    pub fn agent(&self) -> &str {
        todo!()
    }

    pub fn policy(&self) -> &Policy {
        todo!()
    }

    /// Whether the `live` list names this [`Subject::Line`] or [`Subject::Argv`].
    pub fn runs_live(&self, command: Subject<'_>) -> bool {
        todo!()
    }

    /// The narrowest rule under `[agents.NAME]` that would allow this. `None` if it is allowed
    /// already, or if no such rule can, as under `[protect]` and `[deny]`.
    pub fn narrowest_rule<'a>(&self, subject: impl Into<Subject<'a>>) -> Option<Rule> {
        todo!()
    }

    /// The same as words for a message: `read = ["~/.aws"] under [agents.main]`.
    pub fn remedy<'a>(&self, subject: impl Into<Subject<'a>>) -> Option<String> {
        todo!()
    }

    /// Whether all that the rule names lies in this agent's scope. May say no wrongly, never yes.
    /// `[protect]` and `[deny]` still hold within a scope.
    pub fn covers(&self, rule: &Rule) -> bool {
        todo!()
    }

    /// Replaces the write scope, the workspace included. Temporary files stay as the mode has them.
    pub fn with_write_scope(self, globs: &[String]) -> Result<Self, BadValue> {
        todo!()
    }

    /// Adds to the agent's own lists. They stay beneath any ceiling, and lift no protection.
    pub fn with_rules(self, rules: &[Rule]) -> Result<Self, BadValue> {
        todo!()
    }

    /// Adds the other's `read` list.
    pub fn with_reads_of(self, other: &Self) -> Self {
        todo!()
    }

    /// Makes every ruling the stricter of this one's and the ceiling's, and protects prompts and
    /// agent definitions, which are never delegated.
    pub fn within(self, ceiling: Self) -> Self {
        todo!()
    }

    /// Adds a runtime grant, above any ceiling. It never beats `[deny]`, and lifts a protection only
    /// if a person made it and the rule itself names what is protected. `exclusions` are path globs.
    pub fn with_grant(
        self,
        rules: &[Rule],
        exclusions: &[String],
        by_person: bool,
        reason: &str,
    ) -> Result<Self, BadValue> {
        todo!()
    }
}

/// Which table a saved rule goes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table<'a> {
    Agent(&'a str),
    Deny,
}

/// Adds rules to a policy's text, each with a comment. All else in the text stays.
pub fn amend(text: &str, table: Table<'_>, rules: &[Rule], comment: &str) -> Result<String, PolicyError> {
    todo!()
}

/// Variables that switch off update checks and telemetry. Set each unless the caller has.
pub const QUIET_VARIABLES: &[(&str, &str)] = &[];

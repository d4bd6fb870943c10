//! What is put to the rules, and what they answer.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::effect::{Destination, Effect, Write, WriteKind};
use crate::pattern::Words;
use crate::rules::Item;
use crate::shell;

/// Ordered from the mildest, so the verdict over many is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Escalate,
    Deny,
}

/// Why a decision is what it is, and so who could change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ground {
    Allowed,
    /// An ancestor whose own permissions cover it may approve. A read is refused meanwhile.
    OutsideScope,
    /// Only a person may approve.
    Protected,
    /// It is out of reach by default, as credentials are. A line in the policy lifts that.
    Hidden,
    /// Nobody may approve.
    Denied,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub decision: Decision,
    pub ground: Ground,
    /// The deciding rule, in words. Cheap to clone.
    pub rule: Arc<str>,
}

impl Ruling {
    pub(super) fn new(ground: Ground, rule: impl Into<Arc<str>>) -> Self {
        let decision = match ground {
            Ground::Allowed => Decision::Allow,
            Ground::OutsideScope | Ground::Protected => Decision::Escalate,
            Ground::Hidden | Ground::Denied => Decision::Deny,
        };
        Self { decision, ground, rule: rule.into() }
    }

    pub fn is_allowed(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// What this ruling on `subject` makes of a whole run. Refused reads and connections and mere
    /// look-ups do not count.
    pub fn verdict<'a>(&self, subject: impl Into<Subject<'a>>) -> Decision {
        let counts = match subject.into() {
            Subject::Read(_) | Subject::Resolve(_) | Subject::Env { .. } | Subject::Listen => false,
            Subject::Connect(_) | Subject::Socket(_) => self.decision != Decision::Deny,
            Subject::Write(_)
            | Subject::Exec { .. }
            | Subject::Tool(_)
            | Subject::Line(_)
            | Subject::Argv(_) => true,
        };
        if counts { self.decision } else { Decision::Allow }
    }

    /// Of two that are equally strict, this one.
    pub(super) fn stricter(self, other: Self) -> Self {
        if (other.decision, other.ground) > (self.decision, self.ground) { other } else { self }
    }
}

/// A ruling with fixed words, which are shared by every effect that gets it.
macro_rules! fixed {
    ($ground:ident, $words:literal) => {{
        static WORDS: std::sync::LazyLock<std::sync::Arc<str>> = std::sync::LazyLock::new(|| $words.into());
        $crate::Ruling::new($crate::Ground::$ground, WORDS.clone())
    }};
}
pub(super) use fixed;

/// Whatever can be put to [`check`](super::check). `&Effect` and `&Write` convert into it.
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
        match effect {
            Effect::Write(write) => Self::Write(write),
            Effect::Read { path, .. } => Self::Read(path),
            Effect::Exec { path, argv, needs_privilege } => {
                Self::Exec { path, argv, needs_privilege: *needs_privilege }
            }
            Effect::Resolve { host } => Self::Resolve(host),
            Effect::Connect(destination) => Self::Connect(destination),
            Effect::ConnectSocket { path, .. } => Self::Socket(path),
            Effect::Listen { .. } => Self::Listen,
        }
    }
}

impl<'a> From<&'a Write> for Subject<'a> {
    fn from(write: &'a Write) -> Self {
        Self::Write(write)
    }
}

impl Subject<'_> {
    /// Applies `each` to the things in this subject that rules can match. A line that cannot be
    /// parsed has none: its programs are still checked as they start.
    pub(crate) fn map_items<T>(self, mut each: impl FnMut(Item<'_>) -> T) -> Vec<T> {
        match self {
            Self::Write(Write { path, kind: WriteKind::Rename { from }, .. }) => {
                vec![each(Item::Write(path)), each(Item::Write(from))]
            }
            Self::Write(write) => vec![each(Item::Write(&write.path))],
            Self::Read(path) => vec![each(Item::Read(path))],
            Self::Exec { path, argv, .. } => vec![each(Item::Command(&Words::new(Some(path), argv)))],
            Self::Argv(argv) => vec![each(Item::Command(&Words::new(None, argv)))],
            Self::Line(line) => {
                let commands = shell::simple_commands(line).unwrap_or_default();
                let calls = commands.iter().filter(|command| !command.words.is_empty());
                calls.map(|command| each(Item::Command(&Words::new(None, &command.words)))).collect()
            }
            Self::Resolve(name) => name.parse().iter().map(|host| each(Item::Resolve(host))).collect(),
            Self::Connect(destination) => vec![each(Item::Connect(destination, None))],
            Self::Socket(path) => vec![each(Item::Socket(path))],
            Self::Listen => Vec::new(),
            Self::Tool(name) => vec![each(Item::Tool(name))],
            Self::Env { name, .. } => vec![each(Item::Env(&name.to_string_lossy()))],
        }
    }
}

//! The JSON report of one run. Within a version, fields are only ever added.

use std::ffi::OsString;

pub use previewexec_policy::Decision;
use previewexec_policy::Ruling;
use previewexec_policy::effect::{self, WriteKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::unicode;
use crate::{Error, state};

/// The version of the report that this release writes.
pub const VERSION: u32 = 1;

/// What a command did, what was decided, and what came of it.
///
/// In names and arguments, a byte that is not UTF-8 is spelled as U+0000 and two hex digits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The format's version.
    pub version: u32,
    /// Names the run, and its request if it has one.
    pub id: String,
    /// The agent whose permissions were applied.
    pub agent: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The workspace's real path, unless the call failed before it was known.
    pub workspace: Option<String>,
    /// The command's own status, 128+N for signal N. Null if it never ran or previewexec ended it.
    pub exit: Option<u8>,
    /// The signal that the command died of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// How the command was run.
    pub route: Route,
    /// The decision on the run as a whole.
    pub verdict: Decision,
    /// What came of it.
    pub outcome: Disposition,
    /// Everything that it did or tried.
    pub effects: Vec<Effect>,
    /// The request that the run opened.
    pub request: Option<Request>,
    /// Credential-like variables that the command was not given.
    #[serde(default)]
    pub withheld: Vec<String>,
    /// Processes that were still running when the command exited.
    #[serde(default)]
    pub ended: Vec<String>,
    /// Each known way in which the sandbox changed the run.
    #[serde(default)]
    pub distortions: Vec<Distortion>,
    /// Paths that someone else changed meanwhile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
    /// Why previewexec could not do its job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

impl Report {
    /// The report of a call that has not come to anything yet, under a new id.
    pub(crate) fn new(agent: &str, command: &[OsString]) -> Self {
        Self {
            version: VERSION,
            id: state::new_id(),
            agent: agent.to_owned(),
            command: command.iter().map(unicode).collect(),
            workspace: None,
            exit: None,
            signal: None,
            route: Route::Preview,
            verdict: Decision::Deny,
            outcome: Disposition::Error,
            effects: Vec::new(),
            request: None,
            withheld: Vec::new(),
            ended: Vec::new(),
            distortions: Vec::new(),
            conflicts: Vec::new(),
            error: None,
        }
    }
}

/// How a command was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// At once and read-only, with no stage.
    Fast,
    /// On a copy-on-write stage.
    Preview,
    /// Previewed, then run again on the real files.
    Live,
}

/// What came of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Disposition {
    /// Its changes, if any, are on the real files.
    Applied,
    /// It was a dry run.
    Previewed,
    /// A request waits.
    Pending,
    /// It was refused.
    Denied,
    /// Someone else changed the same files.
    Conflict,
    /// It ran out of time.
    Timeout,
    /// previewexec could not do its job, or the call was cancelled.
    Error,
}

/// One thing that the command did or tried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Effect {
    /// What sort of thing.
    pub kind: Kind,
    /// The real, absolute path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A rename's old path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// A new symbolic link's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The links that the command went through to reach `path`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<Hop>,
    /// A started program's arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    /// A name or an address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// A TCP port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The command got an error instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// What the policy says of it.
    pub decision: Decision,
    /// The rule that says so.
    pub rule: String,
}

impl Effect {
    pub(crate) fn new(effect: &effect::Effect, ruling: &Ruling) -> Self {
        let hop = |hop: &effect::Hop| Hop { link: unicode(&hop.link), target: unicode(&hop.target) };
        let (mut from, mut target, mut argv, mut host, mut port) = (None, None, Vec::new(), None, None);
        let kind = match effect {
            effect::Effect::Write(write) => match &write.kind {
                WriteKind::Create => Kind::Create,
                WriteKind::Modify => Kind::Modify,
                WriteKind::Delete => Kind::Delete,
                WriteKind::Metadata => Kind::Metadata,
                WriteKind::Rename { from: old } => {
                    from = Some(unicode(old));
                    Kind::Rename
                }
                WriteKind::Symlink(link) => {
                    target = Some(unicode(&link.target));
                    Kind::Symlink
                }
            },
            effect::Effect::Read { .. } => Kind::Read,
            effect::Effect::Exec { argv: words, .. } => {
                argv = words.iter().map(unicode).collect();
                Kind::Exec
            }
            effect::Effect::Resolve { host: name } => {
                host = Some(name.clone());
                Kind::Resolve
            }
            effect::Effect::Connect(to) => {
                (host, port) = (Some(to.host.to_string()), Some(to.port));
                Kind::Connect
            }
            effect::Effect::ConnectSocket { .. } => Kind::Connect,
            effect::Effect::Listen { address, port: number } => {
                (host, port) = (Some(address.to_string()), Some(*number));
                Kind::Listen
            }
        };
        let (path, via) = (effect.path().map(unicode), effect.via().iter().map(hop).collect());
        let (decision, rule) = (ruling.decision, ruling.rule.to_string());
        Self { kind, path, from, target, via, argv, host, port, refused: false, decision, rule }
    }

    /// An allowed read, program or look-up, of which every run has many.
    pub fn is_routine(&self) -> bool {
        self.decision == Decision::Allow && matches!(self.kind, Kind::Read | Kind::Exec | Kind::Resolve)
    }
}

/// The sorts of effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A new file or directory.
    Create,
    /// New contents, or a new type.
    Modify,
    /// A removal.
    Delete,
    /// A move.
    Rename,
    /// A new mode, owner, time or attribute.
    Metadata,
    /// A new or redirected symbolic link.
    Symlink,
    /// A file or directory opened for reading.
    Read,
    /// A program started.
    Exec,
    /// A name looked up.
    Resolve,
    /// A connection to a host and port, or to a Unix socket.
    Connect,
    /// A port listened on.
    Listen,
}

impl Kind {
    /// Whether it changes a file.
    pub fn is_change(self) -> bool {
        !matches!(self, Self::Read | Self::Exec | Self::Resolve | Self::Connect | Self::Listen)
    }
}

/// One symbolic link on the way to a real path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hop {
    /// Where the link is.
    pub link: String,
    /// Its text.
    pub target: String,
}

/// A request, and who decides it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    /// For `show`, `approve` and `deny`.
    pub id: String,
    /// An agent's name, or `human`.
    pub approver: String,
}

/// A way in which the sandbox changed the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Distortion {
    /// A stable name for the kind, such as `nested-sandbox`.
    pub cause: String,
    /// What happened, and the way forward.
    pub detail: String,
}

/// Why previewexec could not do its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub hint: Option<String>,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self { cause: error.cause().to_owned(), hint: error.next_step().map(Into::into) }
    }
}

/// The word by which JSON spells one of the enumerations here.
pub(crate) fn name(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(Into::into)).unwrap_or_default()
}

//! What a run returns.

use std::io;
use std::path::PathBuf;

use previewexec_policy::effect::Effect;

use crate::stage::Stage;

#[derive(Debug)]
pub struct Observed {
    pub ending: Ending,
    /// The writes, unless there is no stage. The caller now owns its directory.
    pub stage: Option<Stage>,
    /// Each distinct effect that is not in the stage: reads, programs, the network, the writes of a
    /// live run, and writes that could not be staged.
    pub attempts: Vec<Attempt>,
    /// Processes that were still running when the command exited.
    pub ended: Vec<EndedProcess>,
    pub distortions: Vec<Distortion>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub effect: Effect,
    /// The command got an error instead.
    pub refused: bool,
}

#[derive(Debug)]
pub enum Ending {
    Exited(Exit),
    /// The program could not be started.
    NotStarted(io::Error),
    TimedOut,
    /// See [`Spec::end_when_quiet`](crate::Spec::end_when_quiet).
    WentQuiet,
    /// By [`Control::end`](crate::Control::end).
    Ended,
    PassedLimit(Limit),
    /// The fast route met a write to this path. Nothing was changed.
    NeedsStage(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    StageBytes,
    /// The stage's file system is nearly full.
    FreeSpace,
    Processes,
    Effects,
    Memory,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct EndedProcess {
    pub command: String,
}

/// A way in which the sandbox changed the run, and could not hide it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Distortion {
    /// A stable name for the kind, such as `nested-sandbox`.
    pub cause: String,
    /// What happened and the way forward. It may quote the command's own text.
    pub detail: String,
}

impl Distortion {
    pub fn new(cause: &str, detail: impl Into<String>) -> Self {
        Self { cause: cause.to_owned(), detail: detail.into() }
    }
}

/// The sandbox could not be built or kept up. Nothing ran outside it.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}{}: {source}", object.as_ref().map(|path| format!(" ({path:?})")).unwrap_or_default())]
pub struct SetupError {
    pub step: Step,
    pub object: Option<PathBuf>,
    pub source: io::Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Step {
    #[error("create the namespaces")]
    Namespaces,
    #[error("map the user and group ids")]
    IdMap,
    #[error("set up the private network")]
    Network,
    #[error("make the file system read-only")]
    ReadOnly,
    #[error("make the stage")]
    Stage,
    #[error("mount the copy-on-write overlay")]
    Overlay,
    #[error("hide a path")]
    Cover,
    #[error("mount a private /dev")]
    Dev,
    #[error("mount a private /proc")]
    Proc,
    #[error("enter the working directory")]
    WorkingDirectory,
    #[error("drop privileges")]
    Privileges,
    #[error("enforce Landlock")]
    Landlock,
    #[error("install the seccomp filter and its listener")]
    Seccomp,
    #[error("finish setting up in time")]
    Deadline,
    #[error("supervise the command")]
    Supervise,
}

/// Names the step that an error belongs to.
pub(crate) trait During<T> {
    fn during(self, step: Step) -> Result<T, SetupError>;
    fn during_on(self, step: Step, object: impl Into<PathBuf>) -> Result<T, SetupError>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: Step) -> Result<T, SetupError> {
        self.map_err(|error| SetupError { step, object: None, source: error.into() })
    }

    fn during_on(self, step: Step, object: impl Into<PathBuf>) -> Result<T, SetupError> {
        self.map_err(|error| SetupError { step, object: Some(object.into()), source: error.into() })
    }
}

//! What to run, and in what kind of sandbox.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

/// One sandboxed run.
#[derive(Debug)]
pub struct Spec {
    /// The program is looked up in the `PATH` of `env`.
    pub argv: Vec<OsString>,
    /// The command's whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// Real and absolute, as are all paths here.
    pub cwd: PathBuf,
    pub workspace: PathBuf,
    /// Standard input, output and error. `None` passes on the caller's.
    pub stdio: [Option<OwnedFd>; 3],
    /// The caller is a transparent wrapper: signals, job control and other open descriptors are
    /// passed on.
    pub transparent: bool,
    pub route: Route,
    /// Where the stage may be made, best first. Each is a directory that does not exist yet, in a
    /// private parent that does. Every parent is hidden from the command.
    pub stage_candidates: Vec<PathBuf>,
    pub covers: Vec<Cover>,
    /// Covers cannot express the read rules, so each file is opened on the command's behalf, after
    /// [`Gate::may_read`](crate::Gate::may_read).
    pub guard_reads: bool,
    /// Devices to add to the minimal `/dev`.
    pub devices: Vec<PathBuf>,
    pub network: crate::net::Settings,
    pub limits: Limits,
    pub timeout: Option<Duration>,
    /// End the command once it has touched nothing new for this long.
    pub end_when_quiet: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// No stage and no record of reads. A write ends the command.
    Fast,
    /// Every write lands in the stage.
    Preview,
    /// Writes reach the real files at once, each after [`Gate::may_write`](crate::Gate::may_write).
    Live,
}

/// A path that a mount hides or replaces. One that does not exist is skipped; a link is followed.
#[derive(Clone, Debug)]
pub struct Cover {
    pub path: PathBuf,
    pub kind: CoverKind,
}

#[derive(Clone, Debug)]
pub enum CoverKind {
    /// A file reads as missing. A directory shows only those of its own files that
    /// [`Gate::may_read`](crate::Gate::may_read) allows.
    Hide,
    /// The file reads as these bytes.
    Replace(Vec<u8>),
}

/// Bounds on one run. Passing one ends the command.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub stage_bytes: u64,
    pub processes: u64,
    pub effects: u64,
    pub memory_bytes: Option<u64>,
}

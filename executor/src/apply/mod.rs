//! Lands a stage on the host, whole or not at all, and takes it back.
//!
//! A call goes: [`Store::recover`], [`Store::claim`], run, [`Changes::scan`], check, then one of
//! [`Claim::apply`], [`Claim::keep`] and [`Store::discard`], and last [`Store::sweep_now_and_then`].
#![allow(unused_variables, missing_docs)]

use std::path::{Path, PathBuf};

use previewexec_preview::Distortion;
use previewexec_preview::stage::Changes;

use crate::error::Result;
use crate::state::State;

/// The stages, the journal and the undo records of one state directory.
#[derive(Clone, Debug)]
pub struct Store {}

/// The hold of a live process on one run's stage. A stage that is neither claimed, kept nor applied
/// is an orphan, which a sweep removes.
#[derive(Debug)]
pub struct Claim {}

/// A kept stage. Nobody else can apply or drop it while this lives, so do not hold it while waiting.
#[derive(Debug)]
pub struct Kept {}

/// How to apply.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Whose run it is. An agent can undo only its own.
    pub agent: &'a str,
    /// `undo` with no id takes the latest run of its workspace.
    pub workspace: &'a Path,
    /// Whether the agent may write the path without asking. Decides what lands although it is no effect.
    pub may_write: &'a dyn Fn(&Path) -> bool,
    /// In a cache, a change that conflicts is dropped.
    pub is_cache: &'a dyn Fn(&Path) -> bool,
    /// Paths to leave out, with all beneath them.
    pub exclude: Option<&'a dyn Fn(&Path) -> bool>,
    /// Called now and then, only during an apply of many entries.
    pub progress: &'a dyn Fn(Progress),
}

/// How far an apply has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Such as "copying".
    pub activity: &'static str,
    pub done: u64,
    pub total: u64,
}

/// How an apply ended. After an error, too, nothing was applied.
#[derive(Debug)]
pub enum Landing {
    /// The stage now belongs to the store.
    Applied {
        /// How the result differs from a native run's, besides [`Changes::distortions`].
        distortions: Vec<Distortion>,
    },
    /// Nothing was applied, and the stage is still the caller's. Lists at most 100.
    Conflicts(Vec<Conflict>),
}

/// A path that someone else got to first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub path: PathBuf,
    pub reason: Reason,
}

/// Displays as what follows the path in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("was changed by someone else")]
    Changed,
}

/// An interrupted apply that has been made whole or absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovered {
    pub id: String,
    /// It had landed, and only its clean-up was left.
    pub applied: bool,
    /// What to tell the user, safe for a terminal.
    pub message: String,
}

/// A kept stage that a sweep dropped while its request waited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expired {
    pub id: String,
    /// Such as "it was older than 7 days".
    pub reason: String,
}

/// The difference in one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileDiff {
    pub path: PathBuf,
    pub renamed_from: Option<PathBuf>,
    /// Remarks such as "mode 644 -> 755" or "binary, 10 -> 12 bytes".
    pub notes: Vec<String>,
    /// Unified hunks, with no file header. Each line is safe for a terminal, has no newline, and
    /// starts with one of `@`, `+`, `-`, `\` and a space.
    pub lines: Vec<String>,
}

impl Store {
    /// Makes no system call.
    pub fn new(state: &State) -> Self {
        Self {}
    }

    /// Makes an interrupted apply whole or absent. One system call if there is none.
    pub fn recover(&self) -> Result<Option<Recovered>> {
        Ok(None)
    }

    /// Call it before the stage is made. The stage's directory must be named `id`, and its parent
    /// must serve this state directory alone.
    pub fn claim(&self, id: &str) -> Result<Claim> {
        todo!()
    }

    /// Moves a stage that was neither applied nor kept to the trash.
    pub fn discard(&self, stage_directory: &Path) {
        todo!()
    }

    /// `None` if no such stage is kept. An error says why one has expired.
    pub fn kept(&self, id: &str) -> Result<Option<Kept>> {
        todo!()
    }

    /// On about one call in a hundred, and after a large one, moves what is past its limits to the
    /// trash. `stages` is the parent of this call's stage. The caller closes the requests returned.
    pub fn sweep_now_and_then(&self, stages: &Path) -> Vec<Expired> {
        todo!()
    }
}

impl Claim {
    /// Call it with the workspace's git index before the run, and with each path that the command
    /// reads. It holds on to git indexes, to tell a refresh from a change, and is free for other paths.
    pub fn note_read(&self, path: &Path) {}

    pub fn apply(&self, changes: &Changes, options: Options) -> Result<Landing> {
        todo!()
    }

    /// Keeps the stage for [`Store::kept`], and returns the digest of its exact content. `pending`
    /// says that a request waits on it.
    pub fn keep(self, changes: &Changes, pending: bool) -> Result<String> {
        todo!()
    }
}

impl Kept {
    pub fn changes(&self) -> &Changes {
        todo!()
    }

    /// What [`Claim::keep`] returned.
    pub fn digest(&self) -> &str {
        todo!()
    }

    /// An error if the staged content no longer has that digest. Unless applied, it stays kept.
    pub fn apply(self, digest: &str, options: Options) -> Result<Landing> {
        todo!()
    }

    /// Drops the stage.
    pub fn discard(self) {
        todo!()
    }
}

/// The differences between the host and the stage, made on demand and bounded for each file. The old
/// content of a path is shown only if `may_read` allows it.
pub fn diffs<'a>(
    changes: &'a Changes,
    may_read: &'a dyn Fn(&Path) -> bool,
) -> impl Iterator<Item = FileDiff> + 'a {
    std::iter::empty()
}

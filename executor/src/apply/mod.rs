//! Lands a stage on the host, whole or not at all, and takes it back.
//!
//! A call goes: [`Store::recover`], [`Store::claim`], run, [`Changes::scan`], check, then one of
//! [`Claim::apply`], [`Claim::keep`] and [`Store::discard`], and last [`Store::sweep_now_and_then`].
//!
//! An apply plans its steps and looks for conflicts, writes the plan to the journal, and carries it
//! out. The journal then becomes the undo record, and the stage's directory holds what was replaced.
//! An undo is one more plan.
//!
//! [`Changes::scan`]: previewexec_preview::stage::Changes::scan

mod baseline;
mod conflict;
mod copy;
mod diff;
mod exclusion;
mod fingerprint;
mod format;
mod git_index;
mod git_locks;
mod git_packed;
mod git_refs;
mod graft;
mod kept;
mod meter;
mod overwrite;
mod places;
mod plan;
mod planner;
mod prepare;
mod records;
mod rollback;
mod store;
mod sweep;
mod transaction;
mod undo;

use std::io::ErrorKind;
use std::path::Path;

pub use conflict::Conflict;
pub use diff::{FileDiff, diffs};
pub use kept::Kept;
pub use meter::Progress;
use previewexec_preview::Distortion;
use previewexec_preview::stage::PathError;
pub use store::{Claim, Store};
pub use sweep::Expired;
pub use undo::{Undo, Undoable, Undone};

use crate::{Error, text};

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
    /// Those of them that nobody asked to leave out. What lies there now is not worth keeping.
    pub is_dropped: &'a dyn Fn(&Path) -> bool,
    /// Called now and then, only during a long apply.
    pub progress: &'a dyn Fn(Progress),
}

/// How an apply ended. After an error, too, nothing was applied.
#[derive(Debug)]
pub enum Landing {
    /// The stage now belongs to the store.
    Applied {
        /// How the result differs from a native run's, besides what the scan found.
        distortions: Vec<Distortion>,
    },
    /// Nothing was applied, and the stage is still the caller's. Lists at most 100.
    Conflicts(Vec<Conflict>),
}

impl From<PathError> for Error {
    fn from(PathError { action, path, source }: PathError) -> Self {
        let hint = match source.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there, and try again",
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                "check that you may change that path, and try again"
            }
            _ => "mend that, and try again",
        };
        Self::new(format!("cannot {action} {}: {source}", text::clip(text::path(&path), 500))).hint(hint)
    }
}

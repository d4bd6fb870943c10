//! The ways in which an applied stage differs from a native run, each told once for all its paths.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Distortion;

const PATHS_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    SplitLink,
    CopiedLink,
    PidFile,
    LockFile,
    ForeignMode,
    NewOwner,
    CacheConflict,
    SetIdCleared,
}

impl Notice {
    fn cause_and_detail(self) -> (&'static str, &'static str) {
        match self {
            Self::SplitLink => (
                "split-link",
                "a changed file had other hard links, which keep the old version; link them again if they must match",
            ),
            Self::CopiedLink => (
                "copied-link",
                "a hard link became a copy, since the agent may not write the original or it cannot be linked to",
            ),
            Self::PidFile => (
                "pid-file",
                "a process id from inside the sandbox means nothing outside it; delete the file, and use --live for a server",
            ),
            Self::LockFile => (
                "lock-file",
                "a process that was ended may have left its lock behind; delete it if nothing holds it",
            ),
            Self::ForeignMode => {
                ("foreign-owner", "only its owner can change a file's mode, so that change was left out")
            }
            Self::NewOwner => {
                ("new-owner", "someone else's file could only be replaced by one that belongs to you")
            }
            Self::SetIdCleared => (
                "set-id-cleared",
                "in a sandbox even root's write clears a set-id bit; set it again with chmod",
            ),
            Self::CacheConflict => {
                ("cache-conflict", "someone else changed the same entry of a cache, and theirs was kept")
            }
        }
    }
}

/// Collects notices.
#[derive(Debug, Default)]
pub struct Notices(BTreeMap<Notice, (Vec<PathBuf>, usize)>);

impl Notices {
    pub fn add(&mut self, notice: Notice, path: &Path) {
        let (named, others) = self.0.entry(notice).or_default();
        if named.len() < PATHS_NAMED {
            named.push(path.to_owned());
        } else {
            *others += 1;
        }
    }

    pub fn into_distortions(self) -> Vec<Distortion> {
        let distortion = |(notice, (named, others)): (Notice, (Vec<PathBuf>, usize))| {
            let (cause, detail) = notice.cause_and_detail();
            let named: Vec<_> = named.iter().map(|path| format!("{path:?}")).collect();
            let others = if others > 0 { format!(" and {others} more") } else { String::new() };
            Distortion::new(cause, format!("{}{others}: {detail}", named.join(", ")))
        };
        self.0.into_iter().map(distortion).collect()
    }
}

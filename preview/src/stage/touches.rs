//! What the command set out to do to each path.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::Hop;

use super::LinkedFile;
use crate::QuickMap;

#[derive(Clone, Debug, Default)]
pub struct Touches {
    /// By keyed hashes, so that a million paths need not be kept.
    all: QuickMap<u64, Touch>,
    hasher: RandomState,
    pub(crate) details: QuickMap<PathBuf, Details>,
}

impl Touches {
    pub(crate) fn get(&self, path: &Path) -> Option<&Touch> {
        self.all.get(&self.hasher.hash_one(path))
    }

    /// `existed` counts only the first time.
    pub(crate) fn add(&mut self, path: &Path, existed: bool) -> &mut Touch {
        self.all.entry(self.hasher.hash_one(path)).or_insert(Touch { existed, ..Touch::default() })
    }
}

/// What a path was when the command first set out to change it, and how it went about it.
#[derive(Clone, Debug, Default)]
pub struct Touch {
    /// The command saw something there.
    pub existed: bool,
    /// It was truncated, removed or renamed over at some point.
    pub rewritten: bool,
    /// It was removed, renamed away or renamed over, rather than written in place.
    pub unlinked: bool,
    /// Its times were set by path. Calls on descriptors are not seen.
    pub times_set: bool,
    /// Its mode, owner or attributes were set by path.
    pub metadata_set: bool,
}

/// What is known of only a few touched paths.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// For a directory, the names of the attributes that were set.
    pub attributes_set: Vec<Vec<u8>>,
    pub via: Vec<Hop>,
    /// What the command first saw, if that was a file with several names.
    pub linked: Option<LinkedFile>,
}

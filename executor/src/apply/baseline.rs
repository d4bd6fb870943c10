//! What the host was like when a run began, as far as that can still be told.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use previewexec_preview::stage::files::Status;
use previewexec_preview::stage::{Changes, Timestamp};

use super::format::{read_frame, write_frame};
use super::store::Store;

/// In a stage's directory.
const RESTORED: &str = "restored";

/// Inodes that a rollback put back as they were, each with the change time that this gave it.
pub type Restored = BTreeSet<(u64, Timestamp)>;

/// For each hard link that an apply made to a host file: the file's inode and new change time, and the
/// change time that it had just before.
pub type Relinks = BTreeMap<(u64, Timestamp), Timestamp>;

pub struct Baseline<'a> {
    pub started: Timestamp,
    /// The digest that a git index had, or the packed references at a path, if that is known.
    index: &'a dyn Fn(&Path) -> Option<u64>,
    restored: Restored,
    store: &'a Store,
    relinks: OnceCell<Relinks>,
}

impl<'a> Baseline<'a> {
    pub fn new(
        store: &'a Store,
        started: Timestamp,
        index: &'a dyn Fn(&Path) -> Option<u64>,
        restored: Restored,
    ) -> Self {
        Self { started, index, restored, store, relinks: OnceCell::new() }
    }

    pub fn index_digest(&self, path: &Path) -> Option<u64> {
        (self.index)(path)
    }

    /// Whether someone else has changed the entry at `path` since. A link to it from elsewhere, such as
    /// package managers make, is no change. It moves the change time too, so it has to be proved.
    pub fn has_changed(&self, path: &Path, status: &Status, changes: Option<&Changes>) -> bool {
        let was_seen_the_same = || {
            let seen = changes.and_then(|changes| changes.linked_file(path));
            seen.is_some_and(|seen| {
                self.is_explained(status.inode, seen.changed) && seen.is_only_relinked(path, status)
            })
        };
        match status.is_directory() || status.modified >= self.started {
            true => !self.is_old(status.inode, status.changed),
            false => !self.is_explained(status.inode, status.changed) && !was_seen_the_same(),
        }
    }

    fn is_old(&self, inode: u64, changed: Timestamp) -> bool {
        !changed.is_since(self.started) || self.restored.contains(&(inode, changed))
    }

    /// Whether this change time is old, or comes of nothing but the links that other runs have made.
    fn is_explained(&self, inode: u64, changed: Timestamp) -> bool {
        let earlier = |after: Timestamp| {
            let relinks = self.relinks.get_or_init(|| self.store.relinks_since(self.started));
            relinks.get(&(inode, after)).copied().filter(|before| *before < after)
        };
        let mut time = changed;
        while !self.is_old(inode, time) {
            let Some(before) = earlier(time) else { return false };
            time = before;
        }
        true
    }
}

impl Store {
    /// A record that cannot be read explains nothing.
    fn relinks_since(&self, moment: Timestamp) -> Relinks {
        let records = self.records().unwrap_or_default();
        let recent = records.iter().take_while(|record| record.applied >= moment);
        recent.filter_map(|record| self.read_record(record).ok()?).flat_map(|plan| plan.relinks).collect()
    }
}

/// So that a second attempt to apply this stage does not conflict with the first.
pub fn remember_restored(stage: &Path, restored: &Restored) -> io::Result<()> {
    write_frame(&File::options().append(true).create(true).open(stage.join(RESTORED))?, restored)
}

pub fn recall_restored(stage: &Path) -> Restored {
    let Ok(file) = File::open(stage.join(RESTORED)) else { return Restored::new() };
    std::iter::from_fn(|| read_frame::<Restored>(&file).ok()?).flatten().collect()
}

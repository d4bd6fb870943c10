//! Plans the removal of a directory, with all that it holds.

use std::collections::HashSet;
use std::{io, thread};

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{Handle, LastDirectory, Status, is_locked, locked_inodes};
use previewexec_preview::stage::{Changes, Entry, EntryId};

use super::{Parent, Planner};
use crate::apply::conflict::{Conflict, Examined, Reason, examine_tree};

/// Asking so many files for their locks takes about as long as reading the kernel's list.
const PROBE_LIMIT: usize = 500;

/// The search for locks on the files of removed trees.
#[derive(Default)]
pub(super) struct LockSearch {
    files: usize,
    /// Read once, when there are too many files to ask.
    listed: Option<io::Result<HashSet<u32>>>,
}

impl LockSearch {
    fn rules_out(&self, inodes: &[u32]) -> bool {
        matches!(&self.listed, Some(Ok(locked)) if !inodes.iter().any(|inode| locked.contains(inode)))
    }
}

/// A file that is renamed takes its locks along.
fn loses_file(entry: &Entry) -> bool {
    entry.before == Some(FileType::File) && !entry.is_moved
}

fn count_lost_files(changes: &Changes, id: EntryId) -> usize {
    let beneath = changes[id].children.clone().map(|child| count_lost_files(changes, child));
    usize::from(loses_file(&changes[id])) + beneath.sum::<usize>()
}

fn find_held(changes: &Changes, top: EntryId) -> Option<Conflict> {
    let mut last = LastDirectory::default();
    let mut lost = changes.walk(top..top + 1).filter(|(id, _)| loses_file(&changes[*id]));
    let (_, path) =
        lost.find(|(_, path)| last.entry(path).and_then(|file| file.read()).is_ok_and(is_locked))?;
    Some(Conflict { path, reason: Reason::Held })
}

impl Planner<'_, '_> {
    pub(super) fn remove_directory(
        &mut self,
        id: EntryId,
        parent: &Parent,
        host: &Handle,
        status: &Status,
    ) -> io::Result<()> {
        let files = count_lost_files(self.changes, id);
        self.locks.files += files;
        let Examined { bytes, inodes, conflict } = thread::scope(|scope| {
            let needs_list = self.locks.files > PROBE_LIMIT && self.locks.listed.is_none();
            let reader = needs_list.then(|| thread::Builder::new().spawn_scoped(scope, locked_inodes));
            let examined = examine_tree(host, &self.path, self.baseline, Some(self.changes));
            if let Some(Ok(reader)) = reader {
                self.locks.listed = reader.join().ok();
            }
            examined
        })?;
        let may_be_held = files > 0 && !self.locks.rules_out(&inodes);
        match conflict.or_else(|| may_be_held.then(|| find_held(self.changes, id))?) {
            Some(conflict) => self.conflict_at(conflict),
            None => {
                self.result.plan.bytes += bytes;
                self.swap(id, parent, Some(status), false);
            }
        }
        Ok(())
    }
}

//! Notes for the stage: what the command set out to change, and how the host looked then.

use std::path::Path;

use previewexec_policy::effect::Hop;
use rustix::fs::Stat;

use super::tree::Tree;
use super::{View, parent_of};
use crate::locked;
use crate::stage::files::{Handle, Status};
use crate::stage::{Identity, LinkedFile, Rename, RenameKind, Timestamp, Touch};

impl View {
    /// Adds to what is known of `path`.
    pub(crate) fn touch(
        &mut self,
        path: &Path,
        via: &[Hop],
        existed: bool,
        linked: Option<LinkedFile>,
        note: impl FnOnce(&mut Touch),
    ) {
        // Nothing in a new directory can conflict, and an unpacked archive is mostly such paths.
        if !self.note_directory(parent_of(path)) && via.is_empty() {
            return;
        }
        let touches = &mut locked(&self.stage).touches;
        note(touches.add(path, existed));
        if !via.is_empty() || linked.is_some() {
            let details = touches.details.entry(path.to_owned()).or_default();
            details.linked = details.linked.or(linked);
            if details.via.is_empty() {
                details.via = via.to_vec();
            }
        }
    }

    pub(crate) fn note_attribute(&self, directory: &Path, name: &[u8]) {
        let touches = &mut locked(&self.stage).touches;
        if touches.get(directory).is_some() {
            let names = &mut touches.details.entry(directory.to_owned()).or_default().attributes_set;
            names.extend((!names.iter().any(|known| known == name)).then(|| name.to_vec()));
        }
    }

    /// Whether the run has changed something in this directory, and the host does not have it.
    pub(crate) fn is_new(&self, directory: &Path) -> bool {
        self.new_directories.contains(directory.as_os_str())
    }

    /// Notes the host's directory and those above it. Returns whether the host has it.
    pub(crate) fn note_directory(&mut self, directory: &Path) -> bool {
        if self.is_new(directory) {
            return false;
        }
        if locked(&self.stage).directories.contains_key(directory) {
            return true;
        }
        let has_parent = directory.parent().is_none_or(|parent| self.note_directory(parent));
        let found = has_parent.then(|| Tree::HOST.stat(directory).ok()).flatten();
        match found.filter(|stat| super::tree::kind(stat).is_dir()) {
            Some(stat) => {
                let mut identity = Identity::from(stat);
                if self.shows_another(directory, &stat) {
                    identity.inode = 0;
                }
                locked(&self.stage).directories.insert(directory.to_owned(), identity);
                true
            }
            None => {
                self.new_directories.insert(directory.into());
                false
            }
        }
    }

    /// An overlay keeps to the directory that it once found, also after the host has renamed an older one there.
    fn shows_another(&self, directory: &Path, host: &Stat) -> bool {
        let times = |stat: &Stat| (stat.st_ctime, stat.st_ctime_nsec, stat.st_mtime, stat.st_mtime_nsec);
        let changed = Timestamp { seconds: host.st_ctime as _, nanoseconds: host.st_ctime_nsec as _ };
        let started = locked(&self.stage).started;
        let is_old_and_still = |now: Status| now.changed == changed && now.born < Some(started);
        changed.is_since(started)
            && self.is_untouched(directory)
            && self.tree.stat(directory).is_ok_and(|shown| times(&shown) != times(host))
            && Handle::at(directory).and_then(|found| found.status()).is_ok_and(is_old_and_still)
    }

    pub(crate) fn note_rename(&self, from: &Path, to: &Path, kind: RenameKind) {
        locked(&self.stage).renames.push(Rename { from: from.to_owned(), to: to.to_owned(), kind });
    }
}

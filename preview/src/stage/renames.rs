//! Pairs what disappeared with what appeared. The layers keep no trace of a rename, and the calls
//! that the supervisor saw may have failed, so the calls propose pairs and the layers confirm them.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;

use super::changes::Arrival;
use super::files::{Handle, LastDirectory, Properties, Status, if_present, same_content};
use super::notices::Notice;
use super::scan::Scanner;
use super::{BATCH, Change, EntryId, Stage, in_parallel};

/// Both ends of each rename of one of the host's directories that is still at its new name.
pub(super) fn renamed_directories(stage: &Stage, origins: &BTreeMap<PathBuf, PathBuf>) -> HashSet<PathBuf> {
    let is_staged = |path: &Path| {
        let mut uppers = stage
            .layers
            .iter()
            .flat_map(|layer| path.strip_prefix(&layer.root).map(|rest| layer.upper.join(rest)));
        uppers.any(|upper| Handle::directory_at(&upper).is_ok())
    };
    let moved = origins
        .iter()
        .filter(|(to, from)| to != from && stage.directories.contains_key(*from) && is_staged(to));
    moved.flat_map(|(to, from)| [to.clone(), from.clone()]).collect()
}

impl Scanner<'_> {
    /// Whether someone else has renamed an older directory to the path in hand, in place of the one that the
    /// command made or removed. What it holds has old change times, and would pass for what the command saw.
    pub fn was_moved_in(&self, host: &Handle, hosted: &Status, is_in_recreated: bool) -> io::Result<bool> {
        let stage = self.stage;
        if !hosted.changed_since(stage.started) || hosted.born >= Some(stage.started) {
            return Ok(false);
        }
        let is_made = |path: &Path| stage.touches.get(path).is_some_and(|touch| !touch.existed);
        let is_unseen = self.path.ancestors().any(is_made)
            || (is_in_recreated && self.touch().is_none())
            || stage.directories.get(&self.path).is_some_and(|first| first.inode != hosted.inode);
        // Not every file system tells a directory's age.
        for entry in if is_unseen { if_present(host.list())?.unwrap_or_default() } else { Vec::new() } {
            if host.status_of(&entry.name)?.is_some_and(|found| !found.changed_since(stage.started)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn match_renames(&mut self) -> io::Result<()> {
        let (mut likely, mut doubtful) = (Vec::new(), Vec::new());
        let origins = std::mem::take(&mut self.origins);
        for (to, from) in origins.first.iter().rev() {
            let Some((id, origin)) = self.changes.find(to).zip(self.changes.find(from)) else { continue };
            if self.is_lost_origin(id, origin, from) {
                let kind = self.changes[id].after;
                let lost = self.changes.entry_mut(origin);
                (lost.before, lost.change, lost.is_moved) = (kind, Change::Replaced, true);
                self.changes.entry_mut(id).origin = Some(origin);
            } else if self.changes[id].after.is_some()
                && self.changes[id].after == self.changes[origin].before
            {
                let modified =
                    |path: &Path| Some(Handle::at(path).and_then(|entry| entry.status()).ok()?.modified);
                let is_likely = self.changes[id].after == Some(FileType::Directory)
                    || modified(&self.changes.staged_path(id)) == modified(from);
                if is_likely { &mut likely } else { &mut doubtful }.push((id, origin));
            }
        }
        self.replace_lookalikes(&likely);
        self.pair_all(likely)?;
        self.pair_all(doubtful)?;
        let ends = origins
            .overwritten
            .iter()
            .filter_map(|(to, from)| self.changes.find(to).zip(self.changes.find(from)));
        self.pair_all(ends.filter(|(id, _)| self.changes[*id].after == Some(FileType::File)).collect())
    }

    /// A file that is renamed over one with the same bytes, as an empty log is, still takes its place.
    fn replace_lookalikes(&mut self, proposed: &[(EntryId, EntryId)]) {
        let mut has_spread = true;
        while std::mem::take(&mut has_spread) {
            for &(id, origin) in proposed {
                let (new, old) = (&self.changes[id], &self.changes[origin]);
                if old.change == Change::Replaced && new.change != Change::Replaced && !new.is_merged() {
                    self.changes.entry_mut(id).change = Change::Replaced;
                    self.changes.properties.remove(&id);
                    has_spread = true;
                }
            }
        }
    }

    fn pair_all(&mut self, mut proposed: Vec<(EntryId, EntryId)>) -> io::Result<()> {
        // All ends are taken first, so that an entry's own rename beats that of its directory.
        proposed.retain(|&(id, origin)| {
            let may_pair = self.may_pair(id, origin);
            if may_pair {
                self.note_move(id, origin, Arrival::Alike);
            }
            may_pair
        });
        for (id, origin) in proposed {
            self.path = self.changes.path(id);
            if let Some(host) = if_present(Handle::at(&self.changes.path(origin)))? {
                let intact = self.intact_files(id, origin);
                self.pair(id, origin, (&Handle::at(&self.changes.staged_path(id))?, &host), &intact)?;
            }
        }
        Ok(())
    }

    /// Whether the host has since removed or renamed what the command renamed. The apply must know.
    fn is_lost_origin(&self, id: EntryId, origin: EntryId, from: &Path) -> bool {
        let (new, old) = (&self.changes[id], &self.changes[origin]);
        (new.change == Change::Replaced && new.after.is_some())
            && (old.before.is_none() && old.after.is_none() && old.inode != 0)
            && self.stage.touches.get(from).is_some_and(|touch| touch.existed)
    }

    fn may_pair(&self, id: EntryId, origin: EntryId) -> bool {
        let (new, old) = (&self.changes[id], &self.changes[origin]);
        // An entry that is back at its own path has moved if the directory there is another.
        (id != origin || new.parent.is_some_and(|parent| !self.changes[parent].is_merged()))
            && (new.after.is_some() && new.after == old.before)
            && (new.origin.is_none() && !old.is_moved)
            && [new, old].iter().all(|entry| entry.change == Change::Replaced || entry.is_recreated)
    }

    /// The files of a renamed tree that are just as they were. Most are, and reading them is most of the work.
    fn intact_files(&self, top: EntryId, origin: EntryId) -> HashSet<EntryId> {
        let changes = &self.changes;
        let is_plain =
            |id: &EntryId| changes[*id].after == Some(FileType::File) && changes.stand_in(*id).is_none();
        let files: Vec<_> =
            changes.walk(changes[top].children.clone()).map(|(id, _)| id).filter(is_plain).collect();
        let (new_top, old_top) = (changes.staged_path(top), changes.path(origin));
        let found = in_parallel(&files, BATCH, |files| {
            let (mut staged, mut hosted) = (LastDirectory::default(), LastDirectory::default());
            let mut is_intact = |id| -> io::Result<bool> {
                let path = changes.path_beneath(top, id);
                let upper = staged.known_entry(&new_top.join(&path), FileType::File)?;
                let host = hosted.entry(&old_top.join(&path))?.opened();
                let (new, old) = (upper.status()?, host.status()?);
                Ok(!new.is_linked()
                    && Properties::between((&old, &host.attributes()?), (&new, &upper.attributes()?))
                        .is_empty()
                    && same_content((&upper, &new), (&host, &old))?)
            };
            files.iter().copied().filter(|id| is_intact(*id).unwrap_or(false)).collect::<Vec<_>>()
        });
        found.into_iter().flatten().collect()
    }

    fn note_move(&mut self, id: EntryId, origin: EntryId, arrival: Arrival) {
        self.changes.entry_mut(origin).is_moved = true;
        let entry = self.changes.entry_mut(id);
        (entry.origin, entry.arrival) = (Some(origin), arrival);
    }

    fn pair(
        &mut self,
        id: EntryId,
        origin: EntryId,
        (upper, host): (&Handle, &Handle),
        intact: &HashSet<EntryId>,
    ) -> io::Result<()> {
        let (staged, hosted) = (upper.status()?, host.status()?);
        let new = self.difference((upper, &staged), (host, &hosted))?;
        let is_whole = [id, origin].iter().all(|id| self.changes[*id].change == Change::Replaced);

        let arrival = if staged.is_directory() {
            match self.pair_children(id, origin, (upper, host), intact)? {
                _ if !new.is_only_times() => Arrival::NewMetadata,
                true if is_whole && new.is_empty() => Arrival::Intact,
                _ => Arrival::Alike,
            }
        } else if !same_content((upper, &staged), (host, &hosted))? {
            Arrival::NewContent
        } else if !new.is_empty() {
            Arrival::NewMetadata
        } else if staged.is_linked() {
            Arrival::Alike
        } else {
            Arrival::Intact
        };
        if arrival != Arrival::Intact && hosted.is_linked() {
            self.notice(Notice::SplitLink);
        }
        self.note_move(id, origin, arrival);
        Ok(())
    }

    /// Returns whether the two directories hold the same, all of it intact.
    fn pair_children(
        &mut self,
        id: EntryId,
        origin: EntryId,
        (upper, host): (&Handle, &Handle),
        intact: &HashSet<EntryId>,
    ) -> io::Result<bool> {
        let (mut is_intact, mut paired) = (true, 0);
        for child in self.changes[id].children.clone() {
            if self.changes[child].after.is_none() {
                continue;
            }
            let name = self.changes.name(child).to_owned();
            let old = self.changes.child(origin, &name).filter(|old| self.may_pair(child, *old));
            if let Some(old) = old.filter(|_| intact.contains(&child)) {
                self.note_move(child, old, Arrival::Intact);
                paired += 1;
            } else if let Some(old) = old
                && let Some(old_entry) = if_present(host.entry(&name))?
            {
                self.path.push(&name);
                self.pair(child, old, (&upper.entry(&name)?, &old_entry), intact)?;
                self.path.pop();
                is_intact &= self.changes[child].is_intact();
                paired += 1;
            } else {
                is_intact = false;
            }
        }
        let held = self.changes[origin].children.clone().filter(|old| self.changes[*old].before.is_some());
        Ok(is_intact && paired == held.count())
    }
}

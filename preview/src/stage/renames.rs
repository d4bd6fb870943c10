//! Pairs what disappeared with what appeared. The layers keep no trace of a rename, and the calls
//! that the supervisor saw may have failed, so the calls propose pairs and the layers confirm them.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;

use super::changes::Arrival;
use super::files::{Handle, LastDirectory, Properties, if_present, same_content};
use super::notices::Notice;
use super::scan::Scanner;
use super::{BATCH, Change, EntryId, Rename, Stage, in_parallel};

/// For each path that may have been renamed into place, where it lay when the run began.
pub(super) fn origins(renames: &[Rename]) -> BTreeMap<PathBuf, PathBuf> {
    let rebase = |path: &Path, from: &Path, to: &Path| -> PathBuf {
        to.iter().chain(path.iter().skip(from.iter().count())).collect()
    };
    let mut origins = BTreeMap::<PathBuf, PathBuf>::new();
    for Rename { from, to } in renames {
        let known = from.ancestors().find_map(|above| Some(rebase(from, above, origins.get(above)?)));
        let beneath = origins.range(from.clone()..).take_while(|(path, _)| path.starts_with(from));
        let carried: Vec<_> =
            beneath.map(|(path, origin)| (rebase(path, from, to), origin.clone())).collect();
        origins.extend(carried);
        origins.insert(to.clone(), known.unwrap_or_else(|| from.clone()));
    }
    origins
}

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
    pub fn match_renames(&mut self) -> io::Result<()> {
        let mut proposed = Vec::new();
        // The deepest come first, so that a file's own rename beats that of its directory.
        for (to, from) in std::mem::take(&mut self.origins).iter().rev() {
            let Some((id, origin)) = self.changes.find(to).zip(self.changes.find(from)) else { continue };
            if self.is_lost_origin(id, origin, from) {
                let kind = self.changes[id].after;
                let lost = self.changes.entry_mut(origin);
                (lost.before, lost.change, lost.is_moved) = (kind, Change::Replaced, true);
                self.changes.entry_mut(id).origin = Some(origin);
            } else if self.may_pair(id, origin) {
                let modified =
                    |path: &Path| Some(Handle::at(path).and_then(|entry| entry.status()).ok()?.modified);
                let is_doubtful = self.changes[id].after != Some(FileType::Directory)
                    && modified(&self.changes.staged_path(id)) != modified(from);
                proposed.push((is_doubtful, id, origin));
            }
        }
        proposed.sort_by_key(|(is_doubtful, ..)| *is_doubtful);
        for (_, id, origin) in proposed {
            self.path = self.changes.path(id);
            if self.may_pair(id, origin)
                && let Some(host) = if_present(Handle::at(&self.changes.path(origin)))?
            {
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
        id != origin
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
                let host = hosted.entry(&old_top.join(&path))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origins_follow_chains_and_moved_parents() {
        let calls = [("/a", "/b"), ("/f", "/b/g"), ("/b", "/c"), ("/c/x", "/y")];
        let found = origins(&calls.map(|(from, to)| Rename { from: from.into(), to: to.into() }));
        for (now, first) in [("/c", "/a"), ("/c/g", "/f"), ("/y", "/a/x")] {
            assert_eq!(found[Path::new(now)], Path::new(first));
        }
    }
}

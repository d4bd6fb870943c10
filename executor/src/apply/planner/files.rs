//! Plans one entry that is created, replaced or removed, or whose file gets new properties.

use std::io;
use std::time::{Duration, Instant};

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{Handle, Properties, Status, has_other_user, has_writer};
use previewexec_preview::stage::{Change, EntryId};
use rustix::fs::{Access, AtFlags, accessat};
use rustix::process::{getegid, getgroups};

use super::{Parent, Planner};
use crate::apply::conflict::{Reason, are_identical, is_held};
use crate::apply::fingerprint::mark;
use crate::apply::git_index::{self, is_fan_directory, is_in_git_directory, is_loose_object};
use crate::apply::places::{is_near, is_own};
use crate::apply::plan::{Action, Overwrite, Set, Source, Step, Swap};
use crate::apply::{git_locks, git_refs};

/// How a git index that both sides rewrote is settled.
enum Winner {
    Run,
    Host,
    Neither,
}

impl Planner<'_, '_> {
    /// The host has nothing at this path.
    pub(super) fn absent(&mut self, id: EntryId, parent: &Parent) -> io::Result<()> {
        let entry = &self.changes[id];
        if entry.after.is_none() || !entry.is_effect() {
            return Ok(());
        }
        if (entry.before.is_some() || entry.is_stale) && !self.git_makes_again(id) {
            self.conflict(Reason::Deleted);
        } else if self.is_kept_by_git(id, parent)? {
            return self.wait_for_git(id, parent);
        } else {
            self.swap(id, parent, None, false);
        }
        Ok(())
    }

    /// Whether the entry in hand is a git object, pack or branch, or a directory with one to land. Git packs
    /// or prunes these at any time, and makes them again when it needs them.
    pub(super) fn git_makes_again(&self, id: EntryId) -> bool {
        let changes = self.changes;
        let lands = |id: EntryId| changes[id].after == Some(FileType::File) && changes[id].is_effect();
        match changes[id].after {
            _ if git_refs::is_among_branches(&self.path) => {
                let mut branches = changes.walk(id..id + 1).filter(|(id, _)| lands(*id)).peekable();
                branches.peek().is_some()
                    && branches.all(|(_, path)| git_refs::is_unmoved_branch(changes, &path))
            }
            Some(FileType::Directory) => {
                is_fan_directory(&self.path) && changes[id].children.clone().any(lands)
            }
            _ if git_index::is_among_packs(&self.path) => {
                let part = |extension| changes.find(&self.path.with_extension(extension));
                lands(id) && ["pack", "idx"].into_iter().all(|extension| part(extension).is_some_and(lands))
            }
            _ => lands(id) && is_loose_object(&self.path),
        }
    }

    /// The host has something other than a directory at this path.
    pub(super) fn file(
        &mut self,
        id: EntryId,
        parent: &Parent,
        host: &Handle,
        status: &Status,
    ) -> io::Result<()> {
        let (entry, name) = (&self.changes[id], self.changes.name(id));
        let staged = || parent.staged(self.changes)?.entry(name);
        let mut host_changed = self.baseline.has_changed(&self.path, status, Some(self.changes))
            || entry.before != Some(status.kind);
        let mut is_minor = entry.change == Change::Refreshed;
        if is_minor && (host_changed || !(self.options.may_write)(&self.path)) {
            return Ok(());
        }

        if entry.change == Change::Replaced
            && entry.after == Some(FileType::File)
            && is_in_git_directory(&self.path)
        {
            if git_index::is_index(&self.path) {
                let (ours, theirs) = (git_index::digest_of(&staged()?), git_index::digest_of(host));
                is_minor = ours.is_some() && ours == theirs;
                match host_changed.then(|| self.settle_index(ours, theirs)) {
                    Some(Winner::Host) => return Ok(()),
                    Some(Winner::Run) => host_changed = false,
                    Some(Winner::Neither) | None => {}
                }
            }
            let may_merge = host_changed && git_refs::is_log(&self.path);
            let merged = if may_merge { git_refs::merge_logs(host, &staged()?) } else { None };
            if (!host_changed || merged.is_some()) && self.is_locked_by_git(id, parent)? {
                return if is_minor { Ok(()) } else { self.wait_for_git(id, parent) };
            }
            if let Some(merged) = merged {
                self.result.merged.insert(id, merged);
                self.swap(id, parent, Some(status), false);
                return Ok(());
            }
        }
        if host_changed {
            if entry.after.is_none() || !(are_identical(&staged()?, host)? || is_loose_object(&self.path)) {
                self.conflict(if entry.before.is_none() { Reason::Created } else { Reason::Changed });
            }
            return Ok(());
        }

        if entry.after.is_none() && self.is_kept_by_git(id, parent)? {
            return self.wait_for_git(id, parent);
        }

        if entry.change == Change::Replaced && !entry.is_moved {
            // A cache's conflicts are dropped one by one, and must not leave a database without its log.
            let is_cached_log = entry.after.is_none()
                && status.kind == FileType::File
                && (self.options.is_cache)(&self.path)
                && host.read().is_ok_and(|file| has_writer(&file));
            if is_cached_log || is_held(host, status) {
                self.conflict(Reason::Held);
                return Ok(());
            }
        }

        match self.changes.new_properties(id) {
            Some(new) if !entry.needs_replacing => {
                self.set(parent.index, name.to_owned(), host, new.clone(), is_minor)
            }
            _ if status.kind == FileType::File && entry.after == Some(FileType::File) => {
                self.replace_content(id, parent, (host, status), is_minor)
            }
            _ => {
                self.swap(id, parent, Some(status), is_minor);
                Ok(())
            }
        }
    }

    fn settle_index(&self, ours: Option<u64>, theirs: Option<u64>) -> Winner {
        let first = self.baseline.index_digest(&self.path);
        match (ours, theirs) {
            (Some(_), Some(_)) if ours == theirs || ours == first => Winner::Host,
            (Some(_), Some(_)) if theirs == first => Winner::Run,
            _ => Winner::Neither,
        }
    }

    /// A git process that holds `NAME.lock` has read the old file, and will rename its own over ours.
    fn is_locked_by_git(&self, id: EntryId, parent: &Parent) -> io::Result<bool> {
        let mut lock = self.changes.name(id).to_owned();
        lock.push(".lock");
        let is_ours_to_remove =
            self.changes.child(parent.id, &lock).is_some_and(|lock| self.changes[lock].before.is_some());
        Ok(!is_ours_to_remove && parent.host.entry(&lock).is_ok_and(|found| !git_locks::is_ours(&found)))
    }

    /// The same for a file that the run creates or deletes. Most of those are objects, which have no locks.
    fn is_kept_by_git(&self, id: EntryId, parent: &Parent) -> io::Result<bool> {
        Ok(git_refs::locking_repository(&self.path).is_some() && self.is_locked_by_git(id, parent)?)
    }

    fn wait_for_git(&mut self, id: EntryId, parent: &Parent) -> io::Result<()> {
        let deadline = Instant::now() + git_locks::PATIENCE;
        while self.is_locked_by_git(id, parent)? {
            if Instant::now() > deadline || !self.conflicts.0.is_empty() {
                self.conflict(Reason::Locked);
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        self.child(id, parent)
    }

    /// Renames the staged file in, unless the host's inode must stay.
    fn replace_content(
        &mut self,
        id: EntryId,
        parent: &Parent,
        host: (&Handle, &Status),
        is_minor: bool,
    ) -> io::Result<()> {
        let ((host, status), entry) = (host, &self.changes[id]);
        let staged = || parent.staged(self.changes)?.entry(self.changes.name(id));
        // The users of a file that was renamed follow it to its new name.
        let opened = host.read().ok().filter(|_| !entry.is_moved);
        let is_in_use = opened.as_ref().is_some_and(has_other_user);
        let is_being_written = is_in_use && opened.as_ref().is_some_and(has_writer);
        drop(opened);

        if is_being_written && (status.is_linked() || (self.options.is_cache)(&self.path)) {
            if !is_minor {
                self.conflict(Reason::Open);
            }
            return Ok(());
        }
        let is_read_while_edited = is_in_use
            && entry.origin.is_none()
            && !entry.is_linked
            && staged()?.is_copied_up()
            && host.edit().is_ok();
        let must_stay = is_being_written
            || is_read_while_edited
            || status.is_mount_point
            || self.would_lose_owner(id, status)
            || !(is_own(&parent.status)
                || accessat(&parent.host, ".", Access::WRITE_OK, AtFlags::EACCESS).is_ok());
        if !must_stay || status.is_linked() {
            self.swap(id, parent, Some(status), is_minor);
            return Ok(());
        }

        let new = self.properties_in_place(id, &staged()?, (host, status))?;
        let set = Set { inode: status.inode, old: host.properties(&new)?, new };
        let overwrite = Overwrite { new: Source::Staged.into(), old_mark: mark(status), set };
        self.result.plan.bytes += status.disk_bytes;
        self.push(id, parent, Action::Overwrite(Box::new(overwrite)), is_minor);
        Ok(())
    }

    fn would_lose_owner(&self, id: EntryId, host: &Status) -> bool {
        let is_member = |gid| {
            getgroups().unwrap_or_default().into_iter().chain([getegid()]).any(|own| own.as_raw() == gid)
        };
        self.changes.stand_in(id).is_some_and(|stand_in| {
            (stand_in.host_uid, stand_in.host_gid) == (host.uid, host.gid)
                && !(is_own(host) && is_member(host.gid))
        })
    }

    fn properties_in_place(
        &self,
        id: EntryId,
        staged: &Handle,
        host: (&Handle, &Status),
    ) -> io::Result<Properties> {
        let ((host, status), wanted) = (host, staged.status()?);
        if !is_own(status) {
            return Ok(Properties::modified(wanted.modified));
        }
        let mut new = Properties::between((status, &host.attributes()?), (&wanted, &staged.attributes()?));
        new.attributes.retain(|name, _| host.can_hold_attribute(name));
        // Writing changes the time, and clears set-id bits.
        (new.modified, new.mode) = (Some(wanted.modified), Some(wanted.mode));
        if let Some(stand_in) = self.changes.stand_in(id) {
            new.owner = (stand_in.host_gid != status.gid).then_some((status.uid, stand_in.host_gid));
            new.mode = Some(stand_in.true_mode(wanted.mode));
            new.attributes.retain(|name, _| stand_in.is_true_to(name));
        }
        Ok(new)
    }

    pub(super) fn swap(&mut self, id: EntryId, parent: &Parent, old: Option<&Status>, is_minor: bool) {
        // A tree with parts left out is copied, so that the stage stays as it was approved.
        let is_far =
            !is_near(self.store_mount, &parent.status, old) || self.result.exclusions.has_any_beneath(id);
        let source = if self.result.merged.contains_key(&id) { Source::Merged } else { Source::Staged };
        let swap = Swap { new: self.changes[id].after.map(|_| source.into()), old: old.map(mark), is_far };
        self.result.plan.bytes += old.filter(|old| !old.is_directory()).map_or(0, |old| old.disk_bytes);
        self.result.steps[id as usize] = Some(self.result.plan.steps.len() as u32);
        self.push(id, parent, Action::Swap(swap), is_minor);
    }

    fn push(&mut self, id: EntryId, parent: &Parent, action: Action, is_minor: bool) {
        let (name, is_minor) =
            (self.changes.name(id).to_owned(), is_minor || (self.options.is_cache)(&self.path));
        self.result.plan.steps.push(Step { directory: parent.index, name, action, is_minor });
    }
}

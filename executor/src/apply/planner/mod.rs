//! Compares a stage's changes with the host as it is now, and turns them into steps or conflicts.
//! It changes nothing.

mod files;
mod grafts;
mod trees;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{At, Handle, Properties, Status, if_present};
use previewexec_preview::stage::{Change, Changes, EntryId, Notice, Notices, PathError};

use super::Options;
use super::baseline::Baseline;
use super::conflict::{Conflict, Conflicts, Reason};
use super::exclusion::Exclusions;
use super::git_index::is_in_git_directory;
use super::git_packed;
use super::meter::Meter;
use super::places::is_own;
use super::plan::{Action, Plan, Set, Step};

const SET_GROUP_ID: u32 = 0o2000;

/// A plan, and what its staged entries need before they can land.
pub struct Planned {
    pub plan: Plan,
    pub conflicts: Vec<Conflict>,
    pub notices: Notices,
    pub exclusions: Exclusions,
    /// For each entry, the step that moves it.
    pub steps: Vec<Option<u32>>,
    /// The group that new entries inherit on the host, where a stand-in gave them another, by directory.
    pub groups: HashMap<u32, Regroup>,
    /// What lands in place of a staged file's content.
    pub merged: HashMap<EntryId, Vec<u8>>,
}

#[derive(Clone, Copy)]
pub struct Regroup {
    pub staged: u32,
    pub host: u32,
}

struct Planner<'a, 'm> {
    changes: &'a Changes,
    options: Options<'a>,
    baseline: &'a Baseline<'a>,
    meter: &'a mut Meter<'m>,
    store_mount: u64,
    /// The real path of the entry in hand.
    path: PathBuf,
    conflicts: Conflicts,
    locks: trees::LockSearch,
    result: Planned,
}

/// A directory that stays on the host.
struct Parent {
    id: EntryId,
    index: u32,
    host: Handle,
    status: Status,
    staged: OnceCell<Handle>,
}

impl Parent {
    fn staged(&self, changes: &Changes) -> io::Result<&Handle> {
        if let Some(staged) = self.staged.get() {
            return Ok(staged);
        }
        let staged = Handle::directory_at(&changes.staged_path(self.id))?;
        Ok(self.staged.get_or_init(|| staged))
    }
}

pub fn plan(
    id: &str,
    changes: &Changes,
    options: Options,
    baseline: &Baseline,
    meter: &mut Meter,
) -> Result<Planned, PathError> {
    let store = changes.directory();
    let store_mount = Handle::at(store).and_then(|store| store.status()).at("open the stage", store)?.mount;
    let result = Planned {
        plan: Plan::new(id, Some(options.agent), options.workspace.to_owned(), store.to_owned()),
        conflicts: Vec::new(),
        notices: Notices::default(),
        exclusions: options
            .exclude
            .map(|matches| Exclusions::new(changes, matches, options.is_dropped))
            .unwrap_or_default(),
        steps: vec![None; changes.ids().len()],
        groups: HashMap::new(),
        merged: HashMap::new(),
    };
    meter.begin("looking for conflicts", changes.ids().len() as u64);
    let (path, conflicts, locks) = Default::default();
    let mut planner =
        Planner { changes, options, baseline, meter, store_mount, path, conflicts, locks, result };
    planner.plan().at("examine", &planner.path)?;
    if planner.conflicts.0.is_empty() {
        for Conflict { path, reason } in git_packed::apply_conflicts(changes, baseline)? {
            let is_left_out = options.exclude.is_some_and(|matches| path.ancestors().any(matches));
            if !is_left_out && !(options.is_cache)(&path) {
                planner.conflicts.add(&path, reason);
            }
        }
    }
    Ok(Planned { conflicts: planner.conflicts.0, ..planner.result })
}

impl Planner<'_, '_> {
    /// After an error, `self.path` is where it arose.
    fn plan(&mut self) -> io::Result<()> {
        for root in self.changes.roots().filter(|root| self.changes[*root].has_changes) {
            self.path = self.changes.path(root);
            self.staying_directory(root, if_present(Handle::directory_at(&self.path))?)?;
        }
        self.plan_grafts()
    }

    fn staying_directory(&mut self, id: EntryId, host: Option<Handle>) -> io::Result<()> {
        let Some(host) = host else {
            self.lose_directory(id, Reason::Deleted);
            return Ok(());
        };
        let (entry, status) = (&self.changes[id], host.status()?);
        let is_reborn = status.born > Some(self.changes.scanned()) && !host.is_on_overlay();
        if (entry.is_stale || status.inode != entry.inode || is_reborn) && !self.git_makes_again(id) {
            self.lose_directory(id, Reason::Replaced);
            return Ok(());
        }
        let host_changed = status.changed_since(self.changes.started());
        let (steps, conflicts) = (self.result.plan.steps.len(), self.conflicts.0.len());
        let parent = self.enter(id, host, status)?;
        if entry.is_recreated
            && host_changed
            && self.conflicts.0.len() == conflicts
            && self.gained_entry(&parent)?
        {
            self.conflict(Reason::Changed);
        }

        let has_own_steps = self.result.plan.steps[steps..].iter().any(|step| step.directory == parent.index);
        let new = self.changes.new_properties(id).filter(|_| !self.result.exclusions.has(id));
        match (entry.change, new) {
            (Change::Metadata, Some(new)) => {
                let expected = [self.changes.first_mode(id), new.mode];
                if new.mode.is_some() && !expected.contains(&Some(status.mode)) {
                    self.conflict(Reason::Changed);
                    return Ok(());
                }
                let mut new = new.clone();
                new.modified = new.modified.or((!host_changed && has_own_steps).then_some(status.modified));
                self.set(parent.index, OsString::new(), &parent.host, new, false)
            }
            _ if host_changed || !is_own(&status) => Ok(()),
            (_, Some(new)) if (self.options.may_write)(&self.path) => {
                self.set(parent.index, OsString::new(), &parent.host, new.clone(), true)
            }
            // The command edited files in place, which leaves their directory's time alone.
            (Change::None, _) if has_own_steps => self.set(
                parent.index,
                OsString::new(),
                &parent.host,
                Properties::modified(status.modified),
                true,
            ),
            _ => Ok(()),
        }
    }

    /// Whether a directory that the command emptied holds something that the scan did not see.
    fn gained_entry(&self, parent: &Parent) -> io::Result<bool> {
        Ok(parent.host.list()?.iter().any(|entry| self.changes.child(parent.id, &entry.name).is_none()))
    }

    /// The directory is gone, which matters if the run has an effect in it.
    fn lose_directory(&mut self, id: EntryId, reason: Reason) {
        let matters = self.changes.walk(id..id + 1).any(|(id, path)| {
            self.changes[id].is_effect() && !self.result.exclusions.has(id) && !(self.options.is_cache)(&path)
        });
        if matters {
            self.conflicts.add(&self.path, reason);
        }
    }

    /// Plans each child of a directory.
    fn enter(&mut self, id: EntryId, host: Handle, status: Status) -> io::Result<Parent> {
        let index =
            self.result.plan.add_directory(self.path.clone(), status.inode, self.changes.staged_path(id));
        let parent = Parent { id, index, host, status, staged: OnceCell::new() };
        if status.mode & SET_GROUP_ID != 0 && self.changes[id].after.is_some() {
            let staged = parent.staged(self.changes)?.status()?.gid;
            let is_regrouped = self.changes.new_properties(id).is_some_and(|new| new.owner.is_some());
            if staged != status.gid && !is_regrouped {
                self.result.groups.insert(index, Regroup { staged, host: status.gid });
            }
        }
        for child in self.changes[id].children.clone() {
            self.meter.advance(1);
            if self.changes[child].has_changes && !self.result.exclusions.has(child) {
                self.path.push(self.changes.name(child));
                self.child(child, &parent)?;
                self.path.pop();
            }
        }
        Ok(parent)
    }

    fn child(&mut self, id: EntryId, parent: &Parent) -> io::Result<()> {
        let (entry, name) = (&self.changes[id], self.changes.name(id));
        if entry.is_merged() {
            if is_in_git_directory(&self.path)
                && parent.host.status_of(name)?.is_none()
                && self.git_makes_again(id)
            {
                self.swap(id, parent, None, false);
                return Ok(());
            }
            return self.staying_directory(id, if_present(parent.host.directory(name))?);
        }
        let Some(host) = if_present(parent.host.entry(name))? else { return self.absent(id, parent) };
        let status = host.status()?;
        if !status.is_directory() {
            return self.file(id, parent, &host, &status);
        }

        let keeps_something = self.result.exclusions.has_any_beneath(id)
            && self
                .changes
                .walk(id..id + 1)
                .any(|(id, _)| self.result.exclusions.has(id) && self.changes[id].before.is_some());
        match (entry.before, entry.after) {
            (Some(FileType::Directory), None) if keeps_something => self.enter(id, host, status).map(drop),
            (Some(FileType::Directory), _) => self.remove_directory(id, parent, &host, &status),
            // Someone else made this directory too, so the two are merged.
            (_, Some(FileType::Directory)) if !entry.is_stale || self.git_makes_again(id) => {
                let staged = parent.staged(self.changes)?.entry(name)?.status()?;
                if (staged.mode ^ status.mode) & 0o777 != 0 && !(self.options.is_cache)(&self.path) {
                    self.conflict(Reason::Created);
                }
                self.enter(id, host, status).map(drop)
            }
            _ => {
                self.conflict(Reason::Changed);
                Ok(())
            }
        }
    }

    /// Blocks the apply, unless the path is in a cache. Either way the entry in hand gets no step.
    fn conflict(&mut self, reason: Reason) {
        self.conflict_at(Conflict { path: self.path.clone(), reason });
    }

    fn conflict_at(&mut self, Conflict { path, reason }: Conflict) {
        if (self.options.is_cache)(&self.path) {
            self.result.notices.add(Notice::CacheConflict, &path);
        } else {
            self.conflicts.add(&path, reason);
        }
    }

    fn set(
        &mut self,
        directory: u32,
        name: OsString,
        host: &Handle,
        new: Properties,
        is_minor: bool,
    ) -> io::Result<()> {
        let set = Set { inode: host.status()?.inode, old: host.properties(&new)?, new };
        let is_minor = is_minor || (self.options.is_cache)(&self.path);
        self.result.plan.steps.push(Step { directory, name, action: Action::Set(Box::new(set)), is_minor });
        Ok(())
    }
}

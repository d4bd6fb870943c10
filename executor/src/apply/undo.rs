//! Takes an applied run back, by planning the reverse of its steps.

use std::collections::{HashMap, HashSet};
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{
    At, Handle, Properties, Status, Visited, has_writer, if_present, survey,
};
use previewexec_preview::stage::{Notices, Timestamp};

use super::baseline::{Baseline, Restored};
use super::conflict::{Conflict, Conflicts, Reason, are_identical, examine_tree, find_in_use, is_held};
use super::fingerprint::{fingerprint, fingerprint_without, mark};
use super::git_index::holds_objects;
use super::git_locks::GitLocks;
use super::git_packed;
use super::meter::{Meter, Progress};
use super::places::{Places, is_near, stored_name};
use super::plan::{Action, Graft, Overwrite, Plan, Set, Source, Step, Swap, Within};
use super::store::Store;
use super::transaction::Transaction;
use crate::report::Kind;
use crate::state::keep_private;
use crate::{Error, Result, text};

/// An applied run that can still be taken back.
#[derive(Debug)]
pub struct Undoable {
    plan: Plan,
    applied: Timestamp,
}

/// Who takes a run back.
#[derive(Clone, Copy)]
pub struct Undo<'a> {
    /// An undo is a run too, and this is its id.
    pub id: &'a str,
    /// `None` for a person.
    pub agent: Option<&'a str>,
    /// Called now and then, only during a long undo.
    pub progress: &'a dyn Fn(Progress),
}

/// How an undo ended. After an error, too, nothing was changed.
#[derive(Debug)]
pub enum Undone {
    /// These paths, and all beneath them, are as they were before the run.
    Restored(Vec<(PathBuf, Kind)>),
    /// Nothing was changed.
    Conflicts(Vec<Conflict>),
}

impl Undoable {
    /// The run's id.
    pub fn id(&self) -> &str {
        &self.plan.id
    }

    /// Whose run it was. `None` for a person's undo.
    pub fn agent(&self) -> Option<&str> {
        self.plan.agent.as_deref()
    }

    /// Where it ran.
    pub fn workspace(&self) -> &Path {
        &self.plan.workspace
    }

    /// A path that an undo would remove, restore or change, and that `matches`.
    pub fn find_path(&self, matches: &(dyn Fn(&Path) -> bool + Sync)) -> Result<Option<PathBuf>> {
        let visit = &|found: &mut Option<PathBuf>, entry: &Visited| {
            *found = found.take().or_else(|| matches(entry.path).then(|| entry.path.to_owned()));
            Ok(())
        };
        for (index, step) in self.plan.steps.iter().enumerate() {
            let (top, is_set) = (self.plan.path(index), matches!(step.action, Action::Set(_)));
            if !(is_set && step.is_minor) && matches(&top) {
                return Ok(Some(top));
            }
            for tree in [&top, &self.plan.store.join(stored_name(index))].into_iter().filter(|_| !is_set) {
                let found = if_present(Handle::at(tree).and_then(|tree| survey(&tree, &top, visit)));
                if let Some(path) = found.at("examine", tree)?.into_iter().flatten().flatten().min() {
                    return Ok(Some(path));
                }
            }
        }
        Ok(None)
    }

    /// Whether a user would think of it as work: it is not all bookkeeping, and no undo.
    pub fn is_work(&self) -> bool {
        self.plan.undoes.is_none() && !self.plan.steps.iter().all(|step| step.is_minor)
    }
}

impl Store {
    /// The runs whose ids start like this, the latest first. Each is read on demand.
    pub fn undoable(&self, id_start: &str) -> Result<impl Iterator<Item = Result<Undoable>>> {
        let records = self.records()?.into_iter();
        Ok(records.filter(move |record| record.is_undoable && record.id.starts_with(id_start)).filter_map(
            |record| {
                let plan = self.read_record(&record).map_err(Error::from).transpose()?;
                Some(plan.map(|plan| Undoable { plan, applied: record.applied }))
            },
        ))
    }

    /// Takes a run back, unless someone has since changed what it left.
    pub fn undo(&self, run: &Undoable, undo: Undo) -> Result<Undone> {
        let claim = self.claim(undo.id)?;
        let _applying = claim.locks.applying()?;
        self.recover_while_locked()?;
        if !self.records()?.iter().any(|record| record.id == run.plan.id) {
            return Err(Error::new(format!(
                "run {} has just been undone, or has expired",
                text::line(run.id())
            )));
        }

        let store = run.plan.store.with_file_name(undo.id);
        let stages = store.parent().unwrap_or(&store);
        keep_private(stages).at("use the undo store in", stages)?;
        DirBuilder::new().mode(0o700).create(&store).at("create", &store)?;
        let mut plan = Plan::new(undo.id, undo.agent, run.plan.workspace.clone(), store);
        plan.undoes = Some(run.plan.id.clone());
        let undone = self.carry_out(run, &mut plan, &mut Meter::new(undo.progress));
        if !matches!(undone, Ok(Undone::Restored(_))) {
            self.discard(&plan.store);
        }
        undone
    }

    fn carry_out(&self, run: &Undoable, plan: &mut Plan, meter: &mut Meter) -> Result<Undone> {
        let store_mount =
            Handle::at(&plan.store).and_then(|store| store.status()).at("open", &plan.store)?.mount;
        let mut locking =
            Plan::new(&plan.id, plan.agent.as_deref(), plan.workspace.clone(), plan.store.clone());
        locking.git_locks = GitLocks::needed_to_undo(&run.plan);
        plan.git_locks = locking.git_locks.clone();
        let reverse = || {
            let (conflicts, directories, reversed) = Default::default();
            let mut reverser =
                Reverser { store: self, run, plan, store_mount, conflicts, directories, reversed };
            reverser.reverse(meter).map(|()| reverser.conflicts.0)
        };
        let conflicts = self.under_git_locks(&locking, None, reverse, Vec::is_empty)?;
        if !conflicts.is_empty() {
            return Ok(Undone::Conflicts(conflicts));
        }
        let notices = &mut Notices::default();
        let transaction = Transaction { store: self, plan, notices, meter, places: Places::default() };
        if let Some(conflict) = transaction.run(&[])? {
            return Ok(Undone::Conflicts(vec![conflict]));
        }
        let kind = |step: &Step| match step.action {
            Action::Swap(Swap { new: None, .. }) => Kind::Delete,
            Action::Swap(Swap { old: None, .. }) => Kind::Create,
            Action::Set(_) => Kind::Metadata,
            _ => Kind::Modify,
        };
        let shown = plan.steps.iter().enumerate().filter(|(_, step)| !step.is_minor);
        let paths = shown.map(|(index, step)| (plan.path(index), kind(step))).collect();
        Ok(Undone::Restored(paths))
    }
}

struct Reverser<'a> {
    store: &'a Store,
    run: &'a Undoable,
    plan: &'a mut Plan,
    store_mount: u64,
    conflicts: Conflicts,
    /// The new plan's index for each of the run's directories.
    directories: HashMap<u32, u32>,
    /// The new plan's swap for each of the run's that a graft may need.
    reversed: HashMap<usize, usize>,
}

/// What reverses one step. `Ok(None)` if nothing is left to do.
type Reversal = Result<Option<Action>, Conflict>;

impl Reverser<'_> {
    fn reverse(&mut self, meter: &mut Meter) -> Result<()> {
        let done = &self.run.plan;
        meter.begin("looking for conflicts", done.steps.len() as u64);
        for Conflict { path, reason } in self.plan.git_locks.refused() {
            self.conflicts.add(&path, reason);
        }
        let mut open: Option<(u32, Option<Handle>)> = None;
        // Steps do not overlap, and a directory's own comes after those in it, so the order can stay.
        for (index, step) in done.steps.iter().enumerate() {
            let (directory, path) = (&done.directories[step.directory as usize].path, done.path(index));
            // A later branch, or a commit in another worktree, may rest on the objects that the run added.
            let only_adds = match &step.action {
                Action::Swap(swap) => swap.old.is_none(),
                Action::Set(set) => set.new.is_only_times(),
                Action::Overwrite(_) => false,
            };
            if only_adds && holds_objects(&path) {
                meter.advance(1);
                continue;
            }
            if open.as_ref().is_none_or(|(open, _)| *open != step.directory) {
                open = Some((
                    step.directory,
                    if_present(Handle::directory_at(directory)).at("open", directory)?,
                ));
            }
            let reversal = match open.as_ref().and_then(|(_, parent)| parent.as_ref()) {
                Some(parent) => self.reverse_step(index, parent, &path).at("examine", &path)?,
                None if step.swap().is_some_and(|swap| swap.old.is_none()) => Ok(()),
                None => Err(Conflict { path: directory.clone(), reason: Reason::Deleted }),
            };
            if let (Err(Conflict { path, reason }), false) = (reversal, step.is_minor) {
                self.conflicts.add(&path, reason);
            }
            meter.advance(1);
        }
        if self.conflicts.0.is_empty() {
            for Conflict { path, reason } in git_packed::undo_conflicts(done, self.run.applied)? {
                self.conflicts.add(&path, reason);
            }
        }
        let again = |at: &Within| Some(Within { step: *self.reversed.get(&at.step)?, path: at.path.clone() });
        let back = |graft: &Graft| {
            Some(Graft { removed: again(&graft.landed)?, landed: again(&graft.removed)?, ..*graft })
        };
        self.plan.grafts = done.grafts.iter().filter_map(back).collect();
        self.spare_files_in_use()
    }

    /// A file that is in use may go back to its old name, but not into the store.
    fn spare_files_in_use(&mut self) -> Result<()> {
        let plan = &*self.plan;
        let whole = plan.grafts.iter().filter(|graft| graft.is_whole);
        let renamed: HashSet<_> = whole.map(|graft| plan.path_within(&graft.removed)).collect();
        let is_renamed = |path: &Path| path.ancestors().any(|above| renamed.contains(above));
        for (index, step) in plan.steps.iter().enumerate() {
            let path = plan.path(index);
            if step.is_minor || step.swap().is_none_or(|swap| swap.old.is_none()) || is_renamed(&path) {
                continue;
            }
            let found = if_present(Handle::at(&path).and_then(|top| find_in_use(&top, &path, &is_renamed)));
            if let Some(conflict) = found.at("examine", &path)?.flatten() {
                self.conflicts.add(&conflict.path, conflict.reason);
            }
        }
        Ok(())
    }

    fn reverse_step(
        &mut self,
        index: usize,
        parent: &Handle,
        path: &Path,
    ) -> io::Result<Result<(), Conflict>> {
        let (step, parent_status) = (&self.run.plan.steps[index], parent.status()?);
        let found =
            if_present(if step.name.is_empty() { parent.duplicate() } else { parent.entry(&step.name) })?;
        let reversal = match (&step.action, found) {
            (Action::Swap(swap), found) => self.reverse_swap(index, *swap, &parent_status, found, path)?,
            (_, None) => Err(Conflict { path: path.to_owned(), reason: Reason::Deleted }),
            (Action::Overwrite(overwrite), Some(found)) => {
                self.reverse_overwrite(index, overwrite, &found, path)?
            }
            (Action::Set(set), Some(found)) => reverse_set(set, &found, path)?,
        };
        let action = match reversal {
            Ok(Some(action)) => action,
            other => return Ok(other.map(drop)),
        };
        let directory = *self.directories.entry(step.directory).or_insert_with(|| {
            let path = self.run.plan.directories[step.directory as usize].path.clone();
            self.plan.add_directory(path, parent_status.inode, PathBuf::new())
        });
        if matches!(action, Action::Swap(_)) && !self.run.plan.grafts.is_empty() {
            self.reversed.insert(index, self.plan.steps.len());
        }
        self.plan.steps.push(Step { directory, name: step.name.clone(), action, is_minor: step.is_minor });
        Ok(Ok(()))
    }

    fn stored(&self, index: usize) -> io::Result<Handle> {
        Handle::at(&self.run.plan.store.join(stored_name(index))).map_err(|error| {
            io::Error::other(format!("its old version is missing from the undo store: {error}"))
        })
    }

    fn reverse_swap(
        &mut self,
        index: usize,
        swap: Swap,
        parent: &Status,
        found: Option<Handle>,
        path: &Path,
    ) -> io::Result<Reversal> {
        let conflict = |reason| Ok(Err(Conflict { path: path.to_owned(), reason }));
        let stored = swap.old.map(|_| self.stored(index)).transpose()?;
        let new = stored.as_ref().map(|_| Source::Stored(index as u32).into());
        let Some(found) = found else {
            return match (swap.new, swap.old) {
                (Some(_), Some(_)) => conflict(Reason::Deleted),
                (_, None) => Ok(Ok(None)),
                _ => {
                    let is_far = !is_near(self.store_mount, parent, None);
                    Ok(Ok(Some(Action::Swap(Swap { new, old: None, is_far }))))
                }
            };
        };

        let (status, (now, bytes)) = (found.status()?, fingerprint(&found, path)?);
        // The undo of a later commit leaves its objects. If all else is as it was, nothing refers to them.
        let applied = Some(self.run.applied);
        let is_later_object = |entry: &Visited| entry.status.born >= applied && holds_objects(entry.path);
        let has_only_gained_objects = |landed| {
            fingerprint_without(&found, path, &is_later_object).is_ok_and(|(rest, _)| rest == landed)
        };
        let landed = swap.new.map(|landed| landed.fingerprint);
        if landed.is_none_or(|landed| landed != now && !has_only_gained_objects(landed)) {
            return match &stored {
                Some(stored) if are_identical(stored, &found)? => Ok(Ok(None)),
                _ if swap.new.is_none() => conflict(Reason::Created),
                _ => {
                    let baseline = Baseline::new(self.store, self.run.applied, &|_| None, Restored::new());
                    let within = examine_tree(&found, path, &baseline, None)?.conflict;
                    within.map_or(conflict(Reason::Changed), |within| Ok(Err(within)))
                }
            };
        }
        self.plan.bytes += bytes;

        let follows_rename = || self.run.plan.grafts.iter().any(|graft| graft.landed.step == index);
        if is_held(&found, &status) && !follows_rename() {
            return conflict(Reason::Held);
        }
        if let Some(stored) = stored.filter(|_| status.kind == FileType::File)
            && found.read().is_ok_and(|file| has_writer(&file))
            && !follows_rename()
        {
            let old = stored.status()?;
            if old.kind != FileType::File || status.is_linked() {
                return conflict(Reason::Open);
            }
            let wanted = Properties { mode: Some(old.mode), ..Properties::modified(old.modified) };
            return in_place(index, &found, wanted).map(Ok);
        }
        let is_far = !is_near(self.store_mount, parent, Some(&status));
        Ok(Ok(Some(Action::Swap(Swap { new, old: Some(mark(&status)), is_far }))))
    }

    fn reverse_overwrite(
        &mut self,
        index: usize,
        done: &Overwrite,
        found: &Handle,
        path: &Path,
    ) -> io::Result<Reversal> {
        let (now, bytes) = fingerprint(found, path)?;
        if now != done.new.fingerprint || found.status()?.is_linked() {
            return Ok(Err(Conflict { path: path.to_owned(), reason: Reason::Changed }));
        }
        if is_held(found, &found.status()?) {
            return Ok(Err(Conflict { path: path.to_owned(), reason: Reason::Held }));
        }
        self.stored(index)?;
        self.plan.bytes += bytes;
        in_place(index, found, done.set.old.clone()).map(Ok)
    }
}

fn in_place(index: usize, found: &Handle, new: Properties) -> io::Result<Option<Action>> {
    let status = found.status()?;
    let set = Set { inode: status.inode, old: found.properties(&new)?, new };
    let overwrite = Overwrite { new: Source::Stored(index as u32).into(), old_mark: mark(&status), set };
    Ok(Some(Action::Overwrite(Box::new(overwrite))))
}

fn reverse_set(done: &Set, found: &Handle, path: &Path) -> io::Result<Reversal> {
    let (status, now) = (found.status()?, found.properties(&done.new)?);
    let without_times = |all: &Properties| Properties { accessed: None, modified: None, ..all.clone() };
    let is_known = [&done.new, &done.old].iter().any(|known| without_times(known) == without_times(&now));
    // Another file may have taken the name, and may share its inode with a name that the run never had.
    if !is_known
        || (status.is_linked() && status.inode != done.inode)
        || status.kind == FileType::Symlink && done.new.mode.is_some()
    {
        return Ok(Err(Conflict { path: path.to_owned(), reason: Reason::Changed }));
    }
    // A later time belongs to later work.
    let new = if now.modified == done.new.modified { done.old.clone() } else { without_times(&done.old) };
    let set = Set { inode: status.inode, old: found.properties(&new)?, new };
    Ok(Ok((!set.new.is_empty()).then(|| Action::Set(Box::new(set)))))
}

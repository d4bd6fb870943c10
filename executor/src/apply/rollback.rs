//! Takes back the steps of an apply that failed or was killed.
//!
//! The journal does not say how far it got. Each step's state shows in which of its names exist, so a
//! rollback can itself be interrupted and begun again.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use previewexec_preview::stage::PathError;
use previewexec_preview::stage::files::{At, Handle, Status, if_present};

use super::baseline::{Restored, remember_restored};
use super::copy::move_piecemeal;
use super::fingerprint::{fingerprint, mark};
use super::format::read_last_frame;
use super::overwrite::{is_mixture, set_properties, write_content};
use super::places::{Places, Spot};
use super::plan::{Action, Overwrite, Phase, Plan, Set, Swap};
use super::store::Store;
use super::transaction::remove_temporaries;
use crate::{Error, Result, text};

/// An interrupted apply that has been made whole or absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovered {
    /// The run's.
    pub id: String,
    /// It had landed, and only its clean-up was left.
    pub applied: bool,
    /// What to tell the user, safe for a terminal.
    pub message: String,
}

impl Store {
    /// Makes an interrupted apply whole or absent. One system call if there is none.
    pub fn recover(&self) -> Result<Option<Recovered>> {
        if !self.journal().exists() {
            return Ok(None);
        }
        // The journal may be a live process's.
        let locks = self.locks()?;
        let _applying = locks.applying()?;
        self.recover_while_locked()
    }

    pub(super) fn recover_while_locked(&self) -> Result<Option<Recovered>> {
        let path = self.journal();
        let Some(journal) = if_present(File::open(&path)).at("read the journal", &path)? else {
            return Ok(None);
        };
        self.sweep_soon();
        let Some(plan) = read_last_frame::<Plan>(&journal).at("read the journal", &path)? else {
            // No step is taken before the plan is written.
            return Ok(self.close_journal().map(|()| None)?);
        };

        let applied = plan.phase == Phase::Landed;
        let mut message = format!("run {} was interrupted while it was being applied", text::line(&plan.id));
        if applied {
            message += "; it is now complete";
            if let Err(error) = remove_temporaries(&plan, &mut Places::default()) {
                message += &format!(", but previewexec {}", Error::from(error).cause());
            }
            self.file_record(&plan)?;
        } else {
            message += "; it has been taken back";
            if let Some(remainder) = self.roll_back(&plan, Places::default(), true)? {
                message += &format!(", {remainder}");
            }
        }
        Ok(Some(Recovered { id: plan.id, applied, message }))
    }

    /// If someone else has changed a path since, it is left alone, and the result is a clause that says so.
    pub(super) fn roll_back(&self, plan: &Plan, places: Places, after_crash: bool) -> Result<Option<String>> {
        let mut rollback = Rollback { plan, places, after_crash, restored: Restored::new() };
        let left = rollback.run().map_err(|error| {
            let (journal, store) = (text::path(self.journal()), text::path(&plan.store));
            Error::new(format!(
                "run {} is half applied: {}",
                text::line(&plan.id),
                Error::from(error).cause()
            ))
            .hint(format!(
                "mend that, and the next previewexec command takes the run back; to give up, copy the \
                     old contents out of {store} and delete {journal}"
            ))
        })?;
        let _ = remember_restored(&plan.store, &rollback.restored);
        let Some(first) = left.first() else { return Ok(self.close_journal().map(|()| None)?) };
        self.preserve_store(plan)?;
        let (count, first, store) =
            (text::count(left.len(), "path"), text::path(first), text::path(&plan.store));
        Ok(Some(format!(
            "except for {count} that someone has changed since, such as {first}; what the run replaced is \
             in {store}, or beside that path under a name that starts with .previewexec"
        )))
    }
}

struct Rollback<'a> {
    plan: &'a Plan,
    places: Places,
    /// Time has passed, so what landed may hold someone's later work.
    after_crash: bool,
    restored: Restored,
}

impl Rollback<'_> {
    fn run(&mut self) -> Result<Vec<PathBuf>, PathError> {
        let regrafted = self.plan.grafting.take_back(self.plan, &mut self.places);
        for status in regrafted.at("take back a rename in", &self.plan.workspace)? {
            self.note_restored(Some(status));
        }
        let mut left = Vec::new();
        for step in (0..self.plan.steps.len()).rev() {
            let path = self.plan.path(step);
            if if_present(self.take_back(step)).at("restore", &path)? != Some(true) {
                left.push(path);
            }
        }
        self.plan.git_locks.release().at("release git's locks in", &self.plan.workspace)?;
        // Before the first swap, nothing can have been left but temporary names.
        left.retain(|_| self.plan.phase == Phase::Swapping);
        Ok(left)
    }

    /// Returns `false` if the step must be left as it is.
    fn take_back(&mut self, step: usize) -> io::Result<bool> {
        let action = &self.plan.steps[step].action;
        let Some(target) = if_present(self.places.target(self.plan, step))? else {
            return self.was_never_taken(step);
        };
        match action {
            Action::Swap(swap) => {
                if self.plan.phase == Phase::Copying {
                    self.places.outgoing(self.plan, step)?.remove()?;
                } else if !self.swap_back(step, *swap, &target)? {
                    return Ok(false);
                }
                if swap.is_far {
                    self.places.stored(self.plan, step)?.remove()?;
                    swap.new
                        .map(|new| self.places.incoming(self.plan, step, new.source)?.remove())
                        .transpose()?;
                }
                Ok(true)
            }
            _ if self.plan.phase == Phase::Copying => Ok(true),
            Action::Overwrite(overwrite) => self.write_back(step, overwrite, &target),
            Action::Set(set) => {
                if let Some(entry) = if_present(target.open())?
                    && unset(&entry, set)?
                {
                    self.note_restored(Some(entry.status()?));
                }
                Ok(true)
            }
        }
    }

    /// For a step whose directory is gone.
    fn was_never_taken(&mut self, step: usize) -> io::Result<bool> {
        let Some(swap) = self.plan.steps[step].swap().filter(|swap| !swap.is_far) else {
            return Ok(self.places.stored(self.plan, step)?.status()?.is_none());
        };
        match swap.new {
            Some(new) => {
                let waiting = self.places.source(self.plan, step, new.source)?.status()?;
                Ok(waiting.is_some_and(|waiting| waiting.inode == new.inode))
            }
            None => Ok(self.places.stored(self.plan, step)?.status()?.is_none()),
        }
    }

    fn swap_back(&mut self, step: usize, swap: Swap, target: &Spot) -> io::Result<bool> {
        let outgoing = self.places.outgoing(self.plan, step)?;
        let has_gone_out = outgoing.status()?.is_some();
        if let Some(new) = swap.new {
            let incoming = self.places.incoming(self.plan, step, new.source)?;
            let waiting = incoming.status()?;
            let has_come_in = match waiting {
                Some(waiting) => waiting.inode != new.inode,
                None => has_gone_out || swap.old.is_none(),
            };
            if has_come_in && waiting.is_some() {
                // Just exchanged: the old entry has the new one's name.
                incoming.move_to(&outgoing)?;
            }
            if has_come_in && let Some(landed) = if_present(target.open())? {
                let is_ours = match self.after_crash {
                    true => fingerprint(&landed, &self.plan.path(step))?.0 == new.fingerprint,
                    false => landed.status()?.inode == new.inode,
                };
                if !is_ours {
                    return Ok(false);
                }
                target.move_to(&incoming)?;
            }
        }
        if outgoing.status()?.is_none() {
            return Ok(true);
        }
        let restored = match swap.is_far {
            true => move_piecemeal(&outgoing.directory, &outgoing.name, &target.directory, &target.name),
            false => outgoing.move_to(target),
        };
        match restored {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            restored => {
                restored?;
                self.note_restored(target.status()?.filter(|old| Some(mark(old)) == swap.old));
                Ok(true)
            }
        }
    }

    fn write_back(&mut self, step: usize, overwrite: &Overwrite, target: &Spot) -> io::Result<bool> {
        let stored = self.places.stored(self.plan, step)?;
        let Some(old) = if_present(stored.open())? else { return Ok(true) };
        let entry = target.open()?;
        if entry.status()?.inode != overwrite.set.inode {
            return Ok(false);
        }
        let (old, file) = (old.read()?, entry.edit()?);
        let new = self.places.source(self.plan, step, overwrite.new.source)?.open()?.read()?;
        if !is_mixture(&file, &old, &new)? {
            return Ok(false);
        }
        write_content(&old, &file)?;
        set_properties(&entry, &overwrite.set.old)?;
        self.note_restored(Some(entry.status()?));
        stored.remove().map(|()| true)
    }

    fn note_restored(&mut self, status: Option<Status>) {
        self.restored.extend(status.map(|status| (status.inode, status.changed)));
    }
}

/// Restores each property that has the step's new value. Any other value is old, or someone else's.
/// Returns whether there was any.
fn unset(entry: &Handle, Set { inode, old, new }: &Set) -> io::Result<bool> {
    if entry.status()?.inode != *inode {
        return Ok(false);
    }
    let found = entry.properties(new)?;
    let mut back = old.clone();
    back.owner = old.owner.filter(|_| found.owner == new.owner);
    back.attributes.retain(|name, _| found.attributes.get(name) == new.attributes.get(name));
    let mode_may_have_followed = back.owner.is_some() || !back.attributes.is_empty();
    back.mode =
        old.mode.filter(|_| found.mode != old.mode && (found.mode == new.mode || mode_may_have_followed));
    back.modified = old.modified.filter(|_| found.modified == new.modified && old.modified != new.modified);
    if back.is_empty() { Ok(false) } else { set_properties(entry, &back).map(|()| true) }
}

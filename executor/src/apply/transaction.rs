//! Carries out a plan under the journal. The caller holds the store's lock.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::Ordering;

use previewexec_preview::stage::files::{At, Handle, Properties, if_present};
use previewexec_preview::stage::{Notice, Notices, PathError};

use super::conflict::{Conflict, Reason};
use super::copy::{Copier, link_if_possible, move_piecemeal};
use super::fingerprint::{fingerprint, mark};
use super::format::write_frame;
use super::graft::Grafting;
use super::meter::Meter;
use super::overwrite::{back_up, set_properties, write_content};
use super::places::{Places, Spot};
use super::plan::{Action, Incoming, Overwrite, Phase, Plan, Step, Swap};
use super::prepare::Amendment;
use super::store::Store;
use crate::{Error, Result};

enum Failure {
    /// Someone got there between the check and the step.
    Race(Conflict),
    Error(PathError),
}

impl From<PathError> for Failure {
    fn from(error: PathError) -> Self {
        Self::Error(error)
    }
}

pub struct Transaction<'a, 'm> {
    pub store: &'a Store,
    pub plan: &'a mut Plan,
    pub notices: &'a mut Notices,
    pub meter: &'a mut Meter<'m>,
    pub places: Places,
}

impl Transaction<'_, '_> {
    /// Returns the conflict that stopped it, if one did. Unless it returns `Ok(None)`, nothing changed.
    pub fn run(mut self, amendments: &[Amendment]) -> Result<Option<Conflict>> {
        // Times that are no effect need neither a journal nor an undo.
        let is_trivial = |step: &Step| matches!(&step.action, Action::Set(set) if step.is_minor && set.new.is_only_times());
        if self.plan.undoes.is_none()
            && self.plan.git_locks.is_empty()
            && self.plan.steps.iter().all(is_trivial)
        {
            (0..self.plan.steps.len()).for_each(|step| drop(self.take(step)));
            return Ok(None);
        }

        let path = self.store.journal();
        let journal = self.store.open_journal()?;
        let Err(failure) = self.commit(&journal, &path, amendments) else { return Ok(None) };
        let rolled_back = self.store.roll_back(self.plan, self.places, false);
        if !matches!(rolled_back, Ok(None)) {
            self.store.is_half_applied.store(true, Ordering::Relaxed);
        }
        if let Some(remainder) = rolled_back? {
            return Err(Error::new(format!("the apply failed and was taken back, {remainder}")));
        }
        match failure {
            Failure::Race(conflict) => Ok(Some(conflict)),
            Failure::Error(error) => Err(error.into()),
        }
    }

    fn commit(&mut self, journal: &File, path: &Path, amendments: &[Amendment]) -> Result<(), Failure> {
        let record = |plan: &mut Plan, phase| {
            let earlier = std::mem::replace(&mut plan.phase, phase);
            write_frame(journal, plan).inspect_err(|_| plan.phase = earlier).at("write the journal", path)
        };
        let has_far_steps = self.plan.steps.iter().any(Step::is_far);
        if has_far_steps || !amendments.is_empty() {
            record(self.plan, Phase::Copying)?;
            self.copy_in()?;
            for amendment in amendments {
                self.amend(amendment).map_err(|error| self.failure(amendment.at.step, "prepare", error))?;
            }
        }
        self.each_step("preparing", "examine", Self::stamp)?;
        record(self.plan, Phase::Swapping)?;
        self.each_step("applying", "change", Self::take)?;
        if has_far_steps {
            self.copy_out()?;
        }

        if !self.plan.grafts.is_empty() {
            let action = "finish a rename in";
            self.plan.grafting =
                Grafting::design(self.plan, &mut self.places).at(action, &self.plan.workspace)?;
            record(self.plan, Phase::Swapping)?;
            let stranded = self.plan.grafting.carry_out(self.plan, &mut self.places);
            if let Some(conflict) = stranded.at(action, &self.plan.workspace)? {
                return Err(Failure::Race(conflict));
            }
            self.stamp_grafted()?;
        }

        let was_overwritten = self.plan.steps.iter().any(|step| matches!(step.action, Action::Overwrite(_)));
        let has_leftovers = has_far_steps || self.plan.undoes.is_some() || !self.plan.git_locks.is_empty();
        if !(has_leftovers || was_overwritten || !self.plan.grafts.is_empty()) {
            // The rename commits.
            return Ok(self.store.file_record(self.plan)?);
        }
        record(self.plan, Phase::Landed)?;
        // If this fails, the journal stays, and the next invocation tries again.
        if remove_temporaries(self.plan, &mut self.places).is_ok() {
            let _ = self.store.file_record(self.plan);
        }
        Ok(())
    }

    fn each_step(
        &mut self,
        activity: &'static str,
        action: &'static str,
        act: fn(&mut Self, usize) -> io::Result<Option<Reason>>,
    ) -> Result<(), Failure> {
        self.meter.begin(activity, self.plan.steps.len() as u64);
        for step in 0..self.plan.steps.len() {
            if let Some(reason) = act(self, step).map_err(|error| self.failure(step, action, error))? {
                return Err(Failure::Race(Conflict { path: self.plan.path(step), reason }));
            }
            self.meter.advance(1);
        }
        Ok(())
    }

    fn failure(&self, step: usize, action: &'static str, source: io::Error) -> Failure {
        let path = self.plan.path(step);
        match if_present(Err::<(), _>(source)) {
            Ok(_) => Failure::Race(Conflict { path, reason: Reason::Deleted }),
            Err(source) if source.kind() == ErrorKind::AlreadyExists => {
                Failure::Race(Conflict { path, reason: Reason::Created })
            }
            Err(source) => Failure::Error(PathError { action, path, source }),
        }
    }

    fn far_swaps(&self) -> Vec<(usize, Swap)> {
        let swaps = self.plan.steps.iter().map(Step::swap).enumerate();
        swaps.filter_map(|(step, swap)| Some((step, swap.filter(|swap| swap.is_far)?))).collect()
    }

    /// Copies each new entry that cannot be renamed in to a temporary name beside its target.
    fn copy_in(&mut self) -> Result<(), Failure> {
        let far: Vec<_> =
            self.far_swaps().into_iter().filter_map(|(step, swap)| Some((step, swap.new?.source))).collect();
        let size = |&(step, source)| {
            let top = self.places.source(self.plan, step, source).and_then(|source| source.open());
            top.and_then(|top| fingerprint(&top, Path::new(""))).map_or(0, |(_, bytes)| bytes)
        };
        let bytes: u64 = far.iter().map(size).sum();
        self.meter.begin("copying KiB", bytes >> 10);
        let mut copier = Copier::default();
        for (step, source) in far {
            let mut copy = || {
                let from = self.places.source(self.plan, step, source)?.open()?;
                let directory = &self.plan.directories[self.plan.steps[step].directory as usize].path;
                copier.copy(&from, &self.places.incoming(self.plan, step, source)?, directory, self.meter)
            };
            copy().map_err(|error| self.failure(step, "write", error))?;
        }
        Ok(())
    }

    /// Copies each old entry that cannot be renamed into the store.
    fn copy_out(&mut self) -> Result<(), Failure> {
        self.meter.begin("saving KiB for undo", self.plan.bytes >> 10);
        let (mut copier, mut durable_host) = (Copier::default(), None);
        for (step, _) in self.far_swaps().into_iter().filter(|(_, swap)| swap.old.is_some()) {
            let mut copy = || {
                let (outgoing, stored) =
                    (self.places.outgoing(self.plan, step)?, self.places.stored(self.plan, step)?);
                copier.copy(&outgoing.open()?, &stored, &self.plan.store, self.meter)?;
                if durable_host.is_none() && !outgoing.directory.is_in_memory() {
                    durable_host = Some((outgoing.directory, stored.directory));
                }
                Ok(())
            };
            copy().map_err(|error| self.failure(step, "save to the state directory, for undo,", error))?;
        }
        // The originals are about to be deleted, so either their copies or the new contents must last.
        let Some((host, store)) = durable_host else { return Ok(()) };
        Ok(if store.is_in_memory() { host } else { store }.sync_file_system().at("sync", &self.plan.store)?)
    }

    fn amend(&mut self, Amendment { at, link_to }: &Amendment) -> io::Result<()> {
        let Some(new) = self.plan.steps[at.step].swap().and_then(|swap| swap.new) else { return Ok(()) };
        let spot = self.places.incoming(self.plan, at.step, new.source)?.beneath(&at.path)?;
        let Some((path, inode)) = link_to else { return spot.unnoticed(|| spot.remove()) };

        let link = self.places.outgoing(self.plan, at.step)?;
        let file = Handle::at(path).and_then(|file| Ok((file.status()?, file))).ok();
        let mut is_linked = false;
        if let Some((before, file)) = file.filter(|(found, _)| found.inode == *inode)
            && link_if_possible(&link.directory, &link.name, &file)?
        {
            let exchange = || spot.exchange(&link);
            is_linked = if at.path.as_os_str().is_empty() { exchange()? } else { spot.unnoticed(exchange)? };
            link.directory.unlink(&link.name)?;
            let after = file.status()?;
            if mark(&after) == mark(&before) && before.changed < after.changed {
                self.plan.relinks.insert((*inode, after.changed), before.changed);
            }
        }
        if !is_linked {
            self.notices.add(Notice::CopiedLink, &self.plan.path_within(at));
        }
        Ok(())
    }

    /// Notes what is about to land, so that a recovery or an undo can tell whether it is still as it was.
    fn stamp(&mut self, step: usize) -> io::Result<Option<Reason>> {
        let Some(Incoming { source, .. }) = self.plan.steps[step].swap().and_then(|swap| swap.new) else {
            return Ok(None);
        };
        let top = self.places.incoming(self.plan, step, source)?.open()?;
        let (inode, (fingerprint, _)) = (top.status()?.inode, fingerprint(&top, &self.plan.path(step))?);
        if let Action::Swap(swap) = &mut self.plan.steps[step].action {
            swap.new = Some(Incoming { source, inode, fingerprint });
        }
        Ok(None)
    }

    /// An original can have an owner that its copy could not.
    fn stamp_grafted(&mut self) -> Result<(), PathError> {
        let steps: BTreeSet<_> = self.plan.grafts.iter().map(|graft| graft.landed.step).collect();
        for step in steps {
            let path = self.plan.path(step);
            let top = self.places.target(self.plan, step).and_then(|target| target.open());
            let found = if_present(top.and_then(|top| fingerprint(&top, &path))).at("examine", &path)?;
            if let (Action::Swap(Swap { new: Some(new), .. }), Some((fingerprint, _))) =
                (&mut self.plan.steps[step].action, found)
            {
                new.fingerprint = fingerprint;
            }
        }
        Ok(())
    }

    fn take(&mut self, step: usize) -> io::Result<Option<Reason>> {
        let target = self.places.target(self.plan, step)?;
        match &self.plan.steps[step].action {
            Action::Swap(swap) => self.swap(step, *swap, &target),
            Action::Overwrite(_) => self.overwrite(step, &target),
            Action::Set(set) => {
                let entry = target.open()?;
                if entry.status()?.inode != set.inode {
                    return Ok(Some(Reason::Changed));
                }
                let is_dispensable = self.plan.steps[step].is_minor && set.new.is_only_times();
                set_properties(&entry, &set.new)
                    .or_else(|error| if is_dispensable { Ok(()) } else { Err(error) })?;
                Ok(None)
            }
        }
    }

    fn swap(&mut self, step: usize, swap: Swap, target: &Spot) -> io::Result<Option<Reason>> {
        let incoming = swap.new.map(|new| self.places.incoming(self.plan, step, new.source)).transpose()?;
        let Some(old_mark) = swap.old else {
            return incoming.map_or(Ok(()), |incoming| incoming.move_to(target)).map(|()| None);
        };
        let outgoing = self.places.outgoing(self.plan, step)?;
        match incoming {
            // An exchange never leaves the name missing.
            Some(incoming) if incoming.exchange(target)? => incoming.move_to(&outgoing)?,
            incoming => {
                move_piecemeal(&target.directory, &target.name, &outgoing.directory, &outgoing.name)?;
                incoming.map_or(Ok(()), |incoming| incoming.move_to(target))?;
            }
        }
        let is_as_checked = outgoing.status()?.is_some_and(|old| mark(&old) == old_mark);
        Ok((!is_as_checked).then_some(Reason::Changed))
    }

    fn overwrite(&mut self, step: usize, target: &Spot) -> io::Result<Option<Reason>> {
        let Action::Overwrite(overwrite) = &self.plan.steps[step].action else { return Ok(None) };
        let Overwrite { new, old_mark, set } = &**overwrite;
        let (entry, stored) = (target.open()?, self.places.stored(self.plan, step)?);
        let (from, to) = (self.places.source(self.plan, step, new.source)?.open()?.read()?, entry.edit()?);
        back_up(&entry, &stored, self.meter)?;
        let found = entry.status()?;
        if (found.inode, mark(&found)) != (set.inode, *old_mark) || found.is_linked() {
            return stored.remove().map(|()| Some(Reason::Changed));
        }
        write_content(&from, &to)?;
        set_properties(&entry, &set.new)?;

        let (fingerprint, _) = fingerprint(&entry, &self.plan.path(step))?;
        if let Action::Overwrite(overwrite) = &mut self.plan.steps[step].action {
            overwrite.new.fingerprint = fingerprint;
        }
        Ok(None)
    }
}

/// Removes git's locks, and the old entries that far steps left beside their targets.
pub fn remove_temporaries(plan: &Plan, places: &mut Places) -> Result<(), PathError> {
    plan.git_locks.release().at("release git's locks in", &plan.workspace)?;
    let mut disturbed = std::collections::HashSet::new();
    for (index, step) in plan.steps.iter().enumerate() {
        match &step.action {
            Action::Swap(Swap { is_far: true, old: Some(_), .. }) => {
                let removed = places.outgoing(plan, index).and_then(|outgoing| outgoing.remove());
                if_present(removed).at("remove the temporary copy of", &plan.path(index))?;
                disturbed.insert(step.directory);
            }
            Action::Set(set) if step.name.is_empty() && disturbed.contains(&step.directory) => {
                let times = Properties { modified: set.new.modified, ..Properties::default() };
                let _ = places.target(plan, index).and_then(|target| target.directory.set(&times));
            }
            _ => {}
        }
    }
    Ok(())
}

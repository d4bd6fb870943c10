//! Opens the directories that a plan names, and finds the names that each step uses in them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use previewexec_preview::stage::files::{Handle, Properties, Status};
use previewexec_preview::stage::remove_tree;
use rustix::io::Errno;

use super::plan::{Plan, Source};

const OPEN_LIMIT: usize = 32;

/// A name in an open directory.
#[derive(Clone)]
pub struct Spot {
    pub directory: Rc<Handle>,
    pub name: OsString,
}

impl Spot {
    pub fn status(&self) -> io::Result<Option<Status>> {
        self.directory.status_of(&self.name)
    }

    /// An empty name stands for the directory.
    pub fn open(&self) -> io::Result<Handle> {
        if self.name.is_empty() { self.directory.duplicate() } else { self.directory.entry(&self.name) }
    }

    /// The spot at a relative path beneath this one.
    pub fn beneath(&self, path: &Path) -> io::Result<Self> {
        let Some(name) = path.file_name() else { return Ok(self.clone()) };
        let parent: PathBuf = [&*self.name].into_iter().chain(path.parent().into_iter().flatten()).collect();
        Ok(Self { directory: Rc::new(self.directory.directory(parent)?), name: name.to_owned() })
    }

    pub fn move_to(&self, to: &Self) -> io::Result<()> {
        self.directory.rename(&self.name, &to.directory, &to.name)
    }

    /// `false` if the file system cannot.
    pub fn exchange(&self, with: &Self) -> io::Result<bool> {
        self.directory.exchange(&self.name, &with.directory, &with.name)
    }

    pub fn remove(&self) -> io::Result<()> {
        remove_tree(self.directory.as_fd(), &self.name)
    }

    /// Does something to this name that its directory's modification time should not show.
    pub fn unnoticed<T>(&self, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let modified = self.directory.status()?.modified;
        let result = act();
        let _ = self.directory.set(&Properties::modified(modified));
        result
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Host(u32),
    Staged(u32),
    Store,
    UndoneStore,
}

/// The directories opened so far.
#[derive(Default)]
pub struct Places(HashMap<Place, Rc<Handle>>);

impl Places {
    /// What the step changes. Not found, if its directory is no longer the one that was checked.
    pub fn target(&mut self, plan: &Plan, step: usize) -> io::Result<Spot> {
        let step = &plan.steps[step];
        self.spot(plan, Place::Host(step.directory), &step.name)
    }

    pub fn source(&mut self, plan: &Plan, index: usize, source: Source) -> io::Result<Spot> {
        let step = &plan.steps[index];
        match source {
            Source::Staged => self.spot(plan, Place::Staged(step.directory), &step.name),
            Source::Stored(undone) => self.spot(plan, Place::UndoneStore, stored_name(undone as usize)),
            Source::Merged => self.spot(plan, Place::Store, format!("merged-{index}")),
        }
    }

    /// Where the old entry is kept in the end.
    pub fn stored(&mut self, plan: &Plan, step: usize) -> io::Result<Spot> {
        self.spot(plan, Place::Store, stored_name(step))
    }

    /// Where the new entry waits for the swap.
    pub fn incoming(&mut self, plan: &Plan, step: usize, source: Source) -> io::Result<Spot> {
        match plan.steps[step].is_far() {
            true => self.temporary(plan, step, "new"),
            false => self.source(plan, step, source),
        }
    }

    /// Where the swap leaves the old entry.
    pub fn outgoing(&mut self, plan: &Plan, step: usize) -> io::Result<Spot> {
        if plan.steps[step].is_far() { self.temporary(plan, step, "old") } else { self.stored(plan, step) }
    }

    fn temporary(&mut self, plan: &Plan, step: usize, age: &str) -> io::Result<Spot> {
        self.spot(
            plan,
            Place::Host(plan.steps[step].directory),
            format!(".previewexec-{}-{age}-{step}", plan.id),
        )
    }

    fn spot(&mut self, plan: &Plan, place: Place, name: impl AsRef<OsStr>) -> io::Result<Spot> {
        if !self.0.contains_key(&place) {
            if self.0.len() == OPEN_LIMIT {
                self.0.clear();
            }
            self.0.insert(place, Rc::new(open(plan, place)?));
        }
        Ok(Spot { directory: Rc::clone(&self.0[&place]), name: name.as_ref().to_owned() })
    }
}

fn open(plan: &Plan, place: Place) -> io::Result<Handle> {
    match place {
        Place::Host(index) => {
            let expected = &plan.directories[index as usize];
            let directory = Handle::directory_at(&expected.path)?;
            if directory.status()?.inode == expected.inode { Ok(directory) } else { Err(Errno::NOENT.into()) }
        }
        Place::Staged(index) => Handle::directory_at(&plan.directories[index as usize].staged),
        Place::Store => Handle::directory_at(&plan.store),
        Place::UndoneStore => {
            Handle::directory_at(&plan.store.with_file_name(plan.undoes.as_ref().unwrap_or(&plan.id)))
        }
    }
}

pub fn stored_name(step: usize) -> String {
    format!("old-{step}")
}

/// Whether an entry can be renamed between `directory` and a store on the mount `store_mount`.
pub fn is_near(store_mount: u64, directory: &Status, old: Option<&Status>) -> bool {
    // Moving a directory elsewhere rewrites its `..`, which may be denied in someone else's.
    directory.mount == store_mount && old.is_none_or(|old| !old.is_directory() || is_own(old))
}

/// Whether the caller has an owner's rights over the entry.
pub fn is_own(status: &Status) -> bool {
    let caller = rustix::process::geteuid();
    caller.is_root() || caller.as_raw() == status.uid
}

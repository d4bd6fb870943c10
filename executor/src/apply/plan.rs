//! The steps of one apply or undo. The journal stores these types, so a change needs a new format.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use previewexec_policy::lossless;
use previewexec_preview::stage::files::Properties;
use serde::{Deserialize, Serialize};

use super::baseline::Relinks;
use super::git_locks::GitLocks;
use super::graft::Grafting;

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    /// `None` for a person's undo.
    pub agent: Option<String>,
    #[serde(with = "lossless")]
    pub workspace: PathBuf,
    /// The directory, named `id`, that receives what is replaced.
    #[serde(with = "lossless")]
    pub store: PathBuf,
    /// The run that this one takes back. Its store lies beside this one's.
    pub undoes: Option<String>,
    pub phase: Phase,
    pub directories: Vec<Directory>,
    pub steps: Vec<Step>,
    pub grafts: Vec<Graft>,
    /// Known once all steps have been taken.
    pub grafting: Grafting,
    pub relinks: Relinks,
    pub git_locks: GitLocks,
    /// The size of what is replaced.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Nothing but temporary names has been made on the host.
    Copying,
    /// Some steps may have been taken. A recovery takes them back.
    Swapping,
    /// All steps have been taken. A recovery only cleans up.
    Landed,
}

/// A directory of the host in which steps are taken.
#[derive(Debug, Serialize, Deserialize)]
pub struct Directory {
    #[serde(with = "lossless")]
    pub path: PathBuf,
    pub inode: u64,
    /// Its counterpart in the stage.
    #[serde(with = "lossless")]
    pub staged: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub directory: u32,
    /// Empty for the directory itself.
    #[serde(with = "lossless")]
    pub name: OsString,
    pub action: Action,
    /// It is bookkeeping, which an undo leaves out sooner than fail.
    pub is_minor: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Swap(Swap),
    Overwrite(Box<Overwrite>),
    Set(Box<Set>),
}

/// Creates, replaces or removes an entry, with all beneath it, by renaming.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Swap {
    pub new: Option<Incoming>,
    /// The mark of what is there, if anything is.
    pub old: Option<u64>,
    /// Entries cannot be renamed between the store and here, so they are copied, and pass through
    /// temporary names beside the target.
    pub is_far: bool,
}

/// Writes new content into the host's file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overwrite {
    pub new: Incoming,
    pub old_mark: u64,
    pub set: Set,
}

/// Changes an entry's properties.
#[derive(Debug, Serialize, Deserialize)]
pub struct Set {
    pub inode: u64,
    pub old: Properties,
    pub new: Properties,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Incoming {
    pub source: Source,
    /// These two are known once the entry is ready to be moved in.
    pub inode: u64,
    pub fingerprint: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Source {
    /// The same name in the staged directory.
    Staged,
    /// What this step of the undone run replaced.
    Stored(u32),
    /// What the apply itself has written to the store for this step.
    Merged,
}

/// A renamed entry lands as a copy. Afterwards the copy changes places with the original, which a
/// step has removed, so that the inode, its owner, its other names and its users all carry on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Graft {
    pub removed: Within,
    pub landed: Within,
    /// Otherwise it is a directory whose entries differ, and the two change places without them.
    pub is_whole: bool,
}

/// A path beneath what a step moves. An empty one is that entry itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Within {
    pub step: usize,
    #[serde(with = "lossless")]
    pub path: PathBuf,
}

impl Within {
    pub fn join(&self, name: &OsStr) -> Self {
        Self { step: self.step, path: self.path.join(name) }
    }
}

impl From<Source> for Incoming {
    fn from(source: Source) -> Self {
        Self { source, inode: 0, fingerprint: 0 }
    }
}

impl Step {
    pub fn swap(&self) -> Option<Swap> {
        match self.action {
            Action::Swap(swap) => Some(swap),
            _ => None,
        }
    }

    pub fn is_far(&self) -> bool {
        self.swap().is_some_and(|swap| swap.is_far)
    }

    /// Whether it puts something into the store.
    pub fn displaces(&self) -> bool {
        matches!(self.action, Action::Swap(Swap { old: Some(_), .. }) | Action::Overwrite(_))
    }
}

impl Plan {
    pub fn new(id: &str, agent: Option<&str>, workspace: PathBuf, store: PathBuf) -> Self {
        Self {
            id: id.to_owned(),
            agent: agent.map(str::to_owned),
            workspace,
            store,
            undoes: None,
            phase: Phase::Copying,
            directories: Vec::new(),
            steps: Vec::new(),
            grafts: Vec::new(),
            grafting: Grafting::default(),
            relinks: Relinks::new(),
            git_locks: GitLocks::default(),
            bytes: 0,
        }
    }

    /// The real path that a step changes.
    pub fn path(&self, step: usize) -> PathBuf {
        let step = &self.steps[step];
        let directory = &self.directories[step.directory as usize].path;
        if step.name.is_empty() { directory.clone() } else { directory.join(&step.name) }
    }

    pub fn path_within(&self, at: &Within) -> PathBuf {
        self.path(at.step).iter().chain(&at.path).collect()
    }

    pub fn add_directory(&mut self, path: PathBuf, inode: u64, staged: PathBuf) -> u32 {
        self.directories.push(Directory { path, inode, staged });
        self.directories.len() as u32 - 1
    }
}

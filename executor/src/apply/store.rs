//! The store's directories and locks, and the way from a checked stage to the host.

use std::cell::LazyCell;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use previewexec_preview::stage::files::At;
use previewexec_preview::stage::{Changes, PathError, TRASH};

use super::baseline::{Baseline, recall_restored};
use super::fingerprint::shorten;
use super::git_index::{HeldIndexes, is_in_git_directory};
use super::git_locks::GitLocks;
use super::git_packed;
use super::meter::Meter;
use super::places::Places;
use super::plan::{Plan, Step};
use super::planner::plan;
use super::prepare::{prepare, unlink_leftovers};
use super::transaction::Transaction;
use super::{Landing, Options};
use crate::Result;
use crate::state::{Area, State};

/// A `git gc` may prune something between the check and a step. The next plan allows for that.
const ATTEMPTS: u32 = 3;

/// The stages, the journal and the undo records of one state directory.
#[derive(Clone, Debug)]
pub struct Store {
    pub(super) state: State,
    /// An apply of this process could not be taken back, so its stage holds the host's old contents.
    pub(super) is_half_applied: Arc<AtomicBool>,
}

/// The hold of a live process on one run's stage. A stage that is neither claimed, kept nor applied
/// is an orphan, which a sweep removes.
#[derive(Debug)]
pub struct Claim {
    pub(super) store: Store,
    pub(super) id: String,
    pub(super) indexes: HeldIndexes,
    pub(super) locks: Locks,
}

/// One file, of which each byte is a lock: the first for applying, and one for each run.
/// They belong to the open file, so threads exclude each other too, and a killed process holds none.
#[derive(Debug)]
pub(super) struct Locks {
    file: File,
    path: PathBuf,
}

/// The right to change the host. Applies are made one at a time.
pub(super) struct Applying<'a>(&'a Locks);

impl Locks {
    pub fn applying(&self) -> Result<Applying<'_>, PathError> {
        self.set(libc::F_WRLCK, 0, 1, true).at("lock", &self.path).map(|()| Applying(self))
    }

    pub fn try_applying(&self) -> Option<Applying<'_>> {
        self.set(libc::F_WRLCK, 0, 1, false).ok().map(|()| Applying(self))
    }

    /// Holds the run until `self` is dropped.
    pub fn hold(&self, id: &str) -> Result<(), PathError> {
        self.set(libc::F_WRLCK, byte_of(id), 1, true).at("lock", &self.path)
    }

    pub fn try_hold(&self, id: &str) -> bool {
        self.set(libc::F_WRLCK, byte_of(id), 1, false).is_ok()
    }

    fn set(&self, kind: libc::c_int, start: i64, length: i64, wait: bool) -> nix::Result<()> {
        let range = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: start,
            l_len: length,
            l_pid: 0,
        };
        loop {
            let request = if wait { FcntlArg::F_OFD_SETLKW(&range) } else { FcntlArg::F_OFD_SETLK(&range) };
            match fcntl(&self.file, request) {
                Err(Errno::EINTR) => {}
                result => return result.map(drop),
            }
        }
    }
}

fn byte_of(id: &str) -> i64 {
    (shorten(blake3::hash(id.as_bytes())) >> 2) as i64 + 1
}

impl Drop for Applying<'_> {
    fn drop(&mut self) {
        let _ = self.0.set(libc::F_UNLCK, 0, 1, false);
    }
}

/// Closing is not enough, since a child process may share the open file.
impl Drop for Locks {
    fn drop(&mut self) {
        let _ = self.set(libc::F_UNLCK, 0, 0, false);
    }
}

impl Store {
    /// Makes no system call.
    pub fn new(state: &State) -> Self {
        Self { state: state.clone(), is_half_applied: Arc::default() }
    }

    /// Call it before the stage is made. The stage's directory must be named `id`, and its parent
    /// must serve this state directory alone.
    pub fn claim(&self, id: &str) -> Result<Claim> {
        let locks = self.locks()?;
        locks.hold(id)?;
        Ok(Claim { store: self.clone(), id: id.to_owned(), indexes: HeldIndexes::default(), locks })
    }

    /// Moves a stage that was neither applied nor kept to the trash.
    pub fn discard(&self, stage_directory: &Path) {
        if !self.is_half_applied.load(Ordering::Relaxed) {
            // What cannot be moved is an orphan, which a sweep tries again.
            let _ = move_to_trash(stage_directory, "");
        }
    }

    /// It exists while an apply is under way, and after one was interrupted.
    pub(super) fn journal(&self) -> PathBuf {
        self.state.area(Area::Journal).join("current")
    }

    pub(super) fn locks(&self) -> Result<Locks, PathError> {
        let path = self.state.area(Area::Journal).join("locks");
        let file =
            OpenOptions::new().write(true).create(true).truncate(false).open(&path).at("open", &path)?;
        Ok(Locks { file, path })
    }
}

pub(super) fn move_to_trash(stage: &Path, suffix: &str) -> io::Result<()> {
    let trash = stage.with_file_name(TRASH);
    let mut name = stage.file_name().unwrap_or_default().to_owned();
    name.push(suffix);
    match fs::rename(stage, trash.join(&name)) {
        Err(error) if error.kind() == ErrorKind::NotFound && stage.exists() => {
            fs::create_dir_all(&trash)?;
            fs::rename(stage, trash.join(&name))
        }
        moved => moved,
    }
}

impl Claim {
    /// Call it with the workspace's git index before the run, and with each path that the command
    /// reads. It holds on to git's indexes and `packed-refs`, to tell upkeep from a change, and is free for
    /// other paths.
    pub fn note_read(&self, path: &Path) {
        self.indexes.hold(path);
    }

    /// Lands the changes, unless someone else's are in the way.
    pub fn apply(&self, changes: &Changes, options: Options) -> Result<Landing> {
        let packed = LazyCell::new(|| git_packed::first_digests(changes, &self.indexes));
        let first =
            |path: &Path| self.indexes.digest(path, changes.started()).or_else(|| packed.get(path).copied());
        self.land(changes, options, &first)
    }

    /// `index` gives the digest that a git index, or the packed references at a path, had when the run began.
    pub(super) fn land(
        &self,
        changes: &Changes,
        options: Options,
        index: &dyn Fn(&Path) -> Option<u64>,
    ) -> Result<Landing> {
        let store = &self.store;
        // The deletion of a reference that the host has packed meanwhile looks like no change.
        if !changes.roots().any(|root| changes[root].has_changes)
            && git_packed::repositories(changes).is_empty()
        {
            store.discard(changes.directory());
            return Ok(Landing::Applied { distortions: Vec::new() });
        }
        let _applying = self.locks.applying()?;
        store.recover_while_locked()?;

        let meter = &mut Meter::new(options.progress);
        let (workspace, stage) = (options.workspace.to_owned(), changes.directory().to_owned());
        let mut locking = Plan::new(&self.id, Some(options.agent), workspace, stage);
        locking.git_locks = GitLocks::needed_by(changes);
        let mut attempts = 1..ATTEMPTS;
        loop {
            let baseline =
                &Baseline::new(store, changes.started(), index, recall_restored(changes.directory()));
            let get_ready = || {
                let mut planned = plan(&self.id, changes, options, baseline, meter)?;
                planned.plan.git_locks = locking.git_locks.clone();
                let is_clear = planned.conflicts.is_empty();
                let amendments = if is_clear { prepare(changes, &mut planned, options)? } else { Vec::new() };
                Ok((planned, amendments))
            };
            let (mut planned, amendments) =
                store.under_git_locks(&locking, Some(changes), get_ready, |(planned, _)| {
                    planned.conflicts.is_empty()
                })?;
            if !planned.conflicts.is_empty() {
                return Ok(Landing::Conflicts(planned.conflicts));
            }
            let (plan, notices) = (&mut planned.plan, &mut planned.notices);
            match (Transaction { store, plan, notices, meter, places: Places::default() }).run(&amendments)? {
                Some(race) if is_in_git_directory(&race.path) && attempts.next().is_some() => continue,
                Some(race) => return Ok(Landing::Conflicts(vec![race])),
                None => unlink_leftovers(changes),
            }
            if !planned.plan.steps.iter().any(Step::displaces) && !store.journal().exists() {
                store.discard(changes.directory());
            }
            return Ok(Landing::Applied { distortions: planned.notices.into_distortions() });
        }
    }
}

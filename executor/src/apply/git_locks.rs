//! Takes git's own locks on the references and other files that an apply or undo replaces, and so on their logs.
//!
//! Without them a `git gc` could prune a branch that has just landed, or a `git add` write over its index.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use previewexec_policy::effect::FileType;
use previewexec_policy::lossless;
use previewexec_preview::stage::files::{At, Handle};
use previewexec_preview::stage::{Change, Changes, EntryId};
use serde::{Deserialize, Serialize};

use super::conflict::{Conflict, Reason};
use super::format::write_frame;
use super::git_index::{PACKED_REFS, digest_of, is_index};
use super::git_packed;
use super::git_refs::{is_among_branches, is_log, locking_repository, logged_reference};
use super::places::Places;
use super::plan::{Action, Plan};
use super::store::Store;
use crate::Result;

/// An editor's `git status` holds the index's lock for a moment.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// Each lock is a symbolic link with this text. One call makes it, and no git would.
const MARK: &str = "locked by previewexec; any previewexec command clears this";

/// The journal has them before they are taken.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GitLocks(#[serde(with = "lossless")] Vec<PathBuf>);

pub fn is_ours(lock: &Handle) -> bool {
    lock.target().is_ok_and(|text| text.as_os_str() == MARK)
}

fn is_repository(directory: &Path) -> bool {
    Handle::at(&directory.join("HEAD")).is_ok()
}

impl GitLocks {
    /// One for each of the host's logs and locked files that the run rewrites, and one where it deletes a reference.
    pub fn needed_by(changes: &Changes) -> Self {
        let stays = |path: &Path| {
            changes.find(path).is_none_or(|id| {
                let entry = &changes[id];
                !entry.is_recreated && (entry.before.is_none() || entry.change != Change::Replaced)
            })
        };
        let mut locks = BTreeSet::new();
        for logs in changes.ids().filter(|id| changes.name(*id) == "logs" && changes[*id].is_merged()) {
            for (id, log) in changes.walk(changes[logs].children.clone()) {
                let entry = &changes[id];
                if entry.is_effect()
                    && [entry.before, entry.after] == [Some(FileType::File); 2]
                    && is_log(&log)
                {
                    let name = changes.path_beneath(logs, id).with_added_extension("lock");
                    locks.insert(changes.path(logs).with_file_name(name));
                }
            }
        }
        let is_rewritten = |id: &EntryId| {
            let entry = &changes[*id];
            entry.change == Change::Replaced && [entry.before, entry.after] == [Some(FileType::File); 2]
        };
        for (id, file) in changes.ids().filter(is_rewritten).map(|id| (id, changes.path(id))) {
            // A mere refresh gives way to a git that holds the lock, and so waits for none.
            let digest = |path: &Path| digest_of(&Handle::at(path).ok()?);
            let is_refresh = || {
                is_index(&file)
                    && digest(&file).is_some_and(|old| Some(old) == digest(&changes.staged_path(id)))
            };
            if locking_repository(&file).is_some_and(is_repository) && !is_refresh() {
                locks.insert(file.with_added_extension("lock"));
            }
        }
        let repositories = git_packed::repositories(changes).into_iter();
        locks.extend(repositories.filter_map(|id| git_packed::needed_lock(changes, id)));
        let is_the_runs = |lock: &Path| changes.find(lock).is_some_and(|id| changes[id].is_effect());
        locks.retain(|lock| !is_the_runs(lock) && lock.ancestors().all(stays));
        Self(locks.into_iter().collect())
    }

    /// One for each of git's files that an undo puts back, and one where it may delete a reference.
    pub fn needed_to_undo(done: &Plan) -> Self {
        let moves =
            || done.steps.iter().enumerate().filter(|(_, step)| !matches!(step.action, Action::Set(_)));
        let mut locks = BTreeSet::new();
        for (index, step) in moves().filter(|(_, step)| !step.is_minor) {
            let path = done.path(index);
            let file = logged_reference(&path).unwrap_or(path);
            let Some(repository) = locking_repository(&file).filter(|top| is_repository(top)) else {
                continue;
            };
            locks.insert(file.with_added_extension("lock"));
            if file.starts_with(repository.join("refs")) && step.swap().is_some_and(|swap| swap.old.is_none())
            {
                locks.insert(repository.join(PACKED_REFS).with_added_extension("lock"));
            }
        }
        if !locks.is_empty() {
            let moved: HashSet<_> = moves().map(|(index, _)| done.path(index)).collect();
            locks.retain(|lock| !lock.ancestors().any(|above| moved.contains(above)));
        }
        Self(locks.into_iter().collect())
    }

    /// The files whose locks someone else holds.
    pub fn refused(&self) -> impl Iterator<Item = Conflict> {
        let held = self.0.iter().filter(|lock| Handle::at(lock).is_ok_and(|found| !is_ours(&found)));
        held.map(|lock| Conflict { path: lock.with_extension(""), reason: Reason::Locked })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One that cannot be taken is left out. If someone holds it, the planner finds that.
    fn take(&self, changes: Option<&Changes>) {
        let deadline = Instant::now() + PATIENCE;
        for (directory, name) in self.0.iter().filter_map(|lock| lock.parent().zip(lock.file_name())) {
            let take = || make_directory(changes, directory)?.create_symlink(name, MARK.as_ref());
            let is_busy = |error: io::Error| match error.kind() {
                // Git has just removed the directory again.
                ErrorKind::NotFound => {
                    is_among_branches(directory) && changes.is_some_and(|changes| changes.leaves(directory))
                }
                kind => kind == ErrorKind::AlreadyExists,
            };
            while take().is_err_and(is_busy) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }

    pub fn release(&self) -> io::Result<()> {
        for lock in self.0.iter().filter(|lock| Handle::at(lock).is_ok_and(|found| is_ours(&found))) {
            if let Some((directory, name)) = lock.parent().zip(lock.file_name()) {
                Handle::directory_at(directory)?.unlink(name)?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Plans under the locks of `locking`, which has no steps. They stay held if the result `is_clear`, and
    /// then belong in the plan that is carried out.
    pub(super) fn under_git_locks<T>(
        &self,
        locking: &Plan,
        changes: Option<&Changes>,
        plan: impl FnOnce() -> Result<T>,
        is_clear: fn(&T) -> bool,
    ) -> Result<T> {
        if locking.git_locks.is_empty() {
            return plan();
        }
        let recorded = write_frame(&self.open_journal()?, locking).at("write the journal", &self.journal());
        let result = recorded.map_err(Into::into).and_then(|()| {
            locking.git_locks.take(changes);
            plan()
        });
        if !result.as_ref().is_ok_and(is_clear) {
            self.roll_back(locking, Places::default(), false)?;
        }
        result
    }
}

/// Git removes a directory of branches once it has packed them, and makes it again for a lock.
fn make_directory(changes: Option<&Changes>, path: &Path) -> io::Result<Handle> {
    let missing = match Handle::directory_at(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && is_among_branches(path) => error,
        opened => return opened,
    };
    let staged = changes.and_then(|changes| Some(changes.staged_path(changes.find(path)?)));
    let ((parent, name), staged) = path.parent().zip(path.file_name()).zip(staged).ok_or(missing)?;
    let staged = Handle::directory_at(&staged)?;
    let made = make_directory(changes, parent)?.create_directory(name)?;
    made.copy_properties(&staged, &staged.status()?).map(|()| made)
}

//! Takes git's own locks on the branches that an apply moves, and so on their logs, and on `packed-refs`.
//!
//! Without them a `git gc` could prune a branch that has just landed, or copy a log that is then taken back.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use previewexec_policy::effect::FileType;
use previewexec_policy::lossless;
use previewexec_preview::stage::files::Handle;
use previewexec_preview::stage::{Change, Changes};
use serde::{Deserialize, Serialize};

use super::git_packed;
use super::git_refs::{is_among_branches, is_log};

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

impl GitLocks {
    /// One for each of the host's logs that the run writes to, and one where it deletes a reference.
    pub fn needed_by(changes: &Changes) -> Self {
        let stays = |path: &Path| {
            changes.find(path).is_none_or(|id| {
                let entry = &changes[id];
                !entry.is_recreated && (entry.before.is_none() || entry.change != Change::Replaced)
            })
        };
        let mut locks = Vec::new();
        for logs in changes.ids().filter(|id| changes.name(*id) == "logs" && changes[*id].is_merged()) {
            for (id, log) in changes.walk(changes[logs].children.clone()) {
                let entry = &changes[id];
                if entry.is_effect()
                    && [entry.before, entry.after] == [Some(FileType::File); 2]
                    && is_log(&log)
                {
                    let name = changes.path_beneath(logs, id).with_added_extension("lock");
                    locks.push(changes.path(logs).with_file_name(name));
                }
            }
        }
        let repositories = git_packed::repositories(changes).into_iter();
        locks.extend(repositories.filter_map(|id| git_packed::needed_lock(changes, id)));
        let is_the_runs = |lock: &Path| changes.find(lock).is_some_and(|id| changes[id].is_effect());
        locks.retain(|lock| !is_the_runs(lock) && lock.ancestors().all(stays));
        Self(locks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One that cannot be taken is left out. If someone holds it, the planner finds that.
    pub fn take(&self, changes: &Changes) {
        let deadline = Instant::now() + PATIENCE;
        for (directory, name) in self.0.iter().filter_map(|lock| lock.parent().zip(lock.file_name())) {
            let take = || make_directory(changes, directory)?.create_symlink(name, MARK.as_ref());
            let is_busy = |error: io::Error| match error.kind() {
                // Git has just removed the directory again.
                ErrorKind::NotFound => is_among_branches(directory) && changes.leaves(directory),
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

/// Git removes a directory of branches once it has packed them, and makes it again for a lock.
fn make_directory(changes: &Changes, path: &Path) -> io::Result<Handle> {
    let missing = match Handle::directory_at(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && is_among_branches(path) => error,
        opened => return opened,
    };
    let ((parent, name), id) = path.parent().zip(path.file_name()).zip(changes.find(path)).ok_or(missing)?;
    let staged = Handle::directory_at(&changes.staged_path(id))?;
    let made = make_directory(changes, parent)?.create_directory(name)?;
    made.copy_properties(&staged, &staged.status()?).map(|()| made)
}

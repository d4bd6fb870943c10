//! Removing stages.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use previewexec_policy::effect::FileType;
use rustix::fs::{FlockOperation, flock};

use super::files::{Handle, Properties, if_present};

/// The directory, beside the stages, into which one is moved when it is no longer needed.
pub const TRASH: &str = "trash";
/// Ends the name of trash that may hold what an apply replaced.
pub const REPLACED_SUFFIX: &str = ".replaced";

/// A directory below this depth is moved to the top of its tree, and removed from there.
const DEEPEST: usize = 64;

/// Removes all that is in the [`TRASH`] of `stages`, the parent of a stage. It can take long, and
/// several processes may do it at once.
pub fn empty_trash(stages: BorrowedFd) {
    let Ok(trash) = Handle::directory_in(stages, TRASH.as_ref()) else { return };
    let mut synced = false;
    for entry in trash.list().unwrap_or_default() {
        let Ok(held) = trash.directory(&entry.name) else { continue };
        if flock(&held, FlockOperation::NonBlockingLockExclusive).is_err() {
            continue;
        }
        // Old contents stay until the new ones are durable.
        if entry.name.as_encoded_bytes().ends_with(REPLACED_SUFFIX.as_bytes()) && !synced {
            synced = trash.sync_file_system().is_ok();
            if !synced {
                continue;
            }
        }
        let _ = remove_tree(trash.as_fd(), &entry.name);
    }
}

/// Removes an entry and all beneath it, whatever their modes and depth. A missing one is no error.
pub fn remove_tree(parent: BorrowedFd, name: &OsStr) -> io::Result<()> {
    let parent = Handle::directory_in(parent, ".".as_ref())?;
    let Some(top) = if_present(open_up(&parent, name))? else {
        return if_present(parent.unlink(name)).map(drop);
    };
    while remove_children(&top, &top, 0)? {}
    if_present(parent.remove_directory(name)).map(drop)
}

/// Returns whether some directory was moved to `top` instead.
fn remove_children(top: &Handle, directory: &Handle, depth: usize) -> io::Result<bool> {
    let mut moved = false;
    for entry in directory.list()? {
        if entry.kind != FileType::Directory {
            if_present(directory.unlink(&entry.name))?;
            continue;
        }
        let Some(child) = if_present(open_up(directory, &entry.name))? else { continue };
        if depth == DEEPEST {
            directory.rename(&entry.name, top, &OsString::from(format!(".deep-{}", entry.inode)))?;
            moved = true;
        } else {
            moved |= remove_children(top, &child, depth + 1)?;
            if_present(directory.remove_directory(&entry.name))?;
        }
    }
    Ok(moved)
}

fn open_up(parent: &Handle, name: &OsStr) -> io::Result<Handle> {
    let directory = parent.directory(name)?;
    let status = directory.status()?;
    if status.is_mount_point {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    if status.mode & 0o700 != 0o700 {
        // If it is someone else's, its other bits may do.
        let _ = directory.set(&Properties::mode(0o700));
    }
    Ok(directory)
}

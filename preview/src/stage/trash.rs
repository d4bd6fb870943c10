//! Removing stages.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;

/// The directory, beside the stages, into which one is moved when it is no longer needed.
pub const TRASH: &str = "trash";

/// Removes all that is in the [`TRASH`] of `stages`, the parent of a stage. It can take long, and
/// several processes may do it at once.
pub fn empty_trash(_stages: BorrowedFd) {
    todo!()
}

/// Removes an entry and all beneath it, whatever their modes and depth. A missing one is no error.
pub fn remove_tree(_parent: BorrowedFd, _name: &OsStr) -> io::Result<()> {
    todo!()
}

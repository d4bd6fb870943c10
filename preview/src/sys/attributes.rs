//! Asks about a directory entry's extended attributes without opening it.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::path::Arg;

/// The same on every architecture.
const SYS_LISTXATTRAT: libc::c_long = 465;

/// Whether the entry has no attributes of any kind. Always `false` before Linux 6.13.
pub(crate) fn surely_has_none(directory: BorrowedFd, name: &OsStr) -> bool {
    let length = name.into_with_c_str(|name| {
        let (flags, nowhere) = (libc::AT_SYMLINK_NOFOLLOW, std::ptr::null_mut::<u8>());
        // SAFETY: the name is a C string, and with a size of zero the kernel writes nothing.
        Ok(unsafe {
            libc::syscall(SYS_LISTXATTRAT, directory.as_raw_fd(), name.as_ptr(), flags, nowhere, 0_usize)
        })
    });
    length == Ok(0)
}

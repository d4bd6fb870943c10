//! `mount_setattr`, which no library wraps.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::process::checked;

/// `MOUNT_ATTR_*` flags to change.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes {
    pub set: u64,
    pub clear: u64,
    pub private: bool,
}

/// Changes the mount at `path` (`directory` itself if that is empty), and every mount beneath it.
pub(crate) fn change_tree(directory: BorrowedFd<'_>, path: &CStr, change: Attributes) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: change.set,
        attr_clr: change.clear,
        propagation: if change.private { libc::MS_PRIVATE } else { 0 },
        userns_fd: 0,
    };
    // SAFETY: the path is terminated, and the structure is as long as the size that is passed.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            directory.as_raw_fd(),
            path.as_ptr(),
            libc::AT_RECURSIVE | libc::AT_EMPTY_PATH,
            &raw const attributes,
            size_of::<libc::mount_attr>(),
        )
    })
    .map(drop)
}

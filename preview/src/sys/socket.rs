//! `connect` with an address that is passed on exactly as the command gave it.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;

pub(crate) fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies at most `address.len()` bytes, and needs no alignment.
    let result = unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) };
    if result == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())) }
}

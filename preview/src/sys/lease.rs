//! Whether a file is open elsewhere, which only a lease can tell.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// `F_SETSIG` on every architecture that Linux and Rust share. The libc crate lacks it for glibc.
const F_SETSIG: libc::c_int = 10;

/// Whether some process has the file open for writing. `file` must be open for reading only.
///
/// Only a file's owner may ask, and not every file system answers. The result is then `false`.
pub fn has_writer(file: &File) -> bool {
    lease_is_refused(file, libc::F_RDLCK)
}

/// Like [`has_writer`], but any open descriptor besides `file` counts.
pub fn has_other_user(file: &File) -> bool {
    lease_is_refused(file, libc::F_WRLCK)
}

fn lease_is_refused(file: &File, kind: libc::c_int) -> bool {
    // SAFETY: each command used here takes an integer, and `file` keeps the descriptor open.
    let control =
        |command, value: libc::c_int| Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // An open during the lease signals its holder. SIGIO would end a host program; SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG).is_err() {
        return false;
    }
    let taken = control(libc::F_SETLEASE, kind);
    if taken.is_ok() {
        let _ = control(libc::F_SETLEASE, libc::F_UNLCK);
    }
    taken == Err(Errno::EAGAIN)
}

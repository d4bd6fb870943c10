//! The host's file locks, which a command on an overlay neither sees nor waits for.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::FlockOperation;
use rustix::io::Errno;

use crate::sandbox::passed::is_same_file;

/// Whether another process holds a lock of either kind on any part of the file.
pub fn is_locked(file: File) -> bool {
    let mut range = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    let has_record_lock =
        fcntl(&file, FcntlArg::F_OFD_GETLK(&mut range)).is_ok() && range.l_type != libc::F_UNLCK as i16;
    let is_held = has_record_lock
        || rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK);
    is_held && !is_callers_lock(&file)
}

/// In `flock FILE previewexec ...` the lock is taken for the command's sake.
fn is_callers_lock(file: &File) -> bool {
    let Ok(locked) = rustix::fs::fstat(file) else { return false };
    std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().any(|link| {
        rustix::fs::stat(link.path()).is_ok_and(|stat| is_same_file(&stat, &locked))
            && std::fs::read_to_string(Path::new("/proc/self/fdinfo").join(link.file_name()))
                .is_ok_and(|info| info.contains("FLOCK"))
    })
}

/// The low bits of the inode number of each file that the kernel lists as locked, on any file system.
/// The kernel makes its reader wait for some 10 ms.
pub fn locked_inodes() -> io::Result<HashSet<u32>> {
    // Such as `1: POSIX ADVISORY WRITE 812 fe:00:5243 0 EOF`.
    let inode = |word: &str| Some(word.split(':').nth(2)?.parse::<u64>().ok()? as u32);
    Ok(std::fs::read_to_string("/proc/locks")?.split_whitespace().filter_map(inode).collect())
}

//! Copies that the sandbox makes where an overlay cannot copy up by itself.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Result;

use super::tree::{errno_of, kind, path_to, permissions};
use crate::stage::files::copy_sparsely;

/// The longest attribute, and the longest list of them.
const ATTRIBUTE_BYTES: usize = 64 * 1024;

/// Makes `name` a copy of `source`, which is not a directory.
pub(crate) fn copy_entry(source: &OwnedFd, directory: BorrowedFd<'_>, name: &OsStr) -> Result<()> {
    let stat = rustix::fs::fstat(source)?;
    match kind(&stat) {
        FileType::Symlink => {
            rustix::fs::symlinkat(rustix::fs::readlinkat(source, c"", [])?, directory, name)?
        }
        other => rustix::fs::mknodat(directory, name, other, Mode::RUSR | Mode::WUSR, 0)?,
    }
    let copy = handle_in(directory, name)?;
    let filled = fill(source, &copy);
    if filled.is_err() {
        rustix::fs::unlinkat(directory, name, AtFlags::empty())?;
    }
    filled
}

/// Gives `copy` the contents and metadata of `source`.
pub(crate) fn fill(source: &OwnedFd, copy: &OwnedFd) -> Result<()> {
    let stat = rustix::fs::fstat(source)?;
    if kind(&stat) == FileType::RegularFile && stat.st_size > 0 {
        rustix::fs::chmod(path_to(copy), Mode::RUSR | Mode::WUSR)?;
        let open = |handle, flags| rustix::fs::open(path_to(handle), flags | OFlags::CLOEXEC, Mode::empty());
        let (from, to) = (File::from(open(source, OFlags::RDONLY)?), File::from(open(copy, OFlags::WRONLY)?));
        copy_sparsely(&from, &to, stat.st_size as u64, drop).map_err(errno_of)?;
    }
    copy_metadata(source, &stat, copy)
}

/// Owner and group are copied where the caller may give them. The callers deal with the rest.
pub(crate) fn copy_metadata(source: &OwnedFd, stat: &Stat, copy: &OwnedFd) -> Result<()> {
    let (user, group) = (Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
    let own = |user| rustix::fs::chownat(copy, c"", user, group, AtFlags::EMPTY_PATH);
    let _ = own(user).or_else(|_| own(None));
    if kind(stat) != FileType::Symlink {
        copy_attributes(&path_to(source), &path_to(copy));
        rustix::fs::chmod(path_to(copy), permissions(stat))?;
    }
    set_times(copy, stat)
}

pub(crate) fn set_times(file: &OwnedFd, stat: &Stat) -> Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: stat.st_atime as _, tv_nsec: stat.st_atime_nsec as _ },
        last_modification: Timespec { tv_sec: stat.st_mtime as _, tv_nsec: stat.st_mtime_nsec as _ },
    };
    rustix::fs::utimensat(CWD, path_to(file), &times, AtFlags::empty())
}

/// One that the caller may not read or set, such as a security label, is left out, as by `cp -a`.
fn copy_attributes(source: &str, copy: &str) {
    let Ok(length @ 1..) = rustix::fs::listxattr_query(source) else { return };
    let (mut names, mut value) = (vec![0u8; length], vec![0u8; ATTRIBUTE_BYTES]);
    let length = rustix::fs::listxattr(source, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| is_users_attribute(name)) {
        if let Ok(length) = rustix::fs::getxattr(source, name, &mut value[..]) {
            let _ = rustix::fs::setxattr(copy, name, &value[..length], XattrFlags::empty());
        }
    }
}

/// Whether an attribute can be set without privilege, and means nothing to an overlay.
pub(crate) fn is_users_attribute(name: &[u8]) -> bool {
    name.starts_with(b"system.posix_acl_")
        || (name.starts_with(b"user.") && !name.starts_with(b"user.overlay."))
}

pub(crate) fn handle_in(directory: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd> {
    rustix::fs::openat(directory, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Runs `act` while the directory's owner may do anything in it, and puts back its mode and times.
pub(crate) fn without_trace_in<T>(directory: &OwnedFd, act: impl FnOnce() -> Result<T>) -> Result<T> {
    let stat = rustix::fs::fstat(directory)?;
    let is_closed = !permissions(&stat).contains(Mode::RWXU);
    if is_closed {
        rustix::fs::chmod(path_to(directory), permissions(&stat) | Mode::RWXU)?;
    }
    let result = act();
    if is_closed {
        rustix::fs::chmod(path_to(directory), permissions(&stat))?;
    }
    set_times(directory, &stat)?;
    result
}

/// A name for something that is renamed again before the command can look.
pub(crate) fn passing_name() -> Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!(".previewexec-{:x}", u64::from_ne_bytes(random)))
}

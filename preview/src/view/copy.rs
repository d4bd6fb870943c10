//! Copies that the sandbox makes where an overlay cannot copy up by itself.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use previewexec_policy::effect::FileType;
use rustix::fs::{Mode, OFlags};
use rustix::io::Result;

use super::tree::errno_of;
pub(crate) use crate::stage::files::is_users_attribute;
use crate::stage::files::{Handle, Properties, copy_sparsely};

/// Makes `name` a copy of `source`, which is not a directory.
pub(crate) fn copy_entry(source: &OwnedFd, directory: BorrowedFd<'_>, name: &OsStr) -> Result<()> {
    let copy = || -> io::Result<()> {
        let (source, directory) = (Handle::of(source)?, Handle::of(directory)?);
        let status = source.status()?;
        let copy = directory.create_like(name, (&source, &status), drop)?;
        copy.copy_properties(&source, &status).inspect_err(|_| drop(directory.unlink(name)))
    };
    copy().map_err(errno_of)
}

/// Gives `copy` the contents and metadata of `source`.
pub(crate) fn fill(source: &OwnedFd, copy: &OwnedFd) -> Result<()> {
    let fill = || -> io::Result<()> {
        let (source, copy) = (Handle::of(source)?, Handle::of(copy)?);
        let status = source.status()?;
        if status.kind == FileType::File && status.size > 0 {
            copy.set(&Properties::mode(0o600))?;
            copy_sparsely(&source.read()?, &copy.edit()?, status.size, drop)?;
        }
        copy.copy_properties(&source, &status)
    };
    fill().map_err(errno_of)
}

/// Owner and group are copied where the caller may give them. The callers deal with the rest.
pub(crate) fn copy_metadata(source: &OwnedFd, copy: &OwnedFd) -> Result<()> {
    let source = Handle::of(source).map_err(errno_of)?;
    source.status().and_then(|status| Handle::of(copy)?.copy_properties(&source, &status)).map_err(errno_of)
}

pub(crate) fn handle_in(directory: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd> {
    rustix::fs::openat(directory, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Runs `act` while the directory's owner may do anything in it, and puts back its mode and times.
pub(crate) fn without_trace_in<T>(directory: &OwnedFd, act: impl FnOnce() -> Result<T>) -> Result<T> {
    let directory = Handle::of(directory).map_err(errno_of)?;
    let status = directory.status().map_err(errno_of)?;
    let mode = Some(status.mode).filter(|mode| mode & 0o700 != 0o700);
    mode.map_or(Ok(()), |mode| directory.set(&Properties::mode(mode | 0o700))).map_err(errno_of)?;
    let result = act();
    let as_it_was =
        Properties { mode, accessed: Some(status.accessed), ..Properties::modified(status.modified) };
    directory.set(&as_it_was).map_err(errno_of)?;
    result
}

/// A name for something that is renamed again before the command can look.
pub(crate) fn passing_name() -> Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!(".previewexec-{:x}", u64::from_ne_bytes(random)))
}

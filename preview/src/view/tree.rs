//! A file tree that is reached by real paths only: no symbolic link is ever followed.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use crate::stage::files::Handle;
pub(crate) use crate::stage::files::path_to;

/// The host's tree, or the sandbox's view of it.
#[derive(Debug)]
pub(crate) struct Tree(Option<OwnedFd>);

impl Tree {
    pub(crate) const HOST: &Self = &Self(None);

    pub(crate) fn seen_by(process: rustix::process::Pid) -> Result<Self> {
        let root =
            rustix::fs::open(format!("/proc/{process}/root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self(Some(root)))
    }

    /// Arguments for an `*at` call. The kernel follows links on this route, so use it only to look.
    pub(crate) fn at<'a>(&'a self, path: &'a Path) -> (BorrowedFd<'a>, &'a Path) {
        let Some(root) = &self.0 else { return (CWD, path) };
        match path.as_os_str().as_bytes() {
            [] | [_] => (root.as_fd(), Path::new(".")),
            [_, rest @ ..] => (root.as_fd(), Path::new(OsStr::from_bytes(rest))),
        }
    }

    pub(crate) fn stat(&self, path: &Path) -> Result<Stat> {
        let (root, path) = self.at(path);
        rustix::fs::statat(root, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT)
    }

    pub(crate) fn access(&self, path: &Path, access: Access) -> Result<()> {
        let (root, path) = self.at(path);
        rustix::fs::accessat(root, path, access, AtFlags::empty())
    }

    pub(crate) fn open(&self, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let (root, path) = self.at(path);
        rustix::fs::openat2(root, path, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS)
    }

    /// A handle on the entry itself, even a link.
    pub(crate) fn handle(&self, path: &Path) -> Result<OwnedFd> {
        self.open(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())
    }

    /// The directory that holds `path`, and the name in it.
    pub(crate) fn entry<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
        Ok((self.open(parent, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?, name))
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path, flags: rustix::fs::RenameFlags) -> Result<()> {
        let ((from_directory, from), (to_directory, to)) = (self.entry(from)?, self.entry(to)?);
        rustix::fs::renameat_with(from_directory, from, to_directory, to, flags)
    }

    pub(crate) fn unlink(&self, path: &Path) -> Result<()> {
        let (directory, name) = self.entry(path)?;
        rustix::fs::unlinkat(directory, name, AtFlags::empty())
    }

    pub(crate) fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        let listed = Handle::from_open(self.open(path, OFlags::DIRECTORY, Mode::empty())?).list();
        Ok(listed.map_err(errno_of)?.into_iter().map(|entry| entry.name).collect())
    }

    /// Visits `top` and all beneath it, parents first. What someone removes meanwhile is left out.
    pub(crate) fn walk(&self, top: &Path, visit: &mut dyn FnMut(&Path, &Stat) -> Result<()>) -> Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            let stat = match self.stat(&path) {
                Err(Errno::NOENT) if path != top => continue,
                stat => stat?,
            };
            visit(&path, &stat)?;
            match (kind(&stat) == FileType::Directory).then(|| self.list(&path)) {
                None | Some(Err(Errno::NOENT)) => {}
                Some(names) => pending.extend(names?.into_iter().map(|name| path.join(name))),
            }
        }
        Ok(())
    }
}

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn permissions(stat: &Stat) -> Mode {
    Mode::from_raw_mode(stat.st_mode)
}

pub(crate) fn errno_of(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Answered from the kernel's cache, whatever the file system.
pub(super) fn is_directory_without_asking(path: &Path) -> bool {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    let found = rustix::fs::statx(CWD, path, flags, rustix::fs::StatxFlags::empty());
    found.map_or(true, |found| FileType::from_raw_mode(found.stx_mode.into()) == FileType::Directory)
}

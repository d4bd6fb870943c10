//! Making a call in the command's place, on a real path that has been checked.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use nix::sched::CloneFlags;
use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySets;

use super::call::{Change, Open};
use super::caller::{Caller, Status};
use super::resolve::Target;
use crate::sandbox::command::ROOT_CAPABILITIES;
use crate::sandbox::ids::Ids;
use crate::view::copy::is_users_attribute;
use crate::view::tree::{Tree, kind, path_to};

/// Lends this thread the caller's mask and, for root, its ids and no more than its capabilities.
pub(super) struct AsCaller {
    umask: Option<Mode>,
    capabilities: Option<CapabilitySets>,
    ids: Option<(Uid, Gid, Vec<Gid>)>,
}

impl AsCaller {
    pub(super) fn begin(caller: Caller, ids: &Ids, creates: bool, has_first_ids: bool) -> Result<Self> {
        let mut own = Self { umask: None, capabilities: None, ids: None };
        if !creates && !ids.is_root() {
            return Ok(own);
        }
        let first = Status { uid: ids.uid, gid: ids.gid, ..Status::default() };
        let status = if has_first_ids && !creates { first } else { caller.status()? };
        if creates {
            // The mask is shared between threads until this.
            nix::sched::unshare(CloneFlags::CLONE_FS).or(Err(Errno::NOMEM))?;
            own.umask = Some(rustix::process::umask(Mode::from_bits_truncate(status.umask)));
        }
        if ids.is_root() {
            let held = rustix::thread::capabilities(None)?;
            own.capabilities = Some(held);
            rustix::thread::set_capabilities(
                None,
                CapabilitySets { effective: held.effective & ROOT_CAPABILITIES, ..held },
            )?;
            if (status.uid, status.gid) != (ids.uid, ids.gid) {
                own.ids =
                    Some((Uid::from_raw(ids.uid), Gid::from_raw(ids.gid), rustix::process::getgroups()?));
                let groups: Vec<_> = status.groups.into_iter().map(Gid::from_raw).collect();
                set_file_ids(Uid::from_raw(status.uid), Gid::from_raw(status.gid), &groups)?;
            }
        }
        Ok(own)
    }
}

impl Drop for AsCaller {
    fn drop(&mut self) {
        // Going back to what this thread held a moment ago cannot be refused.
        let _ = self.ids.as_ref().map(|(user, group, groups)| set_file_ids(*user, *group, groups));
        let _ = self.capabilities.map(|held| rustix::thread::set_capabilities(None, held));
        self.umask.map(rustix::process::umask);
    }
}

fn set_file_ids(user: Uid, group: Gid, groups: &[Gid]) -> Result<()> {
    nix::unistd::setfsgid(group.as_raw().into());
    nix::unistd::setfsuid(user.as_raw().into());
    rustix::thread::set_thread_groups(groups)
}

/// The flags that `open` heeds. `openat2` would refuse the others.
fn open_flags(open: &Open) -> OFlags {
    let heeded = OFlags::ACCMODE
        | OFlags::CREATE
        | OFlags::EXCL
        | OFlags::TRUNC
        | OFlags::APPEND
        | OFlags::NONBLOCK
        | OFlags::SYNC
        | OFlags::DIRECT
        | OFlags::NOATIME
        | OFlags::NOFOLLOW
        | OFlags::TMPFILE;
    open.flags & heeded | OFlags::NOCTTY | OFlags::CLOEXEC
}

pub(super) fn creates(open: &Open) -> bool {
    open.flags.contains(OFlags::CREATE) || open.flags.contains(OFlags::TMPFILE)
}

/// Opens anything but a FIFO, without ever blocking.
pub(super) fn open(tree: &Tree, target: &Target, open: &Open) -> Result<OwnedFd> {
    let mode = if creates(open) { open.mode } else { Mode::empty() };
    let file = tree.open(&target.path, open_flags(open) | OFlags::NONBLOCK, mode)?;
    if !open.flags.contains(OFlags::NONBLOCK) {
        rustix::fs::fcntl_setfl(&file, open_flags(open))?;
    }
    Ok(file)
}

pub(super) fn reopen(handle: impl AsFd, open: &Open) -> Result<OwnedFd> {
    rustix::fs::open(path_to(handle), open_flags(open) - OFlags::NOFOLLOW - OFlags::CREATE, Mode::empty())
}

pub(super) fn change(tree: &Tree, target: &Target, change: &Change) -> Result<()> {
    let entry = || tree.entry(&target.path);
    match change {
        Change::MakeDirectory(mode) => {
            entry().and_then(|(directory, name)| rustix::fs::mkdirat(directory, name, *mode))
        }
        Change::MakeNode(bits) => {
            let kind =
                if bits & libc::S_IFMT == 0 { FileType::RegularFile } else { FileType::from_raw_mode(*bits) };
            let (directory, name) = entry()?;
            match kind {
                FileType::CharacterDevice | FileType::BlockDevice | FileType::Directory => Err(Errno::PERM),
                _ => rustix::fs::mknodat(directory, name, kind, Mode::from_raw_mode(*bits), 0),
            }
        }
        Change::MakeSymlink(text) => entry()
            .and_then(|(directory, name)| rustix::fs::symlinkat(OsStr::from_bytes(text), directory, name)),
        Change::Unlink => tree.unlink(&target.path),
        Change::RemoveDirectory => {
            entry().and_then(|(directory, name)| rustix::fs::unlinkat(directory, name, AtFlags::REMOVEDIR))
        }
        _ => change_file(&tree.handle(&target.path)?, change),
    }
}

pub(super) fn change_file(handle: &OwnedFd, change: &Change) -> Result<()> {
    let (path, kind) = (path_to(handle), kind(&rustix::fs::fstat(handle)?));
    match change {
        Change::Truncate(_) if kind.is_dir() => Err(Errno::ISDIR),
        Change::Truncate(length @ 0..) if kind.is_file() => {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::fs::ftruncate(file, *length as u64)
        }
        Change::Mode(_) if kind.is_symlink() => Err(Errno::OPNOTSUPP),
        Change::Mode(mode) => rustix::fs::chmod(path, *mode),
        Change::Owner(user, group) => rustix::fs::chownat(handle, c"", *user, *group, AtFlags::EMPTY_PATH),
        Change::Times(times) => rustix::fs::utimensat(CWD, path, times, AtFlags::empty()),
        Change::SetAttribute { name, .. } | Change::RemoveAttribute(name) if !is_users_attribute(name) => {
            Err(Errno::OPNOTSUPP)
        }
        Change::SetAttribute { name, value, flags } => rustix::fs::setxattr(path, &name[..], value, *flags),
        Change::RemoveAttribute(name) => rustix::fs::removexattr(path, &name[..]),
        _ => Err(Errno::INVAL),
    }
}

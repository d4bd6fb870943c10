//! A descriptor that pins one entry, and what can be done through it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, RawDir, RenameFlags, ResolveFlags, SeekFrom};
use rustix::io::Errno;

use super::status::kind_of;
use super::{Status, if_present};
use crate::sys::owner::as_owner;

/// An entry of any type. A `name` is one component, in the directory that the handle stands for.
#[derive(Debug)]
pub struct Handle {
    pub(super) fd: OwnedFd,
    /// It is open for reading, and not just `O_PATH`.
    pub(super) is_open: bool,
}

/// One name in a directory.
#[derive(Debug)]
pub struct Listed {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Handle {
    /// Another handle on what a descriptor of any kind stands for.
    pub(crate) fn of(fd: impl AsFd) -> io::Result<Self> {
        Ok(Self { fd: fd.as_fd().try_clone_to_owned()?, is_open: false })
    }

    /// For what is open for reading.
    pub(crate) fn from_open(fd: OwnedFd) -> Self {
        Self { fd, is_open: true }
    }

    /// The entry at a real path of any length.
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { fd: open_beneath(CWD, path.as_os_str().as_bytes(), OFlags::PATH)?, is_open: false })
    }

    /// The entry at a relative path of any length.
    pub fn entry(&self, path: impl AsRef<OsStr>) -> io::Result<Self> {
        Ok(Self { fd: open_beneath(self.as_fd(), path.as_ref().as_bytes(), OFlags::PATH)?, is_open: false })
    }

    /// Like [`Handle::entry`], and quicker to read. Only for the stage, where `kind` cannot go out of date.
    pub fn known_entry(&self, name: &OsStr, kind: FileType) -> io::Result<Self> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::NOATIME | OFlags::CLOEXEC;
        let opened = match kind {
            FileType::Directory => return self.directory(name),
            FileType::File => fs::openat(self, name, flags, Mode::empty()).ok(),
            _ => None,
        };
        opened.map_or_else(|| self.entry(name), |fd| Ok(Self::from_open(fd)))
    }

    /// Like [`Handle::at`], for a directory.
    pub fn directory_at(path: &Path) -> io::Result<Self> {
        Self::directory_in(CWD, path.as_os_str())
    }

    /// Like [`Handle::entry`], for a directory.
    pub fn directory(&self, path: impl AsRef<OsStr>) -> io::Result<Self> {
        Self::directory_in(self.as_fd(), path.as_ref())
    }

    pub(in crate::stage) fn directory_in(parent: BorrowedFd, path: &OsStr) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(match fs::openat2(parent, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Err(Errno::ACCESS | Errno::NAMETOOLONG) => {
                Self { fd: open_beneath(parent, path.as_bytes(), flags | OFlags::PATH)?, is_open: false }
            }
            opened => Self { fd: opened?, is_open: true },
        })
    }

    pub fn duplicate(&self) -> io::Result<Self> {
        Ok(Self { fd: self.fd.try_clone()?, is_open: self.is_open })
    }

    pub fn status(&self) -> io::Result<Status> {
        Ok(fs::statx(self, c"", AtFlags::EMPTY_PATH, Status::FIELDS)?.into())
    }

    /// `None` if nothing has that name.
    pub fn status_of(&self, name: &OsStr) -> io::Result<Option<Status>> {
        if_present(
            match fs::statx(self, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT, Status::FIELDS) {
                Err(Errno::ACCESS) => self.entry(name).and_then(|entry| entry.status()),
                found => found.map(Status::from).map_err(io::Error::from),
            },
        )
    }

    /// A directory's entries, sorted by name.
    #[inline(never)] // Its buffer must stay out of recursive callers' frames.
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let reopened;
        let fd = if self.is_open {
            fs::seek(self, SeekFrom::Start(0))?;
            self.as_fd()
        } else {
            reopened = self.reopen(OFlags::DIRECTORY)?;
            reopened.as_fd()
        };
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let (mut raw, mut listed) = (RawDir::new(fd, &mut buffer), Vec::new());
        while let Some(entry) = raw.next() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => None,
                fs::FileType::Unknown => self.status_of(name)?.map(|status| status.kind),
                known => Some(kind_of(known)),
            };
            listed.extend(kind.map(|kind| Listed { name: name.to_owned(), kind, inode: entry.ino() }));
        }
        listed.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    /// A symbolic link's text.
    pub fn target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(self, c"", Vec::new())?.into_bytes()).into())
    }

    /// Opens a regular file for reading.
    pub fn read(&self) -> io::Result<File> {
        self.require_regular()?;
        if self.is_open {
            fs::seek(self, SeekFrom::Start(0))?;
            return Ok(self.fd.try_clone()?.into());
        }
        let opened = match self.reopen(OFlags::NOATIME) {
            Err(Errno::PERM) => self.reopen(OFlags::RDONLY),
            opened => opened,
        };
        Ok(opened?.into())
    }

    /// The same entry. A regular file is then open for reading, which makes its contents and attributes
    /// quicker to get.
    pub(crate) fn opened(self) -> Self {
        self.read().map_or(self, |file| Self::from_open(file.into()))
    }

    /// Opens a regular file for reading and writing.
    pub fn edit(&self) -> io::Result<File> {
        self.require_regular()?;
        Ok(self.reopen(OFlags::RDWR)?.into())
    }

    fn require_regular(&self) -> io::Result<()> {
        match self.status()?.kind {
            FileType::File => Ok(()),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    fn reopen(&self, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let path = self.proc_path();
        as_owner(|| fs::open(&path, flags | OFlags::CLOEXEC, Mode::empty()))
    }

    /// Reaches this very entry, for the calls that refuse an `O_PATH` descriptor.
    pub(super) fn proc_path(&self) -> String {
        path_to(self)
    }

    /// Whether the entry lies on an overlay, such as a container's root.
    pub fn is_on_overlay(&self) -> bool {
        fs::fstatfs(self).is_ok_and(|found| found.f_type == libc::OVERLAYFS_SUPER_MAGIC as fs::FsWord)
    }

    /// Whether the entry lies in memory, and so cannot outlast a power cut.
    pub fn is_in_memory(&self) -> bool {
        fs::fstatfs(self).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC as fs::FsWord)
    }

    /// Makes all that was written to this directory's file system durable.
    pub fn sync_file_system(&self) -> io::Result<()> {
        Ok(fs::syncfs(self.reopen(OFlags::DIRECTORY)?)?)
    }

    /// Fails if `to_name` is taken.
    pub fn rename(&self, name: &OsStr, to: &Self, to_name: &OsStr) -> io::Result<()> {
        let rename = |flags| as_owner(|| fs::renameat_with(self, name, to, to_name, flags));
        match rename(RenameFlags::NOREPLACE) {
            // Network file systems take no flags.
            Err(Errno::INVAL) if to.status_of(to_name)?.is_none() => Ok(rename(RenameFlags::empty())?),
            renamed => Ok(renamed?),
        }
    }

    /// Swaps two entries in one step. `false` if the file system cannot.
    pub fn exchange(&self, name: &OsStr, with: &Self, with_name: &OsStr) -> io::Result<bool> {
        match as_owner(|| fs::renameat_with(self, name, with, with_name, RenameFlags::EXCHANGE)) {
            Err(Errno::INVAL | Errno::XDEV) => Ok(false),
            exchanged => Ok(exchanged.map(|()| true)?),
        }
    }

    /// Gives `file` another name.
    pub fn link(&self, name: &OsStr, file: &Self) -> io::Result<()> {
        let path = file.proc_path();
        Ok(as_owner(|| fs::linkat(CWD, &path, self, name, AtFlags::SYMLINK_FOLLOW))?)
    }

    /// Removes anything but a directory.
    pub fn unlink(&self, name: &OsStr) -> io::Result<()> {
        Ok(as_owner(|| fs::unlinkat(self, name, AtFlags::empty()))?)
    }

    pub fn remove_directory(&self, name: &OsStr) -> io::Result<()> {
        Ok(as_owner(|| fs::unlinkat(self, name, AtFlags::REMOVEDIR))?)
    }

    /// The new entry is private, as are those of the functions below.
    pub fn create_file(&self, name: &OsStr) -> io::Result<(Self, File)> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let fd = as_owner(|| fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR))?;
        Ok((Self { fd: fd.try_clone()?, is_open: true }, fd.into()))
    }

    pub fn create_directory(&self, name: &OsStr) -> io::Result<Self> {
        as_owner(|| fs::mkdirat(self, name, Mode::RWXU))?;
        self.directory(name)
    }

    pub fn create_symlink(&self, name: &OsStr, target: &Path) -> io::Result<Self> {
        as_owner(|| fs::symlinkat(target, self, name))?;
        self.entry(name)
    }

    /// Makes a FIFO, socket or device like `model`.
    pub fn create_special(&self, name: &OsStr, model: &Self) -> io::Result<Self> {
        let model = fs::fstat(model)?;
        let kind = fs::FileType::from_raw_mode(model.st_mode);
        as_owner(|| fs::mknodat(self, name, kind, Mode::RUSR | Mode::WUSR, model.st_rdev))?;
        self.entry(name)
    }
}

/// A path that leads to exactly this descriptor's file, for calls that take none.
pub(crate) fn path_to(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

fn open_beneath(parent: BorrowedFd, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    let longest = libc::PATH_MAX as usize - 1;
    if path.len() > longest {
        let cut = path[..longest].iter().rposition(|byte| *byte == b'/').filter(|cut| *cut > 0);
        let cut = cut.ok_or(Errno::NAMETOOLONG)?;
        let middle = open_beneath(parent, &path[..cut], OFlags::PATH | OFlags::DIRECTORY)?;
        return open_beneath(middle.as_fd(), &path[cut + 1..], flags);
    }
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(as_owner(|| fs::openat2(parent, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS))?)
}

/// The directory of the latest path, which the next one mostly shares.
#[derive(Default)]
pub struct LastDirectory(Option<(PathBuf, Handle)>);

impl LastDirectory {
    /// The directory that holds a real path, and the name in it.
    pub fn of<'p>(&mut self, path: &'p Path) -> io::Result<(&Handle, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let last = match self.0.take() {
            Some(last) if last.0.as_os_str() == parent.as_os_str() => last,
            _ => (parent.to_owned(), Handle::directory_at(parent)?),
        };
        Ok((&self.0.insert(last).1, name))
    }

    /// See [`Handle::entry`].
    pub fn entry(&mut self, path: &Path) -> io::Result<Handle> {
        self.of(path).and_then(|(directory, name)| directory.entry(name))
    }

    /// See [`Handle::known_entry`].
    pub fn known_entry(&mut self, path: &Path, kind: FileType) -> io::Result<Handle> {
        self.of(path).and_then(|(directory, name)| directory.known_entry(name, kind))
    }
}

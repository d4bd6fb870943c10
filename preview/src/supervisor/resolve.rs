//! From a path as the command gave it to a real path, and the links on the way.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::Hop;
use rustix::fs::{Access, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::call::At;
use super::caller::Caller;
use super::nearby::Nearby;
use crate::QuickSet;
use crate::sandbox::mounts::NOWHERE;
use crate::view::tree::{Tree, kind};
use crate::view::{View, is_within, split_last};

const MOST_LINKS: usize = 40;
const MOST_KNOWN_DIRECTORIES: usize = 200_000;

#[derive(Debug)]
pub(super) struct Target {
    pub path: PathBuf,
    pub via: Vec<Hop>,
    /// What is there.
    pub stat: Result<Stat>,
    /// The way there fails, with the error in `stat`. The rest of `path` is then as it was written.
    pub is_unreachable: bool,
    pub ending: Ending,
    /// The file behind a descriptor, where the path ended at one. It need not be in the view.
    pub descriptor: Option<OwnedFd>,
    /// The way led through a descriptor, which may lie on the host's own mounts.
    pub is_by_descriptor: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Name,
    Slash,
    Dot,
    DotDot,
}

impl Target {
    pub(super) fn kind(&self) -> Option<FileType> {
        self.stat.as_ref().ok().map(kind)
    }

    pub(super) fn is_directory(&self) -> bool {
        self.kind() == Some(FileType::Directory)
    }

    /// A descriptor for something with no name in the view: a pipe, a deleted file, or one of the host's.
    pub(super) fn nameless(&self) -> Option<&OwnedFd> {
        self.descriptor.as_ref().filter(|_| self.stat.is_err())
    }
}

#[derive(Default)]
pub(super) struct Resolver {
    /// Real directories that have been seen. If one is stale, a record is wrong or a call fails: whatever
    /// the supervisor opens, it opens without following links.
    directories: QuickSet<OsString>,
    /// Staged directories that an overlay cannot copy up, and that may have no stand-in yet.
    foreign: QuickSet<PathBuf>,
    nearby: Nearby,
    /// Every process's, until one enters another or a directory is renamed or removed.
    pub only_working_directory: Option<PathBuf>,
}

impl Resolver {
    pub(super) fn forget(&mut self, directory: &Path) {
        self.directories.remove(directory.as_os_str());
        self.nearby.clear();
        self.only_working_directory.take_if(|cwd| cwd == directory);
    }

    pub(super) fn forget_all(&mut self) {
        self.directories = QuickSet::default();
        self.nearby.clear();
    }

    /// Looks again at the way to a directory that has just been staged.
    pub(super) fn revisit(&mut self, view: &View, directory: &Path) {
        let staged: Vec<_> = directory.ancestors().take_while(|above| view.is_staged(above)).collect();
        for above in staged.into_iter().rev() {
            view.tree.stat(above).iter().for_each(|stat| self.remember(view, above, stat));
        }
    }

    pub(super) fn is_beneath_foreign(&self, directory: &Path) -> bool {
        !self.foreign.is_empty() && directory.ancestors().any(|above| self.foreign.contains(above))
    }

    /// The real path of `at`, if that takes no look: it is a name in a directory that has been seen.
    pub(super) fn recall(&self, at: &At) -> Option<PathBuf> {
        let cwd = self.only_working_directory.as_deref().filter(|_| at.directory == libc::AT_FDCWD)?;
        let path = cwd.join(OsStr::from_bytes(at.path.as_deref()?));
        let (directory, name) = split_last(&path);
        (!matches!(name.as_bytes(), b"" | b"." | b"..") && self.directories.contains(directory))
            .then_some(path)
    }

    pub(super) fn resolve(&mut self, view: &View, caller: Caller, at: &At) -> Result<Target> {
        let Some(text) = &at.path else {
            let handle =
                rustix::fs::open(caller.link(at.directory), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            return Ok(behind_descriptor(
                view,
                handle.or(Err(Errno::BADF))?,
                caller.path_of(at.directory)?,
                Vec::new(),
            ));
        };
        let start = match (text.first(), &self.only_working_directory) {
            (None, _) => return Err(Errno::NOENT),
            (Some(b'/'), _) => PathBuf::from("/"),
            (_, Some(cwd)) if at.directory == libc::AT_FDCWD => cwd.clone(),
            _ => {
                Some(caller.path_of(at.directory)?).filter(|path| path.is_absolute()).ok_or(Errno::NOTDIR)?
            }
        };
        if !self.directories.contains(start.as_os_str()) {
            // The kernel vouches for the whole of this path, unless the directory has been removed.
            let stat = view.tree.stat(&start)?;
            if !kind(&stat).is_dir() {
                return Err(Errno::NOTDIR);
            }
            self.revisit(view, &start);
            self.remember(view, &start, &stat);
        }
        Ok(self.walk(view, caller, start, text, at.follow))
    }

    pub(super) fn walk(
        &mut self,
        view: &View,
        caller: Caller,
        mut start: PathBuf,
        text: &[u8],
        follow: bool,
    ) -> Target {
        start.reserve(text.len() + 1);
        let mut target = Target {
            path: start,
            via: Vec::new(),
            stat: Err(Errno::NOENT),
            is_unreachable: false,
            ending: Ending::Name,
            descriptor: None,
            is_by_descriptor: false,
        };
        let (mut text, mut done, mut links) = (Cow::Borrowed(text), 0, 0);
        loop {
            let rest = &text[done..];
            let skipped = rest.iter().take_while(|&&byte| byte == b'/').count();
            let name = rest[skipped..].split(|&byte| byte == b'/').next().unwrap_or_default();
            done += skipped + name.len();
            let is_last = text[done..].iter().all(|&byte| byte == b'/');
            target.ending = match name {
                b"" | b"." => Ending::Dot,
                b".." => Ending::DotDot,
                _ if done < text.len() => Ending::Slash,
                _ => Ending::Name,
            };
            match target.ending {
                Ending::Dot => {}
                Ending::DotDot => _ = target.path.pop(),
                Ending::Name | Ending::Slash => target.path.push(OsStr::from_bytes(name)),
            }
            if !is_last && self.directories.contains(target.path.as_os_str()) {
                continue;
            }
            // The supervisor can see init, which the command cannot.
            target.stat = if target.path.as_os_str() == "/proc/1" {
                Err(Errno::NOENT)
            } else if self.foreign.is_empty() {
                self.nearby.stat(view, &target.path)
            } else {
                // A handle would keep a directory from getting its stand-in.
                view.tree.stat(&target.path)
            };
            let link = match target.stat.as_ref().map(kind) {
                Ok(FileType::Symlink) if follow || !is_last => read_link(view, caller, &target.path),
                Ok(FileType::Directory) => {
                    target.stat.iter().for_each(|stat| self.remember(view, &target.path, stat));
                    if is_last {
                        return target;
                    }
                    continue;
                }
                _ if is_last => return target,
                found => Err(found.err().map_or(Errno::NOTDIR, |&errno| errno)),
            };
            links += 1;
            let link =
                match link.and_then(|link| if links > MOST_LINKS { Err(Errno::LOOP) } else { Ok(link) }) {
                    Ok(link) => link,
                    Err(errno) => {
                        target.path.extend(
                            Path::new(OsStr::from_bytes(&text[done..])).iter().filter(|&name| name != "/"),
                        );
                        return Target { stat: Err(errno), is_unreachable: true, ..target };
                    }
                };
            if is_descriptor_link(&target.path) {
                target.is_by_descriptor = true;
                if is_last && let Ok(handle) = open_descriptor_link(view, &target.path) {
                    target.via.push(Hop { link: target.path, target: link.clone() });
                    return behind_descriptor(view, handle, link, target.via);
                }
            }
            if !view.is_private(&target.path) || is_descriptor_link(&target.path) {
                target.via.push(Hop { link: target.path.clone(), target: link.clone() });
            }
            if link.is_absolute() {
                target.path = "/".into()
            } else {
                _ = target.path.pop()
            }
            text = [link.as_os_str().as_bytes(), &text[done..]].concat().into();
            done = 0;
        }
    }

    fn remember(&mut self, view: &View, directory: &Path, stat: &Stat) {
        if is_within(directory, "/proc".as_ref()) || self.directories.contains(directory.as_os_str()) {
            return;
        }
        if self.directories.len() >= MOST_KNOWN_DIRECTORIES {
            self.forget_all();
        }
        self.directories.insert(directory.into());
        if view.ids.is_foreign(stat) && view.is_staged(directory) && !view.is_upper(directory) {
            let is_writable = Tree::HOST.access(directory, Access::WRITE_OK).is_ok();
            if !is_writable || view.raise_directory(directory).is_err() {
                self.foreign.insert(directory.to_owned());
            }
        }
    }
}

fn read_link(view: &View, caller: Caller, path: &Path) -> Result<PathBuf> {
    match path.as_os_str().as_bytes() {
        b"/proc/self" => Ok(caller.status()?.inner_process.to_string().into()),
        b"/proc/thread-self" => {
            caller.status().map(|own| format!("{}/task/{}", own.inner_process, own.inner_thread).into())
        }
        _ => {
            let (root, path) = view.tree.at(path);
            let text = rustix::fs::readlinkat(root, path, Vec::new())?.into_bytes();
            if text == NOWHERE.as_bytes() { Err(Errno::NOENT) } else { Ok(OsString::from_vec(text).into()) }
        }
    }
}

/// The links in a process's own directory lead to a file itself, whatever their text says.
fn is_descriptor_link(path: &Path) -> bool {
    path.as_os_str()
        .as_bytes()
        .strip_prefix(b"/proc/")
        .is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit))
}

fn open_descriptor_link(view: &View, path: &Path) -> Result<OwnedFd> {
    let (directory, name) = view.tree.entry(path)?;
    rustix::fs::openat(directory, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

fn behind_descriptor(view: &View, handle: OwnedFd, name: PathBuf, via: Vec<Hop>) -> Target {
    // The descriptor may have been replaced since its name was read, so the handle's own name counts.
    let own_name = std::fs::read_link(crate::view::tree::path_to(&handle)).unwrap_or(name);
    let removed = own_name.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    let is_linked = rustix::fs::fstat(&handle).is_ok_and(|stat| stat.st_nlink > 0);
    let stat = match removed {
        Some(_) if !is_linked => Err(Errno::NOENT),
        _ if !own_name.is_absolute() || view.is_private(&own_name) => Err(Errno::NOENT),
        _ => view.tree.stat(&own_name),
    };
    let path =
        removed.filter(|_| stat.is_err()).map_or(own_name.clone(), |name| OsStr::from_bytes(name).into());
    Target {
        path,
        via,
        stat,
        is_unreachable: false,
        ending: Ending::Name,
        descriptor: Some(handle),
        is_by_descriptor: true,
    }
}

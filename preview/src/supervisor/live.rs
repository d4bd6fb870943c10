//! Writes of a live run. The view is read-only, so each reaches the host only by the supervisor's hand,
//! after the gate has seen its real path.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::{Content, FileType as Kind, Write, WriteKind};
use rustix::fs::{FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::caller::Caller;
use super::resolve::Target;
use super::writes::{Intent, Site, effect_kind, write_for};
use crate::sandbox::passed::is_same_file;
use crate::stage::LinkEnd;
use crate::stage::files::Handle;
use crate::view::copy::{copy_entry, passing_name};
use crate::view::tree::{Tree, errno_of, kind, path_to};

/// A larger file is not judged by its content, and so is refused.
const LARGEST_JUDGED_FILE: u64 = 1 << 20;

/// The names of each file that a live run has linked, by device and inode.
pub(super) type OwnLinks = HashMap<(u64, u64), BTreeSet<PathBuf>>;

/// Shows a tree, by real paths.
type EntryAt<'a> = &'a dyn Fn(&Path) -> Option<Handle>;

impl Supervisor<'_> {
    pub(super) fn ready_live(&self, target: &Target, intent: &Intent) -> Result<Site> {
        self.ask_gate(write_for(target, intent))?;
        let is_shared = target.stat.is_ok_and(|stat| kind(&stat).is_file() && stat.st_nlink > 1);
        if is_shared
            && matches!(intent, Intent::Modify { .. } | Intent::Metadata { .. })
            && !self.may_change_every_name(target, intent)
        {
            // Its other names have not been checked.
            let copy = copy_beside(&target.path, &Tree::HOST.handle(&target.path)?)?;
            Tree::HOST.rename(&copy, &target.path, RenameFlags::empty())?;
            self.record
                .distort("split-link", "a file with several hard links was changed under one name only");
        }
        Ok(Site::Host)
    }

    /// Only the names that this run linked are known.
    fn may_change_every_name(&self, target: &Target, intent: &Intent) -> bool {
        let Ok(stat) = target.stat else { return false };
        let known = self.own_links.get(&(stat.st_dev, stat.st_ino)).into_iter().flatten();
        let checked = known.filter(|name| {
            Tree::HOST.stat(name).is_ok_and(|found| is_same_file(&found, &stat))
                && self.gate.may_write(&Write { path: name.to_path_buf(), ..write_for(target, intent) })
        });
        stat.st_nlink.try_into() == Ok(checked.count())
    }

    fn ask_gate(&self, write: Write) -> Result<()> {
        let allowed = self.gate.may_write(&write);
        self.record_write(write, !allowed);
        if allowed { Ok(()) } else { Err(Errno::ACCESS) }
    }

    pub(super) fn ready_live_symlink(&self, caller: Caller, link: &Target, text: &[u8]) -> Result<Site> {
        let intent = Intent::Create(Kind::Symlink);
        self.refuse_the_hopeless(caller, link, &intent)?;
        let kind = LinkEnd::find(&link.path, OsStr::from_bytes(text).into(), &on_host).into();
        self.ask_gate(Write { kind, ..write_for(link, &intent) }).map(|()| Site::Host)
    }

    pub(super) fn ready_live_link(&mut self, from: &Target, to: &Target) -> Result<Site> {
        let mut write = write_for(to, &Intent::Create(Kind::File));
        if let Ok(stat) = from.stat {
            // Programs take this to mean "copy it", which gives no hold on a file that may not be written.
            if !self.gate.may_write(&write_for(from, &Intent::Share)) {
                return Err(Errno::XDEV);
            }
            write = arrival(&from.path, &stat, write, &on_host)?;
            let names = self.own_links.entry((stat.st_dev, stat.st_ino)).or_default();
            names.extend([from.path.clone(), to.path.clone()]);
        }
        self.ask_gate(write).map(|()| Site::Host)
    }

    pub(super) fn rename_live(
        &self,
        caller: Caller,
        from: &Target,
        to: &Target,
        flags: RenameFlags,
    ) -> Result<()> {
        if self.view.covers.beneath(&from.path).chain(self.view.covers.beneath(&to.path)).next().is_some() {
            return Err(Errno::BUSY);
        }
        if flags.is_empty()
            && from.kind() == Some(FileType::RegularFile)
            && self.gate.judges_content(&to.path)
        {
            return self.replace_judged_file(from, to);
        }
        let once_moved = |path: &Path| match (path.strip_prefix(&to.path), path.strip_prefix(&from.path)) {
            (Ok(rest), _) => on_host(&from.path.iter().chain(rest).collect::<PathBuf>()),
            (_, Ok(rest)) if flags == RenameFlags::EXCHANGE => {
                on_host(&to.path.iter().chain(rest).collect::<PathBuf>())
            }
            (_, Ok(_)) => None,
            _ => on_host(path),
        };
        self.ask_about_move(from, to, &once_moved)?;
        if flags == RenameFlags::EXCHANGE {
            self.ask_about_move(to, from, &once_moved)?;
        }
        let _as_caller = self.as_caller(caller, false)?;
        Tree::HOST.rename(&from.path, &to.path, flags)
    }

    /// Everything that moves is judged at both its paths.
    fn ask_about_move(&self, from: &Target, to: &Target, once_moved: EntryAt) -> Result<()> {
        let mut writes = Vec::new();
        Tree::HOST.walk(&from.path, &mut |path, stat| {
            let gone = Write {
                path: path.to_owned(),
                before: Some(effect_kind(kind(stat))),
                ..write_for(from, &Intent::MoveAway)
            };
            let arrives = match path.strip_prefix(&from.path).ok().filter(|rest| !rest.as_os_str().is_empty())
            {
                None => write_for(to, &Intent::Replace(Kind::File)),
                Some(rest) => {
                    Write { kind: WriteKind::Create, path: to.path.join(rest), before: None, ..gone.clone() }
                }
            };
            writes.extend([gone, arrival(path, stat, arrives, once_moved)?]);
            Ok(())
        })?;
        if let Some(refused) = writes.iter().find(|write| !self.gate.may_write(write)) {
            return self.ask_gate(refused.clone()).and(Err(Errno::ACCESS));
        }
        let after = from.kind().map(effect_kind);
        let kind = WriteKind::Rename { from: from.path.clone() };
        self.record_write(Write { kind, after, ..write_for(to, &Intent::Replace(Kind::File)) }, false);
        Ok(())
    }

    fn replace_judged_file(&self, from: &Target, to: &Target) -> Result<()> {
        self.ask_gate(write_for(from, &Intent::MoveAway))?;
        let write = write_for(to, &Intent::Replace(Kind::File));
        self.put_judged_copy(&Tree::HOST.handle(&from.path)?, write, RenameFlags::empty())?;
        Tree::HOST.unlink(&from.path)
    }

    /// The command may still hold `source` open, so what is put in place is a copy of what was judged.
    pub(super) fn put_judged_copy(&self, source: &OwnedFd, write: Write, flags: RenameFlags) -> Result<()> {
        let path = write.path.clone();
        let before = write.before.map(|_| read_judged(&Tree::HOST.handle(&path)?)).transpose()?;
        let after = read_judged(source)?;
        let content = Content { before: before.unwrap_or_default(), after: after.clone() };
        // Not even the copy is made where the gate says no.
        self.ask_gate(Write { content: Some(Box::new(content)), ..write })?;
        let copy = copy_beside(&path, source)?;
        let put = (|| match read_judged(&Tree::HOST.handle(&copy)?)? == after {
            true => Tree::HOST.rename(&copy, &path, flags),
            false => Err(Errno::BUSY),
        })();
        put.or_else(|errno| Tree::HOST.unlink(&copy).and(Err(errno)))
    }
}

fn on_host(path: &Path) -> Option<Handle> {
    Handle::at(path).ok()
}

/// The effect of something that is at `from` coming to be at `to`.
fn arrival(from: &Path, stat: &Stat, to: Write, afterwards: EntryAt) -> Result<Write> {
    let after = Some(effect_kind(kind(stat)));
    if after != Some(Kind::Symlink) {
        return Ok(Write { after, ..to });
    }
    let target = std::fs::read_link(from).map_err(errno_of)?;
    Ok(Write { kind: LinkEnd::find(&to.path, target, afterwards).into(), after, ..to })
}

fn copy_beside(path: &Path, source: &OwnedFd) -> Result<PathBuf> {
    let copy = path.with_file_name(passing_name()?);
    let (directory, name) = Tree::HOST.entry(&copy)?;
    copy_entry(source, directory.as_fd(), name).map(|()| copy.clone())
}

fn read_judged(handle: &OwnedFd) -> Result<Vec<u8>> {
    if !kind(&rustix::fs::fstat(handle)?).is_file() {
        return Err(Errno::ACCESS);
    }
    let file =
        File::from(rustix::fs::open(path_to(handle), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?);
    let mut bytes = Vec::new();
    let length = file.take(LARGEST_JUDGED_FILE + 1).read_to_end(&mut bytes).map_err(errno_of)?;
    if length as u64 > LARGEST_JUDGED_FILE { Err(Errno::ACCESS) } else { Ok(bytes) }
}

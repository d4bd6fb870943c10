//! Writes of a live run. The view is read-only, so each reaches the host only by the supervisor's hand,
//! after the gate has seen its real path.

use std::collections::{BTreeSet, HashMap, HashSet};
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
use crate::stage::files::{Handle, has_writer};
use crate::view::copy::{copy_entry, passing_name};
use crate::view::tree::{Tree, errno_of, kind, path_to};

/// A larger file is not judged by its content, and so is refused.
const LARGEST_JUDGED_FILE: u64 = 1 << 20;

/// The names of each file that a live run has linked, by device and inode.
pub(super) type OwnLinks = HashMap<(u64, u64), BTreeSet<PathBuf>>;

/// Directories that a live run has made under a protected name, such as `.git/hooks`.
pub(super) type OwnDirectories = HashSet<PathBuf>;

/// Shows a tree, by real paths.
type EntryAt<'a> = &'a dyn Fn(&Path) -> Option<Handle>;

impl Supervisor<'_> {
    pub(super) fn ready_live(&mut self, target: &Target, intent: &Intent) -> Result<Site> {
        let write = write_for(target, intent);
        let is_own_directory = target.is_directory() && self.own_directories.contains(&target.path);
        match intent {
            // As in a stage, which would show only a new directory.
            Intent::Metadata { .. } if is_own_directory => {
                self.ask_gate(Write { kind: WriteKind::Create, before: None, ..write })?
            }
            Intent::Create(Kind::Directory) => {
                let retouch = Write { kind: WriteKind::Metadata, before: write.after, ..write.clone() };
                self.ask_gate(write)?;
                self.own_directories.extend((!self.gate.may_write(&retouch)).then_some(retouch.path));
            }
            _ => self.ask_gate(write)?,
        }
        let is_shared = target.stat.is_ok_and(|stat| kind(&stat).is_file() && stat.st_nlink > 1);
        if is_shared
            && matches!(intent, Intent::Modify { .. } | Intent::Metadata { .. })
            && !self.may_change_every_name(target, intent)
        {
            // Its other names have not been checked.
            put_copy(&Tree::HOST.handle(&target.path)?, &target.path, RenameFlags::empty(), |_| Ok(()))?;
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

    /// A file that is judged by its content must have no other name by which to change it. False for any other.
    pub(super) fn link_as_judged_copy(&self, caller: Caller, from: &Target, to: &Target) -> Result<bool> {
        let write = write_for(to, &Intent::Create(Kind::File));
        if from.kind() != Some(FileType::RegularFile) || !self.needs_content(&write) {
            return Ok(false);
        }
        let _as_caller = self.as_caller(caller, false)?;
        self.put_judged_copy(&Tree::HOST.handle(&from.path)?, Vec::new(), write, RenameFlags::NOREPLACE)?;
        self.record.distort("copied-link", format!("{} is a copy, not a hard link", to.path.display()));
        Ok(true)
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
        if from.stat.ok().zip(to.stat.ok()).is_some_and(|(one, other)| is_same_file(&one, &other)) {
            // The kernel does nothing for two names of one file.
            return Ok(());
        }
        let exchanges = flags == RenameFlags::EXCHANGE;
        let arrives = write_for(to, &Intent::Replace(Kind::File));
        if !exchanges && from.kind() == Some(FileType::RegularFile) && self.needs_content(&arrives) {
            let _as_caller = self.as_caller(caller, false)?;
            return self.replace_judged_file(from, arrives, flags);
        }
        let once_moved = |path: &Path| match (path.strip_prefix(&to.path), path.strip_prefix(&from.path)) {
            (Ok(rest), _) => on_host(&from.path.iter().chain(rest).collect::<PathBuf>()),
            (_, Ok(rest)) if exchanges => on_host(&to.path.iter().chain(rest).collect::<PathBuf>()),
            (_, Ok(_)) => None,
            _ => on_host(path),
        };
        let there = self.ask_about_move(from, to, &once_moved)?;
        let back = exchanges.then(|| self.ask_about_move(to, from, &once_moved)).transpose()?;
        let _as_caller = self.as_caller(caller, false)?;
        Tree::HOST.rename(&from.path, &to.path, flags)?;
        there.into_iter().chain(back.into_iter().flatten()).for_each(|write| self.record_write(write, false));
        Ok(())
    }

    /// Everything that moves is judged at both its paths, as in a stage. Returns what to record.
    fn ask_about_move(&self, from: &Target, to: &Target, once_moved: EntryAt) -> Result<Vec<Write>> {
        let lands = |path: &Path| path.starts_with(&to.path) && once_moved(path).is_some();
        let ask = |write: &Write| match self.gate.may_write_among(write, &lands) {
            true => Ok(()),
            false => {
                if self.gate.may_write(write) {
                    // The write alone would not explain it.
                    let detail = format!(
                        "{} was not moved: it would be a git directory whose {} cannot be judged; use an ordinary call",
                        from.path.display(),
                        write.path.file_name().unwrap_or_default().display()
                    );
                    self.record.distort("judged-file", detail);
                }
                self.record_write(write.clone(), true);
                Err(Errno::ACCESS)
            }
        };
        let mut whole = Vec::new();
        Tree::HOST.walk(&from.path, &mut |path, stat| {
            let moved = Some(effect_kind(kind(stat)));
            let gone = Write { path: path.to_owned(), before: moved, ..write_for(from, &Intent::MoveAway) };
            ask(&gone)?;
            let mut rename = write_for(to, &Intent::Replace(Kind::File));
            (rename.kind, rename.after) = (WriteKind::Rename { from: path.to_owned() }, moved);
            if path != from.path {
                rename.path.extend(path.strip_prefix(&from.path));
                rename.before = None;
            }
            if moved == Some(Kind::File) && self.gate.judges_content(&rename.path) {
                rename.content = settled_content(path, &rename.path).map(Box::new);
            }
            // A directory brings nothing unseen, as all that it holds is judged too. So it may count as new.
            let counts_as_new = moved == Some(Kind::Directory) && !self.gate.may_write(&rename);
            if counts_as_new {
                rename.kind = if rename.before.is_some() { WriteKind::Modify } else { WriteKind::Create };
            }
            ask(&rename)?;
            if moved == Some(Kind::Symlink) {
                ask(&arrival(path, stat, rename.clone(), once_moved)?)?;
            }
            if path == from.path {
                whole.extend(counts_as_new.then_some(gone).into_iter().chain([rename]));
            }
            Ok(())
        })?;
        Ok(whole)
    }

    /// Whether the gate can allow this write only by what the file will hold.
    pub(super) fn needs_content(&self, write: &Write) -> bool {
        self.gate.judges_content(&write.path) && !self.gate.may_write(write)
    }

    fn replace_judged_file(&self, from: &Target, write: Write, flags: RenameFlags) -> Result<()> {
        self.ask_gate(write_for(from, &Intent::MoveAway))?;
        let source = Tree::HOST.handle(&from.path)?;
        let before = write.before.map(|_| read_judged(&Tree::HOST.handle(&write.path)?)).transpose()?;
        self.put_judged_copy(&source, before.unwrap_or_default(), write, flags)?;
        if is_being_written(&source) {
            let detail = format!("what is written to {} after its rename is not kept", from.path.display());
            self.record.distort("judged-file", detail);
        }
        Tree::HOST.unlink(&from.path)
    }

    /// The command may still hold `source` open, so what is put in place is a copy of what was judged.
    pub(super) fn put_judged_copy(
        &self,
        source: &OwnedFd,
        before: Vec<u8>,
        write: Write,
        flags: RenameFlags,
    ) -> Result<()> {
        let (path, after) = (write.path.clone(), read_judged(source).ok());
        let content = after.clone().map(|after| Box::new(Content { before, after }));
        // Not even the copy is made where the gate says no.
        self.ask_gate(Write { content, ..write })?;
        put_copy(source, &path, flags, |copy| match read_judged(&Tree::HOST.handle(copy)?).ok() == after {
            true => Ok(()),
            false => Err(Errno::BUSY),
        })
    }
}

/// What a rename does to a file that is judged by its content, unless that can still change.
fn settled_content(from: &Path, to: &Path) -> Option<Content> {
    let source = Tree::HOST.handle(from).ok().filter(|source| !is_being_written(source))?;
    let before = match Tree::HOST.handle(to) {
        Ok(replaced) => read_judged(&replaced).ok()?,
        Err(_) => Vec::new(),
    };
    Some(Content { before, after: read_judged(&source).ok()? })
}

fn is_being_written(handle: &OwnedFd) -> bool {
    open_regular(handle).is_ok_and(|file| has_writer(&file))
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

/// Renames a copy of `source` to `path`, if the copy passes `check`.
fn put_copy(
    source: &OwnedFd,
    path: &Path,
    flags: RenameFlags,
    check: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let copy = path.with_file_name(passing_name()?);
    let (directory, name) = Tree::HOST.entry(&copy)?;
    copy_entry(source, directory.as_fd(), name)?;
    let put = check(&copy).and_then(|()| Tree::HOST.rename(&copy, path, flags));
    put.or_else(|errno| Tree::HOST.unlink(&copy).and(Err(errno)))
}

pub(super) fn open_regular(handle: &OwnedFd) -> Result<File> {
    if !kind(&rustix::fs::fstat(handle)?).is_file() {
        return Err(Errno::ACCESS);
    }
    rustix::fs::open(path_to(handle), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).map(File::from)
}

pub(super) fn read_judged(handle: &OwnedFd) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = open_regular(handle)?.take(LARGEST_JUDGED_FILE + 1);
    let length = file.read_to_end(&mut bytes).map_err(errno_of)?;
    if length as u64 > LARGEST_JUDGED_FILE { Err(Errno::ACCESS) } else { Ok(bytes) }
}

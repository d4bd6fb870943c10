//! Renames and links that the host would make and an overlay will not: of a directory that predates the
//! run, and from one layer to another.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, RenameFlags, Stat};
use rustix::io::{Errno, Result};

use super::copy::{copy_entry, copy_metadata, passing_name, without_trace_in};
use super::tree::{Tree, kind, path_to, permissions};
use super::{View, is_within, parent_of};

pub(crate) enum MoveError {
    /// Nothing was moved.
    Refused(Errno),
    /// Nothing was moved, though the host would have.
    Immovable(PathBuf),
    /// Only a part was moved, so the stage must never be applied.
    Torn(Errno),
}

impl From<Errno> for MoveError {
    fn from(errno: Errno) -> Self {
        Self::Refused(errno)
    }
}

/// The first new name of each file with several, by device and inode.
type LinkGroups = HashMap<(u64, u64), PathBuf>;

impl View {
    /// Fails with `EXDEV` or `EOVERFLOW` where [`Self::rename_by_moving`] is needed.
    pub(crate) fn rename_plainly(&self, from: &Path, to: &Path, flags: RenameFlags) -> Result<()> {
        // From outside the namespace, the kernel would rename a stub from under its mount.
        if self.stub_of(from).or_else(|| self.stub_of(to)).is_some() {
            return Err(Errno::XDEV);
        }
        self.tree.rename(from, to, flags)
    }

    /// Both parents are staged.
    pub(crate) fn rename_by_moving(
        &mut self,
        from: &Path,
        to: &Path,
        flags: RenameFlags,
    ) -> std::result::Result<(), MoveError> {
        if from == to {
            return Ok(());
        }
        self.refuse_as_the_host_would(from, to, flags)?;
        self.ensure_movable(from)?;
        if flags.contains(RenameFlags::EXCHANGE) {
            self.ensure_movable(to)?;
            let aside = to.with_file_name(passing_name()?);
            let moves = [(to, aside.as_path()), (from, to), (&aside, from)];
            return moves
                .into_iter()
                .try_for_each(|(from, to)| self.move_whole(from, to))
                .map_err(MoveError::Torn);
        }
        self.release(to)?;
        self.move_whole(from, to).map_err(MoveError::Torn)
    }

    /// The kernel gives up on a rename across mounts before it makes these checks.
    fn refuse_as_the_host_would(&self, from: &Path, to: &Path, flags: RenameFlags) -> Result<()> {
        let is_directory = kind(&self.tree.stat(from)?).is_dir();
        let replaced = self.tree.stat(to).map(|stat| kind(&stat).is_dir());
        let exchanges = flags.contains(RenameFlags::EXCHANGE);
        match replaced {
            Ok(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
            _ if to.starts_with(from) || (exchanges && from.starts_with(to)) => return Err(Errno::INVAL),
            _ if from.starts_with(to) => return Err(Errno::NOTEMPTY),
            Err(errno) if exchanges || errno != Errno::NOENT => return Err(errno),
            _ => {}
        }
        for parent in [parent_of(from), parent_of(to)] {
            self.tree.access(parent, Access::WRITE_OK | Access::EXEC_OK)?;
        }
        match (is_directory, replaced) {
            _ if exchanges => Ok(()),
            (true, Ok(false)) => Err(Errno::NOTDIR),
            (false, Ok(true)) => Err(Errno::ISDIR),
            (true, Ok(true)) if !self.tree.list(to)?.is_empty() => Err(Errno::NOTEMPTY),
            _ => Ok(()),
        }
    }

    /// Finds what would stop a move part-way, before anything has moved.
    fn ensure_movable(&self, top: &Path) -> std::result::Result<(), MoveError> {
        if self.mount_points.as_ref().is_some_and(|points| points.contains(top)) {
            return Err(Errno::BUSY.into());
        }
        let hidden = self.covers.beneath(top).next();
        let mut obstacle = hidden.or(Some(top).filter(|top| self.needs_mirror(top))).map(Path::to_owned);
        if obstacle.is_none() {
            let mut last = top.to_owned();
            let tree = if self.is_untouched(top) { Tree::HOST } else { &self.tree };
            let walked = tree.walk(top, &mut |path, stat| {
                path.clone_into(&mut last);
                match kind(stat) {
                    FileType::CharacterDevice | FileType::BlockDevice => Err(Errno::PERM),
                    // A stand-in could not pass on another user's ownership to a new path.
                    _ if !self.ids.maps_user(stat.st_uid) && !self.is_shared(path, stat) => Err(Errno::PERM),
                    _ => Ok(()),
                }
            });
            obstacle = walked.err().map(|_| last);
        }
        obstacle.map_or(Ok(()), |path| Err(MoveError::Immovable(path)))
    }

    fn is_shared(&self, path: &Path, stat: &Stat) -> bool {
        let needed = if kind(stat).is_dir() { Access::WRITE_OK } else { Access::READ_OK };
        kind(stat) == FileType::Symlink || Tree::HOST.access(path, needed).is_ok()
    }

    /// Builds the tree beside `to`, and renames it into place.
    fn move_whole(&mut self, from: &Path, to: &Path) -> Result<()> {
        let beside = to.with_file_name(passing_name()?);
        if !self.move_in_bulk(from, &beside) {
            self.move_entry(from, &beside, &mut LinkGroups::new())?;
        }
        self.rename_plainly(&beside, to, RenameFlags::empty())
    }

    /// `to` does not exist, and its parent is in an upper layer.
    fn move_entry(&mut self, from: &Path, to: &Path, groups: &mut LinkGroups) -> Result<()> {
        let stat = self.tree.stat(from)?;
        if kind(&stat).is_dir() {
            return self.move_directory(from, &stat, to, groups);
        }
        self.release(from)?;
        let (to_directory, to_name) = self.tree.entry(to)?;
        let (from_directory, from_name) = self.tree.entry(from)?;
        let first_name = groups.get(&(stat.st_dev, stat.st_ino)).cloned();
        if stat.st_nlink > 1 && first_name.is_none() {
            groups.insert((stat.st_dev, stat.st_ino), to.to_owned());
        }
        if let Some(first_name) = first_name {
            let (directory, name) = self.tree.entry(&first_name)?;
            rustix::fs::linkat(directory, name, &to_directory, to_name, AtFlags::empty())?;
        } else {
            match rustix::fs::renameat(&from_directory, from_name, &to_directory, to_name) {
                Err(Errno::XDEV | Errno::OVERFLOW) => {}
                result => return result,
            }
            let source = self.tree.handle(from)?;
            copy_entry(&source, to_directory.as_fd(), to_name)?;
            self.copy_foreign_acls(&source, to)?;
            self.adopt_if_foreign(to, &stat)?;
        }
        rustix::fs::unlinkat(from_directory, from_name, AtFlags::empty())
    }

    fn move_directory(&mut self, from: &Path, stat: &Stat, to: &Path, groups: &mut LinkGroups) -> Result<()> {
        if self.rename_plainly(from, to, RenameFlags::empty()).is_ok() {
            return Ok(());
        }
        if !self.is_staged(from) {
            self.stage(from).map_err(|_| Errno::XDEV)?;
        }
        self.stand_in_for(from, stat)?;
        let (to_directory, to_name) = self.tree.entry(to)?;
        rustix::fs::mkdirat(&to_directory, to_name, Mode::RWXU)?;
        let (source, copy) = (self.tree.handle(from)?, self.tree.handle(to)?);
        rustix::fs::chmod(path_to(&copy), Mode::RWXU)?;
        without_trace_in(&source, || {
            let names = self.tree.list(from)?;
            names.iter().try_for_each(|name| self.move_entry(&from.join(name), &to.join(name), groups))
        })?;
        copy_metadata(&source, &copy)?;
        self.copy_foreign_acls(&source, to)?;
        self.adopt_if_foreign(to, stat)?;
        self.release(from)?;
        let (from_directory, from_name) = self.tree.entry(from)?;
        rustix::fs::unlinkat(from_directory, from_name, AtFlags::REMOVEDIR)
    }

    /// Links a file of one upper layer into another. The two overlays share the stage's file system.
    pub(crate) fn link_between_layers(&self, from: &Path, to: &Path) -> Result<()> {
        let upper = |path| self.layer_of(path).map(|layer| layer.upper_path(path)).ok_or(Errno::XDEV);
        // The overlay remembers that `to` is missing, but has never looked this up.
        let beside = to.with_file_name(passing_name()?);
        self.raise_directory(parent_of(to))?;
        let (file, link) = (Tree::HOST.handle(&upper(from)?)?, upper(&beside)?);
        let (directory, name) = Tree::HOST.entry(&link)?;
        rustix::fs::linkat(CWD, path_to(&file), directory, name, AtFlags::SYMLINK_FOLLOW)?;
        self.tree.rename(&beside, to, RenameFlags::NOREPLACE).inspect_err(|_| _ = Tree::HOST.unlink(&link))
    }

    /// Whether a process of the sandbox has a directory of this tree open, or works in one.
    pub(crate) fn is_inhabited(&self, top: &Path) -> bool {
        let is_inside =
            |link: PathBuf| link.read_link().is_ok_and(|target| is_within(&target, top)) && link.is_dir();
        self.sandbox.processes().any(|process| {
            let mut open = process.join("fd").read_dir().into_iter().flatten().flatten();
            is_inside(process.join("cwd")) || open.any(|descriptor| is_inside(descriptor.path()))
        })
    }

    fn adopt_if_foreign(&self, copy: &Path, original: &Stat) -> Result<()> {
        if self.ids.is_foreign(original) { self.adopt(copy, original, permissions(original)) } else { Ok(()) }
    }
}

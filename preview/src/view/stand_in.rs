//! Stand-ins for files whose owner or group has no number in the sandbox, which an overlay cannot copy up.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{Access, AtFlags, FileType, Gid, Mode, Stat};
use rustix::io::{Errno, Result};

use super::copy::{copy_entry, copy_metadata, passing_name, without_trace_in};
use super::tree::{Tree, kind, path_to, permissions};
use super::{View, parent_of};
use crate::locked;
use crate::sandbox::channel::Request;
use crate::stage::StandIn;
use crate::sys::generation::generation_of;

impl View {
    /// Makes `upper` look like the host's `directory`, whose status it returns.
    pub(super) fn make_upper_directory(&self, directory: &Path, upper: &Path) -> Result<Stat> {
        let source = Tree::HOST.handle(directory)?;
        let stat = rustix::fs::fstat(&source)?;
        rustix::fs::mkdir(upper, Mode::RWXU)?;
        copy_metadata(&source, &Tree::HOST.handle(upper)?)?;
        if self.ids.is_foreign(&stat) {
            self.declare_stand_in(upper, &stat, self.mode_for(directory, &stat))?;
        }
        Ok(stat)
    }

    /// The caller owns a stand-in, so its owner's bits are those that the caller really has.
    fn mode_for(&self, path: &Path, stat: &Stat) -> Mode {
        if stat.st_uid == self.ids.uid {
            return permissions(stat);
        }
        let rights =
            [(Access::READ_OK, Mode::RUSR), (Access::WRITE_OK, Mode::WUSR), (Access::EXEC_OK, Mode::XUSR)];
        let held = rights.into_iter().filter(|&(access, _)| Tree::HOST.access(path, access).is_ok());
        held.fold(permissions(stat) - Mode::RWXU, |mode, (_, bit)| mode | bit)
    }

    fn declare_stand_in(&self, upper: &Path, host: &Stat, mode: Mode) -> Result<()> {
        let handle = Tree::HOST.handle(upper)?;
        // Only from outside, and only for one of the caller's groups. New files inherit it, as on the host.
        let _ =
            rustix::fs::chownat(&handle, c"", None, Some(Gid::from_raw(host.st_gid)), AtFlags::EMPTY_PATH);
        if kind(host) != FileType::Symlink {
            rustix::fs::chmod(path_to(&handle), mode)?;
        }
        let made = rustix::fs::fstat(&handle)?;
        let stand_in = StandIn {
            given_mode: made.st_mode,
            host_mode: host.st_mode,
            host_uid: host.st_uid,
            host_gid: host.st_gid,
            generation: generation_of(handle.as_fd()),
        };
        locked(&self.stage).stand_ins.insert(made.st_ino, stand_in);
        Ok(())
    }

    /// Puts the directories down to the last foreign one on the way to `directory` in the upper layer.
    pub(super) fn stand_in_before_mounting(&self, directory: &Path) -> io::Result<()> {
        let Some(layer) = self.layer_of(directory) else { return Ok(()) };
        let is_foreign = |path: &&Path| Tree::HOST.stat(path).is_ok_and(|stat| self.ids.is_foreign(&stat));
        let way = directory.ancestors().take_while(|&above| above != layer.root);
        for above in way.skip_while(|above| !is_foreign(above)).collect::<Vec<_>>().into_iter().rev() {
            if !self.is_upper(above) {
                self.insert_directory(above, &layer.upper_path(above))?;
            }
        }
        Ok(())
    }

    pub(super) fn insert_directory(&self, directory: &Path, upper: &Path) -> Result<()> {
        without_trace_in(&Tree::HOST.handle(parent_of(upper))?, || {
            self.make_upper_directory(directory, upper).map(drop)
        })
    }

    /// Gets a staged directory into the upper layer. For a foreign one this must happen before the
    /// command holds it or anything in it.
    pub(crate) fn raise_directory(&self, directory: &Path) -> Result<()> {
        let Some(layer) = self.layer_of(directory).filter(|_| !self.is_upper(directory)) else {
            return Ok(());
        };
        self.raise_directory(parent_of(directory))?;
        if !self.ids.is_foreign(&self.tree.stat(directory)?) {
            return self.copy_up(directory);
        }
        self.insert_directory(directory, &layer.upper_path(directory))?;
        self.sandbox.ask(&Request::Forget(layer.root.clone().into())).map_err(|_| Errno::OVERFLOW)
    }

    /// A change of nothing is enough.
    pub(super) fn copy_up(&self, path: &Path) -> Result<()> {
        let handle = self.tree.handle(path)?;
        let stat = rustix::fs::fstat(&handle)?;
        match kind(&stat) {
            FileType::Symlink => rustix::fs::chownat(&handle, c"", None, None, AtFlags::EMPTY_PATH),
            _ => rustix::fs::chmod(path_to(&handle), permissions(&stat)),
        }
    }

    /// A copied-up file keeps its old inode number for as long as the overlay remembers it, while a new
    /// link to it shows the copy's. Naming it afresh makes the two agree.
    pub(crate) fn make_linkable(&self, path: &Path) -> Result<()> {
        let stat = self.tree.stat(path)?;
        self.stand_in_for(path, &stat)?;
        let upper = self.layer_of(path).map(|layer| Tree::HOST.stat(&layer.upper_path(path)));
        let shown = self.tree.stat(path)?.st_ino;
        if kind(&stat).is_dir() || upper.is_none_or(|upper| upper.is_ok_and(|upper| upper.st_ino == shown)) {
            return Ok(());
        }
        let ((directory, name), passing) = (self.tree.entry(path)?, passing_name()?);
        without_trace_in(&directory, || {
            rustix::fs::linkat(&directory, name, &directory, &passing, AtFlags::empty())?;
            rustix::fs::unlinkat(&directory, name, AtFlags::empty())?;
            rustix::fs::renameat(&directory, &passing, &directory, name)
        })
    }

    /// Lets the staged entry at `path` be changed, if it is foreign.
    pub(crate) fn stand_in_for(&self, path: &Path, stat: &Stat) -> Result<()> {
        if !self.ids.is_foreign(stat) || self.is_upper(path) {
            return Ok(());
        }
        if kind(stat) == FileType::Directory {
            return self.raise_directory(path);
        }
        self.raise_directory(parent_of(path))?;
        let (directory, name) = self.tree.entry(path)?;
        let (source, passing) = (self.tree.handle(path)?, passing_name()?);
        without_trace_in(&directory, || {
            copy_entry(&source, directory.as_fd(), OsStr::new(&passing))?;
            self.copy_foreign_acls(&source, &path.with_file_name(&passing))?;
            rustix::fs::renameat(&directory, &passing, &directory, name)
        })?;
        self.adopt(path, stat, self.mode_for(path, stat))
    }

    /// Makes the copy at `path` the stand-in of a foreign entry.
    pub(super) fn adopt(&self, path: &Path, foreign: &Stat, mode: Mode) -> Result<()> {
        let layer = self.layer_of(path).ok_or(Errno::ROFS)?;
        self.declare_stand_in(&layer.upper_path(path), foreign, mode)
    }

    /// Gives a staged file to one of the caller's other groups, which the kernel cannot do from inside.
    pub(crate) fn change_group(&self, path: &Path, group: Gid) -> Result<()> {
        if !self.is_upper(path) {
            self.copy_up(path)?;
        }
        let upper = Tree::HOST.handle(&self.layer_of(path).ok_or(Errno::ROFS)?.upper_path(path))?;
        rustix::fs::chownat(&upper, c"", None, Some(group), AtFlags::EMPTY_PATH)?;
        self.note_group(path, group);
        Ok(())
    }

    /// A stand-in's own group does not show whether the command chose it.
    pub(crate) fn note_group(&self, path: &Path, group: Gid) {
        let stand_ins = &mut locked(&self.stage).stand_ins;
        if let Some(layer) = self.layer_of(path).filter(|_| !stand_ins.is_empty())
            && let Ok(upper) = Tree::HOST.stat(&layer.upper_path(path))
            && let Some(stand_in) = stand_ins.get_mut(&upper.st_ino)
            && stand_in.host_uid == self.ids.uid
        {
            stand_in.host_gid = group.as_raw();
        }
    }
}

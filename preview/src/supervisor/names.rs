//! Calls that give a file another name: renames and hard links.

use std::os::fd::AsFd;
use std::path::Path;

use previewexec_policy::effect::{Effect, FileType as Kind};
use rustix::fs::{AtFlags, CWD, RenameFlags};
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::call::At;
use super::caller::Caller;
use super::held::Reply;
use super::reads::is_cloning;
use super::resolve::{Ending, Target};
use super::writes::{Intent, Site, effect_kind};
use crate::observed::During;
use crate::stage::RenameKind;
use crate::view::MoveError;
use crate::view::copy::copy_entry;
use crate::view::tree::{kind, path_to};
use crate::{Route, Step};

impl Supervisor<'_> {
    fn resolve_both(&mut self, caller: Caller, from: &At, to: &At) -> Result<(Target, Target)> {
        Ok((self.resolve(caller, from)?, self.resolve(caller, to)?))
    }

    pub(super) fn rename(&mut self, caller: Caller, from: &At, to: &At, flags: RenameFlags) -> Result<Reply> {
        let (from, to) = match self.resolve_both(caller, from, to) {
            Ok(targets) => targets,
            Err(errno) => return self.unresolved(errno, self.spec.guard_reads),
        };
        let exchanges = flags == RenameFlags::EXCHANGE;
        if !exchanges && !RenameFlags::NOREPLACE.contains(flags) {
            return Err(Errno::INVAL);
        }
        if let Some(unreachable) = [&from, &to]
            .into_iter()
            .find(|target| target.is_unreachable && self.view.covers.holding(&target.path).is_none())
        {
            unreachable.stat?;
        }
        if self.crosses_mounts(&from.path, &to.path) {
            return Err(Errno::XDEV);
        }
        if [from.ending, to.ending].iter().any(|ending| matches!(ending, Ending::Dot | Ending::DotDot)) {
            return Err(Errno::BUSY);
        }
        if from.stat.is_ok() && !from.is_directory() && [from.ending, to.ending].contains(&Ending::Slash) {
            return Err(Errno::NOTDIR);
        }
        self.keep_hidden(&from, &to.path)?;
        if exchanges {
            self.keep_hidden(&to, &from.path)?;
        }
        let moves_directory = from.is_directory() || to.is_directory();
        if moves_directory {
            self.resolver.forget_all();
            self.resolver.only_working_directory = None;
        }
        if self.view.is_private(&from.path) {
            let _as_caller = self.as_caller(caller, false)?;
            return self.view.tree.rename(&from.path, &to.path, flags).map(|()| Reply::Done);
        }
        let arrival = if exchanges {
            Intent::MoveAway
        } else {
            Intent::Replace(from.kind().map_or(Kind::File, effect_kind))
        };
        self.refuse_the_hopeless(caller, &from, &Intent::MoveAway)?;
        if flags == RenameFlags::NOREPLACE && to.stat.is_ok() {
            return Err(Errno::EXIST);
        }
        if self.spec.route == Route::Live {
            self.refuse_the_hopeless(caller, &to, &arrival)?;
            return self.rename_live(caller, &from, &to, flags).map(|()| Reply::Done);
        }
        let site = self.ready(caller, &to, &arrival)?.max(self.ready(caller, &from, &Intent::MoveAway)?);
        if site == Site::Kernel
            && !moves_directory
            && !exchanges
            && !self.spec.guard_reads
            && self.view.is_one_layer(&from.path, &to.path)
        {
            self.view.note_rename(&from.path, &to.path, RenameKind::Attempted);
            return Ok(Reply::Resume);
        }
        self.rename_staged(caller, &from.path, &to.path, flags)
    }

    fn rename_staged(&mut self, caller: Caller, from: &Path, to: &Path, flags: RenameFlags) -> Result<Reply> {
        let attempt = {
            let _as_caller = self.as_caller(caller, false)?;
            self.view.rename_plainly(from, to, flags)
        };
        let moved = match attempt {
            Err(Errno::XDEV | Errno::OVERFLOW) => {
                let is_inhabited = |top: &&Path| {
                    self.view.tree.stat(top).is_ok_and(|stat| kind(&stat).is_dir())
                        && self.view.is_inhabited(top)
                };
                let ends = if flags == RenameFlags::EXCHANGE { &[from, to][..] } else { &[from] };
                let inhabited = ends.iter().copied().find(is_inhabited);
                let moved = self.view.rename_by_moving(from, to, flags);
                if let Some(top) = inhabited.filter(|_| moved.is_ok()) {
                    let detail = format!(
                        "{} was renamed by copying, so a process inside it lost its working directory or an open \
                         directory; cd to the new name, or use --live",
                        top.display()
                    );
                    self.record.distort("renamed-working-directory", detail);
                }
                moved
            }
            result => result.map_err(MoveError::Refused),
        };
        match moved {
            Ok(()) => {
                let kind =
                    if flags == RenameFlags::EXCHANGE { RenameKind::Exchanged } else { RenameKind::Moved };
                self.view.note_rename(from, to, kind);
                Ok(Reply::Done)
            }
            Err(MoveError::Refused(errno)) => Err(errno),
            Err(MoveError::Immovable(obstacle)) => {
                let (from, obstacle) = (from.display(), obstacle.display());
                let detail = format!(
                    "{from} cannot be renamed in a preview: {obstacle} is hidden, mounted, unreadable or another user's; try --live, or have a person rename it"
                );
                self.record.distort("rename", detail);
                // Not `EXDEV`, on which `mv` would copy what it can and remove the rest.
                Err(Errno::BUSY)
            }
            Err(MoveError::Torn(errno)) => {
                self.failure = Err::<(), _>(errno).during_on(Step::Stage, from).err();
                self.sandbox.kill();
                Err(errno)
            }
        }
    }

    pub(super) fn link(&mut self, caller: Caller, from: &At, to: &At) -> Result<Reply> {
        let (from, to) = match self.resolve_both(caller, from, to) {
            Ok(targets) => targets,
            Err(errno) => return self.unresolved(errno, self.spec.guard_reads),
        };
        if from.nameless().is_none() && self.view.covers.holding(&from.path).is_none() {
            from.stat?;
        }
        match to.stat {
            Ok(_) => return Err(Errno::EXIST),
            Err(errno) if to.ending == Ending::Slash => return Err(errno),
            Err(_) if self.crosses_mounts(&from.path, &to.path) && !to.is_unreachable => {
                return Err(Errno::XDEV);
            }
            Err(errno) if from.is_directory() && to.is_unreachable => return Err(errno),
            Err(_) if from.is_directory() => return Err(self.unless_closed(&to, Errno::PERM)),
            Err(_) => {}
        }
        if self.view.covers.holding(&from.path).is_some() {
            self.admit_read(&from)?;
            return Err(Errno::XDEV);
        }
        self.keep_hidden(&from, &to.path)?;
        let arrival = Intent::Create(from.kind().map_or(Kind::File, effect_kind));
        let site = match self.spec.route {
            _ if self.view.is_private(&to.path) => Site::View,
            Route::Live => {
                self.refuse_the_hopeless(caller, &to, &arrival)?;
                if self.link_as_judged_copy(caller, &from, &to)? {
                    return Ok(Reply::Done);
                }
                self.ready_live_link(&from, &to)?
            }
            _ if from.nameless().is_some() => self.ready(caller, &to, &arrival)?.max(Site::View),
            _ => {
                let site =
                    self.ready(caller, &to, &arrival)?.max(self.ready(caller, &from, &Intent::Share)?);
                self.view.note_rename(&from.path, &to.path, RenameKind::Linked);
                site
            }
        };
        let is_one_layer = self.view.is_one_layer(&from.path, &to.path);
        if site == Site::Kernel && is_one_layer && !self.spec.guard_reads {
            return Ok(Reply::Resume);
        }
        let tree = self.tree_at(site).unwrap_or(&self.view.tree);
        let named = from.nameless().is_none().then(|| tree.handle(&from.path)).transpose()?;
        let source = named.as_ref().or(from.nameless()).ok_or(Errno::NOENT)?;
        let (directory, name) = tree.entry(&to.path)?;
        let _as_caller = self.as_caller(caller, false)?;
        if is_one_layer {
            return rustix::fs::linkat(CWD, path_to(source), directory, name, AtFlags::SYMLINK_FOLLOW)
                .map(|()| Reply::Done);
        }
        // `git clone` dies if the two names show different devices, and makes its own copy if the link fails.
        if is_cloning(caller) {
            return Err(Errno::XDEV);
        }
        if named.is_some() {
            return self.view.link_between_layers(&from.path, &to.path).map(|()| Reply::Done);
        }
        let detail = "a nameless file was linked into a separately staged directory as a copy, which later writes miss";
        self.record.distort("hard-link", detail);
        copy_entry(source, directory.as_fd(), name).map(|()| Reply::Done)
    }

    fn crosses_mounts(&self, from: &Path, to: &Path) -> bool {
        self.view.is_private(from) != self.view.is_private(to) || self.view.spans_mounts(from, to)
    }

    /// Refuses to give a hidden file, or one in this directory, a name that may be read.
    fn keep_hidden(&self, from: &Target, to: &Path) -> Result<()> {
        if !self.spec.guard_reads || self.view.is_private(&from.path) {
            return Ok(());
        }
        let check = |path: &Path| {
            let new_name: std::path::PathBuf =
                to.components().chain(path.strip_prefix(&from.path).unwrap_or(path).components()).collect();
            if self.gate.may_read(path) || !self.gate.may_read(&new_name) {
                return Ok(());
            }
            self.record.add(("read", path.as_os_str()), true, || Effect::Read {
                path: path.to_owned(),
                via: from.via.clone(),
            });
            Err(Errno::ACCESS)
        };
        match from.stat {
            Ok(_) => self.view.tree.walk(&from.path, &mut |path, _| check(path)),
            Err(_) if from.descriptor.is_some() => check(&from.path),
            Err(errno) => Err(errno),
        }
    }
}

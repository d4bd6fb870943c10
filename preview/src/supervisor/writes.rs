//! Getting ready for a write: where it may land, and who makes the call.

use std::path::Path;

use previewexec_policy::effect::{Effect, FileType as Kind, Hop, Write, WriteKind};
use rustix::fs::{Access, FileType, Mode};
use rustix::io::{Errno, Result};

use super::call::{At, Change};
use super::caller::Caller;
use super::held::Reply;
use super::resolve::{Ending, Target};
use super::{Supervisor, perform};
use crate::stage::LinkedFile;
use crate::stage::files::Handle;
use crate::view::parent_of;
use crate::view::tree::{Tree, permissions};
use crate::{Route, SetupError};

/// What a call sets out to do to one path.
#[derive(Debug)]
pub(super) enum Intent {
    Create(Kind),
    /// By a rename, so there may be something there.
    Replace(Kind),
    Modify {
        truncates: bool,
    },
    Remove,
    /// By a rename, so the file itself is copied up.
    MoveAway,
    /// The source of a hard link.
    Share,
    Metadata {
        sets_times: bool,
        needs_owner: bool,
    },
}

impl Intent {
    fn changes_directory(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Replace(_) | Self::Remove | Self::MoveAway)
    }
}

/// Who makes the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    Kernel,
    /// The supervisor, in the sandbox's view.
    View,
    /// The supervisor, on the real files.
    Host,
}

impl Supervisor<'_> {
    pub(super) fn change(&mut self, caller: Caller, at: &At, change: &Change) -> Result<Reply> {
        let foreign_acl = match change {
            Change::SetAttribute { name, value, .. } if self.view.is_foreign_acl(name, value) => {
                Some((name, value))
            }
            // What is open for writing is staged already.
            Change::SetAttribute { .. }
                if at.path.is_none() && self.spec.route == Route::Preview && !self.passed.exposes_host =>
            {
                return Ok(Reply::Resume);
            }
            _ => None,
        };
        let target = match self.resolve(caller, at) {
            Ok(target) => target,
            Err(errno) => return self.unresolved(errno, false),
        };
        let intent = intent_of(change);
        if self.is_own_business(&target) {
            return self.change_own(caller, &target, change);
        }
        refuse_by_ending(&target, change).map_err(|errno| self.unless_closed(&target, errno))?;
        if matches!(intent, Intent::Create(Kind::Device)) && self.view.ids.is_root() {
            self.refuse_the_hopeless(caller, &target, &intent)?;
            self.record.distort("device", "a device node cannot be made in a preview; have a person make it");
            return Err(Errno::PERM);
        }
        // The stage's file system may have attributes that the host's lacks.
        if let Change::SetAttribute { name, .. } = change
            && let Some(host) = target.path.ancestors().find_map(|above| Handle::at(above).ok())
            && !host.can_hold_attribute(name)
        {
            self.refuse_the_hopeless(caller, &target, &intent)?;
            return Err(Errno::OPNOTSUPP);
        }
        if let Change::Owner(user, group) = change
            && (user.is_some_and(|user| !self.view.ids.maps_user(user.as_raw()))
                || group.is_some_and(|group| !self.view.ids.maps_group(group.as_raw())))
        {
            return self.give_away(caller, &target, &intent, change);
        }
        let site = match change {
            Change::MakeSymlink(text) if self.spec.route == Route::Live => {
                self.ready_live_symlink(caller, &target, text)?
            }
            _ => self.ready(caller, &target, &intent)?,
        };
        if matches!(change, Change::Times(_)) {
            self.renew_rest_of_pack(caller, &target.path);
        }
        match change {
            Change::Owner(_, Some(group)) => self.view.note_group(&target.path, *group),
            Change::SetAttribute { name, .. } | Change::RemoveAttribute(name) if target.is_directory() => {
                self.view.note_attribute(&target.path, name)
            }
            _ => {}
        }
        if let Some((name, value)) = foreign_acl.filter(|_| site != Site::Host) {
            let _as_caller = self.as_caller(caller, false)?;
            return self.view.set_foreign_acl(&target.path, name, value).map(|()| Reply::Done);
        }
        if matches!(change, Change::RemoveDirectory | Change::MakeDirectory(_)) {
            self.resolver.forget(&target.path);
        }
        let Some(tree) = self.tree_at(site) else { return Ok(Reply::Resume) };
        let _as_caller =
            self.as_caller(caller, matches!(change, Change::MakeDirectory(_) | Change::MakeNode(_)))?;
        perform::change(tree, &target, change).map(|()| Reply::Done)
    }

    /// The kernel looks at a directory's permissions before it objects to an entry's type.
    pub(super) fn unless_closed(&self, target: &Target, errno: Errno) -> Errno {
        let parent = self.view.tree.access(parent_of(&target.path), Access::WRITE_OK);
        if target.ending == Ending::Name && parent == Err(Errno::ACCESS) { Errno::ACCESS } else { errno }
    }

    /// A change to something that is no effect. What the caller passed in is on the host's writable mounts,
    /// where the kernel would let anything through.
    fn change_own(&self, caller: Caller, target: &Target, change: &Change) -> Result<Reply> {
        if !self.passed.exposes_host {
            return Ok(Reply::Resume);
        }
        let _as_caller = self.as_caller(caller, true)?;
        match &target.descriptor {
            None => perform::change(&self.view.tree, target, change),
            Some(handle) => match rustix::fs::fstat(handle)? {
                stat if self.passed.is_input(&stat) => Err(Errno::ROFS),
                _ => perform::change_file(handle, change),
            },
        }
        .map(|()| Reply::Done)
    }

    /// Whether this is the sandbox's own, or a descriptor that the caller passed in to be written.
    pub(super) fn is_own_business(&self, target: &Target) -> bool {
        let is_passed = |handle| rustix::fs::fstat(handle).is_ok_and(|stat| self.passed.is_output(&stat));
        self.view.is_private(&target.path)
            || target.nameless().is_some()
            || target.descriptor.as_ref().is_some_and(is_passed)
    }

    /// The kernel can be left with a path that the supervisor could not follow, such as a very long one.
    pub(super) fn unresolved(&self, errno: Errno, is_guarded: bool) -> Result<Reply> {
        if is_guarded || self.passed.exposes_host { Err(errno) } else { Ok(Reply::Resume) }
    }

    pub(super) fn tree_at(&self, site: Site) -> Option<&Tree> {
        match site {
            Site::Kernel => None,
            Site::View => Some(&self.view.tree),
            Site::Host => Some(Tree::HOST),
        }
    }

    /// Fails as the host would, or stages the path, or in a live run asks the gate.
    pub(super) fn ready(&mut self, caller: Caller, target: &Target, intent: &Intent) -> Result<Site> {
        self.refuse_the_hopeless(caller, target, intent)?;
        match self.spec.route {
            Route::Fast => Err(self.leave_fast_route(&target.path)),
            Route::Preview => self.ready_staged(target, intent),
            Route::Live => self.ready_live(target, intent),
        }
    }

    /// What would fail on the host is no effect, and needs no stage.
    pub(super) fn refuse_the_hopeless(&self, caller: Caller, target: &Target, intent: &Intent) -> Result<()> {
        let path = &target.path;
        if self.view.covers.holding(path).is_some() {
            let is_there = target.stat.is_ok() || matches!(intent, Intent::Create(_) | Intent::Replace(_));
            if matches!(intent, Intent::Create(Kind::Directory)) && target.is_directory() {
                return Err(Errno::EXIST);
            }
            if !is_there && self.gate.may_read(path) {
                return Err(Errno::NOENT);
            }
            self.record_write(write_for(target, intent), true);
            return Err(Errno::ACCESS);
        }
        match (intent, target.stat) {
            (_, Err(errno)) if target.is_unreachable || errno != Errno::NOENT => return Err(errno),
            (Intent::Create(_), Ok(_)) => return Err(Errno::EXIST),
            (Intent::Create(_) | Intent::Replace(_), _) | (_, Ok(_)) => {}
            (_, Err(errno)) => return Err(errno),
        }
        let place = if intent.changes_directory() { parent_of(path) } else { path };
        let foreign = target.stat.ok().filter(|stat| self.view.ids.is_foreign(stat));
        // In the stage the kernel makes these checks, except on what it cannot copy up.
        if self.view.is_staged(place) && foreign.is_none_or(|_| self.view.is_upper(path)) {
            return Ok(());
        }
        let owns = |uid| self.view.ids.is_root() || uid == self.view.ids.uid;
        let owns_it = target.stat.map_or(true, |stat| owns(stat.st_uid));
        let _as_caller = self.as_caller(caller, false)?;
        let tree = if self.view.is_upper(place) { &self.view.tree } else { Tree::HOST };
        match (intent, tree.access(place, Access::WRITE_OK)) {
            (Intent::Metadata { .. } | Intent::Share, Err(Errno::ROFS)) => Err(Errno::ROFS),
            (Intent::Metadata { .. } | Intent::Share, _) if owns_it => Ok(()),
            (Intent::Metadata { needs_owner: true, .. }, _) | (Intent::Share, Err(_)) => Err(Errno::PERM),
            (_, Ok(())) if intent.changes_directory() && !owns_it => {
                let is_sticky = |stat| permissions(&stat).contains(Mode::SVTX) && !owns(stat.st_uid);
                if Tree::HOST.stat(place).is_ok_and(is_sticky) { Err(Errno::PERM) } else { Ok(()) }
            }
            (_, allowed) => allowed,
        }?;
        // Programs prune empty directories by trying each parent in turn: git tries `.git` itself.
        let is_full = || self.view.tree.list(path).is_ok_and(|names| !names.is_empty());
        match (intent, target.is_directory()) {
            (Intent::Remove | Intent::Replace(Kind::Directory), true) if is_full() => Err(Errno::NOTEMPTY),
            (Intent::Replace(Kind::Directory), false) if target.stat.is_ok() => Err(Errno::NOTDIR),
            (Intent::Replace(kind), true) if *kind != Kind::Directory => Err(Errno::ISDIR),
            _ => Ok(()),
        }
    }

    pub(super) fn leave_fast_route(&self, path: &Path) -> Errno {
        self.control.cut_short(crate::Ending::NeedsStage(path.to_owned()));
        Errno::ROFS
    }

    fn ready_staged(&mut self, target: &Target, intent: &Intent) -> Result<Site> {
        let path = target.path.as_path();
        let directory =
            if target.is_directory() && !intent.changes_directory() { path } else { parent_of(path) };
        if !self.view.is_staged(directory)
            && let Err(error) = self.stage(directory)
        {
            self.record.distort(
                "not-staged",
                format!("a write to {} could not be previewed: {error}", path.display()),
            );
            self.record_write(write_for(target, intent), true);
            return Err(Errno::ROFS);
        }
        let moves_directory =
            target.is_directory() && matches!(intent, Intent::MoveAway | Intent::Replace(_));
        if directory != path && !moves_directory {
            self.view.release(path)?;
        }
        if matches!(intent, Intent::Share) {
            // A write through the new name will change this one too.
            self.view.note_directory(directory);
        }
        self.prepare_copy_up(target, intent, directory).inspect_err(|errno| {
            let detail = format!(
                "{} belongs to another user or group, and could not be staged: {errno}",
                path.display()
            );
            self.record.distort("foreign-owner", detail);
        })?;
        if !matches!(intent, Intent::Share) {
            self.note_touch(target, intent);
        }
        let is_direct =
            self.view.is_direct(directory) && !target.is_by_descriptor && !self.passed.exposes_host;
        Ok(if is_direct { Site::Kernel } else { Site::View })
    }

    fn prepare_copy_up(&mut self, target: &Target, intent: &Intent, directory: &Path) -> Result<()> {
        if self.resolver.is_beneath_foreign(directory) {
            self.view.raise_directory(directory)?;
        }
        let copies_up = match intent {
            Intent::Create(_) | Intent::Replace(_) | Intent::Remove => false,
            Intent::Modify { .. } => target.kind() != Some(FileType::Fifo),
            Intent::MoveAway => !target.is_directory(),
            Intent::Metadata { .. } => true,
            Intent::Share => return self.view.make_linkable(&target.path),
        };
        target
            .stat
            .iter()
            .filter(|_| copies_up)
            .try_for_each(|stat| self.view.stand_in_for(&target.path, stat))
    }

    fn note_touch(&mut self, target: &Target, intent: &Intent) {
        if target.is_directory() {
            self.view.note_directory(&target.path);
        }
        let linked = target.stat.ok().and_then(|stat| LinkedFile::of(&target.path, &stat));
        let linked = linked.filter(|_| !self.view.is_upper(&target.path));
        self.note_change(&target.path, &target.via, target.stat.is_ok(), linked, intent);
    }

    pub(super) fn note_change(
        &mut self,
        path: &Path,
        via: &[Hop],
        existed: bool,
        linked: Option<LinkedFile>,
        intent: &Intent,
    ) {
        self.view.touch(path, via, existed, linked, |touch| match *intent {
            Intent::Replace(_) | Intent::Remove | Intent::MoveAway => {
                (touch.rewritten, touch.unlinked) = (true, true)
            }
            Intent::Modify { truncates } => touch.rewritten |= truncates,
            Intent::Metadata { sets_times: true, .. } => touch.times_set = true,
            Intent::Metadata { .. } => touch.metadata_set = true,
            Intent::Create(_) | Intent::Share => {}
        });
        self.record.count_staged(path.as_os_str());
    }

    /// For a file that is made with no name, and may be linked later.
    pub(super) fn site_for_nameless(&mut self, directory: &Path) -> Result<Site> {
        if self.view.covers.holding(directory).is_some() {
            return Err(Errno::ACCESS);
        }
        match self.spec.route {
            Route::Fast => Err(self.leave_fast_route(directory)),
            Route::Live => Ok(Site::Host),
            Route::Preview if self.view.is_direct(directory) => Ok(Site::Kernel),
            Route::Preview if self.view.is_staged(directory) => Ok(Site::View),
            Route::Preview => {
                Tree::HOST.access(directory, Access::WRITE_OK)?;
                self.stage(directory).map(|()| Site::View).or(Err(Errno::ROFS))
            }
        }
    }

    pub(super) fn stage(&mut self, directory: &Path) -> std::result::Result<(), SetupError> {
        self.view.stage(directory)?;
        // Foreign directories that were seen before now need stand-ins.
        self.resolver.forget_all();
        self.settled_reads.clear();
        self.resolver.revisit(&self.view, directory);
        Ok(())
    }

    pub(super) fn record_write(&self, write: Write, refused: bool) {
        let key = ("write", write.path.clone(), std::mem::discriminant(&write.kind));
        self.record.add(key, refused, || Effect::Write(write));
    }
}

fn intent_of(change: &Change) -> Intent {
    match change {
        Change::MakeDirectory(_) => Intent::Create(Kind::Directory),
        Change::MakeNode(bits) => Intent::Create(effect_kind(FileType::from_raw_mode(*bits))),
        Change::MakeSymlink(_) => Intent::Create(Kind::Symlink),
        Change::Unlink | Change::RemoveDirectory => Intent::Remove,
        Change::Truncate(_) => Intent::Modify { truncates: true },
        Change::Mode(_) | Change::Owner(..) => Intent::Metadata { sets_times: false, needs_owner: true },
        Change::Times(times) => Intent::Metadata {
            sets_times: true,
            needs_owner: times.last_modification.tv_nsec != libc::UTIME_NOW,
        },
        Change::SetAttribute { name, .. } | Change::RemoveAttribute(name) => {
            Intent::Metadata { sets_times: false, needs_owner: !name.starts_with(b"user.") }
        }
    }
}

/// A real path has lost its final `/`, `.` or `..`, so what those mean is settled here.
fn refuse_by_ending(target: &Target, change: &Change) -> Result<()> {
    match (change, target.ending, target.kind()) {
        _ if target.is_unreachable => Ok(()),
        (Change::Unlink, _, Some(FileType::Directory)) => Err(Errno::ISDIR),
        (Change::RemoveDirectory, Ending::Dot, _) => Err(Errno::INVAL),
        (Change::RemoveDirectory, Ending::DotDot, _) => Err(Errno::NOTEMPTY),
        (Change::RemoveDirectory, _, Some(kind)) if !kind.is_dir() => Err(Errno::NOTDIR),
        (Change::MakeNode(_) | Change::MakeSymlink(_), Ending::Slash, None) => Err(Errno::NOENT),
        (Change::MakeDirectory(_) | Change::MakeNode(_) | Change::MakeSymlink(_), ..) => Ok(()),
        (_, Ending::Slash, Some(kind)) if !kind.is_dir() => Err(Errno::NOTDIR),
        _ => Ok(()),
    }
}

pub(super) fn write_for(target: &Target, intent: &Intent) -> Write {
    let before = target.kind().map(effect_kind);
    let (kind, after) = match *intent {
        Intent::Create(made) | Intent::Replace(made) if before.is_none() => (WriteKind::Create, Some(made)),
        Intent::Create(made) | Intent::Replace(made) => (WriteKind::Modify, Some(made)),
        Intent::Modify { .. } | Intent::Share => (WriteKind::Modify, before.or(Some(Kind::File))),
        Intent::Remove | Intent::MoveAway => (WriteKind::Delete, None),
        Intent::Metadata { .. } => (WriteKind::Metadata, before),
    };
    Write { kind, path: target.path.clone(), via: target.via.clone(), before, after, content: None }
}

pub(super) fn effect_kind(kind: FileType) -> Kind {
    match kind {
        FileType::RegularFile | FileType::Unknown => Kind::File,
        FileType::Directory => Kind::Directory,
        FileType::Symlink => Kind::Symlink,
        FileType::Fifo => Kind::Fifo,
        FileType::Socket => Kind::Socket,
        FileType::CharacterDevice | FileType::BlockDevice => Kind::Device,
    }
}

//! Reads and programs: recorded always, and under read rules opened on the command's behalf.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use previewexec_policy::effect::Effect;
use rustix::fs::{Access, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::call::{At, Open};
use super::caller::Caller;
use super::held::Reply;
use super::resolve::Target;
use crate::Route;
use crate::sandbox::dev::OWN_DIRECTORY;
use crate::view::is_within;
use crate::view::tree::{Tree, kind, permissions};

/// Set-user-id programs that are run for the sake of that bit alone.
const PRIVILEGE_TOOLS: [&str; 6] = ["sudo", "sudo-rs", "su", "doas", "pkexec", "passwd"];

impl Supervisor<'_> {
    pub(super) fn open_to_read(&mut self, caller: Caller, open: Open) -> Result<Reply> {
        if open.is_extended && self.spec.guard_reads {
            return Err(Errno::NOSYS);
        }
        // The kernel keeps to these flags whatever the path turns into, and neither yields a file's bytes.
        let is_guarded = self.spec.guard_reads && !open.flags.intersects(OFlags::PATH | OFlags::DIRECTORY);
        let may_settle = !is_guarded
            && self.spec.route == Route::Preview
            && open.at.follow
            && !open.flags.intersects(OFlags::PATH | OFlags::DIRECTORY);
        let absolute = open.at.path.as_ref().filter(|text| may_settle && text.starts_with(b"/"));
        if absolute.is_some_and(|text| self.settled_reads.contains(text)) {
            return Ok(Reply::Resume);
        }
        let target = match self.resolve(caller, &open.at) {
            Err(_) if !is_guarded => return Ok(Reply::Resume),
            target => target?,
        };
        if !open.flags.contains(OFlags::PATH) {
            self.admit_read(&target)?;
        }
        if is_within(&target.path, "/proc".as_ref()) && target.path.iter().any(|name| name == "net") {
            self.bring_up_loopback()?;
        }
        self.settled_reads.extend(absolute.filter(|text| self.is_settled(text, &target)).cloned());
        if target.is_directory() && open.flags.intersects(OFlags::PATH | OFlags::DIRECTORY) {
            self.before_holding(caller, &target, false);
            self.empty_for_rm(caller, &open.at, &target);
        } else if target.path.as_os_str() == "/etc/ssh/ssh_config"
            && !self.view.ids.is_root()
            && !self.has_ssh_copies
        {
            self.has_ssh_copies = true;
            // Without them ssh names the file that it refuses.
            let _ = self.view.cover_ssh_configuration(&*self.gate);
        }
        let might_hang = self.is_cut_off_fifo(&target) && !open.flags.contains(OFlags::PATH);
        if is_guarded || might_hang { self.open_in_view(caller, &target, open) } else { Ok(Reply::Resume) }
    }

    /// Whether the command can do nothing, short of staging another place, to change where `text` leads.
    /// Each compiler of a build looks for the same libraries and headers.
    fn is_settled(&self, text: &[u8], target: &Target) -> bool {
        const MOST: usize = 100_000;
        let is_fixed = |path: &Path| !self.view.is_staged(path) && !self.view.is_private(path);
        let as_written = Path::new(OsStr::from_bytes(text));
        self.settled_reads.len() < MOST
            && !target.is_by_descriptor
            && [as_written, &target.path]
                .into_iter()
                .chain(target.via.iter().map(|hop| hop.link.as_path()))
                .all(is_fixed)
            && (target.stat.is_ok() || self.gate.may_read(&target.path))
    }

    /// Records a read, and refuses it if the gate does.
    pub(super) fn admit_read(&self, target: &Target) -> Result<()> {
        let path = &target.path;
        if self.view.is_private(path) || !path.is_absolute() {
            self.note_missing_device(target);
            return Ok(());
        }
        let is_there = target.stat.is_ok() || target.descriptor.is_some();
        let is_covered = self.view.covers.holding(path).is_some();
        if !is_there && !is_covered {
            return Ok(());
        }
        let refused = match target.stat {
            _ if !is_covered || !is_there => !self.gate.may_read(path),
            found => self.is_uncovered(path, found.ok()),
        };
        if refused || (is_there && self.spec.route != Route::Fast) {
            self.record.add(("read", path.as_os_str()), refused, || Effect::Read {
                path: path.clone(),
                via: target.via.clone(),
            });
        }
        match (refused, is_covered || !self.spec.guard_reads) {
            (false, _) => Ok(()),
            (true, true) => Err(Errno::NOENT),
            (true, false) => Err(Errno::ACCESS),
        }
    }

    /// Whether `found` is a hidden file, and not what its cover shows. A mount ends when the host removes
    /// or replaces what it lies on.
    pub(super) fn is_uncovered(&self, path: &Path, found: Option<Stat>) -> bool {
        let Some(cover) = self.view.covers.holding(path) else { return false };
        let shown = self.view.tree.stat(OWN_DIRECTORY.as_ref()).ok();
        let is_shown = found.zip(shown).is_some_and(|(found, shown)| found.st_dev == shown.st_dev);
        // The gate allows a file whose cover leaves out its credentials.
        !is_shown && (cover == path || !self.gate.may_read(path))
    }

    pub(super) fn note_missing_device(&self, target: &Target) {
        let is_device = |stat| matches!(kind(&stat), FileType::CharacterDevice | FileType::BlockDevice);
        let is_missing =
            target.stat.is_err() && target.descriptor.is_none() && target.path.starts_with("/dev");
        if is_missing
            && !target.path.starts_with("/dev/pts")
            && Tree::HOST.stat(&target.path).is_ok_and(is_device)
        {
            let path = target.path.display();
            self.record.distort(
                "device",
                format!("{path} is not in the sandbox; name it under `devices` in the policy"),
            );
        }
    }

    pub(super) fn enter(&mut self, caller: Caller, at: &At) -> Result<Reply> {
        self.resolver.only_working_directory = None;
        if let Ok(target) = self.resolve(caller, at)
            && target.is_directory()
        {
            self.before_holding(caller, &target, true);
        }
        Ok(Reply::Resume)
    }

    /// A directory that the command holds stays on the mount where it was found, so it is staged first.
    fn before_holding(&mut self, caller: Caller, directory: &Target, enters: bool) {
        let (view, path) = (&self.view, directory.path.as_path());
        if self.spec.route != Route::Preview || view.is_private(path) {
            return;
        }
        if !view.is_staged(path) && view.covers.holding(path).is_none() && !path.starts_with("/sys") {
            let is_worth_it = if enters { path.parent().is_some() } else { !view.needs_mirror(path) };
            // One that cannot be written may still lead to one that can, but seldom by a relative path.
            if is_worth_it && Tree::HOST.access(path, Access::WRITE_OK).is_ok() {
                // A write there tries again, and reports the failure.
                let _ = self.stage(path);
            }
        }
        self.prepare_for_local_clone(caller, path);
    }

    /// `git clone` links each object and dies if its inode number changed, which copying up does. So the
    /// objects are copied up before git looks at them.
    fn prepare_for_local_clone(&self, caller: Caller, directory: &Path) {
        let is_objects = directory.ancestors().take(3).any(|above| above.ends_with("objects"));
        if is_objects && self.view.is_staged(directory) && is_cloning(caller) {
            for path in self.view.tree.list(directory).into_iter().flatten().map(|name| directory.join(name))
            {
                // After a failure the link fails too, and git copies the object.
                let _ = self.view.make_linkable(&path);
            }
        }
    }

    /// The view is read-only in places where a write would succeed, so the host answers for those.
    pub(super) fn access(&mut self, caller: Caller, at: &At, access: Access) -> Result<Reply> {
        let Ok(target) = self.resolve(caller, at) else { return Ok(Reply::Resume) };
        let (view, path) = (&self.view, &target.path);
        if target.stat.is_err()
            || view.is_private(path)
            || view.covers.holding(path).is_some()
            || view.is_direct(path)
        {
            return Ok(Reply::Resume);
        }
        let _as_caller = self.as_caller(caller, false)?;
        if view.is_staged(path) { &view.tree } else { Tree::HOST }.access(path, access).map(|()| Reply::Done)
    }

    pub(super) fn exec(&mut self, caller: Caller, program: &At, argv: u64) -> Result<Reply> {
        let Ok(target) = self.resolve(caller, program) else { return Ok(Reply::Resume) };
        let runnable = target.stat.ok().filter(|stat| kind(stat).is_file() && stat.st_mode & 0o111 != 0);
        if runnable.is_none() && target.nameless().is_none() {
            return Ok(Reply::Resume);
        }
        if self.spec.guard_reads && !self.gate.may_read(&target.path) {
            self.admit_read(&target)?;
        }
        self.removals.note_exec(caller, &target.path);
        let (path, argv) = (target.path, caller.arguments(argv)?);
        let is_privilege_tool = PRIVILEGE_TOOLS.iter().any(|name| path.ends_with(name));
        let needs_privilege = is_privilege_tool
            && runnable.is_some_and(|stat| {
                permissions(&stat).contains(Mode::SUID) && stat.st_uid != self.view.ids.uid
            });
        if needs_privilege {
            let detail = format!(
                "{} cannot be previewed: it needs privilege; a person must run it unwrapped",
                path.display()
            );
            self.record.distort("needs-privilege", detail);
        }
        let is_allowed_already = self.gate.allows_exec(&path, &argv);
        let (gate, record) = (Arc::clone(&self.gate), self.record.clone());
        let decide = move || {
            let refused = !is_allowed_already && !gate.may_exec(&path, &argv);
            let effect = || Effect::Exec { path: path.clone(), argv: argv.clone(), needs_privilege };
            record.add(("exec", &path, &argv), refused, effect);
            if refused { Err(Errno::ACCESS) } else { Ok(Reply::Resume) }
        };
        if is_allowed_already { decide() } else { self.held.later(caller, decide) }
    }
}

pub(super) fn is_cloning(caller: Caller) -> bool {
    caller.proc_file("cmdline").is_ok_and(|line| line.split(|&byte| byte == 0).any(|word| word == b"clone"))
}

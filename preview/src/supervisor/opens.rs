//! Opening files for the command, where the kernel cannot or must not.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType as Kind;
use rustix::fs::{FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::call::Open;
use super::caller::Caller;
use super::held::Reply;
use super::resolve::{Ending, Target};
use super::writes::{Intent, Site};
use super::{Supervisor, perform};
use crate::sandbox::channel::Request;
use crate::view::tree::{Tree, errno_of, kind, permissions};
use crate::view::{parent_of, split_last};

const OWNER_ACCESS: Mode = Mode::RUSR.union(Mode::WUSR);

impl Supervisor<'_> {
    pub(super) fn open(&mut self, caller: Caller, open: Open) -> Result<Reply> {
        let writes = open.flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC);
        if !writes || open.flags.contains(OFlags::PATH) {
            return self.open_to_read(caller, open);
        }
        if let Some(path) = self.fresh_file(&open) {
            self.record.count_staged(path.as_os_str());
            return Ok(Reply::Resume);
        }
        let target = match self.resolve(caller, &open.at) {
            Ok(target) => target,
            Err(errno) => return self.unresolved(errno, self.spec.guard_reads),
        };
        if !open.flags.contains(OFlags::WRONLY) && target.kind().is_some_and(|kind| !kind.is_dir()) {
            self.admit_read(&target)?;
        }
        if self.needs_draft(&target, &open) {
            return self.open_draft(caller, &target, &open);
        }
        let site = self.site_for_open(caller, &target, &open)?;
        if site != Site::Host && self.inherits_foreign_group(&target, &open) {
            return self.create_then_restrict(caller, &target, open);
        }
        match site {
            Site::Kernel if !self.spec.guard_reads => Ok(Reply::Resume),
            // The caller falls back on `openat`, whose rules the supervisor can follow.
            _ if open.is_extended => Err(Errno::NOSYS),
            Site::Kernel | Site::View => self.open_in_view(caller, &target, open),
            Site::Host => self.open_in(Tree::HOST, caller, &target, open),
        }
    }

    /// A file that must not exist yet, in a directory of the run's own, needs no look and no note. An
    /// unpacked archive is mostly such files.
    fn fresh_file(&self, open: &Open) -> Option<PathBuf> {
        let is_plain = open.flags.contains(OFlags::CREATE | OFlags::EXCL)
            && open.mode.contains(OWNER_ACCESS)
            && !self.spec.guard_reads
            && !self.passed.exposes_host;
        let path = is_plain.then(|| self.resolver.recall(&open.at))??;
        let directory = Path::new(split_last(&path).0);
        (self.view.is_new(directory) && self.view.is_direct(directory)).then_some(path)
    }

    /// An overlay opens a new file a second time, by a privilege that fails on one with an unmapped group.
    /// That matters if its mode forbids the access, as for git's objects.
    fn inherits_foreign_group(&self, target: &Target, open: &Open) -> bool {
        let passes_on =
            |stat: Stat| permissions(&stat).contains(Mode::SGID) && !self.view.ids.maps_group(stat.st_gid);
        open.flags.contains(OFlags::CREATE)
            && !open.mode.contains(OWNER_ACCESS)
            && target.stat.is_err()
            && self.view.is_staged(&target.path)
            && self.view.tree.stat(parent_of(&target.path)).is_ok_and(passes_on)
    }

    fn create_then_restrict(&self, caller: Caller, target: &Target, open: Open) -> Result<Reply> {
        let lent = OWNER_ACCESS - open.mode;
        let reply = self.open_in_view(caller, target, Open { mode: open.mode | lent, ..open })?;
        if let Reply::Opened { file, .. } = &reply {
            rustix::fs::fchmod(file, permissions(&rustix::fs::fstat(file)?) - lent)?;
        }
        Ok(reply)
    }

    fn site_for_open(&mut self, caller: Caller, target: &Target, open: &Open) -> Result<Site> {
        if self.is_own_business(target) {
            self.note_missing_device(target);
            return Ok(Site::Kernel);
        }
        if open.flags.contains(OFlags::TMPFILE) && target.is_directory() {
            return self.site_for_nameless(&target.path);
        }
        let changes = open.flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let intent = match target.kind() {
            None if target.ending == Ending::Slash
                && !target.is_unreachable
                && open.flags.contains(OFlags::CREATE) =>
            {
                return Err(Errno::ISDIR);
            }
            None if open.flags.contains(OFlags::CREATE) => Intent::Create(Kind::File),
            Some(_) if open.flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
            Some(FileType::Directory) => return Err(Errno::ISDIR),
            Some(FileType::Symlink) => return Err(Errno::LOOP),
            Some(FileType::Socket) => return Err(Errno::NXIO),
            Some(FileType::CharacterDevice | FileType::BlockDevice) => return Err(Errno::ACCESS),
            // Only for reading, as of a lock file.
            Some(_) if !changes => return Ok(Site::Kernel),
            _ => Intent::Modify { truncates: open.flags.contains(OFlags::TRUNC) },
        };
        let site = self.ready(caller, target, &intent)?;
        Ok(if self.is_cut_off_fifo(target) && site == Site::Kernel { Site::View } else { site })
    }

    pub(super) fn open_in_view(&self, caller: Caller, target: &Target, open: Open) -> Result<Reply> {
        let close_on_exec = open.flags.contains(OFlags::CLOEXEC);
        if let Some(handle) = target.descriptor.as_ref().filter(|_| self.is_own_business(target)) {
            let stat = rustix::fs::fstat(handle)?;
            // A namespace passes for a file, but has no path.
            let is_named = stat.st_nlink > 0 && target.path.is_absolute();
            let is_hosts_file = is_named && kind(&stat).is_file() && !self.view.is_private(&target.path);
            if is_hosts_file && !self.passed.is_output(&stat) {
                return Err(Errno::ACCESS);
            }
            let _as_caller = self.as_caller(caller, false)?;
            return match kind(&stat) {
                FileType::Fifo => {
                    self.open_fifo(caller, handle.try_clone().or(Err(Errno::MFILE))?, target, open)
                }
                _ => perform::reopen(handle, &open).map(|file| Reply::Opened { file, close_on_exec }),
            };
        }
        if target.path.as_os_str() == "/dev/tty" {
            return self
                .open_terminal(caller, target, &open)
                .map(|file| Reply::Opened { file, close_on_exec });
        }
        let shows_openers_namespaces =
            ["/proc/sys", "/proc/sysvipc"].iter().any(|top| target.path.starts_with(top))
                && !open.flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        // Init is not asked about permissions, so the supervisor's open comes first even then.
        let opened = self.open_in(&self.view.tree, caller, target, open)?;
        if !shows_openers_namespaces {
            return Ok(opened);
        }
        let request = Request::OpenInside(target.path.clone().into());
        let file = self.sandbox.exchange(&request, &[self.inner_sockets.namespace.as_fd()]);
        Ok(Reply::Opened {
            file: file.map_err(|error| errno_of(error.source))?.ok_or(Errno::MFILE)?,
            close_on_exec,
        })
    }

    fn open_in(&self, tree: &Tree, caller: Caller, target: &Target, open: Open) -> Result<Reply> {
        match target.stat {
            // What appears there meanwhile has not been checked.
            Err(errno) if target.is_unreachable || !perform::creates(&open) => return Err(errno),
            Ok(_) if target.ending == Ending::Slash && !target.is_directory() => return Err(Errno::NOTDIR),
            _ => {}
        }
        let _as_caller =
            self.as_caller(caller, target.stat.is_err() || open.flags.contains(OFlags::TMPFILE))?;
        if target.kind() == Some(FileType::Fifo) {
            return self.open_fifo(caller, tree.handle(&target.path)?, target, open);
        }
        let file = perform::open(tree, target, &open)?;
        let is_covered = self.view.covers.holding(&target.path).is_some();
        if is_covered && self.is_uncovered(&target.path, rustix::fs::fstat(&file).ok()) {
            return Err(Errno::NOENT);
        }
        if self.spec.guard_reads && target.stat.is_err() && !open.flags.contains(OFlags::WRONLY) {
            // The host may have made it just now.
            let is_new = rustix::fs::fstat(&file)?.st_size == 0;
            if !is_new && !self.gate.may_read(&target.path) {
                return Err(Errno::ACCESS);
            }
        }
        Ok(Reply::Opened { file, close_on_exec: open.flags.contains(OFlags::CLOEXEC) })
    }

    /// `/dev/tty` means the terminal of whoever opens it.
    fn open_terminal(&self, caller: Caller, target: &Target, open: &Open) -> Result<OwnedFd> {
        let session_and_terminal = |stat: Vec<u8>| {
            let fields = stat.rsplit(|&byte| byte == b')').next()?;
            let mut numbers =
                std::str::from_utf8(fields).ok()?.split_whitespace().skip(3).map(str::parse::<u64>);
            numbers.next()?.ok().zip(numbers.next()?.ok())
        };
        match session_and_terminal(caller.proc_file("stat")?).ok_or(Errno::IO)? {
            (_, 0) => Err(Errno::NXIO),
            (session, _) if nix::unistd::getsid(None).is_ok_and(|own| own.as_raw() as u64 == session) => {
                perform::open(&self.view.tree, target, open)
            }
            (_, device) => perform::reopen(
                &self.view.tree.handle(format!("/dev/pts/{}", rustix::fs::minor(device)).as_ref())?,
                open,
            ),
        }
    }
}

//! The mounts that make the command's view. Runs in init.

use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{FsPickFlags, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::channel::{Arrangement, CoverMount, Overlay, Shown};
use super::dev::{self, OWN_DIRECTORY};
use crate::observed::During;
use crate::sys::mount::{Attributes, change_tree};
use crate::{SetupError, Step};

/// A hidden file is covered by a link to this, which nobody can create.
pub(crate) const NOWHERE: &str = "/proc/hidden-by-previewexec";

const READ_ONLY: Attributes = Attributes { set: libc::MOUNT_ATTR_RDONLY, clear: 0, private: false };

/// Init's working directory is the one writable view of the stage, which covers then hide.
pub(super) struct Mounts {
    covers: usize,
    /// What only the mounts need of the stage, relative to the working directory.
    scaffolding: Vec<PathBuf>,
}

impl Mounts {
    /// Makes everything read-only, with a private `/dev` and `/proc`.
    pub(super) fn seal_host() -> Result<Self, SetupError> {
        let sealed = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOSUID;
        change_tree(CWD, c"/", Attributes { set: sealed, clear: 0, private: true }).during(Step::ReadOnly)?;
        dev::mount().during(Step::Dev)?;
        mount_proc().during(Step::Proc)?;
        Ok(Self { covers: 0, scaffolding: Vec::new() })
    }

    pub(super) fn arrange(&mut self, arrangement: &Arrangement) -> Result<(), SetupError> {
        let stages = arrangement.stages.as_deref().map(Path::new);
        let writable = stages.map(|path| unseal(path).during_on(Step::Stage, path)).transpose()?;
        arrangement.dev.mount().during(Step::Dev)?;
        writable.map(rustix::process::fchdir).transpose().during(Step::Stage)?;
        arrangement.overlays.iter().try_for_each(|overlay| self.overlay(overlay))?;
        arrangement.covers.iter().try_for_each(|cover| self.cover(cover))
    }

    pub(super) fn overlay(&mut self, overlay: &Overlay) -> Result<(), SetupError> {
        self.scaffolding.extend(overlay.mirror.iter().chain([&overlay.work]).map(PathBuf::from));
        mount_overlay(overlay).during_on(Step::Overlay, &overlay.root)
    }

    pub(super) fn cover(&mut self, cover: &CoverMount) -> Result<(), SetupError> {
        self.covers += 1;
        let source = PathBuf::from(format!("{OWN_DIRECTORY}/{}", self.covers));
        mount_cover(&source, cover).during_on(Step::Cover, &cover.path)
    }

    /// What fails here is cleared up with the rest of the stage, or by a later run.
    pub(super) fn clear_up(&self) {
        let open = |path: &Path| rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        for (stage, name) in
            self.scaffolding.iter().filter_map(|path| open(path.parent()?).ok().zip(path.file_name()))
        {
            let _ = crate::stage::remove_tree(stage.as_fd(), name);
        }
        if let Ok(stages) = open(".".as_ref()) {
            crate::stage::empty_trash(stages.as_fd());
        }
    }

    /// Removes every mount that is stacked on `path`.
    pub(super) fn detach(&self, path: &Path) -> Result<(), SetupError> {
        let detach = || rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        detach().during_on(Step::Overlay, path)?;
        while detach().is_ok() {}
        Ok(())
    }

    /// Reconfiguring a file system drops its unused directory entries.
    pub(super) fn forget(&self, root: &Path) -> Result<(), SetupError> {
        rustix::mount::fspick(CWD, root, FsPickFlags::FSPICK_CLOEXEC)
            .and_then(rustix::mount::fsconfig_reconfigure)
            .during_on(Step::Overlay, root)
    }
}

/// Mounts a writable copy of a directory over it, since an overlay takes its layers only from attached mounts.
fn unseal(directory: &Path) -> io::Result<OwnedFd> {
    // The host's `/dev` is the working directory.
    let directory = directory.strip_prefix("/dev").unwrap_or(directory);
    let copy = copy_of(directory)?;
    change_tree(copy.as_fd(), c"", Attributes { clear: libc::MOUNT_ATTR_RDONLY, ..Attributes::default() })?;
    attach(&copy, directory).map(|()| copy)
}

fn mount_proc() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    // Init is hidden: its command line and environment are the supervisor's.
    let mount = |flags| rustix::mount::mount(c"proc", c"/proc", c"proc", flags, c"hidepid=ptraceable");
    // The kernel insists on the host's access-time flag.
    mount(flags).or_else(|_| mount(flags | MountFlags::NOATIME))?;
    if rustix::process::geteuid().is_root() {
        // These trust user id 0 alone, with no capability.
        for name in ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "driver", "asound"] {
            let path = Path::new("/proc").join(name);
            match bind_read_only(&path, &path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            }
        }
    }
    Ok(())
}

fn mount_overlay(overlay: &Overlay) -> io::Result<()> {
    let root = Path::new(&overlay.root);
    // By descriptor, since the options cannot quote every name.
    let lower = overlay.mirror.as_deref().unwrap_or(&overlay.root);
    let lower = rustix::fs::open(lower, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let options = format!(
        "lowerdir=/proc/self/fd/{},upperdir={},workdir={},userxattr,volatile,index=off,xino=auto",
        lower.as_raw_fd(),
        overlay.upper.display(),
        overlay.work.display(),
    );
    let options = CString::new(options)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    let mount_at =
        |place: &Path| rustix::mount::mount(c"overlay", place, c"overlay", flags, options.as_c_str());
    if overlay.carried.is_empty() {
        return Ok(mount_at(root)?);
    }
    // Assembled out of sight and attached in one move, so that nothing hidden ever shows.
    let bench = Path::new(&overlay.work);
    mount_at(bench)?;
    for name in &overlay.carried {
        match copy_of(&root.join(name)).and_then(|copy| attach(&copy, &bench.join(name))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result?,
        }
    }
    if root != Path::new("/") {
        return Ok(rustix::mount::mount_move(bench, root)?);
    }
    // Nothing can be mounted over a process's root, but a pivot moves every process. The old tree
    // stays attached, for working directories that lie in it.
    let whole = copy_of(bench)?;
    rustix::mount::unmount(bench, UnmountFlags::DETACH)?;
    let stages = rustix::fs::open(c".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    attach(&whole, root)?;
    rustix::process::fchdir(&whole)?;
    let pivoted = rustix::process::pivot_root(c".", c".");
    rustix::process::fchdir(stages)?;
    Ok(pivoted?)
}

fn mount_cover(source: &Path, cover: &CoverMount) -> io::Result<()> {
    let write = |path: &Path, bytes: &[u8]| {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        io::Write::write_all(
            &mut fs::File::from(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?),
            bytes,
        )
    };
    match &cover.shows {
        Shown::Nothing => symlink(NOWHERE, source)?,
        Shown::File(bytes) => write(source, bytes)?,
        Shown::Directory(files) => {
            DirBuilder::new().mode(0o700).create(source)?;
            files.iter().try_for_each(|(name, bytes)| write(&source.join(name), bytes))?;
        }
    }
    bind_read_only(source, Path::new(&cover.path))
}

fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    let copy = copy_of(source)?;
    change_tree(copy.as_fd(), c"", READ_ONLY)?;
    attach(&copy, target)
}

/// A detached copy of what is at `path` and beneath it. A link is not followed.
fn copy_of(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    Ok(rustix::mount::open_tree(CWD, path, flags)?)
}

fn attach(mount: &OwnedFd, target: &Path) -> io::Result<()> {
    Ok(rustix::mount::move_mount(mount, c"", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

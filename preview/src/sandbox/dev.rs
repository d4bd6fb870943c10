//! The private `/dev`.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::MountFlags;
use serde::{Deserialize, Serialize};

use crate::sys::mount::{Attributes, change_tree};
use crate::view::parent_of;
use crate::{SUPERVISOR_SOCKET, Spec};

/// Holds what the covers show.
pub(crate) const OWN_DIRECTORY: &str = "/dev/.previewexec";

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// The host's directories in `/dev/shm` that hold the workspace or the working directory. The rest
/// of `/dev/shm` is private.
pub(crate) fn shared_memory_in_use(spec: &Spec) -> Vec<PathBuf> {
    let top =
        |path: &Path| Some(Path::new("/dev/shm").join(path.strip_prefix("/dev/shm").ok()?.iter().next()?));
    let mut tops: Vec<_> = [&spec.workspace, &spec.cwd].into_iter().filter_map(|path| top(path)).collect();
    tops.dedup();
    tops
}

/// What this run has of the host's `/dev` beside the usual devices. Paths are relative to it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Additions {
    devices: Vec<OsString>,
    terminal: Option<OsString>,
    shared_memory: Vec<OsString>,
}

impl Additions {
    pub(crate) fn of(spec: &Spec, shared_memory: &[PathBuf]) -> Self {
        let relative = |path: &PathBuf| path.strip_prefix("/dev").ok().map(OsString::from);
        let standard = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let mut streams =
            spec.stdio.iter().zip(standard).map(|(given, own)| given.as_ref().map_or(own, AsFd::as_fd));
        Self {
            devices: spec.devices.iter().filter_map(relative).collect(),
            terminal: streams
                .find_map(|stream| nix::unistd::ttyname(stream).ok())
                .as_ref()
                .and_then(relative),
            shared_memory: shared_memory.iter().filter_map(relative).collect(),
        }
    }

    /// Finishes what [`mount`] began.
    pub(super) fn mount(&self) -> io::Result<()> {
        for name in self.devices.iter().map(Path::new) {
            let target = Path::new("/dev").join(name);
            if let Some(found) = fs::metadata(name).ok().filter(|_| !target.exists()) {
                fs::create_dir_all(parent_of(&target))?;
                bind(name, found.is_dir())?;
            }
        }
        // The terminal has no name under the private `pts`, and the C library looks for it here next.
        if let Some(terminal) = &self.terminal {
            let _ = make_file("/dev/console");
            rustix::mount::mount_bind(terminal, c"/dev/console")?;
        }
        change_tree(CWD, c"/dev", Attributes { clear: libc::MOUNT_ATTR_NODEV, ..Attributes::default() })?;
        self.shared_memory.iter().try_for_each(|top| bind(top.as_ref(), true))
    }
}

/// Leaves the working directory in the host's `/dev`, which stays reachable by relative paths.
pub(super) fn mount() -> io::Result<()> {
    rustix::process::chdir(c"/dev")?;
    rustix::mount::mount(c"tmpfs", c"/dev", c"tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for name in DEVICES {
        bind(Path::new(name), false)?;
    }
    for (link, target) in LINKS {
        symlink(target, link)?;
    }
    for directory in ["/dev/pts", "/dev/shm", OWN_DIRECTORY] {
        fs::create_dir(directory)?;
    }
    rustix::fs::chmod(c"/dev/shm", Mode::from_raw_mode(0o1777))?;
    rustix::fs::mknodat(CWD, SUPERVISOR_SOCKET, FileType::Socket, Mode::RWXU, 0)?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    let options = c"newinstance,ptmxmode=0666,mode=620";
    Ok(rustix::mount::mount(c"devpts", c"/dev/pts", c"devpts", flags, options)?)
}

fn bind(name: &Path, is_directory: bool) -> io::Result<()> {
    let target = Path::new("/dev").join(name);
    if is_directory { fs::create_dir(&target) } else { make_file(&target) }?;
    Ok(rustix::mount::mount_bind_recursive(name, &target)?)
}

fn make_file(path: impl AsRef<Path>) -> io::Result<()> {
    Ok(rustix::fs::mknodat(CWD, path.as_ref(), FileType::RegularFile, Mode::RUSR, 0)?)
}

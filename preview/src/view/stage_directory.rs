//! Choosing and making the directory that holds a run's upper layers.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, Stat, XattrFlags};
use rustix::time::ClockId;

use crate::observed::During;
use crate::stage::Timestamp;
use crate::{SetupError, Step};

/// The first candidate whose file system can hold an upper layer, as far as can be told without mounting.
pub(crate) fn choose(candidates: &[PathBuf]) -> Result<&Path, SetupError> {
    let mut last = Err(io::Error::other("no place for it was given")).during(Step::Stage);
    for candidate in candidates {
        let parent = candidate.parent().unwrap_or(candidate);
        last = can_hold_upper_layer(parent).map(|()| candidate.as_path()).during_on(Step::Stage, parent);
        if last.is_ok() {
            break;
        }
    }
    last
}

fn can_hold_upper_layer(directory: &Path) -> io::Result<()> {
    const PROBE: &str = "user.previewexec";
    match rustix::fs::statfs(directory)?.f_type {
        libc::EXT4_SUPER_MAGIC | libc::XFS_SUPER_MAGIC | libc::BTRFS_SUPER_MAGIC => Ok(()),
        libc::OVERLAYFS_SUPER_MAGIC | libc::NFS_SUPER_MAGIC | libc::FUSE_SUPER_MAGIC => {
            Err(io::Error::other("its file system cannot hold an overlay's upper layer"))
        }
        // Without user attributes, as on tmpfs before Linux 6.6, an overlay mounts and then misbehaves.
        _ => Ok(rustix::fs::setxattr(directory, PROBE, b"", XattrFlags::empty())?),
    }
}

/// Makes the directory, and returns the first change time that counts as during the run.
pub(super) fn create(directory: &Path) -> io::Result<Timestamp> {
    rustix::fs::mkdir(directory, Mode::RWXU)?;
    // Since Linux 6.13, a change to a file whose times were just read gets an exact stamp.
    for _ in 0..2 {
        rustix::fs::stat(directory)?;
        rustix::fs::chmod(directory, Mode::RWXU)?;
    }
    Ok(change_time(&rustix::fs::stat(directory)?))
}

/// On older kernels, every change within one clock tick gets the same stamp. Waiting the tick out keeps
/// what came just before the run from looking like a conflict.
pub(super) fn once_distinct(started: Timestamp) -> Timestamp {
    let coarse = || {
        let now = rustix::time::clock_gettime(ClockId::RealtimeCoarse);
        Timestamp { seconds: now.tv_sec, nanoseconds: now.tv_nsec as u32 }
    };
    while coarse() == started {
        std::thread::sleep(Duration::from_micros(250));
    }
    if coarse() < started {
        return started;
    }
    let nanoseconds = (started.nanoseconds + 1).min(999_999_999);
    // A file system with whole-second stamps cannot tell the two apart at all.
    if started.nanoseconds == 0 { started } else { Timestamp { nanoseconds, ..started } }
}

fn change_time(stat: &Stat) -> Timestamp {
    Timestamp { seconds: stat.st_ctime, nanoseconds: stat.st_ctime_nsec as u32 }
}

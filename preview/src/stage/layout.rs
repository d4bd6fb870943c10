//! A stage as the sandbox leaves it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};

use super::Touches;
use super::files::{Status, lacks_attributes};
use crate::QuickMap;

/// The upper layers of one run, and what the supervisor saw that they keep no trace of.
///
/// The layers are the truth about what changed. The rest explains and tells conflicts; it rests on
/// paths read from the command's memory, so it can be incomplete.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// Holds the layers and the overlay's work directories, some of which have mode 000.
    pub directory: PathBuf,
    /// Where roots nest, a path belongs to the layer with the longest root.
    pub layers: Vec<Layer>,
    /// A host file changed since the run began has this change time or a later one.
    pub started: Timestamp,
    /// Each real path that the command set out to change.
    pub touches: Touches,
    /// The layers' roots and the host's directories above those paths, as they were when first seen.
    pub directories: QuickMap<PathBuf, Identity>,
    /// Renames that the command asked for, in order.
    pub renames: Vec<Rename>,
    /// Upper entries that stand in for a host entry whose owner or group is not mapped, by the
    /// stand-in's own inode number.
    pub stand_ins: HashMap<u64, StandIn>,
}

/// One overlay's upper directory, mounted with `userxattr`. It stands for `root` itself, and starts
/// with that directory's mode and times but none of its attributes except ACLs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub root: PathBuf,
    pub upper: PathBuf,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanoseconds: u32,
}

/// Enough of a hard-linked file to tell a change to it from the gain or loss of a name.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct LinkedFile {
    /// An overlay may use the high bits for itself.
    low_inode: u32,
    links: u32,
    mode: u32,
    owner: (u32, u32),
    size: u64,
    modified: Timestamp,
    pub changed: Timestamp,
}

impl LinkedFile {
    /// `None` also for one with attributes, which are not recorded.
    pub(crate) fn of(path: &Path, stat: &Stat) -> Option<Self> {
        let is_linked = stat.st_nlink > 1 && !FileType::from_raw_mode(stat.st_mode).is_dir();
        (is_linked && lacks_attributes(path)).then_some(Self {
            low_inode: stat.st_ino as _,
            links: stat.st_nlink as _,
            mode: stat.st_mode & 0o7777,
            owner: (stat.st_uid, stat.st_gid),
            size: stat.st_size as _,
            modified: Timestamp { seconds: stat.st_mtime as _, nanoseconds: stat.st_mtime_nsec as _ },
            changed: Timestamp { seconds: stat.st_ctime as _, nanoseconds: stat.st_ctime_nsec as _ },
        })
    }

    /// Whether the file at this real path has a new number of names, and nothing else that is new.
    pub fn is_only_relinked(&self, path: &Path, now: &Status) -> bool {
        (self.low_inode, self.mode, self.owner, self.size, self.modified)
            == (now.inode as u32, now.mode, (now.uid, now.gid), now.size, now.modified)
            && self.links != now.links
            && lacks_attributes(path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub device: u64,
    /// Zero if the host had already put another in its place.
    pub inode: u64,
    pub mode: u32,
    pub owner: (u32, u32),
}

impl From<Stat> for Identity {
    fn from(stat: Stat) -> Self {
        Self {
            device: stat.st_dev,
            inode: stat.st_ino,
            mode: stat.st_mode,
            owner: (stat.st_uid, stat.st_gid),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rename {
    pub from: PathBuf,
    pub to: PathBuf,
    pub kind: RenameKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenameKind {
    /// Of a file, and left to the kernel, so it may have failed.
    Attempted,
    Moved,
    Exchanged,
    /// A new hard link, which amounts to a rename if the old name goes. It may have failed.
    Linked,
}

/// A stand-in belongs to the caller. Its owner, and a mode that is still `given_mode`, are not changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StandIn {
    pub given_mode: u32,
    pub host_mode: u32,
    pub host_uid: u32,
    pub host_gid: u32,
    /// Once it is deleted, a new entry can get its inode number. Only the scan needs this.
    #[serde(skip)]
    pub generation: Option<u64>,
}

//! What `statx` says of an entry.

use previewexec_policy::effect::FileType;
use rustix::fs::{self, Statx, StatxAttributes, StatxFlags, StatxTimestamp};

use crate::stage::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub kind: FileType,
    /// Without the type.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub disk_bytes: u64,
    pub links: u32,
    pub device: u64,
    pub inode: u64,
    /// A device file's number.
    pub represents: u64,
    pub mount: u64,
    pub is_mount_point: bool,
    /// Or append-only, so that even root cannot remove it.
    pub is_immutable: bool,
    pub accessed: Timestamp,
    pub modified: Timestamp,
    pub changed: Timestamp,
    pub born: Option<Timestamp>,
}

impl Status {
    pub(super) const FIELDS: StatxFlags =
        StatxFlags::BASIC_STATS.union(StatxFlags::BTIME).union(StatxFlags::MNT_ID);

    pub fn is_directory(&self) -> bool {
        self.kind == FileType::Directory
    }

    /// An overlay's mark for a deleted entry.
    pub fn is_whiteout(&self) -> bool {
        self.kind == FileType::Device && self.represents == 0
    }

    /// Whether the entry has other names.
    pub fn is_linked(&self) -> bool {
        self.links > 1 && !self.is_directory()
    }

    pub fn changed_since(&self, moment: Timestamp) -> bool {
        self.changed.is_since(moment)
    }
}

impl From<Statx> for Status {
    fn from(raw: Statx) -> Self {
        let time = |raw: StatxTimestamp| Timestamp { seconds: raw.tv_sec, nanoseconds: raw.tv_nsec };
        Self {
            kind: kind_of(fs::FileType::from_raw_mode(raw.stx_mode.into())),
            mode: u32::from(raw.stx_mode) & 0o7777,
            uid: raw.stx_uid,
            gid: raw.stx_gid,
            size: raw.stx_size,
            disk_bytes: raw.stx_blocks * 512,
            links: raw.stx_nlink,
            device: fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
            inode: raw.stx_ino,
            represents: fs::makedev(raw.stx_rdev_major, raw.stx_rdev_minor),
            mount: raw.stx_mnt_id,
            is_mount_point: raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            is_immutable: raw.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND),
            accessed: time(raw.stx_atime),
            modified: time(raw.stx_mtime),
            changed: time(raw.stx_ctime),
            born: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(raw.stx_btime)),
        }
    }
}

impl Timestamp {
    /// Whether a file's time may be this moment or later. Some file systems keep whole seconds only.
    pub fn is_since(self, moment: Self) -> bool {
        self >= moment || (self.nanoseconds == 0 && self.seconds == moment.seconds)
    }

    /// By the precise clock, which no file's time is ahead of.
    pub fn now() -> Self {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        Self { seconds: now.tv_sec, nanoseconds: now.tv_nsec as u32 }
    }
}

pub(super) fn kind_of(raw: fs::FileType) -> FileType {
    match raw {
        fs::FileType::RegularFile => FileType::File,
        fs::FileType::Directory => FileType::Directory,
        fs::FileType::Symlink => FileType::Symlink,
        fs::FileType::Fifo => FileType::Fifo,
        fs::FileType::Socket => FileType::Socket,
        _ => FileType::Device,
    }
}

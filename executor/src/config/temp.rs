//! Which entries of the temporary directories each agent's own runs made.
//!
//! A record is a symbolic link in the state directory, named by a hash of the agent and the entry.
//! Its text gives the entry's inode and birth time, so that a later one of the same name, which
//! someone else made, does not pass for the agent's.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use previewexec_policy::effect::{Write, WriteKind};
use previewexec_policy::{Places, TempOwner};
use previewexec_preview::locked;

use crate::state::Area;

const SECOND: u128 = 1_000_000_000;
/// A hook allows a write before the harness makes it, which it must do within this time.
const PROMISE: u128 = 60 * SECOND;

#[derive(Clone, Debug)]
pub(super) struct TempEntries {
    records: PathBuf,
    /// The first answer for each agent and entry stands for the whole call.
    seen: Arc<Mutex<HashMap<(String, PathBuf), Seen>>>,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    owner: TempOwner,
    birth: Option<Birth>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Birth {
    inode: u64,
    /// Zero where the file system keeps none.
    time: u128,
}

impl Birth {
    fn of(found: &Metadata) -> Self {
        Self { inode: found.ino(), time: found.created().map_or(0, nanoseconds) }
    }
}

impl TempEntries {
    pub fn new(state_dir: &Path) -> Self {
        Self { records: state_dir.join(Area::Temp.name()), seen: Arc::default() }
    }

    pub fn owner(&self, entry: &Path, agent: &str) -> TempOwner {
        let mut seen = locked(&self.seen);
        let look = || match entry.symlink_metadata() {
            Err(reason) if reason.kind() == ErrorKind::NotFound => {
                Seen { owner: TempOwner::Nobody, birth: None }
            }
            Err(_) => Seen { owner: TempOwner::Other, birth: None },
            Ok(found) => {
                let is_own =
                    Record::read(&self.record(entry, agent)).is_some_and(|record| record.describes(&found));
                Seen {
                    owner: if is_own { TempOwner::Agent } else { TempOwner::Other },
                    birth: Some(Birth::of(&found)),
                }
            }
        };
        seen.entry((agent.to_owned(), entry.to_owned())).or_insert_with(look).owner
    }

    /// A record that cannot be written only makes a later write escalate, so failures are let pass.
    pub fn remember<'a>(&self, agent: &str, places: &Places, writes: impl IntoIterator<Item = &'a Write>) {
        let is_entry =
            |write: &&Write| places.temp_entry(&write.path).is_some_and(|entry| entry == write.path);
        let (mut done, mut is_time_to_sweep) = (HashSet::new(), false);
        for write in writes.into_iter().filter(|write| is_entry(write) || write.before.is_none()) {
            let Some(entry) = places.temp_entry(&write.path).filter(|entry| !done.contains(entry)) else {
                continue;
            };
            let seen = locked(&self.seen).get(&(agent.to_owned(), entry.clone())).copied();
            let is_new = match seen {
                Some(seen) => {
                    seen.owner == TempOwner::Nobody || (seen.owner == TempOwner::Agent && entry == write.path)
                }
                None => entry == write.path && write.before.is_none(),
            };
            if !is_new {
                continue;
            }
            let record = self.record(&entry, agent);
            let _ = fs::remove_file(&record);
            if write.kind != WriteKind::Delete {
                let birth = entry.symlink_metadata().ok().map(|found| Birth::of(&found));
                let is_yet_to_come = birth.is_none()
                    || seen.is_some_and(|seen| seen.birth == birth && write.kind == WriteKind::Modify);
                let promised = if is_yet_to_come { nanoseconds(SystemTime::now()) } else { 0 };
                let _ = symlink(Record { birth, promised, entry: entry.clone() }.text(), &record);
                is_time_to_sweep |= (nanoseconds(SystemTime::now()) / 1000).is_multiple_of(256);
            }
            done.insert(entry);
        }
        if is_time_to_sweep {
            self.sweep();
        }
    }

    fn record(&self, entry: &Path, agent: &str) -> PathBuf {
        let hash = blake3::hash(&[agent.as_bytes(), entry.as_os_str().as_bytes()].join(&0));
        self.records.join(&hash.to_hex()[..32])
    }

    /// Drops the records of entries that are gone.
    fn sweep(&self) {
        let now = nanoseconds(SystemTime::now());
        let is_live =
            |record: Record| record.promised + PROMISE > now || record.entry.symlink_metadata().is_ok();
        for path in fs::read_dir(&self.records).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !Record::read(&path).is_some_and(is_live) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

struct Record {
    birth: Option<Birth>,
    /// When a hook allowed a write that had yet to happen, or zero.
    promised: u128,
    entry: PathBuf,
}

impl Record {
    fn text(&self) -> OsString {
        let Birth { inode, time } = self.birth.unwrap_or(Birth { inode: 0, time: 0 });
        let mut text = OsString::from(format!("{inode} {time} {} ", self.promised));
        text.push(&self.entry);
        text
    }

    fn read(path: &Path) -> Option<Self> {
        let text = fs::read_link(path).ok()?;
        let mut fields = text.as_os_str().as_bytes().splitn(4, |byte| *byte == b' ');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u128>().ok();
        let birth = Birth { inode: number()?.try_into().ok()?, time: number()? };
        Some(Self {
            birth: Some(birth),
            promised: number()?,
            entry: std::ffi::OsStr::from_bytes(fields.next()?).into(),
        })
    }

    fn describes(&self, found: &Metadata) -> bool {
        let birth = Birth::of(found);
        // File times lag the clock by up to a tick.
        let promised = self.promised.saturating_sub(SECOND / 10)..self.promised + PROMISE;
        let was_promised = self.promised != 0 && promised.contains(&birth.time);
        self.birth == Some(birth) || (was_promised && found.uid() == rustix::process::geteuid().as_raw())
    }
}

fn nanoseconds(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
}

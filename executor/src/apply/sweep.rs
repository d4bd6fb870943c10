//! Keeps the store within its limits. It only moves things to the trash, which a sandbox's init
//! empties after its caller has the answer.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use previewexec_policy::Limits;
use previewexec_preview::stage::{REPLACED_SUFFIX, TRASH, Timestamp};
use rustix::time::{ClockId, clock_gettime};

use super::format::read_frame;
use super::kept::{EXTENSION, Label};
use super::store::{Locks, Store, move_to_trash};
use crate::state::Area;

/// The undo store holds this many runs at most, however small.
const RUN_LIMIT: usize = 10_000;
/// So many stages are kept at most, besides those that a request waits on.
const KEPT_LIMIT: usize = 1000;
/// One call in this many sweeps. So does the first after a longer pause.
const CALLS_PER_SWEEP: u32 = 512;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How long `approve` can still say why a stage is gone.
const EPITAPH_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// A kept stage that a sweep dropped while its request waited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expired {
    /// The run's.
    pub id: String,
    /// Such as "it was older than the limit `kept_age`".
    pub reason: String,
}

impl Store {
    /// On about one call in 500, and after a large one, moves what is past its limits to the
    /// trash. `stages` is the parent of this call's stage. The caller closes the requests returned.
    pub fn sweep_now_and_then(&self, stages: &Path, limits: Limits) -> Vec<Expired> {
        let stamp = self.state.area(Area::Journal).join("swept");
        let since =
            fs::metadata(&stamp).and_then(|stamp| stamp.modified()).ok().and_then(|at| at.elapsed().ok());
        let is_due =
            since.is_none_or(|since| since > LONGEST_PAUSE || since.subsec_micros() % CALLS_PER_SWEEP == 0);
        let Some(locks) = is_due.then(|| self.locks().ok()).flatten() else { return Vec::new() };
        // What an apply under way has in its stage is known to no record yet.
        let Some(_applying) = locks.try_applying().filter(|_| !self.journal().exists()) else {
            return Vec::new();
        };
        let _ = File::create(stamp);

        let expired = self.sweep_kept(&locks, limits);
        let _ = self.sweep_applied(&locks, stages, limits);
        expired
    }

    /// Has the next call sweep.
    pub(super) fn sweep_soon(&self) {
        let _ = fs::remove_file(self.state.area(Area::Journal).join("swept"));
    }

    fn sweep_kept(&self, locks: &Locks, limits: Limits) -> Vec<Expired> {
        let label_of = |id: &str| read_frame::<Label>(&File::open(self.kept_path(id)).ok()?).ok()?;
        let ids = names_in(&self.state.area(Area::Kept));
        let ids = ids.iter().filter_map(|name| name.strip_suffix(EXTENSION)?.strip_suffix('.'));
        let mut kept: Vec<_> = ids.filter_map(|id| Some((id, label_of(id)?))).collect();
        // Those that somebody waits for have the first claim on the space, and then the latest.
        kept.sort_unstable_by_key(|(_, label)| std::cmp::Reverse((label.is_pending, label.kept)));
        let latest = kept.iter().map(|(_, label)| label.kept).max();

        let (mut expired, mut bytes) = (Vec::new(), 0);
        for (place, (id, mut label)) in kept.into_iter().enumerate() {
            let reason = if label.expired.is_some() {
                if age(label.kept) > limits.kept_age + EPITAPH_AGE {
                    self.forget_kept(id);
                }
                continue;
            } else if age(label.kept) > limits.kept_age {
                "it was older than the limit `kept_age`"
            } else if bytes + label.bytes > limits.kept_size && Some(label.kept) != latest {
                "later stages needed its share of the limit `kept_size`"
            } else if place >= KEPT_LIMIT && !label.is_pending {
                "later stages took its place"
            } else {
                bytes += label.bytes;
                continue;
            };
            if !locks.try_hold(id) || label_of(id).is_none() {
                continue;
            }
            // Its directory is now an orphan.
            self.forget_kept(id);
            if label.is_pending {
                label.expired = Some(reason.to_owned());
                let _ = self.write_kept(id, &label, None);
                expired.push(Expired { id: id.to_owned(), reason: reason.to_owned() });
            }
            if self.records().is_ok_and(|records| records.iter().all(|record| record.id != id)) {
                self.discard(&label.directory);
            }
        }
        expired
    }

    fn sweep_applied(&self, locks: &Locks, stages: &Path, limits: Limits) -> io::Result<()> {
        let records = self.records().map_err(io::Error::other)?;
        let (mut staying, mut evicted, mut bytes) = (HashSet::new(), HashSet::new(), 0);
        for (place, record) in records.iter().enumerate() {
            // However large, the latest run that replaced anything can be undone.
            let is_crowded = bytes > 0 && record.bytes > 0 && bytes + record.bytes > limits.undo_size;
            bytes += record.bytes;
            if place >= RUN_LIMIT || age(record.applied) > limits.undo_age || is_crowded {
                fs::remove_file(self.record_path(record))?;
                evicted.insert(&record.id);
            } else {
                staying.insert(&record.id);
            }
        }

        let uptime = Duration::from_secs(clock_gettime(ClockId::Boottime).tv_sec as u64);
        for parent in HashSet::from([stages, &self.state.area(Area::Stages)]) {
            for id in names_in(parent).iter().filter(|id| *id != TRASH && !staying.contains(id)) {
                let directory = parent.join(id);
                // A power cut can lose the journal, so an orphan from before it may hold old contents.
                let may_be_needed = || {
                    let idle = fs::metadata(&directory).and_then(|found| found.modified()).map(idle_since);
                    idle.is_ok_and(|idle| idle > uptime && idle < limits.undo_age)
                };
                if evicted.contains(id)
                    || (locks.try_hold(id) && !self.kept_path(id).exists() && !may_be_needed())
                {
                    let _ = move_to_trash(&directory, REPLACED_SUFFIX);
                }
            }
        }
        Ok(())
    }
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

fn age(since: Timestamp) -> Duration {
    idle_since(SystemTime::UNIX_EPOCH + Duration::new(since.seconds.max(0) as u64, since.nanoseconds))
}

fn idle_since(moment: SystemTime) -> Duration {
    moment.elapsed().unwrap_or_default()
}

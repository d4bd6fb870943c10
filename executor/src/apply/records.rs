//! The undo records. Each is a finished journal, named so that a sweep need not open it.

use std::fs::{self, File};
use std::path::PathBuf;

use previewexec_preview::stage::files::At;
use previewexec_preview::stage::{PathError, REPLACED_SUFFIX, Timestamp};

use super::format::read_last_frame;
use super::plan::Plan;
use super::store::{Store, move_to_trash};
use crate::state::Area;

/// After this many bytes in one run, the limits are checked at once.
pub const LARGE: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub applied: Timestamp,
    pub id: String,
    pub bytes: u64,
    /// Otherwise it only protects what a broken run replaced.
    pub is_undoable: bool,
}

impl Record {
    fn name(&self) -> String {
        let Self { applied: Timestamp { seconds, nanoseconds }, id, bytes, is_undoable } = self;
        format!("{seconds}.{nanoseconds:09}.{id}.{bytes}.{}", if *is_undoable { "run" } else { "broken" })
    }

    fn parse(name: &str) -> Option<Self> {
        let [seconds, nanoseconds, id, bytes, kind] = name.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let applied = Timestamp { seconds: seconds.parse().ok()?, nanoseconds: nanoseconds.parse().ok()? };
        Some(Self { applied, id: id.to_owned(), bytes: bytes.parse().ok()?, is_undoable: kind == "run" })
    }
}

impl Store {
    /// The latest first.
    pub(super) fn records(&self) -> Result<Vec<Record>, PathError> {
        let area = self.state.area(Area::Undo);
        let mut records = Vec::new();
        for entry in fs::read_dir(&area).at("list", &area)? {
            records.extend(entry.at("list", &area)?.file_name().to_str().and_then(Record::parse));
        }
        records.sort_unstable_by(|a, b| b.cmp(a));
        Ok(records)
    }

    pub(super) fn record_path(&self, record: &Record) -> PathBuf {
        self.state.area(Area::Undo).join(record.name())
    }

    /// `None` if it is damaged, as after a power cut, or gone.
    pub(super) fn read_record(&self, record: &Record) -> Result<Option<Plan>, PathError> {
        let path = self.record_path(record);
        File::open(&path).map_or(Ok(None), |file| read_last_frame(&file)).at("read", &path)
    }

    /// Turns the journal of a run that has landed into its undo record.
    pub(super) fn file_record(&self, plan: &Plan) -> Result<(), PathError> {
        if let Some(undone) = &plan.undoes {
            for record in self.records()?.iter().filter(|record| record.id == *undone) {
                let path = self.record_path(record);
                fs::remove_file(&path).at("remove", &path)?;
            }
            let _ = move_to_trash(&plan.store.with_file_name(undone), REPLACED_SUFFIX);
        }
        self.file_journal(plan, true)
    }

    /// Keeps the store of a run that could not be wholly taken back for as long as any other.
    pub(super) fn preserve_store(&self, plan: &Plan) -> Result<(), PathError> {
        self.file_journal(plan, false)
    }

    fn file_journal(&self, plan: &Plan, is_undoable: bool) -> Result<(), PathError> {
        if plan.bytes > LARGE {
            self.sweep_soon();
        }
        let record =
            Record { applied: Timestamp::now(), id: plan.id.clone(), bytes: plan.bytes, is_undoable };
        let path = self.record_path(&record);
        fs::rename(self.journal(), &path).at("write the undo record", &path)
    }

    /// The caller holds the store's lock and has recovered, so a journal that exists is its own.
    pub(super) fn open_journal(&self) -> Result<File, PathError> {
        let journal = self.journal();
        File::options().append(true).create(true).open(&journal).at("write the journal", &journal)
    }

    pub(super) fn close_journal(&self) -> Result<(), PathError> {
        let journal = self.journal();
        fs::remove_file(&journal).at("remove the journal", &journal)
    }
}

//! The `[limits]` table.

use std::time::Duration;

use serde::Deserialize;

use crate::units::{Count, Size, Time};

const GIB: u64 = 1 << 30;
const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// The `[limits]` table, with its defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes that one run may stage.
    pub stage_size: u64,
    pub processes: u64,
    pub effects: u64,
    pub memory: Option<u64>,
    /// Bytes and age of all the stages that are kept.
    pub kept_size: u64,
    pub kept_age: Duration,
    /// Bytes and age of the undo store.
    pub undo_size: u64,
    pub undo_age: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            stage_size: 64 * GIB,
            processes: 8192,
            effects: 5_000_000,
            memory: None,
            kept_size: 10 * GIB,
            kept_age: WEEK,
            undo_size: 10 * GIB,
            undo_age: WEEK,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitsTable {
    stage_size: Option<Size>,
    processes: Option<Count>,
    effects: Option<Count>,
    memory: Option<Size>,
    kept_size: Option<Size>,
    kept_age: Option<Time>,
    undo_size: Option<Size>,
    undo_age: Option<Time>,
}

impl Limits {
    /// A file that is not trusted can lower a run's limits. It cannot shrink the stores, which hold
    /// other projects' work too.
    pub(crate) fn merge(&mut self, table: &LimitsTable, trusted: bool) {
        let pick = |old: u64, new: u64| if trusted { new } else { new.min(old) };
        self.stage_size = table.stage_size.map_or(self.stage_size, |size| pick(self.stage_size, size.0));
        self.processes = table.processes.map_or(self.processes, |count| pick(self.processes, count.0));
        self.effects = table.effects.map_or(self.effects, |count| pick(self.effects, count.0));
        self.memory = table.memory.map(|size| pick(self.memory.unwrap_or(u64::MAX), size.0)).or(self.memory);
        if trusted {
            self.kept_size = table.kept_size.map_or(self.kept_size, |size| size.0);
            self.kept_age = table.kept_age.map_or(self.kept_age, |age| age.0);
            self.undo_size = table.undo_size.map_or(self.undo_size, |size| size.0);
            self.undo_age = table.undo_age.map_or(self.undo_age, |age| age.0);
        }
    }
}

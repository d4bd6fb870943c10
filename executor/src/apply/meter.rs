//! Tells how far a long apply has come.

use std::time::{Duration, Instant};

const FIRST_REPORT: Duration = Duration::from_millis(500);
const BETWEEN_REPORTS: Duration = Duration::from_millis(100);

/// How far an apply has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Such as "applying".
    pub activity: &'static str,
    /// How many of its items are done.
    pub done: u64,
    /// How many there are.
    pub total: u64,
}

pub(super) struct Meter<'a> {
    report: &'a dyn Fn(Progress),
    progress: Progress,
    next_report: Instant,
}

impl<'a> Meter<'a> {
    pub fn new(report: &'a dyn Fn(Progress)) -> Self {
        let progress = Progress { activity: "", done: 0, total: 0 };
        Self { report, progress, next_report: Instant::now() + FIRST_REPORT }
    }

    pub fn begin(&mut self, activity: &'static str, total: u64) {
        self.progress = Progress { activity, done: 0, total };
    }

    pub fn advance(&mut self, items: u64) {
        self.progress.done = (self.progress.done + items).min(self.progress.total);
        let now = Instant::now();
        if now >= self.next_report {
            self.next_report = now + BETWEEN_REPORTS;
            (self.report)(self.progress);
        }
    }
}

//! Time and size limits, and the gate's tick.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::record::Record;
use super::usage::{Usage, size_of_tree};
use crate::sandbox::Sandbox;
use crate::sandbox::channel::Whom;
use crate::{Control, Ending, Gate, Limit, Limits, Route, Spec};

const PERIOD: Duration = Duration::from_millis(50);
const PERIODS_PER_TICK: u32 = 4;
/// Between asking a command that is out of time to end, and ending it.
const GRACE: Duration = Duration::from_secs(1);
/// A stage limit below this could be passed between two looks at the free space.
const SMALL_STAGE: u64 = 1 << 30;
/// The most that is kept free on the stage's file system. On a small one it is a twentieth.
const RESERVE: u64 = 1 << 30;

/// How long a command runs before the watchdog starts. With no stage to grow, it has work only at each tick.
pub(super) fn delay(spec: &Spec) -> Duration {
    let tick = PERIOD * PERIODS_PER_TICK;
    if spec.route == Route::Fast { spec.timeout.unwrap_or(tick).clamp(PERIOD, tick) } else { PERIOD }
}

pub(super) struct Watchdog {
    pub sandbox: Arc<Sandbox>,
    pub gate: Arc<dyn Gate>,
    pub control: Control,
    pub record: Record,
    pub limits: Limits,
    pub stage: Option<PathBuf>,
    pub deadline: Option<Instant>,
    pub end_when_quiet: Option<Duration>,
}

impl Watchdog {
    /// Returns when the sender is dropped.
    pub(super) fn run(self, stop: &Receiver<()>) {
        let mut growth = self.stage.as_deref().map(Growth::new);
        let usage = Usage(&self.sandbox);
        for period in 0u32.. {
            let is_tick = period % PERIODS_PER_TICK == 0;
            let stage = growth.as_mut().and_then(|growth| growth.passed(&usage, self.limits.stage_bytes));
            if let Some(limit) = stage.or_else(|| is_tick.then(|| self.passed_in_memory(&usage)).flatten()) {
                self.control.cut_short(Ending::PassedLimit(limit));
            }
            if is_tick {
                self.gate.tick(&self.control);
            }
            if self.end_when_quiet.is_some_and(|quiet| self.record.last_new().elapsed() >= quiet) {
                self.control.cut_short(Ending::WentQuiet);
            }
            match self.deadline.and_then(|deadline| Instant::now().checked_duration_since(deadline)) {
                Some(late) if late >= GRACE => self.control.cut_short(Ending::TimedOut),
                Some(_) if !self.control.is_over() => {
                    self.control.give_reason(Ending::TimedOut);
                    self.sandbox.signal(Signal::SIGTERM, Whom::Everyone);
                }
                _ => {}
            }
            if stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn passed_in_memory(&self, usage: &Usage) -> Option<Limit> {
        let processes: Vec<_> = self.sandbox.processes().collect();
        if processes.len() as u64 > self.limits.processes {
            return Some(Limit::Processes);
        }
        if usage.shared_memory_files() > self.limits.stage_bytes {
            return Some(Limit::StageBytes);
        }
        (self.limits.memory_bytes? < usage.memory(&processes)).then_some(Limit::Memory)
    }
}

/// Walking a stage is slow, so that is done only when the free space says that it may be too large.
struct Growth<'a> {
    stage: &'a Path,
    /// Its size and the free space, when it was last walked.
    measured: Option<(u64, u64)>,
}

impl<'a> Growth<'a> {
    fn new(stage: &'a Path) -> Self {
        Self { stage, measured: None }
    }

    fn passed(&mut self, usage: &Usage, most: u64) -> Option<Limit> {
        let space = rustix::fs::statvfs(self.stage).ok()?;
        let (free, reserve) =
            (space.f_bavail * space.f_frsize, RESERVE.min(space.f_blocks * space.f_frsize / 20));
        let at_most = self.measured.map(|(size, was_free)| size + was_free.saturating_sub(free));
        // A disk that was nearly full already is no reason to end a command that writes little.
        let may_fill_disk = |size| free < reserve && size > free;
        if most >= SMALL_STAGE && at_most.is_some_and(|size| size <= most && !may_fill_disk(size)) {
            return None;
        }
        let size = size_of_tree(self.stage) + usage.nameless_files();
        self.measured = Some((size, free));
        if size > most { Some(Limit::StageBytes) } else { may_fill_disk(size).then_some(Limit::FreeSpace) }
    }
}

/// For a command that may have been too quick for the watchdog.
pub(super) fn is_too_large(stage: &Path, limits: &Limits) -> bool {
    limits.stage_bytes < SMALL_STAGE && size_of_tree(stage) > limits.stage_bytes
}

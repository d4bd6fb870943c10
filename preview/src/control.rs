//! A handle on a running command, for other threads.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::sandbox::Sandbox;
use crate::sandbox::channel::Whom;
use crate::stage::Stage;
use crate::{Ending, locked};

/// A sandbox has the host's mounts as they were at its launch.
const SPARE_KEEPS_FOR: Duration = Duration::from_millis(100);

/// Ends or pauses a run. Clones share the run, and one handle can serve several runs in a row.
///
/// Keep it until done with the stages: what each run left behind is cleared up on [`Control::release`], or
/// when the last clone is dropped.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    running: Option<Running>,
    /// Set for good by [`Control::end`].
    is_ended: bool,
    /// Why the current run was cut short.
    cut_short: Option<Ending>,
    finished: Vec<Arc<Sandbox>>,
    has_set_up: bool,
    spare: Option<(Sandbox, Instant)>,
}

#[derive(Debug)]
struct Running {
    sandbox: Arc<Sandbox>,
    stage: Option<Arc<Mutex<Stage>>>,
    pauses: usize,
}

impl Control {
    /// Starts building the first run's sandbox, while the caller works out its [`Spec`](crate::Spec). Only for
    /// a process that ends with its call.
    pub fn get_ready(&self) {
        // The run meets the same failure, and reports it.
        locked(&self.0).spare = Sandbox::launch(true).ok().map(|sandbox| (sandbox, Instant::now()));
    }

    /// Ends the sandboxes that are no longer in use. A thread of a run may hold a clone for a little longer,
    /// and in a process that is about to exit it would never reap them.
    pub fn release(&self) {
        let mut state = locked(&self.0);
        let (finished, spare) = (std::mem::take(&mut state.finished), state.spare.take());
        drop(state);
        finished.iter().for_each(|sandbox| sandbox.release());
        drop(spare);
    }

    /// Whether a run has got far enough to keep its own time limit.
    pub fn has_set_up(&self) -> bool {
        locked(&self.0).has_set_up
    }

    pub(crate) fn note_set_up(&self) {
        locked(&self.0).has_set_up = true;
    }

    pub(crate) fn take_spare(&self) -> Option<Sandbox> {
        let (sandbox, launched) = locked(&self.0).spare.take()?;
        (launched.elapsed() < SPARE_KEEPS_FOR).then_some(sandbox)
    }

    /// Kills the command, which ends as [`Ending::Ended`]. If it has not started yet, it never does.
    pub fn end(&self) {
        locked(&self.0).is_ended = true;
        self.cut_short(Ending::Ended);
    }

    /// Whether no command is running, or it is being ended.
    pub fn is_over(&self) -> bool {
        let state = locked(&self.0);
        state.running.is_none() || state.cut_short.is_some()
    }

    /// Calls `inspect` while every process of the command is stopped, with the stage so far.
    pub fn while_paused<T>(&self, inspect: impl FnOnce(Option<&Stage>) -> T) -> T {
        let stage = locked(&self.0).running.as_mut().and_then(|running| {
            running.pauses += 1;
            running.sandbox.signal(Signal::SIGSTOP, Whom::Everyone);
            running.stage.clone()
        });
        // A copy, since a person may take minutes over it.
        let result = inspect(stage.map(|stage| locked(&stage).clone()).as_ref());
        if let Some(running) = &mut locked(&self.0).running {
            running.pauses = running.pauses.saturating_sub(1);
            if running.pauses == 0 {
                running.sandbox.signal(Signal::SIGCONT, Whom::Everyone);
            }
        }
        result
    }

    pub(crate) fn is_paused(&self) -> bool {
        locked(&self.0).running.as_ref().is_some_and(|running| running.pauses > 0)
    }

    /// Kills the command. The first reason stands.
    pub(crate) fn cut_short(&self, reason: Ending) {
        self.give_reason(reason);
        if let Some(running) = &locked(&self.0).running {
            running.sandbox.kill();
        }
    }

    /// Says how the run ends, whatever the command does from here on.
    pub(crate) fn give_reason(&self, reason: Ending) {
        let mut state = locked(&self.0);
        if state.running.is_some() {
            state.cut_short.get_or_insert(reason);
        }
    }

    pub(crate) fn attach(&self, sandbox: Arc<Sandbox>, stage: Option<Arc<Mutex<Stage>>>) {
        let mut state = locked(&self.0);
        if state.is_ended {
            state.cut_short = Some(Ending::Ended);
            sandbox.kill();
        }
        state.running = Some(Running { sandbox, stage, pauses: 0 });
    }

    /// The run is over. Returns the reason if it was cut short.
    pub(crate) fn detach(&self) -> Option<Ending> {
        let mut state = locked(&self.0);
        let running = state.running.take();
        state.finished.extend(running.map(|running| running.sandbox));
        state.cut_short.take()
    }
}

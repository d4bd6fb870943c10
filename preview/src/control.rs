//! A handle on a running command, for other threads.

use crate::stage::Stage;

/// Ends or pauses a run. Clones share the run.
#[derive(Clone, Debug, Default)]
pub struct Control {}

impl Control {
    /// Kills the command, which ends as [`Ending::Ended`](crate::Ending::Ended). If it has not
    /// started yet, it never does.
    pub fn end(&self) {
        todo!()
    }

    /// Calls `inspect` while every process of the command is stopped, with the stage so far.
    pub fn while_paused<T>(&self, _inspect: impl FnOnce(Option<&Stage>) -> T) -> T {
        todo!()
    }
}

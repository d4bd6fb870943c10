//! What a call returns.

use super::Captured;
use crate::{Error, Report};

/// How a call ended.
#[derive(Debug)]
pub struct Outcome {
    /// What the binary would exit with: the command's own status, or one of [`exit`](crate::exit).
    pub exit_code: u8,
    /// What was not done and what to do next, safe for a terminal. Empty when all was within bounds.
    pub message: String,
    /// Why previewexec could not do its job.
    pub error: Option<Error>,
    /// Empty unless [`Call::capture`](crate::Call::capture) was used.
    pub stdout: Captured,
    /// Empty unless [`Call::capture`](crate::Call::capture) was used.
    pub stderr: Captured,
}

impl Outcome {
    /// The report, with every effect.
    pub fn report(&self) -> Report {
        todo!()
    }

    /// Writes the report as JSON, without holding all of it in memory.
    pub fn write_report(&self, _out: impl std::io::Write) -> std::io::Result<()> {
        todo!()
    }

    pub(crate) fn was_interrupted(&self) -> bool {
        todo!()
    }
}

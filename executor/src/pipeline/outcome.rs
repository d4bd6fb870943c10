//! What a call returns.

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
}

/// A stream's start and end, which is all of it if `omitted` is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Captured {
    /// The first bytes.
    pub head: Vec<u8>,
    /// How many bytes were dropped between the two.
    pub omitted: u64,
    /// The last bytes. Empty if nothing was dropped.
    pub tail: Vec<u8>,
}

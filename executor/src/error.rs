//! The one error type: a cause, the next step, and the exit code.

use std::fmt;

use crate::text;

/// The exit codes that are previewexec's own.
pub mod exit {
    /// All went well.
    pub const SUCCESS: u8 = 0;
    /// Nobody may approve it, somebody refused it, or the lease ended.
    pub const DENIED: u8 = 121;
    /// A request waits.
    pub const ESCALATED: u8 = 122;
    /// Someone else changed the same file meanwhile.
    pub const CONFLICT: u8 = 123;
    /// The time limit ran out.
    pub const TIMEOUT: u8 = 124;
    /// previewexec could not do its job.
    pub const FAILED: u8 = 125;
    /// The program is not executable.
    pub const NOT_EXECUTABLE: u8 = 126;
    /// The program was not found.
    pub const NOT_FOUND: u8 = 127;
}

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was not done, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    cause: String,
    hint: Option<String>,
    exit: u8,
}

impl Error {
    /// previewexec could not do its job. Names in `cause` should have been through [`text`].
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), hint: None, exit: exit::FAILED }
    }

    /// The caller lacks the authority.
    pub fn refused(cause: impl Into<String>) -> Self {
        Self::new(cause).with_exit(exit::DENIED)
    }

    /// Adds the next step.
    #[must_use]
    pub fn hint(mut self, next_step: impl Into<String>) -> Self {
        self.hint = Some(next_step.into());
        self
    }

    /// Replaces the exit code.
    #[must_use]
    pub fn with_exit(mut self, code: u8) -> Self {
        self.exit = code;
        self
    }

    /// What went wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn next_step(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// One of [`exit`].
    pub fn exit_code(&self) -> u8 {
        self.exit
    }
}

/// The cause, then the hint on a line of its own. Safe for a terminal.
impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(text::block(&self.cause).trim_end())?;
        match &self.hint {
            Some(hint) => write!(out, "\n  hint: {}", text::block(hint).trim_end()),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Names the step that failed: `fs::read(path).or_cannot(|| format!("read {}", text::path(path)))`.
pub trait OrCannot<T> {
    /// The error reads "cannot STEP: REASON".
    fn or_cannot<S: fmt::Display>(self, step: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: fmt::Display> OrCannot<T> for Result<T, E> {
    fn or_cannot<S: fmt::Display>(self, step: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|reason| Error::new(format!("cannot {}: {reason}", step())))
    }
}

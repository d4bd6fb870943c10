//! What a call returns.

use std::io::{self, Write};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde::{Serialize, Serializer};

use super::Captured;
use super::conclusion::Conclusion;
use super::findings::Findings;
use crate::report::{Disposition, Effect, Request};
use crate::{Error, Report, text};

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
    /// The directory that the stage was made in.
    pub(crate) stage_place: Option<PathBuf>,
    pub(super) summary: Report,
    pub(super) findings: Option<Findings>,
}

impl Outcome {
    /// For a call that failed before its caller was established.
    pub(super) fn of_error(mut summary: Report, error: Error) -> Self {
        summary.outcome = Conclusion::Failed(error.clone()).disposition();
        summary.error = Some((&error).into());
        Self {
            exit_code: error.exit_code(),
            message: format!("previewexec: {error}\n"),
            error: Some(error),
            stdout: Captured::default(),
            stderr: Captured::default(),
            stage_place: None,
            summary,
            findings: None,
        }
    }

    /// What came of the call. The exit code alone cannot tell, since a command may exit with any.
    pub fn disposition(&self) -> Disposition {
        self.summary.outcome
    }

    /// The request that the call opened.
    pub fn request(&self) -> Option<&Request> {
        self.summary.request.as_ref()
    }

    /// The report without its effects.
    pub fn summary(&self) -> &Report {
        &self.summary
    }

    /// The effects, each made on demand.
    pub fn effects(&self) -> impl Iterator<Item = Effect> {
        self.findings.iter().flat_map(Findings::effects)
    }

    /// The report, with every effect.
    pub fn report(&self) -> Report {
        Report { effects: self.effects().collect(), ..self.summary.clone() }
    }

    /// Writes the report as JSON, without holding all of it in memory.
    pub fn write_report(&self, out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Streamed<'a> {
            #[serde(flatten)]
            summary: serde_json::Map<String, serde_json::Value>,
            #[serde(serialize_with = "each_effect")]
            effects: &'a Outcome,
        }
        fn each_effect<S: Serializer>(outcome: &&Outcome, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(outcome.effects())
        }
        let mut summary: serde_json::Map<_, _> =
            serde_json::from_value(serde_json::to_value(&self.summary)?)?;
        summary.shift_remove("effects");
        text::write_json(out, &Streamed { summary, effects: self })
    }

    pub(crate) fn was_interrupted(&self) -> bool {
        let interrupt = Signal::SIGINT as i32;
        self.summary.signal == Some(interrupt) && self.summary.exit == Some(self.exit_code)
    }
}

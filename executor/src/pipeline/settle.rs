//! What follows a run: the check, then apply, keep or drop, and the receipt.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::signal::{SigSet, Signal};
use previewexec_policy::Decision;
use previewexec_policy::effect::Effect;
use previewexec_preview::stage::empty_trash;
use previewexec_preview::{Distortion, Ending, Exit, Limit};

use super::conclusion::Conclusion;
use super::findings::{Findings, Tally};
use super::job::Job;
use super::message::Message;
use super::sandbox::Finished;
use super::{Captured, Outcome};
use crate::apply::Landing;
use crate::fleet::Case;
use crate::report::{self, Disposition};
use crate::requests::{self, Lander};
use crate::state::Area;
use crate::{Error, Report, Result, exit, text};

/// A call in progress.
pub(super) struct Run {
    pub job: Arc<Job>,
    /// Without its effects, which are in `findings`.
    pub report: Report,
    pub findings: Findings,
    pub is_dry: bool,
    /// The live run has begun, so what it was allowed to write is on the real files.
    pub wrote_at_once: bool,
    /// The stage's directory, until it is applied, kept or dropped.
    stage: Option<PathBuf>,
    /// The directory that the stage was made in.
    stage_place: Option<PathBuf>,
    /// The stage is kept for `show`.
    is_kept: bool,
    tally: Option<Tally>,
}

impl Run {
    pub fn new(job: Job, report: Report) -> Self {
        Self {
            findings: Findings::new(job.permissions()),
            job: Arc::new(job),
            report,
            is_dry: false,
            wrote_at_once: false,
            stage: None,
            stage_place: None,
            is_kept: false,
            tally: None,
        }
    }

    /// Gathers what the run did. Fails unless the command came to its own end.
    pub fn take_in(&mut self, finished: Finished) -> Result<(), Conclusion> {
        let Finished { observed, stopped, .. } = finished;
        self.findings.permissions = self.job.permissions();
        self.findings.attempts = observed.attempts;
        self.note(&observed.distortions);
        if let Ending::Exited(status) = observed.ending {
            self.report.ended = observed.ended.iter().map(|process| process.command.clone()).collect();
            let (code, signal) = match status {
                Exit::Code(code) => (code, None),
                Exit::Signal(signal) => (128 + signal, Some(signal)),
            };
            if stopped.is_none() {
                (self.report.exit, self.report.signal) = (u8::try_from(code).ok(), signal);
            }
        }
        if let Some(stage) = observed.stage {
            self.stage_place = stage.directory.parent().map(Into::into);
            self.stage = Some(stage.directory.clone());
            if !matches!(observed.ending, Ending::PassedLimit(_)) && !self.job.cancel.is_cancelled() {
                let exited = matches!(observed.ending, Ending::Exited(Exit::Code(_)));
                self.findings.scan(&stage, !exited || !observed.ended.is_empty())?;
                let found = self.findings.changes.as_ref().map(|changes| changes.distortions().to_vec());
                self.note(&found.unwrap_or_default());
                if self.findings.changes.iter().any(|changes| !self.lander().dropped(changes).is_empty()) {
                    let detail = "Python's bytecode outside the write scope is left out; it is compiled again on import";
                    self.note(&[Distortion::new("bytecode-dropped", detail)]);
                }
            }
        }
        match (observed.ending, stopped) {
            (Ending::TimedOut, _) => Err(Conclusion::TimedOut),
            (_, Some(why)) => Err(why),
            (Ending::Exited(_) | Ending::WentQuiet, _) => Ok(()),
            (Ending::NotStarted(_), _) if self.findings.tally().verdict == Decision::Deny => Ok(()),
            (Ending::NotStarted(reason), _) => Err(not_started(&self.report.command[0], &reason).into()),
            (Ending::PassedLimit(limit), _) => {
                self.free_space();
                Err(self.passed(limit).into())
            }
            (Ending::Ended | Ending::NeedsStage(_), _) => Err(Conclusion::cancelled()),
        }
    }

    fn note(&mut self, distortions: &[Distortion]) {
        let spell = |found: &Distortion| report::Distortion {
            cause: found.cause.clone(),
            detail: found.detail.clone(),
        };
        self.report.distortions.extend(distortions.iter().map(spell));
    }

    fn passed(&self, limit: Limit) -> Error {
        let limits = self.job.context.config.policy.limits();
        let (key, bound) = match limit {
            Limit::StageBytes => ("stage_size", format!("{} bytes of changes", limits.stage_size)),
            Limit::Processes => ("processes", format!("{} processes", limits.processes)),
            Limit::Effects => ("effects", format!("{} effects", limits.effects)),
            Limit::Memory => ("memory", format!("{} bytes of memory", limits.memory.unwrap_or_default())),
            Limit::FreeSpace => {
                return Error::new("the command was ended, as the disk that holds its stage is nearly full")
                    .hint("free some space there, or have the command write less");
            }
        };
        Error::new(format!("the command was ended, as it passed the limit of {bound}")).hint(format!(
            "do the work in smaller steps, or have a person raise `{key}` under [limits] in the policy"
        ))
    }

    /// Checks a command that has come to its end, and acts on the verdict.
    pub fn settle(&mut self) -> Result<Conclusion, Conclusion> {
        let mut tally = self.findings.tally();
        let (verdict, stage_suffices) = (tally.verdict, tally.stage_suffices);
        let escalated = std::mem::take(&mut tally.escalated);
        self.tally = Some(tally);
        if !self.wrote_at_once {
            self.job.fleet.require_live()?;
            if self.job.cancel.is_cancelled() {
                return Err(Conclusion::cancelled());
            }
        }
        match verdict {
            Decision::Allow => self.apply(),
            Decision::Escalate => self.escalate(escalated, stage_suffices),
            Decision::Deny => Ok(Conclusion::Denied),
        }
    }

    fn lander(&self) -> Lander<'_> {
        let (context, permissions) = (&self.job.context, &self.findings.permissions);
        Lander { context, permissions, shows_progress: self.job.is_wrapper }
    }

    fn apply(&mut self) -> Result<Conclusion, Conclusion> {
        let landing = match (&self.findings.changes, self.job.claim.read().as_deref()) {
            (Some(changes), Ok(Some(claim))) => {
                self.defer_signals();
                self.lander().land(claim, changes)?
            }
            _ => return Ok(Conclusion::Applied),
        };
        Ok(self.conclude(landing))
    }

    /// The journal would take an interrupted apply back, and the command's work with it.
    fn defer_signals(&self) {
        if self.job.is_wrapper {
            let _ = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block();
        }
    }

    fn conclude(&mut self, landing: Landing) -> Conclusion {
        match landing {
            Landing::Conflicts(conflicts) => Conclusion::Conflict(conflicts),
            Landing::Applied { distortions } => {
                self.note(&distortions);
                (self.stage, self.is_kept) = (None, false);
                Conclusion::Applied
            }
        }
    }

    fn escalate(&mut self, effects: Vec<Effect>, stage_suffices: bool) -> Result<Conclusion, Conclusion> {
        let digest = self.keep_stage(stage_suffices)?.filter(|_| stage_suffices);
        let case = self.job.open_request(&effects, digest.clone())?;
        drop(effects);
        self.report.request = Some(request_of(&case));
        if self.job.may_linger() {
            self.report.outcome = Disposition::Pending;
            self.leave_receipt();
        }
        let case = self.job.await_approval(case, &|| Message::of(self).question(), &|| false)?;
        let Some(digest) = digest else { return Ok(Conclusion::Granted(case)) };
        // Whoever approved from elsewhere has applied the stage, or is doing so and holds it.
        let Some(kept) = self.job.store.kept(&self.job.id)? else { return Ok(Conclusion::Applied) };
        let exclusions = case.decision.map(|decision| decision.exclusions).unwrap_or_default();
        self.defer_signals();
        let landing = self.lander().land_kept(kept, &digest, &exclusions)?;
        Ok(self.conclude(landing))
    }

    /// Returns the stage's digest, or `None` if there is nothing to keep.
    fn keep_stage(&mut self, pending: bool) -> Result<Option<String>> {
        let has_writes = self.tally().staged_writes > 0;
        let Some(changes) = self.findings.changes.as_ref().filter(|_| has_writes && self.stage.is_some())
        else {
            return Ok(None);
        };
        let Some(claim) = self.job.take_claim() else { return Ok(None) };
        let digest = claim.keep(changes, pending)?;
        (self.stage, self.is_kept) = (None, true);
        requests::keep_effects(&self.job.context.state, &self.job.id, self.findings.effects())?;
        Ok(Some(digest))
    }

    pub fn drop_stage(&mut self) {
        if let Some(directory) = self.stage.take() {
            self.job.store.discard(&directory);
        }
        self.job.take_claim();
    }

    /// A sandbox that was killed empties no trash, and the next call may need the room to start at all.
    fn free_space(&mut self) {
        self.drop_stage();
        if let Some(Ok(place)) = self.stage_place.as_ref().map(File::open) {
            empty_trash(place.as_fd());
        }
    }

    pub fn is_kept(&self) -> bool {
        self.is_kept
    }

    fn tally(&mut self) -> &Tally {
        self.tally.get_or_insert_with(|| self.findings.tally())
    }

    fn leave_receipt(&mut self) {
        let tally = self.tally();
        let (verdict, effects, omitted) = (tally.verdict, tally.notable.clone(), tally.omitted);
        self.report.verdict = match self.report.outcome {
            Disposition::Denied => Decision::Deny,
            Disposition::Pending => Decision::Escalate,
            _ => verdict,
        };
        let receipt = Report { effects, ..self.report.clone() };
        if let Err(error) = self.job.fleet.record(&receipt, omitted, self.job.started.elapsed()) {
            self.job.notice(&format!("this call left no receipt: {error}"));
        }
    }

    /// Keeps or drops what is left of the stage, records the call, and words its result.
    pub fn finish(mut self, mut conclusion: Conclusion) -> Outcome {
        // Running it again could only be denied, so nobody need be troubled.
        if let Conclusion::Pending(case) = &conclusion
            && self.tally().verdict == Decision::Deny
        {
            let _ = self.job.fleet.withdraw(&case.request.id, "the run also did what the policy denies");
            conclusion = Conclusion::Denied;
        }
        let tidied = match &conclusion {
            Conclusion::Pending(_) | Conclusion::Conflict(_) | Conclusion::TimedOut => {
                self.keep_stage(false).map(drop)
            }
            Conclusion::Refused(_) | Conclusion::Granted(_) if std::mem::take(&mut self.is_kept) => {
                self.job.store.kept(&self.job.id).map(|kept| kept.map_or((), |kept| kept.discard()))
            }
            _ => Ok(()),
        };
        tidied.unwrap_or_else(|error| self.job.notice(&error.to_string()));
        self.drop_stage();
        self.remember_live_writes();
        self.describe(&conclusion);
        self.leave_receipt();
        self.sweep();

        let by_verdict = match self.report.verdict {
            Decision::Escalate if self.is_dry => exit::ESCALATED,
            Decision::Deny => exit::DENIED,
            _ => self.report.exit.unwrap_or(exit::SUCCESS),
        };
        Outcome {
            exit_code: conclusion.exit_code().unwrap_or(by_verdict),
            message: self.job.take_notices() + &Message::of(&self).conclusion(&conclusion),
            error: if let Conclusion::Failed(error) = conclusion { Some(error) } else { None },
            stdout: Captured::default(),
            stderr: Captured::default(),
            stage_place: self.stage_place,
            summary: self.report,
            findings: Some(self.findings),
        }
    }

    fn describe(&mut self, conclusion: &Conclusion) {
        self.report.outcome = conclusion.disposition();
        match conclusion {
            Conclusion::Pending(case) | Conclusion::Granted(case) | Conclusion::Refused(case) => {
                self.report.request = Some(request_of(case));
            }
            Conclusion::Conflict(conflicts) => {
                self.report.conflicts =
                    conflicts.iter().map(|conflict| text::unicode(&conflict.path)).collect();
            }
            Conclusion::Failed(error) => self.report.error = Some(error.into()),
            _ => {}
        }
    }

    fn remember_live_writes(&self) {
        let made = self.findings.attempts.iter().filter(|attempt| self.wrote_at_once && !attempt.refused);
        let writes = made.filter_map(|attempt| match &attempt.effect {
            Effect::Write(write) => Some(write),
            _ => None,
        });
        self.job.context.config.remember_temp_entries(self.job.fleet.agent(), writes);
    }

    fn sweep(&self) {
        let place = self.stage_place.clone().unwrap_or_else(|| self.job.context.state.area(Area::Stages));
        for expired in self.job.store.sweep_now_and_then(&place, self.job.context.config.policy.limits()) {
            requests::close_expired(&self.job.fleet, &expired);
            self.job.notice(&format!("the stage of request {} was dropped: {}", expired.id, expired.reason));
        }
    }
}

fn request_of(case: &Case) -> report::Request {
    report::Request { id: case.request.id.clone(), approver: case.request.approver.clone() }
}

fn not_started(program: &str, reason: &io::Error) -> Error {
    let name = text::clip(text::word(program), 200);
    if reason.kind() != ErrorKind::NotFound {
        return Error::new(format!("cannot execute {name}: {reason}"))
            .hint("it must be a program, or a script with a #! line, that you may execute")
            .with_exit(exit::NOT_EXECUTABLE);
    }
    let hint = if program.contains(' ') {
        "to run a shell line, use -c in place of --"
    } else {
        "check its spelling, PATH and, for a script, its #! line"
    };
    Error::new(format!("{name}: command not found")).hint(hint).with_exit(exit::NOT_FOUND)
}

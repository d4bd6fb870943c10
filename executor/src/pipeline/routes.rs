//! Takes a call along its route: fast, preview, dry run or live.

use std::io::{self, stdin};
use std::os::fd::AsFd;
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use previewexec_policy::Decision;
use previewexec_preview::Ending;

use super::capture::Capture;
use super::conclusion::Conclusion;
use super::findings::Findings;
use super::input::Input;
use super::job::Job;
use super::program::Reach;
use super::sandbox::{Finished, Pass, Sandbox, null_device};
use super::settle::Run;
use super::{Call, Outcome, stuck};
use crate::context::is_inside_sandbox;
use crate::error::OrCannot;
use crate::report::Route;
use crate::{Context, Error, Report, Result, text};

pub(super) fn run(call: Call) -> Outcome {
    let control = call.cancel.control().clone();
    let outcome = carry_out(call);
    control.release();
    outcome
}

fn carry_out(mut call: Call) -> Outcome {
    let started = Instant::now();
    if call.is_wrapper && !is_inside_sandbox() {
        call.cancel.control().get_ready();
    }
    let agent = call.options.agent.as_deref().unwrap_or(previewexec_policy::MAIN_AGENT);
    let mut report = Report::new(agent, &call.program.argv(None));
    let prepared = prepare(&mut call, &mut report, started);
    let (job, captures) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return Outcome::of_error(report, error),
    };
    let sandbox = Sandbox::new(&job, &mut call);
    report.withheld = sandbox.withheld.iter().map(text::unicode).collect();
    let mut run = Run::new(job, report);
    let conclusion = run.follow_route(&call, &sandbox).unwrap_or_else(|early| early);
    drop(sandbox);
    let [stdout, stderr] = captures.map(|capture| capture.map(Capture::finish).unwrap_or_default());
    Outcome { stdout, stderr, ..run.finish(conclusion) }
}

fn prepare(call: &mut Call, report: &mut Report, started: Instant) -> Result<(Job, [Option<Capture>; 2])> {
    call.program.validate()?;
    if let Some(limit) = call.timeout.filter(|_| call.is_wrapper) {
        stuck::exit_unless_set_up_within(limit, call.cancel.control().clone())
            .or_cannot(|| "keep the time limit")?;
    }
    let context = call.context.take().map_or_else(|| Context::open(&call.options), |open| Ok(*open))?;
    report.workspace = Some(text::unicode(context.workspace()));
    report.command = call.program.argv(context.var("PATH")).iter().map(text::unicode).collect();
    let job = Job::new(call, context, report, started)?;
    job.fleet.agent().clone_into(&mut report.agent);
    job.context.recovered.iter().for_each(|message| job.notice(message));
    Ok((job, capture(call).or_cannot(|| "capture the command's output")?))
}

fn capture(call: &mut Call) -> io::Result<[Option<Capture>; 2]> {
    let mut captures = [None, None];
    let Some(limit) = call.capture else { return Ok(captures) };
    let [input, outputs @ ..] = &mut call.stdio;
    if input.is_none() {
        *input = Some(null_device()?);
    }
    for (capture, output) in captures.iter_mut().zip(outputs).filter(|(_, output)| output.is_none()) {
        let (reader, pipe) = Capture::start(limit)?;
        (*capture, *output) = (Some(reader), Some(pipe));
    }
    Ok(captures)
}

impl Run {
    /// An `Err` is only a conclusion that was reached early.
    fn follow_route(&mut self, call: &Call, sandbox: &Sandbox) -> Result<Conclusion, Conclusion> {
        self.job.fleet.require_standing()?;
        let permissions = self.job.permissions();
        let is_live = call.live || call.program.runs_live(&permissions);
        self.is_dry = call.dry_run;
        self.report.route = if is_live { Route::Live } else { Route::Preview };
        self.findings.tripped = call.program.tripwires(&self.job.context, &permissions);
        self.clear_tripwires()?;

        let pass = match (call.dry_run, is_live) {
            (true, false) => Pass::DryRun,
            (true, true) => Pass::LiveDryRun,
            (false, false) => Pass::Preview,
            (false, true) => {
                self.rehearse(sandbox)?;
                Pass::Live
            }
        };
        // The fast route sees no reads, and the receipt has to name the inherited ones.
        let reach = (pass == Pass::Preview).then(|| call.program.fast_reach(&self.job.context, &permissions));
        let finished = match reach.flatten().filter(|_| !permissions.inherits_hidden_reads()) {
            Some(reach) => self.try_fast_route(call, sandbox, reach)?,
            None => self.run_once(sandbox, pass)?,
        };
        self.take_in(finished)?;
        if call.dry_run { Ok(Conclusion::Previewed) } else { self.settle() }
    }

    /// A line with a denied command never starts, and one with a protected command starts only with leave.
    fn clear_tripwires(&mut self) -> Result<(), Conclusion> {
        let tripped = &self.findings.tripped;
        match tripped.iter().map(|(_, ruling)| ruling.decision).max() {
            Some(Decision::Deny) if self.is_dry => Err(Conclusion::Previewed),
            Some(Decision::Deny) => Err(Conclusion::Denied),
            Some(_) if !self.is_dry => {
                let commands: Vec<_> = tripped.iter().map(|(effect, _)| effect.clone()).collect();
                self.job.obtain(&commands, &|| false)?;
                self.findings.tripped.clear();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn run_once(&mut self, sandbox: &Sandbox, pass: Pass) -> Result<Finished> {
        let job: &Arc<Job> = &self.job;
        if !matches!(pass, Pass::Fast(_) | Pass::Live) {
            let claim = job.store.claim(&job.id)?;
            let own_git_directory = job.context.workspace().join(".git");
            for directory in job.context.config.places().git_dirs.iter().chain([&own_git_directory]) {
                claim.note_read(&directory.join("index"));
                claim.note_read(&directory.join("packed-refs"));
            }
            *job.claim.write().unwrap_or_else(PoisonError::into_inner) = Some(claim);
        }
        let finished = sandbox.run(job, pass)?;
        self.wrote_at_once = pass == Pass::Live;
        Ok(finished)
    }

    /// A wrong guess has changed nothing, so the command is previewed after all.
    fn try_fast_route(&mut self, call: &Call, sandbox: &Sandbox, reach: Reach) -> Result<Finished> {
        let inherited = stdin();
        let stream = sandbox.stdio[0].as_ref().map_or_else(|| inherited.as_fd(), AsFd::as_fd);
        let input = Input::of(stream);
        if input == Input::Waiting {
            return self.run_once(sandbox, Pass::Preview);
        }
        self.report.route = Route::Fast;
        let finished = self.run_once(sandbox, Pass::Fast(reach))?;
        let (Ending::NeedsStage(path), None) = (&finished.observed.ending, &finished.stopped) else {
            return Ok(finished);
        };
        let surprise =
            format!("the command looked read-only, but went to write {}", self.job.context.display(path));
        if finished.used_network {
            return Err(Error::new(format!("{surprise}; it had used the network, so it was not run again"))
                .hint("put `: &&` before it in a shell line, so that it is previewed from the start"));
        }
        if !input.rewind(stream) && !call.program.ignores_input() {
            return Err(Error::new(format!(
                "{surprise}; it may have read some of its input, so it was not run again"
            ))
            .hint("run it again with its input from a file, or from /dev/null"));
        }
        self.job.notice(&format!("{surprise}; running it again in a preview, so output may repeat"));
        self.report.route = Route::Preview;
        self.run_once(sandbox, Pass::Preview)
    }

    /// The first of the two runs. Its stage is never applied, so a request asks for a grant.
    fn rehearse(&mut self, sandbox: &Sandbox) -> Result<(), Conclusion> {
        let finished = self.run_once(sandbox, Pass::Rehearsal)?;
        self.take_in(finished)?;
        (self.report.exit, self.report.signal) = (None, None);
        self.report.ended.clear();
        let tally = self.findings.tally();
        match tally.verdict {
            Decision::Allow => {}
            Decision::Escalate => self.job.obtain(&tally.escalated, &|| false)?,
            Decision::Deny => return Err(Conclusion::Denied),
        }
        self.drop_stage();
        self.report.distortions.clear();
        self.findings = Findings::new(self.job.permissions());
        Ok(())
    }
}

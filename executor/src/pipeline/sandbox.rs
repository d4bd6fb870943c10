//! Turns a call and its permissions into one sandboxed run.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use previewexec_preview::net::{Proxies, Settings};
use previewexec_preview::{Cover, CoverKind, Observed, Route, SetupError, Spec, Step};

use super::Call;
use super::conclusion::Conclusion;
use super::gate::Gatekeeper;
use super::job::Job;
use super::program::{Program, Reach};
use super::stage_places::StagePlaces;
use crate::context::LEASE_VARIABLE;
use crate::error::OrCannot;
use crate::{Error, Result, config, doctor};

/// A live command's preview is over once it has touched nothing new for this long.
const QUIET: Duration = Duration::from_secs(2);

/// One way of running the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    Fast(Reach),
    Preview,
    DryRun,
    /// The dry run of a command that may never end.
    LiveDryRun,
    /// The silent first run of the two-run form.
    Rehearsal,
    Live,
}

impl Pass {
    fn route(self) -> Route {
        match self {
            Self::Fast(_) => Route::Fast,
            Self::Live => Route::Live,
            Self::Preview | Self::DryRun | Self::LiveDryRun | Self::Rehearsal => Route::Preview,
        }
    }

    fn is_offline(self) -> bool {
        matches!(self, Self::DryRun | Self::LiveDryRun | Self::Rehearsal)
    }
}

/// A run that has ended.
pub(super) struct Finished {
    pub observed: Observed,
    /// Why the gate ended it.
    pub stopped: Option<Conclusion>,
    pub used_network: bool,
}

/// What all runs of one call have in common.
pub(super) struct Sandbox {
    argv: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    proxies: Proxies,
    pub stdio: [Option<OwnedFd>; 3],
    pub withheld: Vec<OsString>,
}

impl Sandbox {
    /// Takes the call's standard streams.
    pub fn new(job: &Job, call: &mut Call) -> Self {
        let mut env = job.context.env.clone();
        env.retain(|(name, _)| name != LEASE_VARIABLE);
        let proxies = Proxies::take_from(&mut env);
        let config::Environment { passed, withheld } = config::environment(&job.permissions(), &env);
        let script = call.script.take().map(Program::Line);
        let argv = script.as_ref().unwrap_or(&call.program).argv(job.context.var("PATH"));
        Self { argv, env: passed, proxies, stdio: std::mem::take(&mut call.stdio), withheld }
    }

    pub fn run(&self, job: &Arc<Job>, pass: Pass) -> Result<Finished> {
        let mut places = StagePlaces::find(&job.context);
        let mut first_failure = None;
        loop {
            let gate = Arc::new(Gatekeeper::new(job, pass.is_offline(), places.clone()));
            let result =
                previewexec_preview::run(self.spec(job, pass, &places)?, gate.clone(), job.cancel.control());
            let stopped = gate.close();
            match result {
                Ok(observed) => return Ok(Finished { observed, stopped, used_network: gate.has_left() }),
                Err(failure) if matches!(failure.step, Step::Stage | Step::Overlay) => {
                    let first = first_failure.take().unwrap_or(failure);
                    if !places.add_one() {
                        return Err(setup_failed(&first));
                    }
                    first_failure = Some(first);
                }
                Err(failure) => return Err(setup_failed(&failure)),
            }
        }
    }

    fn spec(&self, job: &Job, pass: Pass, places: &StagePlaces) -> Result<Spec> {
        let config::Confinement { mut covers, guard_reads, devices, limits } =
            config::confinement(&job.permissions());
        let state = job.context.state.root();
        let elsewhere = places
            .existing()
            .iter()
            .map(AsRef::as_ref)
            .filter(|place: &&std::path::Path| !place.starts_with(state));
        for private in elsewhere.chain([state]) {
            covers.retain(|cover| cover.path != private);
            covers.push(Cover { path: private.to_owned(), kind: CoverKind::Hide });
        }
        let mut env = self.env.clone();
        if pass.route() == Route::Fast {
            // Otherwise `git status` refreshes the index, which is a write.
            env.retain(|(name, _)| name != "GIT_OPTIONAL_LOCKS");
            env.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        }
        let is_rehearsal = pass == Pass::Rehearsal;
        Ok(Spec {
            argv: self.argv.clone(),
            env,
            cwd: job.context.cwd.clone(),
            workspace: job.context.workspace().to_owned(),
            stdio: self.streams(is_rehearsal).or_cannot(|| "pass on the standard streams")?,
            transparent: job.is_wrapper && !is_rehearsal,
            route: pass.route(),
            stage_candidates: places.existing().iter().map(|place| place.join(&job.id)).collect(),
            covers,
            // Neither has an overlay between it and what the host does to a hidden path meanwhile.
            guard_reads: guard_reads || matches!(pass, Pass::Live | Pass::Fast(Reach::Anywhere)),
            devices,
            network: Settings { publish: pass == Pass::Live, proxies: self.proxies.clone() },
            limits,
            timeout: job.time_left(),
            end_when_quiet: matches!(pass, Pass::Rehearsal | Pass::LiveDryRun).then_some(QUIET),
        })
    }

    fn streams(&self, silent: bool) -> io::Result<[Option<OwnedFd>; 3]> {
        let mut streams = [None, None, None];
        for (stream, given) in streams.iter_mut().zip(&self.stdio) {
            *stream = match given {
                _ if silent => Some(null_device()?),
                Some(given) => Some(given.try_clone()?),
                None => None,
            };
        }
        Ok(streams)
    }
}

pub(super) fn null_device() -> io::Result<OwnedFd> {
    File::options().read(true).write(true).open("/dev/null").map(Into::into)
}

fn setup_failed(failure: &SetupError) -> Error {
    let fate =
        if failure.step == Step::Supervise { "the command was ended" } else { "the command did not run" };
    Error::new(format!("{fate}: {failure}")).hint(doctor::remedy_for(failure))
}

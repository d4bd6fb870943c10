//! Tests this host, and names the remedy when the sandbox cannot be built.

mod host;
mod remedy;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

pub(crate) use remedy::{DEAD_MOUNT, remedy_for};

use crate::cli::{self, Console};
use crate::error::OrCannot;
use crate::report::Failure;
use crate::{Call, Error, Options, Outcome, Result, exit, text};

/// Test this host with a trial preview, and name the remedy if it fails
#[derive(clap::Args)]
pub(crate) struct Doctor {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Give the trial up after this long
    #[arg(long, value_name = "DUR", default_value = "20s", value_parser = cli::duration)]
    timeout: Duration,
    /// Print the AppArmor profile that Ubuntu 24.04 needs, and test nothing
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
}

#[derive(Serialize)]
struct Findings {
    ready: bool,
    version: &'static str,
    kernel: String,
    landlock_abi: Option<u32>,
    workspace: Option<String>,
    /// The directory in which stages are made.
    stage: Option<String>,
    trial_ms: u128,
    error: Option<Failure>,
}

/// Writes where it can, so that the overlay is tried on the file system that calls will use.
const TRIAL: &str = "if [ -w . ]; then : > .previewexec-doctor && [ -f .previewexec-doctor ]; fi";

pub(crate) fn doctor(options: Options, arguments: Doctor, console: &mut Console) -> Result<u8> {
    if arguments.apparmor_profile {
        console.print(include_str!("previewexec.apparmor").trim_end())?;
        return Ok(exit::SUCCESS);
    }
    let started = Instant::now();
    let trial = try_for(arguments.timeout, options);
    let failure = trial.as_ref().map_or_else(|error| Some(error.clone()), failure);
    let trial = trial.ok();
    let findings = Findings {
        ready: failure.is_none(),
        version: env!("CARGO_PKG_VERSION"),
        trial_ms: started.elapsed().as_millis(),
        kernel: host::Host::current().release,
        landlock_abi: previewexec_preview::landlock_abi().ok(),
        workspace: trial.as_ref().and_then(|trial| trial.summary().workspace.clone()),
        stage: trial.and_then(|trial| trial.stage_place).map(text::unicode),
        error: failure.as_ref().map(Into::into),
    };
    if arguments.json {
        console.json(&findings)?;
    } else {
        findings.print(console)?;
    }
    failure.map_or(Ok(exit::SUCCESS), Err)
}

/// On a thread of its own, since nothing but the process's end interrupts a look at a dead mount.
fn try_for(patience: Duration, options: Options) -> Result<Outcome> {
    let trial = Call::argv(["/bin/sh", "-c", TRIAL]).options(options).dry_run(true).capture(4096);
    let (sender, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(trial.run()))).or_cannot(|| "start the trial")?;
    outcome
        .recv_timeout(patience)
        .map_err(|_| Error::new(format!("the trial did not finish within {patience:?}")).hint(DEAD_MOUNT))
}

/// The verdict does not matter: the caller need not be allowed to write here.
fn failure(trial: &Outcome) -> Option<Error> {
    trial.error.clone().or_else(|| {
        (trial.summary().exit != Some(0)).then(|| {
            let said = format!("{}{}", text::block(&trial.stderr.head), trial.message);
            Error::new(format!("the sandbox was built, but the trial write in it failed:\n{said}"))
                .hint("try another directory; if a plain shell can write in this one, report it as a bug")
        })
    })
}

impl Findings {
    fn print(&self, console: &mut Console) -> Result<()> {
        let rows = [
            ("previewexec", Some(self.version.to_owned())),
            ("Linux", Some(self.kernel.clone())),
            ("Landlock ABI", Some(self.landlock_abi.map_or("none".to_owned(), |abi| abi.to_string()))),
            ("workspace", self.workspace.clone()),
            ("stages in", self.stage.clone()),
            ("sandbox", self.ready.then(|| format!("ready: a trial preview took {} ms", self.trial_ms))),
        ];
        let mut known = rows.into_iter().filter_map(|(label, value)| Some((label, value?)));
        known.try_for_each(|(label, value)| console.print(format!("{label:<13} {}", text::line(value))))
    }
}

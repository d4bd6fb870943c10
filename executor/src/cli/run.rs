//! `previewexec -- CMD` and `previewexec -c LINE`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, raise};

use super::report_file::ReportFile;
use super::{Console, duration};
use crate::{Call, Error, Options, Result};

#[derive(clap::Args, Debug, Default, PartialEq)]
pub(super) struct Run {
    /// Run a shell line, in bash where it exists and otherwise in sh
    #[arg(short = 'c', value_name = "LINE", allow_hyphen_values = true, conflicts_with = "argv")]
    line: Option<OsString>,
    /// Preview and verdict only: nothing is applied and no connection leaves
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Preview offline, check, then run again on the real files, confined
    #[arg(long)]
    live: bool,
    /// Write the JSON report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Wait this long for a decision [default: ask on a terminal, otherwise do not wait]
    #[arg(long, value_name = "DUR", value_parser = duration)]
    wait: Option<Duration>,
    /// End the command after this long, with nothing applied; 0 is no limit
    #[arg(long, value_name = "DUR", value_parser = duration)]
    timeout: Option<Duration>,
    /// The program to run, and its arguments
    #[arg(last = true, value_name = "CMD")]
    argv: Vec<OsString>,
}

impl Run {
    pub fn of_argv(argv: &[OsString]) -> Self {
        Self { argv: argv.to_vec(), ..Self::default() }
    }

    pub fn of_line(line: &OsStr) -> Self {
        Self { line: Some(line.to_owned()), ..Self::default() }
    }

    pub fn carry_out(self, options: Options, console: &mut Console) -> Result<u8> {
        let call = match self.line {
            Some(line) => Call::line(line),
            None => Call::argv(self.argv),
        };
        let report_file = self.report.as_deref().map(ReportFile::claim).transpose()?;
        let call = call.options(options).dry_run(self.dry_run).live(self.live);
        let outcome =
            call.wait(self.wait).timeout(self.timeout.filter(|limit| !limit.is_zero())).for_wrapper().run();

        let unwritten = report_file.and_then(|file| file.write(&outcome).err());
        let _ = console.err.write_all(outcome.message.as_bytes());
        // The exit code says what became of the changes, so a lost report must not alter it.
        unwritten.iter().for_each(|error: &Error| console.notice(error));
        if outcome.was_interrupted() {
            die_of_interrupt();
        }
        Ok(outcome.exit_code)
    }
}

/// After Ctrl-C, a shell stops its script only if the command died of the signal. Exiting with 130
/// would tell it that the command dealt with the interruption.
fn die_of_interrupt() {
    let _ = SigSet::from(Signal::SIGINT).thread_unblock();
    let _ = raise(Signal::SIGINT);
}

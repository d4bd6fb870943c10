//! One call, as a builder.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use previewexec_preview::Control;

use super::program::Program;
use super::{Outcome, routes};
use crate::Options;

/// One command to preview, check, and then apply or escalate.
#[derive(Debug)]
#[must_use = "a call does nothing until it is run"]
pub struct Call {
    pub(crate) program: Program,
    /// A shell line that wraps `program` and runs in its place. `program` is still what is judged and reported.
    pub(crate) script: Option<OsString>,
    /// A context that is open already, in place of one from `options`.
    pub(crate) context: Option<Box<crate::Context>>,
    pub(crate) options: Options,
    pub(crate) stdio: [Option<OwnedFd>; 3],
    pub(crate) capture: Option<usize>,
    pub(crate) dry_run: bool,
    pub(crate) live: bool,
    pub(crate) wait: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) cancel: Cancel,
    pub(crate) is_wrapper: bool,
}

impl Call {
    /// A program and its arguments, passed on byte for byte.
    pub fn argv(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::new(Program::Argv(argv.into_iter().map(Into::into).collect()))
    }

    /// A shell line, for bash where it exists and otherwise for sh.
    pub fn line(line: impl Into<OsString>) -> Self {
        Self::new(Program::Line(line.into()))
    }

    fn new(program: Program) -> Self {
        Self {
            program,
            script: None,
            context: None,
            options: Options::default(),
            stdio: [None, None, None],
            capture: None,
            dry_run: false,
            live: false,
            wait: None,
            timeout: None,
            cancel: Cancel::default(),
            is_wrapper: false,
        }
    }

    /// Sets the working directory, environment, policy, workspace and caller at once.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// The working directory. The default is this process's.
    pub fn cwd(mut self, directory: impl Into<PathBuf>) -> Self {
        self.options.cwd = Some(directory.into());
        self
    }

    /// The whole environment, before credentials are withheld. The default is this process's.
    pub fn env(mut self, env: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        self.options.env = Some(env.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
        self
    }

    /// A policy file to use in place of the project's.
    pub fn policy(mut self, file: impl Into<PathBuf>) -> Self {
        self.options.policy = Some(file.into());
        self
    }

    /// The workspace. The default is the git work tree around the working directory.
    pub fn workspace(mut self, directory: impl Into<PathBuf>) -> Self {
        self.options.workspace = Some(directory.into());
        self
    }

    /// Runs with this agent's permissions.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.options.agent = Some(name.into());
        self
    }

    /// Runs under this lease.
    pub fn lease(mut self, handle: impl Into<String>) -> Self {
        self.options.lease = Some(handle.into());
        self
    }

    /// The command's standard input. The default is this process's.
    pub fn stdin(mut self, from: impl Into<OwnedFd>) -> Self {
        self.stdio[0] = Some(from.into());
        self
    }

    /// The command's standard output. The default is this process's.
    pub fn stdout(mut self, to: impl Into<OwnedFd>) -> Self {
        self.stdio[1] = Some(to.into());
        self
    }

    /// The command's standard error. The default is this process's.
    pub fn stderr(mut self, to: impl Into<OwnedFd>) -> Self {
        self.stdio[2] = Some(to.into());
        self
    }

    /// Keeps up to `limit` bytes of each output stream in the [`Outcome`], and gives the command an
    /// empty input. A stream that was set by hand stays as set.
    pub fn capture(self, limit: usize) -> Self {
        Self { capture: Some(limit), ..self }
    }

    /// Preview and verdict only: nothing is applied and no connection leaves.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Previews offline, checks, then runs again on the real files, confined.
    pub fn live(self, live: bool) -> Self {
        Self { live, ..self }
    }

    /// Waits this long for a decision. The default is not to wait.
    pub fn wait(self, patience: impl Into<Option<Duration>>) -> Self {
        Self { wait: patience.into(), ..self }
    }

    /// Ends the command after this long, with nothing applied.
    pub fn timeout(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { timeout: limit.into(), ..self }
    }

    /// The call has this single-threaded process to itself, with its signals and its terminal.
    pub(crate) fn for_wrapper(self) -> Self {
        Self { is_wrapper: true, ..self }
    }

    /// A handle with which another thread or task can end this call.
    pub fn cancel_handle(&self) -> Cancel {
        self.cancel.clone()
    }

    /// Runs the call on this thread. Any number of threads may do so at once.
    pub fn run(self) -> Outcome {
        routes::run(self)
    }

    /// Runs the call on one of tokio's blocking threads. Dropping the future cancels it.
    pub async fn run_async(self) -> Outcome {
        struct CancelOnDrop(Cancel);
        impl Drop for CancelOnDrop {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        let _guard = CancelOnDrop(self.cancel_handle());
        match tokio::task::spawn_blocking(|| self.run()).await {
            Ok(outcome) => outcome,
            Err(failure) => std::panic::resume_unwind(failure.into_panic()),
        }
    }
}

/// Ends a call from outside. Clones share the call.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    control: Control,
    is_cancelled: Arc<AtomicBool>,
}

impl Cancel {
    /// Ends the command with nothing applied, unless the apply has already begun.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
        self.control.end();
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::SeqCst)
    }

    pub(super) fn control(&self) -> &Control {
        &self.control
    }
}

//! One command, before it starts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Fixture, Run, Running};

#[must_use]
pub struct Call<'a> {
    fixture: &'a Fixture,
    launcher: Vec<OsString>,
    argv: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    cwd: PathBuf,
    input: Vec<u8>,
    report: Option<PathBuf>,
}

fn owned(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> impl Iterator<Item = OsString> {
    words.into_iter().map(|word| word.as_ref().to_owned())
}

impl<'a> Call<'a> {
    pub(super) fn new(fixture: &'a Fixture) -> Self {
        let (env, cwd) = (fixture.env.clone(), fixture.workspace.clone());
        Self { fixture, launcher: Vec::new(), argv: Vec::new(), env, cwd, input: Vec::new(), report: None }
    }

    pub(super) fn with_report(mut self) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let path = self.fixture.root.join(format!("reports/{}.json", COUNT.fetch_add(1, Ordering::Relaxed)));
        self.report = Some(path.clone());
        self.flags([OsStr::new("--report"), path.as_os_str()])
    }

    /// Adds arguments at the end.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(owned(args));
        self
    }

    /// Adds arguments straight after the program's name.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.splice(1..1, owned(flags));
        self
    }

    /// Starts the program through another, such as `["prlimit", "--nofile=64"]`.
    pub fn through(mut self, launcher: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.launcher.extend(owned(launcher));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.remove(name.as_ref());
        self
    }

    pub fn cwd(mut self, path: impl AsRef<Path>) -> Self {
        self.cwd = self.fixture.path(path);
        self
    }

    /// Sent as soon as the command starts.
    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        self.input = input.as_ref().to_vec();
        self
    }

    /// Runs to the end, without a terminal.
    #[track_caller]
    pub fn run(self) -> Run {
        self.spawn().finish()
    }

    /// Starts on pipes, in a session of its own.
    pub fn spawn(self) -> Running {
        let mut running = Running::on_pipes(self.command(&[]), self.report);
        running.send(self.input);
        running
    }

    /// Starts as the session leader of a new 80x24 terminal. All output counts as stdout.
    pub fn spawn_on_terminal(self) -> Running {
        let mut running = Running::on_terminal(self.command(&["--ctty"]), self.report);
        running.send(self.input);
        running
    }

    /// The bare command, for a test that needs standard streams of its own.
    pub fn into_command(self) -> Command {
        self.command(&[])
    }

    /// Every launcher here execs the next, so the child's id is the program's.
    fn command(&self, session_flags: &[&str]) -> Command {
        let mut command = Command::new("setsid");
        command.args(session_flags).env_clear().envs(&self.env);
        match &self.fixture.namespace {
            Some(namespace) => command.args(namespace.launcher()).args(["env", "-C"]).arg(&self.cwd),
            None => command.current_dir(&self.cwd),
        };
        command.args(&self.launcher).args(&self.argv);
        command
    }
}

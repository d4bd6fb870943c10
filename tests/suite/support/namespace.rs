//! An outer mount namespace, for tests that need mounts of their own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{getgid, getuid};

use super::{Fixture, is_root};

/// Lives as long as a shell that waits on its input.
pub(super) struct Namespace {
    holder: Child,
    /// As both `unshare` and `nsenter` take them.
    kinds: &'static [&'static str],
}

impl Namespace {
    pub(super) fn new(fixture: &Fixture, kinds: &'static [&'static str], script: &str) -> Self {
        let mut holder = Command::new("unshare")
            .args((!is_root()).then_some("--map-root-user"))
            .args(kinds)
            .args(["bash", "-ec", &format!("{{ {script}\n}} >&2; echo ready; read -r")])
            .env_clear()
            .envs(&fixture.env)
            .current_dir(&fixture.workspace)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("unshare, from util-linux");
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let namespace = Self { holder, kinds };
        assert_eq!(line, "ready\n", "cannot mount: {script}");
        namespace
    }

    /// The words that run a command in the namespace, with the caller's own ids.
    pub(super) fn launcher(&self) -> Vec<String> {
        let mut line = format!("nsenter --target {} {}", self.holder.id(), self.kinds.join(" "));
        if !is_root() {
            let (user, group) = (getuid().as_raw(), getgid().as_raw());
            line += &format!(" --user --preserve-credentials unshare --map-user={user} --map-group={group}");
        }
        line.split(' ').map(String::from).collect()
    }

    pub(super) fn reach(&self, path: &Path) -> PathBuf {
        Path::new(&format!("/proc/{}/root", self.holder.id())).join(path.strip_prefix("/").unwrap())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

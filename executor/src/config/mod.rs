//! Finds the workspace and the policy, and turns permissions into a sandbox's settings.
#![allow(unused_variables)]

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::{Hop, Write};
use previewexec_policy::{Permissions, Places, Policy, Rule, Table};
use previewexec_preview::{Cover, Limits};

use crate::error::Result;

/// Where a call comes from. Nothing here is read from the process.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    pub env: &'a [(OsString, OsString)],
    /// Real and absolute.
    pub cwd: &'a Path,
    /// `--workspace`.
    pub workspace: Option<&'a Path>,
    /// `--policy`. The caller chose it, so it counts in full without `trust`.
    pub policy: Option<&'a Path>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub policy: Policy,
    /// Set if the project's file has lines that do not count until it is trusted. Show it when
    /// something is not allowed.
    pub untrusted: Option<PathBuf>,
}

/// The parts of a `Spec` that the policy decides.
#[derive(Debug)]
pub struct Confinement {
    pub covers: Vec<Cover>,
    pub guard_reads: bool,
    pub devices: Vec<PathBuf>,
    pub limits: Limits,
}

/// The command's environment.
#[derive(Debug)]
pub struct Environment {
    /// What may be passed on, plus the variables that switch off update checks.
    pub passed: Vec<(OsString, OsString)>,
    pub withheld: Vec<OsString>,
}

impl Config {
    /// Creates nothing, the state directory included.
    pub fn load(origin: Origin<'_>) -> Result<Self> {
        todo!()
    }

    pub fn places(&self) -> &Places {
        self.policy.places()
    }

    /// Saves the rules of `--always`, with who and when. Returns the file, which stays trusted.
    pub fn save_rules(&self, table: Table<'_>, rules: &[Rule], by: &str) -> Result<PathBuf> {
        todo!()
    }

    /// Records the new entries that these writes made in the temporary directories as the agent's own.
    /// Call it after an apply or a live run, or when a hook allows a write. Costs nothing without any.
    pub fn remember_temp_entries<'a>(&self, agent: &str, writes: impl IntoIterator<Item = &'a Write>) {
        todo!()
    }
}

/// The state directory alone, for commands that must work while the policy is broken.
pub fn state_dir(env: &[(OsString, OsString)]) -> Result<PathBuf> {
    todo!()
}

pub fn confinement(permissions: &Permissions) -> Confinement {
    todo!()
}

pub fn environment(permissions: &Permissions, env: &[(OsString, OsString)]) -> Environment {
    todo!()
}

/// Where an absolute path really leads on the host, and through which links. It need not exist.
pub fn real_path(path: &Path) -> std::io::Result<(PathBuf, Vec<Hop>)> {
    todo!()
}

/// The effect that writing a file at this absolute path would have. Give the new bytes if they are
/// known: without them, a file that is judged by content escalates.
pub fn write_effect(policy: &Policy, path: &Path, new: Option<&[u8]>) -> std::io::Result<Write> {
    todo!()
}

//! Finds the workspace and the policy, and turns permissions into a sandbox's settings.

pub(crate) mod commands;
mod files;
mod host;
mod places;
mod registries;
mod sandbox;
mod srt;
mod temp;
mod trust;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::Write;
use previewexec_policy::{Places, Policy, PolicyError, PolicyFile, Rule, Table, amend};

pub use files::replace_file;
pub use host::{real_path, write_effect};
pub use sandbox::{Confinement, Environment, confinement, environment};

use crate::error::{Error, OrCannot, Result};
use crate::text;
use host::Host;
use places::Dirs;
use temp::TempEntries;
use trust::TrustedCopy;

/// The name of a project's policy, at the root of its workspace.
pub const PROJECT_FILE: &str = "previewexec.toml";

/// Where a call comes from. Nothing here is read from the process.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// The caller's variables.
    pub env: &'a [(OsString, OsString)],
    /// Real and absolute.
    pub cwd: &'a Path,
    /// `--workspace`.
    pub workspace: Option<&'a Path>,
    /// `--policy`. The caller chose it, so it counts in full without `trust`.
    pub policy: Option<&'a Path>,
}

/// The policy in force for one call.
#[derive(Clone, Debug)]
pub struct Config {
    /// The merged rules.
    pub policy: Policy,
    /// Set if the project's file has lines that do not count until it is trusted. Show it when
    /// something is not allowed.
    pub untrusted: Option<PathBuf>,
    /// `--policy`.
    chosen: Option<PathBuf>,
    temp: TempEntries,
}

/// A policy file, before and after rules are added to it.
#[derive(Clone, Debug)]
pub struct Amended {
    /// Where it is, or would be made.
    pub path: PathBuf,
    /// Its text now.
    pub old: String,
    /// Its text with the rules.
    pub new: String,
}

impl Config {
    /// Creates nothing, the state directory included.
    pub fn load(origin: Origin<'_>) -> Result<Self> {
        let dirs = Dirs::find(origin.env)?;
        let mut files = Vec::from_iter(files::read_policy(&dirs.config.join(files::USER_FILE))?);
        if let Some(path) = origin.policy {
            files.push(files::read_chosen_policy(path)?);
        }
        let mut pinned = origin.workspace.map(Path::to_owned);
        for file in files.iter().rev() {
            pinned = pinned.or(file.workspace(&dirs.home)?);
        }
        let places = dirs.with_workspace(pinned.as_deref(), origin.cwd)?;

        let mut untrusted = None;
        if origin.policy.is_none() {
            let path = places.workspace.join(PROJECT_FILE);
            let trusted = TrustedCopy::of(&places).read()?;
            let current = files::read_project_policy(&path, &places.home)?;
            let changed =
                current.filter(|file| trusted.as_ref().is_none_or(|copy| copy.text() != file.text()));
            untrusted = changed.as_ref().is_some_and(PolicyFile::widens).then_some(path);
            files.extend(trusted.into_iter().chain(changed.map(PolicyFile::untrusted)));
        }
        let temp = TempEntries::new(&places.state_dir);
        let policy = Policy::new(files, places, Box::new(Host::new(origin.env, temp.clone())))?;
        Ok(Self { policy, untrusted, chosen: origin.policy.map(Path::to_owned), temp })
    }

    /// The directories that the rules speak of.
    pub fn places(&self) -> &Places {
        self.policy.places()
    }

    /// Saves the rules of `--always`, with who and when, and returns the file: the one that `--policy`
    /// named, or the project's if it is trusted, which it stays. Otherwise the user's own.
    pub fn save_rules(&self, table: Table<'_>, rules: &[Rule], by: &str) -> Result<PathBuf> {
        let copy = TrustedCopy::of(self.places());
        let _one_writer = copy.lock()?;
        let verb = if table == Table::Deny { "denied" } else { "approved" };
        let when = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M UTC");
        let Amended { path, new, .. } =
            self.amended(table, rules, &format!("{verb} by {} on {when}", text::line(by)))?;
        files::save(&path, &new)?;
        if self.chosen.is_none() && path == self.places().workspace.join(PROJECT_FILE) {
            copy.write(&new)?;
        }
        Ok(path)
    }

    /// What [`Config::save_rules`] would make of which file. Changes nothing.
    pub fn amended(&self, table: Table<'_>, rules: &[Rule], comment: &str) -> Result<Amended> {
        let places = self.places();
        let project = places.workspace.join(PROJECT_FILE);
        let (path, old) = match (&self.chosen, TrustedCopy::of(places).current_text()?) {
            (None, Some(trusted)) => (project.clone(), trusted),
            (chosen, _) => {
                let path = chosen.clone().unwrap_or_else(|| places.config_dir.join(files::USER_FILE));
                let old = files::read_policy(&path)?.map(|file| file.text().to_owned());
                (path, old.unwrap_or_default())
            }
        };
        // Another file may serve other workspaces too, where a relative path would name other files.
        let is_project = self.chosen.is_none() && path == project;
        let no_workspace = Places { no_workspace: true, ..places.clone() };
        let spell = |rule: &Rule| {
            rule.absolute(places).map(|rule| rule.shortened(if is_project { places } else { &no_workspace }))
        };
        let rules: Vec<Rule> =
            rules.iter().map(spell).collect::<Result<_, _>>().or_cannot(|| "save the rule")?;
        Ok(Amended { new: amend(&old, table, &rules, comment)?, path, old })
    }

    /// Records the new entries that these writes made in the temporary directories as the agent's own.
    /// Call it after an apply or a live run, or when a hook allows a write. Costs nothing without any.
    pub fn remember_temp_entries<'a>(&self, agent: &str, writes: impl IntoIterator<Item = &'a Write>) {
        self.temp.remember(agent, self.places(), writes);
    }
}

impl From<PolicyError> for Error {
    fn from(error: PolicyError) -> Self {
        Self::new(error.to_string()).hint("correct the policy and call again; nothing runs until then")
    }
}

//! Applies a checked stage, straight after its run or once it is approved.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::{FileType, Write};
use previewexec_policy::{BYTECODE_DIRECTORY, Decision, List, Permissions, Rule, RuleSet, check};
use previewexec_preview::stage::Changes;

use super::with_progress_line;
use crate::apply::{self, Claim, Kept, Landing};
use crate::{Context, Error, Result};

pub(crate) struct Lander<'a> {
    pub context: &'a Context,
    /// Those of the agent whose run it is.
    pub permissions: &'a Permissions,
    /// This process's standard error is the caller's, and shows progress if it is a terminal.
    pub shows_progress: bool,
}

impl Lander<'_> {
    pub fn land(&self, claim: &Claim, changes: &Changes) -> Result<Landing> {
        let dropped = self.dropped(changes);
        let is_dropped = |path: &Path| dropped.contains(path);
        let exclude = (!dropped.is_empty()).then_some(&is_dropped as &dyn Fn(&Path) -> bool);
        let landing = self.with_options(exclude, &dropped, |options| claim.apply(changes, options))?;
        self.remember(&landing, self.temporary_entries(changes));
        Ok(landing)
    }

    /// `exclusions` are absolute globs of paths to leave out.
    pub fn land_kept(&self, kept: Kept, digest: &str, exclusions: &[String]) -> Result<Landing> {
        let (is_named, dropped) = (matcher(self.context, exclusions)?, self.dropped(kept.changes()));
        let is_excluded = |path: &Path| dropped.contains(path) || is_named(path);
        let entries: Vec<Write> = self.temporary_entries(kept.changes()).collect();
        let exclude =
            (exclusions.len() + dropped.len() > 0).then_some(&is_excluded as &dyn Fn(&Path) -> bool);
        let landing = self.with_options(exclude, &dropped, |options| kept.apply(digest, options))?;
        self.remember(&landing, entries.into_iter().filter(|write| !is_excluded(&write.path)));
        Ok(landing)
    }

    /// The policy may have changed while the stage waited, and no approval beats `[deny]`.
    pub fn require_none_denied(&self, changes: &Changes, exclusions: &[String]) -> Result<()> {
        let is_excluded = matcher(self.context, exclusions)?;
        for staged in changes.writes() {
            let ruling = check(self.permissions, &staged.write);
            if ruling.decision == Decision::Deny && !is_excluded(&staged.write.path) {
                let path = self.context.display(&staged.write.path);
                return Err(Error::refused(format!(
                    "the policy now denies the change to {path} ({})",
                    ruling.rule
                ))
                .hint("leave it out with --exclude, or deny the request"));
            }
        }
        Ok(())
    }

    /// The writes that nobody was asked about, since the policy leaves them out.
    pub fn dropped(&self, changes: &Changes) -> HashSet<PathBuf> {
        let may_have_any = changes.ids().any(|id| changes.name(id) == BYTECODE_DIRECTORY);
        let writes = changes.writes().take_while(|_| may_have_any).map(|staged| staged.write);
        writes.filter(|write| self.permissions.drops(write)).map(|write| write.path).collect()
    }

    /// The first write to each entry of a temporary directory.
    fn temporary_entries(&self, changes: &Changes) -> impl Iterator<Item = Write> {
        let (places, mut latest) = (self.context.config.places(), None);
        changes.writes().map(|staged| staged.write).filter(move |write| {
            places.temp_entry(&write.path).is_some_and(|entry| latest.replace(entry.clone()) != Some(entry))
        })
    }

    fn remember(&self, landing: &Landing, entries: impl Iterator<Item = Write>) {
        if matches!(landing, Landing::Applied { .. }) {
            self.context.config.remember_temp_entries(self.permissions.agent(), &entries.collect::<Vec<_>>());
        }
    }

    fn with_options<T>(
        &self,
        exclude: Option<&dyn Fn(&Path) -> bool>,
        dropped: &HashSet<PathBuf>,
        act: impl FnOnce(apply::Options) -> T,
    ) -> T {
        let may_write = |path: &Path| {
            check(self.permissions, &Write::file(path, Some(FileType::File))).decision == Decision::Allow
        };
        with_progress_line(self.shows_progress, |progress| {
            act(apply::Options {
                agent: self.permissions.agent(),
                workspace: self.context.workspace(),
                may_write: &may_write,
                is_cache: &|path| self.context.config.policy.is_cache(path),
                exclude,
                is_dropped: &|path| dropped.contains(path),
                progress,
            })
        })
    }
}

/// Tells whether any of the globs names a path.
pub(super) fn matcher(context: &Context, globs: &[String]) -> Result<impl Fn(&Path) -> bool + use<>> {
    let rules: Vec<Rule> = globs.iter().map(|glob| Rule::new(List::Write, glob)).collect();
    let rules = RuleSet::new(&rules, context.config.places()).map_err(|bad| {
        Error::new(format!("cannot exclude: {bad}")).hint("give a glob as in the policy, such as 'docs/**'")
    })?;
    Ok(move |path: &Path| rules.matches(&Write::file(path, None)))
}

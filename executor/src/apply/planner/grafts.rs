//! Plans for renamed entries to keep their inodes.

use std::io;

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::EntryId;
use previewexec_preview::stage::files::{Handle, if_present};

use super::Planner;
use crate::apply::conflict::{Reason, use_of};
use crate::apply::plan::{Graft, Within};

impl Planner<'_, '_> {
    pub(super) fn plan_grafts(&mut self) -> io::Result<()> {
        let changes = self.changes;
        let mut is_grafted = Vec::new();
        for id in changes.ids() {
            let Some(origin) = changes[id].origin.filter(|_| !self.result.exclusions.has(id)) else {
                continue;
            };
            is_grafted.resize(changes.ids().len(), false);
            if changes[id].parent.is_some_and(|parent| is_grafted[parent as usize]) {
                is_grafted[id as usize] = true;
                continue;
            }
            self.path = changes.path(origin);
            let Some(host) = if_present(Handle::at(&self.path))? else {
                // It would bring back what someone has deleted, or double what they have moved.
                if self.within_step(id).is_some() && !(self.options.is_cache)(&self.path) {
                    self.conflicts.add(&self.path, Reason::Deleted);
                }
                is_grafted[id as usize] = true;
                continue;
            };
            let Some(removed) = self.within_step(origin) else { continue };
            let mount = host.status()?.mount;
            let is_whole = changes[id].is_intact() && !self.result.exclusions.has_any_beneath(id);
            let landed = self.within_step(id).filter(|landed| {
                let step = &self.result.plan.steps[landed.step];
                let directory = Handle::at(&self.result.plan.directories[step.directory as usize].path);
                (is_whole || changes[id].after == Some(FileType::Directory))
                    && directory.and_then(|found| found.status()).is_ok_and(|found| found.mount == mount)
            });
            if let Some(landed) = landed {
                is_grafted[id as usize] = is_whole;
                self.result.plan.grafts.push(Graft { removed, landed, is_whole });
            } else if changes[id].after == Some(FileType::File)
                && let Some(reason) = use_of(&host)
            {
                self.conflicts.add(&self.path, reason);
            }
        }
        Ok(())
    }

    /// The step that moves this entry, by itself or as part of a tree.
    fn within_step(&self, id: EntryId) -> Option<Within> {
        let (top, step) = self
            .changes
            .ancestors(id)
            .find_map(|top| Some((top, self.result.steps[top as usize]? as usize)))?;
        Some(Within { step, path: self.changes.path_beneath(top, id) })
    }
}

//! Changes of owner or group to one that has no number in the sandbox.

use std::collections::HashSet;

use rustix::fs::Gid;
use rustix::io::{Errno, Result};

use super::call::Change;
use super::caller::Caller;
use super::held::Reply;
use super::resolve::Target;
use super::writes::{Intent, Site};
use super::{Supervisor, perform};
use crate::view::tree::{Tree, kind};

/// What such an owner or group shows as, and so what a program that preserves them passes.
const NOBODY: u32 = 65534;

impl Supervisor<'_> {
    pub(super) fn give_away(
        &mut self,
        caller: Caller,
        target: &Target,
        intent: &Intent,
        change: &Change,
    ) -> Result<Reply> {
        let stat = target.stat?;
        let Change::Owner(user, group) = *change else { return Err(Errno::INVAL) };
        if user.is_some_and(|user| user.as_raw() != stat.st_uid && user.as_raw() != NOBODY) {
            return Err(Errno::PERM);
        }
        let own_groups = rustix::process::getgroups()?;
        let preserves = group.is_some_and(|group| group.as_raw() == NOBODY);
        let meant = if preserves { self.group_of_original(caller) } else { group };
        let Some(group) = meant.filter(|group| own_groups.contains(group)) else {
            let changes_nothing = self.view.ids.is_foreign(&stat)
                && group.is_none_or(|group| [NOBODY, stat.st_gid].contains(&group.as_raw()));
            if changes_nothing {
                return Ok(Reply::Done);
            }
            let has_others = own_groups.iter().any(|group| !self.view.ids.maps_group(group.as_raw()));
            if preserves && meant.is_none() && has_others {
                let detail =
                    "a copy has your primary group, as other groups cannot be told apart in the sandbox";
                self.record.distort("lost-group", detail);
            }
            return Err(Errno::PERM);
        };
        match self.ready(caller, target, intent)? {
            Site::Host => perform::change(Tree::HOST, target, &Change::Owner(None, Some(group))),
            Site::Kernel | Site::View => self.view.change_group(&target.path, group),
        }
        .map(|()| Reply::Done)
    }

    /// `sed -i` and `cp -p` still have the original open when they pass its group on.
    fn group_of_original(&self, caller: Caller) -> Option<Gid> {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", caller.thread)).ok()?.flatten();
        let files = descriptors.filter_map(|link| rustix::fs::stat(link.path()).ok());
        let groups: HashSet<_> = files
            .filter(|stat| kind(stat).is_file() && !self.passed.is_output(stat))
            .map(|stat| stat.st_gid)
            .filter(|&group| !self.view.ids.maps_group(group))
            .collect();
        groups.iter().next().filter(|_| groups.len() == 1).map(|&group| Gid::from_raw(group))
    }
}

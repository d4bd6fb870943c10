//! Calls that name a user or group with no number in the sandbox: changes of owner, and ACLs.

use std::collections::HashSet;

use rustix::buffer::spare_capacity;
use rustix::fs::Gid;
use rustix::io::{Errno, Result};

use super::call::{At, Change};
use super::caller::Caller;
use super::held::Reply;
use super::resolve::Target;
use super::writes::{Intent, Site};
use super::{Supervisor, perform};
use crate::view::tree::{Tree, kind, path_to};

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

    /// The kernel would show every such id as -1, and a copy of the ACL could then not be set.
    pub(super) fn read_acl(
        &mut self,
        caller: Caller,
        at: &At,
        name: &[u8],
        buffer: (u64, u64),
    ) -> Result<Reply> {
        const LONGEST_VALUE: usize = 64 << 10;
        let mut value = Vec::with_capacity(LONGEST_VALUE);
        let found = self.resolve(caller, at).and_then(|target| {
            let handle = target.stat.and_then(|_| self.view.tree.handle(&target.path))?;
            // Most have none, and the kernel would allocate all that it is offered.
            rustix::fs::getxattr(path_to(&handle), name, &mut [0u8; 0])?;
            rustix::fs::getxattr(path_to(&handle), name, spare_capacity(&mut value))
        });
        if found.is_err() || !self.view.is_foreign_acl(name, &value) {
            return Ok(Reply::Resume);
        }
        match buffer {
            (_, 0) => {}
            (_, room) if room < value.len() as u64 => return Err(Errno::RANGE),
            // Its process id may have gone to a process outside.
            _ if !self.held.listener.is_waiting(caller.id) => return Err(Errno::SRCH),
            (address, _) => caller.write(address, &value)?,
        }
        Ok(Reply::Length(value.len()))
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

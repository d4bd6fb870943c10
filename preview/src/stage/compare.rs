//! Decides what the command did to an entry that the stage and the host both have.

use std::io;

use rustix::process::geteuid;

use super::files::{Handle, Properties, Status, is_users_attribute, same_content};
use super::links::Namesake;
use super::notices::Notice;
use super::scan::{Merged, Scanner};
use super::{Change, EntryId, RenameKind, StandIn, Timestamp};

impl StandIn {
    /// The host's mode, with the bits that the command changed on the stand-in.
    pub fn true_mode(&self, staged_mode: u32) -> u32 {
        let changed = staged_mode ^ self.given_mode;
        ((self.host_mode & !changed) | (staged_mode & changed)) & 0o7777
    }

    /// Whether it began with the host's value of this attribute, so that a difference is the command's doing.
    pub fn is_true_to(&self, attribute: &[u8]) -> bool {
        attribute.starts_with(b"user.") || (self.is_callers() && is_users_attribute(attribute))
    }

    /// Whether only the group is foreign.
    fn is_callers(&self) -> bool {
        self.host_uid == geteuid().as_raw()
    }
}

impl Scanner<'_> {
    /// What is new in the staged entry. What a stand-in could not copy is not.
    pub fn difference(
        &mut self,
        upper: (&Handle, &Status),
        host: (&Handle, &Status),
    ) -> io::Result<Properties> {
        let ((upper, &(mut staged)), (host, hosted)) = (upper, host);
        let stand_in = self.changes.stand_ins.get(&staged.inode).copied();
        if let Some(stand_in) = stand_in {
            (staged.uid, staged.mode) = (hosted.uid, stand_in.true_mode(staged.mode));
            staged.gid = if stand_in.is_callers() { stand_in.host_gid } else { hosted.gid };
        }
        let host_attributes = host.readable_attributes()?;
        let mut new = Properties::between((hosted, &host_attributes), (&staged, &upper.attributes()?));
        new.attributes.retain(|name, _| host.can_hold_attribute(name));
        if let Some(stand_in) = stand_in {
            let by_path = self.touch().is_some_and(|touch| touch.metadata_set);
            new.attributes.retain(|name, value| stand_in.is_true_to(name) || (by_path && value.is_some()));
            new.mode = new.mode.filter(|mode| *mode != stand_in.host_mode & 0o7777);
            if !stand_in.is_callers() && new.mode.take().is_some() {
                self.notice(Notice::ForeignMode);
            }
        }
        Ok(new)
    }

    /// Whether a staged file was copied up and then left alone. Needs no host file to compare with.
    pub fn is_idle_copy(&self, staged: &Status) -> bool {
        staged.modified < self.stage.started
            && self.touch().is_some_and(|touch| {
                touch.existed && !touch.rewritten && !touch.times_set && !touch.metadata_set
            })
            && !self.stage.renames.iter().any(|rename| {
                self.path.starts_with(&rename.to)
                    || (rename.kind == RenameKind::Exchanged && self.path.starts_with(&rename.from))
            })
    }

    /// For two entries of one type, other than directories. Returns `false` if the content is new.
    pub fn compare_files(
        &mut self,
        id: EntryId,
        upper: &Handle,
        host: &Handle,
        recreated: bool,
    ) -> io::Result<bool> {
        let (staged, hosted) = (upper.status()?, host.status()?);
        let host_changed = hosted.changed_since(self.stage.started);
        let touch = self.touch();
        let in_place = !recreated && touch.is_none_or(|touch| !touch.unlinked);
        self.changes.entry_mut(id).is_linked = staged.is_linked();
        let has_lost_set_id = hosted.mode & !staged.mode & 0o6000 != 0 && !host_changed;
        if has_lost_set_id && in_place && geteuid().is_root() && touch.is_none_or(|touch| !touch.metadata_set)
        {
            self.notice(Notice::SetIdCleared);
        }

        if !same_content((upper, &staged), (host, &hosted))? {
            if hosted.is_linked() && in_place {
                self.notice(Notice::SplitLink);
            }
            return Ok(host_changed
                && !recreated
                && staged.mode == hosted.mode
                && self.is_idle_copy(&staged));
        }

        let new = self.difference((upper, &staged), (host, &hosted))?;
        if staged.is_linked() {
            let namesake = Namesake { id, host_inode: hosted.inode, is_same: new.is_empty(), in_place };
            self.namesakes.entry(staged.inode).or_default().push(namesake);
        }
        // Natively, an unlinked name stops sharing its file, also if it gets the same bytes again.
        let is_detached = hosted.is_linked() && !in_place;
        let change = match new.is_only_times() {
            false => Change::Metadata,
            true if host_changed || (new.is_empty() && !is_detached) => return Ok(true),
            true if recreated || is_detached || touch.is_some_and(|touch| touch.rewritten) => {
                Change::Refreshed
            }
            true => Change::Metadata,
        };
        if hosted.is_linked() && in_place {
            self.notice(Notice::SplitLink);
        }
        let entry = self.changes.entry_mut(id);
        entry.change = change;
        // Setting properties in place would reach names that nobody checked.
        entry.needs_replacing = hosted.is_linked() || staged.is_linked() || new.owner.is_some();
        self.changes.properties.insert(id, new);
        Ok(true)
    }

    /// Of the ways in which the two differ, keeps those that the command brought about.
    pub fn compare_directories(
        &mut self,
        id: EntryId,
        merged: Merged,
        staged: &Status,
        hosted: &Status,
    ) -> io::Result<()> {
        let mut new = self.difference((merged.upper, staged), (merged.host, hosted))?;
        if new.is_empty() {
            return Ok(());
        }
        let touch = self.touch();
        let (metadata_set, times_set) =
            touch.map_or((false, false), |touch| (touch.metadata_set, touch.times_set));
        let is_root = self.changes[id].parent.is_none();
        let is_made_up = is_root || self.changes.stand_ins.contains_key(&staged.inode);
        // It exists twice: the command made it, and so did someone else.
        let is_twin =
            merged.host_changed && touch.is_some_and(|touch| !touch.existed) && !merged.is_recreated;
        let is_own_doing = !merged.host_changed || merged.is_recreated || metadata_set;

        let first_mode = self.stage.directories.get(&self.path).map(|first| first.mode & 0o7777);
        new.mode = new.mode.filter(|mode| match first_mode {
            Some(first) if !merged.is_recreated && !is_twin => *mode != first,
            _ => is_own_doing || (self.changes[id].children.is_empty() && !is_made_up && !is_twin),
        });
        if merged.host_changed && !merged.is_recreated {
            let first_owner = self.stage.directories.get(&self.path).map(|first| first.owner);
            new.owner = new.owner.filter(|owner| metadata_set && Some(*owner) != first_owner);
            let details = self.stage.touches.details.get(&self.path);
            new.attributes.retain(|name, _| details.is_some_and(|known| known.attributes_set.contains(name)));
        }
        if is_root && !metadata_set {
            new.owner = None;
            new.attributes.retain(|name, value| value.is_some() && name.starts_with(b"user."));
        } else if is_root {
            new.attributes.retain(|name, value| value.is_some() || !name.starts_with(b"user."));
        }
        if new.owner.is_some() || !new.attributes.is_empty() {
            // Either can change the mode in passing.
            new.mode = new.mode.or(Some(hosted.mode));
        }

        // A time outside the run is no by-product of it. It is the host's own, or the command set it.
        let is_from_run = (self.stage.started..=Timestamp::now()).contains(&staged.modified);
        let is_time_set = times_set || (!is_from_run && !merged.host_changed && !is_made_up);
        let is_time_effect = new.modified.is_some() && is_time_set && !merged.is_recreated && !is_twin;
        if !is_time_effect {
            new.accessed = None;
            new.modified = new.modified.filter(|_| !merged.host_changed && (is_from_run || !is_made_up));
        }

        self.changes.entry_mut(id).change = match new.is_only_times() && !is_time_effect {
            true if new.is_empty() => return Ok(()),
            true => Change::Refreshed,
            false => Change::Metadata,
        };
        if new.mode.is_some() {
            self.changes.first_modes.insert(id, first_mode.unwrap_or(hosted.mode));
        }
        self.changes.properties.insert(id, new);
        Ok(())
    }
}

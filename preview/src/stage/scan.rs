//! Walks the layers and the host side by side.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;

use super::files::{At, Handle, Listed, PathError, Status, check_depth, if_present};
use super::links::Namesake;
use super::notices::{Notice, Notices};
use super::origins::{Origins, origins};
use super::renames::renamed_directories;
use super::{Change, Changes, Entry, EntryId, Stage, Timestamp, Touch};
use crate::sys::generation::generation_of;

/// What a scan must know besides the stage.
#[derive(Clone, Copy)]
pub struct ScanOptions<'a> {
    /// Whether a write to this path needs its content to be judged.
    pub judges_content: &'a dyn Fn(&Path) -> bool,
    /// Some process was killed, so a lock file may be a leftover.
    pub processes_were_killed: bool,
}

pub(super) struct Scanner<'a> {
    pub stage: &'a Stage,
    pub changes: Changes,
    /// The real path of the entry in hand.
    pub path: PathBuf,
    depth: usize,
    /// Staged files with several names and the host's content, by their inode.
    pub namesakes: HashMap<u64, Vec<Namesake>>,
    pub notices: Notices,
    pub origins: Origins,
    /// Where one of the host's directories leaves or arrives, so that the one that is there cannot stay.
    renamed_directories: HashSet<PathBuf>,
}

/// A directory that stays, in the stage and on the host.
#[derive(Clone, Copy)]
pub(super) struct Merged<'a> {
    pub upper: &'a Handle,
    pub host: &'a Handle,
    /// The staged directory is complete: what it lacks was deleted.
    pub is_recreated: bool,
    pub host_changed: bool,
}

impl Changes {
    /// Compares the layers with the host, and alters neither. No process may be writing to the stage.
    pub fn scan(stage: &Stage, options: ScanOptions) -> Result<Self, PathError> {
        let changes = Self {
            directory: stage.directory.clone(),
            uppers: stage.layers.iter().map(|layer| layer.upper.clone()).collect(),
            started: stage.started,
            stand_ins: stage.stand_ins.iter().map(|(inode, stand_in)| (*inode, *stand_in)).collect(),
            ..Self::default()
        };
        let (namesakes, notices) = Default::default();
        let origins = origins(stage);
        let renamed_directories = renamed_directories(stage, &origins.first);
        let path = PathBuf::new();
        let mut scanner =
            Scanner { stage, changes, path, depth: 0, namesakes, notices, origins, renamed_directories };
        scanner.scan().at("examine the changes to", &scanner.path)?;

        let Scanner { mut changes, mut notices, .. } = scanner;
        changes.explain(stage, options, &mut notices)?;
        changes.distortions = notices.into_distortions();
        changes.scanned = Timestamp::now();
        Ok(changes)
    }
}

impl<'a> Scanner<'a> {
    /// After an error, `self.path` is where it arose.
    fn scan(&mut self) -> io::Result<()> {
        let directory = Some(FileType::Directory);
        for layer in &self.stage.layers {
            let root = Entry { before: directory, after: directory, ..Entry::default() };
            self.changes.push(layer.root.as_os_str(), root);
        }
        for (id, layer) in (0..).zip(&self.stage.layers) {
            self.path.clone_from(&layer.root);
            let upper = Handle::directory_at(&layer.upper)?;
            match if_present(Handle::directory_at(&layer.root))? {
                Some(host) => self.both_directories(id, &upper, &host, false)?,
                None => {
                    self.changes.entry_mut(id).is_stale = true;
                    self.replace_children(id, Some(&upper), None)?;
                }
            }
        }
        self.match_hard_links();
        self.match_renames()?;
        for id in self.changes.ids().rev() {
            let entry = self.changes.entry_mut(id);
            entry.has_changes |= entry.change != Change::None;
            if let (true, Some(parent)) = (entry.has_changes, entry.parent) {
                self.changes.entry_mut(parent).has_changes = true;
            }
        }
        Ok(())
    }

    pub fn touch(&self) -> Option<&'a Touch> {
        self.stage.touches.get(&self.path)
    }

    /// Adds an entry for each name in either list, and visits each.
    fn visit_children(
        &mut self,
        id: EntryId,
        lists: [Vec<Listed>; 2],
        mut visit: impl FnMut(&mut Self, EntryId) -> io::Result<()>,
    ) -> io::Result<()> {
        let first = self.changes.ids().end;
        let [mut staged, mut hosted] = lists.map(|list| list.into_iter().peekable());
        loop {
            let new = staged.next_if(|new| hosted.peek().is_none_or(|old| new.name <= old.name));
            let old = hosted.next_if(|old| new.as_ref().is_none_or(|new| new.name == old.name));
            let Some(either) = new.as_ref().or(old.as_ref()) else { break };
            let (before, after) = (old.as_ref().map(|old| old.kind), new.as_ref().map(|new| new.kind));
            let inode = new.as_ref().map_or(0, |new| new.inode);
            self.changes
                .push(&either.name, Entry { parent: Some(id), before, after, inode, ..Entry::default() });
        }
        drop((staged, hosted));
        let children = first..self.changes.ids().end;
        self.changes.entry_mut(id).children = children.clone();

        self.depth += 1;
        for child in children {
            self.path.push(self.changes.name(child));
            check_depth(self.depth)?;
            visit(self, child)?;
            self.path.pop();
        }
        self.depth -= 1;
        Ok(())
    }

    /// Lists what is created and deleted beneath a replaced entry. Names and types are all it needs.
    fn replace_children(
        &mut self,
        id: EntryId,
        upper: Option<&Handle>,
        host: Option<&Handle>,
    ) -> io::Result<()> {
        let list = |directory: Option<&Handle>| directory.map_or(Ok(Vec::new()), Handle::list);
        // A directory that the host has just removed is a conflict, which the apply will find.
        let lists = [list(upper)?, if_present(list(host))?.unwrap_or_default()];
        self.visit_children(id, lists, |scanner, child| {
            if let Some(upper) = upper {
                scanner.identify(child, upper)?;
            }
            scanner.replace(child, upper, host)
        })
    }

    fn replace(&mut self, id: EntryId, upper: Option<&Handle>, host: Option<&Handle>) -> io::Result<()> {
        let Entry { before, after, .. } = self.changes[id];
        if before.is_some() || after.is_some() {
            self.changes.entry_mut(id).change = Change::Replaced;
        }
        let open = |parent: Option<&Handle>, kind| {
            let parent = parent.filter(|_| kind == Some(FileType::Directory));
            parent.map(|parent| parent.directory(self.changes.name(id))).transpose()
        };
        match (open(upper, after)?, if_present(open(host, before))?.flatten()) {
            (None, None) => Ok(()),
            (upper, host) => self.replace_children(id, upper.as_ref(), host.as_ref()),
        }
    }

    /// Finds out whether a staged entry is a whiteout, or has only inherited a stand-in's inode number.
    fn identify(&mut self, id: EntryId, upper: &Handle) -> io::Result<()> {
        let inode = self.changes[id].inode;
        if let Some(stand_in) = self.changes.stand_ins.get(&inode)
            && stand_in.generation != generation_of(upper.entry(self.changes.name(id))?.as_fd())
        {
            self.changes.stand_ins.remove(&inode);
        }
        if self.changes[id].after == Some(FileType::Device)
            && upper.status_of(self.changes.name(id))?.is_none_or(|status| status.is_whiteout())
        {
            self.changes.entry_mut(id).after = None;
        }
        Ok(())
    }

    fn merge_child(&mut self, id: EntryId, parent: Merged) -> io::Result<()> {
        if self.stage.layers.iter().any(|layer| layer.root.as_os_str() == self.path.as_os_str()) {
            let entry = self.changes.entry_mut(id);
            (entry.before, entry.after) = (None, None);
            return Ok(());
        }
        self.identify(id, parent.upper)?;
        let name = self.changes.name(id).to_owned();
        let host = parent.host.status_of(&name)?;
        self.changes.entry_mut(id).before = host.map(|host| host.kind);

        let settled = match (self.changes[id].after, host) {
            (Some(FileType::Directory), Some(host)) if host.is_directory() => {
                match if_present(parent.host.directory(&name))? {
                    Some(host) => {
                        let upper = parent.upper.directory(&name)?;
                        return self.both_directories(id, &upper, &host, parent.is_recreated);
                    }
                    None => false,
                }
            }
            (Some(after), Some(host)) if after == host.kind => match if_present(parent.host.entry(&name))? {
                Some(host) => {
                    self.compare_files(id, &parent.upper.entry(&name)?, &host, parent.is_recreated)?
                }
                None => false,
            },
            (Some(_), None) if parent.host_changed && !parent.is_recreated => {
                self.judge_absence(id, &parent.upper.entry(&name)?)?
            }
            _ => false,
        };
        if settled { Ok(()) } else { self.replace(id, Some(parent.upper), Some(parent.host)) }
    }

    /// The host lacks a staged path. Returns whether the command has no change there after all.
    fn judge_absence(&mut self, id: EntryId, upper: &Handle) -> io::Result<bool> {
        let status = upper.status()?;
        let touch = self.touch();
        let was_there = match touch {
            Some(touch) => touch.existed,
            None if status.is_directory() => {
                self.stage.directories.contains_key(&self.path)
                    || self.changes.stand_ins.contains_key(&status.inode)
                    || upper.is_copied_up()
            }
            None => false,
        };
        let is_idle = match status.is_directory() {
            true => was_there && touch.is_none() && upper.list()?.is_empty(),
            false => self.is_idle_copy(&status),
        };
        let entry = self.changes.entry_mut(id);
        entry.is_stale = was_there;
        entry.is_linked = status.is_linked();
        entry.after = entry.after.filter(|_| !is_idle);
        Ok(is_idle)
    }

    fn both_directories(
        &mut self,
        id: EntryId,
        upper: &Handle,
        host: &Handle,
        inherited: bool,
    ) -> io::Result<()> {
        let (staged, hosted) = (upper.status()?, host.status()?);
        let is_root = self.changes[id].parent.is_none();
        let is_recreated = inherited || (!is_root && upper.is_opaque()? && !self.appeared_meanwhile(&hosted));
        let is_stand_in = self.changes.stand_ins.contains_key(&staged.inode);
        let has_new_owner = !is_stand_in && (staged.uid, staged.gid) != (hosted.uid, hosted.gid);
        if is_recreated && (has_new_owner || self.renamed_directories.contains(&self.path)) {
            self.changes.entry_mut(id).change = Change::Replaced;
            return self.replace_children(id, Some(upper), Some(host));
        }

        let is_stale = (!is_recreated && self.is_another_directory(host, &hosted, &staged))
            || self.was_moved_in(host, &hosted, inherited)?;
        let entry = self.changes.entry_mut(id);
        (entry.inode, entry.is_recreated, entry.is_stale) = (hosted.inode, is_recreated, is_stale);
        let merged =
            Merged { upper, host, is_recreated, host_changed: hosted.changed_since(self.stage.started) };
        let lists = [upper.list()?, if is_recreated { host.list()? } else { Vec::new() }];
        self.visit_children(id, lists, |scanner, child| scanner.merge_child(child, merged))?;
        self.compare_directories(id, merged, &staged, &hosted)
    }

    /// An overlay may mark any new directory as opaque. That hides nothing that came later.
    fn appeared_meanwhile(&self, host: &Status) -> bool {
        let is_young = host.born.is_some_and(|born| born >= self.stage.started);
        host.changed_since(self.stage.started)
            && self.touch().map_or(is_young, |touch| !touch.existed || (is_young && !touch.rewritten))
    }

    /// Whether the host's directory is no longer the one that the command worked in.
    fn is_another_directory(&self, host: &Handle, hosted: &Status, staged: &Status) -> bool {
        let Some(first) = self.stage.directories.get(&self.path) else { return false };
        // Inode numbers are used again at once. On an overlay, a copy-up looks like a birth.
        let is_reborn = hosted.born.zip(staged.born).is_some_and(|(host, copy)| host > copy)
            && hosted.born >= Some(self.stage.started)
            && !host.is_on_overlay();
        (first.inode != hosted.inode || is_reborn) && self.touch().is_none_or(|touch| touch.existed)
    }

    pub fn notice(&mut self, notice: Notice) {
        self.notices.add(notice, &self.path);
    }
}

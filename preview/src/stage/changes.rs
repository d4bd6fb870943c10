//! What a stage amounts to: a tree of the paths in it, each compared with the host.
//!
//! A kept stage stores these types, so a change to them needs a new stored format.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::{Content, FileType, Hop};
use previewexec_policy::lossless;
use serde::{Deserialize, Serialize};

use super::files::Properties;
use super::writes::LinkEnd;
use super::{LinkedFile, StandIn, Timestamp};
use crate::Distortion;

/// An index into [`Changes`]. A parent's is lower than its children's.
pub type EntryId = u32;

/// A stage, compared with the host. About 60 bytes for each path, and its last component.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    #[serde(with = "lossless")]
    pub(super) directory: PathBuf,
    /// The upper directory of each root. The roots are the first entries, and are named by whole paths.
    #[serde(with = "lossless")]
    pub(super) uppers: Vec<PathBuf>,
    pub(super) started: Timestamp,
    pub(super) scanned: Timestamp,
    pub(super) entries: Vec<Entry>,
    pub(super) names: Vec<u8>,
    pub(super) properties: BTreeMap<EntryId, Properties>,
    pub(super) first_modes: BTreeMap<EntryId, u32>,
    pub(super) stand_ins: BTreeMap<u64, StandIn>,
    pub(super) link_sources: BTreeMap<EntryId, EntryId>,
    pub(super) link_ends: BTreeMap<EntryId, LinkEnd>,
    pub(super) contents: BTreeMap<EntryId, Content>,
    pub(super) vias: BTreeMap<EntryId, Vec<Hop>>,
    pub(super) distortions: Vec<Distortion>,
    pub(super) linked_files: BTreeMap<EntryId, LinkedFile>,
}

/// One path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub parent: Option<EntryId>,
    pub(super) name: Range<u32>,
    /// Sorted by name. Beneath a replaced directory, all that was there and all that is.
    pub children: Range<EntryId>,
    pub before: Option<FileType>,
    pub after: Option<FileType>,
    pub change: Change,
    /// The host's for a directory that stays, otherwise the stage's.
    pub inode: u64,
    /// This entry, or one beneath it, has a change.
    pub has_changes: bool,
    /// What the command saw here has since been deleted or replaced on the host.
    pub is_stale: bool,
    /// A directory that the command removed and made again. The host's stays, and is made to match.
    pub is_recreated: bool,
    /// The staged file has several names. Known only where the host has the path too.
    pub is_linked: bool,
    /// Its properties cannot be set in place, so the staged file takes the host's place.
    pub needs_replacing: bool,
    /// The entry whose host file was renamed to this path.
    pub origin: Option<EntryId>,
    /// How it compares with its origin.
    pub(super) arrival: Arrival,
    /// It is another entry's origin.
    pub is_moved: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    #[default]
    None,
    /// Only its modification time is new, as a by-product. That is no effect.
    Refreshed,
    Metadata,
    /// Created, deleted or given new content.
    Replaced,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Arrival {
    /// The same in every respect, as is all beneath it.
    Intact,
    /// The same as far as a report goes.
    #[default]
    Alike,
    NewMetadata,
    NewContent,
}

impl Entry {
    /// Whether the host's directory stays, so that its children change one by one.
    pub fn is_merged(&self) -> bool {
        self.after == Some(FileType::Directory) && self.change != Change::Replaced
    }

    pub fn is_effect(&self) -> bool {
        matches!(self.change, Change::Metadata | Change::Replaced)
    }

    /// Whether it was renamed and nothing else, so that its origin could take its place.
    pub fn is_intact(&self) -> bool {
        self.arrival == Arrival::Intact
    }
}

impl std::ops::Index<EntryId> for Changes {
    type Output = Entry;

    fn index(&self, id: EntryId) -> &Entry {
        &self.entries[id as usize]
    }
}

impl Changes {
    /// The stage's directory.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Split hard links, leftover pid and lock files, and the like.
    pub fn distortions(&self) -> &[Distortion] {
        &self.distortions
    }

    /// When the run began.
    pub fn started(&self) -> Timestamp {
        self.started
    }

    /// When the comparison with the host ended.
    pub fn scanned(&self) -> Timestamp {
        self.scanned
    }

    pub fn ids(&self) -> Range<EntryId> {
        0..self.entries.len() as EntryId
    }

    pub fn roots(&self) -> Range<EntryId> {
        0..self.uppers.len() as EntryId
    }

    pub fn name(&self, id: EntryId) -> &OsStr {
        self.name_of(&self[id])
    }

    fn name_of(&self, entry: &Entry) -> &OsStr {
        OsStr::from_bytes(&self.names[entry.name.start as usize..entry.name.end as usize])
    }

    /// The entry itself, then its parent, and so on.
    pub fn ancestors(&self, id: EntryId) -> impl Iterator<Item = EntryId> {
        std::iter::successors(Some(id), |id| self[*id].parent)
    }

    /// Its real path on the host.
    pub fn path(&self, id: EntryId) -> PathBuf {
        self.ancestors(id).collect::<Vec<_>>().into_iter().rev().map(|id| self.name(id)).collect()
    }

    /// Its path in the stage.
    pub fn staged_path(&self, id: EntryId) -> PathBuf {
        let root = self.ancestors(id).last().unwrap_or(id);
        let mut path = self.uppers[root as usize].clone();
        path.extend(&self.path_beneath(root, id));
        path
    }

    /// Its path relative to one of its ancestors.
    pub fn path_beneath(&self, top: EntryId, id: EntryId) -> PathBuf {
        let below: Vec<_> = self.ancestors(id).take_while(|id| *id != top).collect();
        below.into_iter().rev().map(|id| self.name(id)).collect()
    }

    /// What is new in an entry that is [`Change::Refreshed`] or [`Change::Metadata`].
    pub fn new_properties(&self, id: EntryId) -> Option<&Properties> {
        self.properties.get(&id)
    }

    /// The mode that the command saw on a directory whose mode it changed.
    pub fn first_mode(&self, id: EntryId) -> Option<u32> {
        self.first_modes.get(&id).copied()
    }

    /// What the staged entry stands in for, if it has not been given its true owner and mode.
    pub fn stand_in(&self, id: EntryId) -> Option<&StandIn> {
        self.stand_ins.get(&self[id].inode).filter(|_| !self[id].is_merged())
    }

    /// The unchanged host file to which this entry is a new hard link.
    pub fn link_source(&self, id: EntryId) -> Option<EntryId> {
        self.link_sources.get(&id).copied()
    }

    pub fn child(&self, id: EntryId, name: &OsStr) -> Option<EntryId> {
        let Range { start, end } = self[id].children;
        let children = &self.entries[start as usize..end as usize];
        let found = children.binary_search_by(|child| self.name_of(child).cmp(name));
        found.ok().map(|index| start + index as EntryId)
    }

    /// The deepest entry on the way to a real path, and whether it is that path's own.
    pub(super) fn nearest(&self, path: &Path) -> Option<(EntryId, bool)> {
        let roots = self.roots().filter_map(|root| Some((root, path.strip_prefix(self.name(root)).ok()?)));
        let (mut id, rest) = roots.min_by_key(|(_, rest)| rest.as_os_str().len())?;
        for name in rest {
            match self.child(id, name) {
                Some(child) => id = child,
                None => return Some((id, false)),
            }
        }
        Some((id, true))
    }

    /// The entry at a real path.
    pub fn find(&self, path: &Path) -> Option<EntryId> {
        self.nearest(path).filter(|(_, exact)| *exact).map(|(id, _)| id)
    }

    /// The host's hard-linked file at this real path, as the command saw it.
    pub fn linked_file(&self, path: &Path) -> Option<&LinkedFile> {
        self.linked_files.get(&self.find(path)?)
    }

    /// Whether the stage leaves an entry at this real path.
    pub fn leaves(&self, path: &Path) -> bool {
        self.find(path).is_some_and(|id| self[id].after.is_some())
    }

    /// Each entry of these trees with its real path, parents first.
    pub fn walk(&self, tops: Range<EntryId>) -> impl Iterator<Item = (EntryId, PathBuf)> {
        let parent = tops.clone().next().and_then(|top| self[top].parent);
        let mut levels = vec![(tops, parent.map(|parent| self.path(parent)).unwrap_or_default())];
        std::iter::from_fn(move || {
            loop {
                let (siblings, directory) = levels.last_mut()?;
                let Some(id) = siblings.next() else {
                    levels.pop();
                    continue;
                };
                let mut path = PathBuf::with_capacity(directory.as_os_str().len() + self[id].name.len() + 1);
                path.extend([directory.as_os_str(), self.name(id)]);
                if !self[id].children.is_empty() {
                    levels.push((self[id].children.clone(), path.clone()));
                }
                return Some((id, path));
            }
        })
    }

    pub(super) fn push(&mut self, name: &OsStr, entry: Entry) {
        let start = self.names.len() as u32;
        self.names.extend_from_slice(name.as_bytes());
        self.entries.push(Entry { name: start..self.names.len() as u32, ..entry });
    }

    pub(super) fn entry_mut(&mut self, id: EntryId) -> &mut Entry {
        &mut self.entries[id as usize]
    }
}

//! Finds what new links lead to: hard links by inode, symbolic ones by name.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;

use super::files::Handle;
use super::scan::Scanner;
use super::writes::LinkEnd;
use super::{Change, Changes, EntryId};

/// The kernel's limit on links in one lookup.
const HOP_LIMIT: usize = 40;

/// One name of a staged file, at which the host has the same content.
pub(super) struct Namesake {
    pub id: EntryId,
    pub host_inode: u64,
    /// The properties are the same too.
    pub is_same: bool,
    /// The command never removed this name.
    pub in_place: bool,
}

impl Scanner<'_> {
    /// Linking to a host file copies it up. The link should land on the host's file, not on that copy.
    pub fn match_hard_links(&mut self) {
        let mut sources = std::collections::HashMap::new();
        for (inode, namesakes) in &self.namesakes {
            let unchanged = namesakes.iter().filter(|namesake| namesake.is_same);
            let source = unchanged.min_by_key(|namesake| !namesake.in_place);
            for namesake in namesakes {
                let entry = self.changes.entry_mut(namesake.id);
                if source.is_some_and(|source| source.host_inode == namesake.host_inode) {
                    entry.change = Change::None;
                } else if source.is_some() || (namesake.is_same && entry.change == Change::None) {
                    // It has the bytes that it had, but now shares them with another name.
                    (entry.change, entry.needs_replacing) = (Change::Metadata, true);
                }
            }
            sources.extend(source.map(|source| (*inode, source.id)));
        }
        if sources.is_empty() {
            return;
        }
        for id in self.changes.ids() {
            let entry = &self.changes[id];
            if entry.is_effect() && entry.after.is_some_and(|kind| kind != FileType::Directory) {
                let source = sources.get(&entry.inode).map(|source| (id, *source));
                self.changes.link_sources.extend(source);
            }
        }
    }
}

impl LinkEnd {
    /// Follows a link at `path` through the tree that `entry_at` shows. A name that is missing is taken
    /// for a directory, as it may become one.
    pub(crate) fn find(path: &Path, target: PathBuf, entry_at: &dyn Fn(&Path) -> Option<Handle>) -> Self {
        // Where the links in there lead depends on who follows them.
        let entry_at = |path: &Path| if path.starts_with("/proc") { None } else { entry_at(path) };
        let mut resolved = path.parent().unwrap_or(path).to_owned();
        let components = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut rest, mut hops) = (components(&target), 0);
        while let Some(name) = rest.pop() {
            if name == ".." {
                resolved.pop();
            } else if name != "." {
                resolved.push(name);
                let link = entry_at(&resolved).and_then(|entry| entry.target().ok());
                if let Some(next) = link.filter(|_| hops < HOP_LIMIT) {
                    hops += 1;
                    resolved.pop();
                    rest.extend(components(&next));
                }
            }
        }
        let found = entry_at(&resolved).and_then(|entry| entry.status().ok());
        let is_executable =
            found.is_some_and(|found| found.kind == FileType::File && found.mode & 0o111 != 0);
        Self { target, resolved, kind: found.map(|found| found.kind), is_executable }
    }
}

impl Changes {
    /// Follows a staged symbolic link through the tree as it will be once the stage is applied.
    pub(super) fn follow(&self, id: EntryId, path: &Path) -> io::Result<LinkEnd> {
        let target = Handle::at(&self.staged_path(id))?.target()?;
        Ok(LinkEnd::find(path, target, &|path| self.after_apply(path)))
    }

    fn after_apply(&self, path: &Path) -> Option<Handle> {
        let place: PathBuf = match self.nearest(path) {
            Some((id, true)) if self[id].is_effect() => self[id].after.map(|_| self.staged_path(id))?,
            Some((id, false)) if self[id].change == Change::Replaced => return None,
            _ => path.to_owned(),
        };
        Handle::at(&place).ok()
    }
}

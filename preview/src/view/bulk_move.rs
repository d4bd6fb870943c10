//! Renames a large directory that the run has not touched, by copying it straight into the upper layer.
//!
//! Through the overlay, each entry would cost a copy-up, a rename and a whiteout, one after another.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::{View, parent_of};
use crate::stage::files::{Handle, LastDirectory, Visited, survey};
use crate::stage::{BATCH, in_parallel, remove_tree};

/// The paths of a tree, relative to its top.
#[derive(Default)]
struct Listing {
    /// Parents first.
    directories: Vec<PathBuf>,
    files: Vec<PathBuf>,
    /// Each further name of a file, after its first.
    links: Vec<[PathBuf; 2]>,
}

impl View {
    /// `to` is a name that the overlay has never looked up. Unless this returns `true`, nothing has moved.
    pub(super) fn move_in_bulk(&self, from: &Path, to: &Path) -> bool {
        let Some(listing) = self.is_untouched(from).then(|| self.list_plain_tree(from)).flatten() else {
            return false;
        };
        let Some(copy) =
            self.layer_of(to).map(|layer| layer.upper_path(to)).filter(|_| listing.files.len() > BATCH)
        else {
            return false;
        };
        let is_moved = self.raise_directory(parent_of(to)).is_ok()
            && listing.copy(from, &copy).is_ok()
            && self.remove_in_bulk(from).is_ok();
        if !is_moved {
            let _ = LastDirectory::default()
                .of(&copy)
                .and_then(|(parent, name)| remove_tree(parent.as_fd(), name));
        }
        is_moved
    }

    /// `None` if some entry would need a stand-in.
    fn list_plain_tree(&self, top: &Path) -> Option<Listing> {
        let ids = &self.ids;
        let note = |found: &mut Vec<_>, &Visited { path, status, .. }: &Visited| {
            if !ids.maps_user(status.uid) || !ids.maps_group(status.gid) {
                return Err(io::ErrorKind::Unsupported.into());
            }
            let shared = status.is_linked().then_some(status.inode);
            found.push((path.strip_prefix(top).unwrap_or(path).to_owned(), status.is_directory(), shared));
            Ok(())
        };
        let found = survey(&Handle::directory_at(top).ok()?, top, &note).ok()?;
        let (mut listing, mut first_names) = (Listing::default(), HashMap::new());
        for (path, is_directory, shared) in found.into_iter().flatten() {
            if is_directory {
                listing.directories.push(path);
            } else if let Some(first) = shared.and_then(|inode| first_names.get(&inode)) {
                listing.links.push([PathBuf::clone(first), path]);
            } else {
                first_names.extend(shared.map(|inode| (inode, path.clone())));
                listing.files.push(path);
            }
        }
        Some(listing)
    }
}

impl Listing {
    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let beneath = |top: &Path, path: &Path| top.iter().chain(path).collect::<PathBuf>();
        let mut last = LastDirectory::default();
        for path in &self.directories {
            last.of(&beneath(to, path)).and_then(|(parent, name)| parent.create_directory(name))?;
        }
        let copied = in_parallel(&self.files, BATCH, |files| {
            let (mut sources, mut copies) = (LastDirectory::default(), LastDirectory::default());
            files.iter().try_for_each(|path| {
                let (source, copy) = (sources.entry(&from.join(path))?.opened(), to.join(path));
                let ((parent, name), status) = (copies.of(&copy)?, source.status()?);
                parent.create_like(name, (&source, &status), drop)?.copy_properties(&source, &status)
            })
        });
        copied.into_iter().collect::<io::Result<()>>()?;
        for [first, other] in &self.links {
            let file = Handle::at(&to.join(first))?;
            last.of(&to.join(other)).and_then(|(parent, name)| parent.link(name, &file))?;
        }
        self.directories.iter().rev().try_for_each(|path| {
            let source = Handle::directory_at(&beneath(from, path))?;
            Handle::directory_at(&beneath(to, path))?.copy_properties(&source, &source.status()?)
        })
    }
}

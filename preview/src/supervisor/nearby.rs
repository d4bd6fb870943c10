//! A shortcut for runs of calls in one directory, as when a tree is unpacked, searched or removed.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Stat};
use rustix::io::Result;

use crate::view::{View, split_last};

/// One for each of a few threads that work side by side.
const KEPT: usize = 4;

/// Handles on the latest directories, which spare a walk from the root through the overlay.
#[derive(Default)]
pub(super) struct Nearby(Vec<(OsString, Option<OwnedFd>)>);

impl Nearby {
    /// Call it whenever a directory may come to have another name.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn stat(&mut self, view: &View, path: &Path) -> Result<Stat> {
        let (parent, name) = split_last(path);
        // Elsewhere the host could replace a directory unseen.
        if !view.is_direct(parent.as_ref()) {
            return view.tree.stat(path);
        }
        let Some((_, handle)) = self.0.iter_mut().find(|(known, _)| known == parent) else {
            self.0.truncate(KEPT - 1);
            self.0.insert(0, (parent.to_owned(), None));
            return view.tree.stat(path);
        };
        let directory = match handle {
            Some(directory) => directory,
            None => handle.insert(view.tree.handle(parent.as_ref())?),
        };
        rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
    }
}

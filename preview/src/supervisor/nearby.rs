//! A shortcut for runs of calls in one directory, as when a tree is unpacked, searched or removed.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Stat};
use rustix::io::Result;

use crate::view::View;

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
        let bytes = path.as_os_str().as_bytes();
        let (parent, name) = bytes.split_at(bytes.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
        let parent = OsStr::from_bytes(parent);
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
        rustix::fs::statat(directory, &name[1..], AtFlags::SYMLINK_NOFOLLOW)
    }
}

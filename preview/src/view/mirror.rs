//! Overlays on directories that have a mount beneath them.
//!
//! The kernel refuses such a directory as a lower layer. A mirror takes its place: an empty stub for each
//! entry, with the host's entry mounted on top. A file's stub is filled when it is first changed, and a
//! subdirectory gets a layer of its own.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode};
use rustix::io::{Errno, Result};

use super::copy::{copy_entry, copy_metadata, fill, handle_in};
use super::layers::Mirror;
use super::tree::{Tree, kind};
use super::{View, parent_of};
use crate::sandbox::channel::Request;

/// Each entry takes a mount, and the kernel allows 100,000 in all.
const MOST_ENTRIES: usize = 20_000;

impl View {
    pub(super) fn make_mirror(&self, root: &Path, directory: PathBuf) -> io::Result<Mirror> {
        let names = Tree::HOST.list(root)?;
        if names.len() > MOST_ENTRIES {
            return Err(io::Error::other(format!(
                "it has a mount beneath it and over {MOST_ENTRIES} entries"
            )));
        }
        rustix::fs::mkdir(&directory, Mode::RWXU)?;
        let stubs = Tree::HOST.handle(&directory)?;
        let mut bound = HashSet::new();
        for name in names {
            let path = root.join(&name);
            // Looking at a mount point could wake an automounter or wait for a dead server.
            if self.is_mount_point(&path) && super::tree::is_directory_without_asking(&path) {
                rustix::fs::mkdirat(&stubs, &name, Mode::RWXU)?;
                bound.insert(name);
                continue;
            }
            // It may have gone since it was listed.
            let Ok(entry) = Tree::HOST.handle(&path) else { continue };
            let stat = rustix::fs::fstat(&entry)?;
            match kind(&stat) {
                FileType::Directory => rustix::fs::mkdirat(&stubs, &name, Mode::RWXU)?,
                FileType::Symlink | FileType::Fifo | FileType::Socket => {
                    copy_entry(&entry, stubs.as_fd(), &name)?;
                    continue;
                }
                _ => rustix::fs::mknodat(&stubs, &name, FileType::RegularFile, Mode::RWXU, 0)?,
            }
            // The overlay keeps the mode and owner that it first sees.
            copy_metadata(&entry, &handle_in(stubs.as_fd(), &name)?)?;
            bound.insert(name);
        }
        Ok(Mirror { directory, bound })
    }

    fn is_mount_point(&self, path: &Path) -> bool {
        self.mount_points.as_ref().is_some_and(|points| points.contains(path))
    }

    /// The stub of `path`, if that is an entry of a mirror and still shows the host's.
    pub(crate) fn stub_of(&self, path: &Path) -> Option<PathBuf> {
        let mut layers = self.layers.iter().filter(|layer| layer.mirror.is_some());
        let mirror = layers.find(|layer| Some(layer.root.as_path()) == path.parent())?.mirror.as_ref()?;
        path.file_name().filter(|name| mirror.bound.contains(*name)).map(|name| mirror.directory.join(name))
    }

    /// Makes a mirror's entry part of its layer, so that it can be changed. A directory must be empty.
    pub(crate) fn release(&mut self, path: &Path) -> Result<()> {
        let Some(stub) = self.stub_of(path) else { return Ok(()) };
        if kind(&self.tree.stat(path)?) != FileType::Directory {
            fill(&self.tree.handle(path)?, &Tree::HOST.handle(&stub)?)?;
        } else if self.is_mount_point(path) {
            return Err(Errno::BUSY);
        } else if !self.tree.list(path)?.is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        self.sandbox.ask(&Request::Detach(path.into())).map_err(|_| Errno::BUSY)?;
        self.drop_layers_within(path);
        let mirrors = self.layers.iter_mut().filter(|layer| layer.root == parent_of(path));
        for (mirror, name) in mirrors.filter_map(|layer| layer.mirror.as_mut()).zip(path.file_name()) {
            mirror.bound.remove(name);
        }
        Ok(())
    }
}

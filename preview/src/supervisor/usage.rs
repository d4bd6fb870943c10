//! How much a sandbox holds: processes, memory and disk.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::processes::StatusFile;
use crate::sandbox::Sandbox;

const BLOCK: u64 = 512;

pub(super) struct Usage<'a>(pub &'a Sandbox);

impl Usage<'_> {
    /// What is in the private `/dev`, and so in `/dev/shm`.
    pub(super) fn shared_memory_files(&self) -> u64 {
        rustix::fs::statvfs(format!("/proc/{}/root/dev", self.0.init))
            .map_or(0, |space| (space.f_blocks - space.f_bfree) * space.f_frsize)
    }

    /// Resident memory that no disk backs.
    pub(super) fn memory(&self, processes: &[PathBuf]) -> u64 {
        let statuses = processes.iter().filter_map(|process| fs::read(process.join("status")).ok());
        let statuses: Vec<_> = statuses.map(StatusFile::from).collect();
        let total = |key| statuses.iter().filter_map(|status| status.number(key, 10)).sum::<u64>() * 1024;
        // A file that is mapped is in both.
        total("RssAnon") + total("RssShmem").max(self.shared_memory_files())
    }

    /// Files on disk that are open for writing and have no name, so that no walk finds them.
    pub(super) fn nameless_files(&self) -> u64 {
        let size = |descriptor: DirEntry| {
            let is_written = descriptor.metadata().ok()?.mode() & libc::S_IWUSR != 0;
            let name = fs::read_link(descriptor.path()).ok()?.into_os_string().into_encoded_bytes();
            let is_on_disk = !name.starts_with(b"/dev/") && !name.starts_with(b"/memfd:");
            let file = (is_written && is_on_disk && name.ends_with(b" (deleted)"))
                .then(|| fs::metadata(descriptor.path()))?
                .ok()?;
            (file.nlink() == 0).then_some(((file.dev(), file.ino()), file.blocks() * BLOCK))
        };
        let descriptors = self.0.processes().flat_map(|process| entries(&process.join("fd")));
        descriptors.filter_map(size).collect::<HashMap<_, _>>().values().sum()
    }
}

pub(super) fn size_of_tree(top: &Path) -> u64 {
    let (mut size, mut pending) = (0, vec![top.to_owned()]);
    while let Some(directory) = pending.pop() {
        for entry in entries(&directory) {
            let Ok(found) = entry.metadata() else { continue };
            if found.is_dir() {
                pending.push(entry.path());
            }
            size += found.blocks() * BLOCK / if found.is_dir() { 1 } else { found.nlink().max(1) };
        }
    }
    size
}

/// What vanishes meanwhile holds nothing.
fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

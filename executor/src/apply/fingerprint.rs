//! Sums up a tree so that a later change shows.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use previewexec_preview::stage::files::{Handle, Status, Visited, survey};

use super::git_index;

/// What shows that one entry was written or replaced. Moving or copying it changes nothing here.
pub fn mark(status: &Status) -> u64 {
    shorten(blake3::hash(&traits(status)))
}

fn traits(status: &Status) -> [u8; 32] {
    let (size, time) =
        if status.is_directory() { Default::default() } else { (status.size, status.modified) };
    let kind_and_mode = (status.kind as u64) << 32 | u64::from(status.mode);
    let words = [kind_and_mode, size, time.seconds as u64, time.nanoseconds.into()].map(u64::to_le_bytes);
    std::array::from_fn(|index| words[index / 8][index % 8])
}

/// The names, marks, owners and attributes of a whole tree in one number, and the bytes that it takes up. `path` is where
/// it belongs on the host. A git index counts by its entries, since every `git status` may rewrite it.
pub fn fingerprint(top: &Handle, path: &Path) -> io::Result<(u64, u64)> {
    fingerprint_without(top, path, &|_| false)
}

/// The number that the tree would have without some of its entries. Their bytes still count.
pub fn fingerprint_without(
    top: &Handle,
    path: &Path,
    is_left_out: &(dyn Fn(&Visited) -> bool + Sync),
) -> io::Result<(u64, u64)> {
    let above = path.as_os_str().len();
    let parts = survey(top, path, &|(sum, bytes): &mut (u64, u64), entry| {
        let Visited { path, status, .. } = entry;
        *bytes += status.disk_bytes;
        if is_left_out(entry) {
            return Ok(());
        }
        let name = &path.as_os_str().as_bytes()[above..];
        let summary = match git_index::is_index(path)
            .then(|| git_index::digest_of(&entry.open().ok()?))
            .flatten()
        {
            Some(staged) => postcard::to_stdvec(&(name, staged)),
            None => postcard::to_stdvec(&(name, traits(status), status.uid, status.gid, entry.attributes()?)),
        };
        *sum ^= shorten(blake3::hash(&summary.map_err(io::Error::other)?));
        Ok(())
    })?;
    Ok(parts.into_iter().fold((0, 0), |all, part| (all.0 ^ part.0, all.1 + part.1)))
}

pub fn shorten(hash: blake3::Hash) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

//! Walks a tree, and sums it up so that a later change shows.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use previewexec_preview::stage::files::{Attributes, Handle, Listed, Status, check_depth, if_present};
use previewexec_preview::stage::in_parallel;

use super::git_index;

/// One entry of a tree.
pub struct Visited<'a> {
    pub path: &'a Path,
    pub status: &'a Status,
    /// The entry's directory and its name there, or the top itself.
    place: (&'a Handle, Option<&'a OsStr>),
}

impl Visited<'_> {
    pub fn open(&self) -> io::Result<Handle> {
        let (handle, name) = self.place;
        name.map_or_else(|| handle.duplicate(), |name| handle.entry(name))
    }

    fn attributes(&self) -> io::Result<Attributes> {
        match self.place {
            (directory, Some(name)) if directory.child_lacks_attributes(name) => Ok(Attributes::new()),
            _ => {
                Ok(if_present(self.open().and_then(|entry| entry.readable_attributes()))?.unwrap_or_default())
            }
        }
    }
}

type Visit<'a, T> = dyn Fn(&mut T, &Visited) -> io::Result<()> + Sync + 'a;

/// A tree with more entries than this is shared out among threads.
const ALONE: usize = 500;

/// Visits `top`, which is called `path`, and all beneath it, in no order. Enters no mount. The visits
/// add to any number of results.
pub fn survey<T: Default + Send>(top: &Handle, path: &Path, visit: &Visit<T>) -> io::Result<Vec<T>> {
    let (status, mut first) = (&top.status()?, T::default());
    visit(&mut first, &Visited { path, status, place: (top, None) })?;
    // Returns how many entries it had. The directories among them join `waiting`.
    let visit_directory = |beneath: &Path, result: &mut T, waiting: &mut VecDeque<PathBuf>| {
        check_depth(beneath.iter().count())?;
        let opened = if beneath.as_os_str().is_empty() { top.duplicate() } else { top.directory(beneath) };
        let Some(directory) = &if_present(opened)? else { return Ok(0) };
        let entries = if_present(directory.list())?.unwrap_or_default();
        let mut path: PathBuf = path.iter().chain(beneath).collect();
        for Listed { name, .. } in &entries {
            let Some(status) = &directory.status_of(name)? else { continue };
            path.push(name);
            visit(result, &Visited { path: &path, status, place: (directory, Some(name)) })?;
            path.pop();
            waiting.extend((status.is_directory() && !status.is_mount_point).then(|| beneath.join(name)));
        }
        io::Result::Ok(entries.len())
    };

    let (mut waiting, mut seen) = (VecDeque::from_iter(status.is_directory().then(PathBuf::new)), 0);
    while (seen < ALONE || waiting.len() < 2)
        && let Some(next) = waiting.pop_front()
    {
        seen += visit_directory(&next, &mut first, &mut waiting)?;
    }
    let rest = in_parallel(waiting.make_contiguous(), 1, |tops| {
        let (mut result, mut waiting) = (T::default(), VecDeque::from(tops.to_vec()));
        while let Some(next) = waiting.pop_back() {
            visit_directory(&next, &mut result, &mut waiting)?;
        }
        Ok(result)
    });
    [Ok(first)].into_iter().chain(rest).collect()
}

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

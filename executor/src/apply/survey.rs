//! Walks a tree, and sums it up so that a later change shows.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use previewexec_preview::stage::files::{Attributes, Handle, Status, check_depth, if_present};

use super::git_index;

/// One entry of a tree.
pub struct Visited<'a> {
    pub path: &'a Path,
    pub status: &'a Status,
    /// The entry's directory and its name there, or the top itself.
    place: (&'a Handle, Option<&'a OsStr>),
}

impl Visited<'_> {
    fn open(&self) -> io::Result<Handle> {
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

type Visit<'a> = dyn FnMut(&Visited) -> io::Result<()> + 'a;

/// Visits `top`, which is called `path`, and all beneath it in order of name. Enters no mount.
pub fn survey(top: &Handle, path: &Path, visit: &mut Visit) -> io::Result<()> {
    let status = &top.status()?;
    visit(&Visited { path, status, place: (top, None) })?;
    if status.is_directory() { descend(top, &mut path.to_owned(), 0, visit) } else { Ok(()) }
}

fn descend(directory: &Handle, path: &mut PathBuf, depth: usize, visit: &mut Visit) -> io::Result<()> {
    check_depth(depth)?;
    for entry in if_present(directory.list())?.unwrap_or_default() {
        let Some(status) = &directory.status_of(&entry.name)? else { continue };
        path.push(&entry.name);
        visit(&Visited { path, status, place: (directory, Some(&entry.name)) })?;
        if status.is_directory()
            && !status.is_mount_point
            && let Some(child) = if_present(directory.directory(&entry.name))?
        {
            descend(&child, path, depth + 1, visit)?;
        }
        path.pop();
    }
    Ok(())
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
    let (mut hasher, mut bytes) = (blake3::Hasher::new(), 0);
    let above = path.as_os_str().len();
    survey(top, path, &mut |entry| {
        let Visited { path, status, .. } = entry;
        bytes += status.disk_bytes;
        hasher.update(&path.as_os_str().as_bytes()[above..]).update(&[0]);
        if let Some(staged) =
            git_index::is_index(path).then(|| git_index::digest_of(&entry.open().ok()?)).flatten()
        {
            hasher.update(&staged.to_le_bytes());
            return Ok(());
        }
        let properties = (traits(status), status.uid, status.gid, entry.attributes()?);
        hasher.update(&postcard::to_stdvec(&properties).map_err(io::Error::other)?);
        Ok(())
    })?;
    Ok((shorten(hasher.finalize()), bytes))
}

pub fn shorten(hash: blake3::Hash) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

//! Walks a tree, with several threads if it is large.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::{Attributes, Handle, Listed, Status, check_depth, if_present};
use crate::stage::in_parallel;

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

    pub fn attributes(&self) -> io::Result<Attributes> {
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

/// Visits `top`, which is called `path`, and all beneath it, and enters no mount. The visits add to
/// any number of results, in which a directory comes before its entries.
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

//! Snapshots of a directory, for `assert_eq!`.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{lgetxattr, llistxattr};

/// Each entry by its relative path, the top included. Times and inode numbers are left out, so that
/// trees made apart can be equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree(pub BTreeMap<PathBuf, Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// In octal, with the file type.
    pub mode: String,
    pub owner: (u32, u32),
    /// A file's bytes or a link's target, escaped.
    pub content: String,
    /// Extended attributes, ACLs among them.
    pub attributes: BTreeMap<String, Vec<u8>>,
    /// The first name in the tree that is a hard link to the same file.
    pub same_file_as: Option<PathBuf>,
    pub modified: Option<(i64, i64)>,
}

impl Tree {
    pub fn of(top: impl AsRef<Path>) -> Self {
        Self::walk(top.as_ref(), false, &[])
    }

    /// With modification times, to show that one tree was not touched.
    pub fn with_times(top: impl AsRef<Path>) -> Self {
        Self::with_times_except(top, &[])
    }

    /// The same, but never enters these relative paths. A call clears up its stage after it has exited.
    pub fn with_times_except(top: impl AsRef<Path>, skipped: &[&str]) -> Self {
        Self::walk(top.as_ref(), true, skipped)
    }

    /// Leaves out a relative path and all beneath it.
    pub fn without(mut self, path: impl AsRef<Path>) -> Self {
        self.0.retain(|name, _| !name.starts_with(&path));
        self
    }

    /// Like `assert_eq!`, but shows only the entries that differ.
    #[track_caller]
    pub fn assert_same(&self, expected: &Self) {
        let names = self.0.keys().chain(expected.0.keys().filter(|name| !self.0.contains_key(*name)));
        let differences: Vec<String> = names
            .map(|name| (name, self.0.get(name), expected.0.get(name)))
            .filter(|(_, found, expected)| found != expected)
            .map(|(name, found, expected)| format!("{name:?}\n     found {found:?}\n  expected {expected:?}"))
            .collect();
        assert!(differences.is_empty(), "the trees differ:\n{:.8000}", differences.join("\n"));
    }

    fn walk(top: &Path, with_times: bool, skipped: &[&str]) -> Self {
        let (mut entries, mut first_names) = (BTreeMap::new(), HashMap::new());
        let mut waiting = vec![(PathBuf::new(), top.to_owned())];
        while let Some((name, path)) = waiting.pop() {
            if skipped.iter().any(|skipped| name == Path::new(skipped)) {
                continue;
            }
            let metadata = path.symlink_metadata().unwrap_or_else(|error| panic!("{path:?}: {error}"));
            if metadata.is_dir() {
                let children = fs::read_dir(&path).into_iter().flatten();
                let mut children: Vec<_> = children.map(|child| child.unwrap().file_name()).collect();
                children.sort();
                waiting.extend(children.iter().rev().map(|child| (name.join(child), path.join(child))));
            }
            let first = first_names.entry((metadata.dev(), metadata.ino())).or_insert_with(|| name.clone());
            let entry = Entry {
                mode: format!("{:o}", metadata.mode()),
                owner: (metadata.uid(), metadata.gid()),
                content: content(&path, &metadata),
                attributes: attributes(&path),
                same_file_as: (*first != name).then(|| first.clone()),
                modified: with_times.then(|| (metadata.mtime(), metadata.mtime_nsec())),
            };
            entries.insert(name, entry);
        }
        Self(entries)
    }
}

fn content(path: &Path, metadata: &Metadata) -> String {
    let bytes = if metadata.is_symlink() {
        fs::read_link(path).map(|target| target.into_os_string().into_encoded_bytes())
    } else if metadata.is_file() {
        fs::read(path)
    } else {
        Ok(Vec::new())
    };
    bytes.map_or_else(
        |_| format!("{} unreadable bytes", metadata.len()),
        |bytes| bytes.escape_ascii().to_string(),
    )
}

fn attributes(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let (mut names, mut value) = ([0; 4096], [0; 4096]);
    let length = llistxattr(path, &mut names).unwrap_or(0);
    let names = names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names
        .map(|name| {
            let length = lgetxattr(path, name, &mut value).unwrap_or(0);
            (name.escape_ascii().to_string(), value[..length].to_vec())
        })
        .collect()
}

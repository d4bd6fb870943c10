//! What the rules need to know about the host. The caller finds it out; this crate only asks.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// The real, absolute directories that rules speak of.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The call came from a place that is no project, such as the home directory. Relative rules
    /// start at `workspace`, but no mode may write it.
    pub no_workspace: bool,
    /// The workspace's git directory and common directory, where they lie outside it.
    pub git_dirs: Vec<PathBuf>,
    pub temp_dirs: Vec<PathBuf>,
    /// `$XDG_CONFIG_HOME/previewexec`.
    pub config_dir: PathBuf,
    /// `$XDG_STATE_HOME/previewexec`.
    pub state_dir: PathBuf,
}

impl Places {
    /// A path as someone typed it in `directory`, where `~` is the home directory.
    pub fn expand(&self, path: &Path, directory: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| directory.join(path), |rest| self.home.join(rest))
    }

    pub(crate) fn in_workspace(&self, path: &Path) -> bool {
        !self.no_workspace && is_within(path, &self.workspace)
    }

    /// The entry of a temporary directory that is or holds this path. A workspace or home that lies
    /// beneath a temporary directory is no part of it.
    pub fn temp_entry(&self, path: &Path) -> Option<PathBuf> {
        let holding = self.temp_dirs.iter().filter_map(|dir| Some((dir, beneath(path, dir)?)));
        let (dir, rest) = holding.min_by_key(|(_, rest)| rest.len())?;
        let is_set_apart = |root: &Path| is_within(path, root) && !is_within(dir, root);
        if is_set_apart(&self.home) || (!self.no_workspace && is_set_apart(&self.workspace)) {
            return None;
        }
        Some(dir.join(OsStr::from_bytes(names(rest).next()?)))
    }
}

/// Facts about the host as it was before the run. The provided answers describe an empty one.
pub trait Site: Debug + Send + Sync {
    /// One of the caller's environment variables.
    fn var(&self, _name: &str) -> Option<&OsStr> {
        None
    }

    fn locate(&self, path: &Path) -> Location {
        Location { real: path.to_owned(), links: Vec::new(), exists: false }
    }

    /// Whether the name exists at this moment, even as a dangling link. `locate` may answer from memory,
    /// which a live run outdates.
    fn has_entry(&self, path: &Path) -> bool {
        self.locate(path).exists
    }

    /// Whether the name is a symbolic link at this moment.
    fn is_link(&self, _path: &Path) -> bool {
        false
    }

    /// The symbolic links that lie directly in a directory.
    fn links_in(&self, _directory: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// A small regular file's bytes.
    fn read(&self, _file: &Path) -> Option<Vec<u8>> {
        None
    }

    fn temp_owner(&self, _entry: &Path, _agent: &str) -> TempOwner {
        TempOwner::Nobody
    }
}

/// Where a path leads.
#[derive(Clone, Debug)]
pub struct Location {
    pub real: PathBuf,
    /// The symbolic links on the way.
    pub links: Vec<PathBuf>,
    pub exists: bool,
}

/// Who made an entry of a temporary directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TempOwner {
    /// It does not exist.
    Nobody,
    Agent,
    Other,
}

/// What follows `root` in `path`, if it lies there by whole components. Both are in normal form,
/// which makes this several times quicker than [`Path::strip_prefix`].
pub(crate) fn beneath<'a>(path: &'a Path, root: &Path) -> Option<&'a [u8]> {
    let root = root.as_os_str().as_bytes();
    match path.as_os_str().as_bytes().strip_prefix(root)? {
        _ if root.is_empty() => None,
        [b'/', rest @ ..] => Some(rest),
        rest => (rest.is_empty() || root == b"/").then_some(rest),
    }
}

pub(crate) fn is_within(path: &Path, root: &Path) -> bool {
    beneath(path, root).is_some()
}

pub(crate) fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    path.split(|byte| *byte == b'/').filter(|name| !name.is_empty())
}

/// `base` joined with `path`, with `.` and `..` taken by name alone.
pub fn join(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut joined = base.to_owned();
    for component in path.as_ref().components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(joined.pop()),
            other => joined.push(other),
        }
    }
    joined
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

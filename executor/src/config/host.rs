//! Answers the rules' questions about the real file system.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use previewexec_policy::effect::{Content, FileType, Hop, Write};
use previewexec_policy::{Location, Policy, PolicyFile, Site, TempOwner};
use previewexec_preview::locked;
use rustix::io::Errno;

use super::files::read_small;
use super::temp::TempEntries;
use crate::context::lookup;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
/// Of one directory, so that start-up does not grow with it.
const MOST_ENTRIES: usize = 256;

#[derive(Clone, Debug)]
struct Resolved {
    real: PathBuf,
    via: Vec<Hop>,
    exists: bool,
}

/// Follows paths through links, looking at each directory only once.
#[derive(Debug, Default)]
pub(super) struct Resolver {
    known: HashMap<OsString, Resolved>,
}

impl Resolver {
    /// A path that cannot be followed is taken as missing.
    pub fn locate(&mut self, path: &Path) -> Location {
        match self.resolve(path, 0) {
            Ok(found) => Location {
                real: found.real,
                links: found.via.into_iter().map(|hop| hop.link).collect(),
                exists: found.exists,
            },
            Err(_) => Location { real: path.components().collect(), links: Vec::new(), exists: false },
        }
    }

    fn resolve(&mut self, path: &Path, links: usize) -> io::Result<Resolved> {
        const LONGEST_PATH: usize = 4096;
        if path.as_os_str().len() > LONGEST_PATH {
            return Err(Errno::NAMETOOLONG.into());
        }
        let start_at =
            |directory: &Path| Some((self.known.get(directory.as_os_str())?.clone(), directory.to_owned()));
        let root = || (Resolved { real: "/".into(), via: Vec::new(), exists: true }, PathBuf::from("/"));
        let (mut found, mut walked) = path.ancestors().find_map(start_at).unwrap_or_else(root);
        let rest =
            path.as_os_str().as_bytes().strip_prefix(walked.as_os_str().as_bytes()).ok_or(Errno::INVAL)?;
        let mut names =
            rest.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).peekable();
        while let Some(name) = names.next().map(OsStr::from_bytes) {
            found = self.step(found, name, links)?;
            walked.push(name);
            if names.peek().is_some() || found.exists {
                self.known.insert(walked.clone().into(), found.clone());
            }
        }
        Ok(found)
    }

    fn step(&mut self, mut found: Resolved, name: &OsStr, links: usize) -> io::Result<Resolved> {
        if name == ".." {
            found.real.pop();
            // Tools such as `mkdir -p` get past a missing directory, so what follows may exist.
            found.exists = found.exists || found.real.exists();
            return Ok(found);
        }
        found.real.push(name);
        if !found.exists {
            return Ok(found);
        }
        match fs::read_link(&found.real) {
            Ok(_) if links + found.via.len() >= MOST_LINKS => Err(Errno::LOOP.into()),
            Ok(target) => {
                let onward =
                    self.resolve(&found.real.with_file_name("").join(&target), links + found.via.len() + 1)?;
                found.via.push(Hop { link: found.real, target });
                found.via.extend(onward.via);
                Ok(Resolved { via: found.via, ..onward })
            }
            Err(reason) => Ok(Resolved { exists: reason.kind() == ErrorKind::InvalidInput, ..found }),
        }
    }
}

/// The host as the policy sees it.
pub(super) struct Host {
    env: Vec<(OsString, OsString)>,
    resolver: Mutex<Resolver>,
    temp: TempEntries,
}

impl Host {
    pub fn new(env: &[(OsString, OsString)], temp: TempEntries) -> Self {
        // The rules ask only for variables that hold paths.
        let env = env.iter().filter(|(_, value)| value.as_encoded_bytes().contains(&b'/')).cloned().collect();
        Self { env, resolver: Mutex::default(), temp }
    }
}

/// Leaves out the variables, which may be secret.
impl std::fmt::Debug for Host {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Host").finish_non_exhaustive()
    }
}

impl Site for Host {
    fn var(&self, name: &str) -> Option<&OsStr> {
        lookup(&self.env, name)
    }

    fn locate(&self, path: &Path) -> Location {
        locked(&self.resolver).locate(path)
    }

    fn has_entry(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    fn is_link(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn links_in(&self, directory: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten().take(MOST_ENTRIES);
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| entry.path())
            .collect()
    }

    fn read(&self, file: &Path) -> Option<Vec<u8>> {
        read_small(file).ok().filter(|bytes| bytes.len() <= PolicyFile::LARGEST)
    }

    fn temp_owner(&self, entry: &Path, agent: &str) -> TempOwner {
        self.temp.owner(entry, agent)
    }
}

/// Where an absolute path really leads on the host, and through which links. It need not exist.
pub fn real_path(path: &Path) -> io::Result<(PathBuf, Vec<Hop>)> {
    Resolver::default().resolve(path, 0).map(|found| (found.real, found.via))
}

/// The effect that writing a file at this absolute path would have. Give the new bytes if they are
/// known: without them, a file that is judged by content escalates.
pub fn write_effect(policy: &Policy, path: &Path, new: Option<&[u8]>) -> io::Result<Write> {
    let (real, via) = real_path(path)?;
    let before = real
        .symlink_metadata()
        .ok()
        .map(|found| if found.is_dir() { FileType::Directory } else { FileType::File });
    let content = new.filter(|_| policy.judges_content(&real)).and_then(|new| {
        let old = if before.is_some() { read_small(&real).ok()? } else { Vec::new() };
        Some(Box::new(Content { before: old, after: new.to_vec() }))
    });
    Ok(Write { via, content, ..Write::file(real, before) })
}

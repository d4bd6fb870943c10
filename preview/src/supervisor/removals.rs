//! A shortcut for `rm -r`: a large tree that the run has not touched leaves the view in one step.
//!
//! Through the overlay each entry would cost a round trip and a whiteout. The stage ends up the same, and
//! it alone is judged. Whatever `rm` might not remove is left for `rm` to try.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use previewexec_policy::effect::Effect;
use rustix::io::Errno;

use super::Supervisor;
use super::call::At;
use super::caller::Caller;
use super::resolve::{Ending, Target};
use super::writes::Intent;
use crate::locked;
use crate::stage::LinkedFile;
use crate::stage::files::{Handle, Visited, survey};
use crate::view::is_within;
use crate::view::tree::Tree;

/// A smaller tree gains less than the overlay loses by forgetting what it has cached.
const FEWEST_ENTRIES: usize = 64;
/// With a lower limit, `rm` might run out of them on its way down.
const FEWEST_DESCRIPTORS: u64 = 64;
const SYSTEM_PROGRAMS: [&str; 2] = ["/usr/bin/rm", "/bin/rm"];
const LOADS_CODE: [&[u8]; 2] = [b"LD_PRELOAD=", b"LD_AUDIT="];

#[derive(Default)]
pub(super) struct Removals {
    /// Some process may have confined itself, or may be watching for each deletion.
    pub are_ruled_out: bool,
    /// The latest process to start `rm`. Only a hint: it is examined before anything is removed.
    remover: Option<i32>,
    /// Nothing in this tree gets a second look.
    declined: Option<PathBuf>,
}

impl Removals {
    pub(super) fn note_exec(&mut self, caller: Caller, program: &Path) {
        if is_system_rm(program) {
            (self.remover, self.declined) = (Some(caller.thread), None);
        }
    }
}

struct Doomed {
    path: PathBuf,
    is_directory: bool,
    linked: Option<Box<LinkedFile>>,
}

impl Supervisor<'_> {
    /// `rm` opens a doomed directory to remove what is in it. It then finds none, and removes the directory itself.
    pub(super) fn empty_for_rm(&mut self, caller: Caller, at: &At, directory: &Target) {
        let (removals, top) = (&self.removals, directory.path.as_path());
        let is_candidate = removals.remover == Some(caller.thread)
            && !removals.are_ruled_out
            && removals.declined.as_ref().is_none_or(|declined| !is_within(top, declined))
            && matches!(directory.ending, Ending::Name | Ending::Slash)
            && !directory.is_by_descriptor
            // A change in there may have been let through, and not have reached the stage yet.
            && !locked(&self.view.stage).directories.contains_key(top)
            && self.view.is_untouched(top)
            && self.view.covers.beneath(top).next().is_none();
        if is_candidate && self.empty(caller, at, top).is_none() {
            self.removals.declined = Some(top.to_owned());
        }
    }

    fn empty(&mut self, caller: Caller, at: &At, top: &Path) -> Option<()> {
        let doomed = self.list_removable(top).ok()?;
        if doomed.iter().map(Vec::len).sum::<usize>() < FEWEST_ENTRIES
            || !self.is_through_overlay(caller, at, top)?
            || !self.removes_without_asking(caller, top)?
        {
            return None;
        }
        // Its handles would keep the overlay from forgetting the directory.
        self.resolver.forget_all();
        self.view.empty_in_bulk(top).ok()?;
        for Doomed { path, is_directory, linked } in doomed.into_iter().flatten() {
            if is_directory {
                self.record.add(("read", path.as_os_str()), false, || Effect::Read {
                    path: path.clone(),
                    via: Vec::new(),
                });
                self.view.note_directory(&path);
            }
            if path.as_os_str() != top.as_os_str() {
                self.note_change(&path, &[], true, linked.map(|file| *file), &Intent::Remove);
            }
        }
        Some(())
    }

    /// Fails unless each directory is the caller's own to empty, and nothing is protected from removal.
    /// The limit on effects bounds the list.
    fn list_removable(&self, top: &Path) -> io::Result<Vec<Vec<Doomed>>> {
        let (ids, gate) = (&self.view.ids, &self.gate);
        let (listed, most) = (AtomicU64::new(0), self.spec.limits.effects);
        survey(&Handle::directory_at(top)?, top, &|doomed: &mut Vec<_>, &Visited { path, status, .. }| {
            if listed.fetch_add(1, Ordering::Relaxed) > most {
                return Err(io::ErrorKind::QuotaExceeded.into());
            }
            let is_directory = status.is_directory();
            let can_be_emptied = || {
                (status.uid, status.mode & 0o700) == (ids.uid, 0o700)
                    && ids.maps_group(status.gid)
                    && gate.may_read(path)
            };
            if status.is_immutable || status.is_mount_point || (is_directory && !can_be_emptied()) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let linked = status.is_linked().then(|| LinkedFile::of(path, &Tree::HOST.stat(path).ok()?));
            doomed.push(Doomed {
                path: path.to_owned(),
                is_directory,
                linked: linked.flatten().map(Box::new),
            });
            Ok(())
        })
    }

    /// From a directory that was held before it was staged, `rm` would still see each entry.
    fn is_through_overlay(&self, caller: Caller, at: &At, top: &Path) -> Option<bool> {
        let text = at.path.as_deref()?;
        let start = if text.starts_with(b"/") {
            format!("/proc/{}/root", caller.thread)
        } else {
            caller.link(at.directory)
        };
        let found = rustix::fs::stat([start.as_bytes(), b"/", text].concat()).ok()?;
        Some(found.st_dev == self.view.tree.stat(top).ok()?.st_dev)
    }

    fn removes_without_asking(&mut self, caller: Caller, top: &Path) -> Option<bool> {
        let program = std::fs::read_link(format!("/proc/{}/exe", caller.thread)).ok()?;
        let (line, environment) = (caller.proc_file("cmdline").ok()?, caller.proc_file("environ").ok()?);
        let is_itself = is_system_rm(&program)
            && !self.view.is_upper(&program)
            && Path::new(OsStr::from_bytes(words(&line).next()?)).ends_with("rm")
            && !words(&environment).any(|variable| LOADS_CODE.iter().any(|name| variable.starts_with(name)))
            && self.view.tree.stat("/etc/ld.so.preload".as_ref()).ok().is_none_or(|list| list.st_size == 0);
        let asks = match Manner::of(words(&line).skip(1))? {
            Manner::Forced => false,
            Manner::AsksAtTerminal => {
                caller.descriptor(0).map_or_else(|errno| errno != Errno::BADF, |input| input.is_terminal())
            }
        };
        let status = caller.status().ok()?;
        let is_free = status.uid == self.view.ids.uid
            && !status.is_traced
            && caller.most_descriptors()? >= FEWEST_DESCRIPTORS;
        let mut names = words(&line).skip(1).skip_while(|word| word.starts_with(b"-"));
        Some(is_itself && !asks && is_free && names.any(|name| self.leads_to(caller, name, top)))
    }

    /// Whether `top` is what `name` names, or lies in it. The C library opens directories of its own.
    fn leads_to(&mut self, caller: Caller, name: &[u8], top: &Path) -> bool {
        let at = || At { directory: libc::AT_FDCWD, path: Some(name.to_vec()), follow: false };
        // The first test spares resolving thousands of names for each tree.
        Path::new(OsStr::from_bytes(name)).file_name().is_some_and(|last| top.iter().any(|part| part == last))
            && self.resolve(caller, &at()).is_ok_and(|named| {
                matches!(named.ending, Ending::Name | Ending::Slash) && is_within(top, &named.path)
            })
    }
}

fn is_system_rm(program: &Path) -> bool {
    SYSTEM_PROGRAMS.iter().any(|known| program.as_os_str() == *known)
}

fn words(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == 0)
}

/// How a silent, recursive `rm` treats a write-protected file.
#[derive(Debug, PartialEq)]
enum Manner {
    Forced,
    AsksAtTerminal,
}

impl Manner {
    /// `None` for any other use. What follows a name is an option to some versions, and a name to others.
    fn of<'a>(arguments: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let (mut letters, mut has_name) = (Vec::new(), false);
        for argument in arguments.take_while(|&argument| argument != b"--") {
            match argument {
                [b'-', ..] if has_name => return None,
                b"--recursive" => letters.push(b'r'),
                b"--force" => letters.push(b'f'),
                [b'-', given @ ..] if !given.is_empty() => letters.extend(given.to_ascii_lowercase()),
                _ => has_name = true,
            }
        }
        let is_plain = letters.contains(&b'r') && letters.iter().all(|letter| b"rf".contains(letter));
        is_plain.then_some(if letters.contains(&b'f') { Self::Forced } else { Self::AsksAtTerminal })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_silent_recursive_removal_counts() {
        let manner = |line: &str| Manner::of(line.split(' ').map(str::as_bytes));
        for line in ["-rf a", "-fR a b", "-r -f -- -i", "--force --recursive a"] {
            assert_eq!(manner(line), Some(Manner::Forced), "{line}");
        }
        assert_eq!(manner("-r a -- -f"), Some(Manner::AsksAtTerminal));
        for line in ["a", "-fd a", "-rfv a", "-rfI a", "-rf a -i", "a -rf", "-- -rf", "- -rf", "-rf --help"] {
            assert_eq!(manner(line), None, "{line}");
        }
    }
}

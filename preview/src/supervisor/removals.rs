//! A shortcut for `rm -r`: a large tree that the run has not touched leaves the view in one step.
//!
//! Through the overlay each entry would cost a round trip and a whiteout. The stage ends up the same, and
//! it alone is judged. Whatever `rm` might not remove is left for `rm` to try.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::Effect;

use super::Supervisor;
use super::caller::Caller;
use super::resolve::{Ending, Target};
use super::writes::Intent;
use crate::stage::LinkedFile;
use crate::stage::files::{Handle, Visited, survey};
use crate::view::is_within;
use crate::view::tree::Tree;

/// A smaller tree gains less than the overlay loses by forgetting what it has cached.
const FEWEST_ENTRIES: usize = 64;
const SYSTEM_PROGRAMS: [&str; 2] = ["/usr/bin/rm", "/bin/rm"];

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
    /// `rm` opens a directory only to remove what is in it. It then finds none, and removes the directory itself.
    pub(super) fn empty_for_rm(&mut self, caller: Caller, directory: &Target) {
        let (removals, top) = (&self.removals, directory.path.as_path());
        let is_candidate = removals.remover == Some(caller.thread)
            && !removals.are_ruled_out
            && removals.declined.as_ref().is_none_or(|declined| !is_within(top, declined))
            && matches!(directory.ending, Ending::Name | Ending::Slash)
            && !directory.is_by_descriptor
            && self.view.is_untouched(top)
            && self.view.covers.beneath(top).next().is_none();
        if is_candidate && self.empty(caller, top).is_none() {
            self.removals.declined = Some(top.to_owned());
        }
    }

    fn empty(&mut self, caller: Caller, top: &Path) -> Option<()> {
        let doomed = self.list_removable(top).ok()?;
        if doomed.iter().map(Vec::len).sum::<usize>() < FEWEST_ENTRIES
            || !self.removes_without_asking(caller)?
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
                self.note_change(&path, &[], true, linked, &Intent::Remove);
            }
        }
        Some(())
    }

    /// Fails unless each directory is the caller's own to empty, and nothing is protected from removal.
    fn list_removable(&self, top: &Path) -> io::Result<Vec<Vec<Doomed>>> {
        let (ids, gate) = (&self.view.ids, &self.gate);
        survey(&Handle::directory_at(top)?, top, &|doomed: &mut Vec<_>, &Visited { path, status, .. }| {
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

    fn removes_without_asking(&self, caller: Caller) -> Option<bool> {
        let program = std::fs::read_link(format!("/proc/{}/exe", caller.thread)).ok()?;
        let (line, environment) = (caller.proc_file("cmdline").ok()?, caller.proc_file("environ").ok()?);
        let is_itself = is_system_rm(&program)
            && !self.view.is_upper(&program)
            && !words(&environment).any(|variable| variable.starts_with(b"LD_PRELOAD="));
        let asks = match Manner::of(words(&line).skip(1))? {
            Manner::Forced => false,
            Manner::AsksAtTerminal => caller.descriptor(0).is_ok_and(|input| input.is_terminal()),
        };
        Some(is_itself && !asks && caller.status().ok()?.uid == self.view.ids.uid)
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

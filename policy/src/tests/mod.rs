//! The rules, tested on a host with no files or links. Those are left to the end-to-end tests.

mod commands;
mod delegation;
mod files;
mod fuzz;
mod git;
mod network;
mod reads;
mod records;
mod writes;

use std::path::{Path, PathBuf};

use crate::effect::{FileType, NewLink, Write, WriteKind};
use crate::{Decision, Ground, Permissions, Places, Policy, PolicyError, PolicyFile, Site, Subject, check};

/// A host with no files, links or variables.
#[derive(Debug)]
struct EmptySite;

impl Site for EmptySite {}

impl Policy {
    /// The defaults under one trusted file, on a host with no files or links.
    pub(crate) fn from_text(text: &str, places: Places) -> Result<Self, PolicyError> {
        let file = PolicyFile::parse(&places.config_dir.join("policy.toml"), text.into())?;
        Self::new(vec![file], places, Box::new(EmptySite))
    }
}

fn places() -> Places {
    Places {
        home: "/h".into(),
        workspace: "/h/proj".into(),
        temp_dirs: vec!["/tmp".into()],
        config_dir: "/h/.config/previewexec".into(),
        state_dir: "/h/.local/state/previewexec".into(),
        ..Places::default()
    }
}

#[track_caller]
fn policy(text: &str) -> Policy {
    Policy::from_text(text, places()).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn main_under(text: &str) -> Permissions {
    policy(text).permissions("main")
}

/// Takes a path that is absolute, under `~` or relative to the workspace.
fn path(text: &str) -> PathBuf {
    text.strip_prefix("~/").map_or_else(|| Path::new("/h/proj").join(text), |rest| Path::new("/h").join(rest))
}

/// The verdict on a run that did all of these.
fn verdict<'a>(
    permissions: &Permissions,
    subjects: impl IntoIterator<Item = impl Into<Subject<'a>>>,
) -> Decision {
    let subjects = subjects.into_iter().map(Into::into);
    subjects.map(|subject| check(permissions, subject).verdict(subject)).max().unwrap()
}

fn create(at: &str) -> Write {
    Write::file(path(at), None)
}

fn modify(at: &str) -> Write {
    Write::file(path(at), Some(FileType::File))
}

fn delete(at: &str) -> Write {
    Write { kind: WriteKind::Delete, after: None, ..modify(at) }
}

fn mkdir(at: &str) -> Write {
    Write { after: Some(FileType::Directory), ..create(at) }
}

fn rename(from: &str, to: &str, kind: FileType) -> Write {
    Write { kind: WriteKind::Rename { from: path(from) }, after: Some(kind), ..create(to) }
}

/// A link to an executable file, or to a directory.
fn link(at: &str, to: &str, kind: FileType) -> Write {
    let resolved_is_executable = kind == FileType::File;
    let link =
        NewLink { target: to.into(), resolved: path(to), resolved_type: Some(kind), resolved_is_executable };
    Write { kind: WriteKind::Symlink(link.into()), after: Some(FileType::Symlink), ..create(at) }
}

#[track_caller]
fn assert_ground<'a>(permissions: &Permissions, subject: impl Into<Subject<'a>>, expected: Ground) {
    let subject = subject.into();
    let ruling = check(permissions, subject);
    assert_eq!(ruling.ground, expected, "{subject:?}: {}", ruling.rule);
}

/// `paths` are set apart by white space.
#[track_caller]
fn assert_writes(permissions: &Permissions, write: fn(&str) -> Write, paths: &str, expected: Ground) {
    for path in paths.split_whitespace() {
        assert_ground(permissions, &write(path), expected);
    }
}

#[track_caller]
fn assert_reads(permissions: &Permissions, paths: &str, expected: Ground) {
    for text in paths.split_whitespace() {
        assert_ground(permissions, Subject::Read(&path(text)), expected);
    }
}

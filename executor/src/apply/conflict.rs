//! What stops an apply: someone else got to a path first.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::Changes;
use previewexec_preview::stage::files::{
    Handle, Properties, Status, Visited, has_writer, is_locked, same_content, survey,
};

use super::baseline::Baseline;

const CONFLICT_LIMIT: usize = 100;

/// A path that someone else got to first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// Real and absolute.
    pub path: PathBuf,
    /// What they did.
    pub reason: Reason,
}

/// Displays as what follows the path in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Reason {
    #[error("was changed by someone else")]
    Changed,
    #[error("was created by someone else")]
    Created,
    #[error("was deleted or moved by someone else")]
    Deleted,
    #[error("is no longer the same directory")]
    Replaced,
    #[error("is open for writing in another process, whose writes would be lost")]
    Open,
    #[error("is locked by another git process")]
    Locked,
    #[error("is locked by another process, which a preview cannot wait for; end that, or use --live")]
    Held,
    #[error("has a file system mounted on it")]
    Mounted,
}

/// The first conflicts found.
#[derive(Debug, Default)]
pub(super) struct Conflicts(pub Vec<Conflict>);

impl Conflicts {
    pub fn add(&mut self, path: &Path, reason: Reason) {
        if self.0.len() < CONFLICT_LIMIT {
            self.0.push(Conflict { path: path.to_owned(), reason });
        }
    }
}

/// Whether two entries other than directories are the same but for their times.
pub(super) fn are_identical(a: &Handle, b: &Handle) -> io::Result<bool> {
    let (a_status, b_status) = (a.status()?, b.status()?);
    Ok(same_content((a, &a_status), (b, &b_status))?
        && Properties::between((&a_status, &a.attributes()?), (&b_status, &b.attributes()?)).is_only_times())
}

/// The holder of a lock counts on the file staying as it is. SQLite, for one, takes the absence of locks to
/// mean that it is alone, and then deletes a log that the host is still writing.
pub(super) fn is_held(entry: &Handle, status: &Status) -> bool {
    status.kind == FileType::File && entry.read().is_ok_and(is_locked)
}

/// Why a file cannot be taken from under another process, if one writes to it or has locked it.
pub(super) fn use_of(entry: &Handle) -> Option<Reason> {
    let file = entry.read().ok()?;
    if has_writer(&file) { Some(Reason::Open) } else { is_locked(file).then_some(Reason::Held) }
}

/// The first file of a tree that is in use, apart from those that `stay`.
pub(super) fn find_in_use(
    top: &Handle,
    path: &Path,
    stay: &(dyn Fn(&Path) -> bool + Sync),
) -> io::Result<Option<Conflict>> {
    let parts = survey(top, path, &|found: &mut Vec<Conflict>, entry| {
        if entry.status.kind == FileType::File
            && !stay(entry.path)
            && let Ok(file) = entry.open()
        {
            found.extend(use_of(&file).map(|reason| Conflict { path: entry.path.to_owned(), reason }));
        }
        Ok(())
    })?;
    Ok(parts.into_iter().flatten().min_by(|a, b| a.path.cmp(&b.path)))
}

/// A tree that is about to be removed.
pub(super) struct Examined {
    /// What it takes up.
    pub bytes: u64,
    /// The low bits of each entry's inode number.
    pub inodes: Vec<u32>,
    /// The innermost entry that has changed since the run began.
    pub conflict: Option<Conflict>,
}

pub(super) fn examine_tree(
    top: &Handle,
    path: &Path,
    baseline: &Baseline,
    changes: Option<&Changes>,
) -> io::Result<Examined> {
    let started = baseline.started;
    let parts = survey(top, path, &|(bytes, inodes, recent): &mut (u64, Vec<u32>, Vec<_>), entry| {
        let &Visited { path, status, .. } = entry;
        *bytes += status.disk_bytes;
        inodes.push(status.inode as u32);
        recent.extend(
            (status.is_mount_point || status.changed_since(started)).then(|| (path.to_owned(), *status)),
        );
        Ok(())
    })?;
    let bytes = parts.iter().map(|(bytes, ..)| bytes).sum();
    let inodes = parts.iter().flat_map(|(_, inodes, _)| inodes).copied().collect();
    let recent = parts.into_iter().flat_map(|(.., recent)| recent);
    let changed =
        recent.filter(|(path, status)| status.is_mount_point || baseline.has_changed(path, status, changes));
    let innermost = changed.min_by_key(|(path, _)| (Reverse(path.iter().count()), path.clone()));
    let conflict = |(path, status): (_, Status)| Conflict {
        path,
        reason: if status.is_mount_point { Reason::Mounted } else { Reason::Changed },
    };
    Ok(Examined { bytes, inodes, conflict: innermost.map(conflict) })
}

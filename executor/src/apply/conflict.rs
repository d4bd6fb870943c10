//! What stops an apply: someone else got to a path first.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::Changes;
use previewexec_preview::stage::files::{Handle, Properties, Status, has_writer, is_locked, same_content};

use super::baseline::Baseline;
use super::survey::{Visited, survey};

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

/// The first file of a tree that another process writes to or has locked, apart from those that `stay`.
pub(super) fn find_in_use(
    top: &Handle,
    path: &Path,
    stay: &(dyn Fn(&Path) -> bool + Sync),
) -> io::Result<Option<Conflict>> {
    let parts = survey(top, path, &|found: &mut Vec<Conflict>, entry| {
        if entry.status.kind == FileType::File
            && !stay(entry.path)
            && let Ok(file) = entry.open().and_then(|file| file.read())
        {
            let reason =
                if has_writer(&file) { Some(Reason::Open) } else { is_locked(file).then_some(Reason::Held) };
            found.extend(reason.map(|reason| Conflict { path: entry.path.to_owned(), reason }));
        }
        Ok(())
    })?;
    Ok(parts.into_iter().flatten().min_by(|a, b| a.path.cmp(&b.path)))
}

/// Looks through a tree that is about to be removed. Returns the bytes that it takes up, and the
/// innermost entry that has changed since the run began, if any has.
pub(super) fn examine_tree(
    top: &Handle,
    path: &Path,
    baseline: &Baseline,
    changes: Option<&Changes>,
) -> io::Result<(u64, Option<Conflict>)> {
    let started = baseline.started;
    let parts = survey(top, path, &|(bytes, recent): &mut (u64, Vec<_>), &Visited { path, status, .. }| {
        *bytes += status.disk_bytes;
        recent.extend(
            (status.is_mount_point || status.changed_since(started)).then(|| (path.to_owned(), *status)),
        );
        Ok(())
    })?;
    let bytes = parts.iter().map(|(bytes, _)| bytes).sum();
    let recent = parts.into_iter().flat_map(|(_, recent)| recent);
    let changed =
        recent.filter(|(path, status)| status.is_mount_point || baseline.has_changed(path, status, changes));
    let innermost = changed.min_by_key(|(path, _)| (Reverse(path.iter().count()), path.clone()));
    let conflict = |(path, status): (_, Status)| Conflict {
        path,
        reason: if status.is_mount_point { Reason::Mounted } else { Reason::Changed },
    };
    Ok((bytes, innermost.map(conflict)))
}

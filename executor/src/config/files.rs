//! Reading and replacing small files that others may have put there.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use previewexec_policy::PolicyFile;
use rustix::fs::OFlags;

use super::real_path;
use crate::error::{Error, OrCannot, Result};
use crate::text;

/// The name of the user's own policy, in the configuration directory.
pub(super) const USER_FILE: &str = "policy.toml";

/// Reads a regular file, up to one byte more than a policy may have. Never waits on a FIFO.
pub(super) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_bounded(file, found.len())
}

fn read_bounded(file: File, expected: u64) -> io::Result<Vec<u8>> {
    let limit = PolicyFile::LARGEST as u64 + 1;
    let mut bytes = Vec::with_capacity(expected.min(limit) as usize + 1);
    file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

/// `None` if there is no such file. A link that leads nowhere is an error, as its rules would be lost.
pub(super) fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match read_small(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(reason)
            if matches!(reason.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                && !path.is_symlink() =>
        {
            Ok(None)
        }
        Err(reason) => Err(unreadable(path, &reason).hint("make it a readable file, or remove it")),
    }
}

pub(super) fn read_policy(path: &Path) -> Result<Option<PolicyFile>> {
    Ok(read_if_there(path)?.map(|bytes| PolicyFile::parse(path, bytes)).transpose()?)
}

/// The project's file may be a link to anything, a credential included, so errors quote no link's target.
pub(super) fn read_project_policy(path: &Path, home: &Path) -> Result<Option<PolicyFile>> {
    let parsed = read_if_there(path)?.map(|bytes| PolicyFile::parse(path, bytes)?.at_root(home));
    parsed.transpose().map_err(|error| match error.line() {
        Some(line) if path.is_symlink() => Error::new(format!(
            "bad policy {}, line {line}: it is a link, so the line is not shown",
            text::path(path)
        ))
        .hint("correct the file that it leads to, or remove the link"),
        _ => error.into(),
    })
}

/// The caller's own choice may be a pipe, as in `--policy <(...)`.
pub(super) fn read_chosen_policy(path: &Path) -> Result<PolicyFile> {
    let bytes = File::open(path).and_then(|file| read_bounded(file, 0));
    let bytes = bytes.map_err(|reason| unreadable(path, &reason).hint("give --policy a readable file"))?;
    // The rules protect the file under this name, so it must be in normal form.
    let directory = path.parent().and_then(|parent| parent.canonicalize().ok());
    let name = directory.zip(path.file_name()).map(|(directory, name)| directory.join(name));
    Ok(PolicyFile::parse(name.as_deref().unwrap_or(path), bytes)?)
}

fn unreadable(path: &Path, reason: &io::Error) -> Error {
    Error::new(format!("cannot read the policy {}: {reason}", text::path(path)))
}

pub(super) fn save(path: &Path, text: &str) -> Result<()> {
    replace_file(path, text.as_bytes()).or_cannot(|| format!("write {}", text::path(path)))
}

/// Gives a file new contents all at once, making its directory if need be. A link is followed, and
/// the file keeps its mode and owner.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (real, _) = real_path(path)?;
    let directory = real.parent().ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(directory)?;
    let mut new =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(directory)?;
    if let Ok(old) = real.metadata() {
        if !old.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // Only root can keep another's ownership, and only root could have lost it.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(real)?;
    Ok(())
}

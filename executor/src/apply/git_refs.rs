//! Tells `git gc`, which packs branches and trims their logs, from a change to a branch.

use std::io::Read;
use std::path::{Path, PathBuf};

use previewexec_preview::stage::Changes;
use previewexec_preview::stage::files::Handle;

use super::git_index::{PACKED_REFS, is_in_git_directory};

const SIZE_LIMIT: u64 = 256 << 20;

/// What holds `refs/heads`, and the name that the path has from there.
fn split_branch(path: &Path) -> Option<(&Path, &Path)> {
    let heads = path.ancestors().skip(1).filter(|above| above.ends_with("refs/heads")).last()?;
    let top = heads.parent()?.parent()?;
    Some((top, path.strip_prefix(top).ok()?)).filter(|_| is_in_git_directory(heads))
}

/// The log of `HEAD` or of a branch.
pub fn is_log(path: &Path) -> bool {
    logged_reference(path).is_some()
}

/// For such a log, the file of its reference.
pub fn logged_reference(log: &Path) -> Option<PathBuf> {
    let of_head = || Some((log.parent()?, "HEAD".as_ref())).filter(|_| log.ends_with("logs/HEAD"));
    let (logs, name) = split_branch(log).or_else(of_head)?;
    (logs.ends_with("logs") && is_in_git_directory(log)).then(|| logs.with_file_name(name))
}

/// For a file that git writes only under a `.lock` beside it, its repository. It goes by names alone.
pub fn locking_repository(path: &Path) -> Option<&Path> {
    let is_refs = |above: &&Path| above.ends_with("refs") && is_in_git_directory(above);
    let is_named = || ["HEAD", "config", "index", PACKED_REFS].iter().any(|name| path.ends_with(name));
    let top = path.ancestors().skip(1).filter(is_refs).last().or_else(|| is_named().then_some(path))?;
    top.parent().filter(|repository| is_in_git_directory(top) && !repository.ends_with("logs"))
}

/// A branch, or a directory of branches.
pub fn is_among_branches(path: &Path) -> bool {
    split_branch(path).is_some_and(|(top, _)| !top.ends_with("logs"))
}

pub fn read(file: &Handle) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read().ok()?.take(SIZE_LIMIT).read_to_end(&mut bytes).ok()?;
    Some(bytes).filter(|bytes| (bytes.len() as u64) < SIZE_LIMIT)
}

pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

pub fn word(line: &[u8], index: usize) -> Option<&[u8]> {
    line.trim_ascii_end().split(|byte| *byte == b' ').nth(index)
}

/// The host's log with what the run added to it. `None` if the host has added anything itself.
pub fn merge_logs(host: &Handle, staged: &Handle) -> Option<Vec<u8>> {
    let (theirs, ours) = (read(host).filter(|log| !log.is_empty())?, read(staged)?);
    let mut added = lines(&ours);
    // A rewrite adds a tab to an entry that has no message.
    lines(&theirs)
        .try_for_each(|kept| added.find(|line| line.trim_ascii_end() == kept.trim_ascii_end()).map(drop))?;
    Some(theirs.iter().chain(added.flatten()).copied().collect())
}

/// For a branch that has no file on the host. Whether it is where the run found it, going by its log.
pub fn is_unmoved_branch(changes: &Changes, path: &Path) -> bool {
    let check = || {
        let (repository, name) = split_branch(path)?;
        let log = repository.join("logs").join(name);
        let staged_log = Handle::at(&changes.staged_path(changes.find(&log)?)).ok()?;
        let packed = read(&Handle::at(&repository.join("packed-refs")).ok()?)?;
        let entry = lines(&packed).find(|line| word(line, 1) == Some(name.as_os_str().as_encoded_bytes()));
        // A new branch has neither. If the host has deleted an old one, its log is a conflict.
        let Ok(host_log) = Handle::at(&log) else { return Some(entry.is_none()) };
        merge_logs(&host_log, &staged_log)?;
        Some(word(entry?, 0)? == word(lines(&read(&host_log)?).last()?, 1)?)
    };
    check() == Some(true)
}

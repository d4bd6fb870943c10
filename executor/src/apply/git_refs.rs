//! Tells `git gc`, which packs branches and trims their logs, from a change to a branch.

use std::io::Read;
use std::path::Path;

use previewexec_preview::stage::Changes;
use previewexec_preview::stage::files::Handle;

use super::git_index::is_in_git_directory;

const SIZE_LIMIT: u64 = 256 << 20;

/// What holds `refs/heads`, and the name that the path has from there.
fn split_branch(path: &Path) -> Option<(&Path, &Path)> {
    let heads = path.ancestors().skip(1).filter(|above| above.ends_with("refs/heads")).last()?;
    let top = heads.parent()?.parent()?;
    Some((top, path.strip_prefix(top).ok()?)).filter(|_| is_in_git_directory(heads))
}

/// The log of `HEAD` or of a branch.
pub fn is_log(path: &Path) -> bool {
    (path.ends_with("logs/HEAD") && is_in_git_directory(path))
        || split_branch(path).is_some_and(|(top, _)| top.ends_with("logs"))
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

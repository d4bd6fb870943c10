//! Finds the conflicts that git's packing hides. A reference's value is its loose file, or else its line in
//! `packed-refs`, so two sides can change one reference without changing the same file.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{At, Handle, Status, if_present};
use previewexec_preview::stage::{Change, Changes, EntryId, PathError, Timestamp};

use super::baseline::Baseline;
use super::conflict::{Conflict, Reason};
use super::fingerprint::shorten;
use super::git_index::{HeldIndexes, PACKED_REFS};
use super::git_locks::is_ours;
use super::git_refs::{is_unmoved_branch, lines, read, word};
use super::places::stored_name;
use super::plan::{Action, Plan};

const SIZE_LIMIT: u64 = 1 << 30;

/// One version of a `packed-refs`: each value, by the path that its loose file would have.
#[derive(Default, PartialEq)]
struct Packed(BTreeMap<PathBuf, Vec<u8>>);

impl Packed {
    /// Empty if there is no such file.
    fn at(file: &Path, repository: &Path) -> io::Result<Self> {
        if_present(Handle::at(file))?.map_or(Ok(Self::default()), |file| Self::of(&file, repository))
    }

    fn of(file: &Handle, repository: &Path) -> io::Result<Self> {
        let (status, mut bytes) = (file.status()?, Vec::new());
        if status.size > SIZE_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if status.kind == FileType::File {
            file.read()?.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
        }
        let entry = |line| {
            let name = Path::new(OsStr::from_bytes(word(line, 1)?));
            let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
            Some((repository.join(name), word(line, 0)?.to_vec()))
                .filter(|_| is_plain && name.starts_with("refs"))
        };
        Ok(Self(lines(&bytes).filter_map(entry).collect()))
    }

    /// The reference at this path, or those beneath it.
    fn within(&self, path: &Path) -> impl Iterator<Item = (&PathBuf, &Vec<u8>)> {
        self.0.range(path.to_owned()..).take_while(move |(found, _)| found.starts_with(path))
    }

    /// `None` if there is nothing within.
    fn digest(&self, path: &Path) -> Option<u64> {
        let mut hasher = blake3::Hasher::new();
        for (path, value) in self.within(path) {
            hasher.update(path.as_os_str().as_bytes()).update(b" ").update(value).update(b"\n");
        }
        (hasher.count() > 0).then(|| shorten(hasher.finalize()))
    }

    /// Git allows no `a/b` beside an `a`.
    fn has_one_above(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|above| self.0.contains_key(above))
    }

    /// Whether the loose file at `file` has the value that is packed for `path`.
    fn agrees(&self, path: &Path, file: &Path) -> bool {
        let loose = Handle::at(file).ok().and_then(|file| read(&file));
        loose.zip(self.0.get(path)).is_some_and(|(loose, packed)| loose.trim_ascii_end() == packed)
    }

    fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a PathBuf> {
        self.0.keys().chain(other.0.keys()).filter(|path| self.0.get(*path) != other.0.get(*path))
    }
}

fn status_at(path: &Path) -> io::Result<Option<Status>> {
    if_present(Handle::at(path).and_then(|entry| entry.status()))
}

fn changed(path: &Path) -> Conflict {
    Conflict { path: path.to_owned(), reason: Reason::Changed }
}

/// The host's directories in which the run may have changed a reference.
pub fn repositories(changes: &Changes) -> BTreeSet<EntryId> {
    let named = changes.ids().filter(|id| changes.name(*id) == "refs" || changes.name(*id) == PACKED_REFS);
    named.filter_map(|id| changes[id].parent).filter(|top| changes[*top].is_merged()).collect()
}

/// All that the stage has in a repository's `refs`. That includes the deletion of a file that the host had
/// packed by the time of the scan, which is no change.
fn loose(changes: &Changes, repository: EntryId) -> impl Iterator<Item = (EntryId, PathBuf)> {
    changes.child(repository, "refs".as_ref()).into_iter().flat_map(|refs| changes.walk(refs..refs + 1))
}

/// The `packed-refs.lock` that keeps git from packing a reference while the apply deletes it.
pub fn needed_lock(changes: &Changes, repository: EntryId) -> Option<PathBuf> {
    let deletes = |(id, _): (EntryId, _)| changes[id].before.is_some() && changes[id].after.is_none();
    let is_git = || status_at(&changes.path(repository).join("HEAD")).is_ok_and(|head| head.is_some());
    (loose(changes, repository).any(deletes) && is_git())
        .then(|| changes.path(repository).join(PACKED_REFS).with_added_extension("lock"))
}

/// Sums up what was packed at each staged path when the run began, where that is known.
pub fn first_digests(changes: &Changes, held: &HeldIndexes) -> HashMap<PathBuf, u64> {
    let mut digests = HashMap::new();
    for id in repositories(changes) {
        let top = changes.path(id);
        let first = held.first(&top.join(PACKED_REFS), changes.started(), |file| Packed::of(file, &top).ok());
        let Some(first) = first else { continue };
        digests.extend(loose(changes, id).filter_map(|(_, path)| Some((path.clone(), first.digest(&path)?))));
    }
    digests
}

/// The references that both the run and someone else have changed, in different files.
pub fn apply_conflicts(changes: &Changes, baseline: &Baseline) -> Result<Vec<Conflict>, PathError> {
    let mut conflicts = Vec::new();
    for id in repositories(changes) {
        let repository = Repository { changes, baseline, id, top: changes.path(id) };
        conflicts.extend(repository.conflicts().at("examine the references in", &repository.top)?);
    }
    Ok(conflicts)
}

struct Repository<'a> {
    changes: &'a Changes,
    baseline: &'a Baseline<'a>,
    id: EntryId,
    top: PathBuf,
}

impl Repository<'_> {
    fn conflicts(&self) -> io::Result<Vec<Conflict>> {
        let (changes, file) = (self.changes, self.top.join(PACKED_REFS));
        if let Some(lock) = needed_lock(changes, self.id).filter(|lock| changes.find(lock).is_none())
            && Handle::at(&lock).is_ok_and(|found| !is_ours(&found))
        {
            return Ok(vec![Conflict { path: file, reason: Reason::Locked }]);
        }
        let staged = changes.find(&file);
        let run_packed = staged.is_some_and(|id| changes[id].change == Change::Replaced);
        let host_packed = status_at(&file)?.is_some_and(|found| self.has_changed(&file, &found));
        if !run_packed && !host_packed {
            return Ok(Vec::new());
        }
        let theirs = Packed::at(&file, &self.top)?;
        let ours = staged.map(|id| Packed::at(&changes.staged_path(id), &self.top)).transpose()?;
        let mut paths = BTreeSet::new();
        match ours {
            Some(ours) if run_packed || ours == theirs => {
                for path in ours.differences(&theirs) {
                    if self.host_changed_loose(path, ours.0.contains_key(path))? {
                        paths.insert(path.clone());
                    }
                }
            }
            _ => {
                for (id, path) in loose(changes, self.id) {
                    if self.host_changed_packed(id, &path, &theirs)? {
                        paths.insert(path);
                    }
                }
            }
        }
        Ok(paths.iter().map(|path| changed(path)).collect())
    }

    fn has_changed(&self, path: &Path, status: &Status) -> bool {
        self.baseline.has_changed(path, status, Some(self.changes))
    }

    /// For an entry of the stage, when the host has rewritten `packed-refs` and the run has not.
    fn host_changed_packed(&self, id: EntryId, path: &Path, theirs: &Packed) -> io::Result<bool> {
        let (entry, staged) = (&self.changes[id], self.changes.staged_path(id));
        let differs = || theirs.digest(path) != self.baseline.index_digest(path);
        let would_survive = || theirs.within(path).next().is_some() && differs();
        Ok(match entry.after {
            None => would_survive(),
            Some(FileType::Directory) => {
                let was_emptied =
                    entry.is_recreated || (entry.is_stale && Handle::directory_at(&staged)?.is_opaque()?);
                was_emptied && would_survive()
            }
            // A loose file on the host is the value, and the planner has checked that.
            Some(_) if !entry.is_effect() || status_at(path)?.is_some_and(|found| !found.is_directory()) => {
                false
            }
            Some(_) => {
                let is_unmoved = || theirs.0.contains_key(path) && is_unmoved_branch(self.changes, path);
                theirs.has_one_above(path) || (differs() && !theirs.agrees(path, &staged) && !is_unmoved())
            }
        })
    }

    /// For a reference whose line in `packed-refs` the run has changed, or else removed.
    fn host_changed_loose(&self, path: &Path, is_packed: bool) -> io::Result<bool> {
        let changes = self.changes;
        for place in path.ancestors() {
            let Some(found) = status_at(place)? else {
                // Both removed the file, but the run only to pack it.
                if is_packed && changes.find(place).is_some_and(|id| changes[id].after.is_none()) {
                    return Ok(true);
                }
                continue;
            };
            // With no file on either side, the run made the reference, or the host has deleted it.
            let log = self.top.join("logs").join(path.strip_prefix(&self.top).unwrap_or(path));
            let may_be_deleted = is_packed && !changes.leaves(path) && !changes.leaves(&log);
            return Ok(self.has_changed(place, &found) && (!found.is_directory() || may_be_deleted));
        }
        Ok(false)
    }
}

/// The references that taking back these steps would not put back, or that someone has changed since.
pub fn undo_conflicts(done: &Plan, applied: Timestamp) -> Result<Vec<Conflict>, PathError> {
    let is_newer =
        |path: &Path| status_at(path).map(|found| found.is_some_and(|found| found.modified >= applied));
    let steps = || {
        let all = done.steps.iter().enumerate();
        all.filter(|(_, step)| !step.is_minor && !matches!(step.action, Action::Set(_)))
    };
    let (mut paths, mut repacked) = (BTreeSet::new(), BTreeSet::new());
    for (index, step) in steps().filter(|(_, step)| step.name == PACKED_REFS) {
        let (top, file) = (&done.directories[step.directory as usize].path, done.path(index));
        let now = Packed::at(&file, top).at("read", &file)?;
        let old = Packed::at(&done.store.join(stored_name(index)), top).at("read the old", &file)?;
        for path in old.differences(&now) {
            paths.extend(is_newer(path).at("examine", path)?.then(|| path.clone()));
        }
        repacked.insert(top.as_path());
    }

    let mut known = HashMap::new();
    for (index, step) in steps() {
        // A file that is put back over the run's is the value, whatever is packed.
        let Some(swap) = step.swap().filter(|swap| swap.old.is_none() || swap.new.is_none()) else {
            continue;
        };
        let path = done.path(index);
        let tops = path.ancestors().filter(|above| above.ends_with("refs")).filter_map(Path::parent);
        for top in tops.filter(|top| !repacked.contains(top)) {
            let file = top.join(PACKED_REFS);
            if !known.contains_key(&file) {
                let found =
                    (Packed::at(&file, top).at("read", &file)?, is_newer(&file).at("examine", &file)?);
                known.insert(file.clone(), found);
            }
            let (packed, is_rewritten) = &known[&file];
            let is_hidden = if swap.new.is_none() {
                let stored = done.store.join(stored_name(index));
                let is_taken = packed.within(&path).next().is_some() && !packed.agrees(&path, &stored);
                *is_rewritten && (is_taken || packed.has_one_above(&path))
            } else if status_at(&path).at("examine", &path)?.is_none() {
                packed.within(&path).next().is_some()
            } else {
                *is_rewritten && packed.within(&path).any(|(loose, _)| packed.agrees(loose, loose))
            };
            paths.extend(is_hidden.then(|| path.clone()));
        }
    }
    Ok(paths.iter().map(|path| changed(path)).collect())
}

//! The differences between the host and a stage, for a person to read.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{
    Handle, Properties, Status, for_each_block, if_present, same_content,
};
use previewexec_preview::stage::{Change, Changes, EntryId, in_parallel};
use similar::{ChangeTag, TextDiff};

use crate::text;

/// How much of each version is compared, from just before the first difference.
const WINDOW: u64 = 4 << 20;
/// How many files' differences are made, and held, at a time.
const AT_ONCE: usize = 64;
const LINE_LIMIT: usize = 10_000;
const LINE_LENGTH_LIMIT: usize = 4000;
/// After this long the diff gets coarser, and stays correct.
const PATIENCE: Duration = Duration::from_millis(500);

/// The difference in one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileDiff {
    /// Real and absolute.
    pub path: PathBuf,
    /// Where it was before the run, if not there.
    pub renamed_from: Option<PathBuf>,
    /// Remarks such as "mode 644 -> 755" or "binary, 10 -> 12 bytes". They say what is left out.
    pub notes: Vec<String>,
    /// Unified hunks, with no file header. Each line is safe for a terminal, has no newline, and
    /// starts with one of `@`, `+`, `-`, `\` and a space.
    pub lines: Vec<String>,
}

/// The differences between the host and the stage, made on demand and bounded for each file. The old
/// content of a path is shown only if `may_read` allows it.
pub fn diffs<'a>(
    changes: &'a Changes,
    may_read: &'a (dyn Fn(&Path) -> bool + Sync),
) -> impl Iterator<Item = FileDiff> + 'a {
    let mut shown = changes.walk(changes.roots()).filter(|&(id, _)| {
        let entry = &changes[id];
        let is_moved_away = entry.is_moved && entry.after.is_none();
        let is_only_carried = changes.moved_with_parent(id) && entry.is_intact();
        (entry.is_effect() || entry.origin.is_some()) && !is_moved_away && !is_only_carried
    });
    let diff_of = move |(id, path): &(EntryId, PathBuf)| {
        let renamed_from =
            changes[*id].origin.filter(|origin| origin != id).map(|origin| changes.path(origin));
        let mut diff = FileDiff { path: path.clone(), renamed_from, notes: Vec::new(), lines: Vec::new() };
        if let Err(error) = diff.fill(changes, *id, may_read) {
            diff.notes.push(format!("cannot be shown: {error}"));
        }
        (!changes.moved_with_parent(*id) || !diff.notes.is_empty() || !diff.lines.is_empty()).then_some(diff)
    };
    let next_diffs = move || {
        let next: Vec<_> = shown.by_ref().take(AT_ONCE).collect();
        let diffs =
            in_parallel(&next, AT_ONCE / 8, |part| part.iter().filter_map(diff_of).collect::<Vec<_>>());
        (!next.is_empty()).then_some(diffs)
    };
    std::iter::from_fn(next_diffs).flatten().flatten()
}

type Version = Option<(Handle, Status)>;

fn version(exists: bool, path: &Path) -> io::Result<Version> {
    let entry = if exists { if_present(Handle::at(path))? } else { None };
    entry.map(|entry| entry.status().map(|status| (entry, status))).transpose()
}

impl FileDiff {
    fn fill(&mut self, changes: &Changes, id: EntryId, may_read: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let entry = &changes[id];
        let old_path = self.renamed_from.clone().unwrap_or_else(|| self.path.clone());
        let old = version(entry.before.is_some() || entry.origin.is_some(), &old_path)?;
        let new = version(entry.after.is_some(), &changes.staged_path(id))?;
        if entry.after.is_some() && new.is_none() {
            return Err(io::Error::other("it is no longer in the stage"));
        }
        if let (Some(_), Some(replaced)) = (entry.origin, entry.before.filter(|_| !entry.is_merged())) {
            self.notes.push(format!("replaces a {}", noun(replaced)));
        }
        if old.as_ref().is_some_and(|(_, old)| !old.is_directory() && old.changed_since(changes.started())) {
            self.notes
                .push("changed by someone else since the run began; compared with their version".into());
        }
        if let Some(source) = changes.link_source(id) {
            self.notes.push(format!("hard link to {}", text::path(changes.path(source))));
        }
        if entry.change == Change::Metadata {
            let old = old.map(|(_, old)| old);
            changes.new_properties(id).zip(old).inspect(|(new, old)| self.note_properties(old, new));
            return Ok(());
        }

        match (&old, &new) {
            (Some((old, old_status)), Some((new, new_status))) if old_status.kind == new_status.kind => {
                let mut differing =
                    Properties::between((old_status, &old.attributes()?), (new_status, &new.attributes()?));
                differing.modified = None;
                if let Some(stand_in) = changes.stand_in(id) {
                    let mode = stand_in.true_mode(new_status.mode);
                    differing = Properties {
                        mode: (mode != old_status.mode).then_some(mode),
                        ..Properties::default()
                    };
                }
                self.note_properties(old_status, &differing);
                if same_content((old, old_status), (new, new_status))? {
                    return Ok(());
                }
            }
            _ => {
                self.notes.extend(old.as_ref().map(|(_, old)| format!("deleted {}", noun(old.kind))));
                self.notes.extend(
                    new.as_ref().map(|(_, new)| format!("new {}, mode {:o}", noun(new.kind), new.mode)),
                );
            }
        }
        for (sign, version) in [('-', &old), ('+', &new)] {
            if let Some((link, _)) = version.as_ref().filter(|(_, status)| status.kind == FileType::Symlink) {
                self.lines.push(format!("{sign}-> {}", text::path(link.target()?)));
            }
        }
        let [old, new] =
            [old, new].map(|version| version.filter(|(_, status)| status.kind == FileType::File));
        // A file that was appended to holds its old content too.
        if old.is_some() && !may_read(&old_path) {
            self.notes.push("its content is hidden by the read rules".into());
            return Ok(());
        }
        self.compare_files(&old, &new)
    }

    fn note_properties(&mut self, old: &Status, new: &Properties) {
        self.notes.extend(
            new.mode.filter(|mode| *mode != old.mode).map(|mode| format!("mode {:o} -> {mode:o}", old.mode)),
        );
        self.notes
            .extend(new.owner.map(|(uid, gid)| format!("owner {}:{} -> {uid}:{gid}", old.uid, old.gid)));
        for (name, value) in &new.attributes {
            let verb = if value.is_some() { "set" } else { "removed" };
            self.notes.push(format!("attribute {} {verb}", text::line(name)));
        }
        let time = new.modified.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok());
        self.notes.extend(time.map(|time| format!("modification time set to {time}")));
    }

    fn compare_files(&mut self, old: &Version, new: &Version) -> io::Result<()> {
        let sizes = [old, new].map(|version| version.as_ref().map_or(0, |(_, status)| status.size));
        let open = |version: &Version| version.as_ref().map(|(file, _)| file.read()).transpose();
        let files = [open(old)?, open(new)?];
        let mut start = 0;
        if let [Some(old), Some(new)] = &files
            && sizes.iter().any(|size| *size > WINDOW)
        {
            for_each_block([old, new], |offset, [old, new]| {
                start = offset;
                Ok(old == new)
            })?;
        }
        let mut texts = [Vec::new(), Vec::new()];
        for (mut file, bytes) in
            files.iter().zip(&mut texts).filter_map(|(file, bytes)| Some((file.as_ref()?, bytes)))
        {
            file.seek(SeekFrom::Start(start))?;
            file.take(WINDOW).read_to_end(bytes)?;
        }

        let sizes_note = format!("{} -> {} bytes", sizes[0], sizes[1]);
        // One NUL must not hide a script from whoever approves it.
        let is_binary = |bytes: &Vec<u8>| {
            let head = &bytes[..bytes.len().min(8000)];
            head.contains(&0)
                && !head.starts_with(b"#!")
                && head.iter().filter(|byte| **byte == 0).count() * 1000 > head.len()
        };
        if texts.iter().any(is_binary) {
            self.notes.push(format!("binary, {sizes_note}"));
            return Ok(());
        }
        if start > 0 {
            self.notes.push(format!(
                "{sizes_note}; the first {start} are the same, and lines are counted from there"
            ));
        }
        if sizes.iter().any(|size| *size > start + WINDOW) {
            self.notes.push(format!("{sizes_note}; NOT SHOWN: what follows byte {}", start + WINDOW));
        }
        self.add_hunks(&texts[0], &texts[1]);
        Ok(())
    }

    fn add_hunks(&mut self, old: &[u8], new: &[u8]) {
        let [old, new] =
            [old, new].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
        let (mut omitted, mut clipped) = (0, 0);
        for hunk in diff.unified_diff().iter_hunks() {
            if self.lines.len() < LINE_LIMIT {
                self.lines.push(hunk.header().to_string());
            }
            for change in hunk.iter_changes() {
                if self.lines.len() >= LINE_LIMIT {
                    omitted += 1;
                    continue;
                }
                let (line, ending) = (change.value(), change.value().strip_suffix(b"\n"));
                let line = ending.unwrap_or(line);
                clipped += usize::from(line.len() > LINE_LENGTH_LIMIT);
                let sign = match change.tag() {
                    ChangeTag::Equal => " ",
                    ChangeTag::Delete => "-",
                    ChangeTag::Insert => "+",
                };
                self.lines.push([sign, &text::block(&line[..line.len().min(LINE_LENGTH_LIMIT)])].concat());
                if ending.is_none() {
                    self.lines.push("\\ No newline at end of file".into());
                }
            }
        }
        if omitted > 0 {
            self.notes.push(format!("NOT SHOWN: {}", text::count(omitted, "more line")));
        }
        if clipped > 0 {
            self.notes.push(format!("NOT SHOWN: the ends of {}", text::count(clipped, "very long line")));
        }
    }
}

fn noun(kind: FileType) -> &'static str {
    match kind {
        FileType::File => "file",
        FileType::Directory => "directory",
        FileType::Symlink => "symbolic link",
        FileType::Fifo => "FIFO",
        FileType::Socket => "socket",
        FileType::Device => "device",
    }
}

//! Turns changes into the effects that a policy judges.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::{Content, FileType, NewLink, Write, WriteKind};
use previewexec_policy::lossless;
use serde::{Deserialize, Serialize};

use super::changes::Arrival;
use super::files::{At, Handle, PathError, if_present};
use super::{Change, Changes, Entry, EntryId, Notice, Notices, ScanOptions, Stage};

/// A larger file goes without its content, and so cannot be found harmless.
const CONTENT_LIMIT: u64 = 4 << 20;
/// A lock holds a process id at most. A larger `*.lock` pins dependencies.
const LOCK_SIZE_LIMIT: u64 = 32;

/// One effect of a stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedWrite {
    pub write: Write,
    /// It follows from a rename that is listed too. It must be checked, and need not be shown.
    pub implied: bool,
}

/// A [`NewLink`] as a kept stage stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LinkEnd {
    #[serde(with = "lossless")]
    pub target: PathBuf,
    #[serde(with = "lossless")]
    pub resolved: PathBuf,
    pub kind: Option<FileType>,
    pub is_executable: bool,
}

impl From<LinkEnd> for WriteKind {
    fn from(LinkEnd { target, resolved, kind, is_executable }: LinkEnd) -> Self {
        let link = NewLink { target, resolved, resolved_type: kind, resolved_is_executable: is_executable };
        Self::Symlink(Box::new(link))
    }
}

impl Changes {
    /// Every effect, parents first. Each is made on demand, so do not collect a million.
    pub fn writes(&self) -> impl Iterator<Item = StagedWrite> + '_ {
        self.walk(self.roots()).flat_map(move |(id, mut path)| {
            let entry = &self[id];
            let mut kinds = self.kinds(id).into_iter().flatten().peekable();
            std::iter::from_fn(move || {
                let (kind, implied) = kinds.next()?;
                let write = Write {
                    kind,
                    path: if kinds.peek().is_some() { path.clone() } else { std::mem::take(&mut path) },
                    via: self.vias.get(&id).cloned().unwrap_or_default(),
                    before: entry.before,
                    after: entry.after,
                    content: self.contents.get(&id).cloned().map(Box::new),
                };
                Some(StagedWrite { write, implied })
            })
        })
    }

    /// Whether the entry was renamed only in that its directory was, or has ended up where it began.
    pub fn moved_with_parent(&self, id: EntryId) -> bool {
        self[id].origin.zip(self[id].parent).is_some_and(|(origin, parent)| {
            origin == id
                || (self[parent].origin.is_some()
                    && self[parent].origin == self[origin].parent
                    && self.name(id) == self.name(origin))
        })
    }

    /// The rename that brought the entry here and its own change, each with whether it is implied.
    fn kinds(&self, id: EntryId) -> [Option<(WriteKind, bool)>; 2] {
        let entry = &self[id];
        let link = self.link_ends.get(&id).cloned().map(WriteKind::from);
        if let Some(origin) = entry.origin {
            let rename = (WriteKind::Rename { from: self.path(origin) }, self.moved_with_parent(id));
            // A link that has moved may lead somewhere else, so it is judged as a new one.
            let own = match entry.arrival {
                _ if link.is_some() => link.map(|link| (link, entry.arrival != Arrival::NewContent)),
                Arrival::NewContent => Some((WriteKind::Modify, false)),
                Arrival::NewMetadata => Some((WriteKind::Metadata, false)),
                Arrival::Intact | Arrival::Alike => None,
            };
            return [Some(rename), own];
        }
        let own = match (entry.change, entry.before, entry.after) {
            (Change::None | Change::Refreshed, ..) => None,
            (Change::Metadata, ..) => Some(WriteKind::Metadata),
            (_, _, None) => Some(WriteKind::Delete),
            (_, None, _) => link.or(Some(WriteKind::Create)),
            _ => link.or(Some(WriteKind::Modify)),
        };
        [None, own.map(|kind| (kind, entry.is_moved && entry.after.is_none()))]
    }

    /// Gathers what the effects need besides their paths, while the stage and the host are as scanned.
    pub(super) fn explain(
        &mut self,
        stage: &Stage,
        options: ScanOptions,
        notices: &mut Notices,
    ) -> Result<(), PathError> {
        let (mut link_ends, mut contents) = (Vec::new(), Vec::new());
        for (id, path) in self.walk(self.roots()).filter(|(id, _)| self[*id].is_effect()) {
            let entry = &self[id];
            if entry.after == Some(FileType::Symlink) && entry.change == Change::Replaced {
                link_ends.push((id, self.follow(id, &path).at("follow the new link", &path)?));
            }
            let is_plain = [entry.before, entry.after].iter().flatten().all(|kind| *kind == FileType::File);
            if is_plain && (options.judges_content)(&path) {
                let content = self.content(id, &path).at("read", &path)?;
                contents.extend(content.map(|content| (id, content)));
            }
            if let Some(notice) = self.leftover(id, &path, options.processes_were_killed) {
                notices.add(notice, &path);
            }
        }
        let linked = stage.touches.details.iter().filter(|(_, touch)| !touch.via.is_empty());
        self.vias = linked.filter_map(|(path, touch)| Some((self.find(path)?, touch.via.clone()))).collect();
        let seen = stage.touches.details.iter().filter_map(|(path, touch)| Some((path, touch.linked?)));
        self.linked_files = seen.filter_map(|(path, file)| Some((self.find(path)?, file))).collect();
        self.link_ends = link_ends.into_iter().collect();
        self.contents = contents.into_iter().collect();
        Ok(())
    }

    fn content(&self, id: EntryId, path: &Path) -> io::Result<Option<Content>> {
        let read = |kind: Option<FileType>, path: &Path| -> io::Result<Option<Vec<u8>>> {
            let mut bytes = Vec::new();
            if kind.is_some()
                && let Some(file) = if_present(Handle::at(path))?
            {
                file.read()?.take(CONTENT_LIMIT + 1).read_to_end(&mut bytes)?;
            }
            Ok((bytes.len() as u64 <= CONTENT_LIMIT).then_some(bytes))
        };
        let (before, after) = (read(self[id].before, path)?, read(self[id].after, &self.staged_path(id))?);
        Ok(before.zip(after).map(|(before, after)| Content { before, after }))
    }

    fn leftover(&self, id: EntryId, path: &Path, processes_were_killed: bool) -> Option<Notice> {
        let Entry { before, after: Some(FileType::File), change: Change::Replaced, origin: None, .. } =
            self[id]
        else {
            return None;
        };
        let name = self.name(id).as_encoded_bytes();
        if name.ends_with(b".pid") {
            return Some(Notice::PidFile);
        }
        let is_small = || {
            let status = Handle::at(&self.staged_path(id)).and_then(|file| file.status());
            status.is_ok_and(|status| status.size <= LOCK_SIZE_LIMIT)
        };
        let is_lock = processes_were_killed
            && before.is_none()
            && (name.ends_with(b".lock") || name.ends_with(b".lck") || name.eq_ignore_ascii_case(b"lock"))
            && (path.iter().any(|part| part == ".git") || is_small());
        is_lock.then_some(Notice::LockFile)
    }
}

//! Stages that wait for a decision, or that are kept to be looked at.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;
use previewexec_policy::lossless;
use previewexec_preview::stage::files::{At, Handle, LastDirectory, for_each_block, if_present};
use previewexec_preview::stage::{Change, Changes, EntryId, PathError, Timestamp, in_parallel};
use serde::{Deserialize, Serialize};

use super::format::{read_frame, write_frame};
use super::git_packed;
use super::records::LARGE;
use super::store::{Claim, Store};
use super::{Landing, Options};
use crate::state::{Area, keep_private};
use crate::{Error, Result, text};

pub(super) const EXTENSION: &str = "stage";
/// How many entries are summed up together. The digest depends on it.
const PART: usize = 256;

/// The first frame of a kept stage's file. The second holds its changes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Label {
    pub kept: Timestamp,
    #[serde(with = "lossless")]
    pub directory: PathBuf,
    pub bytes: u64,
    pub is_pending: bool,
    /// Why the stage was dropped. Its label stays for a while, to tell whoever comes to approve it.
    pub expired: Option<String>,
    digest: String,
    /// The digests that git indexes and packed references had when the run began, by their paths' lossless text.
    indexes: BTreeMap<String, u64>,
}

/// A kept stage. Nobody else can apply or drop it while this lives, so do not hold it while waiting.
#[derive(Debug)]
pub struct Kept {
    claim: Claim,
    label: Label,
    changes: Changes,
}

impl Claim {
    /// Keeps the stage for [`Store::kept`], and returns the digest of its exact content. `pending`
    /// says that a request waits on it. Only then can it be applied.
    pub fn keep(self, changes: &Changes, pending: bool) -> Result<String> {
        let (digest, bytes) = digest(changes, pending)?;
        let first =
            |path: PathBuf| Some((text::unicode(&path), self.indexes.digest(&path, changes.started())?));
        let packed = git_packed::first_digests(changes, &self.indexes);
        let packed = packed.into_iter().map(|(path, digest)| (text::unicode(&path), digest));
        let label = Label {
            kept: Timestamp::now(),
            directory: changes.directory().to_owned(),
            bytes,
            is_pending: pending,
            expired: None,
            digest,
            indexes: self.indexes.paths().into_iter().filter_map(first).chain(packed).collect(),
        };
        self.store.write_kept(&self.id, &label, Some(changes))?;
        if bytes > LARGE {
            self.store.sweep_soon();
        }
        Ok(label.digest)
    }
}

impl Store {
    /// `None` if no such stage is kept. An error says why one has expired.
    pub fn kept(&self, id: &str) -> Result<Option<Kept>> {
        if !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(None);
        }
        let claim = self.claim(id)?;
        // Whoever held it may have been killed while applying it.
        self.recover()?;
        let path = self.kept_path(id);
        let Some(file) = if_present(File::open(&path)).at("read", &path)? else { return Ok(None) };
        if self.records()?.iter().any(|record| record.id == id && record.is_undoable) {
            let _ = fs::remove_file(&path);
            return Ok(None);
        }
        let gone = |why: &str| {
            Error::new(format!("the stage of run {id} is gone: {why}")).hint("run the command again")
        };
        let label: Label =
            read_frame(&file).at("read", &path)?.ok_or_else(|| gone("its record is damaged"))?;
        if let Some(why) = &label.expired {
            return Err(gone(why));
        }
        let changes = read_frame(&file).at("read", &path)?.ok_or_else(|| gone("its record is damaged"))?;
        if !label.directory.exists() {
            return Err(gone(&format!("{} was deleted", text::path(&label.directory))));
        }
        let stages = label.directory.parent().unwrap_or(&label.directory);
        keep_private(stages).at("use the stage in", stages)?;
        Ok(Some(Kept { claim, label, changes }))
    }

    pub(super) fn kept_path(&self, id: &str) -> PathBuf {
        self.state.area(Area::Kept).join(format!("{id}.{EXTENSION}"))
    }

    pub(super) fn write_kept(
        &self,
        id: &str,
        label: &Label,
        changes: Option<&Changes>,
    ) -> Result<(), PathError> {
        let path = self.kept_path(id);
        let partial = path.with_extension("partial");
        let write = || {
            let file = File::create(&partial)?;
            write_frame(&file, label)?;
            changes.map_or(Ok(()), |changes| write_frame(&file, changes))?;
            fs::rename(&partial, &path)
        };
        write().inspect_err(|_| drop(fs::remove_file(&partial))).at("write", &path)
    }

    /// Removes all that is known of a kept run, but not its stage.
    pub(super) fn forget_kept(&self, id: &str) {
        let files = fs::read_dir(self.state.area(Area::Kept)).into_iter().flatten().flatten();
        for path in files.map(|file| file.path()).filter(|path| path.file_prefix() == Some(id.as_ref())) {
            let _ = fs::remove_file(path);
        }
    }
}

impl Kept {
    /// What the scan found.
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    /// An error if the staged content no longer has that digest. Unless applied, it stays kept.
    pub fn apply(self, expected: &str, options: Options) -> Result<Landing> {
        if !digest(&self.changes, true).is_ok_and(|(found, _)| found == expected) {
            let id = &self.claim.id;
            return Err(Error::new(format!(
                "the stage of run {id} is no longer what was checked, so nothing was applied"
            ))
            .hint("deny the request, and run the command again"));
        }
        let index = &|path: &Path| self.label.indexes.get(&text::unicode(path)).copied();
        let landing = self.claim.land(&self.changes, options, index)?;
        if matches!(landing, Landing::Applied { .. }) {
            self.claim.store.forget_kept(&self.claim.id);
        }
        Ok(landing)
    }

    /// Drops the stage.
    pub fn discard(self) {
        let Claim { store, id, .. } = &self.claim;
        store.forget_kept(id);
        // After a broken apply the stage holds what that replaced.
        if store.records().is_ok_and(|records| records.iter().all(|record| record.id != *id)) {
            store.discard(&self.label.directory);
        }
    }
}

/// Sums up the changes and all that would land with them. Also returns the bytes that they take up.
fn digest(changes: &Changes, with_content: bool) -> Result<(String, u64), PathError> {
    let mut hasher = blake3::Hasher::new();
    postcard::to_io(changes, io::BufWriter::new(&mut hasher))
        .map_err(io::Error::other)
        .at("sum up", changes.directory())?;
    let lands = |id: &EntryId| changes[*id].change != Change::None && !changes[*id].is_merged();
    let landing: Vec<_> =
        changes.ids().filter(lands).filter_map(|id| Some((id, changes[id].after?))).collect();
    let parts = in_parallel(&landing, PART, |part| {
        let (mut hasher, mut bytes, mut last) = (blake3::Hasher::new(), 0, LastDirectory::default());
        // Hashing is several times quicker in large pieces.
        let mut buffer = io::BufWriter::with_capacity(64 << 10, &mut hasher);
        for &(id, kind) in part {
            let (path, sum) = (changes.staged_path(id), with_content.then_some(&mut buffer));
            bytes += last
                .known_entry(&path, kind)
                .and_then(|entry| digest_entry(changes, id, &entry, sum))
                .at("read", &path)?;
        }
        drop(buffer);
        Ok((hasher.finalize(), bytes))
    });
    let mut total = 0;
    for part in parts {
        let (hash, bytes) = part?;
        hasher.update(hash.as_bytes());
        total += bytes;
    }
    Ok((hasher.finalize().to_hex().to_string(), total))
}

fn digest_entry(
    changes: &Changes,
    id: EntryId,
    entry: &Handle,
    sum: Option<&mut impl Write>,
) -> io::Result<u64> {
    let status = entry.status()?;
    let Some(sum) = sum else { return Ok(status.disk_bytes) };
    // An apply that failed has already given stand-ins their true modes.
    let mode = changes.stand_in(id).map_or(status.mode, |stand_in| stand_in.true_mode(status.mode));
    let size_and_time = (!status.is_directory()).then_some((status.size, status.modified));
    let names = if status.is_directory() { entry.list()? } else { Vec::new() };
    let names: Vec<_> = names.iter().map(|child| child.name.as_encoded_bytes()).collect();
    let target = (status.kind == FileType::Symlink).then(|| entry.target()).transpose()?;
    let traits =
        (id, status.kind, mode, size_and_time, entry.attributes()?, names, target.map(text::unicode));
    sum.write_all(&postcard::to_stdvec(&traits).map_err(io::Error::other)?)?;
    if status.kind == FileType::File {
        for_each_block([&entry.read()?], |offset, [block]| {
            // Whether zeros are a hole can change with time.
            if block.iter().any(|byte| *byte != 0) {
                sum.write_all(&offset.to_le_bytes())?;
                sum.write_all(block)?;
            }
            Ok(true)
        })?;
    }
    Ok(status.disk_bytes)
}

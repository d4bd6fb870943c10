//! Which paths are hidden by mounts, and what shows in their place.

use std::fs;
use std::path::{Path, PathBuf};

use crate::sandbox::channel::{CoverMount, Shown};
use crate::{Cover, CoverKind, Gate, Spec};

/// A hidden directory shows no file that is larger.
const LARGEST_SHOWN_FILE: u64 = 16 << 20;

/// The real paths that are covered.
#[derive(Debug, Default)]
pub(crate) struct Covers(Vec<PathBuf>);

impl Covers {
    pub(crate) fn plan(
        &mut self,
        spec: &Spec,
        gate: &dyn Gate,
        shared_memory: &[PathBuf],
    ) -> Vec<CoverMount> {
        let stages = spec.stage_candidates.iter().filter_map(|candidate| candidate.parent());
        let stages: Vec<_> =
            stages.map(|path| Cover { path: path.to_owned(), kind: CoverKind::Hide }).collect();
        let mut present: Vec<_> = spec.covers.iter().chain(&stages).filter_map(locate).collect();
        present.sort_by_key(|(path, ..)| path.as_os_str().len());
        let mut mounts = Vec::new();
        for (path, is_directory, cover) in present {
            let is_out_of_view =
                path.starts_with("/dev") && !shared_memory.iter().any(|top| path.starts_with(top));
            if is_out_of_view || self.holding(&path).is_some() {
                continue;
            }
            let shows = match &cover.kind {
                _ if is_directory => Shown::Directory(readable_files(&path, gate)),
                CoverKind::Replace(bytes) => Shown::File(bytes.clone()),
                CoverKind::Hide => Shown::Nothing,
            };
            mounts.push(self.add(path, shows));
        }
        mounts
    }

    /// Root's files show as nobody's, and ssh refuses to include a file of nobody's. Copies belong to the caller.
    pub(crate) fn plan_ssh_configuration(&mut self, gate: &dyn Gate) -> Vec<CoverMount> {
        let entries = fs::read_dir("/etc/ssh/ssh_config.d").into_iter().flatten().flatten();
        let files =
            entries.filter_map(|entry| entry.path().canonicalize().ok()).filter(|path| gate.may_read(path));
        let copies: Vec<_> = files.filter_map(|path| Some((fs::read(&path).ok()?, path))).collect();
        copies.into_iter().map(|(bytes, path)| self.add(path, Shown::File(bytes))).collect()
    }

    fn add(&mut self, path: PathBuf, shows: Shown) -> CoverMount {
        self.0.push(path.clone());
        CoverMount { path: path.into(), shows }
    }

    /// The cover at or above `path`.
    pub(crate) fn holding(&self, path: &Path) -> Option<&Path> {
        self.0.iter().map(PathBuf::as_path).find(|cover| super::is_within(path, cover))
    }

    pub(crate) fn beneath(&self, directory: &Path) -> impl Iterator<Item = &Path> {
        self.0.iter().map(PathBuf::as_path).filter(move |cover| super::is_within(cover, directory))
    }
}

fn locate(cover: &Cover) -> Option<(PathBuf, bool, &Cover)> {
    let is_directory = fs::metadata(&cover.path).ok()?.is_dir();
    Some((cover.path.canonicalize().ok()?, is_directory, cover))
}

fn readable_files(directory: &Path, gate: &dyn Gate) -> Vec<(std::ffi::OsString, Vec<u8>)> {
    let shown = |entry: fs::DirEntry| {
        let path = Some(entry.path())
            .filter(|path| !entry.file_type().is_ok_and(|kind| kind.is_dir()) && gate.may_read(path))?;
        let real = path.canonicalize().ok().filter(|real| gate.may_read(real))?;
        fs::metadata(&real).ok().filter(|found| found.is_file() && found.len() <= LARGEST_SHOWN_FILE)?;
        Some((entry.file_name(), fs::read(real).ok()?))
    };
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(shown).collect()
}

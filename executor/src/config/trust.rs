//! The last copy of a project's policy that a person accepted.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use previewexec_policy::{Places, PolicyFile};

use super::{PROJECT_FILE, files};
use crate::error::{Error, OrCannot, Result};
use crate::state::Area;
use crate::text;

pub(super) struct TrustedCopy {
    project_file: PathBuf,
    directory: PathBuf,
    own: PathBuf,
    /// A linked worktree starts out with the copy of its repository's main work tree.
    inherited: Option<PathBuf>,
}

impl TrustedCopy {
    pub fn of(places: &Places) -> Self {
        let directory = places.state_dir.join(Area::Trust.name());
        let copy = |workspace: &Path| {
            directory.join(format!("{}.toml", blake3::hash(workspace.as_os_str().as_bytes())))
        };
        let main_tree = places.git_dirs.iter().find(|dir| dir.ends_with(".git")).and_then(|dir| dir.parent());
        let (own, inherited) = (copy(&places.workspace), main_tree.map(copy));
        Self { project_file: places.workspace.join(PROJECT_FILE), directory, own, inherited }
    }

    pub fn read(&self) -> Result<Option<PolicyFile>> {
        for path in std::iter::once(&self.own).chain(&self.inherited) {
            if let Some(bytes) = files::read_if_there(path)? {
                let unusable = |error| {
                    Error::new(format!("in the trusted copy: {error}"))
                        .hint(format!("remove {}, then run `previewexec trust`", text::path(path)))
                };
                return PolicyFile::parse(&self.project_file, bytes).map(Some).map_err(unusable);
            }
        }
        Ok(None)
    }

    /// The project file's text, if it is the one that was trusted.
    pub fn current_text(&self) -> Result<Option<String>> {
        let (copy, current) = (self.read()?, files::read_if_there(&self.project_file)?);
        Ok(copy.map(|copy| copy.text().to_owned()).filter(|text| Some(text.as_bytes()) == current.as_deref()))
    }

    pub fn write(&self, text: &str) -> Result<()> {
        files::save(&self.own, text)
    }

    /// From now on no copy is in force.
    pub fn forget(&self) -> Result<()> {
        if self.inherited.as_ref().is_some_and(|path| path.exists()) {
            return self.write("");
        }
        match fs::remove_file(&self.own) {
            Err(reason) if reason.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.or_cannot(|| format!("remove {}", text::path(&self.own))),
        }
    }

    /// Held while any policy file is read, changed and written back.
    pub fn lock(&self) -> Result<File> {
        let locked = File::open(&self.directory).and_then(|directory| directory.lock().map(|()| directory));
        locked.or_cannot(|| format!("lock {}", text::path(&self.directory)))
    }
}

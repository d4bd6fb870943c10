//! What a stage amounts to.

use std::path::{Path, PathBuf};

use previewexec_policy::effect::Write;

use super::Stage;
use crate::Distortion;

/// What a scan must know besides the stage.
#[derive(Clone, Copy)]
pub struct ScanOptions<'a> {
    /// Whether a write to this path needs [`Write::content`] to be judged.
    pub judges_content: &'a dyn Fn(&Path) -> bool,
    /// Some process was killed, so a lock file may be a leftover.
    pub processes_were_killed: bool,
}

/// A stage, compared with the host. About 50 bytes for each path.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Changes {}

/// One effect of a stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedWrite {
    pub write: Write,
    /// It follows from a rename that is listed too. It must be checked, and need not be shown.
    pub implied: bool,
}

/// The step that failed, and where.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {source}")]
pub struct PathError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: std::io::Error,
}

impl Changes {
    /// Compares the layers with the host, and alters neither. No process may be writing to the stage.
    pub fn scan(_stage: &Stage, _options: ScanOptions) -> Result<Self, PathError> {
        todo!()
    }

    /// Every effect, parents first. Each is made on demand, so do not collect a million.
    pub fn writes(&self) -> impl Iterator<Item = StagedWrite> + '_ {
        std::iter::empty()
    }

    /// Split hard links, and leftover pid and lock files.
    pub fn distortions(&self) -> &[Distortion] {
        todo!()
    }

    /// The stage's directory.
    pub fn directory(&self) -> &Path {
        todo!()
    }
}

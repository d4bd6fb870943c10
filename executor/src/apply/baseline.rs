//! What the host was like when a run began, as far as that can still be told.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use previewexec_preview::stage::Timestamp;
use previewexec_preview::stage::files::Status;

use super::format::{read_frame, write_frame};

/// In a stage's directory.
const RESTORED: &str = "restored";

/// Inodes that a rollback put back as they were, each with the change time that this gave it.
pub type Restored = BTreeSet<(u64, Timestamp)>;

pub struct Baseline<'a> {
    pub started: Timestamp,
    /// The digest that a git index had, if that is known.
    pub index: &'a dyn Fn(&Path) -> Option<u64>,
    pub restored: Restored,
}

impl Baseline<'_> {
    /// Whether someone else has changed the entry since.
    pub fn has_changed(&self, status: &Status) -> bool {
        status.changed_since(self.started) && !self.restored.contains(&(status.inode, status.changed))
    }
}

/// So that a second attempt to apply this stage does not conflict with the first.
pub fn remember_restored(stage: &Path, restored: &Restored) -> io::Result<()> {
    write_frame(&File::options().append(true).create(true).open(stage.join(RESTORED))?, restored)
}

pub fn recall_restored(stage: &Path) -> Restored {
    let Ok(file) = File::open(stage.join(RESTORED)) else { return Restored::new() };
    std::iter::from_fn(|| read_frame::<Restored>(&file).ok()?).flatten().collect()
}

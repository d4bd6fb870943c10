//! Where a stage may be made.
//!
//! The state directory comes first. Some file systems cannot hold an overlay's upper layer (NFS, a
//! container's own overlay), and then a private directory is made in a temporary one.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use crate::Context;
use crate::state::Area;

const SHARED_DIRECTORIES: [&str; 3] = ["/var/tmp", "/tmp", "/dev/shm"];

/// The directories in which stages are made.
#[derive(Clone)]
pub(crate) struct StagePlaces {
    /// Of each one outside the state directory.
    name: OsString,
    /// Real paths, best first.
    existing: Vec<PathBuf>,
    /// Those that can be made if the others fail, best last.
    spare: Vec<PathBuf>,
}

impl StagePlaces {
    pub fn find(context: &Context) -> Self {
        // A sweep takes every stage that it does not know for an orphan, so no two state directories share a place.
        let state = blake3::hash(context.state.root().as_os_str().as_encoded_bytes()).to_hex();
        let name = format!("previewexec-{}-{}", geteuid().as_raw(), &state[..12]);
        let runtime = context.var("XDG_RUNTIME_DIR").map(Path::new).filter(|path| path.is_absolute());
        let mut places =
            Self { name: name.into(), existing: vec![context.state.area(Area::Stages)], spare: Vec::new() };
        for base in runtime.into_iter().chain(SHARED_DIRECTORIES.map(Path::new)) {
            let place = base.join(&places.name);
            match if_private(&place) {
                Some(real) => places.existing.push(real),
                None => places.spare.insert(0, place),
            }
        }
        places
    }

    pub fn existing(&self) -> &[PathBuf] {
        &self.existing
    }

    /// Whether `path` is in one, even one that another call has made since these were found.
    pub fn hold(&self, path: &Path) -> bool {
        path.iter().any(|part| part == self.name) || self.existing.iter().any(|place| path.starts_with(place))
    }

    /// Makes the next best place. False if none is left.
    pub fn add_one(&mut self) -> bool {
        while let Some(place) = self.spare.pop() {
            let _ = DirBuilder::new().mode(0o700).create(&place);
            if let Some(real) = if_private(&place) {
                self.existing.push(real);
                return true;
            }
        }
        false
    }
}

/// Anyone can make an entry of that name first, so only the caller's own closed directory counts.
fn if_private(place: &Path) -> Option<PathBuf> {
    let found = place.symlink_metadata().ok()?;
    let is_private = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    is_private.then(|| place.canonicalize().ok())?
}

//! Files by descriptor. Nothing here follows a symbolic link or opens a special file, and the modes
//! of the caller's own files are no obstacle.

mod content;
mod copy;
mod handle;
mod locks;
mod properties;
mod status;
mod survey;

use std::io;
use std::path::{Path, PathBuf};

pub use content::{copy_sparsely, for_each_block, same_content};
pub(crate) use handle::path_to;
pub use handle::{Handle, LastDirectory, Listed};
pub use locks::{is_locked, locked_inodes};
pub use properties::{Attributes, Properties, is_users_attribute, lacks_attributes};
pub use status::Status;
pub use survey::{Visited, survey};

pub use crate::sys::lease::{has_other_user, has_writer};

/// How deep a changed tree may be. Each level costs descriptors and stack.
pub const DEPTH_LIMIT: usize = 400;

/// The step that failed, and where.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {source}")]
pub struct PathError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

/// Names the step and the path of an error.
pub trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, PathError>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, PathError> {
        self.map_err(|source| PathError { action, path: path.to_owned(), source: source.into() })
    }
}

/// Refuses to go deeper than [`DEPTH_LIMIT`].
pub fn check_depth(depth: usize) -> io::Result<()> {
    if depth > DEPTH_LIMIT {
        return Err(io::Error::other(format!("it lies deeper than the limit of {DEPTH_LIMIT} directories")));
    }
    Ok(())
}

/// `None` if the error says that the entry, or a directory on the way to it, is not there.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

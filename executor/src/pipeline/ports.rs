//! The ports that live runs have published, so that other calls in the same workspace may use them.
//!
//! A port's record is a file that holds the workspace's path. It counts only while its run keeps it
//! locked, so a run that was killed opens the way to nothing.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::Context;
use crate::state::Area;

/// Dropping it withdraws the port.
pub(super) struct Published {
    record: PathBuf,
    _lock: File,
}

impl Drop for Published {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.record);
    }
}

pub(super) fn publish(context: &Context, port: u16) -> io::Result<Published> {
    let mut file = tempfile::NamedTempFile::new_in(context.state.area(Area::Ports))?;
    file.write_all(context.workspace().as_os_str().as_bytes())?;
    file.as_file().lock()?;
    let record = record(context, port);
    Ok(Published { _lock: file.persist(&record)?, record })
}

pub(crate) fn is_published(context: &Context, port: u16) -> bool {
    let Ok(mut file) = File::open(record(context, port)) else { return false };
    let mut workspace = Vec::new();
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
        && file.read_to_end(&mut workspace).is_ok()
        && workspace == context.workspace().as_os_str().as_bytes()
}

fn record(context: &Context, port: u16) -> PathBuf {
    context.state.area(Area::Ports).join(port.to_string())
}

//! The state directory: its layout, its privacy and its format version.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use crate::error::{Error, Result};
use crate::text;

/// The format that this release writes. It opens every earlier one.
pub const FORMAT_VERSION: u32 = 1;
const FORMAT_FILE: &str = "format";

/// A subdirectory of the state directory. All exist once [`State::open`] has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The stages of running commands.
    Stages,
    /// What is known of runs whose stage waits or was left unapplied.
    Kept,
    /// Applies in progress.
    Journal,
    /// What applied runs replaced.
    Undo,
    /// The last trusted copy of each project's policy.
    Trust,
    /// The database and the spool of receipts.
    Ledger,
    /// The ports that live runs have published.
    Ports,
    /// What harness back ends remember between calls.
    Harness,
    /// Which temporary files each agent made.
    Temp,
}

impl Area {
    const ALL: [Self; 9] = {
        use Area::*;
        [Stages, Kept, Journal, Undo, Trust, Ledger, Ports, Harness, Temp]
    };

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Stages => "stages",
            Self::Kept => "kept",
            Self::Journal => "journal",
            Self::Undo => "undo",
            Self::Trust => "trust",
            Self::Ledger => "ledger",
            Self::Ports => "ports",
            Self::Harness => "harness",
            Self::Temp => "temp",
        }
    }
}

/// An open state directory: private, writable and in a known format.
#[derive(Clone, Debug)]
pub struct State {
    root: PathBuf,
}

impl State {
    /// Opens the directory, and lays it out on first use.
    pub fn open(directory: &Path) -> Result<Self> {
        let unusable = |reason: io::Error| {
            Error::new(format!("cannot use the state directory {}: {reason}", text::path(directory)))
                .hint("make it writable, or set XDG_STATE_HOME to a directory that is")
        };
        let format = match fs::read(directory.join(FORMAT_FILE)) {
            Err(reason) if reason.kind() == io::ErrorKind::NotFound => lay_out(directory),
            other => other,
        };
        require_known_format(directory, &format.map_err(unusable)?)?;
        let root = fs::canonicalize(directory).map_err(unusable)?;
        access(&root, Access::WRITE_OK).map_err(|errno| unusable(errno.into()))?;
        keep_private(&root).map_err(unusable)?;
        Ok(Self { root })
    }

    /// The directory's real path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The real path of one area.
    pub fn area(&self, area: Area) -> PathBuf {
        self.root.join(area.name())
    }
}

/// The format file comes last, so that a directory that has one is complete.
fn lay_out(directory: &Path) -> io::Result<Vec<u8>> {
    let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    create(directory)?;
    keep_private(directory)?;
    Area::ALL.iter().try_for_each(|area| create(&directory.join(area.name())))?;
    let format = format!("{FORMAT_VERSION}\n").into_bytes();
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(&format)?;
    file.as_file().sync_all()?;
    file.persist(directory.join(FORMAT_FILE))?;
    Ok(format)
}

fn require_known_format(directory: &Path, format: &[u8]) -> Result<()> {
    let format = text::line(format.trim_ascii());
    if format.parse().is_ok_and(|version: u32| (1..=FORMAT_VERSION).contains(&version)) {
        return Ok(());
    }
    let (directory, format) = (text::path(directory), text::clip(format, 20));
    Err(Error::new(format!(
        "the state directory {directory} has format \"{format}\", and this release knows only {FORMAT_VERSION}"
    ))
    .hint("upgrade previewexec, or set XDG_STATE_HOME to another directory"))
}

/// Refuses anything but the caller's own directory, and closes it to everyone else.
pub(crate) fn keep_private(directory: &Path) -> io::Result<()> {
    let found = fs::metadata(directory)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is not this user's own directory"));
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(directory, Permissions::from_mode(found.mode() & 0o700))?;
    }
    Ok(())
}

/// A new name for a run or a request: twelve random hexadecimal digits.
pub fn new_id() -> String {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes[..6], rustix::rand::GetRandomFlags::empty())
        .expect("getrandom serves short requests whole");
    format!("{:012x}", u64::from_le_bytes(bytes))
}

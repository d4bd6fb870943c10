//! The file of `--report`, which the command must not be able to redirect.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, accessat, openat, unlinkat};

use crate::{Error, Outcome, Result, text};

pub(super) struct ReportFile<'a> {
    path: &'a Path,
    held: Held,
}

/// Taken before the command runs, so that no link that it makes is followed.
enum Held {
    File(OwnedFd),
    /// A new file is made afterwards, and the command never sees it.
    Directory(OwnedFd),
}

impl<'a> ReportFile<'a> {
    pub fn claim(path: &'a Path) -> Result<Self> {
        let open =
            |path, flags| openat(CWD, path, flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::from(0o666));
        let held = if path.symlink_metadata().is_ok() || path.file_name().is_none() {
            open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::APPEND).map(Held::File)
        } else {
            let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
            open(parent.unwrap_or(Path::new(".")), OFlags::PATH | OFlags::DIRECTORY).and_then(|directory| {
                accessat(&directory, ".", Access::WRITE_OK, AtFlags::empty())?;
                Ok(Held::Directory(directory))
            })
        };
        match held {
            Ok(held) => Ok(Self { path, held }),
            Err(errno) => Err(unwritable(path, errno.into()).hint("give --report a file that you may write")),
        }
    }

    pub fn write(self, outcome: &Outcome) -> Result<()> {
        let path = self.path;
        let written = self.open().and_then(|file| {
            let mut out = BufWriter::with_capacity(1 << 16, File::from(file));
            outcome.write_report(&mut out)?;
            out.flush()
        });
        written.map_err(|reason| unwritable(path, reason))
    }

    fn open(self) -> io::Result<OwnedFd> {
        match self.held {
            Held::File(file) => Ok(file),
            Held::Directory(directory) => {
                let name = self.path.file_name().unwrap_or_default();
                let _ = unlinkat(&directory, name, AtFlags::empty());
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                Ok(openat(&directory, name, flags, Mode::from(0o666))?)
            }
        }
    }
}

fn unwritable(path: &Path, reason: io::Error) -> Error {
    Error::new(format!("cannot write the report to {}: {reason}", text::path(path)))
}

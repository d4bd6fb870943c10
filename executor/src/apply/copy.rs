//! Moves trees that cannot be renamed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use previewexec_preview::stage::files::{Handle, check_depth};
use rustix::io::Errno;

use super::meter::Meter;
use super::places::Spot;

/// Copies entries with all their properties. Names that share a file do so in the copies too.
#[derive(Default)]
pub struct Copier {
    /// The real path of the first copy of each file that has several names.
    first_copies: HashMap<(u64, u64), PathBuf>,
}

impl Copier {
    /// `to_directory` is the real path of `to`'s directory. The meter counts KiB.
    pub fn copy(
        &mut self,
        from: &Handle,
        to: &Spot,
        to_directory: &Path,
        meter: &mut Meter,
    ) -> io::Result<()> {
        self.copy_entry(from, &to.directory, &mut to_directory.join(&to.name), 0, meter)
    }

    fn copy_entry(
        &mut self,
        from: &Handle,
        to: &Handle,
        path: &mut PathBuf,
        depth: usize,
        meter: &mut Meter,
    ) -> io::Result<()> {
        let (status, name) = (from.status()?, &path.file_name().unwrap_or_default().to_owned());
        if status.is_linked() {
            let first =
                self.first_copies.entry((status.device, status.inode)).or_insert_with(|| path.clone());
            if first != path && link_if_possible(to, name, &Handle::at(first)?)? {
                return Ok(());
            }
        }
        let copy = to.create_like(name, (from, &status), |copied| meter.advance(kib_in_pages(copied)))?;
        if status.is_directory() {
            check_depth(depth)?;
            for child in from.list()? {
                path.push(&child.name);
                self.copy_entry(&from.entry(&child.name)?, &copy, path, depth + 1, meter)?;
                path.pop();
            }
            meter.advance(status.disk_bytes >> 10);
        }
        copy.copy_properties(from, &status)
    }
}

/// Returns `false` where no such link can be made, so that a copy must do.
pub fn link_if_possible(directory: &Handle, name: &OsStr, file: &Handle) -> io::Result<bool> {
    let impossible = [Errno::XDEV, Errno::PERM, Errno::MLINK, Errno::OPNOTSUPP, Errno::NOENT];
    match directory.link(name, file) {
        Err(error) if Errno::from_io_error(&error).is_some_and(|errno| impossible.contains(&errno)) => {
            Ok(false)
        }
        linked => linked.map(|()| true),
    }
}

pub fn kib_in_pages(bytes: u64) -> u64 {
    bytes.div_ceil(4096) * 4
}

/// Renames an entry. A container's root refuses that for a directory of its image, which then moves
/// entry by entry. So does one whose destination exists, to resume or reverse such a move.
pub fn move_piecemeal(from: &Handle, name: &OsStr, to: &Handle, to_name: &OsStr) -> io::Result<()> {
    let refusal = match from.rename(name, to, to_name) {
        Err(error) if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::AlreadyExists) => error,
        renamed => return renamed,
    };
    let is_new = refusal.kind() == ErrorKind::CrossesDevices;
    let Ok(source) = from.directory(name) else { return Err(refusal) };
    let status = source.status()?;
    let destination =
        if is_new { to.create_directory(to_name)? } else { to.directory(to_name).or(Err(refusal))? };
    for child in source.list()? {
        move_piecemeal(&source, &child.name, &destination, &child.name)?;
    }
    if is_new {
        destination.copy_properties(&source, &status)?;
    }
    from.remove_directory(name)
}

//! Moves trees that cannot be renamed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{Handle, Properties, Status, check_depth, copy_sparsely};
use rustix::io::Errno;

use super::meter::Meter;
use super::places::Spot;

const SET_ID_BITS: u32 = 0o6000;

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
        let copy = match status.kind {
            FileType::File => {
                let (copy, file) = to.create_file(name)?;
                copy_data(&from.read()?, &file, status.size, meter)?;
                copy
            }
            FileType::Directory => {
                check_depth(depth)?;
                let copy = to.create_directory(name)?;
                for child in from.list()? {
                    path.push(&child.name);
                    self.copy_entry(&from.entry(&child.name)?, &copy, path, depth + 1, meter)?;
                    path.pop();
                }
                meter.advance(status.disk_bytes >> 10);
                copy
            }
            FileType::Symlink => to.create_symlink(name, &from.target()?)?,
            _ => to.create_special(name, from)?,
        };
        copy_properties(from, &status, &copy)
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

/// The meter counts KiB, in whole pages.
pub fn copy_data(from: &File, to: &File, size: u64, meter: &mut Meter) -> io::Result<()> {
    copy_sparsely(from, to, size, |copied| meter.advance(copied.div_ceil(4096) * 4))
}

/// Gives `copy` what its file system can hold, and what the caller may give.
fn copy_properties(from: &Handle, status: &Status, copy: &Handle) -> io::Result<()> {
    let fresh = copy.status()?;
    let mut wanted = Properties::between((&fresh, &copy.attributes()?), (status, &from.attributes()?));
    wanted.mode = (status.kind != FileType::Symlink).then_some(status.mode);
    if let Some(owner) = wanted.owner.take()
        && !give_away(copy, &fresh, owner)?
        && !status.is_directory()
    {
        wanted.mode = wanted.mode.map(|mode| mode & !SET_ID_BITS);
    }
    for attribute in std::mem::take(&mut wanted.attributes) {
        set_if_possible(copy, &Properties { attributes: [attribute].into(), ..Properties::default() })?;
    }
    set_if_possible(copy, &wanted).map(drop)
}

/// Sets the owner, or else the group alone. Returns whether it set both.
pub fn give_away(entry: &Handle, status: &Status, (uid, gid): (u32, u32)) -> io::Result<bool> {
    let set = |owner| set_if_possible(entry, &Properties { owner: Some(owner), ..Properties::default() });
    Ok(set((uid, gid))? || set((status.uid, gid)).map(|_| false)?)
}

fn set_if_possible(entry: &Handle, properties: &Properties) -> io::Result<bool> {
    match entry.set(properties) {
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::PERM | Errno::OPNOTSUPP | Errno::INVAL)
            ) =>
        {
            Ok(false)
        }
        result => result.map(|()| true),
    }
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
        copy_properties(&source, &status, &destination)?;
    }
    from.remove_directory(name)
}

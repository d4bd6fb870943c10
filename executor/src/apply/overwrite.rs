//! Writes into the host's own file, for when a new file under its name would not do.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use previewexec_preview::stage::files::{Handle, Properties, for_each_block};

use super::copy::kib_in_pages;
use super::meter::Meter;
use super::places::Spot;

/// Saves the old content. `backup` exists only once it is whole and durable.
pub fn back_up(file: &Handle, backup: &Spot, meter: &mut Meter) -> io::Result<()> {
    let partial = Spot { name: "partial".into(), ..backup.clone() };
    partial.remove()?;
    let progress = |copied| meter.advance(kib_in_pages(copied));
    partial.directory.create_like(&partial.name, (file, &file.status()?), progress)?.read()?.sync_data()?;
    partial.move_to(backup)
}

/// Writes only the blocks that differ, and truncates last, so that going back needs little space.
pub fn write_content(from: &File, to: &File) -> io::Result<()> {
    let (old_size, new_size) = (to.metadata()?.len(), from.metadata()?.len());
    for_each_block([from, to], |offset, [new, old]| {
        let is_hole = old.is_empty() && new.iter().all(|byte| *byte == 0);
        if !old.starts_with(new) && !is_hole {
            to.write_all_at(new, offset)?;
        }
        Ok(offset + (new.len() as u64) < new_size)
    })?;
    // What another process has appended since is no part of the old content.
    if new_size < old_size || to.metadata()?.len() < new_size { to.set_len(new_size) } else { Ok(()) }
}

/// Whether `file` holds nothing but bytes of `old` and `new`, as an interrupted write leaves it.
pub fn is_mixture(file: &File, old: &File, new: &File) -> io::Result<bool> {
    for_each_block([file, old, new], |_, [found, old, new]| {
        let is_known = |(at, byte)| old.get(at) == Some(byte) || new.get(at) == Some(byte);
        Ok(found == old || found == new || found.iter().enumerate().all(is_known))
    })
}

/// Like [`Handle::set`]. Whoever may write someone else's file can only set its times to now.
pub fn set_properties(entry: &Handle, properties: &Properties) -> io::Result<()> {
    match entry.set(properties) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && properties.is_only_times() => {
            entry.touch()
        }
        result => result,
    }
}

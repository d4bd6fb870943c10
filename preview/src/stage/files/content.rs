//! Comparing and copying files, in time that grows with their data and not with their holes.

use std::fs::File;
use std::io::{self, Read, Seek};

use previewexec_policy::effect::FileType;
use rustix::buffer::spare_capacity;
use rustix::fs::{SeekFrom, seek};
use rustix::io::{Errno, pread};

use super::{Handle, Status};

const BLOCK: u64 = 64 << 10;
/// Progress is told after each piece of this size.
const PIECE: u64 = 64 << 20;

/// Into an empty file. Leaves holes as they are. `progress` gets the length of each piece that was copied.
pub fn copy_sparsely(
    mut from: &File,
    mut to: &File,
    size: u64,
    mut progress: impl FnMut(u64),
) -> io::Result<()> {
    let mut offset = 0;
    while offset < size {
        let start = match seek(from, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        offset = seek(from, SeekFrom::Hole(start))?.min(start + PIECE);
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        progress(io::copy(&mut from.take(offset - start), &mut to)?);
    }
    if offset == size { Ok(()) } else { to.set_len(size) }
}

/// Calls `visit` with an offset and each file's bytes there, until it returns `false`, which is then
/// the result. A block is short where its file ends. Those that are holes in every file are skipped.
pub fn for_each_block<const N: usize>(
    files: [&File; N],
    mut visit: impl FnMut(u64, &[Vec<u8>; N]) -> io::Result<bool>,
) -> io::Result<bool> {
    let mut blocks = files.map(|_| Vec::with_capacity(BLOCK as usize));
    let mut offset = 0;
    loop {
        for (file, block) in files.iter().zip(&mut blocks) {
            block.clear();
            while block.len() < block.capacity() {
                let at = offset + block.len() as u64;
                if pread(file, spare_capacity(block), at)? == 0 {
                    break;
                }
            }
        }
        if !visit(offset, &blocks)? {
            return Ok(false);
        }
        if blocks.iter().all(|block| (block.len() as u64) < BLOCK) {
            return Ok(true);
        }
        let next_data = files.iter().filter_map(|file| match seek(file, SeekFrom::Data(offset + BLOCK)) {
            Err(Errno::NXIO) => None,
            found => Some(found.unwrap_or(offset + BLOCK)),
        });
        match next_data.min() {
            Some(next) => offset = next - next % BLOCK,
            None => return Ok(true),
        }
    }
}

/// Whether two entries have one type, and the same bytes or link text. Directories never do.
pub fn same_content(a: (&Handle, &Status), b: (&Handle, &Status)) -> io::Result<bool> {
    let ((a, a_status), (b, b_status)) = (a, b);
    if a_status.kind != b_status.kind || a_status.size != b_status.size {
        return Ok(false);
    }
    Ok(match a_status.kind {
        FileType::File if a_status.size == 0 => true,
        FileType::File => for_each_block([&a.read()?, &b.read()?], |_, [a, b]| Ok(a == b))?,
        FileType::Symlink => a.target()?.as_os_str() == b.target()?.as_os_str(),
        FileType::Fifo => true,
        // A socket that was bound anew leads somewhere else.
        FileType::Socket => a_status.modified == b_status.modified,
        FileType::Device => a_status.represents == b_status.represents,
        FileType::Directory => false,
    })
}

//! The descriptors that the caller passes in. They lie on the host's own, writable mounts.

use std::os::fd::{AsFd, BorrowedFd, RawFd};

use rustix::fs::{FileType, OFlags, Stat};

use crate::view::tree::kind;
use crate::{Spec, sys};

/// Those that a shell can redirect by number.
const SURVEYED: RawFd = 10;

#[derive(Debug, Default)]
pub(crate) struct Passed {
    /// Files and terminals that are open for writing, by their number in the command.
    pub outputs: Vec<(RawFd, Stat)>,
    inputs: Vec<Stat>,
    /// A file or directory is open only for reading. The kernel would let its mode or times be changed,
    /// so no such call is left to the kernel.
    pub exposes_host: bool,
}

impl Passed {
    pub(crate) fn survey(spec: &Spec) -> Self {
        let mut passed = Self::default();
        for number in 0..if spec.transparent { SURVEYED } else { 3 } {
            let given = spec.stdio.get(number as usize).and_then(Option::as_ref).map(AsFd::as_fd);
            if let Some(fd) = given.or_else(|| sys::process::inherited(number)) {
                passed.add(number, fd);
            }
        }
        passed
    }

    fn add(&mut self, number: RawFd, fd: BorrowedFd<'_>) {
        let Some(stat) = rustix::fs::fstat(fd).ok().filter(|stat| stat.st_nlink > 0) else { return };
        let is_written =
            || rustix::fs::fcntl_getfl(fd).is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR));
        match kind(&stat) {
            FileType::RegularFile | FileType::CharacterDevice if is_written() => {
                self.outputs.push((number, stat))
            }
            FileType::RegularFile | FileType::Directory => {
                self.exposes_host = true;
                self.inputs.push(stat);
            }
            _ => {}
        }
    }

    pub(crate) fn is_output(&self, file: &Stat) -> bool {
        self.outputs.iter().any(|(_, output)| is_same_file(output, file))
    }

    pub(crate) fn is_input(&self, file: &Stat) -> bool {
        self.inputs.iter().any(|input| is_same_file(input, file))
    }
}

pub(crate) fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

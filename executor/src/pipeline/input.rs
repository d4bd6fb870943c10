//! Whether a command that is run a second time would get the same standard input.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{SeekFrom, seek, tell};
use rustix::io::ioctl_fionread;
use rustix::termios::isatty;

/// Standard input as it stood before the first run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// A file or a device, at this offset.
    At(u64),
    /// A stream that has ended, or a terminal, where a person sees the command start again.
    NothingToLose,
    /// An empty stream, on which data may yet come and go unseen.
    Open,
    /// A stream that holds data.
    Waiting,
}

impl Input {
    pub fn of(stdin: BorrowedFd) -> Self {
        if let Ok(offset) = tell(stdin) {
            return Self::At(offset);
        }
        if isatty(stdin) {
            return Self::NothingToLose;
        }
        let mut events = [PollFd::new(&stdin, PollFlags::RDHUP)];
        let has_ended = poll(&mut events, Some(&Timespec::default())).is_ok_and(|ready| ready > 0);
        match ioctl_fionread(stdin) {
            Ok(1..) => Self::Waiting,
            _ if has_ended => Self::NothingToLose,
            _ => Self::Open,
        }
    }

    /// Puts the input back as it was. False if some may be gone.
    pub fn rewind(self, stdin: BorrowedFd) -> bool {
        match self {
            Self::At(offset) => seek(stdin, SeekFrom::Start(offset)).is_ok(),
            Self::NothingToLose => true,
            Self::Open | Self::Waiting => false,
        }
    }
}

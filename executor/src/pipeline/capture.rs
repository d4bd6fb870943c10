//! Keeps the start and the end of a command's output, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};

/// A stream's start and end, which is all of it if `omitted` is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Captured {
    /// The first bytes.
    pub head: Vec<u8>,
    /// How many bytes were dropped between the two.
    pub omitted: u64,
    /// The last bytes. Empty if nothing was dropped.
    pub tail: Vec<u8>,
}

/// A thread that reads a pipe to its end.
pub(super) struct Capture(JoinHandle<Captured>);

impl Capture {
    /// Returns the pipe's writing end too.
    pub fn start(limit: usize) -> io::Result<(Self, OwnedFd)> {
        let (mut reader, writer) = io::pipe()?;
        let thread = thread::Builder::new().spawn(move || {
            let mut ends = Ends { limit, head: Vec::new(), tail: VecDeque::new(), omitted: 0 };
            let _ = io::copy(&mut reader, &mut ends);
            ends.finish()
        })?;
        Ok((Self(thread), writer.into()))
    }

    /// Waits until every writing end is closed.
    pub fn finish(self) -> Captured {
        self.0.join().unwrap_or_default()
    }
}

struct Ends {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: u64,
}

impl Ends {
    fn finish(self) -> Captured {
        let (mut head, mut tail) = (self.head, Vec::from(self.tail));
        if self.omitted == 0 {
            head.append(&mut tail);
        }
        Captured { head, omitted: self.omitted, tail }
    }
}

impl Write for Ends {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.limit.div_ceil(2) - self.head.len();
        let (first, rest) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.limit / 2);
        self.tail.drain(..excess);
        self.omitted += excess as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

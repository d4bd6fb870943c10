//! Carries out a command line in this process, and returns what it prints.

use std::ffi::OsString;
use std::io::{self, Write};

use super::{Console, console, dispatch};
use crate::{Error, Result, exit};

/// Takes output until it is full, and then acts as a reader that has seen enough.
struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.limit - self.bytes.len() {
            0 => Err(io::ErrorKind::BrokenPipe.into()),
            room => self.bytes.write(&bytes[..bytes.len().min(room)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// At most `limit` bytes of the standard output, then the notices. A failure's error holds the notices.
pub(crate) fn capture(arguments: impl Iterator<Item = OsString>, limit: usize) -> Result<String> {
    let (mut out, mut err) = (Bounded { bytes: Vec::new(), limit }, Vec::new());
    let mut console = Console { out: &mut out, err: &mut err, files: &console::OwnFiles };
    let result = dispatch(["previewexec".into()].into_iter().chain(arguments).collect(), &mut console);
    let code = console.finish(result);
    let (printed, notices) = (String::from_utf8_lossy(&out.bytes), String::from_utf8_lossy(&err));
    if code != exit::SUCCESS {
        return Err(Error::new(notices.trim_start_matches("previewexec: ")).with_exit(code));
    }
    let cut =
        if out.bytes.len() == limit { "\n[cut here: the command itself prints the rest]\n" } else { "" };
    Ok(format!("{printed}{cut}{notices}"))
}

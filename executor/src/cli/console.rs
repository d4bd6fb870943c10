//! A command's way to its caller, who may be on the other side of a sandbox.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;

use crate::error::{Error, OrCannot, Result, exit};
use crate::text;

/// The most that a command reads from a file or from standard input.
pub const INPUT_LIMIT: u64 = 1 << 20;

/// Files as the caller sees them.
pub(super) trait Files {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;
}

pub(super) struct OwnFiles;

impl Files for OwnFiles {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> =
            if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(INPUT_LIMIT + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > INPUT_LIMIT {
            return Err(io::Error::other("it is larger than the limit of 1 MiB"));
        }
        Ok(bytes)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        fs::write(path, bytes)
    }
}

/// The caller's output streams and files. `out` is buffered, and flushed when the command returns.
pub struct Console<'a> {
    pub out: &'a mut dyn Write,
    pub err: &'a mut dyn Write,
    pub(super) files: &'a dyn Files,
}

impl Console<'_> {
    /// Prints to standard output, with a newline. Only newlines and tabs stay active in it, so names
    /// still need [`text::line`] or [`text::path`].
    pub fn print(&mut self, lines: impl Display) -> Result<()> {
        writeln!(self.out, "{}", text::block(lines.to_string())).map_err(output_failed)
    }

    /// Prints one line of JSON to standard output.
    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        text::write_json(&mut self.out, value).map_err(output_failed)
    }

    /// Prints "previewexec: MESSAGE" to standard error.
    pub fn notice(&mut self, message: impl Display) {
        let _ = self.out.flush();
        let _ = self.err.write_all(format!("previewexec: {}\n", text::block(message.to_string())).as_bytes());
    }

    /// Reads a file that the caller named, up to [`INPUT_LIMIT`]. `-` is standard input.
    pub fn read_file(&mut self, path: &Path) -> Result<Vec<u8>> {
        self.files.read(path).or_cannot(|| format!("read {}", text::path(path)))
    }

    /// Writes a file that the caller named.
    pub fn write_file(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.files.write(path, bytes).or_cannot(|| format!("write {}", text::path(path)))
    }

    /// Flushes, prints the error if there is one, and returns the exit code.
    pub(super) fn finish(&mut self, result: Result<u8>) -> u8 {
        let flushed = self.out.flush().map_err(output_failed);
        result.and_then(|code| flushed.map(|()| code)).unwrap_or_else(|error| {
            if !error.cause().is_empty() {
                self.notice(&error);
            }
            error.exit_code()
        })
    }
}

/// The error for a failed write to [`Console::out`]. A reader that has seen enough is no failure.
pub fn output_failed(reason: io::Error) -> Error {
    match reason.kind() {
        io::ErrorKind::BrokenPipe => Error::new("").with_exit(exit::SUCCESS),
        _ => Error::new(format!("cannot write the output: {reason}")),
    }
}

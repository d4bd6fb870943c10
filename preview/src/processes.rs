//! What `/proc` says of a sandbox's processes.

use std::fs;
use std::path::Path;

/// The numbers of all but init, in the sandbox's `proc`.
pub(crate) fn list(proc: &Path) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(proc).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&pid| pid != 1)
}

/// The text of `/proc/PID/status`.
pub(crate) struct StatusFile(String);

impl From<Vec<u8>> for StatusFile {
    fn from(bytes: Vec<u8>) -> Self {
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl StatusFile {
    pub(crate) fn numbers(&self, key: &str, radix: u32) -> impl Iterator<Item = u64> {
        let values = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        let words = values.unwrap_or_default().split_whitespace();
        words.filter_map(move |word| u64::from_str_radix(word, radix).ok())
    }

    /// The last of several: the id for files, or the number in the innermost namespace.
    pub(crate) fn number(&self, key: &str, radix: u32) -> Option<u64> {
        self.numbers(key, radix).last()
    }
}

//! The running harness's own process, for what its payloads leave out.

use std::fs;
use std::path::{Path, PathBuf};

/// A process, through its directory in `/proc`.
pub struct Client {
    directory: PathBuf,
    /// Its command line, with `--flag=value` as two words.
    words: Vec<String>,
}

impl Client {
    pub fn with_id(id: u32) -> Option<Self> {
        let directory = PathBuf::from(format!("/proc/{id}"));
        let line = fs::read(directory.join("cmdline")).ok()?;
        let line = String::from_utf8_lossy(&line);
        let words = line.split_terminator('\0').take_while(|word| *word != "--");
        let words = words.flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '='));
        Some(Self { directory, words: words.map(str::to_owned).collect() })
    }

    /// The nearest ancestor that is no shell.
    pub fn above() -> Option<Self> {
        let mut ancestors =
            std::iter::successors(Self::with_id(std::os::unix::process::parent_id()), |process| {
                let status = fs::read_to_string(process.directory.join("status")).ok()?;
                Self::with_id(
                    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?,
                )
            });
        ancestors.find(|process| !process.words.first().is_some_and(|program| program.ends_with("sh")))
    }

    /// Whether a word of its command line is the path of this program or script.
    pub fn runs(&self, program: &str) -> bool {
        self.words.iter().any(|word| Path::new(word).file_stem().is_some_and(|stem| stem == program))
    }

    pub fn program(&self) -> Option<String> {
        fs::read_link(self.directory.join("exe")).ok()?.into_os_string().into_string().ok()
    }

    pub fn has_terminal(&self) -> bool {
        let is_terminal = |target: PathBuf| {
            target.starts_with("/dev/pts") || target.to_string_lossy().starts_with("/dev/tty")
        };
        ["fd/0", "fd/1"]
            .into_iter()
            .all(|stream| fs::read_link(self.directory.join(stream)).is_ok_and(is_terminal))
    }

    /// For each use of a flag, the words up to the next flag.
    pub fn uses(&self, spellings: &[&str]) -> impl Iterator<Item = &[String]> {
        let uses = self.words.chunk_by(|_, next| !next.starts_with('-'));
        uses.filter(|words| spellings.contains(&words[0].as_str())).map(|words| &words[1..])
    }
}

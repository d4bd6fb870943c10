//! Command patterns, such as `git push *`.

use std::ffi::OsStr;
use std::path::Path;

use super::Wildcard;
use crate::BadValue;

#[derive(Clone, Debug)]
pub(crate) struct CommandPattern {
    whole: Wildcard,
    /// The pattern without its final ` *`, which also stands for no arguments.
    bare: Option<Wildcard>,
}

impl CommandPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, BadValue> {
        let spaced = text.trim().strip_suffix(":*").map(|prefix| format!("{prefix} *"));
        let words: Vec<&str> = spaced.as_deref().unwrap_or(text).split_whitespace().map(unquote).collect();
        if words.is_empty() {
            return Err(BadValue::new(text, "names no command; write one like \"git push *\""));
        }
        if words.iter().any(|word| ["&&", "||", "|", ";"].contains(word)) {
            return Err(BadValue::new(text, "joins commands, but each is matched alone; list them apart"));
        }
        let joined = words.join(" ");
        let bare = joined.strip_suffix(" *").map(|bare| Wildcard::new(bare.as_bytes()));
        Ok(Self { whole: Wildcard::new(joined.as_bytes()), bare })
    }

    pub(crate) fn matches(&self, command: &Words) -> bool {
        command.spellings.iter().any(|text| self.forms().any(|form| form.matches(text.as_bytes())))
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        other.forms().all(|theirs| self.forms().any(|ours| ours.contains(theirs)))
    }

    fn forms(&self) -> impl Iterator<Item = &Wildcard> {
        std::iter::once(&self.whole).chain(&self.bare)
    }
}

/// Commands are matched after the shell has taken their quotes off, so a pattern loses its own.
fn unquote(word: &str) -> &str {
    let word = word.strip_prefix(['\'', '"']).unwrap_or(word);
    word.strip_suffix(['\'', '"']).filter(|inner| !inner.ends_with('\\')).unwrap_or(word)
}

/// One command, in each of the ways that a pattern may spell it.
#[derive(Debug)]
pub(crate) struct Words {
    /// The first has the program's bare name and every argument.
    spellings: Vec<String>,
}

impl Words {
    /// `program` is the file that runs, which need not be what the first word says.
    pub(crate) fn new(program: Option<&Path>, words: &[impl AsRef<OsStr>]) -> Self {
        let words: Vec<_> = words.iter().map(|word| word.as_ref().to_string_lossy()).collect();
        let words: Vec<&str> = words.iter().map(|word| &**word).collect();
        let (typed, arguments) = words.split_first().map_or(("", &[][..]), |(first, rest)| (*first, rest));
        let program = program.map(Path::to_string_lossy);
        let mut spellings = Vec::new();
        for path in std::iter::once(typed).chain(program.as_deref()) {
            let name = path.rsplit('/').next().unwrap_or(path);
            let plain = if name == "git" { crate::git::without_global_options(arguments) } else { arguments };
            for (first, rest) in [(name, arguments), (path, arguments), (name, plain)] {
                let all = std::iter::once(&first).chain(rest).flat_map(|word| word.split_whitespace());
                let spelling = all.collect::<Vec<_>>().join(" ");
                if !spellings.contains(&spelling) {
                    spellings.push(spelling);
                }
            }
        }
        Self { spellings }
    }

    /// The pattern that matches this command and no other.
    pub(crate) fn pattern(&self) -> String {
        Wildcard::escape(&self.spellings[0], "*'\"&|;")
    }
}

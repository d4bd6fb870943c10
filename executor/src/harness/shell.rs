//! Rewrites a shell call, and reads the rewritten one back.
//!
//! The new command is `previewexec hook HARNESS PINS -- [MARK...] LINE`. Marks can only narrow, so a
//! harness may trust every command that starts this way, whoever wrote the rest.

use previewexec_policy::shell::{quote, simple_commands};

use super::{Adapter, Pins};
use crate::{Context, Error, Result, text};

/// Linux takes no longer argument, and the harness passes the rewritten command as one.
const COMMAND_LIMIT: usize = 120 << 10;

/// A line, and how to run it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Marked {
    pub line: String,
    pub live: bool,
    pub dry_run: bool,
    /// The directory in which the line ends is written to descriptor 9.
    pub reports_directory: bool,
    pub subagent: Option<String>,
}

/// The words before the marks.
pub fn runner<'a>(pins: &'a Pins, adapter: &dyn Adapter) -> Vec<&'a str> {
    [pins.hook(adapter), vec!["--"]].concat()
}

/// Words for a shell. Codex does not match its rules against a command that has `\'` in it.
pub fn join(words: &[&str]) -> String {
    let spell = |word: &&str| word.split('\'').map(quote).collect::<Vec<_>>().join("\"'\"");
    words.iter().map(spell).collect::<Vec<_>>().join(" ")
}

impl Marked {
    /// Takes off a wrapping that the model wrote itself, since sandboxes do not nest. Only `--live` and
    /// `--dry-run` are kept. With any other flag the line stays whole, and the inner previewexec refuses.
    pub fn unwrapping(line: &str, pins: &Pins, adapter: &dyn Adapter) -> Self {
        let own = join(&pins.hook(adapter));
        let starts = [own.as_str(), &pins.binary, "previewexec"];
        let wrapped =
            starts.into_iter().find_map(|start| line.trim_start().strip_prefix(start)?.strip_prefix(' '));
        let mut marked = Self::default();
        let mut rest = wrapped.unwrap_or_default();
        let mut takes_line = false;
        while let Some((word, after)) = rest.trim_start_matches(' ').split_once(' ') {
            match word {
                "--live" => marked.live = true,
                "--dry-run" | "-n" => marked.dry_run = true,
                "--" if line.trim_start().starts_with(&own) && !takes_line => takes_line = true,
                "--" => return Self { line: after.to_owned(), ..marked },
                "-c" => return Self { line: as_line(after), ..marked },
                _ => break,
            }
            rest = after;
        }
        match takes_line {
            true => Self { line: as_line(rest), ..marked },
            false => Self { line: line.to_owned(), ..Self::default() },
        }
    }

    /// The command for the harness to run in the line's place.
    pub fn command(&self, context: &Context, pins: &Pins, adapter: &dyn Adapter) -> Result<String> {
        if self.line.contains('\0') {
            return Err(
                Error::new("the command has a NUL character in it").hint("spell it with printf '\\0'")
            );
        }
        let mut words = runner(pins, adapter);
        for (mark, is_set) in
            [("--live", self.live), ("--dry-run", self.dry_run), ("--cd", self.reports_directory)]
        {
            words.extend(is_set.then_some(mark));
        }
        words.extend(self.subagent.iter().flat_map(|key| ["--subagent", key]));
        words.push(&self.line);

        let mut command = join(&words);
        for name in adapter.hook_variables() {
            if let Some(value) = context.var(name).filter(|value| *value != context.workspace()) {
                command = format!("{name}={} {command}", quote(&value.to_string_lossy()));
            }
        }
        if self.reports_directory {
            command =
                format!("{{ __ended_in=$({command} 9>&1 >&8 8>&-); }} 8>&1 && cd -- \"${{__ended_in:-.}}\"");
        }
        if command.len() > COMMAND_LIMIT {
            return Err(Error::new("the command is over the limit of 120 KiB once it is quoted")
                .hint("write it to a file, and run that"));
        }
        Ok(command)
    }

    pub fn parse(words: &[String]) -> Result<Self> {
        let (line, marks) = words.split_last().map_or(("", words), |(line, marks)| (line, marks));
        let mut marked = Self { line: line.to_owned(), ..Self::default() };
        let mut marks = marks.iter();
        while let Some(mark) = marks.next() {
            match mark.as_str() {
                "--live" => marked.live = true,
                "--dry-run" => marked.dry_run = true,
                "--cd" => marked.reports_directory = true,
                "--subagent" => marked.subagent = Some(marks.next().cloned().unwrap_or_default()),
                _ => {
                    return Err(Error::new(format!(
                        "{} is not something that the hook writes",
                        text::word(mark)
                    ))
                    .hint("send the command alone, and the hook will wrap it"));
                }
            }
        }
        Ok(marked)
    }
}

/// The line that `-c` was given, or a shell for it if more than one plain word follows.
fn as_line(rest: &str) -> String {
    match simple_commands(rest).as_deref() {
        Ok([only])
            if only.words.len() == 1
                && !only.expands
                && !only.writes_file
                && rest.trim_end().ends_with(['\'', '"']) =>
        {
            only.words[0].clone()
        }
        _ => format!("bash -c {rest}"),
    }
}

/// Whether a line could leave its shell in another directory. Most cannot, and stay simple.
pub fn may_change_directory(line: &str) -> bool {
    let mut words =
        line.split(|character: char| character.is_whitespace() || ";&|(){}'\"\\".contains(character));
    words.any(|word| matches!(word, "cd" | "pushd" | "popd" | "source" | "." | "eval"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn bash_reads_joined_words_back(words in prop::collection::vec("(['\"\\\\$`\n !*#~=-]|[^\0]){0,8}", 1..5)) {
            let line = format!("printf '%s\\0' {}", join(&Vec::from_iter(words.iter().map(String::as_str))));
            let printed = std::process::Command::new("bash").args(["-c", &line]).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(printed).unwrap(), words.join("\0") + "\0");
        }

        #[test]
        fn unwrapping_a_line_never_changes_who_runs_it(
            rest in "( -c| --| -n| --live| --cd| --subagent| --by| x|['\" ;\n]|.){0,8}",
        ) {
            let pins = Pins { binary: "/bin/previewexec".into(), places: Vec::new(), agent: None };
            let adapter = &super::super::claude::Claude;
            for start in ["previewexec".to_owned(), join(&runner(&pins, adapter))] {
                let marked = Marked::unwrapping(&format!("{start}{rest}"), &pins, adapter);
                prop_assert!(marked.subagent.is_none() && !marked.reports_directory);
                prop_assert!(!marked.live || rest.contains("--live"));
                let line = format!("echo {rest}");
                let wrapped = format!("{start} -c {}", quote(&line));
                let unwrapped = Marked::unwrapping(&wrapped, &pins, adapter).line;
                prop_assert_eq!(unwrapped, line);
            }
        }
    }
}

//! Shell lines: their simple commands, and whether they only read.

mod bounds;
mod readers;
mod walk;

use std::borrow::Cow;
use std::ffi::OsString;

use crate::BadValue;

/// One program call in a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SimpleCommand {
    /// Leading `NAME=value` words.
    pub assignments: Vec<String>,
    /// The program and its arguments, without quotes. Expansions stay as they were typed.
    pub words: Vec<String>,
    /// Some word depends on a variable, a substitution or braces.
    pub expands: bool,
    /// Output is redirected to a file other than `/dev/null`.
    pub writes_file: bool,
}

/// Every simple command, those in substitutions, loops and functions included. A redirection of a
/// whole group appears as a command with no words.
pub fn simple_commands(line: &str) -> Result<Vec<SimpleCommand>, BadValue> {
    walk::Walk::of(line).map(|walk| walk.commands).map_err(|why| BadValue::new(line, why))
}

/// Whether the line is made only of known readers, and so may take the fast route.
pub fn line_only_reads(line: &str) -> bool {
    /// A longer line is a script, and its time does not go on the sandbox.
    const LONGEST: usize = 4096;
    let is_reader = |command: &SimpleCommand| {
        !command.writes_file
            && command.assignments.iter().all(|assignment| readers::is_harmless_assignment(assignment))
            && (command.words.is_empty() || readers::only_reads(&command.words, command.expands))
    };
    line.len() <= LONGEST
        && walk::Walk::of(line).is_ok_and(|walk| !walk.is_involved && walk.commands.iter().all(is_reader))
}

/// Whether each path that a reader's line opens is one of its words, taken from where the line starts.
pub fn names_all_it_reads(line: &str) -> bool {
    let Ok(commands) = simple_commands(line) else { return false };
    let moves = commands.iter().any(|command| command.words.first().is_some_and(|name| name == "cd"));
    let is_unclear = |word: &String| {
        let first = word.split('/').next().unwrap_or(word);
        // Some shells match `..` by `.*`.
        (first.starts_with('~') && first != "~") || first == ".*" || (moves && word.contains(".."))
    };
    let is_plain = |command: &SimpleCommand| {
        let goes_unnamed = match command.words.split_first() {
            Some((name, rest)) => name == "cd" && rest.iter().all(|word| word.starts_with('-')),
            None => false,
        };
        !command.expands && !goes_unnamed && !command.words.iter().any(is_unclear)
    };
    !line.contains('<') && commands.iter().all(is_plain)
}

/// [`line_only_reads`] for a command that is given as arguments.
pub fn argv_only_reads(argv: &[OsString]) -> bool {
    readers::only_reads(&argv.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(), false)
}

/// Quotes one word for a POSIX shell, if it needs that.
pub fn quote(word: &str) -> Cow<'_, str> {
    if !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-+./:,@%".contains(&byte))
    {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

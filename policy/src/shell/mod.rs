//! Shell lines: their simple commands, and whether they only read.
#![allow(unused_variables)]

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

/// Every simple command, those in substitutions, loops and functions included.
pub fn simple_commands(line: &str) -> Result<Vec<SimpleCommand>, BadValue> {
    todo!()
}

/// Whether the line is made only of known readers, and so may take the fast route.
pub fn line_only_reads(line: &str) -> bool {
    false
}

/// The same for a command that is given as arguments.
pub fn argv_only_reads(argv: &[OsString]) -> bool {
    false
}

/// Quotes one word for a POSIX shell, if it needs that.
pub fn quote(word: &str) -> std::borrow::Cow<'_, str> {
    if !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-+./:,@%".contains(&byte))
    {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

//! The commands in a line that a harness's rules are matched against.
//!
//! The policy's own rules also see each program as it starts. These see only the line, as in the
//! harness, so they look through the programs that merely run another.

use std::ffi::OsString;

use crate::shell::simple_commands;

const WRAPPERS: &str = "builtin command env exec ionice nice noglob nohup setsid stdbuf sudo time timeout xargs \
    ! do elif else if then until while {";
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// How many lines within lines are looked into.
const DEPTH: u32 = 4;
/// How many words may stand before a wrapped command.
const WRAPPING: usize = 32;

/// Each simple command, and each that one of those wraps.
pub fn commands(line: &str) -> Vec<Vec<OsString>> {
    let mut found = Vec::new();
    collect(line, DEPTH, &mut found);
    found
}

fn collect(line: &str, depth: u32, found: &mut Vec<Vec<OsString>>) {
    let simple = match simple_commands(line) {
        Ok(commands) => commands.into_iter().map(|command| command.words).collect(),
        Err(_) => split_roughly(line),
    };
    for words in &simple {
        for command in starts(words).into_iter().map(|start| &words[start..]) {
            found.push(command.iter().map(Into::into).collect());
            if let Some(inner) = inner_line(command).filter(|_| depth > 0) {
                collect(&inner, depth - 1, found);
            }
        }
    }
}

/// A shell runs the start of a line whose end it cannot parse.
fn split_roughly(line: &str) -> Vec<Vec<String>> {
    let words =
        |part: &str| part.split_whitespace().map(|word| word.replace(['\'', '"', '\\'], "")).collect();
    line.split([';', '&', '|', '\n', '(', ')', '`']).map(words).collect()
}

/// Where a command may start. A word after a wrapper's option may be its value, or the command.
fn starts(words: &[String]) -> Vec<usize> {
    let mut starts = Vec::new();
    for (index, word) in words.iter().enumerate().take(WRAPPING) {
        let previous = words[..index].last().map_or("", String::as_str);
        if previous == "command" && word.eq_ignore_ascii_case("-v") {
            break;
        }
        if index > 0 && word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
            || word.contains('=')
        {
            continue;
        }
        starts.push(index);
        if !WRAPPERS.split(' ').any(|wrapper| wrapper == program(word)) && !previous.starts_with('-') {
            break;
        }
    }
    starts
}

fn inner_line(command: &[String]) -> Option<String> {
    let (name, arguments) = (program(&command[0]), &command[1..]);
    if name == "eval" {
        return Some(arguments.join(" "));
    }
    let is_option = |word: &&String| word.starts_with('-');
    let mut rest =
        arguments.iter().skip_while(|word| !is_option(word) || word.starts_with("--") || !word.contains('c'));
    rest.find(|word| !is_option(word)).filter(|_| SHELLS.contains(&name)).cloned()
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

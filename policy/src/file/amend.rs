//! Adds rules to a policy's text, keeping its comments and layout.

use std::path::Path;

use toml_edit::{Array, DocumentMut, Item, TableLike, Value};

use super::{PolicyError, PolicyFile};
use crate::Rule;
use crate::rules::quoted;

/// Which table a saved rule goes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table<'a> {
    Agent(&'a str),
    Deny,
}

/// Adds rules to a policy's text, each beneath a comment. All else in the text stays.
pub fn amend(text: &str, table: Table<'_>, rules: &[Rule], comment: &str) -> Result<String, PolicyError> {
    let checked = |text: &str| PolicyFile::parse(Path::new("text"), text.into());
    checked(text)?;
    let bare = text.trim_start_matches('\u{feff}');
    let mut document: DocumentMut = bare.parse().map_err(|error| PolicyError::new(format!("{error}")))?;
    // New tables go last, and so must follow the comments that end the file.
    let mut ending = document.trailing().as_str().unwrap_or("").to_owned();
    let keys = match table {
        Table::Agent(agent) => vec!["agents", agent],
        Table::Deny => vec!["deny"],
    };
    let mut target: &mut dyn TableLike = document.as_table_mut();
    for (depth, key) in keys.iter().enumerate() {
        if !target.contains_key(key) {
            let mut new = toml_edit::Table::new();
            new.set_implicit(true);
            if depth + 1 == keys.len() {
                new.set_position(Some(isize::MAX));
                let gap = if bare.is_empty() { "" } else { "\n" };
                new.decor_mut().set_prefix(std::mem::take(&mut ending) + gap);
            }
            target.insert(key, Item::Table(new));
        }
        let found = target.get_mut(key).and_then(Item::as_table_like_mut);
        target = found.ok_or_else(|| PolicyError::new(format!("{key} is not a table")))?;
    }
    let comment: String = comment.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    for rule in rules {
        let list = target.entry(rule.list.key()).or_insert(Item::Value(Array::new().into()));
        if let Some(list) = list.as_array_mut() {
            append(list, &rule.pattern, &comment);
        }
    }
    document.set_trailing(ending);

    let mut amended = document.to_string().replace("\r\n", "\n");
    if text.contains("\r\n") {
        amended = amended.replace('\n', "\r\n");
    }
    amended.insert_str(0, &text[..text.len() - bare.len()]);
    checked(&amended).map(|_| amended)
}

fn append(list: &mut Array, pattern: &str, comment: &str) {
    if list.iter().any(|value| value.as_str() == Some(pattern)) {
        return;
    }
    // What followed the last entry, such as its comment, stays between it and the new one.
    let mut between = String::new();
    if let Some(last) = list.len().checked_sub(1).and_then(|last| list.get_mut(last)) {
        between += last.decor().suffix().and_then(|suffix| suffix.as_str()).unwrap_or("");
        last.decor_mut().set_suffix("");
    }
    between += list.trailing().as_str().unwrap_or("");
    let comment = if comment.is_empty() { String::new() } else { format!("    # {comment}\n") };
    let value = quoted(pattern).parse().unwrap_or_else(|_| Value::from(pattern));
    list.push_formatted(value.decorated(format!("{}\n{comment}    ", between.trim_end()), ""));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

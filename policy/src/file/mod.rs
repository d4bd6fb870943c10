//! One policy file, read and checked.

mod amend;
mod limits;
mod tables;

use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

pub use amend::{Table, amend};
pub use limits::Limits;
pub(crate) use tables::{AgentTable, Tables};

use crate::pattern::PathPattern;
use crate::rules::Pattern;
use crate::{List, Places};

/// A policy file cannot be used. The message points at the line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct PolicyError {
    message: String,
    line: Option<usize>,
}

impl PolicyError {
    fn new(message: String) -> Self {
        Self { message, line: None }
    }

    /// The number of the line that the message quotes, if it quotes one.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

#[derive(Clone, Debug)]
pub struct PolicyFile {
    pub(crate) path: PathBuf,
    text: String,
    pub(crate) tables: Tables,
    /// Of a file that is not trusted, only the restrictions count.
    pub(crate) trusted: bool,
}

impl PolicyFile {
    /// The most bytes that a policy file may have.
    pub const LARGEST: usize = 1 << 20;

    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self, PolicyError> {
        let unusable =
            |why: &str| PolicyError::new(format!("the policy {} {why}", one_line(&path.to_string_lossy())));
        if bytes.len() > Self::LARGEST {
            return Err(unusable(
                "is larger than the limit of 1 MiB; name directories in place of their files",
            ));
        }
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| unusable("is not UTF-8 text; save it with the encoding UTF-8"))?;
        let mut file = Self { path: path.to_owned(), text, tables: Tables::default(), trusted: true };
        file.tables =
            toml_edit::de::from_str(&file.text).map_err(|error| file.error(error.span(), error.message()))?;

        let fleet = &file.tables.fleet;
        let commands = fleet.operation_commands().map(|text| (List::Commands, text));
        for (list, text) in commands.chain(fleet.operation_tools().map(|text| (List::Tools, text))) {
            let parsed = Pattern::parse(list, text, &Places::default());
            parsed.map_err(|bad| file.error_at(&["fleet", "operations"], &bad.to_string()))?;
        }
        for (agent, scope) in &fleet.preapprove {
            let checked = scope.absolute(&Places::default());
            checked.map_err(|bad| file.error_at(&["fleet", "preapprove", agent], &bad.to_string()))?;
        }
        Ok(file)
    }

    /// The same file as one that came with a repository, and that nobody has accepted.
    pub fn untrusted(self) -> Self {
        Self { trusted: false, ..self }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether trusting the file could allow anything more.
    pub fn widens(&self) -> bool {
        self.tables.widen()
    }

    /// The directory that the `workspace` key names. A relative one starts beside the file.
    pub fn workspace(&self, home: &Path) -> Result<Option<PathBuf>, PolicyError> {
        let Some(text) = &self.tables.workspace else { return Ok(None) };
        let beside = self.path.parent().unwrap_or(&self.path);
        let places = Places { home: home.to_owned(), workspace: beside.to_owned(), ..Places::default() };
        match PathPattern::parse(text, &places) {
            Ok(pattern) if pattern.is_literal() => Ok(Some(pattern.base().to_owned())),
            Ok(_) => Err(self.error_at(&["workspace"], "the workspace is one directory, not a glob")),
            Err(bad) => Err(self.error_at(&["workspace"], &bad.to_string())),
        }
    }

    /// For a file that was found at the root of the workspace, and so cannot name another.
    pub fn at_root(self, home: &Path) -> Result<Self, PolicyError> {
        let why =
            "a project's file cannot move its workspace; remove the key, or name this file with --policy";
        match self.workspace(home)? {
            Some(named) if Some(&*named) != self.path.parent() => Err(self.error_at(&["workspace"], why)),
            _ => Ok(self),
        }
    }

    /// An error about the value at this chain of keys.
    pub(crate) fn error_at(&self, keys: &[&str], message: &str) -> PolicyError {
        let span = toml_edit::Document::parse(self.text.as_str()).ok().and_then(|document| {
            let (last, parents) = keys.split_last()?;
            let parent = parents.iter().try_fold(document.as_item(), |item, key| item.get(key))?;
            let (key, value) = parent.as_table_like()?.get_key_value(last)?;
            value.span().or_else(|| key.span())
        });
        self.error(span, message)
    }

    fn error(&self, span: Option<Range<usize>>, message: &str) -> PolicyError {
        let path = one_line(&self.path.to_string_lossy());
        let message = one_line(message.trim())
            .replace("unknown field", "unknown key")
            .replace("a sequence", "a list in [ ]");
        let Some((span, before)) = span.and_then(|span| Some((span.clone(), self.text.get(..span.start)?)))
        else {
            return PolicyError::new(format!("bad policy {path}: {message}"));
        };
        let line = self.text[span.start..].lines().next().unwrap_or("");
        let span =
            span.start..self.text.floor_char_boundary(span.end.clamp(span.start, span.start + line.len()));
        let snippet = Snippet::source(&self.text).annotation(AnnotationKind::Primary.span(span));
        let whole_line = &self.text[before.rfind('\n').map_or(0, |end| end + 1)..before.len() + line.len()];
        let is_lookalike =
            |character: &char| matches!(character, '\u{a0}' | '\u{2000}'..='\u{202f}' | '\u{3000}');
        let pasted = match whole_line.chars().find(is_lookalike) {
            _ if whole_line.starts_with("```") => "; remove the ``` lines".to_owned(),
            Some(odd) => {
                format!("; the line has the character U+{:04X}, so retype it in ASCII", u32::from(odd))
            }
            None => String::new(),
        };
        let line = before.matches('\n').count() + 1;
        let title = Level::ERROR
            .no_name()
            .primary_title(format!("bad policy {path}, line {line}: {message}{pasted}"));
        PolicyError { message: Renderer::plain().render(&[title.element(snippet)]), line: Some(line) }
    }
}

/// A file's name, or a key that a message quotes, must not start a line of its own.
fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

//! Edits a harness's JSON settings, leaving their comments, order and layout alone.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Value, json};

use super::files;
use crate::{Error, Result};

/// What a harness accepts. It ignores the whole of a file that has more, and so the hook too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Strict,
    Comments,
}

/// One settings file, in memory.
pub struct Settings {
    path: PathBuf,
    root: CstRootNode,
    top: CstObject,
}

impl Settings {
    pub fn parse(text: &str, path: &Path, dialect: Dialect) -> Result<Self> {
        let options = jsonc_parser::ParseOptions {
            allow_comments: dialect == Dialect::Comments,
            allow_loose_object_property_names: false,
            allow_trailing_commas: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        let root = CstRootNode::parse(text, &options).map_err(|reason| {
            files::unusable(path, format!("{reason}, so the harness cannot read it either"))
        })?;
        let top =
            root.object_value_or_create().ok_or_else(|| files::unusable(path, "it is not a JSON object"))?;
        let settings = Self { path: path.to_owned(), root, top };
        settings.require_once(&settings.top, "hooks")?;
        Ok(settings)
    }

    pub fn text(&self) -> String {
        self.root.to_string()
    }

    /// Whether nothing is left, not even a comment.
    pub fn is_empty(&self) -> bool {
        self.text().chars().all(|character| character.is_whitespace() || "{}".contains(character))
    }

    /// Makes `wanted` the only handler of an event that `is_ours`. `None` removes them all.
    pub fn set_hook(
        &self,
        event: &str,
        wanted: Option<&Value>,
        is_ours: impl Fn(&str) -> bool,
    ) -> Result<()> {
        if wanted.is_none() && self.top.object_value("hooks").and_then(|hooks| hooks.get(event)).is_none() {
            return Ok(());
        }
        let hooks =
            self.top.object_value_or_create("hooks").ok_or_else(|| self.not_a("hooks", "an object"))?;
        let groups = self.array(&hooks, event)?;
        let mut wanted = wanted.map(|handler| json!({"hooks": [handler]}));
        let mut removed = false;
        for group in groups.elements() {
            if group.to_serde_value() == wanted {
                wanted = None;
                continue;
            }
            let Some(handlers) = group.as_object().and_then(|group| group.array_value("hooks")) else {
                continue;
            };
            let runs_ours = |handler: &CstNode| {
                handler
                    .to_serde_value()
                    .is_some_and(|handler| handler["command"].as_str().is_some_and(&is_ours))
            };
            let (ours, others): (Vec<_>, Vec<_>) = handlers.elements().into_iter().partition(runs_ours);
            removed |= !ours.is_empty();
            match others.is_empty() && !ours.is_empty() {
                true => group.remove(),
                false => ours.into_iter().for_each(CstNode::remove),
            }
        }
        if let Some(group) = wanted {
            groups.append(input(&group));
        }
        if removed && groups.elements().is_empty() {
            hooks.get(event).into_iter().for_each(|property| property.remove());
        }
        if removed && hooks.properties().is_empty() {
            self.top.get("hooks").into_iter().for_each(|property| property.remove());
        }
        Ok(())
    }

    /// A top-level list of strings.
    pub fn strings(&self, key: &str) -> Result<Vec<String>> {
        let value = self.top.get(key).and_then(|property| property.value()?.to_serde_value());
        value.map_or(Ok(Vec::new()), serde_json::from_value).map_err(|_| self.not_a(key, "a list of strings"))
    }

    /// Adds and removes entries until the list holds `wanted`. A list that this empties is removed.
    pub fn set_strings(&self, key: &str, wanted: &[String]) -> Result<()> {
        let present = self.strings(key)?;
        if present == wanted {
            return Ok(());
        }
        let list = self.array(&self.top, key)?;
        let entries = list.elements().into_iter().zip(&present);
        entries.filter(|(_, text)| !wanted.contains(text)).for_each(|(entry, _)| entry.remove());
        for text in wanted.iter().filter(|text| !present.contains(text)) {
            list.append(text.into());
        }
        if wanted.is_empty() {
            self.top.get(key).into_iter().for_each(|property| property.remove());
        }
        Ok(())
    }

    fn array(&self, object: &CstObject, key: &str) -> Result<CstArray> {
        self.require_once(object, key)?;
        object.array_value_or_create(key).ok_or_else(|| self.not_a(key, "a list"))
    }

    /// Of two keys with one name a harness reads the last, and this would edit the first.
    fn require_once(&self, object: &CstObject, key: &str) -> Result<()> {
        let uses = object.properties().into_iter().filter(|own| own.decoded_name().as_deref() == Some(key));
        match uses.count() {
            0 | 1 => Ok(()),
            _ => Err(files::unusable(&self.path, format!("\"{key}\" is in it twice"))),
        }
    }

    fn not_a(&self, key: &str, kind: &str) -> Error {
        files::unusable(&self.path, format!("\"{key}\" is not {kind}"))
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

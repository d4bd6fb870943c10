//! Reads a harness's files as people save them.

use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::{Error, Result, text};

/// The error for a file whose rules cannot be known. No call goes ahead without them.
pub fn unusable(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot use {}: {reason}", text::path(path))).hint("mend that file, then try again")
}

/// A file's text without its byte order mark. `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(reason) if matches!(reason.kind(), NotFound | NotADirectory) => Ok(None),
        Err(reason) => Err(unusable(path, reason)),
    }
}

/// JSON, with any comments and trailing commas. A missing or empty file gives the default.
pub fn read_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    parse_json(&read_text(path)?.unwrap_or_default(), path)
}

pub fn parse_json<T: DeserializeOwned + Default>(text: &str, path: &Path) -> Result<T> {
    let parsed: Result<Option<T>, _> = jsonc_parser::parse_to_serde_value(text, &Default::default());
    Ok(parsed.map_err(|reason| unusable(path, reason))?.unwrap_or_default())
}

/// A directory's entries, in order. None if there is no such directory.
pub fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(reason) if matches!(reason.kind(), NotFound | NotADirectory) => Vec::new(),
        listed => listed.map_err(|reason| unusable(directory, reason))?,
    };
    paths.sort_unstable();
    Ok(paths)
}

/// The files with this extension in a directory, or the path itself if it has the extension.
pub fn with_extension(path: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = entries(path)?;
    paths.push(path.to_owned());
    paths.retain(|path| path.extension().is_some_and(|own| own == extension) && path.is_file());
    Ok(paths)
}

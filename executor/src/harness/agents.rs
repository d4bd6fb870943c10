//! Claude Code's agent definitions: Markdown files with YAML frontmatter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use previewexec_policy::harness::AgentTools;
use serde::Deserialize;

use super::files;
use crate::Result;

/// Built-in agents that only read.
const READERS: [&str; 3] = ["Explore", "Plan", "claude-code-guide"];
/// How far down definitions are looked for. It also ends a loop of links.
const MAX_DEPTH: u32 = 6;

/// What a harness says of one of its agents.
#[derive(Debug)]
pub struct Definition {
    pub tools: AgentTools,
    pub source: String,
}

#[derive(Default, Deserialize)]
#[serde(untagged)]
enum OneOrMany<T> {
    Many(Vec<T>),
    One(T),
    #[default]
    Nothing,
}

impl<T> OneOrMany<T> {
    fn into_list(self) -> Option<Vec<T>> {
        match self {
            Self::Many(list) => Some(list),
            Self::One(one) => Some(vec![one]),
            Self::Nothing => None,
        }
    }
}

/// `plugins/installed_plugins.json`, whose keys are `plugin@marketplace`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct InstalledPlugins {
    plugins: BTreeMap<String, OneOrMany<Installed>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Installed {
    install_path: PathBuf,
}

/// A plugin's `.claude-plugin/plugin.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    name: Option<String>,
    agents: OneOrMany<PathBuf>,
}

/// Where definitions are looked for.
pub struct Sources<'a> {
    /// The `.claude` directories, highest priority first.
    pub settings: Vec<PathBuf>,
    /// The user's, which lists the installed plugins.
    pub user: &'a Path,
    /// Plugins that were named on the command line.
    pub plugins: Vec<PathBuf>,
}

/// Finds an agent by the name that Claude Code gives it, which is `plugin:name` for a plugin's.
pub fn find(sources: Sources<'_>, agent: &str) -> Result<Option<Definition>> {
    let mut places: Vec<_> =
        sources.settings.iter().map(|directory| (directory.join("agents"), agent)).collect();
    if let (Some((plugin, _)), Some((_, name))) = (agent.split_once(':'), agent.rsplit_once(':')) {
        places.extend(plugin_places(&sources, plugin)?.into_iter().map(|place| (place, name)));
    }
    for (place, name) in places {
        if let Some(found) = search(&place, name, MAX_DEPTH)? {
            return Ok(Some(found));
        }
    }
    Ok(READERS.contains(&agent).then(|| Definition {
        tools: AgentTools::new(None, &["Write, Edit, NotebookEdit".to_owned()]),
        source: "Claude Code".to_owned(),
    }))
}

fn plugin_places(sources: &Sources<'_>, plugin: &str) -> Result<Vec<PathBuf>> {
    let installed: InstalledPlugins = files::read_json(&sources.user.join("plugins/installed_plugins.json"))?;
    let installed = installed.plugins.into_iter().filter(|(key, _)| key.split('@').next() == Some(plugin));
    let roots = installed.flat_map(|(_, copies)| copies.into_list()).flatten().map(|copy| copy.install_path);

    let mut places = Vec::new();
    for root in sources.plugins.iter().cloned().chain(roots) {
        let manifest: Manifest = files::read_json(&root.join(".claude-plugin/plugin.json"))?;
        if manifest.name.is_none_or(|name| name == plugin) {
            places.extend(manifest.agents.into_list().unwrap_or_default().iter().map(|path| root.join(path)));
            places.push(root.join("agents"));
        }
    }
    Ok(places)
}

fn search(place: &Path, name: &str, depth: u32) -> Result<Option<Definition>> {
    if place.extension().is_some_and(|extension| extension == "md") && place.is_file() {
        return read(place, name);
    }
    let mut entries = if depth == 0 { Vec::new() } else { files::entries(place)? };
    // An agent's name is in the file, but is mostly the file's own too.
    entries.sort_by_key(|entry| entry.file_stem().is_none_or(|stem| stem != name));
    entries.iter().find_map(|entry| search(entry, name, depth - 1).transpose()).transpose()
}

fn read(file: &Path, name: &str) -> Result<Option<Definition>> {
    let bytes = std::fs::read(file).map_err(|reason| files::unusable(file, reason))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().split(['\r', '\n']);
    let is_fence = |line: &str| line.trim_end() == "---";
    if !lines.next().is_some_and(is_fence) {
        return Ok(None);
    }
    let frontmatter: Vec<&str> = lines.take_while(|line| !is_fence(line)).collect();
    let named_by_file = file.file_stem().is_some_and(|stem| stem == name);
    if !named_by_file && !frontmatter.iter().any(|line| line.contains(name)) {
        return Ok(None);
    }
    let list = |key| value(&frontmatter, key).map_err(|why| files::unusable(file, format!("{key}: {why}")));
    if !list("name")?.map_or(named_by_file, |own| own == [name]) {
        return Ok(None);
    }
    let tools = AgentTools::new(list("tools")?.as_deref(), &list("disallowedTools")?.unwrap_or_default());
    Ok(Some(Definition { tools, source: crate::text::path(file) }))
}

/// One key's string or list. Claude Code accepts frontmatter that is no YAML, such as a description
/// with a colon in it or `tools: *`, so each key is read apart from the others.
fn value(frontmatter: &[&str], key: &str) -> Result<Option<Vec<String>>, String> {
    let after_key = |line: &str| {
        let (own, rest) = line.split_once(':')?;
        (own.trim_end().trim_matches(['"', '\'']) == key).then(|| rest.trim().to_owned())
    };
    let mut lines = frontmatter.iter();
    let Some(first) = lines.find_map(|line| after_key(line)) else { return Ok(None) };
    let continues = |line: &&&str| line.is_empty() || line.starts_with([' ', '\t', '-', '#', ']']);
    let rest: String =
        lines.take_while(continues).map(|line| format!("\n {}", line.replace('\t', "  "))).collect();
    match serde_saphyr::from_str::<BTreeMap<String, OneOrMany<String>>>(&format!("key: {first}{rest}")) {
        Ok(mut map) => Ok(map.remove("key").and_then(OneOrMany::into_list)),
        Err(_) if rest.trim().is_empty() && !first.starts_with(['[', '"', '\'']) => Ok(Some(vec![first])),
        Err(_) => Err("expected names between commas, or a YAML list".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_list_is_read_whatever_the_other_keys_hold(
            other in "[^\r\n]{0,20}",
            list in prop::sample::select(&["tools: [Read, Bash]", "\"tools\" :\n\t- Read\n\t- 'Bash' # why"][..]),
        ) {
            let text = format!("description: {other}\n{list}\nmodel: {other}");
            let read = value(&Vec::from_iter(text.lines()), "tools");
            prop_assert_eq!(read, Ok(Some(vec!["Read".to_owned(), "Bash".to_owned()])));
        }

        #[test]
        fn a_list_that_starts_with_a_name_is_never_taken_for_absent(rest in "([\\[\\]{}:,&*!|>'\"# \t\n-]|a|.){0,10}") {
            let text = format!("tools: Read{rest}");
            prop_assert_ne!(value(&Vec::from_iter(text.lines()), "tools"), Ok(None));
        }
    }
}

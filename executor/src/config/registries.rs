//! The registries that the installed package managers say they use.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use previewexec_policy::QUIET_VARIABLES;
use previewexec_policy::effect::Destination;

use super::files::read_small;
use crate::Context;

/// A program, its arguments, and what marks the addresses among its output.
const QUESTIONS: [(&str, &[&str], &str); 7] = [
    ("npm", &["config", "get", "registry"], ""),
    ("pnpm", &["config", "get", "registry"], ""),
    ("yarn", &["config", "get", "registry"], ""),
    ("pip3", &["download", "--help"], "(default "),
    ("pip3", &["config", "get", "global.extra-index-url"], ""),
    ("go", &["env", "GOPROXY"], ""),
    ("gem", &["sources"], ""),
];

const PATIENCE: Duration = Duration::from_secs(20);

/// Each registry as a `domains` entry, with the tool that named it.
pub(super) fn reported(context: &Context) -> BTreeMap<String, &'static str> {
    let answers = std::thread::scope(|scope| {
        let asked = QUESTIONS.map(|(tool, arguments, mark)| {
            scope.spawn(move || (tool, domains_in(&ask(context, tool, arguments).unwrap_or_default(), mark)))
        });
        asked.into_iter().filter_map(|thread| thread.join().ok()).collect::<Vec<_>>()
    });
    let all = answers.into_iter().chain([("cargo", cargo(context))]).rev();
    all.flat_map(|(tool, domains)| domains.into_iter().map(move |domain| (domain, tool))).collect()
}

/// The tool runs unconfined, so it must not be the project's, nor read the project's settings.
fn ask(context: &Context, tool: &str, arguments: &[&str]) -> Option<String> {
    let places = context.config.places();
    let is_safe =
        |dir: &PathBuf| dir.is_absolute() && (places.no_workspace || !dir.starts_with(&places.workspace));
    let path: Vec<PathBuf> = std::env::split_paths(context.var("PATH")?).filter(is_safe).collect();
    let program = path.iter().map(|dir| dir.join(tool)).find(|program| program.is_file())?;
    let mut output = tempfile::tempfile().ok()?;
    let mut child = Command::new(program)
        .args(arguments)
        .current_dir("/")
        .env_clear()
        .envs(context.env.iter().cloned())
        .envs(QUIET_VARIABLES.iter().copied())
        .envs([("COREPACK_ENABLE_NETWORK", "0"), ("GOTOOLCHAIN", "local"), ("COLUMNS", "1000")])
        .env("PATH", std::env::join_paths(path).ok()?)
        .stdin(Stdio::null())
        .stdout(output.try_clone().ok()?)
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let deadline = Instant::now() + PATIENCE;
    while child.try_wait().ok()?.is_none() {
        if Instant::now() > deadline {
            let _ = child.kill();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut text = String::new();
    output.rewind().and_then(|()| output.take(1 << 20).read_to_string(&mut text)).ok().map(|_| text)
}

/// Cargo has no stable command for this. Its settings and its cache of indexes tell instead.
fn cargo(context: &Context) -> Vec<String> {
    let home =
        context.var("CARGO_HOME").map_or_else(|| context.config.places().home.join(".cargo"), PathBuf::from);
    let read = |path: &Path| String::from_utf8_lossy(&read_small(path).unwrap_or_default()).into_owned();
    let settings: toml_edit::DocumentMut = read(&home.join("config.toml")).parse().unwrap_or_default();
    let mut addresses = Vec::new();
    for (table, key) in [("registries", "index"), ("source", "registry")] {
        let entries = settings
            .get(table)
            .and_then(|table| table.as_table_like())
            .into_iter()
            .flat_map(|table| table.iter());
        addresses.extend(entries.filter_map(|(_, entry)| Some(entry.get(key)?.as_str()?.to_owned())));
    }
    let is_configured = !addresses.is_empty();
    for index in fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten() {
        let config: serde_json::Value =
            serde_json::from_str(&read(&index.path().join("config.json"))).unwrap_or_default();
        addresses.extend(config["dl"].as_str().map(str::to_owned));
        // The directory is named HOST-HASH.
        if let Some((host, _)) = index.file_name().to_string_lossy().rsplit_once('-')
            && !(is_configured && addresses.iter().any(|address| address.contains(host)))
        {
            addresses.push(format!("https://{host}"));
        }
    }
    domains_in(&addresses.join(" "), "")
}

/// The hosts of the URLs that follow `mark`, without any password that they carry.
fn domains_in(output: &str, mark: &str) -> Vec<String> {
    let marked: Vec<&str> = match mark {
        "" => output.split(|c: char| c.is_whitespace() || ",|".contains(c)).collect(),
        _ => output.split(mark).skip(1).filter_map(|rest| rest.split([')', ' ']).next()).collect(),
    };
    let destinations = marked
        .into_iter()
        .filter(|word| word.contains("://"))
        .filter_map(|url| url.parse::<Destination>().ok());
    let entry = |found: Destination| {
        if [80, 443].contains(&found.port) { found.host.to_string() } else { found.to_string() }
    };
    destinations.map(entry).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_registry_is_named_without_its_password(before in "[^/]{0,12}", password in "[a-z0-9:@%!]{0,12}") {
            let output = format!("{before} https://user:{password}@Registry.test/simple/\r\n");
            prop_assert_eq!(domains_in(&output, ""), ["registry.test"]);
        }
    }
}

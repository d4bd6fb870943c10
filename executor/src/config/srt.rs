//! Translates the settings file of Anthropic's sandbox runtime, `srt`.

use previewexec_policy::{List, Places, Rule, RuleSet};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    network: Network,
    filesystem: Filesystem,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    denied_resolved_addresses: Vec<String>,
    allow_unix_sockets: Vec<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filesystem {
    deny_read: Vec<String>,
    allow_read: Vec<String>,
    allow_write: Vec<String>,
    deny_write: Vec<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default)]
pub(super) struct Import {
    pub allowed: Vec<Rule>,
    pub denied: Vec<Rule>,
    /// srt lets `allowRead` reopen part of a denied tree. Here deny always wins, so the agent is
    /// confined to what was reopened.
    pub confine_reads: bool,
    /// The keys that have no counterpart.
    pub skipped: Vec<String>,
}

pub(super) fn import(json: &[u8], places: &Places) -> Result<Import, String> {
    let Settings { network, filesystem, others } =
        crate::text::read_json(json).map_err(|error| error.to_string())?;
    let rules =
        |list: List, patterns: Vec<String>| patterns.into_iter().map(move |pattern| Rule::new(list, pattern));
    let set = |rule: &Rule| RuleSet::new([rule], places).map_err(|bad| bad.to_string());
    let mut import = Import::default();

    let reopened: Vec<Rule> = rules(List::Read, filesystem.allow_read).collect();
    let reopened_sets = reopened.iter().map(set).collect::<Result<Vec<_>, _>>()?;
    for denied in rules(List::Read, filesystem.deny_read) {
        let whole = set(&denied)?;
        match reopened_sets.iter().any(|part| whole.contains(part)) {
            true => import.confine_reads = true,
            false => import.denied.push(denied),
        }
    }
    // Here the temporary directories come with the mode, which keeps others' files there safe.
    let is_temp =
        |rule: &Rule| places.temp_dirs.iter().any(|dir| *dir == std::path::Path::new(&rule.pattern));
    import.allowed.extend(reopened);
    import.allowed.extend(rules(List::Write, filesystem.allow_write).filter(|rule| !is_temp(rule)));
    import.allowed.extend(rules(List::Domains, network.allowed_domains));
    import.allowed.extend(rules(List::Sockets, network.allow_unix_sockets));
    import.denied.extend(rules(List::Write, filesystem.deny_write));
    import.denied.extend(rules(List::Domains, network.denied_domains));
    import.denied.extend(rules(List::Domains, network.denied_resolved_addresses));
    import.allowed.iter().chain(&import.denied).try_for_each(|rule| set(rule).map(drop))?;

    for (prefix, keys) in [("", others), ("network.", network.others), ("filesystem.", filesystem.others)] {
        import.skipped.extend(keys.keys().map(|key| format!("{prefix}{key}")));
    }
    Ok(import)
}

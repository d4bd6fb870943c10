//! Well-known credential stores, and settings files that have credentials among their lines.

use std::path::{Path, PathBuf};

use super::variables::{is_credential_name, password_in_url};
use super::{Group, expand, lists};
use crate::places::{Places, Site, beneath, is_within};

const STORES: &[Group] = &[
    Group::new(
        "",
        "",
        ".ssh .netrc .git-credentials .pypirc .pgpass .my.cnf .vault-token .password-store .oci .mozilla
         .m2/settings.xml .m2/settings-security.xml .gem/credentials .terraform.d/credentials.tfrc.json
         .composer/auth.json .gemini/oauth_creds.json .gemini/.env .aws .kube .claude.json",
    ),
    Group::new("GNUPGHOME", ".gnupg", "."),
    Group::new("AZURE_CONFIG_DIR", ".azure", "."),
    Group::new("DOCKER_CONFIG", ".docker", "config.json"),
    Group::new("CARGO_HOME", ".cargo", "credentials.toml credentials"),
    Group::new("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
    Group::new("CODEX_HOME", ".codex", "auth.json"),
    Group::new(
        "XDG_CONFIG_HOME",
        ".config",
        "gh gcloud glab-cli hub doctl op rclone sops git/credentials containers/auth.json composer/auth.json
         pypoetry/auth.toml github-copilot google-chrome chromium",
    ),
    Group::new("XDG_DATA_HOME", ".local/share", "keyrings uv/credentials"),
    Group::new("XDG_CACHE_HOME", ".cache", "huggingface/token huggingface/stored_tokens"),
    Group::named_by("AWS_SHARED_CREDENTIALS_FILE"),
    Group::named_by("CLOUDSDK_CONFIG"),
    Group::named_by("GH_CONFIG_DIR"),
    Group::named_by("GOOGLE_APPLICATION_CREDENTIALS"),
    Group::named_by("KUBECONFIG"),
    Group::named_by("NETRC"),
    Group::named_by("PGPASSFILE"),
];

/// Tools need the other lines of these.
const MIXED: &[Group] = &[
    Group::new("", "", ".npmrc .yarnrc .yarnrc.yml"),
    Group::new("GRADLE_USER_HOME", ".gradle", "gradle.properties"),
    Group::named_by("NPM_CONFIG_USERCONFIG"),
    Group::named_by("npm_config_userconfig"),
];

#[derive(Debug)]
pub(crate) struct Store {
    /// Its well-known name.
    pub(crate) name: PathBuf,
    pub(crate) real: PathBuf,
    pub(crate) exists: bool,
    /// Its name is a link within another store.
    is_linked_in: bool,
    /// The file without its credentials, if it has other lines to keep.
    pub(crate) redacted: Option<Vec<u8>>,
}

impl Store {
    /// Whether a rule with this base names the store, a part of it, or the store that links to it.
    pub(crate) fn is_named_by(&self, base: &Path) -> bool {
        is_within(base, &self.real)
            || is_within(base, &self.name)
            || (self.is_linked_in && self.name.parent() == Some(base))
    }

    pub(crate) fn hides(&self, path: &Path) -> bool {
        let is_public = |name: &[u8]| self.name.ends_with(".ssh") && is_public_ssh_file(name);
        beneath(path, &self.real).or_else(|| beneath(path, &self.name)).is_some_and(|rest| !is_public(rest))
    }
}

fn is_public_ssh_file(name: &[u8]) -> bool {
    !name.contains(&b'/')
        && (name.ends_with(b".pub") || lists("config known_hosts known_hosts2 allowed_signers", name))
}

#[derive(Debug)]
pub(crate) struct Stores {
    all: Vec<Store>,
    /// How many, from the first, overlap the workspace. Most paths lie there, and most often it is none.
    in_workspace: usize,
}

impl Stores {
    pub(crate) fn find(places: &Places, site: &dyn Site) -> Self {
        let overlaps = |path: &Path| is_within(path, &places.workspace) || is_within(&places.workspace, path);
        let stores = find_stores(places, site).into_iter();
        let (mut all, others): (Vec<_>, Vec<_>) =
            stores.partition(|store| overlaps(&store.real) || overlaps(&store.name));
        let in_workspace = all.len();
        all.extend(others);
        Self { all, in_workspace }
    }

    pub(crate) fn near(&self, path: &Path, places: &Places) -> &[Store] {
        if places.in_workspace(path) { &self.all[..self.in_workspace] } else { &self.all }
    }
}

fn find_stores(places: &Places, site: &dyn Site) -> Vec<Store> {
    let store = |name: &Path| {
        let found = site.locate(name);
        Store {
            name: name.to_owned(),
            real: found.real,
            exists: found.exists,
            is_linked_in: false,
            redacted: None,
        }
    };
    let mut stores: Vec<Store> =
        expand(STORES, places, site).iter().map(|pattern| store(pattern.base())).collect();

    // Dotfile managers link single files into these directories from elsewhere.
    let linked: Vec<Store> = (stores.iter().filter(|holder| holder.exists))
        .flat_map(|holder| site.links_in(&holder.real).into_iter().filter(|link| holder.hides(link)))
        .map(|link| Store { is_linked_in: true, ..store(&link) })
        .filter(|target| target.exists && !stores.iter().any(|holder| is_within(&target.real, &holder.real)))
        .collect();
    stores.extend(linked);
    stores.retain(|store| !is_within(&places.home, &store.real) && !store.real.starts_with("/dev"));

    for mixed in
        expand(MIXED, places, site).iter().map(|pattern| store(pattern.base())).filter(|file| file.exists)
    {
        match site.read(&mixed.real).map(|text| (redact(&text), text)) {
            Some((redacted, text)) if redacted == text => {}
            read => stores.push(Store { redacted: read.map(|(redacted, _)| redacted), ..mixed }),
        }
    }
    stores
}

/// Drops the lines that set a credential, commented out or not, and the passwords in URLs.
pub(crate) fn redact(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut continues_secret) = (Vec::new(), false);
    for line in text.split_inclusive(|byte| b"\r\n".contains(byte)) {
        if line != b"\n" && (continues_secret || sets_credential(&String::from_utf8_lossy(line))) {
            continues_secret = line.trim_ascii_end().ends_with(b"\\");
            continue;
        }
        let mut rest = line;
        while let Some(user) = password_in_url(rest) {
            kept.extend_from_slice(&rest[..user.start]);
            rest = &rest[user.end..];
        }
        kept.extend_from_slice(rest);
    }
    kept
}

fn sets_credential(line: &str) -> bool {
    // npm's keys hold a URL: `//host/:_authToken=...`. Yarn's end at a colon or a space.
    let line = line.trim_start_matches(['#', ';', ' ', '\t', '\u{feff}']);
    let before_value = line.split('=').next().unwrap_or(line);
    let key = before_value.split_whitespace().next().unwrap_or("").trim_end_matches([':', '"', '\'']);
    let name = key.rsplit([':', '/']).next().unwrap_or(key);
    let mut words = String::new();
    for (previous, character) in std::iter::once('_').chain(name.chars()).zip(name.chars()) {
        if previous.is_lowercase() && character.is_uppercase() {
            words.push('_');
        }
        words.push(if character.is_alphanumeric() { character } else { '_' });
    }
    let is_switch = name == "always-auth" || name == "npmAlwaysAuth";
    !is_switch && (is_credential_name(&words) || name == "npmAuthIdent")
}

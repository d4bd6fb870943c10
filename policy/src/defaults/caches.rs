//! Toolchains' download and build caches. Never their programs or their settings.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Group, expand};
use crate::pattern::PathPattern;
use crate::places::{Places, Site, is_within, names};

const CACHES: &[Group] = &[
    Group::new("CARGO_HOME", ".cargo", "registry git .global-cache* .package-cache*"),
    Group::new("npm_config_cache", ".npm", "_cacache _logs _npx _prebuilds _update-notifier-last-checked"),
    Group::new("NPM_CONFIG_CACHE", ".npm", "_cacache _logs _npx _prebuilds _update-notifier-last-checked"),
    Group::new(
        "XDG_CACHE_HOME",
        ".cache",
        "bazel black ccache clangd composer deno fontconfig go-build golangci-lint gopls hatch jedi matplotlib
         mesa_shader_cache mypy node node-gyp pdm pip pip-tools pipenv pnpm prisma pylint pypoetry ruff sccache
         staticcheck typescript uv virtualenv yarn zig .bun coursier",
    ),
    Group::new("XDG_DATA_HOME", ".local/share", "pnpm/store uv/tools/.lock uv/tools/.gitignore virtualenv NuGet"),
    Group::new("XDG_STATE_HOME", ".local/state", "pnpm lesshst nvim/shada nvim/log"),
    Group::new("XDG_CONFIG_HOME", ".config", "go/telemetry configstore/update-notifier-*"),
    Group::new("PNPM_HOME", ".local/share/pnpm", "store"),
    Group::new("GOPATH", "go", "pkg/mod pkg/sumdb"),
    Group::new("GRADLE_USER_HOME", ".gradle", "caches daemon native notifications workers wrapper/dists .tmp"),
    Group::new("BUN_INSTALL", ".bun", "install/cache"),
    Group::new(
        "",
        "",
        ".m2/repository .m2/wrapper/dists .ivy2/cache .yarn/berry/cache .yarn/berry/index .yarn/berry/metadata
         .ccache .nuget/packages .pub-cache/hosted .pub-cache/hosted-hashes .bundle/cache .gem/specs
         .composer/cache .hex/packages .cabal/packages .node-gyp",
    ),
    // Pagers, editors and interpreters rewrite these whenever they exit. A shell's history is no such file.
    Group::new("", "", ".lesshst .viminfo .python_history .node_repl_history .sqlite_history .wget-hsts"),
    Group::named_by("CARGO_TARGET_DIR"),
    Group::named_by("CCACHE_DIR"),
    Group::named_by("GOCACHE"),
    Group::named_by("GOMODCACHE"),
    Group::named_by("PIP_CACHE_DIR"),
    Group::named_by("PYTHONPYCACHEPREFIX"),
    Group::named_by("SCCACHE_DIR"),
    Group::named_by("UV_CACHE_DIR"),
    Group::named_by("YARN_CACHE_FOLDER"),
];

/// Directories that tools keep for good in a temporary directory, whoever ran them first.
const IN_TEMP_DIRS: &str =
    "hsperfdata_* jest_* node-compile-cache pytest-of-* tsx-* v8-compile-cache-* uv-*.lock";

/// Downloaded sources that other projects compile without checking them again.
const SOURCES: &[Group] = &[
    Group::new("CARGO_HOME", ".cargo", "registry/src git/checkouts"),
    Group::new("GOPATH", "go", "pkg/mod/*.*"),
];

#[derive(Debug)]
pub(crate) struct Caches {
    pub(crate) patterns: Vec<PathPattern>,
    sources: Vec<PathPattern>,
}

impl Caches {
    pub(crate) fn find(places: &Places, site: &dyn Site) -> Self {
        let real = |groups| {
            let patterns = expand(groups, places, site).into_iter();
            let followed = patterns.map(|pattern| follow(&pattern, places, site).unwrap_or(pattern));
            let holds_workspace =
                |cache: &PathPattern| cache.matches(&places.workspace) || cache.matches(&places.home);
            followed.filter(|cache| !holds_workspace(cache)).collect::<Vec<_>>()
        };
        let mut patterns = real(CACHES);
        for dir in &places.temp_dirs {
            let entries = IN_TEMP_DIRS
                .split(' ')
                .filter_map(|entry| PathPattern::parse_beneath(dir.clone(), entry).ok());
            patterns.extend(
                entries.filter(|cache| !cache.matches(&places.workspace) && !cache.matches(&places.home)),
            );
        }
        Self { patterns, sources: real(SOURCES) }
    }

    pub(crate) fn hold(&self, path: &Path) -> bool {
        self.patterns.iter().any(|cache| cache.matches(path))
    }

    pub(crate) fn hold_source(&self, path: &Path) -> bool {
        let is_bookkeeping = |name: &[u8]| name == b".git" || name == b".cargo-ok";
        self.sources.iter().any(|sources| sources.matches(path))
            && !names(path.as_os_str().as_bytes()).any(is_bookkeeping)
    }
}

/// A permission's pattern at its real place, if links lead there. A link in the workspace or in a
/// temporary directory is not followed: whoever made it would be choosing what the rule allows.
pub(crate) fn follow(pattern: &PathPattern, places: &Places, site: &dyn Site) -> Option<PathPattern> {
    if places.in_workspace(pattern.base()) {
        return None;
    }
    let found = site.locate(pattern.base());
    let is_doubtful = |link: &Path| {
        places.in_workspace(link) || (places.temp_entry(link).is_some() && !is_within(&places.home, link))
    };
    (!found.links.is_empty() && !found.links.iter().any(|link| is_doubtful(link)))
        .then(|| pattern.rebased(found.real))
}

//! The system's own places: what a confined reader still needs, and what a new link may point at.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::caches::follow;
use super::{Group, expand, lists};
use crate::effect::{FileType, NewLink};
use crate::pattern::PathPattern;
use crate::places::{Places, Site};

const TOOLCHAINS: &[Group] = &[
    Group::new("", "/", "usr bin sbin lib lib32 lib64 libx32 opt nix/store gnu/store snap home/linuxbrew/.linuxbrew"),
    Group::new("RUSTUP_HOME", ".rustup", "."),
    Group::new("CARGO_HOME", ".cargo", "bin"),
    Group::new("PYENV_ROOT", ".pyenv", "."),
    Group::new("NVM_DIR", ".nvm", "."),
    Group::new("XDG_DATA_HOME", ".local/share", "uv/python mise/installs fnm pipx/venvs uv/tools"),
    Group::new(
        "",
        "",
        ".local/bin .local/lib .asdf/installs .volta .rbenv .sdkman/candidates .bun/bin .deno/bin .ghcup go/bin
         anaconda3 miniconda3 miniforge3 micromamba .conda/envs",
    ),
    Group::named_by("CONDA_PREFIX"),
    Group::named_by("GOROOT"),
    Group::named_by("JAVA_HOME"),
    Group::named_by("UV_PYTHON_INSTALL_DIR"),
];

/// What programs read in order to start, besides themselves.
const SETTINGS: &[Group] = &[
    Group::new("", "/", "etc proc sys dev run/systemd/resolve var/cache/fontconfig var/lib/dpkg"),
    Group::new("", "", ".gitconfig .npmrc .terminfo"),
    Group::new("CARGO_HOME", ".cargo", "config config.toml"),
    Group::new("XDG_CONFIG_HOME", ".config", "git pip uv go"),
];

/// Sockets that the C library and others try unasked, and do without.
const INCIDENTAL_SOCKETS: &str = "
    /run/nscd /var/run/nscd /run/systemd/userdb /run/systemd/resolve /run/systemd/journal /run/systemd/notify
    /dev/log /var/lib/sss/pipes /run/avahi-daemon";

#[derive(Debug)]
pub(crate) struct System {
    toolchains: Vec<PathPattern>,
    settings: Vec<PathPattern>,
}

impl System {
    pub(crate) fn find(places: &Places, site: &dyn Site) -> Self {
        let with_targets = |mut patterns: Vec<PathPattern>| {
            let targets: Vec<_> =
                patterns.iter().filter_map(|pattern| follow(pattern, places, site)).collect();
            patterns.extend(targets);
            patterns
        };
        let mut toolchains = expand(TOOLCHAINS, places, site);
        let searched = std::env::split_paths(site.var("PATH").unwrap_or_default());
        let searched =
            searched.filter(|dir| dir.is_absolute() && dir.ends_with("bin") && !places.in_workspace(dir));
        toolchains.extend(searched.map(|dir| PathPattern::literal(dir.components().collect())));
        Self { toolchains: with_targets(toolchains), settings: with_targets(expand(SETTINGS, places, site)) }
    }

    pub(crate) fn holds(&self, path: &Path, places: &Places) -> bool {
        // A workspace or a home under /opt or /usr/src is not the system's.
        let is_set_apart = |pattern: &PathPattern| {
            [&places.workspace, &places.home]
                .iter()
                .any(|root| pattern.matches(root) && path.starts_with(root))
        };
        self.toolchains
            .iter()
            .chain(&self.settings)
            .any(|pattern| pattern.matches(path) && !is_set_apart(pattern))
    }

    /// Whether the link leads to a program or a library of an installed toolchain.
    pub(crate) fn is_toolchain_file(&self, link: &NewLink) -> bool {
        let name = link.resolved.file_name().unwrap_or_default().as_bytes();
        let is_library =
            name.split(|byte| *byte == b'.').skip(1).any(|suffix| lists("so a jar rlib", suffix));
        link.resolved_type == Some(FileType::File)
            && (link.resolved_is_executable || is_library)
            && self.toolchains.iter().any(|toolchain| toolchain.matches(&link.resolved))
    }
}

pub(crate) fn is_incidental_socket(path: &Path) -> bool {
    INCIDENTAL_SOCKETS.split_ascii_whitespace().any(|known| path.starts_with(known))
}

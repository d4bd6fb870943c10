//! Files that make code run later, outside the sandbox.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Group, expand, lists};
use crate::git::layout::{self, Becomes};
use crate::places::{Places, Site, as_path, beneath, is_within, names};

const STARTUP: &[Group] = &[
    Group::new(
        "",
        "",
        ".bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .xprofile .gitconfig .vimrc
         .npmrc .local/bin .ssh",
    ),
    Group::new("ZDOTDIR", "", ".zshrc .zshenv .zprofile .zlogin .zlogout"),
    Group::new("CARGO_HOME", ".cargo", "bin config config.toml env"),
    Group::new("GRADLE_USER_HOME", ".gradle", "init.d init.gradle"),
    Group::new("XDG_CONFIG_HOME", ".config", "git fish direnv autostart environment.d systemd/user"),
    Group::named_by("BASH_ENV"),
];

const HARNESS_HOMES: &[Group] = &[
    Group::new("CLAUDE_CONFIG_DIR", ".claude", "settings.json"),
    Group::new("CODEX_HOME", ".codex", "config.toml hooks.json"),
    Group::new("", "", ".claude.json .gemini/settings.json"),
];

/// The protected names at a project's root. Any of them may be a link, or hold links.
const AT_ROOT: &str =
    ".claude .codex .gemini .cursor .opencode .husky .vscode .github .envrc .mcp.json previewexec.toml";

/// Why a path is protected by default.
#[derive(Debug)]
pub(crate) struct Protection {
    pub(crate) why: Cow<'static, str>,
    /// It sets what agents may do, so no delegate's own rule lifts it.
    pub(crate) governs_agents: bool,
}

impl Protection {
    pub(crate) fn new(why: impl Into<Cow<'static, str>>) -> Self {
        Self { why: why.into(), governs_agents: false }
    }

    pub(crate) fn governing(why: &'static str) -> Self {
        Self { why: why.into(), governs_agents: true }
    }
}

const POLICY: &str = "it is previewexec's policy";
const HARNESS: &str = "a harness takes its settings, hooks and agents from it";

/// The protected paths that depend on this host.
#[derive(Debug)]
pub(crate) struct Protected {
    fixed: Vec<(PathBuf, &'static str)>,
    /// Where protected names that are links really lead: each real path, and its name.
    aliases: Vec<(PathBuf, PathBuf)>,
}

impl Protected {
    pub(crate) fn find(policy_files: &[PathBuf], places: &Places, site: &dyn Site) -> Self {
        let bases =
            |groups| expand(groups, places, site).into_iter().map(|pattern| pattern.base().to_owned());
        let own_git_dir = places.workspace.join(".git");
        let git_dirs = || places.git_dirs.iter().chain([&own_git_dir]);
        let mut configs: Vec<_> =
            git_dirs().flat_map(|dir| [dir.join("config"), dir.join("config.worktree")]).collect();
        let mut names = configs.clone();
        configs.extend([places.home.join(".gitconfig"), places.config_dir.with_file_name("git/config")]);
        let configured = layout::configured_paths(configs, places, site);

        let mut holders: Vec<_> = git_dirs().map(|dir| dir.join("hooks")).chain(configured.clone()).collect();
        holders.extend(AT_ROOT.split(' ').map(|name| places.workspace.join(name)));
        let mut fixed: Vec<_> =
            policy_files.iter().chain([&places.config_dir]).map(|path| (path.clone(), POLICY)).collect();
        fixed.extend(bases(HARNESS_HOMES).map(|path| (path, HARNESS)));
        fixed.extend(bases(STARTUP).map(|path| (path, "shells and tools run it or obey it when they start")));
        fixed.extend(
            configured.into_iter().map(|path| (path, "git's config names it as hooks or includes it")),
        );
        names.extend(fixed.iter().map(|(path, _)| path.clone()));
        names.push(places.config_dir.join("policy.toml"));

        for holder in holders {
            if site.locate(&holder).exists {
                names.extend(site.links_in(&holder));
            }
            names.push(holder);
        }
        let mut aliases = Vec::new();
        for name in names {
            let found = site.locate(&name);
            if !found.links.is_empty() {
                let others = found.links.into_iter().filter(|link| !is_within(&name, link));
                aliases.extend(others.chain([found.real]).map(|real| (real, name.clone())));
            }
        }
        Self { fixed, aliases }
    }

    /// The protected names that lead to this path through links.
    pub(crate) fn other_names(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        self.aliases.iter().filter_map(move |(real, name)| Some(renamed(name, beneath(path, real)?)))
    }

    /// `is_scratch` marks a cache or a temporary directory, where nobody opens a project.
    pub(crate) fn guard(
        &self,
        name: &Path,
        becomes: Becomes<'_>,
        is_scratch: bool,
        places: &Places,
    ) -> Option<Protection> {
        let moves = |path: &Path| matches!(becomes, Becomes::Redirected) && is_within(path, name);
        if let Some((_, why)) = self.fixed.iter().find(|(path, _)| is_within(name, path) || moves(path)) {
            return Some(Protection { why: (*why).into(), governs_agents: [POLICY, HARNESS].contains(why) });
        }
        if self.aliases.iter().any(|(real, _)| moves(real) && real != name) {
            return Some(Protection::new("a protected link leads into it"));
        }
        if is_scratch { None } else { by_name(name, becomes, places) }
    }
}

pub(crate) fn renamed(name: &Path, rest: &[u8]) -> PathBuf {
    if rest.is_empty() { name.to_owned() } else { name.join(as_path(rest)) }
}

/// Whether the path lies in installed or copied packages, which bring along their authors' project files.
pub(crate) fn is_dependency(path: &Path, places: &Places) -> bool {
    let own_part = beneath(path, &places.workspace).unwrap_or(path.as_os_str().as_bytes());
    let mut parents = names(own_part).rev().skip(1);
    parents.any(|name| {
        matches!(
            name,
            b"node_modules" | b".venv" | b"site-packages" | b"vendor" | b"target" | b"_deps" | b".terraform"
        )
    })
}

/// Protected names count at any depth, since any directory can be opened as a project.
fn by_name(path: &Path, becomes: Becomes<'_>, places: &Places) -> Option<Protection> {
    let is_redirected = matches!(becomes, Becomes::Redirected);
    let mut rest = names(path.as_os_str().as_bytes());
    while let Some(name) = rest.next() {
        let next = || rest.clone().next();
        let holds = |listed: &str| next().map_or(is_redirected, |next| lists(listed, next));
        let protection = match name {
            b".claude" | b".codex" | b".gemini" | b".cursor" | b".opencode" => {
                let is_work = next().is_some_and(|next| lists("worktrees plans projects todos tmp", next));
                (!is_work).then(|| Protection::governing(HARNESS))
            }
            b".mcp.json" | b"opencode.json" | b"opencode.jsonc" => Some(Protection::governing(HARNESS)),
            b"previewexec.toml" => Some(Protection::governing(POLICY)),
            b".husky" | b".githooks" => Some(Protection::new("git runs its hooks outside the sandbox")),
            b".envrc" => Some(Protection::new("direnv runs it on entering the directory")),
            b".vscode" if holds("tasks.json settings.json launch.json mcp.json") => {
                Some(Protection::new("the editor runs what it names"))
            }
            b".github" | b".gitea" | b".forgejo" if holds("workflows") => Some(Protection::new("CI runs it")),
            b".gitlab-ci.yml" => Some(Protection::new("CI runs it")),
            _ => None,
        };
        if protection.is_some() {
            return protection.filter(|_| !is_dependency(path, places));
        }
    }
    None
}

/// Whether agents read this file as their instructions.
pub(crate) fn is_prompt(path: &Path, places: &Places) -> bool {
    let name = names(path.as_os_str().as_bytes()).next_back().unwrap_or_default();
    let is_prompt = matches!(
        name,
        b"CLAUDE.md"
            | b"CLAUDE.local.md"
            | b"AGENTS.md"
            | b"AGENTS.override.md"
            | b"GEMINI.md"
            | b".cursorrules"
            | b"copilot-instructions.md"
    );
    is_prompt && !is_dependency(path, places)
}

/// Whether the path is part of the workspace's own set-up, and not of some project beneath it.
/// Removing a nested project runs no code, but removing the workspace's own hooks lifts its guards.
pub(crate) fn is_own_setup(path: &Path, places: &Places) -> bool {
    let in_git_dir = places.git_dirs.iter().any(|dir| is_within(path, dir));
    match beneath(path, &places.workspace).filter(|_| !places.no_workspace) {
        Some(rest) => {
            let mut names = names(rest);
            match (names.next(), names.next()) {
                (_, Some(b"worktrees")) => false,
                (first, second) => second.is_none() || first.is_some_and(is_setup_name),
            }
        }
        None => in_git_dir || places.temp_entry(path).is_none(),
    }
}

pub(crate) fn is_setup_name(name: &[u8]) -> bool {
    name == b".git" || (name.contains(&b'.') && lists(AT_ROOT, name))
}

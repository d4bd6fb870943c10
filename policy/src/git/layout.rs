//! The files of a git directory that decide what code git runs: hooks, config and pointers.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::config::{self, Setting};
use super::keys::{Holder, harmful_change};
use crate::defaults::lists;
use crate::effect::{Content, NewLink};
use crate::places::{Places, Site, as_path, beneath, is_within, join, names};

const HOOK_NAMES: &str = "
    applypatch-msg commit-msg fsmonitor-watchman post-applypatch post-checkout post-commit post-index-change
    post-merge post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit
    pre-push pre-rebase pre-receive prepare-commit-msg proc-receive push-to-checkout reference-transaction
    sendemail-validate update";

/// What a path holds after a write, as far as the built-in protections care.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Becomes<'a> {
    File(Option<&'a Content>),
    /// Its mode, owner or times changed.
    Retouched,
    Gone(Option<&'a Content>),
    /// A link or a moved directory, which brings unseen contents to this name.
    Redirected,
}

pub(crate) fn judges_content(path: &Path) -> bool {
    let name = names(path.as_os_str().as_bytes()).next_back();
    matches!(name, Some(b"config" | b"config.worktree" | b"commondir" | b".git"))
}

/// The link by which git tries whether a new git directory can hold one. It can lead only to an entry
/// beside it, which is guarded under its own name.
pub(crate) fn is_symlink_probe(path: &Path, link: &NewLink) -> bool {
    let mut names = names(path.as_os_str().as_bytes()).rev();
    link.target.as_os_str() == "testing"
        && link.resolved_type.is_none()
        && names.next().is_some_and(|name| name.len() == "tXXXXXX".len() && name.starts_with(b"t"))
        && names.any(|name| name == b"modules")
}

/// Why this write is protected, if it is. `is_dependency` marks a package's or a cache's files, where
/// only a directory that is certainly git's counts. `is_staged` tells what lands along with the write.
pub(crate) fn guard(
    path: &Path,
    becomes: Becomes<'_>,
    is_dependency: bool,
    places: &Places,
    site: &dyn Site,
    is_staged: &dyn Fn(&Path) -> bool,
) -> Option<Cow<'static, str>> {
    let bytes = path.as_os_str().as_bytes();
    let name = names(bytes).next_back()?;
    let will_exist = |path: &Path| is_staged(path) || site.has_entry(path);
    let is_git_dir_by = |directory: &Path, exists: &dyn Fn(&Path) -> bool| {
        is_named_git_dir(directory, places)
            || (!is_dependency && ["HEAD", "objects"].iter().all(|name| exists(&directory.join(name))))
    };
    let was_git_dir = |directory: &Path| is_git_dir_by(directory, &|path| site.has_entry(path));
    let is_git_dir = |directory: &Path| is_git_dir_by(directory, &will_exist);
    // Beside a `HEAD`, a few empty directories are all that a repository still needs.
    let is_beside_head = || !is_dependency && !is_ref(path) && will_exist(&path.with_file_name("HEAD"));
    if names(bytes).any(|name| name == b"hooks") {
        let hooks = path.ancestors().filter(|ancestor| ancestor.ends_with("hooks"));
        let in_git_dir = hooks.filter_map(Path::parent).any(is_git_dir);
        let is_sample = name.ends_with(b".sample") && !matches!(becomes, Becomes::Redirected);
        let looks_like_one = || {
            let parent = path.parent().unwrap_or(path);
            parent.ends_with("hooks") && lists(HOOK_NAMES, name) && !is_dependency && !is_ref(path)
        };
        let redirects_all = name == b"hooks" && matches!(becomes, Becomes::Redirected) && is_beside_head();
        if (in_git_dir && !is_sample) || redirects_all || looks_like_one() {
            return Some("git runs its hooks outside the sandbox".into());
        }
    }
    let redirected = || Some("it points git at another directory's config and hooks".into());
    let unknown_keys = || "git's config is judged key by key, and its new keys are not known".into();
    match (name, becomes) {
        (_, Becomes::Retouched) => None,
        (b".git", Becomes::File(Some(content))) => {
            let is_own = path.parent() == Some(&places.workspace) && !content.before.is_empty();
            if is_own || !is_plain_pointer(path, &content.after, places) { redirected() } else { None }
        }
        (b".git", _) => redirected(),
        (b"commondir", _) if is_ref(path) => None,
        (b"commondir", Becomes::Gone(_)) => None,
        // Git refuses an empty one, which is how it starts out in a live run.
        (b"commondir", Becomes::File(Some(content)))
            if content.after.is_empty() || content.after.trim_ascii_end() == b"../.." =>
        {
            if path.ancestors().nth(2)?.ends_with("worktrees") { None } else { redirected() }
        }
        (b"commondir", _) => redirected(),
        (b"config" | b"config.worktree", _) => {
            let directory = path.parent()?;
            let is_git_dir = is_git_dir(directory);
            match becomes {
                _ if is_dependency && !is_git_dir => None,
                Becomes::Gone(_) if !is_git_dir => None,
                Becomes::File(Some(content)) | Becomes::Gone(Some(content)) => {
                    let holder = Holder { directory, is_git_dir, work_tree: work_tree(directory, places) };
                    harmful_change(content, holder).map(Cow::from)
                }
                _ => (is_git_dir || is_beside_head()).then(unknown_keys),
            }
        }
        (b"HEAD", Becomes::File(_) | Becomes::Redirected)
            if !is_dependency && !is_ref(path) && !was_git_dir(path.parent()?) =>
        {
            // This may turn a directory that already holds a config into a repository.
            let directory = path.parent()?;
            let config = directory.join("config");
            if site.is_link(&config) || site.is_link(&directory.join("hooks")) {
                return redirected();
            }
            let Some(after) = site.read(&config) else {
                let is_unread_file = site.has_entry(&config) && !site.has_entry(&config.join("."));
                return is_unread_file.then(unknown_keys);
            };
            let content = Content { before: Vec::new(), after };
            harmful_change(&content, Holder { directory, is_git_dir: true, work_tree: directory })
                .map(Cow::from)
        }
        (_, Becomes::Redirected) => {
            let holds_git_dirs = || {
                inside_git_dir(path, places)
                    .is_some_and(|(_, rest)| rest == b"worktrees" || rest == b"modules")
            };
            let is_nested_git_dir = !name.ends_with(b".git") && is_named_git_dir(path, places);
            if is_nested_git_dir || holds_git_dirs() { redirected() } else { None }
        }
        _ => None,
    }
}

/// The outermost git directory that is or holds this path, going by names, and the rest of the path.
fn inside_git_dir<'a>(path: &'a Path, places: &Places) -> Option<(&'a Path, &'a [u8])> {
    let is_git_dir = |dir: &&Path| dir.ends_with(".git") || places.git_dirs.iter().any(|known| known == dir);
    let directory = path.ancestors().filter(is_git_dir).last()?;
    Some((directory, beneath(path, directory)?))
}

/// `.git`, `name.git`, or a worktree's or submodule's directory within one.
fn is_named_git_dir(directory: &Path, places: &Places) -> bool {
    if directory.as_os_str().as_bytes().ends_with(b".git") {
        return !is_ref(directory) || directory.ends_with(".git");
    }
    let Some((_, rest)) = inside_git_dir(directory, places) else { return false };
    match names(rest).collect::<Vec<_>>()[..] {
        [] | [b"worktrees", _] => true,
        // A submodule's name may have slashes, so only git's own subdirectories mark its end.
        [b"modules", ref rest @ ..] | [b"worktrees", _, b"modules", ref rest @ ..] => {
            !rest.is_empty() && !rest[1..].iter().any(|name| lists("refs logs objects", name))
        }
        _ => false,
    }
}

/// A branch or a tag can have any name, `config` and `hooks/update` included.
fn is_ref(path: &Path) -> bool {
    let mut names = names(path.as_os_str().as_bytes()).skip_while(|name| !name.ends_with(b".git"));
    names.by_ref().any(|name| name == b"refs")
        && names.next().is_some_and(|name| lists("heads remotes tags", name))
}

fn work_tree<'a>(git_dir: &'a Path, places: &'a Places) -> &'a Path {
    match inside_git_dir(git_dir, places) {
        Some((outermost, _)) if !places.in_workspace(git_dir) && outermost.ends_with(".git") => {
            outermost.parent().filter(|parent| !is_within(&places.home, parent)).unwrap_or(&places.workspace)
        }
        _ => &places.workspace,
    }
}

/// Whether a `.git` file is empty, or is what `worktree add` and `submodule add` write.
fn is_plain_pointer(file: &Path, content: &[u8], places: &Places) -> bool {
    let Some(target) = content.strip_prefix(b"gitdir: ") else { return content.is_empty() };
    let target = as_path(target.trim_ascii_end());
    // After a name, which may be a link, `..` could lead anywhere.
    let mut after_climb = target.components().skip_while(|component| *component == Component::ParentDir);
    let climbs_late = after_climb.any(|component| component == Component::ParentDir);
    let target = join(file.parent().unwrap_or(file), target);
    let is_worktree = || {
        let holder = target.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
        holder.is_some_and(|holder| is_named_git_dir(holder, places))
    };
    let is_nested = !target.as_os_str().as_bytes().ends_with(b".git") && is_named_git_dir(&target, places);
    !climbs_late && (is_nested || is_worktree())
}

/// The directories of hooks that these config files name, and the files that they include.
pub(crate) fn configured_paths(mut files: Vec<PathBuf>, places: &Places, site: &dyn Site) -> Vec<PathBuf> {
    const MOST_FILES: usize = 64;
    let mut found = Vec::new();
    for _ in 0..MOST_FILES {
        let Some(file) = files.pop() else { break };
        for Setting { key, value } in
            site.read(&file).and_then(|text| config::parse(&text)).unwrap_or_default()
        {
            let Some(value) = value.filter(|value| !value.is_empty()) else { continue };
            let from = |base: &Path| match value.strip_prefix(b"~/") {
                Some(rest) => join(&places.home, as_path(rest)),
                None => join(base, as_path(&value)),
            };
            if key == "core.hookspath" {
                let hooks = from(&places.workspace);
                if is_within(&places.workspace, &hooks) {
                    found.extend(HOOK_NAMES.split_whitespace().map(|name| hooks.join(name)));
                } else {
                    found.push(hooks);
                }
            } else if key == "include.path" || (key.starts_with("includeif.") && key.ends_with(".path")) {
                let included = from(file.parent().unwrap_or(&file));
                if !found.contains(&included) {
                    files.push(included.clone());
                    found.push(included);
                }
            }
        }
    }
    found
}

//! Which changes to a git config are harmless. Many keys name a program, so all unlisted ones count.

use std::collections::BTreeMap;
use std::path::Path;

use super::config::{Setting, parse};
use crate::defaults::lists;
use crate::effect::Content;
use crate::places::{as_path, is_within, join};

/// Keys that can hold any value. `*` is a subsection.
const HARMLESS: &str = "
    branch.*.description branch.*.gh-merge-base branch.*.merge branch.*.rebase branch.*.vscode-merge-base
    branch.autosetupmerge branch.autosetuprebase branch.sort commit.gpgsign commit.verbose core.abbrev
    core.autocrlf core.bare core.commitgraph core.eol core.filemode core.ignorecase core.logallrefupdates
    core.longpaths core.precomposeunicode core.preloadindex core.quotepath core.repositoryformatversion
    core.safecrlf core.sparsecheckout core.sparsecheckoutcone core.symlinks core.untrackedcache
    diff.algorithm diff.renames extensions.objectformat extensions.partialclone extensions.refstorage
    extensions.relativeworktrees extensions.worktreeconfig fetch.prune gc.auto gc.autodetach index.sparse
    index.version init.defaultbranch lfs.*.access lfs.*.locksverify lfs.repositoryformatversion
    maintenance.auto merge.conflictstyle merge.ff pull.ff pull.rebase push.autosetupremote push.default
    rebase.autosquash rebase.autostash remote.*.fetch remote.*.gh-resolved remote.*.mirror
    remote.*.partialclonefilter remote.*.promisor remote.*.prune remote.*.tagopt rerere.enabled
    submodule.*.active submodule.*.branch submodule.active tag.gpgsign tag.sort user.email user.name";

/// Keys that name a program or another config, by their section or by their last part.
const CODE_SECTIONS: &str = "alias credential filter hook include includeif pager url";
const CODE_NAMES: &str = "
    alternaterefscommand askpass cmd command driver editor external fsmonitor gitproxy hookspath
    packobjectshook pager program receivepack sshcommand textconv uploadpack";
const GIT_SECTIONS: &str = "core diff difftool gpg merge mergetool remote sequence trailer uploadpack";

/// Where a file called `config` lies.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a> {
    pub(crate) directory: &'a Path,
    /// The directory is known to be a git directory. Any other could yet become one, so there the
    /// keys that run code count, and nothing else.
    pub(crate) is_git_dir: bool,
    /// `core.worktree` may point beneath this.
    pub(crate) work_tree: &'a Path,
}

/// The first change that is not harmless, in words.
pub(crate) fn harmful_change(content: &Content, holder: Holder<'_>) -> Option<String> {
    let Some(after) = parse(&content.after) else {
        return holder
            .is_git_dir
            .then(|| "git's config cannot be parsed, so its keys cannot be judged".into());
    };
    let before = parse(&content.before).unwrap_or_default();
    let (before, after) = (by_key(&before), by_key(&after));
    let is_git = holder.is_git_dir || after.contains_key("core.repositoryformatversion");
    let changed = after.keys().chain(before.keys()).filter(|key| before.get(*key) != after.get(*key));
    changed.filter(|key| is_git || runs_code(key)).find_map(|key| {
        let [old, new] = [&before, &after].map(|settings| settings.get(key).map_or(&[][..], Vec::as_slice));
        let why = objection(key, old, new, holder)?;
        Some(format!("the git config key {key:?} {why}"))
    })
}

fn by_key(settings: &[Setting]) -> BTreeMap<&str, Vec<&[u8]>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for Setting { key, value } in settings {
        keys.entry(key.as_str()).or_default().push(value.as_deref().unwrap_or(b"true"));
    }
    keys
}

fn objection(key: &str, old: &[&[u8]], new: &[&[u8]], holder: Holder<'_>) -> Option<&'static str> {
    let (section, name) = ends(key);
    let has_subsection = key.len() > section.len() + 1 + name.len();
    let shape = if has_subsection { format!("{section}.*.{name}") } else { key.to_owned() };
    let unless_all =
        |is_fine: &dyn Fn(&[u8]) -> bool, why| (!new.iter().all(|value| is_fine(value))).then_some(why);
    match shape.as_str() {
        "remote.*.url" | "submodule.*.url" if !old.is_empty() && !new.is_empty() => {
            Some("changes an existing URL")
        }
        "remote.*.url"
        | "submodule.*.url"
        | "branch.*.remote"
        | "branch.*.pushremote"
        | "remote.pushdefault" => unless_all(&is_plain_remote, "names a transport that runs a program"),
        "submodule.*.update" => unless_all(&|value| !value.starts_with(b"!"), "names a program"),
        "core.worktree" => {
            let is_inside =
                |value: &[u8]| is_within(&join(holder.directory, as_path(value)), holder.work_tree);
            unless_all(&is_inside, "points outside the work tree")
        }
        _ if lists(HARMLESS, &shape) || lists("advice color", section) => None,
        _ => Some("can make git run code"),
    }
}

/// A remote's name, a path, or a URL that git handles without a helper of the URL's choosing.
fn is_plain_remote(value: &[u8]) -> bool {
    let value = String::from_utf8_lossy(value);
    let scheme_length = value.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c));
    let (scheme, rest) = value.split_at(scheme_length.unwrap_or(value.len()));
    let is_known = !rest.starts_with("://") || lists("http https ssh git file git+ssh ssh+git", scheme);
    is_known && !rest.starts_with("::") && !value.starts_with('-')
}

fn runs_code(key: &str) -> bool {
    let (section, name) = ends(key);
    lists(CODE_SECTIONS, section) || (lists(GIT_SECTIONS, section) && lists(CODE_NAMES, name))
}

fn ends(key: &str) -> (&str, &str) {
    (key.split('.').next().unwrap_or(key), key.rsplit('.').next().unwrap_or(key))
}

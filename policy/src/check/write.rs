//! Writes: each end of one is judged at its real path, and under every name that leads there.

use std::path::{Path, PathBuf};

use super::ruling::fixed;
use super::{Ground, Judge, Ruling};
use crate::defaults::protected::{
    Protection, is_dependency, is_own_setup, is_prompt, is_setup_name, renamed,
};
use crate::effect::{FileType, NewLink, Write, WriteKind};
use crate::git::layout::{self, Becomes};
use crate::pattern::PathPattern;
use crate::permissions::Mode;
use crate::places::{Places, as_path, beneath, is_within, join};
use crate::rules::{Entry, Item};
use crate::{List, Permissions, TempOwner};

/// Only writes in a directory of this name can be [dropped](Permissions::drops).
pub const BYTECODE_DIRECTORY: &str = "__pycache__";

/// One path that a write changes. A rename has two.
#[derive(Clone, Copy)]
struct End<'a> {
    path: &'a Path,
    /// `None` for a new, empty directory, which can run nothing.
    becomes: Option<Becomes<'a>>,
    existed: bool,
}

impl Judge<'_> {
    pub(super) fn write(self, write: &Write) -> Ruling {
        let content = write.content.as_deref();
        let becomes = match (&write.kind, write.after) {
            (WriteKind::Delete, _) | (_, None) => Some(Becomes::Gone(content)),
            (WriteKind::Metadata, _) => Some(Becomes::Retouched),
            (WriteKind::Rename { from }, _) if self.moves_with_its_project(from, &write.path) => {
                Some(Becomes::Gone(None))
            }
            (WriteKind::Symlink(link), _) if layout::is_symlink_probe(&write.path, link) => {
                Some(Becomes::File(None))
            }
            (WriteKind::Rename { .. }, Some(FileType::Directory)) | (_, Some(FileType::Symlink)) => {
                Some(Becomes::Redirected)
            }
            (_, Some(FileType::Directory)) if write.before.is_none() => None,
            (_, Some(FileType::Directory)) => Some(Becomes::Gone(content)),
            (_, Some(_)) => Some(Becomes::File(content)),
        };
        let end = End { path: &write.path, becomes, existed: write.before.is_some() };
        let mut ruling = self.end(end);

        let policy = self.permissions.policy();
        for name in policy.protected().other_names(end.path).chain(names_through_links(write)) {
            ruling = self.guarded(end, &name).into_iter().fold(ruling, Ruling::stricter);
        }
        let further = match &write.kind {
            WriteKind::Rename { from } => Some(self.moved(from, write)),
            WriteKind::Symlink(link) => self.link(end.path, link),
            _ if write.after == Some(FileType::Device) => Some(fixed!(Protected, "default: it is a device")),
            _ => None,
        };
        further.into_iter().fold(ruling, Ruling::stricter)
    }

    fn end(self, end: End<'_>) -> Ruling {
        self.guarded(end, end.path).unwrap_or_else(|| self.writable(end))
    }

    /// What keeps this write from being allowed whatever the scope, if it is made under `name`.
    fn guarded(self, end: End<'_>, name: &Path) -> Option<Ruling> {
        let policy = self.permissions.policy();
        let state = &policy.places().state_dir;
        let removes = matches!(end.becomes, Some(Becomes::Gone(_) | Becomes::Redirected));
        if is_within(name, state) || (removes && is_within(state, name)) {
            return Some(fixed!(Denied, "it is previewexec's own state"));
        }
        if let Some(ruling) = self.restricted(Item::Write(name)) {
            return Some(ruling);
        }
        let protection = self.protection(end.becomes?, name, end.existed)?;
        let is_lifted =
            self.lifts(&protection, end.path) || (name != end.path && self.lifts(&protection, name));
        (!is_lifted)
            .then(|| Ruling::new(Ground::Protected, format!("protected by default: {}", protection.why)))
    }

    fn protection(self, becomes: Becomes<'_>, name: &Path, existed: bool) -> Option<Protection> {
        let (policy, places) = (self.permissions.policy(), self.permissions.policy().places());
        if policy.deny.find(Item::Read(name)).is_some() {
            return Some(Protection::new("[deny] keeps the agent from reading it"));
        }
        if policy.stores_near(name).iter().any(|store| store.hides(name)) {
            return Some(Protection::new("it is a credential store"));
        }
        let is_cache = policy.is_cache(name);
        let is_scratch = is_cache || (!places.in_workspace(name) && places.temp_entry(name).is_some());
        let is_nested_removal =
            matches!(becomes, Becomes::Gone(_)) && (is_cache || !is_own_setup(name, places));
        if let Some(protection) =
            policy.protected().guard(name, becomes, is_scratch || is_nested_removal, places)
        {
            return Some(protection);
        }
        if self.permissions.is_subordinate && !is_scratch && !is_nested_removal && is_prompt(name, places) {
            return Some(Protection::governing(
                "agents take it as their instructions, which is never delegated",
            ));
        }
        let rewrites = existed && matches!(becomes, Becomes::File(_) | Becomes::Redirected);
        if is_cache && rewrites && policy.caches().hold_source(name) {
            return Some(Protection::new("other projects compile this downloaded source"));
        }
        let is_foreign = is_cache || is_dependency(name, places);
        layout::guard(name, becomes, is_foreign, places, policy.site(), self.is_staged)
            .filter(|_| !is_nested_removal)
            .map(Protection::new)
    }

    /// A default gives way to a rule that names the protected path itself, or something in it.
    fn lifts(self, protection: &Protection, path: &Path) -> bool {
        let names_it = |entry: &Entry| {
            entry.pattern.as_path().is_some_and(|rule| {
                let base = rule.base();
                let is_same_protection = |becomes| {
                    self.protection(becomes, base, true).is_some_and(|its| its.why == protection.why)
                };
                base == path || is_same_protection(Becomes::File(None))
            })
        };
        let item = Item::Write(path);
        let is_declared =
            || self.permissions.levels().all(|level| level.own.declared.matching(item).any(names_it));
        let is_delegated = protection.governs_agents && self.permissions.ceiling.is_some();
        self.grants(item, true).any(names_it) || (!is_delegated && is_declared())
    }

    fn writable(self, end: End<'_>) -> Ruling {
        let item = Item::Write(end.path);
        let leads_to = |rule: &PathPattern| end.becomes.is_none() && rule.may_match_beneath(end.path);
        let mut granted = self.permissions.grants.iter().flat_map(|grant| grant.rules.paths(List::Write));
        if let Some((_, reason)) = granted.find(|(rule, _)| leads_to(rule) && !rule.matches(end.path)) {
            return Ruling::new(Ground::Allowed, reason.clone());
        }
        self.scoped(item, &|level| {
            level.allowed(item).or_else(|| level.scratch(end.path)).unwrap_or_else(|| {
                if level.write_roots().any(leads_to) {
                    fixed!(Allowed, "it is a missing parent of the agent's write scope")
                } else if level.permissions.policy().places().no_workspace {
                    fixed!(
                        OutsideScope,
                        "outside the agent's write scope, and called from no project directory"
                    )
                } else {
                    fixed!(OutsideScope, "outside the agent's write scope")
                }
            })
        })
    }

    fn write_roots(&self) -> impl Iterator<Item = &PathPattern> {
        let own = &self.permissions.own;
        let listed =
            own.declared.paths(List::Write).chain(own.given.paths(List::Write)).map(|(rule, _)| rule);
        let caches = std::iter::once(self.permissions.policy()).filter(|_| own.mode == Mode::Autonomous);
        listed.chain(caches.flat_map(|policy| &policy.caches().patterns))
    }

    /// What the mode allows in caches and temporary directories.
    pub(super) fn scratch(self, path: &Path) -> Option<Ruling> {
        let (mode, policy) = (self.permissions.own.mode, self.permissions.policy());
        if mode == Mode::Autonomous && policy.is_cache(path) {
            return Some(fixed!(Allowed, "mode autonomous: a toolchain's cache"));
        }
        let entry = policy.places().temp_entry(path).filter(|_| mode >= Mode::Supervised)?;
        match policy.site().temp_owner(&entry, self.agent) {
            TempOwner::Agent => Some(fixed!(Allowed, "the agent's own entry in a temporary directory")),
            TempOwner::Nobody => Some(fixed!(Allowed, "a new entry in a temporary directory")),
            TempOwner::Other => None,
        }
    }

    /// Whether a nested project's own set-up merely moves along with it. That gives it no new power,
    /// so it counts for no more than its removal would.
    fn moves_with_its_project(self, from: &Path, to: &Path) -> bool {
        let places = self.permissions.policy().places();
        fn setup_part<'a>(path: &'a Path, places: &Places) -> Option<&'a Path> {
            let mut rest = as_path(beneath(path, &places.workspace)?).iter();
            while !is_setup_name(rest.clone().next()?.as_encoded_bytes()) {
                rest.next();
            }
            let is_nested = places.workspace.join(&rest) != path;
            Some(rest.as_path()).filter(|_| is_nested && !is_dependency(path, places))
        }
        setup_part(to, places).is_some_and(|part| setup_part(from, places) == Some(part))
    }

    /// The old end of a rename, and what a moved directory carries with it.
    fn moved(self, from: &Path, write: &Write) -> Ruling {
        let policy = self.permissions.policy();
        let gone = End { path: from, becomes: Some(Becomes::Gone(None)), existed: true };
        let others = policy.protected().other_names(from).filter_map(|name| self.guarded(gone, &name));
        let ruling = others.fold(self.end(gone), Ruling::stricter);

        let is_directory = write.after == Some(FileType::Directory);
        let changes = |rule: &PathPattern| is_directory && rule.progress(from) != rule.progress(&write.path);
        let reveals = |rule: &PathPattern| {
            (rule.matches(from) && !rule.matches(&write.path)) || (changes(rule) && rule.progress(from) != 0)
        };
        let holds_store = || {
            let mut stores =
                policy.stores().iter().filter(|store| store.exists && is_within(&store.real, from));
            stores.any(|store| !self.read(&store.real).is_allowed())
        };
        let hidden = policy.deny.paths(List::Read).find(|(rule, _)| reveals(rule));
        if let Some((_, reason)) = hidden {
            return Ruling::new(Ground::Denied, reason.clone());
        }
        if self.read(from).ground == Ground::Hidden || holds_store() {
            return fixed!(Denied, "it would give a credential store a readable name");
        }
        let carried = End { becomes: Some(Becomes::Redirected), ..gone };
        let own_setup =
            (is_directory && is_own_setup(from, policy.places())).then(|| self.guarded(carried, from));
        let others = own_setup.flatten().into_iter().chain(self.parent_of_restricted(&write.path, &changes));
        others.chain(self.replaces_root(&write.path)).fold(ruling, Ruling::stricter)
    }

    fn link(self, path: &Path, link: &NewLink) -> Option<Ruling> {
        let policy = self.permissions.policy();
        let may_be_directory = link.resolved_type.is_none_or(|found| found == FileType::Directory);
        let changes = |rule: &PathPattern| {
            may_be_directory && rule.progress(path) & !rule.progress(&link.resolved) != 0
        };
        let target = End {
            path: &link.resolved,
            becomes: Some(Becomes::Retouched),
            existed: link.resolved_type.is_some(),
        };
        let in_scope = self.writable(target).is_allowed() || link.resolved == Path::new("/dev/null");
        let outward = (!in_scope && !policy.system().is_toolchain_file(link))
            .then(|| fixed!(OutsideScope, "the link points outside the agent's write scope"));
        let others = self.parent_of_restricted(path, &changes).into_iter().chain(self.replaces_root(path));
        others.chain(outward).reduce(Ruling::stricter)
    }

    /// Moving or linking a parent changes what a rule's paths hold, without a write to any of them.
    fn parent_of_restricted(self, path: &Path, changes: &dyn Fn(&PathPattern) -> bool) -> Option<Ruling> {
        let policy = self.permissions.policy();
        let mut rules = policy.deny.paths(List::Write).chain(policy.protect.paths(List::Write));
        let (_, reason) = rules.find(|(rule, _)| changes(rule))?;
        let is_granted = self
            .grants(Item::Write(path), true)
            .any(|grant| grant.pattern.as_path().is_some_and(|rule| rule.base() == path));
        (!is_granted).then(|| Ruling::new(Ground::Protected, format!("it replaces a parent of {reason}")))
    }

    /// Rules are followed through links outside the workspace, so a link there would redirect one.
    fn replaces_root(self, path: &Path) -> Option<Ruling> {
        let places = self.permissions.policy().places();
        let is_followed = !places.in_workspace(path) && places.temp_entry(path).is_none();
        let is_root = |rule: &PathPattern| is_within(rule.base(), path);
        (is_followed && self.write_roots().any(is_root))
            .then(|| fixed!(Protected, "protected by default: it replaces the root of a write scope"))
    }
}

impl Permissions {
    /// Whether this write is to be left out, in place of escalating. Python compiles what it
    /// imports wherever it can write, and does as well without; applied, the bytecode would run later.
    pub fn drops(&self, write: &Write) -> bool {
        let cache = match (&write.kind, write.after) {
            (WriteKind::Create, Some(FileType::Directory)) => Some(&*write.path),
            (WriteKind::Create | WriteKind::Modify, Some(FileType::File)) => {
                // It writes `NAME.pyc.NUMBER` first.
                let is_bytecode =
                    write.path.file_name().is_some_and(|name| name.to_string_lossy().contains(".pyc"));
                write.path.parent().filter(|_| is_bytecode)
            }
            _ => None,
        };
        let package = cache.filter(|cache| cache.ends_with(BYTECODE_DIRECTORY)).and_then(Path::parent);
        package.is_some_and(|package| {
            super::check(self, write).ground == Ground::OutsideScope
                && self.policy().site().locate(package).exists
        })
    }
}

/// The names under which the command reached the path, from the last link back to the first.
fn names_through_links(write: &Write) -> impl Iterator<Item = PathBuf> {
    let mut name = None::<PathBuf>;
    write.via.iter().rev().filter_map(move |hop| {
        let target = join(hop.link.parent()?, &hop.target);
        name = Some(renamed(&hop.link, beneath(name.as_deref().unwrap_or(&write.path), &target)?));
        name.clone()
    })
}

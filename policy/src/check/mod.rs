//! The one function that decides. Deny beats protect beats allow.

mod advice;
mod read;
mod ruling;
mod write;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use read::Hiding;
use ruling::fixed;
pub use ruling::{Decision, Ground, Ruling, Subject};
pub use write::BYTECODE_DIRECTORY;

use crate::Permissions;
use crate::defaults::system::is_incidental_socket;
use crate::defaults::variables::is_credential;
use crate::effect::{FileType, Host, Write, WriteKind};
use crate::rules::{Entry, Item, Pattern};

/// Decides one subject, and names the rule that decided.
pub fn check<'a>(permissions: &Permissions, subject: impl Into<Subject<'a>>) -> Ruling {
    let subject = subject.into();
    let judge = Judge { permissions, agent: permissions.agent(), is_staged: &|_| false };
    match subject {
        Subject::Write(write) => judge.write(write),
        Subject::Read(path) => judge.read(path),
        Subject::Env { name, value } => judge.variable(name, value),
        Subject::Listen => fixed!(Allowed, "the sandbox's own loopback is private"),
        Subject::Connect(destination) => {
            let pinned = match &destination.host {
                Host::Name(name) => permissions.policy().pinned(name),
                Host::Address(_) => None,
            };
            judge.listed(Item::Connect(destination, pinned))
        }
        Subject::Resolve(_) | Subject::Socket(_) | Subject::Tool(_) => {
            let ruling = subject.map_items(|item| judge.listed(item)).pop();
            ruling.unwrap_or_else(|| fixed!(Denied, "it is not a host name"))
        }
        Subject::Exec { .. } | Subject::Argv(_) | Subject::Line(_) => {
            let needs_privilege = matches!(subject, Subject::Exec { needs_privilege: true, .. });
            let rulings = subject.map_items(|item| judge.command(item, needs_privilege));
            rulings
                .into_iter()
                .reduce(Ruling::stricter)
                .unwrap_or_else(|| fixed!(Allowed, "no rule names this command"))
        }
    }
}

/// [`check`] for one write of a stage. `is_staged` tells the paths at which that stage leaves an entry.
pub fn check_staged(permissions: &Permissions, write: &Write, is_staged: &dyn Fn(&Path) -> bool) -> Ruling {
    // A stage lists all that a moved directory holds, so that brings nothing unseen.
    if matches!(write.kind, WriteKind::Rename { .. }) && write.after == Some(FileType::Directory) {
        return check(permissions, write);
    }
    Judge { permissions, agent: permissions.agent(), is_staged }.write(write)
}

impl Permissions {
    /// The rule that disallows, denies or protects a tool by name. Unlike [`check`], this is silent on
    /// a tool that a `tools` list merely lacks.
    pub fn restriction_on_tool(&self, tool: &str) -> Option<Ruling> {
        let judge = Judge { permissions: self, agent: self.agent(), is_staged: &|_| false };
        Subject::Tool(tool).map_items(|item| judge.barred(item)).pop().flatten()
    }
}

/// One level of permissions, applied to the agent at the bottom of the chain.
#[derive(Clone, Copy)]
struct Judge<'a> {
    permissions: &'a Permissions,
    agent: &'a str,
    /// Whether the run leaves an entry at this path, which the host may not have yet.
    is_staged: &'a dyn Fn(&Path) -> bool,
}

impl<'a> Judge<'a> {
    /// `[deny]`, then `[protect]` unless a person has granted this very thing.
    fn restricted(self, item: Item<'_>) -> Option<Ruling> {
        let policy = self.permissions.policy();
        if let Some(denied) = policy.deny.find(item) {
            return Some(Ruling::new(Ground::Denied, denied.reason.clone()));
        }
        let is_lifted =
            |protected: &Entry| self.grants(item, true).any(|grant| is_named_by(protected, grant));
        let protected = policy.protect.matching(item).find(|protected| !is_lifted(protected))?;
        Some(Ruling::new(Ground::Protected, protected.reason.clone()))
    }

    /// The entries of runtime grants that match.
    fn grants(self, item: Item<'_>, by_person: bool) -> impl Iterator<Item = &'a Entry> {
        let grants = self.permissions.grants.iter();
        let usable = grants.filter(move |grant| (grant.by_person || !by_person) && !grant.excludes(item));
        usable.flat_map(move |grant| grant.rules.matching(item))
    }

    /// A grant if there is one; else the stricter of what `own` says here and under each ceiling.
    fn scoped(self, item: Item<'_>, own: &dyn Fn(Self) -> Ruling) -> Ruling {
        if let Some(grant) = self.grants(item, false).next() {
            return Ruling::new(Ground::Allowed, grant.reason.clone());
        }
        match self.ceiling() {
            Some(ceiling) => own(self).stricter(ceiling.scoped(item, own)),
            None => own(self),
        }
    }

    fn ceiling(self) -> Option<Self> {
        Some(Self { permissions: self.permissions.ceiling.as_deref()?, ..self })
    }

    /// The entry of the agent's own lists that allows this.
    fn allowed(self, item: Item<'_>) -> Option<Ruling> {
        let own = &self.permissions.own;
        let entry = own.declared.find(item).or_else(|| own.given.find(item))?;
        Some(Ruling::new(Ground::Allowed, entry.reason.clone()))
    }

    /// `disallowed_tools` at any level, then what holds for every agent.
    fn barred(self, item: Item<'_>) -> Option<Ruling> {
        let disallowed = self.permissions.levels().find_map(|level| level.own.disallowed_tools.find(item));
        disallowed
            .map(|entry| Ruling::new(Ground::Denied, entry.reason.clone()))
            .or_else(|| self.restricted(item))
    }

    /// Domains, sockets and tools.
    fn listed(self, item: Item<'_>) -> Ruling {
        self.barred(item).unwrap_or_else(|| {
            self.scoped(item, &|level| {
                level.allowed(item).unwrap_or_else(|| match item {
                    Item::Tool(_)
                        if level
                            .permissions
                            .own
                            .tool_lists
                            .iter()
                            .all(|tools| tools.find(item).is_some()) =>
                    {
                        fixed!(Allowed, "no rule keeps the agent from this tool")
                    }
                    Item::Tool(_) => fixed!(Denied, "the agent's tools list lacks it"),
                    Item::Socket(path) if is_incidental_socket(path) => {
                        fixed!(Denied, "programs try this system service unasked, and do without it")
                    }
                    Item::Socket(_) => fixed!(OutsideScope, "not among the agent's sockets"),
                    _ => fixed!(OutsideScope, "not among the agent's domains"),
                })
            })
        })
    }

    fn command(self, item: Item<'_>, needs_privilege: bool) -> Ruling {
        self.restricted(item).unwrap_or_else(|| match self.grants(item, true).next() {
            Some(grant) => Ruling::new(Ground::Allowed, grant.reason.clone()),
            None if needs_privilege => fixed!(Protected, "cannot be previewed: needs privilege"),
            None => fixed!(Allowed, "no rule names this command"),
        })
    }

    fn variable(self, name: &OsStr, value: &OsStr) -> Ruling {
        let name = name.to_string_lossy();
        if name == "PREVIEWEXEC_LEASE" {
            return fixed!(Denied, "a lease's handle never reaches the command");
        }
        let item = Item::Env(&name);
        self.restricted(item).unwrap_or_else(|| match is_credential(&name, value.as_bytes()) {
            false => fixed!(Allowed, "it does not look like a credential"),
            true => self.scoped(item, &|level| {
                level.allowed(item).unwrap_or_else(|| fixed!(Hidden, "default: it looks like a credential"))
            }),
        })
    }
}

/// Whether a grant names the protected thing itself, and not something wider that happens to hold it.
fn is_named_by(protected: &Entry, grant: &Entry) -> bool {
    matches!(grant.pattern, Pattern::Command(_)) || protected.pattern.contains(&grant.pattern)
}

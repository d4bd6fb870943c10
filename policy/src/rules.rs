//! Rules: as they are written, and in sets that are ready to match.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::effect::{Destination, Host};
use crate::pattern::{CommandPattern, DomainPattern, PathPattern, Wildcard, Words};
use crate::{BadValue, Places, Subject};

/// The lists of a policy file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum List {
    Read,
    Write,
    Domains,
    Sockets,
    Env,
    Commands,
    Tools,
}

impl List {
    pub(crate) const ALL: [Self; 7] =
        [Self::Read, Self::Write, Self::Domains, Self::Sockets, Self::Env, Self::Commands, Self::Tools];

    /// The list's key in a policy file.
    pub fn key(self) -> &'static str {
        ["read", "write", "domains", "sockets", "env", "commands", "tools"][self as usize]
    }
}

/// One entry of one list, as a policy file spells it. Displays as `write = ["src/**"]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub list: List,
    pub pattern: String,
}

impl Rule {
    pub fn new(list: List, pattern: impl Into<String>) -> Self {
        Self { list, pattern: pattern.into() }
    }

    /// The rule that names this subject and no more, with an absolute, escaped path. For a rename it
    /// names the new path, and for a line, its first command.
    pub fn naming<'a>(subject: impl Into<Subject<'a>>) -> Option<Self> {
        subject.into().map_items(|item| item.rule()).into_iter().next()
    }

    /// Checks the pattern, and spells it so that it means the same from any workspace.
    pub fn absolute(&self, places: &Places) -> Result<Self, BadValue> {
        match Pattern::parse(self.list, &self.pattern, places)? {
            Pattern::Path(_) => Ok(Self::new(self.list, PathPattern::absolute(&self.pattern, places)?)),
            _ => Ok(self.clone()),
        }
    }

    /// An absolute rule for a reader: a path is relative to the workspace or to `~` where it can be.
    pub fn shortened(&self, places: &Places) -> Self {
        let beneath = |root: &Path| match self.pattern.strip_prefix(&PathPattern::escape(root))? {
            "" => Some(""),
            rest => rest.strip_prefix('/'),
        };
        let is_special = |first: char| first.is_whitespace() || "~$!".contains(first);
        let pattern =
            match (beneath(&places.workspace).filter(|_| !places.no_workspace), beneath(&places.home)) {
                _ if ![List::Read, List::Write, List::Sockets].contains(&self.list) => self.pattern.clone(),
                (Some(""), _) => ".".to_owned(),
                (Some(rest), _) if rest.starts_with(is_special) => format!("./{rest}"),
                (Some(rest), _) => rest.to_owned(),
                (_, Some(rest)) => format!("~/{rest}"),
                _ => self.pattern.clone(),
            };
        Self::new(self.list, pattern)
    }

    /// The glob that names this path and nothing else.
    pub fn escape_path(path: &Path) -> String {
        PathPattern::escape(path)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = [{}]", self.list.key(), quoted(&self.pattern))
    }
}

/// A TOML string on one line. JSON's escapes are all valid in TOML.
pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

/// The smallest thing that a rule can match.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Item<'a> {
    Read(&'a Path),
    Write(&'a Path),
    Socket(&'a Path),
    /// With the address that the name is pinned to.
    Connect(&'a Destination, Option<IpAddr>),
    Resolve(&'a Host),
    Env(&'a str),
    Command(&'a Words),
    Tool(&'a str),
}

impl Item<'_> {
    fn list(&self) -> List {
        match self {
            Self::Read(_) => List::Read,
            Self::Write(_) => List::Write,
            Self::Socket(_) => List::Sockets,
            Self::Connect(..) | Self::Resolve(_) => List::Domains,
            Self::Env(_) => List::Env,
            Self::Command(_) => List::Commands,
            Self::Tool(_) => List::Tools,
        }
    }

    pub(crate) fn rule(&self) -> Rule {
        let pattern = match self {
            Self::Read(path) | Self::Write(path) | Self::Socket(path) => PathPattern::escape(path),
            Self::Connect(destination, _) => destination.to_string(),
            Self::Resolve(host) => host.to_string(),
            Self::Env(name) | Self::Tool(name) => Wildcard::escape(name, "*"),
            Self::Command(words) => words.pattern(),
        };
        Rule::new(self.list(), pattern)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Path(PathPattern),
    Domain(DomainPattern),
    Command(CommandPattern),
    Name(Wildcard),
}

impl Pattern {
    pub(crate) fn parse(list: List, text: &str, places: &Places) -> Result<Self, BadValue> {
        match list {
            List::Read | List::Write | List::Sockets => PathPattern::parse(text, places).map(Self::Path),
            List::Domains => DomainPattern::parse(text).map(Self::Domain),
            List::Commands => CommandPattern::parse(text).map(Self::Command),
            List::Env | List::Tools => {
                let name = text.trim().trim_start_matches('$');
                if name.is_empty() || name.contains(['=', ',', '(', '\0']) {
                    return Err(BadValue::new(
                        text,
                        "is not one name; give each name alone, with * for any text",
                    ));
                }
                Ok(Self::Name(Wildcard::new(name.as_bytes())))
            }
        }
    }

    fn matches(&self, item: Item<'_>) -> bool {
        match (self, item) {
            (Self::Path(pattern), Item::Read(path) | Item::Write(path) | Item::Socket(path)) => {
                pattern.matches(path)
            }
            (Self::Domain(pattern), Item::Connect(destination, pinned)) => {
                pattern.matches(destination, pinned)
            }
            (Self::Domain(pattern), Item::Resolve(host)) => pattern.names(host),
            (Self::Command(pattern), Item::Command(words)) => pattern.matches(words),
            (Self::Name(pattern), Item::Env(name) | Item::Tool(name)) => pattern.matches(name.as_bytes()),
            _ => false,
        }
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Path(ours), Self::Path(theirs)) => ours.contains(theirs),
            (Self::Domain(ours), Self::Domain(theirs)) => ours.contains(theirs),
            (Self::Command(ours), Self::Command(theirs)) => ours.contains(theirs),
            (Self::Name(ours), Self::Name(theirs)) => ours.contains(theirs),
            _ => false,
        }
    }

    pub(crate) fn as_path(&self) -> Option<&PathPattern> {
        match self {
            Self::Path(pattern) => Some(pattern),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) pattern: Pattern,
    /// What a ruling by this entry says.
    pub(crate) reason: Arc<str>,
}

/// Rules that are ready to be matched.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    lists: [Vec<Entry>; List::ALL.len()],
}

impl RuleSet {
    pub fn new<'a>(rules: impl IntoIterator<Item = &'a Rule>, places: &Places) -> Result<Self, BadValue> {
        let mut set = Self::default();
        for rule in rules {
            set.push(rule.list, Pattern::parse(rule.list, &rule.pattern, places)?, rule.to_string().into());
        }
        Ok(set)
    }

    /// A rename matches if both ends do; a line, if any of its simple commands does.
    pub fn matches<'a>(&self, subject: impl Into<Subject<'a>>) -> bool {
        let subject = subject.into();
        let found = subject.map_items(|item| self.find(item).is_some());
        found.contains(&true) && (matches!(subject, Subject::Line(_)) || !found.contains(&false))
    }

    /// Whether all that `other` matches is matched here. May say no wrongly, never yes.
    pub fn contains(&self, other: &Self) -> bool {
        List::ALL.iter().all(|&list| other.list(list).iter().all(|theirs| self.has(list, &theirs.pattern)))
    }

    pub(crate) fn has(&self, list: List, pattern: &Pattern) -> bool {
        self.list(list).iter().any(|ours| ours.pattern.contains(pattern))
    }

    pub(crate) fn push(&mut self, list: List, pattern: Pattern, reason: Arc<str>) {
        self.lists[list as usize].push(Entry { pattern, reason });
    }

    pub(crate) fn list(&self, list: List) -> &[Entry] {
        &self.lists[list as usize]
    }

    pub(crate) fn list_mut(&mut self, list: List) -> &mut Vec<Entry> {
        &mut self.lists[list as usize]
    }

    pub(crate) fn paths(&self, list: List) -> impl Iterator<Item = (&PathPattern, &Arc<str>)> {
        self.list(list).iter().filter_map(|entry| Some((entry.pattern.as_path()?, &entry.reason)))
    }

    pub(crate) fn matching<'a>(&'a self, item: Item<'_>) -> impl Iterator<Item = &'a Entry> {
        self.list(item.list()).iter().filter(move |entry| entry.pattern.matches(item))
    }

    pub(crate) fn find(&self, item: Item<'_>) -> Option<&Entry> {
        self.matching(item).next()
    }
}

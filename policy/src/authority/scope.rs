//! A set of capabilities, in the policy's own syntax.

use schemars::JsonSchema;

use serde::{Deserialize, Serialize};

use crate::{BadValue, List, Places, Rule, RuleSet};

/// For the schema: a path with spaces must show by its start that it is one.
pub(super) const PATH: &str = r"^(/|~/|\./)|^\S+$";
const WORD: &str = r"^\S+$";

/// Capabilities, each entry in the syntax of the policy key of the same name. Never free text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    /// Globs of paths to read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(PATH)))]
    pub read: Vec<String>,
    /// Globs of paths to write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(PATH)))]
    pub write: Vec<String>,
    /// Hosts to connect to, such as `example.com` or `*.example.org:443`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(WORD)))]
    pub domains: Vec<String>,
    /// Paths of the host's Unix sockets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(PATH)))]
    pub sockets: Vec<String>,
    /// Protected commands, such as `git push origin main`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// Names of a harness's tools.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(WORD)))]
    pub tools: Vec<String>,
}

impl Scope {
    /// The scope of these path globs, for writing.
    pub fn writing(globs: &[String]) -> Self {
        Self { write: globs.to_vec(), ..Self::default() }
    }

    /// Each list, with its key in the policy.
    pub fn lists(&self) -> [(List, &Vec<String>); 6] {
        let Self { read, write, domains, sockets, commands, tools } = self;
        [
            (List::Read, read),
            (List::Write, write),
            (List::Domains, domains),
            (List::Sockets, sockets),
            (List::Commands, commands),
            (List::Tools, tools),
        ]
    }

    pub fn rules(&self) -> Vec<Rule> {
        let lists = self.lists().into_iter();
        lists.flat_map(|(list, patterns)| patterns.iter().map(move |text| Rule::new(list, text))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.lists().iter().all(|(_, list)| list.is_empty())
    }

    pub fn extend(&mut self, other: Self) {
        *self = self.rules().into_iter().chain(other.rules()).collect();
    }

    /// Checks each entry, and spells it so that it means the same from any workspace.
    pub fn absolute(&self, places: &Places) -> Result<Self, BadValue> {
        self.rules().iter().map(|rule| rule.absolute(places)).collect()
    }

    /// The same for a reader: paths are relative to the workspace or to `~` where they can be.
    pub fn shortened(&self, places: &Places) -> Self {
        self.rules().iter().map(|rule| rule.shortened(places)).collect()
    }

    /// Whether all of `other` lies in here. May say no wrongly, never yes.
    pub fn contains(&self, other: &Self, places: &Places) -> bool {
        let compile = |scope: &Self| RuleSet::new(&scope.rules(), places);
        matches!((compile(self), compile(other)), (Ok(own), Ok(other)) if own.contains(&other))
    }

    /// "write a, b and 3 more; connect to c", with at most `most` entries of each list.
    pub fn in_words(&self, most: usize) -> String {
        let verbs = ["read", "write", "connect to", "use the socket", "run", "use the tool"];
        let lists = self.lists().into_iter().zip(verbs).filter(|((_, patterns), _)| !patterns.is_empty());
        let phrase = |((_, patterns), verb): ((List, &Vec<String>), &str)| {
            let (shown, rest) = patterns.split_at(most.min(patterns.len()));
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            format!("{verb} {}{more}", shown.join(", "))
        };
        lists.map(phrase).collect::<Vec<_>>().join("; ")
    }
}

/// Each list ends up sorted, with no entry twice. Variables are no part of a scope.
impl FromIterator<Rule> for Scope {
    fn from_iter<I: IntoIterator<Item = Rule>>(rules: I) -> Self {
        let mut scope = Self::default();
        for Rule { list, pattern } in rules.into_iter().collect::<std::collections::BTreeSet<_>>() {
            match list {
                List::Read => scope.read.push(pattern),
                List::Write => scope.write.push(pattern),
                List::Domains => scope.domains.push(pattern),
                List::Sockets => scope.sockets.push(pattern),
                List::Commands => scope.commands.push(pattern),
                List::Tools => scope.tools.push(pattern),
                List::Env => {}
            }
        }
        scope
    }
}

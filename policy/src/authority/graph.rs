//! The one graph: directed grants between agents.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::Policy;

/// What one agent may do to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    /// Hand it work, and issue it a lease.
    Dispatch,
    /// Pass it information.
    Share,
    /// Tell it results.
    Report,
}

impl Verb {
    pub const ALL: [Self; 3] = [Self::Dispatch, Self::Share, Self::Report];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dispatch => "dispatch",
            Self::Share => "share",
            Self::Report => "report",
        }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Verb {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|verb| verb.name().eq_ignore_ascii_case(text));
        found.ok_or("expected dispatch, share or report")
    }
}

/// One directed edge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub from: String,
    pub to: String,
    pub verb: Verb,
    /// A person's name, or `policy` for the two grants that a `parent` key stands for.
    pub created_by: String,
    /// Null for a grant from the policy.
    #[schemars(with = "Option<String>")]
    pub created_at: Option<Timestamp>,
}

/// The grants in force in one workspace. Whatever is not here is denied.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    grants: BTreeMap<(String, String, Verb), Grant>,
    untrusted: Vec<String>,
}

impl Graph {
    /// The grants that the policy's `parent` keys stand for.
    pub fn of(policy: &Policy) -> Self {
        let mut graph = Self { grants: BTreeMap::new(), untrusted: policy.fleet().untrusted_input.clone() };
        for (child, parent) in policy.agents().filter_map(|(agent, parent)| Some((agent, parent?))) {
            for (from, to, verb) in [(parent, child, Verb::Dispatch), (child, parent, Verb::Report)] {
                let (from, to) = (from.to_owned(), to.to_owned());
                graph.add(Grant { from, to, verb, created_by: "policy".into(), created_at: None });
            }
        }
        graph
    }

    /// Adds or renews a grant. One that [`Graph::admit`] refuses has no effect.
    pub fn add(&mut self, grant: Grant) {
        if self.admit(&grant.from, &grant.to, grant.verb).is_ok() {
            self.grants.insert((grant.from.clone(), grant.to.clone(), grant.verb), grant);
        }
    }

    pub fn remove(&mut self, from: &str, to: &str, verb: Verb) {
        self.grants.remove(&(from.to_owned(), to.to_owned(), verb));
    }

    /// Whether such a grant may exist.
    pub fn admit(&self, from: &str, to: &str, verb: Verb) -> Result<(), Refusal> {
        if from == to {
            return Err(Refusal::new("a grant joins two different agents", "name another agent"));
        }
        if verb == Verb::Dispatch && self.reads_untrusted_input(from) {
            return Err(Refusal::new(
                format!("agent \"{from}\" reads untrusted input, so it cannot hold a dispatch grant"),
                "let it report or share to an agent that decides what to dispatch",
            ));
        }
        Ok(())
    }

    pub fn reads_untrusted_input(&self, agent: &str) -> bool {
        self.untrusted.iter().any(|name| name == agent)
    }

    pub fn get(&self, from: &str, to: &str, verb: Verb) -> Option<&Grant> {
        self.grants.get(&(from.to_owned(), to.to_owned(), verb))
    }

    /// The grant that an act needs.
    pub fn require(&self, from: &str, to: &str, verb: Verb) -> Result<&Grant, Refusal> {
        self.admit(from, to, verb)?;
        self.get(from, to, verb).ok_or_else(|| {
            Refusal::new(
                format!("agent \"{from}\" has no {verb} grant to \"{to}\""),
                "only a person can add one; `previewexec grant list` shows those in force",
            )
        })
    }

    /// Every grant, ordered by its ends and verb.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants.values()
    }

    pub fn mentions(&self, agent: &str) -> bool {
        self.grants().any(|grant| grant.from == agent || grant.to == agent)
    }

    /// A parent dispatches to its child, which reports to it.
    pub fn is_parent(&self, parent: &str, child: &str) -> bool {
        self.get(parent, child, Verb::Dispatch).is_some() && self.get(child, parent, Verb::Report).is_some()
    }

    /// The agents above `agent`, nearest first.
    pub fn ancestors<'a>(&'a self, agent: &'a str) -> Vec<&'a str> {
        let mut found = vec![agent];
        let mut next = 0;
        while let Some(&child) = found.get(next) {
            for grant in self.grants().filter(|grant| grant.from == child) {
                if self.is_parent(&grant.to, child) && !found.contains(&&*grant.to) {
                    found.push(&grant.to);
                }
            }
            next += 1;
        }
        found.split_off(1)
    }
}

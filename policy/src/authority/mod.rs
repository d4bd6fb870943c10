//! Who may tell whom, and who decides: grants, leases, requests and decisions.
//!
//! Everything here is a function of records and of a time that the caller supplies.

mod actor;
mod decider;
mod escalation;
mod graph;
mod issue;
mod lease;
mod message;
mod need;
mod operation;
#[cfg(test)]
mod properties;
mod request;
mod scope;
mod settings;

pub use actor::Actor;
pub use decider::Decider;
pub use escalation::Routing;
pub use graph::{Grant, Graph, Verb};
pub use issue::{Issuer, Terms};
pub use lease::{Caps, Chain, Ended, Held, Lease};
pub use message::next_hop;
pub use need::Need;
pub use operation::{Operation, is_spending};
pub use request::{
    Answer, Choice, Decision, Draft, Evidence, GRANT_LIFETIME, Request, WrongTemplate, request_schema,
};
pub use scope::Scope;
pub use settings::FleetSettings;

use crate::BadValue;

/// The approver of a request that no agent may decide. No agent can have this name.
pub const HUMAN: &str = "human";

/// Checks the name of an agent, a note or a server.
pub fn check_name(name: &str) -> Result<(), BadValue> {
    let is_plain = |character: char| character.is_alphanumeric() || "-_.:/@".contains(character);
    if name.is_empty() || name.len() > 200 || !name.chars().all(is_plain) {
        return Err(BadValue::new(name, "is not a name; use 1 to 200 letters, digits and - _ . : / @"));
    }
    Ok(())
}

/// Checks the name of an agent that is to hold a lease or a grant.
pub fn check_agent_name(name: &str) -> Result<(), BadValue> {
    if name == HUMAN {
        return Err(BadValue::new(name, "stands for a person; give the agent another name"));
    }
    check_name(name)
}

/// An act that the caller lacks the authority for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    pub cause: String,
    pub hint: String,
}

impl Refusal {
    fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { cause: cause.into(), hint: hint.into() }
    }
}

impl From<BadValue> for Refusal {
    fn from(bad: BadValue) -> Self {
        Self::new(bad.to_string(), "each entry takes the syntax of the policy key of the same name")
    }
}

/// Someone who acts.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Principal {
    /// A person, by the name that they gave.
    Person(String),
    /// An agent, by name.
    Agent(String),
}

impl Principal {
    pub fn name(&self) -> &str {
        let (Self::Person(name) | Self::Agent(name)) = self;
        name
    }

    pub fn is_person(&self) -> bool {
        matches!(self, Self::Person(_))
    }
}

impl std::fmt::Display for Principal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Person(name) => out.write_str(name),
            Self::Agent(name) => write!(out, "agent {name}"),
        }
    }
}

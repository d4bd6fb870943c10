//! Who may tell whom, and who decides: grants, leases, requests and decisions.
//!
//! Everything here is a function of records and of a time that the caller supplies.

mod graph;
mod lease;
mod request;
mod scope;
mod settings;

pub use graph::{Grant, Graph, Verb};
pub use lease::{Caps, Chain, Ended, Held, Lease};
pub use request::{
    Answer, Choice, Decision, Draft, Evidence, GRANT_LIFETIME, Request, WrongTemplate, request_schema,
};
pub use scope::Scope;
pub use settings::{FleetSettings, Operation};

/// The approver of a request that no agent may decide. No agent can have this name.
pub const HUMAN: &str = "human";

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

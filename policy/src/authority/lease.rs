//! Leases, and the chain from one up to its root.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Graph, Principal, Refusal, Scope, Verb};

/// Bounds on a lease and on all beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Caps {
    /// The greatest depth of any lease beneath. A root lease has depth 0.
    pub depth: u32,
    /// How many live children it may have at once.
    pub fan_out: u32,
    /// Tokens for it and all beneath it together. Null is no budget.
    pub tokens: Option<u64>,
}

/// A lease as previewexec stamped it. Its holder has only the handle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    /// A public name, which confers nothing.
    pub id: String,
    pub agent: String,
    pub workspace: String,
    pub issuer: Principal,
    /// The id of the lease that it lies beneath.
    pub parent: Option<String>,
    pub depth: u32,
    /// What its issuer said of its depth. Recorded, and never used.
    pub claimed_depth: Option<u32>,
    pub caps: Caps,
    /// The write scopes and domains that it was given by name.
    pub scope: Scope,
    pub promotes_notes: bool,
    pub untrusted_input: bool,
    /// It was issued along a dispatch grant, and ends with that grant.
    pub along_grant: bool,
    #[schemars(with = "String")]
    pub issued_at: Timestamp,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

/// A lease, with what has happened to it since it was issued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub lease: Lease,
    pub revoked: bool,
    /// Charged to it and to all beneath it.
    pub tokens: u64,
}

/// Why a lease is no longer live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ended {
    Revoked,
    Expired,
    /// Its token budget is used up.
    Spent,
}

impl Ended {
    pub fn name(self) -> &'static str {
        match self {
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::Spent => "spent",
        }
    }
}

impl Held {
    fn ended(&self, now: Timestamp) -> Option<Ended> {
        let Lease { expires_at, caps, .. } = &self.lease;
        if self.revoked {
            Some(Ended::Revoked)
        } else if now >= *expires_at {
            Some(Ended::Expired)
        } else {
            caps.tokens.is_some_and(|budget| self.tokens >= budget).then_some(Ended::Spent)
        }
    }
}

/// A lease, then its parent, and so on to the root. Empty for a caller with no lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain(pub Vec<Held>);

impl Chain {
    pub fn leases(&self) -> impl DoubleEndedIterator<Item = &Lease> {
        self.0.iter().map(|held| &held.lease)
    }

    /// The lease at the bottom.
    pub fn own(&self) -> Option<&Lease> {
        self.leases().next()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.leases().any(|lease| lease.id == id)
    }

    /// The highest lease that has ended. All beneath it have ended with it.
    pub fn ended(&self, now: Timestamp) -> Option<(&Lease, Ended)> {
        self.0.iter().rev().find_map(|held| Some((&held.lease, held.ended(now)?)))
    }

    /// A grant also vanishes when the policy changes, which leaves no mark on the leases along it.
    pub fn require_grants(&self, graph: &Graph) -> Result<(), Refusal> {
        let mut granted = self.leases().filter(|lease| lease.along_grant);
        granted
            .try_for_each(|lease| graph.require(lease.issuer.name(), &lease.agent, Verb::Dispatch).map(drop))
    }

    pub fn require_live(&self, now: Timestamp) -> Result<(), Refusal> {
        let Some((lease, ended)) = self.ended(now) else { return Ok(()) };
        let (what, who) = match ended {
            Ended::Revoked => ("was revoked", "its issuer"),
            Ended::Expired => ("has expired", "its issuer"),
            Ended::Spent => ("has used up its token budget", "a person"),
        };
        let above = if self.own() == Some(lease) { "" } else { ", which this lease lies beneath," };
        Err(Refusal::new(
            format!("lease {} of agent \"{}\"{above} {what}", lease.id, lease.agent),
            format!("stop here; going on takes a new lease from {who}"),
        ))
    }
}

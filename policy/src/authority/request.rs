//! The one kind of request, and decisions on it.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scope::PATH;
use super::{Operation, Principal, Scope};

/// How long an approval lets its requester do what it asked.
pub const GRANT_LIFETIME: SignedDuration = SignedDuration::from_mins(15);

/// What an agent submits to open a request ahead of time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// What it needs.
    pub capability: Scope,
    /// Globs of paths within that, which it does not need.
    #[serde(default)]
    #[schemars(inner(pattern(PATH)))]
    pub exclusions: Vec<String>,
    /// Why. Shown to the approver as the agent's own words; it grants nothing.
    #[schemars(length(min = 1, max = 4096))]
    pub reason: String,
    /// Where the work is: a ticket, a branch, a URL or a path.
    #[schemars(length(min = 1, max = 4096))]
    pub work: String,
}

/// A question that waits for a decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    /// The same as its run's, if a run opened it.
    pub id: String,
    #[schemars(with = "String")]
    pub opened_at: Timestamp,
    pub workspace: String,
    /// Who asks.
    pub agent: String,
    /// The id of the lease that it asks under.
    pub lease: Option<String>,
    /// Worded by previewexec from the scope.
    pub question: String,
    pub options: Vec<Choice>,
    /// What is asked for. Paths are absolute.
    pub scope: Scope,
    /// Globs of paths that are not asked for.
    pub exclusions: Vec<String>,
    pub evidence: Evidence,
    /// Approving applies a kept stage, and grants no further writes.
    pub staged: bool,
    /// The named operations that it involves.
    pub operations: Vec<Operation>,
    /// The first ancestor that covers it, or `human`.
    pub approver: String,
    /// Every ancestor that covered it when it was opened, nearest first.
    pub eligible: Vec<String>,
    /// The agent's own words. Untrusted.
    pub reason: Option<String>,
    /// The agent's pointer to the work. Untrusted.
    pub work: Option<String>,
    /// Set from the fifth like request in a day.
    pub wrong_template: Option<WrongTemplate>,
}

/// What a run was seen to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    /// The program and its arguments. Empty for a request opened ahead of time.
    pub command: Vec<String>,
    /// The first of the effects that escalated, as a report spells them.
    pub effects: Vec<serde_json::Map<String, serde_json::Value>>,
    /// How many escalated in all.
    pub count: usize,
    /// The digest of the staged content, or of all the effects if nothing is staged.
    pub digest: String,
}

/// An agent keeps asking for the same thing, so its permissions do not fit its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WrongTemplate {
    /// Like requests in the last day, with this one.
    pub count: usize,
    /// The change to the policy that would mend it, for a person to make.
    pub policy_diff: String,
}

impl WrongTemplate {
    pub fn headline(&self) -> String {
        format!(
            "wrong template: {} like requests in a day; asking again approves nothing, and `show` has the mend",
            self.count
        )
    }
}

/// An option of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Choice {
    Approve,
    /// Approve, and save the rule to the policy.
    ApproveAlways,
    Deny,
    /// Refuse, and save the rule to the policy.
    DenyAlways,
}

impl Choice {
    pub fn new(approve: bool, always: bool) -> Self {
        match (approve, always) {
            (true, false) => Self::Approve,
            (true, true) => Self::ApproveAlways,
            (false, false) => Self::Deny,
            (false, true) => Self::DenyAlways,
        }
    }

    pub fn approves(self) -> bool {
        matches!(self, Self::Approve | Self::ApproveAlways)
    }

    pub fn is_always(self) -> bool {
        matches!(self, Self::ApproveAlways | Self::DenyAlways)
    }
}

/// What a decider says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub choice: Choice,
    /// Globs of paths to leave out, as typed.
    pub exclusions: Vec<String>,
}

/// The record of an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// The request's id.
    pub request: String,
    pub workspace: String,
    /// Who asked.
    pub agent: String,
    /// The lease that it asked under.
    pub lease: Option<String>,
    /// Exactly as it was put.
    pub question: String,
    pub option: Choice,
    pub by: Principal,
    /// The rule that decided on behalf of `by`, if nobody was asked.
    pub automatic: Option<String>,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub scope: Scope,
    /// Globs of paths left out, absolute.
    pub exclusions: Vec<String>,
    /// The digest of the evidence that was decided on.
    pub digest: String,
    /// It was about a kept stage.
    pub staged: bool,
    /// When the runtime grant that it makes runs out. Null if it makes none.
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
}

/// The published JSON Schema: a request as an agent submits it, or as previewexec records it.
pub fn request_schema() -> schemars::Schema {
    let mut generator = schemars::SchemaGenerator::default();
    let forms = [generator.subschema_for::<Draft>(), generator.subschema_for::<Request>()];
    schemars::json_schema!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A previewexec request",
        "oneOf": forms,
        "$defs": generator.take_definitions(true),
    })
}

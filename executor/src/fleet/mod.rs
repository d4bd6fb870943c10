//! Authority for a fleet of agents: leases, grants, requests, messages and notes, enforced on every call.

#![allow(unused_variables, dead_code, missing_docs)]

use std::time::Duration;

use jiff::Timestamp;
use previewexec_policy::authority::{Answer, Decision, Draft, Lease, Request, Verb};
use previewexec_policy::effect::Effect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Report, Result};

/// The established caller, and its way to the ledger. `Send + Sync`.
#[derive(Debug)]
pub struct Fleet {
    context: Context,
}

/// What a run, or a harness's tool call, needs someone else to decide.
#[derive(Clone, Debug, Default)]
pub struct Escalation<'a> {
    /// The run's id, or a new one. A second request of one run needs a new one.
    pub id: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Every effect that escalated. A protected simple command of a shell line is an `Effect::Exec`.
    pub effects: Vec<&'a Effect>,
    /// Every tool that escalated.
    pub tools: Vec<String>,
    /// The digest of the kept stage, if approving is to apply one.
    pub stage: Option<String>,
}

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It waits.
    Pending,
    /// It was approved.
    Approved,
    /// It was refused.
    Denied,
    /// Its decision was taken back.
    Voided,
    /// Its lease ended, or its stage is gone.
    Withdrawn,
}

/// A request, with what has become of it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Case {
    /// What was asked.
    #[serde(flatten)]
    pub request: Request,
    /// Where it stands.
    pub status: Status,
    /// The latest decision on it.
    pub decision: Option<Decision>,
    /// What else the caller should be told: why it was withdrawn, that the notify command failed.
    pub remarks: Vec<String>,
}

/// The dated record of one call.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// When the call ended.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// How long it took.
    pub milliseconds: u64,
    /// The id of its lease.
    pub lease: Option<String>,
    /// The person who made the call, if one did.
    pub person: Option<String>,
    /// Its report, with only the first hundred effects that changed something, left the machine or were not allowed.
    #[serde(flatten)]
    pub report: Report,
    /// How many such effects are left out.
    pub omitted: usize,
}

/// The terms that an issuer asks for. Whatever is left out comes from the parent, or from the policy.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LeaseTerms {
    /// The agent that is to hold it.
    pub agent: String,
    /// Globs of paths that it may write, in place of those that the policy gives the agent.
    pub write: Vec<String>,
    /// Domains that it may connect to.
    pub domains: Vec<String>,
    /// How long it lasts, such as `30m`.
    pub ttl: Option<String>,
    /// A token budget for it and all beneath it.
    pub tokens: Option<u64>,
    /// The greatest depth of any lease beneath it.
    pub max_depth: Option<u32>,
    /// How many live children it may have.
    pub max_fan_out: Option<u32>,
    /// It may promote notes to the shared namespace.
    pub promote_notes: bool,
    /// It reads untrusted input, so it can neither dispatch nor issue leases.
    pub untrusted_input: bool,
    /// The depth that the issuer believes it has. Recorded, and never used.
    pub depth: Option<u32>,
}

/// A new lease.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Issued {
    /// The secret that stands for it. It is never shown again.
    pub handle: String,
    /// What was stamped.
    pub lease: Lease,
}

/// Whether a person has registered an MCP server's tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Server {
    /// Its name in the harness.
    pub name: String,
    /// The command or URL that it comes from.
    pub origin: String,
    /// The tools that may be called.
    pub tools: Vec<String>,
    /// Who registered it.
    pub created_by: String,
    /// When.
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

impl Fleet {
    /// Establishes `context.caller`. Refuses (121) a lease that is unknown, has ended or belongs to
    /// another workspace. Without a lease or a recent approval, this opens no database.
    pub fn open(context: &Context) -> Result<Self> {
        todo!()
    }

    /// The agent whose permissions apply.
    pub fn agent(&self) -> &str {
        todo!()
    }

    /// The caller's lease.
    pub fn lease(&self) -> Option<&Lease> {
        todo!()
    }

    /// What the caller may do: the policy, its lease chain and its unexpired runtime grants.
    pub fn permissions(&self) -> &previewexec_policy::Permissions {
        todo!()
    }

    /// Refuses (121) once the caller's lease, or one above it, has ended. Free without a lease.
    pub fn require_live(&self) -> Result<()> {
        todo!()
    }

    /// The caller inside this one's sandbox, given what it says of itself. Refuses anything wider.
    pub fn narrow(&self, agent: Option<&str>, handle: Option<&str>) -> Result<crate::Caller> {
        todo!()
    }

    /// Leaves a call's receipt. A later receipt with the same id (a late apply, an undo) supersedes it.
    pub fn record(&self, report: &Report, took: Duration) -> Result<()> {
        todo!()
    }

    /// The newest receipts that the caller may see, newest first.
    pub fn receipts(&self, limit: usize, all_workspaces: bool) -> Result<Vec<Receipt>> {
        todo!()
    }

    /// The latest receipt of a run, by its id or the start of it.
    pub fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        todo!()
    }

    /// Opens a request and routes it. It comes back `Approved` if nobody need be asked: the scope is
    /// pre-approved, or an earlier approval (then the case is that one's) still covers it.
    pub fn escalate(&self, escalation: Escalation) -> Result<Case> {
        todo!()
    }

    /// Opens a request ahead of time.
    pub fn request(&self, draft: Draft) -> Result<Case> {
        todo!()
    }

    /// A request that the caller may see, by its id or the start of it.
    pub fn case(&self, id: &str) -> Result<Option<Case>> {
        todo!()
    }

    /// The waiting requests that the caller may see, oldest first.
    pub fn pending(&self) -> Result<Vec<Case>> {
        todo!()
    }

    /// Refuses unless the caller may give this answer now. Records nothing.
    pub fn may_decide(&self, id: &str, answer: &Answer) -> Result<Case> {
        todo!()
    }

    /// Records a decision, if [`Fleet::may_decide`] agrees; of two racing deciders one wins. Saves the
    /// rule of an `always`. Applying or dropping a stage is the caller's next step.
    pub fn decide(&self, id: &str, answer: &Answer) -> Result<Case> {
        todo!()
    }

    /// Waits until the caller's request is no longer pending, `timeout` passes or `give_up` says so.
    /// A held run that goes on after an approval must learn of it here (a zero timeout will do),
    /// since that uses up an approval of spending.
    pub fn wait(&self, id: &str, timeout: Duration, give_up: impl Fn() -> bool) -> Result<Case> {
        todo!()
    }

    /// Closes a pending request that can no longer be approved, such as one whose stage is gone.
    pub fn withdraw(&self, id: &str, reason: &str) -> Result<()> {
        todo!()
    }

    /// Issues a lease beneath the caller's own, or a root lease if the caller is a person.
    pub fn issue_lease(&self, terms: LeaseTerms) -> Result<Issued> {
        todo!()
    }

    /// Issues a lease to a harness's subagent. The caller needs no lease and no grant, since the person
    /// who installed the hook vouches for it; the subagent still gets no more than the caller has.
    pub fn issue_subagent_lease(&self, terms: LeaseTerms) -> Result<Issued> {
        todo!()
    }

    /// Ends a lease, given its handle or id, and all beneath it. Returns the ids of those that ended.
    pub fn revoke_lease(&self, lease: &str) -> Result<Revoked> {
        todo!()
    }

    /// One lease, by handle or id. `None` is the caller's own.
    pub fn inspect_lease(&self, lease: Option<&str>) -> Result<LeaseView> {
        todo!()
    }

    /// The leases that the caller may see.
    pub fn leases(&self, with_ended: bool) -> Result<Vec<LeaseView>> {
        todo!()
    }

    /// Charges tokens to a lease and to all above it. `None` is the caller's own.
    pub fn charge(&self, lease: Option<&str>, tokens: u64) -> Result<LeaseView> {
        todo!()
    }

    /// The MCP servers that a person has registered in this workspace.
    pub fn servers(&self) -> Result<Vec<Server>> {
        todo!()
    }

    /// Queues a message along a grant.
    pub fn send(&self, to: &str, verb: Verb, text: &str) -> Result<Message> {
        todo!()
    }

    /// The messages that arrived since the last look. `peek` leaves them unread.
    pub fn inbox(&self, peek: bool) -> Result<Inbox> {
        todo!()
    }

    /// Writes a note in the caller's own namespace.
    pub fn write_note(&self, key: &str, text: &str) -> Result<Note> {
        todo!()
    }

    /// One of the caller's own notes, or a shared one.
    pub fn read_note(&self, key: &str, shared: bool) -> Result<Note> {
        todo!()
    }

    /// The caller's own notes, or the shared ones.
    pub fn notes(&self, shared: bool) -> Result<Vec<Note>> {
        todo!()
    }

    /// Copies one of the caller's notes, or one from a lease beneath its own, to the shared namespace.
    pub fn promote_note(&self, key: &str, from_lease: Option<&str>) -> Result<Note> {
        todo!()
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Revoked {}
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LeaseView {}
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Message {}
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Inbox {}
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Note {}

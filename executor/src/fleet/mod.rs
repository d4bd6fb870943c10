//! Authority for a fleet of agents: leases, grants, requests, messages and notes.
//!
//! The rules are in [`previewexec_policy::authority`]. This module feeds them from the ledger and
//! the clock, and appends what they allow.

mod cases;
pub(crate) mod cli;
mod decisions;
mod export;
mod grants;
mod leases;
mod messages;
mod notes;
mod notify;
mod receipts;
mod requests;
mod runtime_grants;
mod usage;
pub(crate) mod watch;

use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use previewexec_policy::authority::{Actor, Graph, Lease, Principal, Refusal};
use previewexec_policy::{MAIN_AGENT, Permissions, Policy, lossless};

pub use cases::{Case, Status};
pub use grants::Server;
pub use leases::{Issued, LeaseTerms, Revoked};
pub use messages::{Dropped, Inbox, Message};
pub use notes::Note;
pub(crate) use receipts::RECEIPT_EFFECTS;
pub use receipts::Receipt;
pub use requests::Escalation;
pub use usage::{LeaseView, Usage};

use crate::ledger::{Ledger, Record, Writer};
use crate::{Caller, Context, Error, Result};

/// The most bytes in a message or a note.
const LONGEST_TEXT: usize = 64 << 10;
/// The most that one inbox, or one namespace of notes, takes in an hour.
const HOURLY_TEXTS: u32 = 1000;

/// The established caller, and its way to the ledger.
#[derive(Debug)]
pub struct Fleet {
    context: Context,
    /// As records spell it.
    workspace: String,
    actor: Actor,
    /// Without runtime grants.
    own: Permissions,
    permissions: Permissions,
    ledger: Ledger,
    /// The approvals of spending that this call has used up.
    redeemed: Mutex<Vec<String>>,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::refused(crate::text::line(refusal.cause)).hint(refusal.hint)
    }
}

impl Fleet {
    /// Establishes `context.caller`. Refuses a lease that is unknown, has ended or belongs to another
    /// workspace. Without a lease, a recent approval or reads to inherit, this opens no database.
    pub fn open(context: &Context) -> Result<Self> {
        let fleet = Self::identify(context)?;
        fleet.require_standing()?;
        Ok(fleet)
    }

    /// Establishes the caller even if its lease has ended, so that the refusal can leave a receipt.
    /// Nothing may be done on its behalf before [`Fleet::require_standing`].
    pub fn identify(context: &Context) -> Result<Self> {
        let ledger = Ledger::new(&context.state);
        let workspace = lossless::encode(context.workspace()).into_owned();
        let actor = match &context.caller {
            Caller::Person { .. } => Actor::named(MAIN_AGENT),
            Caller::Agent { name } => Actor::named(name),
            Caller::Lease { handle } => ledger.read(|view| view.holder_of_handle(handle))?,
        };
        let policy = &context.config.policy;
        let graph = match actor.may_inherit_reads(policy) {
            true => ledger.read(|view| view.graph(policy, &workspace))?,
            false => Graph::default(),
        };
        let own = actor.permissions(policy, &graph).map_err(Refusal::from)?;
        let (context, permissions, redeemed) = (context.clone(), own.clone(), Mutex::default());
        let mut fleet = Self { context, workspace, actor, own, permissions, ledger, redeemed };
        if fleet.may_have_grants() {
            let grants = fleet.ledger.read(|view| fleet.grants_in_force(view))?;
            fleet.permissions = fleet.permissions_with(&grants)?;
        }
        Ok(fleet)
    }

    /// Refuses a lease that had ended when the caller was established, or belongs elsewhere.
    pub fn require_standing(&self) -> Result<()> {
        let Some(lease) = self.lease() else { return Ok(()) };
        self.actor.chain.require_live(Timestamp::now())?;
        if lease.workspace != self.workspace {
            let home = crate::text::word(&lease.workspace);
            return Err(Error::refused(format!("lease {} belongs to the workspace {home}", lease.id))
                .hint(format!("call from there, or add --workspace {home}")));
        }
        if self.actor.chain.leases().any(|lease| lease.along_grant) {
            self.actor.chain.require_grants(&self.ledger.read(|view| self.graph(view))?)?;
        }
        Ok(())
    }

    /// The agent whose permissions apply.
    pub fn agent(&self) -> &str {
        &self.actor.agent
    }

    /// The caller's lease.
    pub fn lease(&self) -> Option<&Lease> {
        self.actor.chain.own()
    }

    /// What the caller may do: the policy, its lease chain and its unexpired runtime grants.
    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    /// Refuses once the caller's lease, or one above it, has ended. Free without a lease.
    pub fn require_live(&self) -> Result<()> {
        self.lease().map_or(Ok(()), |_| self.ledger.read(|view| self.live_actor(view)).map(drop))
    }

    /// The caller inside this one's sandbox, given what it says of itself. Refuses anything wider.
    pub fn narrow(&self, agent: Option<&str>, handle: Option<&str>) -> Result<Caller> {
        let wider = |what: String| {
            Error::refused(format!("this sandbox is agent \"{}\"'s, and cannot act {what}", self.agent()))
                .hint("leave out --agent and --lease, or give a lease beneath the sandbox's own")
        };
        let (name, caller) = match (handle.map(str::trim), &self.context.caller) {
            (Some(handle), _) => {
                let holder = self.ledger.read(|view| view.holder_of_handle(handle))?;
                let is_own =
                    |actor: Actor| actor.agent == self.agent() && actor.lease_id() == self.actor.lease_id();
                if !std::iter::successors(Some(holder.clone()), Actor::issuer).any(is_own) {
                    return Err(wider("under a lease that is not beneath it".to_owned()));
                }
                (holder.agent, Caller::Lease { handle: handle.to_owned() })
            }
            (None, leased @ Caller::Lease { .. }) => (self.agent().to_owned(), leased.clone()),
            (None, _) => (self.agent().to_owned(), Caller::Agent { name: self.agent().to_owned() }),
        };
        match agent {
            Some(other) if other != name => Err(wider(format!("as agent {}", crate::text::word(other)))),
            _ => Ok(caller),
        }
    }

    fn policy(&self) -> &Policy {
        &self.context.config.policy
    }

    fn person(&self) -> Option<&str> {
        match &self.context.caller {
            Caller::Person { name } => Some(name),
            _ => None,
        }
    }

    fn principal(&self) -> Principal {
        self.person()
            .map_or_else(|| Principal::Agent(self.agent().into()), |name| Principal::Person(name.into()))
    }

    /// A caller that names nobody, outside any sandbox, could read the state directory itself.
    fn sees_all(&self) -> bool {
        self.context.inside.is_none() && self.lease().is_none() && self.agent() == MAIN_AGENT
    }

    /// An agent sees what is its own, and what lies beneath it.
    fn sees(&self, workspace: &str, other: &Actor, graph: &Graph) -> bool {
        self.sees_all() || (workspace == self.workspace && self.actor.oversees(other, graph))
    }
}

/// A ledger key or topic of several parts. Only the first, a workspace, can hold a newline.
fn compound(parts: &[&str]) -> String {
    parts.join("\n")
}

fn bad_value(bad: previewexec_policy::BadValue) -> Error {
    Error::new(bad.to_string())
}

/// The ledger forgets nothing, so an agent in a loop must not be able to fill the disk through it.
fn append_text<R: Record>(writer: &Writer, record: &R) -> Result<()> {
    if writer.count::<R>(&record.topic(), Timestamp::now() - SignedDuration::from_hours(1))? >= HOURLY_TEXTS {
        return Err(Error::new(format!(
            "that would pass the limit of {HOURLY_TEXTS} {}s an hour in one place",
            R::KIND
        ))
        .hint("write fewer and longer ones, or wait"));
    }
    writer.append(record)
}

fn check_length(what: &str, text: &str) -> Result<()> {
    if text.len() > LONGEST_TEXT {
        return Err(Error::new(format!(
            "the {what} has {} bytes, and the limit is {LONGEST_TEXT}",
            text.len()
        ))
        .hint("put the bulk in a file, and give its path"));
    }
    Ok(())
}

//! Issuing, revoking and charging leases.

use jiff::Timestamp;
use previewexec_policy::authority::{Actor, Chain, Held, Issuer, Lease, Principal, Scope, Terms};
use previewexec_policy::units::parse_duration;
use rustix::rand::{GetRandomFlags, getrandom};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Dropped, Fleet, LeaseView, bad_value};
use crate::error::OrCannot;
use crate::ledger::{HANDLE_PREFIX, Record, Select, View, Writer};
use crate::{Error, Result, text};

/// A lease's id is this many digits of its handle's hash.
const ID_DIGITS: usize = 12;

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

/// What a revocation reached.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Revoked {
    /// The ids of the leases that it ended. Their running commands end within a second.
    pub leases: Vec<String>,
    /// The queued messages that it dropped.
    pub dropped: Vec<Dropped>,
}

#[derive(Serialize, Deserialize)]
struct Stamped {
    handle_hash: String,
    lease: Lease,
}

#[derive(Serialize, Deserialize)]
struct Revocation {
    lease: String,
    by: Principal,
}

/// A charge leaves one of these for the lease, and one for each lease above it.
#[derive(Serialize, Deserialize)]
struct Charge {
    lease: String,
    by: Principal,
    tokens: u64,
    total: u64,
}

impl Record for Stamped {
    const KIND: &'static str = "lease";

    fn key(&self) -> String {
        self.lease.id.clone()
    }

    fn topic(&self) -> String {
        self.lease.workspace.clone()
    }
}

impl Record for Revocation {
    const KIND: &'static str = "revocation";

    fn key(&self) -> String {
        self.lease.clone()
    }
}

impl Record for Charge {
    const KIND: &'static str = "charge";

    fn key(&self) -> String {
        self.lease.clone()
    }
}

fn hash(handle: &str) -> String {
    blake3::hash(handle.as_bytes()).to_string()
}

impl View<'_> {
    /// Whoever a record names, as things stand now.
    pub(super) fn actor(&self, agent: &str, lease: Option<&str>) -> Result<Actor> {
        let (mut chain, mut next) = (Vec::new(), lease.map(str::to_owned));
        while let Some(id) = next {
            let lease = self.get::<Stamped>(&id)?.ok_or_else(|| no_lease(&id))?.lease;
            let revoked = self.get::<Revocation>(&id)?.is_some();
            let tokens = self.get::<Charge>(&id)?.map_or(0, |charge| charge.total);
            next = lease.parent.clone();
            chain.push(Held { lease, revoked, tokens });
        }
        Ok(Actor { agent: agent.to_owned(), chain: Chain(chain) })
    }

    fn holder(&self, lease: &Lease) -> Result<Actor> {
        self.actor(&lease.agent, Some(&lease.id))
    }

    pub(super) fn holder_of_handle(&self, handle: &str) -> Result<Actor> {
        let hash = hash(handle);
        match self.get::<Stamped>(&hash[..ID_DIGITS])? {
            Some(stamped) if stamped.handle_hash == hash => self.holder(&stamped.lease),
            _ => Err(Error::refused("that is not the handle of any lease")
                .hint(format!("give all that `lease issue` printed, from {HANDLE_PREFIX} on"))),
        }
    }

    /// The holders of a workspace's leases, oldest first.
    pub(super) fn holders(&self, workspace: &str, with_ended: bool) -> Result<Vec<Actor>> {
        let now = Timestamp::now();
        let stamped = self.list::<Stamped>(Select::topic(workspace))?;
        let current = stamped.iter().filter(|stamped| with_ended || now < stamped.lease.expires_at);
        let mut holders = current.map(|stamped| self.holder(&stamped.lease)).collect::<Result<Vec<_>>>()?;
        holders.retain(|holder| with_ended || holder.chain.ended(now).is_none());
        Ok(holders)
    }
}

fn no_lease(id: &str) -> Error {
    Error::new(format!("there is no lease {}", text::clip(text::word(id), 20)))
        .hint("give a handle, or an id from `previewexec lease list`")
}

impl Fleet {
    /// Issues a lease beneath the caller's own, or a root lease if the caller is a person.
    pub fn issue_lease(&self, terms: LeaseTerms) -> Result<Issued> {
        self.issue(terms, false)
    }

    /// Issues a lease to a harness's subagent. The caller needs no lease and no grant, since the person
    /// who installed the hook vouches for it; the subagent still gets no more than the caller has.
    pub fn issue_subagent_lease(&self, terms: LeaseTerms) -> Result<Issued> {
        self.issue(terms, true)
    }

    fn issue(&self, asked: LeaseTerms, by_harness: bool) -> Result<Issued> {
        let scope = Scope { write: asked.write, domains: asked.domains, ..Scope::default() };
        let terms = Terms {
            agent: asked.agent,
            scope: scope.absolute(self.policy().places()).map_err(bad_value)?,
            ttl: asked.ttl.as_deref().map(parse_duration).transpose().map_err(bad_value)?,
            tokens: asked.tokens,
            max_depth: asked.max_depth,
            max_fan_out: asked.max_fan_out,
            promotes_notes: asked.promote_notes,
            untrusted_input: asked.untrusted_input,
            claimed_depth: asked.depth,
        };
        let mut secret = [0; 16];
        getrandom(&mut secret, GetRandomFlags::empty()).or_cannot(|| "make a handle")?;
        let handle = format!("{HANDLE_PREFIX}{:032x}", u128::from_le_bytes(secret));
        let handle_hash = hash(&handle);
        let lease = self.ledger.write(|writer| {
            let actor = self.live_actor(writer)?;
            let issuer = match self.person() {
                _ if by_harness => Issuer::Harness(&actor),
                Some(name) => Issuer::Person(name),
                None => Issuer::Agent(&actor),
            };
            let holders = writer.holders(&self.workspace, false)?;
            let live: Vec<Lease> = holders.iter().filter_map(|holder| holder.chain.own().cloned()).collect();
            let id = handle_hash[..ID_DIGITS].to_owned();
            let lease =
                terms.stamp(id, issuer, self.policy(), &self.graph(writer)?, &live, Timestamp::now())?;
            writer.append(&Stamped { handle_hash, lease: lease.clone() })?;
            Ok(lease)
        })?;
        Ok(Issued { handle, lease })
    }

    /// Ends a lease, given its handle or id, and all beneath it.
    pub fn revoke_lease(&self, lease: &str) -> Result<Revoked> {
        self.ledger.write(|writer| {
            let (_, lease) = self.named_lease(writer, Some(lease))?;
            let leases = self.revoke_where(writer, &lease.workspace, |other| other.id == lease.id)?;
            // One that has ended by itself is marked too, so that its queued messages go.
            if leases.is_empty() {
                writer.append(&Revocation { lease: lease.id, by: self.principal() })?;
            }
            Ok(Revoked { leases, dropped: self.drop_undeliverable(writer, None)? })
        })
    }

    /// Revokes the live leases that `is_meant` picks. Returns their ids and those of all beneath them.
    pub(super) fn revoke_where(
        &self,
        writer: &Writer,
        workspace: &str,
        is_meant: impl Fn(&Lease) -> bool,
    ) -> Result<Vec<String>> {
        let holders = writer.holders(workspace, false)?;
        let reached = holders.iter().filter(|holder| holder.chain.leases().any(&is_meant));
        let ids: Vec<String> = reached.filter_map(Actor::lease_id).map(str::to_owned).collect();
        ids.iter()
            .try_for_each(|id| writer.append(&Revocation { lease: id.clone(), by: self.principal() }))?;
        Ok(ids)
    }

    /// Charges tokens to a lease and to all above it, even past their budgets. `None` is the caller's own.
    pub fn charge(&self, lease: Option<&str>, tokens: u64) -> Result<LeaseView> {
        self.ledger.write(|writer| {
            let (holder, lease) = self.named_lease(writer, lease)?;
            for held in &holder.chain.0 {
                let (lease, total) = (held.lease.id.clone(), held.tokens.saturating_add(tokens));
                writer.append(&Charge { lease, by: self.principal(), tokens, total })?;
            }
            let others = writer.holders(&lease.workspace, false)?;
            self.view_of(&writer.holder(&lease)?, &others, &self.graph(writer)?)
        })
    }

    /// The caller as things stand now. Refuses if its lease has ended.
    pub(super) fn live_actor(&self, view: &View) -> Result<Actor> {
        let actor = view.actor(self.agent(), self.actor.lease_id())?;
        actor.chain.require_live(Timestamp::now())?;
        Ok(actor)
    }

    /// The lease that a handle or an id names, with its holder. `None` is the caller's own.
    pub(super) fn find_lease(&self, view: &View, name: Option<&str>) -> Result<(Actor, Lease)> {
        let name = name.map(str::trim).or(self.actor.lease_id()).ok_or_else(|| {
            Error::new("no lease is named, and the caller holds none").hint("give a handle or an id")
        })?;
        let holder = match name.starts_with(HANDLE_PREFIX) {
            true => view.holder_of_handle(name)?,
            false => view.holder(&view.find::<Stamped>(name)?.ok_or_else(|| no_lease(name))?.lease)?,
        };
        let lease = holder.chain.own().ok_or_else(|| no_lease(name))?.clone();
        Ok((holder, lease))
    }

    /// The same, for acting on it. An id is public, so it serves only a caller that oversees the lease.
    /// Inside a sandbox or under a lease, so does a handle.
    pub(super) fn named_lease(&self, view: &View, name: Option<&str>) -> Result<(Actor, Lease)> {
        let (holder, lease) = self.find_lease(view, name)?;
        let is_handle = name.is_some_and(|name| name.trim().starts_with(HANDLE_PREFIX));
        let is_above = match self.actor.lease_id() {
            Some(own) => holder.chain.contains(own),
            None => lease.workspace == self.workspace && self.actor.oversees(&holder, &self.graph(view)?),
        };
        let is_unconfined = self.context.inside.is_none() && self.lease().is_none();
        if !(is_above || self.person().is_some() || (is_handle && is_unconfined)) {
            return Err(Error::refused(format!(
                "lease {} is not beneath agent \"{}\"",
                lease.id,
                self.agent()
            ))
            .hint("that is for its issuer, or for a person"));
        }
        Ok((holder, lease))
    }
}

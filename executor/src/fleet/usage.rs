//! A lease as `lease inspect` shows it: each cap, used against allowed.

use jiff::Timestamp;
use previewexec_policy::authority::{Actor, Ended, Graph, Principal, Scope};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Fleet, bad_value};
use crate::{Error, Result};

/// How much of a cap is used.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Usage {
    /// So far.
    pub used: u64,
    /// Null if there is no cap.
    pub allowed: Option<u64>,
}

/// A lease, and what has become of it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LeaseView {
    /// A public name, which confers nothing.
    pub id: String,
    /// Who holds it.
    pub agent: String,
    /// Who issued it.
    pub issuer: Principal,
    /// The id of the lease that it lies beneath.
    pub parent: Option<String>,
    /// Where it is good.
    pub workspace: String,
    /// Why it, or one above it, has ended. Null while it is live.
    pub ended: Option<Ended>,
    /// A root lease has depth 0.
    pub depth: Usage,
    /// Its live children.
    pub fan_out: Usage,
    /// Charged to it and to all beneath it. The allowance also counts what is left above it.
    pub tokens: Usage,
    /// Seconds since it was issued.
    pub wall_clock: Usage,
    /// What it was given by name. Without write scopes, it has those that the policy gives its agent.
    pub scope: Scope,
    /// Every rule of the lease or the policy that gives it something. Its parent's still bound them.
    pub capabilities: Vec<String>,
    /// It may promote notes to the shared namespace.
    pub promote_notes: bool,
    /// It reads untrusted input, so it can neither dispatch nor issue leases.
    pub untrusted_input: bool,
    /// When it was issued.
    #[schemars(with = "String")]
    pub issued_at: Timestamp,
    /// When it runs out.
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

impl Fleet {
    /// One lease, by handle or id. `None` is the caller's own.
    pub fn inspect_lease(&self, name: Option<&str>) -> Result<LeaseView> {
        self.ledger.read(|view| {
            let (holder, lease) =
                if self.sees_all() { self.find_lease(view, name) } else { self.named_lease(view, name) }?;
            self.view_of(&holder, &view.holders(&lease.workspace, false)?, &self.graph(view)?)
        })
    }

    /// The workspace's leases that the caller may see, each after its parent.
    pub fn leases(&self, with_ended: bool) -> Result<Vec<LeaseView>> {
        let (holders, graph) =
            self.ledger.read(|view| Ok((view.holders(&self.workspace, with_ended)?, self.graph(view)?)))?;
        let mut seen: Vec<_> =
            holders.iter().filter(|holder| self.sees(&self.workspace, holder, &graph)).collect();
        seen.sort_by_cached_key(|holder| {
            holder.chain.leases().rev().map(|lease| lease.issued_at).collect::<Vec<_>>()
        });
        seen.into_iter().map(|holder| self.view_of(holder, &holders, &graph)).collect()
    }

    pub(super) fn view_of(&self, holder: &Actor, others: &[Actor], graph: &Graph) -> Result<LeaseView> {
        let now = Timestamp::now();
        let held = holder.chain.0.first().ok_or_else(|| Error::new("the agent holds no lease"))?;
        let lease = held.lease.clone();
        let is_live_child = |other: &&Actor| {
            other.chain.own().is_some_and(|own| own.parent.as_ref() == Some(&lease.id))
                && other.chain.ended(now).is_none()
        };
        let ceilings = holder.chain.0.iter().filter_map(|above| {
            let spent_elsewhere = above.tokens.saturating_sub(held.tokens);
            Some(above.lease.caps.tokens?.saturating_sub(spent_elsewhere))
        });
        let seconds_until =
            |end: Timestamp| end.duration_since(lease.issued_at).as_secs().max(0).unsigned_abs();
        let usage = |used: u64, allowed: u64| Usage { used, allowed: Some(allowed) };
        Ok(LeaseView {
            ended: holder.chain.ended(now).map(|(_, ended)| ended),
            depth: usage(lease.depth.into(), lease.caps.depth.into()),
            fan_out: usage(others.iter().filter(is_live_child).count() as u64, lease.caps.fan_out.into()),
            tokens: Usage { used: held.tokens, allowed: ceilings.min() },
            wall_clock: usage(seconds_until(now.min(lease.expires_at)), seconds_until(lease.expires_at)),
            promote_notes: holder.may_promote_notes(self.policy()),
            untrusted_input: holder.reads_untrusted_input(graph),
            id: lease.id,
            agent: lease.agent,
            issuer: lease.issuer,
            parent: lease.parent,
            workspace: lease.workspace,
            scope: lease.scope,
            capabilities: holder.capabilities(self.policy(), graph).map_err(bad_value)?,
            issued_at: lease.issued_at,
            expires_at: lease.expires_at,
        })
    }
}

//! Stamping a new lease.

use std::time::Duration;

use jiff::Timestamp;

use super::need::probe;
use super::{Actor, Caps, Graph, Lease, Principal, Refusal, Scope, Verb, check_agent_name};
use crate::{Ground, MAIN_AGENT, Policy};

const NEW_LEASE: &str = "passing a cap takes a new root lease, which only a person can issue";

/// Who issues a lease.
#[derive(Clone, Copy, Debug)]
pub enum Issuer<'a> {
    /// A person issues a root lease.
    Person(&'a str),
    /// An agent issues beneath its own lease.
    Agent(&'a Actor),
    /// A harness's hook, which a person installed, issues to a subagent of this agent.
    Harness(&'a Actor),
}

/// What an issuer asks for. Whatever is left out comes from the parent, or from the policy.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub agent: String,
    /// Write scopes and domains.
    pub scope: Scope,
    pub ttl: Option<Duration>,
    pub tokens: Option<u64>,
    pub max_depth: Option<u32>,
    pub max_fan_out: Option<u32>,
    pub promotes_notes: bool,
    pub untrusted_input: bool,
    pub claimed_depth: Option<u32>,
}

impl Terms {
    /// Stamps the lease, or refuses it. `live` holds the workspace's live leases.
    pub fn stamp(
        self,
        id: String,
        issuer: Issuer,
        policy: &Policy,
        graph: &Graph,
        live: &[Lease],
        now: Timestamp,
    ) -> Result<Lease, Refusal> {
        check_agent_name(&self.agent)?;
        let scope = self.scope.absolute(policy.places())?;
        refuse_protected(&scope, &self.agent, policy)?;
        let (principal, actor) = match issuer {
            Issuer::Person(name) => (Principal::Person(name.to_owned()), None),
            Issuer::Agent(actor) | Issuer::Harness(actor) => {
                (Principal::Agent(actor.agent.clone()), Some(actor))
            }
        };
        if let Some(actor) = actor {
            actor.chain.require_live(now)?;
        }
        let along_grant = match issuer {
            Issuer::Agent(actor) => self.check_delegation(actor, &scope, policy, graph, live)?,
            _ => false,
        };

        let parent = actor.and_then(|actor| actor.chain.own());
        let inherited = parent.map_or_else(|| policy.fleet().caps(), |parent| parent.caps);
        let caps = Caps {
            depth: self.max_depth.unwrap_or(inherited.depth),
            fan_out: self.max_fan_out.unwrap_or(inherited.fan_out),
            tokens: self.tokens.or(inherited.tokens),
        };
        if let Some(parent) = parent {
            check_caps(parent, caps, live)?;
        }
        let after = |ttl| now.saturating_add(ttl).unwrap_or(Timestamp::MAX);
        let expires_at = match parent {
            Some(parent) => self.ttl.map_or(parent.expires_at, after).min(parent.expires_at),
            None => after(self.ttl.unwrap_or_else(|| policy.fleet().lease_ttl())),
        };
        Ok(Lease {
            id,
            agent: self.agent,
            workspace: crate::lossless::encode(&policy.places().workspace).into_owned(),
            issuer: principal,
            parent: parent.map(|parent| parent.id.clone()),
            depth: parent.map_or(u32::from(actor.is_some()), |parent| parent.depth + 1),
            claimed_depth: self.claimed_depth,
            caps,
            scope,
            promotes_notes: self.promotes_notes,
            untrusted_input: self.untrusted_input,
            along_grant,
            issued_at: now,
            expires_at,
        })
    }

    /// Whether `issuer` may delegate on these terms, and if so, whether it does so along a grant.
    fn check_delegation(
        &self,
        issuer: &Actor,
        scope: &Scope,
        policy: &Policy,
        graph: &Graph,
        live: &[Lease],
    ) -> Result<bool, Refusal> {
        let name = &issuer.agent;
        if issuer.lease_id().is_none() {
            return Err(Refusal::new(
                format!("agent \"{name}\" holds no lease, and only a person may issue a root lease"),
                "call with --lease to issue one beneath your own",
            ));
        }
        issuer.require_trusted_input(graph)?;
        if self.promotes_notes && !issuer.may_promote_notes(policy) {
            let cause = format!("agent \"{name}\" may not promote notes, so it cannot pass that on");
            return Err(Refusal::new(cause, "leave out --promote-notes"));
        }
        let own = issuer.permissions(policy, graph)?;
        if let Some(rule) = scope.shortened(policy.places()).rules().iter().find(|rule| !own.covers(rule)) {
            return Err(Refusal::new(
                format!("{rule} does not lie within what agent \"{name}\" has itself"),
                "name a part of your own scope; `previewexec lease inspect` shows it",
            ));
        }

        // A name carries grants and an inbox, so one that is in use is not there for the taking.
        let is_in_use = self.agent == MAIN_AGENT
            || policy.agents().any(|(agent, _)| agent == self.agent)
            || graph.mentions(&self.agent)
            || live
                .iter()
                .any(|lease| lease.agent == self.agent && lease.issuer != Principal::Agent(name.clone()));
        let needs_grant = is_in_use && self.agent != *name;
        if needs_grant {
            graph.require(name, &self.agent, Verb::Dispatch)?;
        }
        Ok(needs_grant)
    }
}

fn check_caps(parent: &Lease, asked: Caps, live: &[Lease]) -> Result<(), Refusal> {
    let Lease { id, caps, depth, .. } = parent;
    let children = live.iter().filter(|lease| lease.parent.as_ref() == Some(id)).count();
    let cause = if *depth >= caps.depth {
        format!("lease {id} is at depth {depth}, and its depth cap is {}", caps.depth)
    } else if children >= caps.fan_out as usize {
        format!("lease {id} has {children} live children, and its fan-out cap is {}", caps.fan_out)
    } else if asked.depth > caps.depth {
        format!("lease {id} has a depth cap of {}, which a child's cannot exceed", caps.depth)
    } else if asked.fan_out > caps.fan_out {
        format!("lease {id} has a fan-out cap of {}, which a child's cannot exceed", caps.fan_out)
    } else if let Some(budget) = caps.tokens.filter(|&budget| asked.tokens > Some(budget)) {
        format!("lease {id} has a budget of {budget} tokens, which a child's cannot exceed")
    } else {
        return Ok(());
    };
    Err(Refusal::new(cause, NEW_LEASE))
}

/// A lease lifts no protection, so naming a protected path would promise what it cannot keep.
fn refuse_protected(scope: &Scope, agent: &str, policy: &Policy) -> Result<(), Refusal> {
    let delegated = policy.permissions(agent).within(policy.permissions(MAIN_AGENT));
    for rule in scope.rules() {
        if let Some(ruling) = probe(&delegated, &rule).filter(|ruling| ruling.ground >= Ground::Protected) {
            return Err(Refusal::new(
                format!("{rule} cannot be delegated: {}", ruling.rule),
                "leave it out; a protected change goes to a person each time",
            ));
        }
    }
    Ok(())
}

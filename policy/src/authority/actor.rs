//! An agent as it acts: under a chain of leases, or under the policy alone.

use super::{Chain, Graph, Lease, Principal, Scope};
use crate::{BadValue, List, Permissions, Policy};

/// An agent, and the leases that it acts under.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Actor {
    pub agent: String,
    pub chain: Chain,
}

impl Actor {
    pub fn named(agent: impl Into<String>) -> Self {
        Self { agent: agent.into(), chain: Chain::default() }
    }

    /// The holder of the chain's lowest lease. `None` for an empty chain.
    pub fn holding(chain: Chain) -> Option<Self> {
        Some(Self { agent: chain.own()?.agent.clone(), chain })
    }

    pub fn lease_id(&self) -> Option<&str> {
        self.chain.own().map(|lease| lease.id.as_str())
    }

    /// The agent that issued this one's lease.
    pub fn issuer(&self) -> Option<Self> {
        let (own, above) = self.chain.0.split_first()?;
        match &own.lease.issuer {
            Principal::Agent(name) => Some(Self { agent: name.clone(), chain: Chain(above.to_vec()) }),
            Principal::Person(_) => None,
        }
    }

    /// This agent's name, then those of the agents that it has its lease from.
    pub fn lineage(&self) -> impl Iterator<Item = &str> {
        let issuers = self.chain.leases().map(|lease| &lease.issuer).filter(|issuer| !issuer.is_person());
        [self.agent.as_str()].into_iter().chain(issuers.map(Principal::name))
    }

    /// Nearest first: up the leases, then up the grants.
    pub fn ancestors(&self, graph: &Graph) -> Vec<Self> {
        let mut found: Vec<Self> = std::iter::successors(self.issuer(), Self::issuer).collect();
        let top = found.last().unwrap_or(self).agent.clone();
        found.extend(graph.ancestors(&top).into_iter().map(Self::named));
        found
    }

    /// Whether the two are one agent. Holders of different leases are not, whatever their names.
    pub fn stands_for(&self, other: &Self) -> bool {
        self.agent == other.agent && self.lease_id().zip(other.lease_id()).is_none_or(|(a, b)| a == b)
    }

    /// Whether `other` is this agent or lies beneath it.
    pub fn oversees(&self, other: &Self, graph: &Graph) -> bool {
        self.stands_for(other) || other.ancestors(graph).iter().any(|above| self.stands_for(above))
    }

    /// The mark passes down to every lease that it issues.
    pub fn reads_untrusted_input(&self, graph: &Graph) -> bool {
        self.chain.leases().any(|lease| lease.untrusted_input)
            || self.lineage().any(|agent| graph.reads_untrusted_input(agent))
    }

    pub fn may_promote_notes(&self, policy: &Policy) -> bool {
        let own = self.chain.own().is_some_and(|lease| lease.promotes_notes)
            || policy.fleet().promote_notes.contains(&self.agent);
        own && self.issuer().is_none_or(|issuer| issuer.may_promote_notes(policy))
    }

    /// The rules that give it something, in words. Its issuer's permissions still bound each.
    pub fn capabilities(&self, policy: &Policy, graph: &Graph) -> Result<Vec<String>, BadValue> {
        let own = self.permissions(policy, graph)?.own;
        let lists = [List::Write, List::Read, List::Domains, List::Sockets];
        let entries =
            lists.into_iter().flat_map(|list| own.given.list(list).iter().chain(own.declared.list(list)));
        let mut rules: Vec<String> = entries.map(|entry| entry.reason.to_string()).collect();
        rules.dedup();
        Ok(rules)
    }

    /// Whether the graph has any bearing on [`Actor::permissions`].
    pub fn may_inherit_reads(&self, policy: &Policy) -> bool {
        let top = self.lineage().last().unwrap_or(&self.agent);
        policy.parents(top).any(|parent| !policy.permissions(parent).own.declared.list(List::Read).is_empty())
    }

    /// What the policy gives it, with the reads of each `parent` whose two grants are still in force.
    fn inherited(&self, policy: &Policy, graph: &Graph) -> Permissions {
        let (mut own, mut child) = (policy.permissions(&self.agent), self.agent.as_str());
        for parent in policy.parents(&self.agent) {
            if !graph.is_parent(parent, child) {
                break;
            }
            let theirs = policy.permissions(parent);
            (own, child) = (own.with_reads_of(&theirs), parent);
            if theirs.own.confine_reads {
                break;
            }
        }
        own
    }

    /// What it may do by itself, runtime grants aside: never more than its issuer.
    pub fn permissions(&self, policy: &Policy, graph: &Graph) -> Result<Permissions, BadValue> {
        let issuer = self.issuer();
        let mut own = match issuer {
            Some(_) => policy.permissions(&self.agent),
            None => self.inherited(policy, graph),
        };
        let Some(Lease { scope, .. }) = self.chain.own() else { return Ok(own) };
        // An issuer's own name would otherwise hand down its whole write scope unnamed.
        let is_namesake = self.lineage().skip(1).any(|agent| agent == self.agent);
        if !scope.write.is_empty() || is_namesake {
            own = own.with_write_scope(&scope.write)?;
        }
        if !scope.domains.is_empty() {
            own = own.with_rules(&Scope { domains: scope.domains.clone(), ..Scope::default() }.rules())?;
        }
        let Some(issuer) = issuer else { return Ok(own) };
        let ceiling = issuer.permissions(policy, graph)?;
        Ok(own.with_reads_of(&ceiling).within(ceiling))
    }
}

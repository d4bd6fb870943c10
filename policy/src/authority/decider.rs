//! Who may decide a request, and what a decision grants.

use jiff::Timestamp;

use super::escalation::{covers, fixed_part};
use super::operation::{sets_off, triggers};
use super::{Actor, Answer, Decision, Graph, HUMAN, Operation, Principal, Refusal, Request, Scope};
use crate::{BadValue, Permissions, Policy, Rule, lossless};

/// Who wants to decide.
#[derive(Clone, Copy, Debug)]
pub enum Decider<'a> {
    Person(&'a str),
    Agent(&'a Actor),
}

impl Decider<'_> {
    /// The decision that this answer makes on the request of `asker`, if the decider may give it.
    pub fn decide(
        self,
        request: &Request,
        asker: &Actor,
        answer: &Answer,
        policy: &Policy,
        graph: &Graph,
        now: Timestamp,
    ) -> Result<Decision, Refusal> {
        let by = self.authorize(request, asker, policy, graph, now)?;
        // The deciding side checks the scope too.
        request.scope.absolute(policy.places())?;
        if answer.choice.approves() {
            asker.chain.require_live(now)?;
        }
        if answer.choice.is_always() && !by.is_person() {
            return Err(Refusal::new(
                "only a person may edit the policy, as --always does",
                "leave out --always",
            ));
        }
        if !request.options.contains(&answer.choice) {
            let cause = match request.operations.contains(&Operation::Spend) {
                true => "spending is approved one use at a time, never by --always".to_owned(),
                false => format!("no rule in the policy can settle request {} for good", request.id),
            };
            return Err(Refusal::new(cause, "leave out --always"));
        }
        let typed = Scope::writing(&answer.exclusions);
        let decision =
            asker.decision(request, answer.choice, typed.absolute(policy.places())?.write, by, now);
        if answer.choice.is_always() {
            decision.rules_to_save(policy)?;
        }
        Ok(decision)
    }

    /// Whether this request is the decider's to decide.
    pub fn authorize(
        self,
        request: &Request,
        asker: &Actor,
        policy: &Policy,
        graph: &Graph,
        now: Timestamp,
    ) -> Result<Principal, Refusal> {
        let Request { id, approver, .. } = request;
        let leave_it = match approver.as_str() {
            HUMAN => "it waits for a person, who decides at a terminal".to_owned(),
            agent => format!("it waits for agent \"{agent}\""),
        };
        let refuse = |cause: String| Err(Refusal::new(cause, &leave_it));
        let own_work = format!("nobody decides their own request, and {id} is agent \"{}\"'s", asker.agent);
        let actor = match self {
            Self::Person(name) if name == asker.agent => return refuse(own_work),
            Self::Person(name) => return Ok(Principal::Person(name.to_owned())),
            Self::Agent(actor) if actor.derives_from(&asker.agent) => return refuse(own_work),
            Self::Agent(actor) => actor,
        };
        actor.chain.require_live(now)?;
        if request.eligible.is_empty()
            || (policy.fleet().writes_need_person && !request.scope.write.is_empty())
        {
            return refuse(format!("only a person may decide request {id}"));
        }
        let ancestors = asker.ancestors(graph);
        let is_above = request.workspace == lossless::encode(&policy.places().workspace)
            && ancestors.iter().any(|ancestor| actor.stands_for(ancestor));
        if !is_above {
            return refuse(format!("agent \"{}\" is not above agent \"{}\"", actor.agent, asker.agent));
        }
        let own = actor.permissions(policy, graph)?;
        // An eligible ancestor was checked against every effect; its namesake was not.
        let was_checked =
            ancestors.iter().any(|above| above.agent == actor.agent && above.lease_id() == actor.lease_id());
        let is_covered = match request.staged {
            true => request.evidence.is_allowed_by(&own) && (was_checked || covers(&own, &request.scope)),
            false => covers(&own, &request.scope),
        };
        if !request.eligible.contains(&actor.agent) || !is_covered {
            return refuse(format!("the permissions of agent \"{}\" do not cover request {id}", actor.agent));
        }
        Ok(Principal::Agent(actor.agent.clone()))
    }
}

impl Decision {
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| now < end)
    }

    /// Adds this decision's runtime grant, if it is in force. Spending is never part of one.
    pub fn widen(&self, permissions: Permissions, now: Timestamp) -> Result<Permissions, BadValue> {
        if !self.is_in_force(now) {
            return Ok(permissions);
        }
        let mut scope = self.scope.clone();
        if self.staged && !self.option.is_always() {
            scope.write.clear();
        }
        let policy = permissions.policy();
        let spending = triggers(Operation::Spend, policy);
        let mut rules = scope.rules();
        rules.retain(|rule| !sets_off(rule, &spending, policy.places()));
        let reason = format!("request {}, approved by {}", self.request, self.by);
        permissions.with_grant(&rules, &self.exclusions, self.by.is_person(), &reason)
    }

    /// The rules that "always" saves. The policy cannot spell an exception, so none may be needed.
    pub fn rules_to_save(&self, policy: &Policy) -> Result<Vec<Rule>, Refusal> {
        let excluded = Scope::writing(&self.exclusions);
        let mut kept = self.scope.clone();
        kept.write
            .retain(|path| !excluded.contains(&Scope::writing(std::slice::from_ref(path)), policy.places()));
        let overlap = |a: &str, b: &str| {
            let (a, b) = (fixed_part(a), fixed_part(b));
            a.starts_with(&b) || b.starts_with(&a)
        };
        let paths = || kept.write.iter().chain(&kept.read);
        if kept.is_empty() || paths().any(|path| self.exclusions.iter().any(|glob| overlap(path, glob))) {
            return Err(Refusal::new(
                "the rule that --always would save could cover what is excluded",
                "leave out --always, or exclude whole entries of the request by their full paths",
            ));
        }
        Ok(kept.rules())
    }
}

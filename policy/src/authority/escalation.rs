//! Where a request goes, who may decide it, and what a decision grants.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::need::{probe, sets_off, triggers};
use super::{
    Actor, Answer, Choice, Decision, Evidence, GRANT_LIFETIME, Graph, HUMAN, Need, Operation, Principal,
    Refusal, Request, Scope,
};
use crate::{BadValue, Ground, List, Permissions, Policy, Rule, lossless};

/// A new request, and the decision on it if nobody need be asked.
#[derive(Clone, Debug)]
pub struct Routing {
    pub request: Request,
    pub automatic: Option<Decision>,
}

/// Who wants to decide.
#[derive(Clone, Copy, Debug)]
pub enum Decider<'a> {
    Person(&'a str),
    Agent(&'a Actor),
}

impl Actor {
    /// Words a request and addresses it to the first ancestor that covers all of it, else to a person.
    #[expect(clippy::too_many_arguments, reason = "a pure rule is handed all that it depends on")]
    pub fn ask(
        &self,
        id: String,
        need: &Need,
        evidence: Evidence,
        staged: bool,
        policy: &Policy,
        graph: &Graph,
        now: Timestamp,
    ) -> Result<Routing, Refusal> {
        self.chain.require_live(now)?;
        let (mut own, scope) = (self.permissions(policy, graph)?, &need.scope);
        let ancestors = self.ancestors(graph);
        own.is_subordinate |= !ancestors.is_empty();
        let gravest = need.rulings(&own).max_by_key(|ruling| match ruling.ground {
            Ground::Denied => 2,
            Ground::Protected => 1,
            _ => 0,
        });
        if let Some(ruling) = gravest.as_ref().filter(|ruling| ruling.ground == Ground::Denied) {
            return Err(Refusal::new(format!("nobody may approve this: {}", ruling.rule), "do without it"));
        }
        let operations = need.operations(policy);
        let needs_person = gravest.is_some_and(|ruling| ruling.ground == Ground::Protected)
            || !operations.is_empty()
            || (policy.fleet().writes_need_person && !scope.write.is_empty());

        let mut eligible = Vec::new();
        for ancestor in ancestors.iter().filter(|above| !needs_person && !above.derives_from(&self.agent)) {
            let theirs = ancestor.permissions(policy, graph)?;
            // A stage is its effects and no more. Any other approval grants the whole scope.
            let is_covered = need.is_allowed_by(&theirs) && (staged || covers(&theirs, scope));
            if is_covered && !eligible.contains(&ancestor.agent) {
                eligible.push(ancestor.agent.clone());
            }
        }

        let request = Request {
            id,
            opened_at: now,
            workspace: lossless::encode(&policy.places().workspace).into_owned(),
            agent: self.agent.clone(),
            lease: self.lease_id().map(str::to_owned),
            question: format!(
                "May agent \"{}\" {}?",
                self.agent,
                scope.shortened(policy.places()).in_words(3)
            ),
            options: self.options(need, &operations, &own),
            scope: scope.clone(),
            exclusions: need.exclusions.clone(),
            evidence,
            staged,
            operations,
            approver: eligible.first().map_or(HUMAN, String::as_str).to_owned(),
            eligible,
            reason: None,
            work: None,
            wrong_template: None,
        };
        // An agent that could lift `confine_reads` by asking would not be confined.
        let lender = ancestors.first().filter(|_| !own.own.confine_reads);
        let automatic = standing_approval(&request, lender, policy).map(|rule| {
            let by = Principal::Agent(request.approver.clone());
            let decision = self.decision(&request, Choice::Approve, Vec::new(), by, now);
            Decision { automatic: Some(rule), ..decision }
        });
        Ok(Routing { request, automatic })
    }

    /// Whether this is that agent, or has its lease from it.
    fn derives_from(&self, agent: &str) -> bool {
        self.lineage().any(|name| name == agent)
    }

    /// "Always" is offered only where a rule in the policy can say the same, and no more.
    fn options(&self, need: &Need, operations: &[Operation], own: &Permissions) -> Vec<Choice> {
        let policy = own.policy();
        let declared = policy.permissions(&self.agent);
        let can_be_named = match need.subjects.is_empty() {
            true => need.rulings(own).all(|ruling| ruling.ground != Ground::Protected),
            false => need.subjects.iter().all(|subject| {
                crate::check(own, *subject).ground != Ground::Protected
                    || declared.narrowest_rule(*subject).is_some()
            }),
        };
        // Declaring a helper that its issuer merely named would make the name need a grant.
        let is_helper = self.chain.own().is_some_and(|lease| lease.parent.is_some())
            && policy.agents().all(|(agent, _)| agent != self.agent);
        let can_allow = can_be_named && operations.is_empty() && !is_helper && !need.is_widened;

        [
            (Choice::Approve, true),
            (Choice::ApproveAlways, can_allow),
            (Choice::Deny, true),
            (Choice::DenyAlways, !need.is_widened),
        ]
        .into_iter()
        .filter_map(|(choice, is_offered)| is_offered.then_some(choice))
        .collect()
    }

    fn decision(
        &self,
        request: &Request,
        option: Choice,
        more: Vec<String>,
        by: Principal,
        now: Timestamp,
    ) -> Decision {
        // Approving a stage applies those bytes, and lets nothing else be written there.
        let grants_something = !request.staged || request.scope.rules().len() > request.scope.write.len();
        let expires_at = match (option, self.chain.own()) {
            // A saved rule does not reach past a lease's own scope or its issuer's.
            (Choice::ApproveAlways, Some(lease)) => Some(lease.expires_at),
            (Choice::Approve, _) if grants_something => Some(now + GRANT_LIFETIME),
            _ => None,
        };
        Decision {
            request: request.id.clone(),
            workspace: request.workspace.clone(),
            agent: request.agent.clone(),
            lease: request.lease.clone(),
            question: request.question.clone(),
            option,
            by,
            automatic: None,
            at: now,
            scope: request.scope.clone(),
            exclusions: [request.exclusions.clone(), more].concat(),
            digest: request.evidence.digest.clone(),
            staged: request.staged,
            expires_at,
        }
    }
}

fn covers(permissions: &Permissions, scope: &Scope) -> bool {
    let is_own_cache = |rule: &Rule| {
        rule.list == List::Write
            && permissions.policy().is_cache(&fixed_part(&rule.pattern))
            && probe(permissions, rule).is_some_and(|ruling| ruling.is_allowed())
    };
    scope.rules().iter().all(|rule| permissions.covers(rule) || is_own_cache(rule))
}

/// The rule by which the approver has said yes already.
fn standing_approval(request: &Request, parent: Option<&Actor>, policy: &Policy) -> Option<String> {
    let approver = request.eligible.first()?;
    let only_reads = request.scope.rules().len() == request.scope.read.len();
    if only_reads && parent.is_some_and(|parent| parent.agent == *approver) {
        return Some("reads within the parent's scope".to_owned());
    }
    let preapproved = policy.fleet().preapprove.get(approver)?;
    preapproved.contains(&request.scope, policy.places()).then(|| format!("[fleet.preapprove.{approver}]"))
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

/// The directories of a glob before its first wildcard.
fn fixed_part(glob: &str) -> PathBuf {
    let is_fixed = |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(['*', '?', '[', '{']);
    Path::new(glob).iter().take_while(is_fixed).collect()
}

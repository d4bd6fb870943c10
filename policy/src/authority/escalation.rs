//! Where a request goes, and whether anyone need be asked.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::need::probe;
use super::{
    Actor, Choice, Decision, Evidence, GRANT_LIFETIME, Graph, HUMAN, Need, Operation, Principal, Refusal,
    Request, Scope,
};
use crate::{Ground, List, Permissions, Policy, Rule, lossless};

/// A new request, and the decision on it if nobody need be asked.
#[derive(Clone, Debug)]
pub struct Routing {
    pub request: Request,
    pub automatic: Option<Decision>,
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
    pub(super) fn derives_from(&self, agent: &str) -> bool {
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

    pub(super) fn decision(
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

pub(super) fn covers(permissions: &Permissions, scope: &Scope) -> bool {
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

/// The directories of a glob before its first wildcard.
pub(super) fn fixed_part(glob: &str) -> PathBuf {
    let is_fixed = |name: &&std::ffi::OsStr| !name.to_string_lossy().contains(['*', '?', '[', '{']);
    Path::new(glob).iter().take_while(is_fixed).collect()
}

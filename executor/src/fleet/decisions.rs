//! Deciding a request, and taking a decision back.

use jiff::Timestamp;
use previewexec_policy::authority::{Answer, Choice, Decider, Decision, Refusal, Request};
use previewexec_policy::{Permissions, Table};

use super::cases::Voiding;
use super::{Case, Fleet, Status};
use crate::ledger::View;
use crate::{Error, Result, text};

impl Fleet {
    /// Refuses unless the caller may give this answer now. Records nothing.
    pub fn may_decide(&self, id: &str, answer: &Answer) -> Result<Case> {
        self.ledger.read(|view| self.judge(view, id, answer)).map(|(case, _)| case)
    }

    /// Records a decision, if [`Fleet::may_decide`] agrees; of two racing deciders one wins. Saves the
    /// rule of an `always`. Applying or dropping a stage is the caller's next step.
    pub fn decide(&self, id: &str, answer: &Answer) -> Result<Case> {
        self.ledger.write(|writer| {
            let (Case { request, .. }, decision) = self.judge(writer, id, answer)?;
            self.append_decision(writer, &decision)?;
            let mut case = writer.case_of(request)?;
            if answer.choice.is_always() {
                case.remarks.push(self.save_rules(&decision)?);
            }
            Ok(case)
        })
    }

    /// Records that an approval, whose stage has not landed yet, now leaves out `exclusions`.
    pub fn approve_again(&self, id: &str, exclusions: Vec<String>) -> Result<Case> {
        self.ledger.write(|writer| {
            let Case { request, status, .. } = writer.case(id)?;
            if status != Status::Approved {
                return Err(Error::new(format!("request {} was {} meanwhile", request.id, status.name()))
                    .hint("the agent can ask again"));
            }
            let answer = Answer { choice: Choice::Approve, exclusions };
            self.append_decision(writer, &self.decision_on(writer, &request, &answer)?)?;
            writer.case_of(request)
        })
    }

    /// Records a yes that was given at a harness's own prompt. Its one call has run, so it grants nothing.
    pub(crate) fn approve_in_hindsight(&self, id: &str) -> Result<()> {
        self.ledger.write(|writer| {
            let answer = Answer { choice: Choice::Approve, exclusions: Vec::new() };
            let decision = self.decision_on(writer, &writer.case(id)?.request, &answer)?;
            self.append_decision(writer, &Decision { expires_at: None, ..decision })
        })
    }

    /// What the asker may do under the lease that it asked under, without any runtime grant.
    pub fn permissions_of_asker(&self, request: &Request) -> Result<Permissions> {
        self.ledger.read(|view| {
            let asker = view.actor(&request.agent, request.lease.as_deref())?;
            Ok(asker.permissions(self.policy(), &self.graph(view)?).map_err(Refusal::from)?)
        })
    }

    fn decision_on(&self, view: &View, request: &Request, answer: &Answer) -> Result<Decision> {
        let (actor, asker) = (self.live_actor(view)?, view.actor(&request.agent, request.lease.as_deref())?);
        let decider = self.person().map_or(Decider::Agent(&actor), Decider::Person);
        Ok(decider.decide(request, &asker, answer, self.policy(), &self.graph(view)?, Timestamp::now())?)
    }

    fn judge(&self, view: &View, id: &str, answer: &Answer) -> Result<(Case, Decision)> {
        let case = view.case(id)?;
        let request = &case.request;
        if request.workspace != self.workspace && (answer.choice.is_always() || !answer.exclusions.is_empty())
        {
            let home = text::word(&request.workspace);
            return Err(Error::new(format!("request {} belongs to the workspace {home}", request.id))
                .hint(format!("add --workspace {home}")));
        }
        let decision = self.decision_on(view, request, answer)?;
        // A correction may follow a void, unless the stage that it would apply is gone.
        let is_correctable = !(request.staged && answer.choice.approves())
            && (self.person().is_some() || case.decision.as_ref().is_none_or(|last| !last.by.is_person()));
        if case.status == Status::Pending || (case.status == Status::Voided && is_correctable) {
            return Ok((case, decision));
        }
        let by =
            case.decision.as_ref().filter(|_| case.remarks.is_empty()).map(|last| format!("by {}", last.by));
        let detail = by.unwrap_or_else(|| format!("({})", case.remarks.join("; ")));
        Err(Error::new(format!(
            "request {} no longer waits: it was {} {detail}",
            request.id,
            case.status.name()
        ))
        .hint("the agent can ask again; `previewexec ledger void` takes a decision back"))
    }

    fn save_rules(&self, decision: &Decision) -> Result<String> {
        let table = if decision.option.approves() { Table::Agent(&decision.agent) } else { Table::Deny };
        let rules = decision.rules_to_save(self.policy())?;
        let file = self.context.config.save_rules(table, &rules, decision.by.name())?;
        Ok(format!("saved {} to {}", text::count(rules.len(), "rule"), self.context.display(&file)))
    }

    /// Takes a decision back, and with it the runtime grant that it made. For a person, or for an agent
    /// that could have made it. What was applied or saved to the policy stays.
    pub fn void(&self, id: &str, reason: &str) -> Result<Case> {
        super::check_length("reason", reason)?;
        self.ledger.write(|writer| {
            let Case { request, status, decision, .. } = writer.case(id)?;
            let Some(decision) = decision.filter(|_| status != Status::Voided) else {
                return Err(Error::new(format!(
                    "request {} is {}: it has no decision to void",
                    request.id,
                    status.name()
                )));
            };
            if decision.by.is_person() {
                self.context.person("void a person's decision")?;
            }
            let (actor, asker) =
                (self.live_actor(writer)?, writer.actor(&request.agent, request.lease.as_deref())?);
            let (decider, at) =
                (self.person().map_or(Decider::Agent(&actor), Decider::Person), Timestamp::now());
            let by = decider.authorize(&request, &asker, self.policy(), &self.graph(writer)?, at)?;
            let (id, workspace) = (request.id.clone(), request.workspace.clone());
            writer.append(&Voiding { request: id, workspace, by, at, reason: reason.to_owned() })?;
            writer.case_of(request)
        })
    }
}

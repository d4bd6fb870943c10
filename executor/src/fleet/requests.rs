//! Opening a request: from a run's effects, or ahead of time.

use jiff::{SignedDuration, Timestamp};
use previewexec_policy::Table;
use previewexec_policy::authority::{
    Choice, Draft, Evidence, HUMAN, Need, Operation, Request, Routing, Scope, WrongTemplate,
};
use previewexec_policy::effect::Effect;
use serde::{Deserialize, Serialize};

use super::receipts::abridged;
use super::{Case, Fleet, Status};
use crate::config::Amended;
use crate::ledger::{Record, Select, View, Writer};
use crate::state::new_id;
use crate::{Error, Result, text};
use similar::TextDiff;

/// This many like requests within the window mean that the agent's permissions are wrong.
const WRONG_TEMPLATE_AT: usize = 5;
const WRONG_TEMPLATE_WINDOW: SignedDuration = SignedDuration::from_hours(24);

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

#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    /// The same for like requests of one agent.
    likeness: String,
    pub request: Request,
}

impl Record for Opened {
    const KIND: &'static str = "request";

    fn key(&self) -> String {
        self.request.id.clone()
    }

    fn topic(&self) -> String {
        self.likeness.clone()
    }
}

impl View<'_> {
    pub(super) fn lease_of_request(&self, id: &str) -> Result<Option<String>> {
        Ok(self.get::<Opened>(id)?.and_then(|opened| opened.request.lease))
    }
}

impl Fleet {
    /// Opens a request and routes it. It comes back `Approved` if nobody need be asked: the scope is
    /// pre-approved, or an earlier approval (then the case is that one's) still covers it.
    pub fn escalate(&self, escalation: Escalation) -> Result<Case> {
        let (need, routing) = self.route_escalation(&escalation)?;
        let is_spending = routing.request.operations.contains(&Operation::Spend);
        let grants = self.ledger.read(|view| self.grants_in_force(view))?;
        if let Some(latest) = grants.last()
            && need.is_met_by(&self.permissions_with(&grants)?)
        {
            let mut case = self.ledger.read(|view| view.case(&latest.request))?;
            // Every effect is covered, so what that one approval left out has no bearing here.
            case.decision.iter_mut().for_each(|decision| decision.exclusions.clear());
            return Ok(case);
        }
        let case = self.ledger.write(|writer| {
            for grant in if is_spending { self.grants_in_force(writer)? } else { Vec::new() } {
                if grant.scope.contains(&need.scope, self.policy().places())
                    && self.redeem(writer, &grant.request)?
                {
                    return writer.case(&grant.request);
                }
            }
            self.file(writer, routing)
        })?;
        Ok(self.announce(case))
    }

    /// Opens a request that the caller itself is about to put to a person. No earlier approval
    /// answers it, and nobody is notified.
    pub(crate) fn escalate_to_person(&self, escalation: Escalation) -> Result<Case> {
        let (_, Routing { request, .. }) = self.route_escalation(&escalation)?;
        let request = Request { approver: HUMAN.to_owned(), eligible: Vec::new(), ..request };
        self.ledger.write(|writer| self.file(writer, Routing { request, automatic: None }))
    }

    /// Opens a request ahead of time.
    pub fn request(&self, draft: Draft) -> Result<Case> {
        let need = Need::drafted(&draft, &self.own)?;
        let mut routing = self.route(new_id(), &need, Evidence::new(Vec::new(), &[], None), false)?;
        (routing.request.reason, routing.request.work) = (Some(draft.reason), Some(draft.work));
        let case = self.ledger.write(|writer| self.file(writer, routing))?;
        Ok(self.announce(case))
    }

    fn route_escalation<'a>(&self, escalation: &'a Escalation) -> Result<(Need<'a>, Routing)> {
        let Escalation { id, command, effects, tools, stage } = escalation;
        let need = Need::of(effects, tools);
        let evidence = Evidence::new(abridged(command), effects, stage.as_deref());
        let routing = self.route(id.clone(), &need, evidence, stage.is_some())?;
        Ok((need, routing))
    }

    /// Outside any transaction, since checking a million effects takes seconds.
    fn route(&self, id: String, need: &Need, evidence: Evidence, staged: bool) -> Result<Routing> {
        let (actor, graph) = self.ledger.read(|view| Ok((self.live_actor(view)?, self.graph(view)?)))?;
        Ok(actor.ask(id, need, evidence, staged, self.policy(), &graph, Timestamp::now())?)
    }

    fn file(&self, writer: &Writer, Routing { mut request, automatic }: Routing) -> Result<Case> {
        self.live_actor(writer)?;
        let id = request.id.clone();
        if writer.get::<Opened>(&id)?.is_some() {
            return Err(Error::new(format!("request {id} is open already")));
        }
        let template = request.scope.template(self.policy().places());
        let likeness = serde_json::json!([request.workspace, request.agent, template, automatic.is_some()]);
        let likeness = blake3::hash(likeness.to_string().as_bytes()).to_string();
        if automatic.is_none() {
            let since = Some(request.opened_at - WRONG_TEMPLATE_WINDOW);
            let earlier = writer.list::<Opened>(Select { since, ..Select::topic(&likeness) })?;
            if earlier.len() + 1 >= WRONG_TEMPLATE_AT {
                let are_identical = earlier.iter().all(|opened| opened.request.scope == request.scope);
                let policy_diff =
                    self.mending_diff(&request, if are_identical { &request.scope } else { &template });
                request.wrong_template = Some(WrongTemplate { count: earlier.len() + 1, policy_diff });
            }
        }
        writer.append(&Opened { likeness, request })?;
        automatic.iter().try_for_each(|decision| self.append_decision(writer, decision))?;
        writer.case(&id)
    }

    /// A lease has only what it was issued and what its issuers have, so there the rule goes to the
    /// topmost of those, if no ancestor covers the request.
    fn mending_diff(&self, request: &Request, scope: &Scope) -> String {
        let shown = scope.shortened(self.policy().places());
        if !request.options.contains(&Choice::ApproveAlways) && scope.is_protected(&self.permissions) {
            return format!("# Take out the rule that protects this: {}.\n", text::line(shown.in_words(10)));
        }
        let writes = shown.write.iter().map(|glob| format!(" --write {}", text::word(glob)));
        let flags: String = writes
            .chain(shown.domains.iter().map(|host| format!(" --domain {}", text::word(host))))
            .collect();
        let advice =
            self.lease().filter(|_| !flags.is_empty()).map(|_| format!("# Add to `lease issue`:{flags}\n"));
        let topmost = self.actor.lineage().last().filter(|_| advice.is_none() || request.eligible.is_empty());
        let amended = topmost
            .and_then(|agent| self.context.config.amended(Table::Agent(agent), &scope.rules(), "").ok());
        let diff = amended.map(|Amended { path, old, new }| {
            let name = self.context.display(&path);
            TextDiff::from_lines(&old, &new).unified_diff().header(&name, &name).to_string()
        });
        advice.into_iter().chain(diff).collect()
    }

    fn announce(&self, mut case: Case) -> Case {
        if case.status == Status::Pending {
            case.remarks.extend(self.notify(&case.request).err().map(|error| error.to_string()));
        }
        case
    }
}

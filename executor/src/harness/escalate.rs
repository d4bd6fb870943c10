//! Takes what is not allowed to whoever decides it: the person at the harness's prompt, or a request.

use previewexec_policy::authority::{HUMAN, Request};
use previewexec_policy::effect::Effect;
use previewexec_policy::{Decision, MAIN_AGENT, Ruling};
use serde_json::Value;

use super::decide::Hearing;
use super::event::{Answer, Input};
use super::{prompted, shell};
use crate::context::LEASE_VARIABLE;
use crate::error::OrCannot;
use crate::fleet::{Case, Escalation, Fleet, Status};
use crate::pipeline::listing::{self, Listing};
use crate::{Result, report, requests, state, text};

/// With a request's id, the line by which a model has the harness put that request to the person.
pub const ASK: &str = "previewexec ask ";

/// What a model should do about a request that waits.
pub fn next_step(request: &Request, can_ask: bool) -> String {
    let Request { id, approver, .. } = request;
    let then =
        if request.staged { "Its changes then land; do not run it again" } else { "Then repeat the call" };
    match approver.as_str() {
        HUMAN if can_ask => {
            format!(
                "If this is needed, put it to the user by running only this line: {ASK}{id}\n  Wait for a yes. {then}."
            )
        }
        HUMAN => format!(
            "If this is needed, tell the user that request {id} waits for them, and wait for a yes. {then}."
        ),
        _ => format!(
            "If this is needed, report request {id} to agent \"{approver}\", which decides it. {then}."
        ),
    }
}

impl Hearing<'_> {
    /// The harness runs the new command only if the person says yes to its prompt.
    pub(super) fn put_to_person(&self, id: &str) -> Result<Answer> {
        let Some(Case { request, .. }) = self.fleet.case(id)?.filter(|case| case.status == Status::Pending)
        else {
            let id = text::word(id);
            return Ok(Answer::Deny(format!(
                "previewexec: no request {id} waits; `previewexec pending` lists those that do"
            )));
        };
        if self.event.in_mode("plan") {
            return Ok(Answer::Deny("previewexec: nothing is applied in plan mode".to_owned()));
        }
        let Request { id, agent, .. } = &request;
        let by = prompted::person(self.adapter, &self.context);
        let mut words = self
            .context
            .var(LEASE_VARIABLE)
            .map_or(Vec::new(), |_| vec!["/usr/bin/env", "-u", LEASE_VARIABLE]);
        words.extend([&self.pins.binary, "approve", id, "--by", &by]);
        words.extend(self.pins.places.iter().map(String::as_str));

        // None of the model's own arguments stays, as any might change the prompt.
        let mut changes = self.event.input_with(Input::new());
        changes.values_mut().for_each(|value| *value = Value::Null);
        changes.insert("command".to_owned(), shell::join(&words).into());
        changes.insert("description".to_owned(), format!("Approve previewexec request {id}").into());

        // A prompt shows only its first lines, so what is not allowed comes first.
        let details = match requests::show(&self.context, Some(id))?.report {
            Some(report) => {
                let command = listing::command(&report.command);
                format!(
                    "{}  from: {command}",
                    Listing::of(report.effects).render(self.context.config.places())
                )
            }
            None => format!("  {}", text::line(&request.question)),
        };
        let count = text::count(request.evidence.count.max(1), "thing");
        let heading =
            format!("agent \"{agent}\" needs your approval for {count} (previewexec show {id} --diff)");
        Ok(Answer::Ask(format!("previewexec: {heading}\n{details}"), changes))
    }

    /// Answers a call that may not go ahead unless someone approves.
    pub(super) fn escalate(&self, judged: &[(Effect, Ruling)], changes: Input) -> Result<Answer> {
        let (tool, agent, of_tool) = (self.names[0], self.fleet.agent(), self.tool_ruling());
        let heading = match of_tool.decision {
            Decision::Escalate => format!("agent \"{agent}\" needs approval to use {tool}: {}", of_tool.rule),
            _ => format!("this is outside what agent \"{agent}\" may do without approval"),
        };
        let explanation = format!("previewexec: {}{}", text::line(heading), self.listing(judged));
        let can_ask = self.adapter.can_ask() && !self.event.in_mode("dontAsk");
        let asks_now = can_ask && self.adapter.keeps_question(self.event);
        let id = state::new_id();
        // Nobody stands between the main agent and the person.
        let is_direct = asks_now && agent == MAIN_AGENT && self.fleet.lease().is_none();
        let Case { request, status, .. } = self.open_request(&id, judged, is_direct)?;
        if status == Status::Approved {
            return self.let_through(judged).map(|()| Answer::Allow(changes));
        }
        let waits = report::Request { id: request.id.clone(), approver: request.approver.clone() };
        self.record(id, Decision::Escalate, judged, Some(waits))?;
        if !asks_now || request.approver != HUMAN {
            let next_step = next_step(&request, can_ask);
            return Ok(Answer::Deny(format!("{explanation}\n  Nothing was done. {next_step}")));
        }

        // Nothing reports a no, so the request must not be left to wait.
        self.fleet.withdraw(&request.id, "it was put to the person at the harness's own prompt")?;
        self.note(&changes).write(&self.context, &request.id)?;
        let flag = request.wrong_template.map_or(String::new(), |flag| {
            format!("\n  {} (previewexec show {})", flag.headline(), request.id)
        });
        Ok(Answer::Ask(format!("{explanation}{flag}\n  Nothing is done unless the user approves."), changes))
    }

    fn open_request(&self, id: &str, judged: &[(Effect, Ruling)], is_direct: bool) -> Result<Case> {
        // What the harness's own rules ask about is for a person, and not for an agent above.
        let mut asked_about = self.rules.restrictions();
        asked_about.retain(|imported| imported.decision == Decision::Escalate);
        let mut context = self.context.clone();
        context.config.policy =
            context.config.policy.with_imported(&asked_about).or_cannot(|| "use a rule")?;

        let escalated = judged.iter().filter(|(_, ruling)| ruling.decision == Decision::Escalate);
        let escalation = Escalation {
            id: id.to_owned(),
            command: vec![self.names[0].to_owned()],
            effects: escalated.map(|(effect, _)| effect).collect(),
            tools: self.restricted_names().map(|(name, _)| name.to_owned()).collect(),
            stage: None,
        };
        let fleet = Fleet::open(&context)?;
        if is_direct { fleet.escalate_to_person(escalation) } else { fleet.escalate(escalation) }
    }
}

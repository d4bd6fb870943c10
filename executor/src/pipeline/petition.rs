//! Opens a call's requests, and gets them decided if anyone is there to ask.

use std::io::{BufWriter, stderr};
use std::sync::atomic::Ordering;
use std::time::Duration;

use previewexec_policy::authority::{Answer, Choice, Need, is_spending};
use previewexec_policy::effect::Effect;
use previewexec_policy::{Rule, Subject};
use previewexec_preview::locked;

use super::conclusion::Conclusion;
use super::job::{Job, Patience};
use super::listing::{self, Listing};
use super::prompt::{self, Question};
use crate::fleet::{Case, Escalation, Fleet, Status};
use crate::{Caller, Context, Result, report, requests, text};

impl Job {
    /// `stage` is the digest of the kept stage, if approving is to apply it.
    pub fn open_request(&self, effects: &[Effect], stage: Option<String>) -> Result<Case> {
        let id = requests::request_id(&self.id, self.requests_opened.fetch_add(1, Ordering::SeqCst) + 1);
        let (command, effects) = (self.command.clone(), effects.iter().collect());
        self.fleet.escalate(Escalation { id, command, effects, tools: Vec::new(), stage })
    }

    /// Gets leave for what a command is about to do, and grants it for the rest of the call.
    pub fn obtain(&self, effects: &[Effect], is_over: &dyn Fn() -> bool) -> Result<(), Conclusion> {
        let is_over = || is_over() || self.time_left() == Some(Duration::ZERO);
        let question = || {
            let listed = effects.iter().map(|effect| report::Effect::new(effect, &self.check(effect)));
            let listing = Listing::of(listed).render(self.context.config.places());
            format!(
                "agent \"{}\" is held, and needs this to go on\n{listing}",
                text::line(self.fleet.agent())
            )
        };
        let case = self.await_approval(self.open_request(effects, None)?, &question, &is_over)?;
        let spending = effects.iter().filter(|&effect| self.is_spending(effect.into()));
        locked(&self.unspent).extend(spending.filter_map(Rule::naming));
        let rules = Need::of(&Vec::from_iter(effects), &[]).scope.rules();
        let (exclusions, by_person) =
            case.decision.map(|decision| (decision.exclusions, decision.by.is_person())).unwrap_or_default();
        Ok(self.grant(&rules, &exclusions, by_person, &format!("approved in request {}", case.request.id))?)
    }

    pub fn is_spending(&self, subject: Subject) -> bool {
        is_spending(subject, &self.context.config.policy)
    }

    /// Uses up the approval for one start of a command that spends, if the call has one.
    pub fn spend(&self, command: Subject) -> bool {
        let (mut unspent, rule) = (locked(&self.unspent), Rule::naming(command));
        unspent
            .iter()
            .position(|approved| Some(approved) == rule.as_ref())
            .map(|at| unspent.remove(at))
            .is_some()
    }

    /// Whether the call would stay for a decision.
    pub fn may_linger(&self) -> bool {
        match self.patience {
            Patience::Ask => prompt::is_possible(),
            Patience::Wait(patience) => !patience.is_zero(),
        }
    }

    /// Asks or waits, as the call says. Anything but an approval concludes the call.
    pub fn await_approval(
        &self,
        case: Case,
        question: &dyn Fn() -> String,
        is_over: &dyn Fn() -> bool,
    ) -> Result<Box<Case>, Conclusion> {
        let give_up = || is_over() || self.cancel.is_cancelled() || self.fleet.require_live().is_err();
        let patience = match self.patience {
            Patience::Wait(patience) => patience,
            Patience::Ask if case.status == Status::Pending && prompt::is_possible() => {
                self.ask_person(&case, &question(), &give_up);
                Duration::ZERO
            }
            Patience::Ask => Duration::ZERO,
        };
        let case = Box::new(match case.status {
            Status::Pending => {
                let later = self.fleet.wait(&case.request.id, patience, give_up)?;
                Case { remarks: [case.remarks, later.remarks].concat(), ..later }
            }
            _ => case,
        });
        self.fleet.require_live()?;
        match case.status {
            Status::Approved => Ok(case),
            Status::Pending => Err(Conclusion::Pending(case)),
            Status::Denied | Status::Voided | Status::Withdrawn => Err(Conclusion::Refused(case)),
        }
    }

    fn ask_person(&self, case: &Case, question: &str, give_up: &dyn Fn() -> bool) {
        let id = &case.request.id;
        let person = Context { caller: Caller::at_terminal(&self.context.env), ..self.context.clone() };
        let diff = || {
            let shown = requests::diff(&person, id, &mut BufWriter::new(stderr()));
            shown.unwrap_or_else(|error| self.notice(&error.to_string()));
        };
        let is_pending =
            || self.fleet.case(id).is_ok_and(|now| now.is_some_and(|now| now.status == Status::Pending));
        let question = Question {
            text: &format!("{question}  command: {}", listing::command(&self.command)),
            offers_always: case.request.options.contains(&Choice::ApproveAlways),
            diff: case.request.staged.then_some(&diff),
            is_open: &|| !give_up() && is_pending(),
        };
        // While the command is stopped it can neither draw over the question nor read the answer.
        let Some(choice) = self.cancel.control().while_paused(|_| prompt::ask(&question)) else { return };
        let answer = Answer { choice, exclusions: Vec::new() };
        if let Err(error) = Fleet::open(&person).and_then(|fleet| fleet.decide(id, &answer)) {
            self.notice(&error.to_string());
        }
    }
}

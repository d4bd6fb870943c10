//! Approving and refusing a request, and acting on its stage.

use previewexec_policy::authority::{Answer, Choice, Principal};

use super::lander::matcher;
use super::{Lander, in_workspace, is_kept, run_of};
use crate::apply::{Kept, Landing, Store};
use crate::fleet::{Case, Fleet, Status};
use crate::pipeline::conflict_lines;
use crate::report::{Decision, Disposition, Report};
use crate::{Caller, Context, Error, Result, exit, text};

/// How to approve.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// Also save the narrowest rule to the policy.
    pub always: bool,
    /// Globs of paths to leave out.
    pub exclude: Vec<String>,
}

/// Approves a request and applies its stage, if it has one. Returns what was done, for a reader.
pub fn approve(context: &Context, id: &str, approval: &Approval) -> Result<String> {
    approve_with_progress(context, id, approval, false)
}

pub(crate) fn approve_with_progress(
    context: &Context,
    id: &str,
    approval: &Approval,
    shows_progress: bool,
) -> Result<String> {
    let answer = Answer { choice: Choice::new(true, approval.always), exclusions: approval.exclude.clone() };
    let decider = Decider::open(context, id)?;
    let _ = matcher(&decider.context, &approval.exclude)?;
    if decider.case.request.staged {
        return decider.apply(&answer, shows_progress);
    }
    let case = decider.decide_without_stage(&answer)?;
    let agent = text::line(&case.request.agent);
    let term = match (approval.always, &case.request.lease) {
        (false, _) => ", for 15 minutes",
        (true, Some(_)) => ", until its lease ends",
        (true, None) => "",
    };
    let grant = format!("agent \"{agent}\" has what it asked for{term}");
    Ok(told(&case, format!("approved {}: {grant}; a command that was ended must be run again", decider.id())))
}

/// Refuses a request and drops its stage. `always` also saves a rule. Returns what was done, for a reader.
pub fn deny(context: &Context, id: &str, always: bool) -> Result<String> {
    let decider = Decider::open(context, id)?;
    let case = decider
        .decide_without_stage(&Answer { choice: Choice::new(false, always), exclusions: Vec::new() })?;
    decider
        .amend_receipt(|report| (report.verdict, report.outcome) = (Decision::Deny, Disposition::Denied))?;
    Ok(told(&case, format!("denied {}: nothing was applied", decider.id())))
}

fn told(case: &Case, headline: String) -> String {
    case.remarks.iter().fold(headline, |so_far, remark| format!("{so_far}\n  {}", text::line(remark)))
}

/// The caller, in the workspace of the request that it is deciding.
struct Decider {
    context: Context,
    fleet: Fleet,
    case: Case,
}

impl Decider {
    fn open(context: &Context, id: &str) -> Result<Self> {
        let fleet = Fleet::open(context)?;
        let case = match fleet.case(id)? {
            Some(case) => case,
            // This says why: there is no such request, or it is not the caller's to decide.
            None => fleet.may_decide(id, &Answer { choice: Choice::Approve, exclusions: Vec::new() })?,
        };
        let context = match context.caller {
            Caller::Person { .. } => in_workspace(context, &case.request.workspace)?,
            _ => context.clone(),
        };
        Ok(Self { fleet: Fleet::open(&context)?, context, case })
    }

    fn id(&self) -> &str {
        &self.case.request.id
    }

    /// The stage is held from before the decision until it has landed, so a call that waits for the
    /// decision finds it either applied or untouched.
    fn apply(&self, answer: &Answer, shows_progress: bool) -> Result<String> {
        let (context, request) = (&self.context, &self.case.request);
        let is_retry = self.is_retry(answer);
        if !is_retry {
            self.fleet.may_decide(self.id(), answer)?;
        }
        let kept = self.hold_stage(answer)?;
        let permissions = self.fleet.permissions_of_asker(request)?;
        let lander = Lander { context, permissions: &permissions, shows_progress };
        let earlier =
            self.case.decision.iter().filter(|_| is_retry).flat_map(|decision| &decision.exclusions);
        let exclusions: Vec<String> = earlier.chain(&answer.exclusions).cloned().collect();
        lander.require_none_denied(kept.changes(), &exclusions)?;
        let case = if is_retry {
            self.fleet.approve_again(self.id(), exclusions.clone())?
        } else {
            self.fleet.decide(self.id(), answer)?
        };

        match lander.land_kept(kept, &request.evidence.digest, &exclusions)? {
            Landing::Applied { .. } => {
                self.amend_receipt(|report| {
                    (report.outcome, report.conflicts) = (Disposition::Applied, Vec::new())
                })?;
                let rest = if exclusions.is_empty() { "" } else { ", apart from what was excluded" };
                Ok(told(&case, format!("approved {}: its changes were applied{rest}", self.id())))
            }
            Landing::Conflicts(conflicts) => {
                let paths = conflicts.iter().map(|conflict| text::unicode(&conflict.path)).collect();
                self.amend_receipt(|report| {
                    (report.outcome, report.conflicts) = (Disposition::Conflict, paths)
                })?;
                let lines = conflict_lines(context, &conflicts);
                Err(Error::new(format!(
                    "nothing was applied: the same files were changed meanwhile\n{lines}"
                ))
                .hint("have the command run again, or approve again with --exclude for those paths")
                .with_exit(exit::CONFLICT))
            }
        }
    }

    /// An approval whose apply met a conflict, or was interrupted, can be carried out again.
    fn is_retry(&self, answer: &Answer) -> bool {
        let made = self.case.decision.as_ref().filter(|_| self.case.status == Status::Approved);
        let by =
            made.filter(|made| made.option.is_always() || !answer.choice.is_always()).map(|made| &made.by);
        match (by, &self.context.caller) {
            (Some(_), Caller::Person { .. }) => true,
            (Some(Principal::Agent(name)), _) => {
                name == self.fleet.agent() && *name != self.case.request.agent
            }
            _ => false,
        }
    }

    fn hold_stage(&self, answer: &Answer) -> Result<Kept> {
        let missing = match Store::new(&self.context.state).kept(run_of(self.id())) {
            Ok(Some(kept)) => return Ok(kept),
            Ok(None) => Error::new(format!("the stage of request {} is gone", self.id()))
                .hint("have the command run again"),
            Err(error) => return Err(error),
        };
        // If someone else has just decided it, this says so.
        self.fleet.may_decide(self.id(), answer)?;
        self.fleet.withdraw(self.id(), "its stage is gone")?;
        Err(missing)
    }

    /// Drops a stage that was kept by now. A held run that goes on may keep one later, for another request.
    fn decide_without_stage(&self, answer: &Answer) -> Result<Case> {
        let (state, run) = (&self.context.state, run_of(self.id()));
        let was_kept = is_kept(state, run);
        let case = self.fleet.decide(self.id(), answer)?;
        if was_kept && let Ok(Some(kept)) = Store::new(state).kept(run) {
            kept.discard();
        }
        Ok(case)
    }

    fn amend_receipt(&self, amend: impl FnOnce(&mut Report)) -> Result<()> {
        self.fleet.amend_receipt(run_of(self.id()), amend)
    }
}

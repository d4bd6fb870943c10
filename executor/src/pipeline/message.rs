//! What a call says at its end: what was not done, and what to do next.
//!
//! A model reads this, so nothing here invites the caller to approve.

use std::fmt::Write as _;

use previewexec_policy::effect::Effect;
use previewexec_policy::{Decision, Subject};

use super::conclusion::Conclusion;
use super::listing::{self, Listing};
use super::settle::Run;
use crate::apply::Conflict;
use crate::fleet::{Case, Status};
use crate::report::{self, Kind, Route};
use crate::{requests, text};

/// How many items of one sort are named.
const NAMED: usize = 5;

pub(super) struct Message<'a> {
    run: &'a Run,
    text: String,
}

impl<'a> Message<'a> {
    pub fn of(run: &'a Run) -> Self {
        Self { run, text: String::new() }
    }

    /// What a person is asked once the command has finished.
    pub fn question(mut self) -> String {
        let listing = self.listing();
        self.text = format!("{}\n", self.grounds(&listing));
        self.list(&listing);
        self.distortions();
        self.text
    }

    /// Empty when all was within bounds.
    pub fn conclusion(mut self, conclusion: &Conclusion) -> String {
        match conclusion {
            Conclusion::Applied => self.remarks(),
            Conclusion::Previewed => self.previewed(),
            Conclusion::Denied => {
                self.verdict();
                self.line("the policy denies this to everyone; do the work without it");
            }
            Conclusion::Pending(case) | Conclusion::Granted(case) | Conclusion::Refused(case) => {
                self.verdict();
                self.request(case);
            }
            Conclusion::Conflict(conflicts) => self.conflicts(conflicts),
            Conclusion::TimedOut => {
                self.headline(&format!("{}: the time limit ran out", self.fate()));
                self.connections();
                self.line(&format!("run it again with a longer --timeout{}", self.details()));
            }
            Conclusion::Failed(error) => {
                let has_run =
                    !self.run.findings.attempts.is_empty() && error.exit_code() <= crate::exit::FAILED;
                let fate = if has_run { format!("{}: ", self.fate()) } else { String::new() };
                self.text = format!("previewexec: {fate}{error}\n");
                self.connections();
            }
        }
        self.text
    }

    fn headline(&mut self, words: &str) {
        let _ = writeln!(self.text, "previewexec: {}", text::line(words));
    }

    fn line(&mut self, words: &str) {
        if self.text.is_empty() {
            return self.headline(words);
        }
        let _ = writeln!(self.text, "  {}", text::line(words));
    }

    /// Refused reads and the like change no verdict, so [`Self::obstacles`] tells of them.
    fn listing(&self) -> Listing {
        Listing::of(self.run.findings.effects().filter(|effect| match effect.kind {
            Kind::Read | Kind::Resolve | Kind::Listen => false,
            Kind::Connect => effect.decision != Decision::Deny,
            _ => true,
        }))
    }

    fn list(&mut self, listing: &Listing) {
        self.text += &listing.render(self.run.job.context.config.places());
    }

    fn fate(&self) -> &'static str {
        if self.run.wrote_at_once {
            "what the live run was allowed to write stays"
        } else {
            "nothing was applied"
        }
    }

    fn details(&self) -> String {
        if self.run.is_kept() {
            format!("; details: previewexec show {} --diff", self.run.job.id)
        } else {
            String::new()
        }
    }

    fn grounds(&self, listing: &Listing) -> String {
        let agent = text::line(&self.run.report.agent);
        let share = |part: usize| match (part, listing.changes) {
            (1, 1) => "its 1 change is".to_owned(),
            (1, all) => format!("1 of {all} changes is"),
            (part, all) => format!("{part} of {all} changes are"),
        };
        match (listing.denied_changes, listing.escalated_changes) {
            (1.., _) => format!("{} denied by the policy", share(listing.denied_changes)),
            _ if self.is_denied_program() => "the command runs a program that the policy denies".to_owned(),
            (_, 1..) => {
                format!("{} outside what agent \"{agent}\" may write", share(listing.escalated_changes))
            }
            _ => format!("the command needs more than agent \"{agent}\" may do"),
        }
    }

    fn is_denied_program(&self) -> bool {
        let mut judged = self.run.findings.judged();
        judged.any(|judged| {
            matches!(*judged.effect, Effect::Exec { .. }) && judged.ruling.decision == Decision::Deny
        })
    }

    fn verdict(&mut self) {
        let listing = self.listing();
        self.headline(&format!("{}: {}", self.fate(), self.grounds(&listing)));
        self.list(&listing);
        self.connections();
        self.remarks();
        self.untrusted_policy();
    }

    fn previewed(&mut self) {
        let listing = self.listing();
        let grounds = match self.run.report.verdict {
            Decision::Allow => format!("{}, within bounds", text::count(listing.changes, "change")),
            _ => self.grounds(&listing),
        };
        self.headline(&format!("dry run, so nothing was applied: {grounds}"));
        self.list(&listing);
        let is_connection =
            |effect: &Effect| matches!(effect, Effect::Connect(_) | Effect::ConnectSocket { .. });
        if self.run.findings.attempts.iter().any(|attempt| attempt.refused && is_connection(&attempt.effect))
        {
            self.line("connections were refused, so this list of effects may be incomplete");
        }
        self.remarks();
        if self.run.report.verdict != Decision::Allow {
            self.untrusted_policy();
        }
    }

    fn request(&mut self, case: &Case) {
        let (id, approver) = (&case.request.id, &case.request.approver);
        case.remarks.iter().for_each(|remark| self.line(remark));
        if let Some(flag) = &case.request.wrong_template {
            self.line(&flag.headline());
        }
        let decider =
            case.decision.as_ref().map_or_else(|| "someone".to_owned(), |decision| decision.by.to_string());
        let words = match case.status {
            Status::Pending => {
                if !case.request.staged {
                    self.line("once the request is granted, run the command again");
                }
                let approver = requests::approver(approver);
                let diff = if self.run.is_kept() { " --diff" } else { "" };
                format!("request {id} waits for {approver}; details: previewexec show {id}{diff}")
            }
            Status::Approved => format!("request {id} was granted by {decider}; run the command again"),
            Status::Denied => format!("request {id} was refused by {decider}; do the work without it"),
            Status::Voided | Status::Withdrawn => {
                format!("request {id} was closed; details: previewexec show {id}")
            }
        };
        self.line(&words);
    }

    fn conflicts(&mut self, conflicts: &[Conflict]) {
        self.headline("nothing was applied: the same files were changed meanwhile");
        self.text += &conflict_lines(&self.run.job.context, conflicts);
        self.connections();
        self.line(&format!("run the command again on the files as they are now{}", self.details()));
    }

    /// What left cannot be taken back with the rest.
    fn connections(&mut self) {
        let left = self.run.findings.attempts.iter().filter(|attempt| !attempt.refused);
        let names = left.filter_map(|attempt| match &attempt.effect {
            Effect::Connect(to) => Some(format!("{}:{}", to.host, to.port)),
            Effect::ConnectSocket { path, .. } => Some(self.run.job.context.display(path)),
            _ => None,
        });
        let names: Vec<String> = names.collect();
        if !names.is_empty() {
            self.line(&format!("these connections did leave: {}", some_of(&names, 4 * NAMED)));
        }
    }

    fn untrusted_policy(&mut self) {
        let context = &self.run.job.context;
        if let Some(file) = &context.config.untrusted {
            let file = context.display(file);
            self.line(&format!("what {file} allows does not count until a person has trusted it"));
        }
    }

    /// How the sandbox made the run differ. Most of that matters only if the command then failed.
    fn remarks(&mut self) {
        let report = &self.run.report;
        let has_failed = report.exit.is_some_and(|code| code != 0) && report.signal.is_none();
        if has_failed {
            self.obstacles();
            self.withheld();
        }
        if !report.ended.is_empty() {
            let names: Vec<String> =
                report.ended.iter().map(|name| text::clip(text::line(name), 80)).collect();
            let advice = match report.route {
                Route::Live => "keep a server in the foreground",
                _ => "run a server or watcher in the foreground, with --live",
            };
            let names = some_of(&names, NAMED);
            self.line(&format!("still running when the command exited, and so ended: {names}; {advice}"));
        }
        let lost_a_write = report.distortions.iter().any(|distortion| distortion.cause == "judged-file");
        if has_failed || lost_a_write || report.signal.is_some() || !self.text.is_empty() {
            self.distortions();
        }
    }

    fn distortions(&mut self) {
        let distortions = &self.run.report.distortions;
        for distortion in distortions.iter().take(NAMED) {
            self.line(&text::clip(text::line(&distortion.detail), 600));
        }
        if distortions.len() > NAMED {
            self.line(&format!("the report names {} more such differences", distortions.len() - NAMED));
        }
    }

    /// What was decided, and so just failed.
    fn obstacles(&mut self) {
        let findings = &self.run.findings;
        let is_obstacle = |effect: &Effect, decision| match effect {
            Effect::Read { .. } => decision != Decision::Allow,
            Effect::Connect(_) | Effect::ConnectSocket { .. } => decision == Decision::Deny,
            _ => false,
        };
        let mut met = findings.judged().filter(|judged| is_obstacle(&judged.effect, judged.ruling.decision));
        for judged in met.by_ref().take(NAMED) {
            let effect = report::Effect::new(&judged.effect, &judged.ruling);
            let what = listing::object(&effect, self.run.job.context.config.places());
            let remedy = findings.permissions.remedy(&*judged.effect);
            let remedy =
                remedy.map(|line| format!("; a person can allow it with {line}")).unwrap_or_default();
            let act = if effect.kind == Kind::Read { "read" } else { "connect to" };
            self.line(&format!("the sandbox did not let the command {act} {what} ({}){remedy}", effect.rule));
        }
        match met.count() {
            0 => {}
            more => self.line(&format!("the report names {more} more that it refused")),
        }
    }

    /// Nothing tells which variables a program looks at. A mere reader needs none unless it names one.
    fn withheld(&mut self) {
        let report = &self.run.report;
        let is_named = |name: &&String| report.command.iter().any(|word| word.contains(*name));
        let mut names: Vec<String> = report.withheld.iter().filter(is_named).cloned().collect();
        if names.is_empty() && report.route != Route::Fast {
            names.clone_from(&report.withheld);
        }
        let Some(first) = names.first() else { return };
        let value = self.run.job.context.var(first).unwrap_or_default();
        let remedy = self.run.findings.permissions.remedy(Subject::Env { name: first.as_ref(), value });
        let remedy = remedy.map(|line| format!("; if it needs one, a person can pass it on with {line}"));
        let names = some_of(&names, 4 * NAMED);
        self.line(&format!("withheld from the command: {names}{}", remedy.unwrap_or_default()));
    }
}

/// One line for each of the first conflicts.
pub(crate) fn conflict_lines(context: &crate::Context, conflicts: &[Conflict]) -> String {
    let mut lines = String::new();
    for conflict in conflicts.iter().take(2 * NAMED) {
        let _ = writeln!(lines, "  ! {} {}", context.display(&conflict.path), conflict.reason);
    }
    if conflicts.len() > 2 * NAMED {
        lines += "  ! and more\n";
    }
    lines
}

fn some_of(names: &[String], limit: usize) -> String {
    let named = names[..names.len().min(limit)].join(", ");
    if names.len() > limit { format!("{named} and {} more", names.len() - limit) } else { named }
}

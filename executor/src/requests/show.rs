//! One run or request, in words, as JSON and as a diff.

use std::fmt::Write as _;
use std::io::{self, Write};

use previewexec_policy::{Subject, check};
use schemars::JsonSchema;
use serde::Serialize;

use super::{in_workspace, is_kept, kept_effects, run_of};
use crate::apply::{FileDiff, Store, diffs};
use crate::cli::output_failed;
use crate::fleet::{Case, Fleet, Receipt, Status};
use crate::pipeline::listing::{self, Listing};
use crate::report::{self, Decision, Report};
use crate::{Context, Error, Result, text};

/// How many lines one rule's effects get before they are folded.
const LINES: usize = 200;

/// One run or request.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Shown {
    /// The same for a reader, safe for a terminal.
    pub text: String,
    /// The run's report. A request opened ahead of time has none. Unless the stage is kept, it holds
    /// only the first hundred effects that changed a file, used the network or were not allowed.
    pub report: Option<Report>,
}

/// One run or request, by its id or the start of it. `None` is the latest run.
pub fn show(context: &Context, id: Option<&str>) -> Result<Shown> {
    let entry = Entry::find(context, id)?;
    Ok(Shown { text: entry.describe()?, report: entry.receipt_in_full()?.map(|receipt| receipt.report) })
}

/// Writes the changes of a kept stage as a unified diff that is safe for a terminal.
pub fn diff(context: &Context, id: &str, out: &mut dyn Write) -> Result<()> {
    Entry::find(context, Some(id))?.diff(out)
}

/// What the ledger knows under one id: a run, a request, or a run and its request.
pub(crate) struct Entry {
    /// The caller, in the entry's workspace.
    context: Context,
    fleet: Fleet,
    run: String,
    receipt: Option<Receipt>,
    case: Option<Case>,
}

impl Entry {
    pub fn find(context: &Context, id: Option<&str>) -> Result<Self> {
        let fleet = Fleet::open(context)?;
        let id = id.map(str::trim);
        let receipt = match id {
            Some(id) => fleet.receipt(run_of(id))?,
            None => fleet.receipts(1, false)?.pop(),
        };
        let own_request = receipt.as_ref().and_then(|receipt| receipt.report.request.as_ref());
        let request =
            id.filter(|id| run_of(id) != *id).or(own_request.map(|request| request.id.as_str())).or(id);
        let case = request.map(|id| fleet.case(id)).transpose()?.flatten();
        let (run, workspace) = match (&receipt, &case, id) {
            (Some(Receipt { report, .. }), ..) => (report.id.as_str(), report.workspace.as_deref()),
            (_, Some(Case { request, .. }), _) => (run_of(&request.id), Some(request.workspace.as_str())),
            (.., Some(id)) => {
                return Err(Error::new(format!(
                    "there is no run or request {}",
                    text::clip(text::word(id), 60)
                ))
                .hint("`previewexec log` lists runs, and `previewexec pending` the requests that wait"));
            }
            _ => {
                return Err(Error::new("nothing has run in this workspace yet")
                    .hint("`previewexec log --all` lists the runs of every workspace"));
            }
        };
        let context = workspace.map_or_else(|| Ok(context.clone()), |path| in_workspace(context, path))?;
        Ok(Self { context, fleet, run: run.to_owned(), receipt, case })
    }

    /// With every effect, while the stage is kept.
    fn receipt_in_full(&self) -> Result<Option<Receipt>> {
        let Some(mut receipt) = self.receipt.clone() else { return Ok(None) };
        if let Some(effects) = kept_effects(&self.context.state, &self.run)? {
            (receipt.report.effects, receipt.omitted) = (effects.collect::<Result<_>>()?, 0);
        }
        Ok(Some(receipt))
    }

    /// The receipt, with its whole request under `case`. A request with no receipt stands alone.
    pub fn json(&self) -> Result<impl Serialize> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Json<'a> {
            Run {
                #[serde(flatten)]
                receipt: Box<Receipt>,
                case: &'a Option<Case>,
            },
            Request(&'a Option<Case>),
        }
        Ok(match self.receipt_in_full()? {
            Some(receipt) => Json::Run { receipt: Box::new(receipt), case: &self.case },
            None => Json::Request(&self.case),
        })
    }

    pub fn describe(&self) -> Result<String> {
        let mut out = String::new();
        if let Some(receipt) = &self.receipt {
            describe_run(receipt, &mut out);
        }
        let places = self.context.config.places();
        match (kept_effects(&self.context.state, &self.run)?, &self.receipt) {
            (Some(effects), _) => {
                let mut failure = Ok(());
                let effects = effects.map_while(|effect| effect.map_err(|error| failure = Err(error)).ok());
                out += &Listing::with_lines(LINES, effects).render(places);
                failure?;
            }
            (None, Some(receipt)) => {
                out += &Listing::with_lines(LINES, receipt.report.effects.iter().cloned()).render(places);
                if receipt.omitted > 0 {
                    let _ =
                        writeln!(out, "    and {} more, which the receipt does not list", receipt.omitted);
                }
            }
            (None, None) => {}
        }
        if let Some(case) = &self.case {
            describe_request(case, self.receipt.is_none(), &mut out);
        }
        Ok(out.trim_end().to_owned())
    }

    pub fn diff(&self, out: &mut dyn Write) -> Result<()> {
        let state = &self.context.state;
        // A held run has no receipt yet, and the store would wait for its end.
        let may_be_running = self.receipt.is_none() && !is_kept(state, &self.run);
        let Some(kept) = (if may_be_running { None } else { Store::new(state).kept(&self.run)? }) else {
            let why = "no diff: only a stage that waits, met a conflict or ran out of time is kept";
            return writeln!(out, "{why}").map_err(output_failed);
        };
        // The reader may be slow, and a decision must not wait for it.
        let changes = kept.changes().clone();
        drop(kept);
        let agent = self.fleet.agent();
        let (here, there) = (self.fleet.permissions(), self.context.config.policy.permissions(agent));
        let may_read = |path: &_| {
            [here, &there].iter().all(|own| check(own, Subject::Read(path)).decision == Decision::Allow)
        };
        diffs(&changes, &may_read).try_for_each(|file| self.write_diff(&file, out)).map_err(output_failed)
    }

    fn write_diff(&self, file: &FileDiff, out: &mut dyn Write) -> io::Result<()> {
        let old = file.renamed_from.as_ref().unwrap_or(&file.path);
        writeln!(out, "--- {}\n+++ {}", self.context.display(old), self.context.display(&file.path))?;
        file.notes.iter().try_for_each(|note| writeln!(out, "# {}", text::line(note)))?;
        file.lines
            .iter()
            .try_for_each(|line| out.write_all(line.as_bytes()).and_then(|()| out.write_all(b"\n")))
    }
}

fn field(out: &mut String, label: &str, value: impl AsRef<[u8]>) {
    let _ = writeln!(out, "  {label:<10} {}", text::line(value));
}

fn describe_run(receipt: &Receipt, out: &mut String) {
    let report = &receipt.report;
    let _ = writeln!(out, "run {}: {}", report.id, report::name(report.outcome));
    field(out, "command", listing::whole_command(&report.command));
    field(out, "agent", &report.agent);
    field(out, "workspace", report.workspace.as_deref().unwrap_or_default());
    field(
        out,
        "ended",
        format!(
            "{:.0}, after {} ms on the {} route",
            receipt.at,
            receipt.milliseconds,
            report::name(report.route)
        ),
    );
    report.exit.iter().for_each(|code| field(out, "exit", code.to_string()));
    report.error.iter().for_each(|error| field(out, "error", &error.cause));
    report.conflicts.iter().for_each(|path| field(out, "conflict", path));
    report.ended.iter().for_each(|process| field(out, "killed", process));
    report.distortions.iter().for_each(|distortion| field(out, "differs", &distortion.detail));
    if !report.withheld.is_empty() {
        field(out, "withheld", report.withheld.join(", "));
    }
}

fn describe_request(case: &Case, stands_alone: bool, out: &mut String) {
    let request = &case.request;
    let _ = writeln!(out, "request {}: {}", request.id, case.status.name());
    field(out, "question", &request.question);
    field(out, "approver", &request.approver);
    if stands_alone {
        field(out, "agent", &request.agent);
        field(out, "workspace", &request.workspace);
        field(out, "opened", format!("{:.0}", request.opened_at));
        if !request.evidence.command.is_empty() {
            field(out, "command", listing::whole_command(&request.evidence.command));
        }
    }
    if case.status == Status::Pending {
        let effect = if request.staged { "applies these changes" } else { "applies nothing, and grants:" };
        field(out, "approving", effect);
    }
    // Approving grants exactly this, so none of it is folded away.
    for (list, patterns) in request.scope.lists().into_iter().filter(|_| !request.staged) {
        patterns.iter().for_each(|pattern| field(out, list.key(), pattern));
    }
    request.exclusions.iter().for_each(|glob| field(out, "except", glob));
    request.operations.iter().for_each(|operation| field(out, "operation", report::name(operation)));
    request.reason.iter().for_each(|reason| field(out, "reason", format!("(the agent's words) {reason}")));
    request.work.iter().for_each(|work| field(out, "work", format!("(the agent's words) {work}")));
    if let Some(decision) = &case.decision {
        field(
            out,
            "decision",
            format!("{} by {} at {:.0}", report::name(decision.option), decision.by, decision.at),
        );
        decision.exclusions.iter().for_each(|glob| field(out, "excluded", glob));
    }
    case.remarks.iter().for_each(|remark| field(out, "note", remark));
    if let Some(wrong) = &request.wrong_template {
        field(
            out,
            "note",
            format!("{} like requests in a day point to a wrong template; this would mend it:", wrong.count),
        );
        wrong.policy_diff.lines().for_each(|line| field(out, "", line));
    }
}

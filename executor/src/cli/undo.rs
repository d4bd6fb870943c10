//! `undo`.

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use previewexec_policy::effect::Write;
use previewexec_policy::{Decision, check};

use super::Console;
use crate::apply::{Store, Undo, Undoable, Undone};
use crate::fleet::Fleet;
use crate::pipeline::conflict_lines;
use crate::report::{Disposition, Effect, Kind};
use crate::requests::with_progress_line;
use crate::{Caller, Context, Error, Report, Result, exit, text};

/// How many paths the message names, and how many the receipt does.
const NAMED: usize = 10;
const RECORDED: usize = 100;

/// Take back an applied run
#[derive(clap::Args)]
pub struct Arguments {
    /// The run, or the start of its id [default: the latest in this workspace]
    id: Option<String>,
}

pub fn run(context: &Context, arguments: Arguments, console: &mut Console) -> Result<u8> {
    let (started, fleet, store) = (Instant::now(), Fleet::open(context)?, Store::new(&context.state));
    let is_person = matches!(context.caller, Caller::Person { .. });
    let may_undo = |run: &Undoable| if is_person { Ok(true) } else { is_own(&fleet, run) };
    let run = match arguments.id.as_deref().map(str::trim) {
        Some(id) => named(&store, id)?,
        None => latest(context, &store, may_undo)?,
    };
    if !may_undo(&run)? {
        return Err(Error::refused(format!(
            "run {} is someone else's, and an agent can undo only its own",
            run.id()
        ))
        .hint("ask whoever ran it, or the person you work for"));
    }

    // The policy may have changed since the run.
    let permissions = fleet.permissions();
    let is_denied = |path: &Path| check(permissions, &Write::file(path, None)).decision == Decision::Deny;
    if !is_person && let Some(path) = run.find_path(&is_denied)? {
        return Err(Error::refused(format!("the policy now denies changes to {}", context.display(&path)))
            .hint("ask the person you work for to undo the run"));
    }

    let mut report = Report::new(fleet.agent(), &["previewexec", "undo", run.id()].map(OsString::from));
    let agent = (!is_person).then(|| fleet.agent());
    let undone = with_progress_line(context.inside.is_none(), |progress| {
        store.undo(&run, Undo { id: &report.id, agent, progress })
    });
    let restored = match undone? {
        Undone::Restored(restored) => restored,
        Undone::Conflicts(conflicts) => {
            let (id, lines) = (run.id(), conflict_lines(context, &conflicts));
            return Err(Error::new(format!(
                "nothing was undone: what run {id} left has been changed since\n{lines}"
            ))
            .hint("undo the later runs first, or move those paths aside")
            .with_exit(exit::CONFLICT));
        }
    };

    (report.workspace, report.exit) = (Some(text::unicode(run.workspace())), Some(exit::SUCCESS));
    (report.verdict, report.outcome) = (Decision::Allow, Disposition::Applied);
    report.effects =
        restored.iter().take(RECORDED).map(|(path, kind)| effect(*kind, text::unicode(path))).collect();
    if let Err(error) = fleet.record(&report, restored.len() - report.effects.len(), started.elapsed()) {
        console.notice(format!("this undo left no receipt: {error}"));
    }

    console.print(format!("undid run {}", run.id()))?;
    for (path, kind) in restored.iter().take(NAMED) {
        let verb = if *kind == Kind::Delete { "removed " } else { "restored" };
        console.print(format!("    {verb}  {}", context.display(path)))?;
    }
    if restored.len() > NAMED {
        console.print(format!("    and {} more", restored.len() - NAMED))?;
    }
    console.print(format!("  to bring it back: previewexec undo {}", report.id))?;
    Ok(exit::SUCCESS)
}

fn named(store: &Store, id: &str) -> Result<Undoable> {
    let mut found = store.undoable(id)?;
    let shown = text::clip(text::word(id), 40);
    match (found.next().filter(|_| !id.is_empty()), found.next()) {
        (Some(run), None) => run,
        (Some(_), Some(_)) => Err(Error::new(format!("several runs have an id that starts with {shown}"))
            .hint("give more of it; `previewexec log` lists them")),
        (None, _) => Err(Error::new(format!(
            "no run {shown} can be undone: it is unknown, applied nothing, ran live, was undone already, \
             or has passed the undo store's limits"
        ))
        .hint("`previewexec log` lists the runs")),
    }
}

fn latest(
    context: &Context,
    store: &Store,
    may_undo: impl Fn(&Undoable) -> Result<bool>,
) -> Result<Undoable> {
    for run in store.undoable("")? {
        let run = run?;
        if run.is_work() && run.workspace() == context.workspace() && may_undo(&run)? {
            return Ok(run);
        }
    }
    Err(Error::new(format!("you have no run to undo in {}", text::path(context.workspace())))
        .hint("name one by its id; `previewexec log` lists them"))
}

/// Agents of one name may hold different leases, and a person's commands run under an agent's name.
fn is_own(fleet: &Fleet, run: &Undoable) -> Result<bool> {
    if run.agent() != Some(fleet.agent()) {
        return Ok(false);
    }
    Ok(fleet.receipt(run.id())?.is_some_and(|receipt| {
        // The receipt of an approved run names who approved it.
        let is_a_persons = receipt.person.is_some() && receipt.report.request.is_none();
        !is_a_persons && receipt.lease.as_ref() == fleet.lease().map(|lease| &lease.id)
    }))
}

fn effect(kind: Kind, path: String) -> Effect {
    Effect {
        kind,
        path: Some(path),
        from: None,
        target: None,
        via: Vec::new(),
        argv: Vec::new(),
        host: None,
        port: None,
        refused: false,
        decision: Decision::Allow,
        rule: "undo".to_owned(),
    }
}

//! Runs a shell call that the hook has rewritten.

use std::time::Duration;

use previewexec_policy::harness::{ToolCall, commands};
use previewexec_policy::shell::quote;
use previewexec_policy::{Decision, Imported, Rule, Subject};

use super::event::Input;
use super::shell::Marked;
use super::{Adapter, subagent};
use crate::cli::Console;
use crate::error::OrCannot;
use crate::fleet::{Fleet, Status};
use crate::{Call, Caller, Context, Error, Options, Result, exit};

/// Runs a rewritten call's line, as `previewexec -c` would, under the harness's own restrictions too.
pub fn run(adapter: &dyn Adapter, options: Options, words: &[String], console: &mut Console) -> Result<u8> {
    let marked = Marked::parse(words)?;
    let mut context = Context::open(&options)?;
    if let Some(key) = &marked.subagent {
        context.caller = Caller::Lease { handle: subagent::recall(&context, key)? };
    }
    let imported = restrictions(adapter, &context, &marked.line)?;
    context.config.policy = context
        .config
        .policy
        .with_imported(&imported)
        .or_cannot(|| "use a rule of the harness's settings")?;

    let mut call = Call::line(&marked.line).live(marked.live).dry_run(marked.dry_run);
    call.context = Some(Box::new(context.clone()));
    if marked.reports_directory {
        call.script = Some(format!("{{ eval '' {}; }} 9>&- && pwd -P >&9", quote(&marked.line)).into());
    }
    // The model may have a terminal, and must not be the one to answer a prompt on it.
    let outcome = call.wait(Duration::ZERO).for_wrapper().run();
    let _ = console.err.write_all(outcome.message.as_bytes());
    if outcome.exit_code == exit::ESCALATED
        && let Some(request) = outcome.request()
        && let Some(case) =
            Fleet::open(&context)?.case(&request.id)?.filter(|case| case.status == Status::Pending)
    {
        let _ = writeln!(console.err, "  {}", super::escalate::next_step(&case.request, adapter.can_ask()));
    }
    Ok(outcome.exit_code)
}

/// The harness's rules about paths and domains, which hold for whatever the line goes on to do.
fn restrictions(adapter: &dyn Adapter, context: &Context, line: &str) -> Result<Vec<Imported>> {
    let rules = adapter.rules(context)?;
    let call = ToolCall { names: &[adapter.shell_tool()], input: &Input::new() };
    let judge = |subject: Subject<'_>| {
        rules.judge(call, Some(subject), context.config.places()).or_cannot(|| "match a rule")
    };
    let mut imported = rules.restrictions();
    match judge(Subject::Line(line))? {
        // A harness that cannot ask leaves the asking to the pipeline.
        Some(native) if native.decision == Decision::Escalate && !adapter.can_ask() => {
            for argv in &commands(line) {
                let subject = Subject::Argv(argv);
                if judge(subject)?.is_some_and(|rule| rule.decision > Decision::Allow) {
                    imported.extend(Rule::naming(subject).map(|rule| native.imported(rule)));
                }
            }
        }
        Some(native) if native.decision == Decision::Deny => {
            return Err(Error::refused(format!("the command is denied by {}", native.source)));
        }
        _ => {}
    }
    Ok(imported)
}

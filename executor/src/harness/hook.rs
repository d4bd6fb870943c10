//! The command `hook`.

use std::io::{self, Read};

use super::event::Event;
use super::{Adapter, Harness, decide, prompted, rewritten, subagent};
use crate::cli::{self, Console};
use crate::error::OrCannot;
use crate::{Context, Error, Options, Result, exit, text};

/// The one exit code on which every harness blocks the call and shows the reason.
const BLOCK: u8 = 2;
/// The one on which every harness only shows a warning. On others, Gemini CLI withholds a tool's result.
const WARN: u8 = 1;
const PAYLOAD_LIMIT: u64 = 64 << 20;
/// Events before a tool runs. For most others, [`BLOCK`] means "keep going".
const GATES: [&str; 3] = ["PreToolUse", "BeforeTool", "PreSkillShellCommand"];
/// Events after a tool has run.
const RESULTS: [&str; 3] = ["PostToolUse", "PostToolUseFailure", "AfterTool"];

/// Answer a coding agent's hook, given on standard input (`install` sets this up)
#[derive(clap::Args)]
pub struct Hook {
    harness: Harness,
    /// What a rewritten shell call passes: marks, then the line to run.
    #[arg(last = true, hide = true)]
    rewritten: Vec<String>,
}

/// Answers one event, or runs the line of a shell call that an earlier answer rewrote.
pub fn hook(options: Options, arguments: Hook, console: &mut Console) -> Result<u8> {
    let adapter = arguments.harness.adapter();
    let options = Options { at_terminal: false, ..options };
    if !arguments.rewritten.is_empty() {
        return rewritten::run(adapter, options, &arguments.rewritten, console);
    }
    cli::exit_on_panic(BLOCK);
    let event = read_event().map_err(blocked)?;
    if event.hook_event_name.is_none() || GATES.iter().any(|gate| event.is(gate)) {
        gate(adapter, options, &event, console).map_err(blocked)?;
    } else if RESULTS.iter().any(|result| event.is(result)) {
        cli::exit_on_panic(WARN);
        let recorded = context_of(options, &event, console)
            .and_then(|context| prompted::record_yes(adapter, context, &event));
        recorded.map_err(|error| error.with_exit(WARN))?;
    } else if event.is("SubagentStop") || event.is("SessionEnd") {
        cli::exit_on_panic(exit::FAILED);
        subagent::finish(&Context::open(&options)?, &event)?;
    }
    Ok(exit::SUCCESS)
}

fn read_event() -> Result<Event> {
    let mut payload = Vec::new();
    io::stdin().take(PAYLOAD_LIMIT + 1).read_to_end(&mut payload).or_cannot(|| "read the hook's input")?;
    if payload.len() as u64 > PAYLOAD_LIMIT {
        return Err(
            Error::new("the hook's input is over the limit of 64 MiB").hint("write the file in parts")
        );
    }
    serde_json::from_slice(&payload).map_err(|reason| {
        Error::new(format!("the hook's input is not a harness's JSON event: {reason}"))
            .hint("a harness runs this command; `previewexec install HARNESS` sets that up")
    })
}

fn context_of(options: Options, event: &Event, console: &mut Console) -> Result<Context> {
    // The harness's directory may be gone by now. With the workspace pinned, nothing depends on it.
    let cwd = event.cwd.clone().filter(|cwd| cwd.is_dir()).or_else(|| options.workspace.clone());
    let context = Context::open(&Options { cwd, ..options })?;
    context.recovered.iter().for_each(|message| console.notice(message));
    Ok(context)
}

fn gate(adapter: &dyn Adapter, options: Options, event: &Event, console: &mut Console) -> Result<()> {
    if event.tool_name.is_empty() {
        return Err(Error::new("the hook's input names no tool").hint("register it for tool calls only"));
    }
    let answer = decide::answer(adapter, context_of(options, event, console)?, event)?;
    match adapter.reply(answer, event) {
        Some(reply) => text::write_json(&mut *console.out, &reply).and_then(|()| console.out.flush()),
        None => Ok(()),
    }
    .or_cannot(|| "answer the hook")
}

fn blocked(error: Error) -> Error {
    let next_step = error.next_step().unwrap_or("tell the user; `previewexec doctor` may find the cause");
    Error::new(format!("this call was blocked: {}", error.cause())).hint(next_step).with_exit(BLOCK)
}

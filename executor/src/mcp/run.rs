//! The tools `run` and `preview`.

use std::path::PathBuf;
use std::time::Duration;

use rmcp::handler::server::tool::{IntoCallToolResult, schema_for_output};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use rmcp::{Json, RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approval::{Answered, Asking, Decided, Retry};
use super::{Page, Server};
use crate::error::OrCannot;
use crate::fleet::Status;
use crate::report::{Decision, Disposition, Effect, Kind, Request};
use crate::{Call, Captured, Error, Outcome, Result, exit};

/// Both streams and the effects together stay within what clients pass on to a model.
const STREAM_BYTES: usize = 16 * 1024;
const EFFECT_BYTES: usize = 8 * 1024;
const MOST_EFFECTS: usize = 100;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// A shell line, for bash. It has no input, and each call starts a new shell.
    command: String,
    /// The directory to run in, absolute or relative to the workspace. The default is the workspace.
    cwd: Option<PathBuf>,
    /// End the command after this many seconds, with nothing applied. The default is 600.
    timeout_seconds: Option<f64>,
    /// Preview offline, then run again on the real files. For servers and watchers; it cannot be undone.
    #[serde(default)]
    live: bool,
}

/// What came of a command.
#[derive(Serialize, JsonSchema)]
pub(super) struct Ran {
    /// Names the run, for `show`.
    id: String,
    outcome: Ending,
    /// What the policy said of the run as a whole.
    verdict: Decision,
    /// The command's own status. Null if it never ran or was ended.
    exit_code: Option<u8>,
    /// What was not done, and what to do next. Empty when all was within bounds.
    message: String,
    /// The start and end of standard output.
    stdout: String,
    /// The start and end of standard error.
    stderr: String,
    /// Whatever was not allowed, then changes and connections. A preview also lists reads and programs.
    effects: Vec<Effect>,
    /// How many more there were.
    effects_omitted: usize,
    /// The request that the run opened.
    request: Option<Request>,
}

/// Only `applied` means that the command's changes are on the real files. `granted` means that a person
/// allowed what it lacked, and that it must be run again.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Ending {
    Applied,
    Previewed,
    Pending,
    Granted,
    Denied,
    Conflict,
    Timeout,
    Error,
}

#[tool_router(router = run_tools, vis = "pub(super)")]
impl Server {
    /// Run a shell command in a sandbox. Its changes are applied if they are within your permissions;
    /// otherwise nothing is applied, and someone is asked.
    #[tool(title = "Run a command", output_schema = schema_for_output::<Ran>())]
    async fn run(
        &self,
        Parameters(arguments): Parameters<Arguments>,
        retry: Retry,
        client: RequestContext<RoleServer>,
    ) -> Answered {
        self.with_approval(self.execute(arguments, false, &client), retry, &client).await
    }

    /// See what a shell command would change and whether that is allowed. Nothing is applied, and no
    /// connection leaves.
    #[tool(
        title = "Preview a command",
        output_schema = schema_for_output::<Ran>(),
        annotations(read_only_hint = true, open_world_hint = false)
    )]
    async fn preview(
        &self,
        Parameters(arguments): Parameters<Arguments>,
        client: RequestContext<RoleServer>,
    ) -> Result<Ran> {
        self.execute(arguments, true, &client).await
    }
}

impl Server {
    async fn execute(
        &self,
        arguments: Arguments,
        dry_run: bool,
        client: &RequestContext<RoleServer>,
    ) -> Result<Ran> {
        let timeout = match arguments.timeout_seconds {
            None => DEFAULT_TIMEOUT,
            Some(seconds) => Duration::try_from_secs_f64(seconds)
                .ok()
                .filter(|timeout| !timeout.is_zero())
                .ok_or_else(|| Error::new("timeout_seconds must be a positive number"))?,
        };
        let mut options = self.agent.clone();
        options.cwd = options.cwd.map(|workspace| workspace.join(arguments.cwd.unwrap_or_default()));
        let call = Call::line(arguments.command)
            .options(options)
            .capture(STREAM_BYTES)
            .dry_run(dry_run)
            .live(arguments.live && !dry_run)
            .timeout(timeout);

        // Dropping the call's future ends the command.
        let outcome = tokio::select! {
            outcome = call.run_async() => outcome,
            () = report_progress_until_cancelled(client) => return Err(Error::new("the call was cancelled")),
        };
        tokio::task::spawn_blocking(move || Ran::new(outcome, dry_run)).await.or_cannot(|| "report the run")
    }
}

/// Clients give up on a call that stays silent for long.
async fn report_progress_until_cancelled(client: &RequestContext<RoleServer>) {
    for seconds in 1_u32.. {
        if tokio::time::timeout(PROGRESS_INTERVAL, client.ct.cancelled()).await.is_ok() {
            return;
        }
        if let Some(token) = client.meta.get_progress_token() {
            let progress = ProgressNotificationParam::new(token, seconds.into());
            let sent = client.peer.notify_progress(progress.with_message(format!("running for {seconds} s")));
            client.ct.run_until_cancelled(sent).await;
        }
    }
}

impl Ran {
    fn new(outcome: Outcome, with_reads: bool) -> Self {
        let report = outcome.summary().clone();
        let Page { items: effects, omitted: effects_omitted } = most_telling(outcome.effects(), with_reads);
        Self {
            id: report.id,
            outcome: report.outcome.into(),
            verdict: report.verdict,
            exit_code: report.exit,
            message: outcome.message,
            stdout: as_text(outcome.stdout),
            stderr: as_text(outcome.stderr),
            effects,
            effects_omitted,
            request: report.request,
        }
    }
}

/// What was not allowed, then changes and connections, then reads, as far as they fit.
fn most_telling(effects: impl Iterator<Item = Effect>, with_reads: bool) -> Page<Effect> {
    let (mut ranks, mut total) = (<[Vec<Effect>; 4]>::default(), 0);
    for effect in effects {
        let rank = match (effect.decision, effect.kind) {
            (Decision::Deny, _) => &mut ranks[0],
            (Decision::Escalate, _) => &mut ranks[1],
            (_, Kind::Read | Kind::Exec | Kind::Resolve) if with_reads => &mut ranks[3],
            (_, Kind::Read | Kind::Exec | Kind::Resolve) => continue,
            _ => &mut ranks[2],
        };
        total += 1;
        if rank.len() < MOST_EFFECTS {
            rank.push(effect);
        }
    }
    let items = Page::within(ranks.concat(), EFFECT_BYTES).items;
    Page { omitted: total - items.len(), items }
}

fn as_text(Captured { mut head, omitted, tail }: Captured) -> String {
    if omitted > 0 {
        head.extend(format!("\n[{omitted} bytes left out]\n").bytes().chain(tail));
    }
    String::from_utf8_lossy(&head).into_owned()
}

impl From<Disposition> for Ending {
    fn from(disposition: Disposition) -> Self {
        match disposition {
            Disposition::Applied => Self::Applied,
            Disposition::Previewed => Self::Previewed,
            Disposition::Pending => Self::Pending,
            Disposition::Denied => Self::Denied,
            Disposition::Conflict => Self::Conflict,
            Disposition::Timeout => Self::Timeout,
            Disposition::Error => Self::Error,
        }
    }
}

impl Asking for Ran {
    fn waiting_request(&self) -> Option<&str> {
        self.request.as_ref().filter(|_| self.outcome == Ending::Pending).map(|request| &*request.id)
    }

    fn conclude(mut self: Box<Self>, decided: Option<Result<Decided>>) -> Answered {
        match decided {
            None => {}
            Some(Ok(Decided { case, summary })) => {
                (self.outcome, self.message) = match case.status {
                    Status::Approved if case.request.staged => (Ending::Applied, summary),
                    Status::Approved => (Ending::Granted, format!("{summary}\nrun the command again")),
                    _ => (Ending::Denied, format!("{summary}\ndo not try it another way")),
                };
            }
            Some(Err(error)) => {
                let conflict = error.exit_code() == exit::CONFLICT;
                self.outcome = if conflict { Ending::Conflict } else { Ending::Error };
                self.message = error.to_string();
            }
        }
        self.into_call_tool_result()
    }
}

impl IntoCallToolResult for Ran {
    fn into_call_tool_result(self) -> Answered {
        let done = matches!(self.outcome, Ending::Applied | Ending::Previewed);
        if done { Ok(Json(self)) } else { Err(Json(self)) }.into_call_tool_result()
    }
}

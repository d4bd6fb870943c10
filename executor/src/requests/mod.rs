//! Looking at runs and requests, and deciding them.

mod decide;
mod lander;
mod progress;
mod show;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::PathBuf;

pub(crate) use decide::approve_with_progress;
pub use decide::{Approval, approve, deny};
pub(crate) use lander::Lander;
use previewexec_policy::authority::HUMAN;
use previewexec_policy::lossless;
pub(crate) use progress::with_progress_line;
use schemars::JsonSchema;
use serde::Serialize;
pub(crate) use show::Entry;
pub use show::{Shown, diff, show};

use crate::apply::Expired;
use crate::error::OrCannot;
use crate::fleet::Fleet;
use crate::report::Effect;
use crate::state::{Area, State};
use crate::{Context, Result, text};

/// A request that waits.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Waiting {
    /// For `show`, `approve` and `deny`.
    pub id: String,
    /// The agent that asks.
    pub agent: String,
    /// An agent's name, or `human`.
    pub approver: String,
    /// What is asked, on one line.
    pub question: String,
    /// When it was opened, in RFC 3339.
    pub opened: String,
    /// The workspace that it was opened in.
    pub workspace: String,
}

/// The requests that wait, of those that the caller may see. Oldest first.
pub fn pending(context: &Context) -> Result<Vec<Waiting>> {
    let requests = Fleet::open(context)?.pending()?.into_iter().map(|case| case.request);
    let waiting = requests.map(|request| Waiting {
        id: request.id,
        agent: request.agent,
        approver: request.approver,
        question: request.question,
        opened: format!("{:.0}", request.opened_at),
        workspace: request.workspace,
    });
    Ok(waiting.collect())
}

/// "a person", or the agent by name.
pub(crate) fn approver(name: &str) -> String {
    if name == HUMAN { "a person".to_owned() } else { format!("agent \"{name}\"") }
}

/// A run's first request has the run's id, and its second that id and `-2`.
pub(crate) fn request_id(run: &str, ordinal: u32) -> String {
    if ordinal == 1 { run.to_owned() } else { format!("{run}-{ordinal}") }
}

fn run_of(request: &str) -> &str {
    request.split('-').next().unwrap_or(request)
}

/// Closes the request that waited on a stage that is gone.
pub(crate) fn close_expired(fleet: &Fleet, expired: &Expired) {
    let reason = format!("its stage was dropped: {}", expired.reason);
    let ids = (1..).map(|ordinal| request_id(&expired.id, ordinal));
    // Only a run's last request can still wait, and a run asks a few times at most.
    ids.take(64).for_each(|id| drop(fleet.withdraw(&id, &reason)));
}

/// A receipt holds only the first effects, so a kept stage has all of them beside it, one JSON object a line.
fn effects_file(state: &State, run: &str) -> PathBuf {
    state.area(Area::Kept).join(format!("{run}.effects"))
}

pub(crate) fn keep_effects(
    state: &State,
    run: &str,
    mut effects: impl Iterator<Item = Effect>,
) -> Result<()> {
    let written = File::create(effects_file(state, run)).map(BufWriter::new).and_then(|mut file| {
        effects.try_for_each(|effect| text::write_json(&mut file, &effect))?;
        file.flush()
    });
    written.or_cannot(|| "record the stage's effects")
}

/// Unlike asking the store, this does not wait for a run that is still going on.
fn is_kept(state: &State, run: &str) -> bool {
    effects_file(state, run).exists()
}

/// `None` if the stage is not kept.
fn kept_effects(state: &State, run: &str) -> Result<Option<impl Iterator<Item = Result<Effect>> + use<>>> {
    let step = || "read the stage's effects";
    let file = match File::open(effects_file(state, run)) {
        Err(reason) if reason.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.or_cannot(step)?,
    };
    let effects = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
    Ok(Some(effects.map(move |effect| effect.or_cannot(step))))
}

/// The caller's context in the workspace that a record names, whose policy is the one that counts.
fn in_workspace(context: &Context, workspace: &str) -> Result<Context> {
    match lossless::decode(workspace).map(PathBuf::from) {
        Some(other) if other != context.workspace() && context.inside.is_none() && other.is_dir() => {
            context.moved_to(&other)
        }
        _ => Ok(context.clone()),
    }
}

//! Remembers the calls that went to a harness's own prompt, so that a yes can be recorded.
//!
//! No harness tells a hook the answer. But it runs the tool only after a yes, and it reports that.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;
use std::time::Duration;

use super::event::{Event, Input};
use super::{Adapter, files, subagent};
use crate::context::login_name;
use crate::error::OrCannot;
use crate::fleet::Fleet;
use crate::report::Disposition;
use crate::state::Area;
use crate::{Caller, Context, Result, text};

const PREFIX: &str = "prompted-";
/// A no leaves its note behind, since nothing reports it.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The file that holds the id of one tool call's request.
pub(super) struct Note(PathBuf);

impl Note {
    /// `changes` are those that the hook's answer makes to the call.
    pub fn on(adapter: &dyn Adapter, context: &Context, event: &Event, changes: &Input) -> Self {
        let call = event.tool_use_id.clone().unwrap_or_else(|| adapter.fingerprint(event, changes));
        let key = format!("{}\0{}\0{call}", subagent::key(context, event), event.tool_name);
        let name = format!("{PREFIX}{:.24}", blake3::hash(key.as_bytes()).to_hex());
        Self(context.state.area(Area::Harness).join(name))
    }

    pub fn write(&self, context: &Context, request: &str) -> Result<()> {
        for path in files::entries(&context.state.area(Area::Harness))? {
            let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
            let is_note =
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()));
            if is_note && age().is_some_and(|age| age > LIFETIME) {
                Self(path).remove()?;
            }
        }
        fs::write(&self.0, request).or_cannot(|| "remember the question")
    }

    /// Returns whether it was there.
    pub fn remove(&self) -> Result<bool> {
        match fs::remove_file(&self.0) {
            Err(reason) if reason.kind() == NotFound => Ok(false),
            removed => removed.map(|()| true).or_cannot(|| format!("remove {}", text::path(&self.0))),
        }
    }
}

/// The ledger's name for whoever answers this harness's prompts.
pub(super) fn person(adapter: &dyn Adapter, context: &Context) -> String {
    format!("{} (in {})", login_name(&context.env), adapter.name())
}

/// Records the yes behind a tool call that has run, if it took one.
pub(super) fn record_yes(adapter: &dyn Adapter, mut context: Context, event: &Event) -> Result<()> {
    let note = Note::on(adapter, &context, event, &Input::new());
    let Some(id) = files::read_text(&note.0)? else { return Ok(()) };
    if !note.remove()? {
        return Ok(());
    }
    context.caller = Caller::Person { name: person(adapter, &context) };
    let fleet = Fleet::open(&context)?;
    fleet.approve_in_hindsight(&id)?;
    let outcome = if event.has_failed() { Disposition::Error } else { Disposition::Applied };
    fleet.amend_receipt(&id, |report| report.outcome = outcome)
}

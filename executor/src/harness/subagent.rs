//! A lease for each of a harness's subagents, from its first tool call until it stops.
//!
//! The handle lies in the state directory, under a key that is safe to show in a command line.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;

use super::event::Event;
use super::files;
use crate::error::OrCannot;
use crate::fleet::{Fleet, LeaseTerms};
use crate::state::Area;
use crate::{Caller, Context, Error, Result, text};

/// `SESSION-SUBAGENT`. An event about a whole session gives the start that all its keys share.
pub fn key(context: &Context, event: &Event) -> String {
    let digest = |text: &str| blake3::hash(text.as_bytes()).to_hex()[..12].to_owned();
    let session = format!(
        "{}\0{}",
        text::unicode(context.workspace()),
        event.session_id.as_deref().unwrap_or_default()
    );
    format!("{}-{}", digest(&session), event.agent_id.as_deref().map(digest).unwrap_or_default())
}

fn file(context: &Context, key: &str) -> PathBuf {
    context.state.area(Area::Harness).join(key)
}

/// The subagent's handle, issued now if this is its first call. A lease that has ended is not replaced.
pub fn handle(context: &Context, key: &str, terms: LeaseTerms) -> Result<String> {
    let step = || "keep the subagent's lease";
    let mut file =
        File::options().read(true).append(true).create(true).open(file(context, key)).or_cannot(step)?;
    let mut handle = String::new();
    // A subagent's first calls may come at once.
    file.lock().and_then(|()| file.read_to_string(&mut handle)).or_cannot(step)?;
    if handle.is_empty() {
        handle = Fleet::open(context)?.issue_subagent_lease(terms)?.handle;
        file.write_all(handle.as_bytes()).or_cannot(step)?;
    }
    Ok(handle)
}

/// The handle behind a key that a rewritten command carries.
pub fn recall(context: &Context, key: &str) -> Result<String> {
    let is_key = key.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let handle = is_key.then(|| fs::read_to_string(file(context, key)).ok()).flatten();
    handle.ok_or_else(|| {
        Error::refused("this subagent has stopped, and its lease has ended").hint("start another")
    })
}

/// Ends the lease of a subagent that has stopped, or those of a whole session. One with a request
/// that waits is left to expire, since ending it would withdraw the request.
pub fn finish(context: &Context, event: &Event) -> Result<()> {
    let key = key(context, event);
    for path in files::entries(&context.state.area(Area::Harness))? {
        if !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(key.as_bytes())) {
            continue;
        }
        let handle = files::read_text(&path)?.unwrap_or_default();
        let holder = Context { caller: Caller::Lease { handle: handle.clone() }, ..context.clone() };
        let is_done =
            Fleet::open(&holder).and_then(|own| own.pending()).is_ok_and(|waiting| waiting.is_empty());
        if is_done {
            Fleet::open(context)?.revoke_lease(&handle)?;
        }
        if is_done || event.agent_id.is_none() {
            fs::remove_file(&path).or_cannot(|| format!("remove {}", text::path(&path)))?;
        }
    }
    Ok(())
}

//! Looking at runs and requests, and deciding them.

use std::io::Write;

use schemars::JsonSchema;
use serde::Serialize;

use crate::report::Report;
use crate::{Context, Result};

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
}

/// One run or request.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Shown {
    /// The same for a reader, safe for a terminal.
    pub text: String,
    /// The run's report. A request opened ahead of time has none.
    pub report: Option<Report>,
}

/// How to approve.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// Also save the narrowest rule to the policy.
    pub always: bool,
    /// Globs of paths to leave out.
    pub exclude: Vec<String>,
}

/// The requests that wait, of those that the caller may see.
pub fn pending(_context: &Context) -> Result<Vec<Waiting>> {
    todo!()
}

/// One run or request, by its id or the start of it. `None` is the latest.
pub fn show(_context: &Context, _id: Option<&str>) -> Result<Shown> {
    todo!()
}

/// Writes a run's changes as a unified diff that is safe for a terminal.
pub fn diff(_context: &Context, _id: &str, _out: &mut dyn Write) -> Result<()> {
    todo!()
}

/// Approves a request and applies its stage, if it has one. Returns what was done, for a reader.
pub fn approve(_context: &Context, _id: &str, _approval: &Approval) -> Result<String> {
    todo!()
}

/// Refuses a request and drops its stage. `always` also saves a rule. Returns what was done, for a reader.
pub fn deny(_context: &Context, _id: &str, _always: bool) -> Result<String> {
    todo!()
}

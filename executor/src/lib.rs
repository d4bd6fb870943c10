//! previewexec as a library: preview a command, check its effects, then apply or escalate.
//!
//! Build a [`Call`], run it, and read its [`Outcome`]. A call changes nothing in the process that
//! makes it, so any number of threads and tasks can make calls at once. [`requests`] shows and decides what
//! escalated, [`check`] asks the policy about one act, and [`fleet`] has leases, messages and notes.
#![forbid(unsafe_code)]

mod apply;
#[doc(hidden)]
pub mod cli;
mod config;
mod context;
mod doctor;
mod error;
pub mod fleet;
mod harness;
mod ledger;
mod mcp;
mod pipeline;
pub mod report;
pub mod requests;
mod state;
mod text;

pub use config::commands::check::{Answer, Question, answer as check};
pub use context::{Caller, Context, Options};
pub use error::{Error, Result, exit};
pub use pipeline::{Call, Cancel, Captured, Outcome};
pub use report::Report;

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct ExamplesInTheManual;

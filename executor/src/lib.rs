//! previewexec as a library: preview a command, check its effects, then apply or escalate.
#![forbid(unsafe_code)]

pub mod apply;
pub mod cli;
pub mod config;
pub mod context;
mod doctor;
pub mod error;
pub mod fleet;
mod ledger;
pub mod pipeline;
pub mod report;
pub mod requests;
pub mod state;
pub mod text;

pub use context::{Caller, Context, Options};
pub use error::{Error, Result, exit};
pub use pipeline::{Call, Cancel, Captured, Outcome};
pub use report::Report;

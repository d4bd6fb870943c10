//! The rules of previewexec. Pure: no I/O, no clock, no `unsafe`.
//!
//! [`PolicyFile`]s merge into a [`Policy`], which gives each agent its [`Permissions`]. [`check()`]
//! puts one [`Subject`] to them and returns a [`Ruling`].
#![forbid(unsafe_code)]

pub mod authority;
pub mod effect;
pub mod git;
pub mod harness;
pub mod host;
pub mod lossless;
pub mod shell;
pub mod units;

mod check;
mod defaults;
mod file;
mod pattern;
mod permissions;
mod places;
mod policy;
mod rules;
#[cfg(test)]
mod tests;

pub use check::{BYTECODE_DIRECTORY, Decision, Ground, Hiding, Ruling, Subject, check, check_staged};
pub use defaults::variables::QUIET_VARIABLES;
pub use file::{Limits, PolicyError, PolicyFile, Table, amend};
pub use permissions::{Permissions, is_inherited};
pub use places::{Location, Places, Site, TempOwner, join};
pub use policy::{Imported, MAIN_AGENT, Policy};
pub use rules::{List, Rule, RuleSet};

/// A value that cannot be read. The message gives the cause and the right form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} {why}")]
pub struct BadValue {
    value: String,
    why: String,
}

impl BadValue {
    pub(crate) fn new(value: &str, why: impl Into<String>) -> Self {
        Self { value: value.chars().take(200).collect(), why: why.into() }
    }
}

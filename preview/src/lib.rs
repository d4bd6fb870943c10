//! Builds the sandbox, runs one command in it, and returns what the command did.
//!
//! This crate holds no rule: whatever must be decided while the command runs is put to a [`Gate`].

mod control;
mod gate;
mod observed;
mod spec;
mod sys;

pub mod net;
pub mod stage;

pub use control::Control;
pub use gate::{Admission, Gate, SUPERVISOR_SOCKET};
pub use observed::{Attempt, Distortion, EndedProcess, Ending, Exit, Limit, Observed, SetupError, Step};
pub use spec::{Cover, CoverKind, Limits, Route, Spec};

use std::sync::Arc;

/// Runs the command to its end. No process of it is left when this returns.
pub fn run(_spec: Spec, _gate: Arc<dyn Gate>, _control: &Control) -> Result<Observed, SetupError> {
    todo!()
}

//! The one pipeline: choose a route, run, check, then apply or escalate.

mod call;
mod outcome;

pub use call::{Call, Cancel};
pub use outcome::{Captured, Outcome};

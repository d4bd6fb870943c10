//! The one pipeline: choose a route, run, check, then apply or escalate.

mod call;
mod capture;
mod outcome;
mod ports;
mod prompt;

pub use call::{Call, Cancel};
pub use capture::Captured;
pub use outcome::Outcome;

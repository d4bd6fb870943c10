//! The one pipeline: choose a route, run, check, then apply or escalate.

mod call;
mod capture;
mod conclusion;
mod findings;
mod gate;
mod input;
mod job;
pub(crate) mod listing;
mod message;
mod outcome;
mod petition;
mod ports;
mod program;
mod prompt;
mod routes;
mod sandbox;
mod settle;
pub(crate) mod stage_places;
mod stuck;

pub use call::{Call, Cancel};
pub use capture::Captured;
pub(crate) use message::conflict_lines;
pub use outcome::Outcome;

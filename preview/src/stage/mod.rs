//! The stage: where a previewed command's writes land, and what they amount to.

mod layout;

pub use layout::{Identity, Layer, Rename, Stage, StandIn, Timestamp, Touch};

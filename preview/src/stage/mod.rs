//! The stage: where a previewed command's writes land, and what they amount to.

mod changes;
mod layout;
mod trash;

pub use changes::{Changes, PathError, ScanOptions, StagedWrite};
pub use layout::{Identity, Layer, Rename, Stage, StandIn, Timestamp, Touch};
pub use trash::{TRASH, empty_trash, remove_tree};

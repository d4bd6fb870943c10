//! The stage: where a previewed command's writes land, and what they amount to.

mod changes;
mod compare;
pub mod files;
mod layout;
mod links;
mod notices;
mod origins;
mod parallel;
mod renames;
mod scan;
mod touches;
mod trash;
mod writes;

pub use changes::{Change, Changes, Entry, EntryId};
pub use files::PathError;
pub use layout::{Identity, Layer, LinkedFile, Rename, RenameKind, Stage, StandIn, Timestamp};
pub use notices::{Notice, Notices};
pub use parallel::{BATCH, in_parallel};
pub use scan::ScanOptions;
pub use touches::{Touch, Touches};
pub use trash::{REPLACED_SUFFIX, TRASH, empty_trash, remove_tree};
pub(crate) use writes::LinkEnd;
pub use writes::StagedWrite;

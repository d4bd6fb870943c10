//! The kinds of pattern that rules are written in.

mod command;
mod domain;
mod path;
mod wildcard;

pub(crate) use command::{CommandPattern, Words};
pub(crate) use domain::DomainPattern;
pub(crate) use path::PathPattern;
pub(crate) use wildcard::Wildcard;

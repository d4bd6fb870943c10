//! Tests this host, and names the remedy when the sandbox cannot be built.

mod host;
mod remedy;

pub(crate) use remedy::remedy_for;

//! End-to-end tests of the built binary, a file per behaviour.

mod doctor;
mod escape;
mod fleet;
mod native;
mod real_work;
mod support;

//! End-to-end tests of the built binary, a file per behaviour.

mod bad_input;
mod doctor;
mod escape;
mod fleet;
mod limits;
mod mcp;
mod native;
mod nested;
mod outcome;
mod processes;
mod prompt;
mod python;
mod real_work;
mod requests;
mod routes;
mod support;
mod text_safety;
mod wrapper;

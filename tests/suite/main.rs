//! End-to-end tests of the built binary, a file per behaviour.

mod support;

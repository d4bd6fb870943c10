//! The rules of previewexec. Pure: no I/O, no clock, no `unsafe`.
#![forbid(unsafe_code)]

pub mod effect;

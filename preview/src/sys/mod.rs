//! Safe wrappers for the system calls that no crate covers.
#![allow(unsafe_code)]

pub(crate) mod attributes;
pub(crate) mod generation;
pub(crate) mod landlock;
pub(crate) mod lease;
pub(crate) mod mount;
pub(crate) mod net;
pub(crate) mod owner;
pub(crate) mod process;
pub(crate) mod seccomp;
pub(crate) mod socket;

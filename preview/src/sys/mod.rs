//! Safe wrappers for the system calls that no crate covers.
#![allow(unsafe_code)]

pub(crate) mod net;

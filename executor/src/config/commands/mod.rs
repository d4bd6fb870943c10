//! The commands `check`, `init` and `trust`.

pub mod check;
pub mod init;
pub mod trust;

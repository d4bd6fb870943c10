//! The user's upstream proxies, as the environment names them.

use std::ffi::OsString;

/// Where allowed connections go next. The default is to dial directly.
#[derive(Clone, Debug, Default)]
pub struct Proxies {}

impl Proxies {
    /// Reads the proxy variables and removes them from `env`.
    pub fn take_from(_env: &mut Vec<(OsString, OsString)>) -> Self {
        todo!()
    }
}

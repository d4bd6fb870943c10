//! Who is calling, and from where.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::state::State;

/// The agent when none is named.
pub const DEFAULT_AGENT: &str = "main";
/// Holds a lease's handle, in place of `--lease`. It never reaches the command.
pub const LEASE_VARIABLE: &str = "PREVIEWEXEC_LEASE";

/// What a caller says about itself: the flags that every command takes, and its surroundings.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The working directory. `None` is this process's.
    pub cwd: Option<PathBuf>,
    /// The whole environment, which also says where home, state and configuration are. `None` is
    /// this process's.
    pub env: Option<Vec<(OsString, OsString)>>,
    /// A policy file to use in place of the project's.
    pub policy: Option<PathBuf>,
    /// The workspace, in place of the enclosing git work tree.
    pub workspace: Option<PathBuf>,
    /// Call as this agent.
    pub agent: Option<String>,
    /// Call as the holder of this lease.
    pub lease: Option<String>,
    /// Call as this person.
    pub by: Option<String>,
    /// A person is at a terminal, and is the caller unless somebody else is named.
    pub at_terminal: bool,
}

/// The established caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A person, whose own commands run as [`DEFAULT_AGENT`]. Never inside a sandbox.
    Person {
        /// What the ledger records.
        name: String,
    },
    /// An agent of the policy, with no lease.
    Agent {
        /// Its name in the policy.
        name: String,
    },
    /// The holder of a lease. The ledger knows whether it is good, and whose it is.
    Lease {
        /// The secret that stands for the lease.
        handle: String,
    },
}

/// What every command starts from.
#[derive(Clone, Debug)]
pub struct Context {
    /// The caller's working directory, real and absolute.
    pub cwd: PathBuf,
    /// The caller's environment.
    pub env: Vec<(OsString, OsString)>,
    /// `--policy`, made absolute.
    pub policy_file: Option<PathBuf>,
    /// The state directory.
    pub state: State,
    /// Who is calling.
    pub caller: Caller,
    /// The id of the run whose sandbox the caller is inside. That sandbox established `caller`.
    pub inside: Option<String>,
}

impl Context {
    /// Finds the places, opens the state directory and establishes the caller.
    pub fn open(_options: &Options) -> Result<Self> {
        todo!()
    }

    /// The caller's name if it is a person. Otherwise refuses `act`, such as "trust a policy".
    pub fn person(&self, act: &str) -> Result<&str> {
        match &self.caller {
            Caller::Person { name } => Ok(name),
            _ => Err(Error::refused(format!("only a person may {act}"))
                .hint("ask the person you work for to do it from their own terminal")),
        }
    }

    /// One of the caller's environment variables.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }

    /// The workspace's real path.
    pub fn workspace(&self) -> &Path {
        todo!()
    }

    /// A path for display, relative to the workspace or home where it can be.
    pub fn display(&self, _path: &Path) -> String {
        todo!()
    }
}

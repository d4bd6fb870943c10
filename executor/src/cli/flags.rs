//! The flags that every command takes.

use std::io::{IsTerminal, stderr, stdin};
use std::path::PathBuf;

use crate::Options;

#[derive(clap::Args, Debug, Default, PartialEq)]
#[command(next_help_heading = "Who is calling, and where")]
pub(super) struct Common {
    /// Use this policy in place of the project's previewexec.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The workspace [default: the enclosing git work tree, else the current directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Call as this agent [default: main]
    #[arg(long, global = true, value_name = "NAME")]
    pub agent: Option<String>,
    /// Call under this lease; PREVIEWEXEC_LEASE does the same and stays out of process listings
    #[arg(long, global = true, value_name = "HANDLE")]
    pub lease: Option<String>,
    /// Call as this person, from a script; the name is recorded
    #[arg(long, global = true, value_name = "NAME")]
    pub by: Option<String>,
}

impl Common {
    pub(super) fn into_options(self) -> Options {
        let Self { policy, workspace, agent, lease, by } = self;
        let at_terminal = stdin().is_terminal() && stderr().is_terminal();
        Options { cwd: None, env: None, policy, workspace, agent, lease, by, at_terminal }
    }
}

//! A set of capabilities, in the policy's own syntax.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Capabilities, each entry in the syntax of the policy key of the same name. Never free text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    /// Globs of paths to read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    /// Globs of paths to write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<String>,
    /// Hosts to connect to, such as `example.com` or `*.example.org:443`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<String>,
    /// Paths of the host's Unix sockets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<String>,
    /// Protected commands, such as `git push origin main`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    /// Names of a harness's tools.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
}

impl Scope {
    /// Each list, with its key in the policy.
    pub fn lists(&self) -> [(&'static str, &Vec<String>); 6] {
        let Self { read, write, domains, sockets, commands, tools } = self;
        [
            ("read", read),
            ("write", write),
            ("domains", domains),
            ("sockets", sockets),
            ("commands", commands),
            ("tools", tools),
        ]
    }

    fn lists_mut(&mut self) -> [&mut Vec<String>; 6] {
        let Self { read, write, domains, sockets, commands, tools } = self;
        [read, write, domains, sockets, commands, tools]
    }

    pub fn is_empty(&self) -> bool {
        self.lists().iter().all(|(_, list)| list.is_empty())
    }

    /// Adds another's entries. Each list ends up sorted, with no entry twice.
    pub fn extend(&mut self, mut other: Self) {
        for (own, more) in self.lists_mut().into_iter().zip(other.lists_mut()) {
            own.append(more);
            own.sort_unstable();
            own.dedup();
        }
    }
}

//! The `[fleet]` table of a policy file.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::{Caps, Operation, Scope};
use crate::units::Time;

const DEFAULT_DEPTH: u32 = 3;
const DEFAULT_FAN_OUT: u32 = 16;
const DEFAULT_TTL: Duration = Duration::from_secs(8 * 3600);
const DEFAULT_HOPS: u32 = 4;

/// Command patterns that are a named operation in every policy.
const BUILT_IN_OPERATIONS: [(Operation, &str); 3] = [
    (Operation::Merge, "gh pr merge *"),
    (Operation::Merge, "glab mr merge *"),
    (Operation::Deploy, "terraform apply *"),
];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Triggers {
    commands: Vec<String>,
    tools: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a shell line, or a list of a program and its arguments")]
enum Notify {
    Line(String),
    Argv(Vec<String>),
}

/// The `[fleet]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FleetSettings {
    notify: Option<Notify>,
    /// No agent decides a write.
    pub writes_need_person: bool,
    /// Agents that read what strangers wrote.
    pub untrusted_input: Vec<String>,
    /// Agents that may promote notes to the shared namespace.
    pub promote_notes: Vec<String>,
    max_hops: Option<u32>,
    max_depth: Option<u32>,
    max_fan_out: Option<u32>,
    max_tokens: Option<u64>,
    lease_ttl: Option<Time>,
    /// For each agent, what it approves without being asked.
    pub preapprove: BTreeMap<String, Scope>,
    operations: BTreeMap<Operation, Triggers>,
}

impl FleetSettings {
    /// Adds a later file's table. Of a file that is not trusted, only restrictions count.
    pub fn merge(&mut self, other: Self, trusted: bool) {
        fn limit<T: Ord + Copy>(own: &mut Option<T>, other: Option<T>, default: T, trusted: bool) {
            if let Some(other) = other {
                *own = Some(if trusted { other } else { other.min(own.unwrap_or(default)) });
            }
        }
        limit(&mut self.max_hops, other.max_hops, DEFAULT_HOPS, trusted);
        limit(&mut self.max_depth, other.max_depth, DEFAULT_DEPTH, trusted);
        limit(&mut self.max_fan_out, other.max_fan_out, DEFAULT_FAN_OUT, trusted);
        limit(&mut self.max_tokens, other.max_tokens, u64::MAX, trusted);
        limit(&mut self.lease_ttl, other.lease_ttl, Time(DEFAULT_TTL), trusted);
        self.writes_need_person |= other.writes_need_person;
        self.untrusted_input.extend(other.untrusted_input);
        for (operation, triggers) in other.operations {
            let own = self.operations.entry(operation).or_default();
            own.commands.extend(triggers.commands);
            own.tools.extend(triggers.tools);
        }
        if trusted {
            self.notify = other.notify.or(self.notify.take());
            self.promote_notes.extend(other.promote_notes);
            for (agent, scope) in other.preapprove {
                self.preapprove.entry(agent).or_default().extend(scope);
            }
        }
    }

    /// The program and arguments to run when a request opens. Empty if there is none.
    pub fn notify(&self) -> Vec<&str> {
        match &self.notify {
            Some(Notify::Line(line)) => vec!["/bin/sh", "-c", line],
            Some(Notify::Argv(argv)) => argv.iter().map(String::as_str).collect(),
            None => Vec::new(),
        }
    }

    /// The first word of the notify command, as the policy spells it.
    pub fn notify_program(&self) -> Option<&str> {
        match self.notify.as_ref()? {
            Notify::Line(line) => line.split_whitespace().next().map(|word| word.trim_matches(['"', '\''])),
            Notify::Argv(argv) => argv.first().map(String::as_str),
        }
    }

    /// The longest chain of dispatches.
    pub fn max_hops(&self) -> u32 {
        self.max_hops.unwrap_or(DEFAULT_HOPS)
    }

    /// The caps of a root lease, where its issuer names none.
    pub fn caps(&self) -> Caps {
        Caps {
            depth: self.max_depth.unwrap_or(DEFAULT_DEPTH),
            fan_out: self.max_fan_out.unwrap_or(DEFAULT_FAN_OUT),
            tokens: self.max_tokens,
        }
    }

    /// The lifetime of a root lease, where its issuer names none.
    pub fn lease_ttl(&self) -> Duration {
        self.lease_ttl.map_or(DEFAULT_TTL, |time| time.0)
    }

    /// Each command pattern that names an operation.
    pub fn commands(&self) -> impl Iterator<Item = (Operation, &str)> {
        BUILT_IN_OPERATIONS.into_iter().chain(self.triggers(|triggers| &triggers.commands))
    }

    /// Each tool pattern that names an operation.
    pub fn tools(&self) -> impl Iterator<Item = (Operation, &str)> {
        self.triggers(|triggers| &triggers.tools)
    }

    fn triggers(&self, list: fn(&Triggers) -> &Vec<String>) -> impl Iterator<Item = (Operation, &str)> {
        self.operations.iter().flat_map(move |(operation, triggers)| {
            list(triggers).iter().map(|text| (*operation, text.as_str()))
        })
    }

    /// Command patterns that only a person may approve.
    pub fn operation_commands(&self) -> impl Iterator<Item = &str> {
        self.commands().map(|(_, pattern)| pattern)
    }

    /// Tools that only a person may approve.
    pub fn operation_tools(&self) -> impl Iterator<Item = &str> {
        self.tools().map(|(_, pattern)| pattern)
    }
}

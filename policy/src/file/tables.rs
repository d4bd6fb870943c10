//! The tables and keys of a policy file.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer, de};

use super::limits::LimitsTable;
use crate::authority::FleetSettings;
use crate::effect::Host;
use crate::permissions::Mode;
use crate::rules::Pattern;
use crate::{BadValue, List, Places, host};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tables {
    pub(crate) workspace: Option<String>,
    pub(crate) agents: BTreeMap<String, AgentTable>,
    pub(crate) modes: BTreeMap<String, AgentTable>,
    pub(crate) protect: ProtectTable,
    pub(crate) deny: DenyTable,
    pub(crate) hosts: BTreeMap<HostName, Pin>,
    pub(crate) limits: LimitsTable,
    pub(crate) fleet: FleetSettings,
}

impl Tables {
    pub(super) fn widen(&self) -> bool {
        self.agents.values().chain(self.modes.values()).any(AgentTable::widens)
            || !self.hosts.is_empty()
            || self.limits != LimitsTable::default()
            || self.fleet != FleetSettings::default()
    }
}

/// `[agents.NAME]` or `[modes.NAME]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentTable {
    pub(crate) mode: Option<String>,
    pub(crate) parent: Option<String>,
    read: Paths,
    write: Paths,
    domains: Domains,
    sockets: Paths,
    env: Names,
    pub(crate) live: Commands,
    pub(crate) devices: Vec<Device>,
    pub(crate) tools: Option<Names>,
    pub(crate) disallowed_tools: Names,
    pub(crate) confine_reads: bool,
}

impl AgentTable {
    pub(crate) fn allowed(&self) -> impl Iterator<Item = (List, &str)> {
        let paths = self.read.as_list(List::Read).chain(self.write.as_list(List::Write));
        let network = self.domains.as_list(List::Domains).chain(self.sockets.as_list(List::Sockets));
        paths.chain(network).chain(self.env.as_list(List::Env))
    }

    fn widens(&self) -> bool {
        self.allowed().next().is_some()
            || self.mode.as_ref().is_some_and(|mode| Mode::named(mode) != Some(Mode::ReadOnly))
            || self.parent.is_some()
            || !self.live.0.is_empty()
            || !self.devices.is_empty()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProtectTable {
    write: Paths,
    domains: Domains,
    commands: Commands,
    tools: Names,
}

impl ProtectTable {
    pub(crate) fn rules(&self) -> impl Iterator<Item = (List, &str)> {
        (self.write.as_list(List::Write).chain(self.domains.as_list(List::Domains)))
            .chain(self.commands.as_list(List::Commands))
            .chain(self.tools.as_list(List::Tools))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DenyTable {
    read: Paths,
    write: Paths,
    domains: Domains,
    sockets: Paths,
    env: Names,
    commands: Commands,
    tools: Names,
}

impl DenyTable {
    pub(crate) fn rules(&self) -> impl Iterator<Item = (List, &str)> {
        (self.read.as_list(List::Read).chain(self.write.as_list(List::Write)))
            .chain(self.domains.as_list(List::Domains))
            .chain(self.sockets.as_list(List::Sockets))
            .chain(self.env.as_list(List::Env))
            .chain(self.commands.as_list(List::Commands))
            .chain(self.tools.as_list(List::Tools))
    }
}

type Paths = Patterns<{ List::Write as usize }>;
type Domains = Patterns<{ List::Domains as usize }>;
type Commands = Patterns<{ List::Commands as usize }>;
type Names = Patterns<{ List::Tools as usize }>;

/// Patterns in the syntax of one of [`List::ALL`]. Each is checked as it is read, where its line is known.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Patterns<const SYNTAX: usize>(Vec<Checked<SYNTAX>>);

impl<const SYNTAX: usize> Patterns<SYNTAX> {
    pub(crate) fn as_list(&self, list: List) -> impl Iterator<Item = (List, &str)> {
        self.0.iter().map(move |pattern| (list, pattern.0.as_str()))
    }
}

#[derive(Clone, Debug)]
struct Checked<const SYNTAX: usize>(String);

impl<'de, const SYNTAX: usize> Deserialize<'de> for Checked<SYNTAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Text(|text| {
            Pattern::parse(List::ALL[SYNTAX], text, &Places::default()).map(|_| Self(text.to_owned()))
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostName(pub(crate) String);

impl<'de> Deserialize<'de> for HostName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Text(|text| host::normalize_name(text.trim()).map(Self)))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pin(pub(crate) IpAddr);

impl<'de> Deserialize<'de> for Pin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| match text.trim().parse() {
            Ok(Host::Address(address)) => Ok(Self(address)),
            _ => Err(BadValue::new(text, "is not an address; write one like 127.0.0.1, with no port")),
        };
        // `db.test = ...` without quotes is a table `db` to TOML.
        deserializer.deserialize_str(Text(parse)).map_err(|error| match error.to_string().contains("map") {
            true => {
                de::Error::custom("a host name with dots needs quotes, as in \"db.test\" = \"127.0.0.1\"")
            }
            false => error,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Device(pub(crate) String);

impl<'de> Deserialize<'de> for Device {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Text(|text| {
            let pattern = Pattern::parse(List::Read, text, &Places::default())?;
            match pattern.as_path().is_some_and(|path| path.base().starts_with("/dev")) {
                true => Ok(Self(text.to_owned())),
                false => Err(BadValue::new(text, "is not a device; name one under /dev")),
            }
        }))
    }
}

/// Reads a string through a parser.
struct Text<T>(fn(&str) -> Result<T, BadValue>);

impl<T> de::Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

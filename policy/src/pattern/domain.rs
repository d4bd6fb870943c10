//! Domain patterns: names, wildcards, addresses and ranges, each with its ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::BadValue;
use crate::effect::{Destination, Host};
use crate::host::{self, is_local_address};

#[derive(Clone, Debug)]
pub(crate) struct DomainPattern {
    hosts: Hosts,
    /// `None` is 80 and 443, or any port of a pinned name.
    ports: Option<RangeInclusive<u16>>,
    /// A restriction's wildcards take in this machine too. A permission has to name it.
    restricts: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Hosts {
    All,
    Localhost,
    Name(String),
    /// The dot and what follows it.
    Beneath(String),
    Network(IpNet),
}

const EVERY_PORT: RangeInclusive<u16> = 0..=u16::MAX;

impl DomainPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, BadValue> {
        let (name, port) = host::split_port(text)?;
        // A pasted web address means the same as its bare name.
        let is_web_default =
            |port: &&str| ["80", "443"].contains(port) && !text.contains(&format!(":{port}"));
        let ports = match port.filter(|port| !is_web_default(port)) {
            None => None,
            Some("*") => Some(EVERY_PORT),
            Some(ports) => {
                let (low, high) = ports.split_once('-').unwrap_or((ports, ports));
                Some(host::parse_port(low)?..=host::parse_port(high)?)
            }
        };
        if ports.as_ref().is_some_and(RangeInclusive::is_empty) {
            return Err(BadValue::new(text, "has a range of ports that runs backwards"));
        }
        Ok(Self { hosts: Hosts::parse(name)?, ports, restricts: false })
    }

    /// The pattern as `[deny]` and `[protect]` read it, where no port means every port.
    pub(crate) fn restrict(&mut self) {
        self.ports.get_or_insert(EVERY_PORT);
        self.restricts = true;
    }

    pub(crate) fn matches(&self, destination: &Destination, pinned: Option<IpAddr>) -> bool {
        let port_matches = match &self.ports {
            Some(ports) => ports.contains(&destination.port),
            None => pinned.is_some() || [80, 443].contains(&destination.port),
        };
        let pin = pinned.filter(|_| self.restricts).map(Host::Address);
        port_matches && std::iter::once(&destination.host).chain(&pin).any(|host| self.names(host))
    }

    /// Whether the pattern takes in this host, on some port.
    pub(crate) fn names(&self, host: &Host) -> bool {
        self.has_hosts(&Hosts::one(host.clone()))
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        let ports_contained = match (&self.ports, &other.ports) {
            (Some(ours), Some(theirs)) => ours.contains(theirs.start()) && ours.contains(theirs.end()),
            (Some(ours), None) => *ours == EVERY_PORT,
            (None, Some(theirs)) => [80..=80, 443..=443].contains(theirs),
            (None, None) => true,
        };
        ports_contained && self.has_hosts(&other.hosts)
    }

    fn has_hosts(&self, other: &Hosts) -> bool {
        let is_local = |network: &IpNet| {
            network.prefix_len() >= 8
                && [network.network(), network.broadcast()].into_iter().all(is_local_address)
        };
        match (&self.hosts, other) {
            (ours, theirs) if ours == theirs => true,
            (Hosts::All, Hosts::Localhost) => self.restricts,
            (Hosts::All, Hosts::Network(theirs)) => self.restricts || !is_local(theirs),
            (Hosts::All, _) => true,
            (Hosts::Beneath(suffix), Hosts::Name(name) | Hosts::Beneath(name)) => name.ends_with(suffix),
            (Hosts::Localhost, Hosts::Network(theirs)) => self.restricts && theirs.addr().is_loopback(),
            (Hosts::Network(ours), Hosts::Localhost) => {
                ours.contains(&IpAddr::from(Ipv4Addr::LOCALHOST)) && (self.restricts || is_local(ours))
            }
            (Hosts::Network(ours), Hosts::Network(theirs)) => {
                ours.contains(theirs) && (self.restricts || is_local(ours) || !is_local(theirs))
            }
            _ => false,
        }
    }
}

impl Hosts {
    fn parse(text: &str) -> Result<Self, BadValue> {
        if text == "*" {
            return Ok(Self::All);
        }
        if let Some(suffix) = text.strip_prefix("*.") {
            return Ok(Self::Beneath(format!(".{}", host::normalize_name(suffix)?)));
        }
        if text.contains('*') || text.starts_with('.') {
            return Err(BadValue::new(text, "is no pattern; for subdomains, write it like *.example.org"));
        }
        if text.contains('/') {
            let network = text.replace(['[', ']'], "").parse::<IpNet>();
            let why = "has a path, but rules know only hosts; write the host, or a range like 10.0.0.0/8";
            return network
                .map(|network| Self::Network(network.trunc()))
                .map_err(|_| BadValue::new(text, why));
        }
        text.parse().map(Self::one)
    }

    fn one(host: Host) -> Self {
        match host {
            Host::Name(name) if name == "localhost" => Self::Localhost,
            Host::Name(name) => Self::Name(name),
            Host::Address(address) => match address.to_canonical() {
                IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST) => Self::Localhost,
                address => Self::Network(address.into()),
            },
        }
    }
}

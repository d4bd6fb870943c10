//! What the command's C library knows without asking: the hosts file and the resolver's settings.

use std::net::{IpAddr, Ipv4Addr};

use previewexec_policy::host::normalize_name;

pub(super) struct Files {
    hosts: Vec<(IpAddr, String)>,
    nameservers: Vec<IpAddr>,
    /// The first domain of the search list, after a dot.
    search_suffix: Option<String>,
    /// A name with fewer dots is tried with the search list first.
    ndots: usize,
    pub hostname: String,
}

impl Files {
    pub fn read() -> Self {
        let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        let hostname = read("/proc/sys/kernel/hostname");
        Self::parse(&read("/etc/hosts"), &read("/etc/resolv.conf"), hostname.trim())
    }

    pub fn parse(hosts: &str, resolv_conf: &str, hostname: &str) -> Self {
        let mut files = Self {
            hosts: Vec::new(),
            nameservers: Vec::new(),
            search_suffix: None,
            ndots: 1,
            hostname: hostname.to_ascii_lowercase(),
        };
        for (address, names) in entries(hosts) {
            // Block lists can be long, and name only addresses that never leave.
            if let Some(address) =
                parse_address(address).filter(|address| !super::namespace::is_own(*address))
            {
                files.hosts.extend(names.flat_map(normalize_name).map(|name| (address, name)));
            }
        }
        for (key, mut values) in entries(resolv_conf) {
            match key {
                "nameserver" => files.nameservers.extend(values.next().and_then(parse_address)),
                "search" | "domain" => {
                    let domain = values.next().and_then(|domain| normalize_name(domain).ok());
                    files.search_suffix = domain.map(|domain| format!(".{domain}"));
                }
                "options" => {
                    let mut ndots = values.filter_map(|option| option.strip_prefix("ndots:")?.parse().ok());
                    files.ndots = ndots.next_back().unwrap_or(files.ndots);
                }
                _ => {}
            }
        }
        if files.nameservers.is_empty() {
            // Where a C library turns when no server is named.
            files.nameservers.push(Ipv4Addr::LOCALHOST.into());
        }
        files
    }

    pub fn is_nameserver(&self, address: IpAddr) -> bool {
        self.nameservers.contains(&address)
    }

    pub fn names_of(&self, address: IpAddr) -> impl Iterator<Item = &str> {
        self.hosts.iter().filter(move |(known, _)| *known == address).map(|(_, name)| name.as_str())
    }

    pub fn is_this_machine(&self, address: IpAddr) -> bool {
        self.names_of(address).any(|name| name == self.hostname)
    }

    /// The name that the program asked for, before its library added a search domain. The stub answers
    /// every first guess, so under `ndots:5` all names would otherwise end in the cluster's domain. A bare
    /// name keeps the domain, as it cannot be told from the full name.
    pub fn as_typed<'a>(&self, query: &'a str) -> &'a str {
        let stem = self.search_suffix.as_ref().and_then(|suffix| query.strip_suffix(suffix));
        let was_extended = |stem: &&str| {
            (1..self.ndots).contains(&stem.matches('.').count())
                || *stem == self.hostname
                || *stem == "localhost"
        };
        stem.filter(was_extended).unwrap_or(query)
    }
}

/// The first word of each line, and the others.
fn entries(text: &str) -> impl Iterator<Item = (&str, std::str::SplitWhitespace<'_>)> {
    text.lines().filter_map(|line| {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        Some((words.next()?, words))
    })
}

fn parse_address(text: &str) -> Option<IpAddr> {
    Some(text.split('%').next()?.parse::<IpAddr>().ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_gives_every_name_of_an_address() {
        let hosts =
            "127.0.0.1 localhost\r\n192.0.2.7\tDB.corp.test. db # not.this\r\n192.0.2.9 box\n#192.0.2.7 old";
        let files = Files::parse(hosts, "", "Box");
        assert_eq!(files.names_of("192.0.2.7".parse().unwrap()).collect::<Vec<_>>(), ["db.corp.test", "db"]);
        assert!(files.is_this_machine("192.0.2.9".parse().unwrap()));
        assert!(!files.is_this_machine("192.0.2.7".parse().unwrap()));
        assert!(files.is_nameserver("127.0.0.1".parse().unwrap()));
    }

    #[test]
    fn a_search_domain_is_taken_off_only_where_the_library_added_it() {
        let cluster = Files::parse("", "search ns.svc.test svc.test\noptions edns0 ndots:5\n", "box");
        assert_eq!(cluster.as_typed("example.com.ns.svc.test"), "example.com");
        assert_eq!(cluster.as_typed("db.ns.svc.test.ns.svc.test"), "db.ns.svc.test");
        assert_eq!(cluster.as_typed("db.ns.svc.test"), "db.ns.svc.test");
        assert_eq!(cluster.as_typed("box.ns.svc.test"), "box");
        let office = Files::parse("", "search corp.test\n", "box");
        assert_eq!(office.as_typed("git.eu.corp.test"), "git.eu.corp.test");
    }
}

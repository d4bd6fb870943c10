//! Host names and addresses, read in one way for the resolver, the rules and the dialler.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::BadValue;
use crate::effect::Host;

/// Lower-cases a name and drops its final dot. Refuses any byte that a host name cannot hold, and
/// any name that a C library would read as an address.
pub fn normalize_name(name: impl AsRef<[u8]>) -> Result<String, BadValue> {
    let given = name.as_ref();
    let bad = |why: &str| Err(BadValue::new(&String::from_utf8_lossy(given), why));
    let name = given.strip_suffix(b".").unwrap_or(given);
    if !name.is_ascii() {
        return bad("is not ASCII; write an international name in its xn-- form");
    }
    if name.len() > 253 {
        return bad("is longer than the 253 bytes that a host name can have");
    }
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    for label in name.split('.') {
        if label.is_empty() || label.len() > 63 {
            return bad("is not a host name: each part between dots has 1 to 63 characters");
        }
        if !label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return bad("is not a host name: use letters, digits, '-', '_' and '.'");
        }
    }
    if name.rsplit('.').next().is_some_and(is_number) {
        return bad("ends in a number, so it is not a host name; write an address like 192.0.2.1");
    }
    Ok(name)
}

/// Whether an address leads to this machine, or to a service that trusts whoever is on its link.
/// An allowed name that resolves to one is refused, unless the policy pins it.
pub fn is_local_address(address: IpAddr) -> bool {
    /// Cloud metadata services outside the link-local ranges.
    const METADATA_V4: [Ipv4Addr; 3] =
        [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];
    const METADATA_V6: [Ipv6Addr; 2] = [
        Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
        Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
    ];
    match address {
        IpAddr::V4(v4) => {
            v4.is_loopback()
                || v4.is_link_local()
                || v4.is_multicast()
                || v4.is_broadcast()
                || v4.octets()[0] == 0
                || METADATA_V4.contains(&v4)
        }
        IpAddr::V6(v6) => match v6.segments() {
            // Compatible, mapped and NAT64 addresses all carry an IPv4 address; so do `::` and `::1`.
            [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_local_address(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
            }
            _ => v6.is_unicast_link_local() || v6.is_multicast() || METADATA_V6.contains(&v6),
        },
    }
}

pub(crate) fn parse(text: &str) -> Result<Host, BadValue> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    match bare.parse::<IpAddr>().ok().or_else(|| parse_inet_aton(text)) {
        Some(address) => Ok(Host::Address(address.to_canonical())),
        None => normalize_name(text).map(Host::Name),
    }
}

/// Splits `host:port` or `[address]:port`.
pub fn split_authority(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

/// Splits `host`, `host:port`, `[v6]:port` or a URL. A URL without a port gives its scheme's.
pub(crate) fn split_port(text: &str) -> Result<(&str, Option<&str>), BadValue> {
    let (scheme, authority) = match text.trim().split_once("://") {
        Some((scheme, rest)) => {
            let authority = rest.split(['/', '\\', '?', '#']).next().unwrap_or(rest);
            (Some(scheme), authority.rsplit('@').next().unwrap_or(authority))
        }
        None => (None, text.trim().trim_end_matches('/')),
    };
    match (split_authority(authority), scheme) {
        ((host, None), Some(scheme)) => match scheme_port(scheme) {
            Some(port) => Ok((host, Some(port))),
            None => Err(BadValue::new(text, "has a scheme whose port is not known; write it as host:port")),
        },
        (split, _) => Ok(split),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, BadValue> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| BadValue::new(text, "is not a port; use a number from 1 to 65535"))
}

fn scheme_port(scheme: &str) -> Option<&'static str> {
    Some(match scheme.to_ascii_lowercase().rsplit('+').next()? {
        "http" | "ws" => "80",
        "https" | "wss" => "443",
        "ssh" => "22",
        "git" => "9418",
        "postgres" | "postgresql" => "5432",
        "mysql" => "3306",
        "redis" => "6379",
        "mongodb" => "27017",
        _ => return None,
    })
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(hex) => hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// The older numeric forms, such as `127.1`, `0x7f000001` and `0177.0.0.1`.
fn parse_inet_aton(text: &str) -> Option<IpAddr> {
    let text = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let number = |part: &str| match part.strip_prefix("0x") {
        _ if !is_number(part) => None,
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => u32::from_str_radix(part, if part.starts_with('0') { 8 } else { 10 }).ok(),
    };
    let parts: Vec<u32> = text.split('.').map(number).collect::<Option<_>>()?;
    let (&last, leading) = parts.split_last()?;
    if leading.len() > 3 || leading.iter().any(|part| *part > 255) || last > u32::MAX >> (8 * leading.len()) {
        return None;
    }
    let bits = leading.iter().zip([24, 16, 8]).fold(last, |bits, (part, shift)| bits | part << shift);
    Some(Ipv4Addr::from_bits(bits).into())
}

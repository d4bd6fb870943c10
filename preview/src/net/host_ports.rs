//! Which ports answer on the host's loopback, learnt without connecting to any.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;

const LISTEN_STATE: &str = "0A";

pub(super) fn listening() -> BTreeSet<u16> {
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].into_iter().flat_map(File::open);
    // Listeners come first, and a busy host has many rows after them.
    let listeners =
        tables.flat_map(|table| BufReader::new(table).lines().skip(1).map_while(|row| listener(&row.ok()?)));
    listeners
        .filter(|(address, _)| address.is_loopback() || address.is_unspecified())
        .map(|(_, port)| port)
        .collect()
}

fn listener(row: &str) -> Option<(IpAddr, u16)> {
    let mut columns = row.split_whitespace();
    let (address, port) = columns.nth(1)?.split_once(':')?;
    columns.nth(1).filter(|state| *state == LISTEN_STATE)?;
    // The address is printed as 32-bit words in the machine's byte order.
    let word = |start| Some(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    let octets = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(&octets[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?).to_canonical(),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?))
}

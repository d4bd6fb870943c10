//! Connections from the host's side.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use previewexec_policy::effect::{Destination, Host};
use rustix::net::sockopt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::relay;
use crate::locked;

/// How long one address has to itself before the next is tried as well (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// The kernel finishes a handshake by itself after this.
pub(super) const LONGEST_UNANNOUNCED: Duration = Duration::from_millis(200);
const LOOKUP_LIFETIME: Duration = Duration::from_secs(30);
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Dialer {
    lookups: Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>,
    reached: Mutex<HashSet<Destination>>,
}

impl Dialer {
    /// The host's own answer for a name. This is the only place where a query leaves.
    pub async fn resolve(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let name = match host {
            Host::Address(address) => return Ok(vec![*address]),
            Host::Name(name) => name.clone(),
        };
        if let Some((when, addresses)) = locked(&self.lookups).get(&name)
            && when.elapsed() < LOOKUP_LIFETIME
        {
            return Ok(addresses.clone());
        }
        let query = (name.clone(), 0);
        let found = tokio::task::spawn_blocking(move || {
            crate::sys::net::use_built_in_name_services();
            query.to_socket_addrs()
        });
        let addresses: Vec<_> = found.await??.map(|address| address.ip().to_canonical()).collect();
        locked(&self.lookups).insert(name, (Instant::now(), addresses.clone()));
        Ok(addresses)
    }

    /// Whether the last connection to this destination went to another machine and succeeded.
    pub fn is_reachable_afar(&self, destination: &Destination) -> bool {
        locked(&self.reached).contains(destination)
    }

    /// The first of the addresses to answer. The last packet of the handshake waits for the first bytes or
    /// for [`announce`]. Until then the server has no connection to accept.
    pub async fn connect(&self, destination: &Destination, addresses: &[IpAddr]) -> io::Result<TcpStream> {
        let result = race(alternate_families(addresses), destination.port).await;
        if let Ok(stream) = &result {
            // The command's own probes end at the relay, and a NAT forgets a connection that stays idle.
            let _ = sockopt::set_tcp_keepidle(stream, KEEPALIVE_IDLE);
            let _ = sockopt::set_socket_keepalive(stream, true);
        }
        let peer = result.as_ref().ok().and_then(|stream| stream.peer_addr().ok());
        if peer.is_some_and(|peer| !peer.ip().is_loopback()) {
            locked(&self.reached).insert(destination.clone());
        } else {
            locked(&self.reached).remove(destination);
        }
        result
    }
}

/// Completes the handshake.
pub(super) fn announce(stream: impl std::os::fd::AsFd) {
    let _ = sockopt::set_tcp_quickack(stream, true);
}

async fn connect_quietly(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let _ = sockopt::set_tcp_quickack(&socket, false);
    if address.ip().is_loopback() {
        relay::stop_pacing(&socket);
    }
    socket.connect(address).await
}

async fn race(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::from_raw_os_error(libc::EHOSTUNREACH);
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(connect_quietly(SocketAddr::new(address, port)));
        }
        let patience = if untried.len() == 0 { Duration::MAX } else { HEAD_START };
        match tokio::time::timeout(patience, attempts.join_next()).await {
            Ok(None) => return Err(failure),
            Ok(Some(result)) => match result? {
                Ok(stream) => return Ok(stream),
                // A refusal says more than that the host has no route for the other family.
                Err(error) if failure.kind() != io::ErrorKind::ConnectionRefused => failure = error,
                Err(_) => {}
            },
            Err(_) => {}
        }
    }
}

/// Keeps the resolver's order within each family, so that a broken family costs one head start.
fn alternate_families(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let rank = |(index, address): (usize, &IpAddr)| {
        (addresses[..index].iter().filter(|earlier| earlier.is_ipv4() == address.is_ipv4()).count(), *address)
    };
    let mut ranked: Vec<_> = addresses.iter().enumerate().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_take_turns() {
        let parse = |list: [&str; 4]| list.map(|address| address.parse::<IpAddr>().unwrap());
        let sorted = alternate_families(&parse(["2001:db8::2", "2001:db8::1", "192.0.2.9", "192.0.2.1"]));
        assert_eq!(sorted, parse(["2001:db8::2", "192.0.2.9", "2001:db8::1", "192.0.2.1"]));
    }

    #[tokio::test]
    async fn the_next_address_is_tried_when_one_refuses() {
        let server = std::net::TcpListener::bind("127.0.0.3:0").unwrap();
        let address = server.local_addr().unwrap();
        let stream = race(vec![[127, 0, 0, 2].into(), address.ip()], address.port()).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), address);
    }
}

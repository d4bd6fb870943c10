//! Notices datagrams that were meant for the outside.
//!
//! Such a datagram finds no listener, and the kernel says so in an ICMP message that quotes its
//! destination. That covers every way of sending one.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use previewexec_policy::effect::{Destination, Host};
use rustix::net::{AddressFamily, Protocol, SocketType, ipproto};
use tokio::net::UdpSocket;

use super::engine::Engine;
use super::{Shared, namespace};

type Parser = fn(&[u8]) -> Option<SocketAddr>;

/// A family that the kernel lacks sends nothing, so it needs no watching.
pub(super) fn watch(shared: &Arc<Shared>, engine: &Engine) {
    let _ = watch_family(shared, engine, AddressFamily::INET, ipproto::ICMP, unreachable_v4);
    let _ = watch_family(shared, engine, AddressFamily::INET6, ipproto::ICMPV6, unreachable_v6);
}

fn watch_family(
    shared: &Arc<Shared>,
    engine: &Engine,
    family: AddressFamily,
    protocol: Protocol,
    parse: Parser,
) -> io::Result<()> {
    let socket = shared.inside.socket(family, SocketType::RAW, Some(protocol))?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    let _runtime = engine.enter();
    let socket = UdpSocket::from_std(socket.into())?;
    let (shared, pending) = (shared.clone(), shared.traffic.pending());
    engine.spawn(async move {
        let mut message = [0; 128];
        loop {
            let has_ended = tokio::select! {
                _ = socket.readable() => false,
                () = shared.traffic.ended() => true,
            };
            let mut receive = || Ok(rustix::io::read(&socket, &mut message).map(|n| parse(&message[..n]))?);
            // At the end the socket is read whether or not the runtime has heard that it is readable.
            while let Ok(target) =
                if has_ended { receive() } else { socket.try_io(tokio::io::Interest::READABLE, &mut receive) }
            {
                target.into_iter().for_each(|target| report(&shared, target));
            }
            if has_ended {
                return drop(pending);
            }
        }
    });
    Ok(())
}

fn report(shared: &Shared, target: SocketAddr) {
    if !namespace::is_own(target.ip()) {
        let host = shared.names.name_of(target.ip()).map_or(Host::Address(target.ip()), Host::Name);
        let destination = Destination { host, port: target.port() };
        let detail = format!("a UDP datagram to {destination} was not sent; only TCP leaves the sandbox");
        shared.record.distort("udp", detail);
    }
}

/// An IP header, ICMP's "port unreachable", then the IP and UDP headers of the datagram.
fn unreachable_v4(packet: &[u8]) -> Option<SocketAddr> {
    let header_length = |packet: &[u8]| Some(usize::from(packet.first()? & 0x0f) * 4);
    let quoted = packet.get(header_length(packet)?..)?.strip_prefix(&[3, 3])?.get(6..)?;
    let address = IpAddr::from(*quoted.get(16..)?.first_chunk::<4>()?);
    Some(SocketAddr::new(address, destination_port(quoted.get(header_length(quoted)?..)?)?))
}

/// The same, but the kernel leaves out the outer header.
fn unreachable_v6(packet: &[u8]) -> Option<SocketAddr> {
    let quoted = packet.strip_prefix(&[1, 4])?.get(6..)?;
    let address = IpAddr::from(*quoted.get(24..)?.first_chunk::<16>()?);
    Some(SocketAddr::new(address, destination_port(quoted.get(40..)?)?))
}

fn destination_port(udp: &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*udp.get(2..)?.first_chunk()?))
}

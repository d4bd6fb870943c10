//! The addresses, routes and sockets of the sandbox's network namespace.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use super::Inside;

/// The sandbox's own addresses, in the ranges that are set aside for benchmarks. Without an address
/// beyond loopback, `getaddrinfo` with `AI_ADDRCONFIG` would not even ask for a name.
pub(super) const OWN_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub(super) const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1);

const LOOPBACK_INDEX: u32 = 1;
const BACKLOG: i32 = 4096;

/// Runs inside the new namespace, with full capabilities.
pub(crate) fn bring_up() -> io::Result<()> {
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    submit(&socket, &[link_up(), new_address(OWN_V4.into())], new_address(OWN_V6.into()))
}

/// Makes every address local.
pub(super) fn add_routes(inside: &dyn Inside) -> io::Result<()> {
    let socket = inside.socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    submit(&socket, &[local_route(OWN_V4.into())], local_route(OWN_V6.into()))
}

/// Whether an address means the sandbox itself.
pub(super) fn is_own(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified() || address == OWN_V4 || address == OWN_V6
}

/// The loopback address of the same family.
pub(super) fn loopback(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// A non-blocking socket inside, of the family of `like`.
pub(super) fn socket(inside: &dyn Inside, like: IpAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = inside.socket(family, kind, None)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    if kind == SocketType::STREAM {
        super::relay::stop_pacing(&socket);
    }
    Ok(socket)
}

/// A non-blocking socket inside, bound to any address at all.
pub(super) fn bind(inside: &dyn Inside, address: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = socket(inside, address.ip(), kind)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_freebind(&socket, true)?;
    }
    net::bind(&socket, &address)?;
    Ok(socket)
}

pub(super) fn listen(inside: &dyn Inside, address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = bind(inside, address, SocketType::STREAM)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

/// The kernel handles requests before `send` returns, and answers only those that fail. The IPv6 one may
/// fail, as a kernel can be without IPv6.
fn submit(socket: &OwnedFd, required: &[Vec<u8>], ipv6: Vec<u8>) -> io::Result<()> {
    net::send(socket, &required.concat(), SendFlags::empty())?;
    let mut reply = [0; 20];
    if net::recv(socket, &mut reply, RecvFlags::DONTWAIT).is_ok() {
        let [.., a, b, c, d] = reply;
        return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])));
    }
    net::send(socket, &ipv6, SendFlags::empty())?;
    Ok(())
}

fn link_up() -> Vec<u8> {
    // struct ifinfomsg: family and type, index, flags, and the mask of flags to change.
    let up = libc::IFF_UP as u32;
    request(libc::RTM_NEWLINK, 0, &[0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes).concat())
}

fn new_address(address: IpAddr) -> Vec<u8> {
    let (family, octets) = family_and_octets(address);
    // struct ifaddrmsg: family, prefix length, flags and scope, then the index.
    let head = [family, octets.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
    let body = [&head[..], &LOOPBACK_INDEX.to_ne_bytes(), &attribute(libc::IFA_LOCAL, &octets)];
    request(libc::RTM_NEWADDR, libc::NLM_F_CREATE, &body.concat())
}

fn local_route(source: IpAddr) -> Vec<u8> {
    let (family, octets) = family_and_octets(source);
    // struct rtmsg: family, two prefix lengths, type of service, table, origin, scope, type and flags.
    let (table, origin) = (libc::RT_TABLE_LOCAL, libc::RTPROT_STATIC);
    let head = [family, 0, 0, 0, table, origin, libc::RT_SCOPE_HOST, libc::RTN_LOCAL, 0, 0, 0, 0];
    let device = attribute(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes());
    let body = [&head[..], &device, &attribute(libc::RTA_PREFSRC, &octets)];
    request(libc::RTM_NEWROUTE, libc::NLM_F_CREATE, &body.concat())
}

fn family_and_octets(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(v4) => (libc::AF_INET as u8, v4.octets().into()),
        IpAddr::V6(v6) => (libc::AF_INET6 as u8, v6.octets().into()),
    }
}

fn request(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let length = (size_of::<libc::nlmsghdr>() + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | flags) as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

/// Every value here is a multiple of four bytes long, so none needs padding.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
}

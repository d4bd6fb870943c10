//! Sockets. The supervisor makes every `connect` itself, so the address that it checked is the one used.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use previewexec_policy::effect::{Effect, FileType as Kind};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::Supervisor;
use super::call::{At, SocketCall};
use super::caller::Caller;
use super::held::Reply;
use super::resolve::Target;
use super::writes::{Intent, Site};
use crate::net::{Inside, Network};
use crate::sandbox::Sandbox;
use crate::sandbox::channel::Request;
use crate::sandbox::passed::is_same_file;
use crate::view::tree::{Tree, errno_of, path_to};
use crate::{SUPERVISOR_SOCKET, sys};

/// The C library tries these for names and logs, and does without them.
const SYSTEM_SERVICES: [&str; 8] = [
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd/userdb",
    "/run/systemd/resolve",
    "/run/systemd/journal",
    "/run/avahi-daemon",
    "/run/samba/winbindd",
    "/var/lib/sss/pipes",
];

/// Makes sockets in the sandbox's network namespace, by asking init.
pub(super) struct InnerSockets {
    pub sandbox: Arc<Sandbox>,
    pub namespace: OwnedFd,
}

impl Inside for InnerSockets {
    fn socket(
        &self,
        family: AddressFamily,
        kind: SocketType,
        protocol: Option<Protocol>,
    ) -> io::Result<OwnedFd> {
        let protocol = protocol.map_or(0, |protocol| protocol.as_raw().get());
        let request = Request::Socket { family: family.as_raw(), kind: kind.as_raw(), protocol };
        let made =
            self.sandbox.exchange(&request, &[self.namespace.as_fd()]).map_err(|error| error.source)?;
        made.ok_or_else(|| Errno::MFILE.into())
    }
}

impl Supervisor<'_> {
    pub(super) fn socket_call(&mut self, caller: Caller, call: SocketCall) -> Result<Reply> {
        match call {
            SocketCall::Connect(fd, address) => self.connect(caller, fd, address),
            SocketCall::Bind(fd, address) => self.bind(caller, fd, &address),
            SocketCall::SendTo { socket, address, flags } => self.send_to(caller, socket, &address, flags),
            SocketCall::Listen(fd, backlog) => self.listen(caller, fd, backlog),
            SocketCall::Make { kind, pair } => self.make_unix_socket(caller, kind, pair),
        }
    }

    /// Most commands never need it, so it waits for the first socket.
    pub(super) fn bring_up_loopback(&mut self) -> Result<()> {
        if !self.has_loopback {
            let namespace = [self.inner_sockets.namespace.as_fd()];
            self.sandbox.exchange(&Request::BringUpLoopback, &namespace).or(Err(Errno::NETDOWN))?;
            self.has_loopback = true;
        }
        Ok(())
    }

    fn network(&mut self) -> Result<Arc<Network>> {
        if self.network.is_none() {
            self.bring_up_loopback()?;
            let (inside, gate) = (Arc::clone(&self.inner_sockets) as Arc<dyn Inside>, Arc::clone(&self.gate));
            let network = Network::new(inside, gate, self.control.clone(), self.spec.network.clone());
            self.network = Some(Arc::new(network.map_err(errno_of)?));
        }
        self.network.clone().ok_or(Errno::NETDOWN)
    }

    fn socket_of(&self, caller: Caller, fd: RawFd) -> Result<OwnedFd> {
        let socket = caller.descriptor(fd)?;
        // Its process id may have gone to a process outside.
        if self.held.listener.is_waiting(caller.id) { Ok(socket) } else { Err(Errno::SRCH) }
    }

    fn connect(&mut self, caller: Caller, fd: RawFd, address: Vec<u8>) -> Result<Reply> {
        if let Some(path) = unix_path(&address) {
            return self.connect_by_path(caller, fd, path);
        }
        let socket = self.socket_of(caller, fd)?;
        let is_stream = sockopt::socket_type(&socket)? != SocketType::DGRAM;
        let destination = internet_address(&address).filter(|_| !is_connected(&socket));
        let network = destination.map(|_| self.network()).transpose()?;
        if !is_stream {
            network
                .zip(internet_address(&address))
                .map(|(network, to)| network.before_datagram(to))
                .transpose()
                .map_err(from_nix)?;
            return sys::socket::connect(socket.as_fd(), &address).map(|()| Reply::Done);
        }
        self.held.later(caller, move || {
            let mut address = address;
            if let Some((network, destination)) = network.zip(destination) {
                network.before_connect(destination).map_err(from_nix)?;
                if let Some(port) = network.detour(destination) {
                    crate::net::stop_pacing(&socket);
                    address[2..4].copy_from_slice(&port.to_be_bytes());
                }
            }
            sys::socket::connect(socket.as_fd(), &address).map(|()| Reply::Done)
        })
    }

    fn resolve_socket(&mut self, caller: Caller, path: &[u8], follow: bool) -> Result<Target> {
        self.resolve(caller, &At { directory: libc::AT_FDCWD, path: Some(path.to_vec()), follow })
    }

    fn connect_by_path(&mut self, caller: Caller, fd: RawFd, path: &[u8]) -> Result<Reply> {
        let socket = self.socket_of(caller, fd)?;
        if path == SUPERVISOR_SOCKET.as_bytes() {
            return self.connect_to_gate(caller, fd);
        }
        let target = self.resolve_socket(caller, path, true)?;
        target.stat?;
        if target.kind() != Some(FileType::Socket) {
            return Err(Errno::CONNREFUSED);
        }
        let connect = move |handle: OwnedFd| {
            rustix::net::connect(&socket, &SocketAddrUnix::new(path_to(&handle))?).map(|()| Reply::Done)
        };
        let path = target.path;
        if self.view.is_private(&path) || self.view.is_upper(&path) {
            let handle = self.view.tree.handle(&path)?;
            return self.held.later(caller, move || connect(handle));
        }
        if SYSTEM_SERVICES.iter().any(|service| path.starts_with(service)) {
            return Err(Errno::CONNREFUSED);
        }
        let handle = Tree::HOST.handle(&path)?;
        let found = rustix::fs::fstat(&handle)?;
        if self
            .own_sockets
            .iter()
            .any(|own| rustix::fs::fstat(own).is_ok_and(|own| is_same_file(&own, &found)))
        {
            return self.held.later(caller, move || connect(handle));
        }
        let (gate, record, control) = (Arc::clone(&self.gate), self.record.clone(), self.control.clone());
        self.held.later(caller, move || {
            let effect = Effect::ConnectSocket { path: path.clone(), via: target.via };
            let allows = || gate.may_use_socket(&path, &control);
            if record.add_asking(("socket", &path), effect, allows) {
                connect(handle)
            } else {
                Err(Errno::ACCESS)
            }
        })
    }

    /// Swaps the caller's socket for one whose other end the gate holds.
    fn connect_to_gate(&self, caller: Caller, fd: RawFd) -> Result<Reply> {
        let (outer, inner) = UnixStream::pair().map_err(errno_of)?;
        self.held.listener.give(caller.id, inner.as_fd(), Some(fd), true)?;
        let gate = Arc::clone(&self.gate);
        std::thread::Builder::new().spawn(move || gate.serve(outer)).map_err(errno_of)?;
        Ok(Reply::Done)
    }

    fn bind(&mut self, caller: Caller, fd: RawFd, address: &[u8]) -> Result<Reply> {
        if let Some(address) = internet_address(address) {
            self.network()?.before_bind(address);
        }
        let target = unix_path(address).and_then(|path| self.resolve_socket(caller, path, false).ok());
        let Some(target) = target.filter(|target| !self.is_own_business(target)) else {
            return Ok(Reply::Resume);
        };
        match self.ready(caller, &target, &Intent::Create(Kind::Socket)) {
            Err(Errno::EXIST) => return Err(Errno::ADDRINUSE),
            Ok(Site::Host) => {}
            site => return site.map(|_| Reply::Resume),
        }
        let socket = self.socket_of(caller, fd)?;
        let (directory, name) = Tree::HOST.entry(&target.path)?;
        // Programs ask a socket for its name and pass that on, so it gets its real one where that fits.
        let name = SocketAddrUnix::new(&target.path)
            .or_else(|_| SocketAddrUnix::new(Path::new(&path_to(&directory)).join(name)))?;
        let _as_caller = self.as_caller(caller, true)?;
        rustix::net::bind(socket, &name)?;
        self.own_sockets.retain(|own| rustix::fs::fstat(own).is_ok_and(|own| own.st_nlink > 0));
        self.own_sockets.push(Tree::HOST.handle(&target.path)?);
        Ok(Reply::Done)
    }

    /// Only prepares and explains: the namespace and Landlock decide where a datagram can go.
    fn send_to(&mut self, caller: Caller, fd: RawFd, address: &[u8], flags: i32) -> Result<Reply> {
        if flags & libc::MSG_FASTOPEN != 0 {
            return Err(Errno::OPNOTSUPP);
        }
        if let Some(destination) = internet_address(address)
            && sockopt::socket_type(self.socket_of(caller, fd)?)? != SocketType::STREAM
        {
            self.network()?.before_datagram(destination).map_err(from_nix)?;
        }
        if let Some(target) = unix_path(address).and_then(|path| self.resolve_socket(caller, path, true).ok())
            && target.kind() == Some(FileType::Socket)
            && !self.view.is_private(&target.path)
            && !self.view.is_upper(&target.path)
            && !SYSTEM_SERVICES.iter().any(|service| target.path.starts_with(service))
        {
            let detail = format!(
                "a datagram to the host's socket {} was refused; only connections can be allowed",
                target.path.display()
            );
            self.record.distort("unix-datagram", detail);
            return Err(Errno::ACCESS);
        }
        Ok(Reply::Resume)
    }

    fn listen(&mut self, caller: Caller, fd: RawFd, backlog: i32) -> Result<Reply> {
        let socket = self.socket_of(caller, fd)?;
        if sockopt::socket_domain(&socket)? == AddressFamily::UNIX {
            return Ok(Reply::Resume);
        }
        rustix::net::listen(&socket, backlog)?;
        self.network()?.listening(rustix::net::getsockname(&socket)?.try_into()?);
        Ok(Reply::Done)
    }

    /// Without Landlock's rule for them, a datagram socket could send to any of the host's by `sendmsg`.
    /// A packet socket behaves alike, except that it must be connected.
    fn make_unix_socket(&self, caller: Caller, kind: i32, pair: Option<u64>) -> Result<Reply> {
        let flags = kind & (libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        if matches!(kind & !flags, libc::SOCK_STREAM | libc::SOCK_SEQPACKET) {
            return Ok(Reply::Resume);
        }
        let close_on_exec = flags & libc::SOCK_CLOEXEC != 0;
        let flags = SocketFlags::from_bits_retain(flags as u32) | SocketFlags::CLOEXEC;
        let Some(numbers) = pair else {
            let file = self
                .inner_sockets
                .socket(AddressFamily::UNIX, SocketType::SEQPACKET, None)
                .map_err(errno_of)?;
            if flags.contains(SocketFlags::NONBLOCK) {
                rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK)?;
            }
            return Ok(Reply::Opened { file, close_on_exec });
        };
        let (first, second) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        let give = |end: OwnedFd| {
            self.held.listener.give(caller.id, end.as_fd(), None, close_on_exec).map(RawFd::to_ne_bytes)
        };
        caller.write(numbers, [give(first)?, give(second)?].as_flattened()).map(|()| Reply::Done)
    }
}

/// A repeated `connect`, by which some programs poll, must not dial again.
fn is_connected(socket: &OwnedFd) -> bool {
    // A stream socket reports a hang-up until a connection has begun.
    let mut state = [PollFd::new(socket, PollFlags::empty())];
    sockopt::socket_type(socket) == Ok(SocketType::STREAM)
        && rustix::event::poll(&mut state, Some(&Default::default())).is_ok()
        && !state[0].revents().contains(PollFlags::HUP)
}

fn family(address: &[u8]) -> Option<i32> {
    address.first_chunk().map(|&bytes| u16::from_ne_bytes(bytes).into())
}

/// An abstract name is no path, and belongs to the sandbox's own namespace.
fn unix_path(address: &[u8]) -> Option<&[u8]> {
    let path = address.get(2..).filter(|_| family(address) == Some(libc::AF_UNIX))?;
    path.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())
}

fn internet_address(address: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*address.get(2..)?.first_chunk()?);
    match family(address)? {
        libc::AF_INET => Some((Ipv4Addr::from(*address.get(4..)?.first_chunk::<4>()?), port).into()),
        libc::AF_INET6 => Some((Ipv6Addr::from(*address.get(8..)?.first_chunk::<16>()?), port).into()),
        _ => None,
    }
}

fn from_nix(errno: nix::errno::Errno) -> Errno {
    Errno::from_raw_os_error(errno as i32)
}

//! The only way out of the sandbox's network namespace.

mod proxy;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use rustix::net::{AddressFamily, Protocol, SocketType};

use crate::{Attempt, Control, Distortion, Gate};

pub use proxy::Proxies;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Ports that the command listens on appear on the host's loopback.
    pub publish: bool,
    pub proxies: Proxies,
}

/// Makes sockets that belong to the sandbox's network namespace.
pub(crate) trait Inside: Send + Sync {
    fn socket(
        &self,
        family: AddressFamily,
        kind: SocketType,
        protocol: Option<Protocol>,
    ) -> io::Result<OwnedFd>;
}

/// Runs inside the new namespace, with full capabilities, before every command. It must be quick.
pub(crate) fn bring_up() -> io::Result<()> {
    todo!()
}

/// Made when the command first connects, sends to an address or listens.
pub(crate) struct Network {}

impl Network {
    pub(crate) fn new(
        _inside: Arc<dyn Inside>,
        _gate: Arc<dyn Gate>,
        _run: Control,
        _settings: Settings,
    ) -> io::Result<Self> {
        todo!()
    }

    /// The command is held in `connect` on a TCP socket. On `Ok` the supervisor connects that socket
    /// to `address`, inside the namespace. Runs on a worker thread, and may block.
    pub(crate) fn before_connect(&self, _address: SocketAddr) -> Result<(), Errno> {
        todo!()
    }

    /// The same for `connect` or `sendto` on a datagram socket. `sendmsg` is not seen. Must not block.
    pub(crate) fn before_datagram(&self, _address: SocketAddr) -> Result<(), Errno> {
        todo!()
    }

    /// The command's TCP socket has just begun to listen. Must not block.
    pub(crate) fn listening(&self, _address: SocketAddr) {
        todo!()
    }

    /// The command has ended. Lets bytes already sent leave, then closes everything.
    pub(crate) fn finish(&self) -> (Vec<Attempt>, Vec<Distortion>) {
        todo!()
    }
}

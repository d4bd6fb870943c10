//! Listeners inside the sandbox for admitted connections.
//!
//! A door is open only while a connection is expected, so the command can still listen on that port
//! itself afterwards.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::{TcpListener, TcpStream};

use super::engine::{self, Engine};
use super::{Shared, namespace};
use crate::{locked, sys};

#[derive(Default)]
pub(super) struct Doors(std::sync::Mutex<HashMap<SocketAddr, Arc<Door>>>);

struct Door {
    listener: TcpListener,
    local: SocketAddr,
    /// Until then handshakes are ignored, so the command's `connect` is in progress, as it would be outside.
    answers: AtomicBool,
}

impl Doors {
    pub fn port_for(&self, address: SocketAddr) -> Option<u16> {
        locked(&self.0).get(&address).map(|door| door.local.port())
    }
}

/// The right to accept one connection to an address.
pub(super) struct Ticket {
    shared: Arc<Shared>,
    address: SocketAddr,
    door: Option<Arc<Door>>,
}

impl Ticket {
    pub fn new(
        shared: &Arc<Shared>,
        engine: &Engine,
        address: SocketAddr,
        answers: bool,
    ) -> io::Result<Self> {
        let mut doors = locked(&shared.doors.0);
        let door = match doors.get(&address) {
            Some(door) => door.clone(),
            None => {
                let _runtime = engine.enter();
                let door = Arc::new(Door::open(shared, address, answers)?);
                doors.insert(address, door.clone());
                door
            }
        };
        drop(doors);
        let ticket = Self { shared: shared.clone(), address, door: Some(door) };
        if answers {
            ticket.answer()?;
        }
        Ok(ticket)
    }

    pub fn answers(&self) -> bool {
        self.door().answers.load(Ordering::SeqCst)
    }

    pub fn answer(&self) -> io::Result<()> {
        let door = self.door();
        if !self.answers() {
            sys::net::ignore_handshakes(&door.listener, door.local.is_ipv6(), false)?;
            door.answers.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// `None` if the command ends without connecting.
    pub async fn accept(self) -> Option<TcpStream> {
        let listener = &self.door().listener;
        tokio::select! {
            stream = engine::accept(listener) => Some(stream),
            // The runtime may not have heard of the last connection yet.
            () = self.shared.traffic.ended() => {
                let flags = rustix::net::SocketFlags::CLOEXEC | rustix::net::SocketFlags::NONBLOCK;
                TcpStream::from_std(rustix::net::accept_with(listener, flags).ok()?.into()).ok()
            }
        }
    }

    fn door(&self) -> &Door {
        self.door.as_ref().expect("a ticket has its door until it is dropped")
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // The last ticket closes the listener under the lock, so the next one finds the port free.
        let mut doors = locked(&self.shared.doors.0);
        if self.door.take().is_some_and(|door| Arc::strong_count(&door) == 2) {
            doors.remove(&self.address);
        }
    }
}

impl Door {
    fn open(shared: &Shared, address: SocketAddr, answers: bool) -> io::Result<Self> {
        let ip = if address.ip().is_unspecified() { namespace::loopback(address.ip()) } else { address.ip() };
        let listen = |port| namespace::listen(&*shared.inside, SocketAddr::new(ip, port));
        let listener = match listen(address.port()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => listen(0),
            other => other,
        }?;
        engine::make_room(&listener);
        if !answers {
            sys::net::ignore_handshakes(&listener, address.is_ipv6(), true)?;
        }
        let local = listener.local_addr()?;
        Ok(Self { listener: TcpListener::from_std(listener)?, local, answers: answers.into() })
    }
}

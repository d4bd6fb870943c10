//! A live run's ports, on the host's loopback.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::SocketType;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::engine::{self, Engine};
use super::{Shared, namespace, relay};
use crate::locked;

/// How often to see whether the command has closed a port, or another program has freed it.
const REVIEW: Duration = Duration::from_millis(200);
const BACKLOG: u32 = 4096;

/// For each port, the addresses on which the command listens.
#[derive(Default)]
pub(super) struct Published(Mutex<HashMap<u16, Vec<IpAddr>>>);

/// The port is open on the host when this returns, so it answers by the time the command says so.
pub(super) fn start(shared: &Arc<Shared>, engine: &Engine, address: SocketAddr) {
    let port = address.port();
    let mut published = locked(&shared.published.0);
    let addresses = published.entry(port).or_default();
    let is_new = addresses.is_empty();
    if !addresses.contains(&address.ip()) {
        addresses.push(address.ip());
    }
    if is_new {
        let _runtime = engine.enter();
        let front = Front::open(shared, port).inspect_err(|error| {
            shared.gate.port_taken(port);
            let detail = format!("port {port} could not be opened on the host ({error}); use another port");
            shared.record.distort("port-taken", detail);
        });
        engine.spawn(keep(shared.clone(), port, front.ok()));
    }
}

/// Both loopback addresses, as `localhost` may mean either.
struct Front {
    v4: TcpListener,
    v6: Option<TcpListener>,
}

impl Front {
    fn open(shared: &Shared, port: u16) -> io::Result<Self> {
        let listen = |socket: io::Result<TcpSocket>, address: IpAddr| {
            let socket = socket?;
            engine::make_room(&socket);
            socket.set_reuseaddr(true)?;
            socket.bind(SocketAddr::new(address, port))?;
            socket.listen(BACKLOG)
        };
        let v4 = listen(TcpSocket::new_v4(), Ipv4Addr::LOCALHOST.into())?;
        let v6 = match listen(TcpSocket::new_v6(), Ipv6Addr::LOCALHOST.into()) {
            // Publishing would let other calls reach the program that has it.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            other => other.ok(),
        };
        shared.gate.published(port);
        Ok(Self { v4, v6 })
    }
}

async fn keep(shared: Arc<Shared>, port: u16, mut front: Option<Front>) {
    let accept = async |listener: Option<&TcpListener>| match listener {
        Some(listener) => engine::accept(listener).await,
        None => std::future::pending().await,
    };
    let mut review = tokio::time::interval_at(tokio::time::Instant::now() + REVIEW, REVIEW);
    loop {
        let visitor = tokio::select! {
            visitor = accept(front.as_ref().map(|front| &front.v4)) => Some(visitor),
            visitor = accept(front.as_ref().and_then(|front| front.v6.as_ref())) => Some(visitor),
            _ = review.tick() => None,
        };
        if let Some(visitor) = visitor {
            tokio::spawn(serve(shared.clone(), port, visitor));
            continue;
        }
        let mut published = locked(&shared.published.0);
        let addresses = published.entry(port).or_default();
        addresses.retain(|address| is_in_use(&shared, SocketAddr::new(*address, port)));
        if addresses.is_empty() {
            published.remove(&port);
            if let Some(_closed_afterwards) = front.take() {
                shared.gate.withdrawn(port);
            }
            return;
        }
        front = front.or_else(|| Front::open(&shared, port).ok());
    }
}

/// Binding tells without the server seeing a connection.
fn is_in_use(shared: &Shared, address: SocketAddr) -> bool {
    namespace::bind(&*shared.inside, address, SocketType::STREAM).is_err()
}

async fn serve(shared: Arc<Shared>, port: u16, visitor: TcpStream) {
    let mut addresses = locked(&shared.published.0).get(&port).cloned().unwrap_or_default();
    let came_by = visitor.local_addr().map(|local| local.ip()).ok();
    addresses.sort_by_key(|address| Some(*address) != came_by);
    for address in addresses {
        let address = if address.is_unspecified() { namespace::loopback(address) } else { address };
        let Ok(socket) = namespace::socket(&*shared.inside, address, SocketType::STREAM) else { break };
        let socket = TcpSocket::from_std_stream(socket.into());
        let Ok(server) = socket.connect(SocketAddr::new(address, port)).await else { continue };
        let (traffic, pending) = (&shared.traffic, shared.traffic.pending());
        let replying = async {
            let _pending = pending;
            traffic.pass_all(&server, &visitor).await
        };
        return relay::both_ways(&server, &visitor, replying, traffic.pass_all(&visitor, &server)).await;
    }
    relay::reset(&visitor);
}

//! One admitted connection, from the command's `connect` to its last byte.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use previewexec_policy::effect::{Destination, Host};
use previewexec_policy::host::is_local_address;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::door::Ticket;
use super::engine::Engine;
use super::inspect::{Claim, Inspector, Protocol, Refusal};
use super::proxy::{Proxy, Selection};
use super::record::Event;
use super::relay::{self, Pending};
use super::{Shared, dial, errno, opening, tunnel};

/// The command's `connect` is held this long for the real one's result, which it then gets as its own.
const HOLD: Duration = Duration::from_millis(500);
/// The same once the destination has answered, so that an event loop does not pay a round trip for each.
const HOLD_WHEN_REACHABLE: Duration = Duration::from_millis(2);
/// How long the command has to complete its connection, beyond its own retries.
const ARRIVAL: Duration = Duration::from_secs(30);
/// Behind a proxy the protocol chooses the route. After this much silence the server must speak first.
const SILENCE: Duration = Duration::from_millis(250);

pub(super) struct Admitted {
    pub destination: Destination,
    /// The address to dial, with no look-up and no further check.
    pub fixed: Option<IpAddr>,
    /// The server names that the command may give. Empty if an address or a port was allowed, not a name.
    pub names: Vec<String>,
}

/// Starts the real connection, and makes ready to accept the command's at `address`.
pub(super) fn open(
    shared: &Arc<Shared>,
    engine: &Engine,
    address: SocketAddr,
    admitted: Admitted,
) -> Result<(), Errno> {
    shared.record.add(Event::Connect(admitted.destination.clone()));
    let ticket = |answers| Ticket::new(shared, engine, address, answers).map_err(|error| errno(&error));
    let connection = Connection { shared: shared.clone(), admitted };
    let destination = &connection.admitted.destination;

    if let Some(proxies) = shared.settings.proxies.select(destination) {
        engine.spawn(connection.through(proxies, ticket(true)?, shared.traffic.pending()));
        return Ok(());
    }

    let is_reachable = shared.dialer.is_reachable_afar(destination);
    let (report, reported) = mpsc::channel();
    let (hand_over, handed) = oneshot::channel();
    engine.spawn(connection.direct(report, handed));
    let answers = match reported.recv_timeout(if is_reachable { HOLD_WHEN_REACHABLE } else { HOLD }) {
        Ok(result) => result.map(|()| true)?,
        Err(_) => is_reachable,
    };
    let _ = hand_over.send((ticket(answers)?, answers.then(|| shared.traffic.pending())));
    Ok(())
}

struct Connection {
    shared: Arc<Shared>,
    admitted: Admitted,
}

impl Connection {
    async fn direct(
        self,
        report: mpsc::Sender<Result<(), Errno>>,
        handed: oneshot::Receiver<(Ticket, Option<Pending>)>,
    ) {
        let started = Instant::now();
        let server = self.dial().await;
        let _ = report.send(server.as_ref().map(drop).map_err(errno));
        let Ok((ticket, pending)) = handed.await else { return };
        // Closing a door that has not answered refuses the command's next handshake.
        if server.is_err() && !ticket.answers() || ticket.answer().is_err() {
            return;
        }
        let pending = pending.unwrap_or_else(|| self.shared.traffic.pending());
        let Ok(Some(client)) = timeout(ARRIVAL + started.elapsed(), ticket.accept()).await else { return };
        let Ok(server) = server else { return relay::reset(&client) };
        let mut inspector = self.inspector();
        match self.shared.openings.read(&self.admitted.destination, &client, &server, &mut inspector).await {
            Ok(opening) => self.carry(client, server, inspector, opening, pending).await,
            Err(error) => {
                self.fail(&client, &error, false);
                [client, server].iter().for_each(relay::reset);
            }
        }
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let Admitted { destination, fixed, .. } = &self.admitted;
        let addresses = match fixed {
            Some(address) => vec![*address],
            None => self.resolve().await?,
        };
        let result = self.shared.dialer.connect(destination, &addresses).await;
        // Polling a closed port of the host's loopback sends nothing anywhere.
        if result.is_err() && *destination == super::localhost(destination.port) {
            self.shared.record.retract(destination);
        }
        result
    }

    /// The addresses of the name that may be dialled. What is checked here is what is dialled.
    async fn resolve(&self) -> io::Result<Vec<IpAddr>> {
        let Destination { host, port } = &self.admitted.destination;
        let found = self.shared.dialer.resolve(host).await.map_err(|error| {
            let detail = format!("{host} does not resolve ({error}); the command saw an unreachable host");
            self.shared.record.distort("unresolved-name", detail);
            Errno::EHOSTUNREACH
        })?;
        let is_denied = |address| {
            self.shared.gate.standing(&Destination { host: Host::Address(address), port: *port })
                == Some(false)
        };
        let (barred, usable): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|address| is_local_address(*address) || is_denied(*address));
        let Some(address) = barred.first().filter(|_| usable.is_empty()) else { return Ok(usable) };
        let why = if is_local_address(*address) {
            format!("a local address; if that is meant, pin it under [hosts]: \"{host}\" = \"{address}\"")
        } else {
            "which the policy denies".to_owned()
        };
        self.refuse("barred-address", format!("{host} resolves to {address}, {why}"), false);
        Err(Errno::EACCES.into())
    }

    /// The command speaks first here, as its protocol says which proxy it would have used.
    async fn through(self, proxies: Selection, ticket: Ticket, pending: Pending) {
        let Ok(Some(client)) = timeout(ARRIVAL, ticket.accept()).await else { return };
        let destination = &self.admitted.destination;
        let mut inspector = self.inspector();
        if let Some(proxy) = proxies.http.as_deref().filter(|proxy| proxy.forwards_http()) {
            inspector.forward_to(destination, proxy.authorization());
        }
        let patience = opening::patience(destination.port).unwrap_or(SILENCE);
        let opening = match timeout(patience, relay::next_cleared(&client, &mut inspector)).await {
            Ok(Ok(Some(bytes))) => bytes,
            Ok(Ok(None)) => return self.shared.record.retract(destination),
            Ok(Err(error)) => return self.fail(&client, &error, false),
            Err(_) => Vec::new(),
        };
        match self.route(&proxies, inspector.settle()).await {
            Ok(server) => self.carry(client, server, inspector, opening, pending).await,
            Err(_) => relay::reset(&client),
        }
    }

    async fn route(&self, proxies: &Selection, protocol: Protocol) -> io::Result<TcpStream> {
        let destination = &self.admitted.destination;
        let proxy = match protocol {
            Protocol::Tls => proxies.https.as_deref(),
            Protocol::Http | Protocol::ForwardedHttp => proxies.http.as_deref(),
            Protocol::Other => proxies.https.as_deref().or(proxies.http.as_deref()),
        };
        let Some(proxy) = proxy else { return self.dial().await };
        let target = (protocol != Protocol::ForwardedHttp).then_some(destination);
        match tunnel::open(&self.shared.dialer, proxy, target).await {
            // Clients such as ssh do not read the proxy variables, and many proxies will not carry them.
            Err(_) if protocol == Protocol::Other => self.dial().await,
            result => result.inspect_err(|error| self.blame(proxy, error)),
        }
    }

    fn blame(&self, proxy: &Proxy, error: &io::Error) {
        let destination = &self.admitted.destination;
        let detail = format!(
            "the proxy in {} gave no connection to {destination}: {error}; mend that variable, or add the host \
             to NO_PROXY",
            proxy.variable
        );
        self.shared.record.distort("upstream-proxy", detail);
    }

    fn inspector(&self) -> Inspector {
        let (shared, mut names) = (self.shared.clone(), self.admitted.names.clone());
        let port = self.admitted.destination.port;
        Inspector::new(port, move |claim: &Claim| {
            let name = claim.destination.host.to_string();
            if names.is_empty() {
                return shared.gate.standing(&claim.destination) != Some(false);
            }
            // The allowed server is itself a proxy, and is asked for another that is allowed too.
            if claim.is_onward && shared.gate.standing(&claim.destination) == Some(true) {
                shared.record.add(Event::Connect(claim.destination.clone()));
                if !names.contains(&name) {
                    names.push(name.clone());
                }
            }
            names.contains(&name)
        })
    }

    async fn carry(
        &self,
        client: TcpStream,
        server: TcpStream,
        mut inspector: Inspector,
        opening: Vec<u8>,
        pending: Pending,
    ) {
        dial::announce(&server);
        let traffic = &self.shared.traffic;
        let sending = async {
            let sent = traffic.pass_inspected(&client, &server, &mut inspector, opening).await;
            if let Err(error) = &sent {
                self.fail(&client, error, inspector.has_cleared_any());
            }
            drop(pending);
            sent
        };
        relay::both_ways(&client, &server, sending, traffic.pass_all(&server, &client)).await;
    }

    fn fail(&self, client: &TcpStream, error: &io::Error, some_left: bool) {
        if let Some(refusal) = error.get_ref().and_then(|cause| cause.downcast_ref::<Refusal>()) {
            let detail = format!("a connection to {} was cut: {refusal}", self.admitted.destination);
            self.refuse("server-name", detail, some_left);
            relay::reset(client);
        }
    }

    fn refuse(&self, cause: &str, detail: String, some_left: bool) {
        let (record, destination) = (&self.shared.record, &self.admitted.destination);
        if !some_left {
            record.retract(destination);
        }
        record.add(Event::Refused(destination.clone()));
        record.distort(cause, detail);
    }
}

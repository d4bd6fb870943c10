//! The only way out of the sandbox's network namespace.
//!
//! Every address is local inside, so nothing that the command sends can leave by itself. A stub resolver
//! gives each name an address of its own. For a connection that the gate admits, a listener opens on
//! that address and port, and what it accepts is relayed to the destination that was checked.

mod datagrams;
mod dial;
mod door;
mod engine;
mod host_ports;
mod inspect;
mod names;
mod namespace;
mod opening;
mod outbound;
mod proxy;
mod publish;
mod record;
mod relay;
mod resolver;
mod system;
mod tunnel;

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock};

use nix::errno::Errno;
use previewexec_policy::effect::{Destination, Host};
use rustix::net::{AddressFamily, Protocol, SocketType};

use crate::{Admission, Attempt, Control, Distortion, Gate, locked};
use engine::Engine;
use outbound::Admitted;
use record::{Event, Record};

pub(crate) use namespace::bring_up;
pub use proxy::Proxies;
pub(crate) use relay::stop_pacing;

const DNS_PORT: u16 = 53;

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

/// What the supervisor's threads and the relay's thread both use.
struct Shared {
    inside: Arc<dyn Inside>,
    gate: Arc<dyn Gate>,
    settings: Settings,
    record: Record,
    system: OnceLock<system::Files>,
    names: names::Names,
    stubs: resolver::Stubs,
    doors: door::Doors,
    dialer: dial::Dialer,
    openings: opening::Openings,
    published: publish::Published,
    traffic: relay::Traffic,
}

impl Shared {
    fn system(&self) -> &system::Files {
        self.system.get_or_init(system::Files::read)
    }
}

/// Made when the command first connects, sends to an address or listens.
pub(crate) struct Network {
    shared: Arc<Shared>,
    run: Control,
    /// Not needed by a command that only talks to itself.
    engine: OnceLock<Result<Engine, Errno>>,
    routes: OnceLock<Result<(), Errno>>,
    /// Every address that the command has listened on.
    listened: Mutex<HashSet<SocketAddr>>,
    /// Loopback ports that the command tried before it listened there, if it ever did.
    unanswered: Mutex<HashSet<u16>>,
    /// What the gate is being asked about. The question may end the run before it returns.
    undecided: Mutex<Vec<Destination>>,
}

impl Network {
    pub(crate) fn new(
        inside: Arc<dyn Inside>,
        gate: Arc<dyn Gate>,
        run: Control,
        settings: Settings,
    ) -> io::Result<Self> {
        let shared = Shared {
            inside,
            gate,
            settings,
            record: Record::default(),
            system: OnceLock::new(),
            names: Default::default(),
            stubs: Default::default(),
            doors: Default::default(),
            dialer: Default::default(),
            openings: Default::default(),
            published: Default::default(),
            traffic: Default::default(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            run,
            engine: OnceLock::new(),
            routes: OnceLock::new(),
            listened: Mutex::default(),
            unanswered: Mutex::default(),
            undecided: Mutex::default(),
        })
    }

    /// The command is held in `connect` on a TCP socket. On `Ok` the supervisor connects that socket
    /// to `address` or its [`detour`](Self::detour), inside the namespace. Runs on a worker thread, and
    /// may block.
    pub(crate) fn before_connect(&self, address: SocketAddr) -> Result<(), Errno> {
        let address = canonical(address);
        if address.port() == DNS_PORT && self.shared.system().is_nameserver(address.ip()) {
            return self.serve_names(address);
        }
        if namespace::is_own(address.ip()) {
            return self.before_loopback(address);
        }
        self.add_routes()?;
        if self.is_own_service(address) {
            return Ok(());
        }
        let admitted = self.admit(address)?;
        outbound::open(&self.shared, self.engine()?, address, admitted)
    }

    /// The port at which an admitted connection is awaited. It is another only if the command itself listens
    /// on that port of every address.
    pub(crate) fn detour(&self, address: SocketAddr) -> Option<u16> {
        self.shared.doors.port_for(canonical(address))
    }

    /// The same for `connect` or `sendto` on a datagram socket. `sendmsg` is not seen. Must not block.
    ///
    /// Nothing is refused here, as programs connect such sockets just to choose among addresses. A
    /// datagram finds no listener, and [`datagrams`] notices that.
    pub(crate) fn before_datagram(&self, address: SocketAddr) -> Result<(), Errno> {
        let address = canonical(address);
        let is_own = namespace::is_own(address.ip());
        if address.port() == DNS_PORT && (!is_own || self.shared.system().is_nameserver(address.ip())) {
            return self.serve_names(address);
        }
        if is_own { Ok(()) } else { self.add_routes() }
    }

    /// The command is held in `bind`. The hosts file may give the machine's name an address of the host's,
    /// which must then exist inside. Must not block.
    pub(crate) fn before_bind(&self, address: SocketAddr) {
        let address = address.ip().to_canonical();
        if !namespace::is_own(address) && self.shared.system().is_this_machine(address) {
            let _ = self.add_routes();
        }
    }

    /// The command's TCP socket has just begun to listen. Must not block.
    pub(crate) fn listening(&self, address: SocketAddr) {
        let address = canonical(address);
        locked(&self.listened).insert(address);
        self.shared.record.add(Event::Listen(address));
        if self.shared.settings.publish
            && let Ok(engine) = self.engine()
        {
            publish::start(&self.shared, engine, address);
        }
    }

    /// The command has ended. Lets bytes already sent leave, then closes everything.
    pub(crate) fn finish(&self) -> (Vec<Attempt>, Vec<Distortion>) {
        if let Some(Ok(engine)) = self.engine.get()
            && !engine.stop(&self.shared.traffic)
        {
            let detail = "a server stopped reading, so the last bytes that the command sent did not reach it";
            self.shared.record.distort("unsent-bytes", detail);
        }
        for destination in locked(&self.undecided).drain(..) {
            self.shared.record.add(Event::Refused(destination));
        }
        let mut unanswered = std::mem::take(&mut *locked(&self.unanswered));
        for address in locked(&self.listened).iter() {
            unanswered.remove(&address.port());
        }
        if !unanswered.is_empty() {
            for port in host_ports::listening().into_iter().filter(|port| unanswered.contains(port)) {
                self.shared.record.add(Event::Refused(localhost(port)));
            }
        }
        self.shared.record.take()
    }

    /// A port that the command has ever listened on is its own. Any other may be the host's.
    fn before_loopback(&self, address: SocketAddr) -> Result<(), Errno> {
        let port = address.port();
        if locked(&self.listened).iter().any(|own| own.port() == port) {
            return Ok(());
        }
        let usual = namespace::loopback(address.ip());
        let fixed = if address.ip().is_loopback() { address.ip() } else { usual };
        // An address such as 127.0.0.2 counts as `localhost`, unless a rule is about that address.
        let literal = Destination { host: Host::Address(fixed), port };
        let destination = if fixed != usual && self.shared.gate.standing(&literal).is_some() {
            literal
        } else if self.shared.gate.allows_host_port(port) {
            localhost(port)
        } else {
            locked(&self.unanswered).insert(port);
            return Ok(());
        };
        // A test that polls for its own server expects no other error.
        self.ask(&destination).map_err(|_| Errno::ECONNREFUSED)?;
        let admitted = Admitted { destination, fixed: Some(fixed), names: Vec::new() };
        outbound::open(&self.shared, self.engine()?, address, admitted)
    }

    /// Whether the command listens on this very address, or on all and this one goes by the machine's name.
    fn is_own_service(&self, address: SocketAddr) -> bool {
        let listened = locked(&self.listened);
        let on_all = |own: &SocketAddr| own.ip().is_unspecified() && own.port() == address.port();
        listened.contains(&address)
            || listened.iter().any(on_all) && self.shared.system().is_this_machine(address.ip())
    }

    /// Works out which destination an address stands for, and puts it to the gate.
    fn admit(&self, address: SocketAddr) -> Result<Admitted, Errno> {
        let at = |host| Destination { host, port: address.port() };
        if let Some(name) = self.shared.names.name_of(address.ip()) {
            let destination = at(Host::Name(name.clone()));
            return Ok(Admitted { fixed: self.ask(&destination)?, destination, names: vec![name] });
        }

        // The command sends no query for a name in the hosts file, so any of its names may be meant.
        let literal = at(Host::Address(address.ip()));
        let aliases = self.shared.system().names_of(address.ip()).map(|name| at(Host::Name(name.to_owned())));
        let candidates: Vec<_> = std::iter::once(literal.clone()).chain(aliases).collect();
        let with = |standing| candidates.iter().filter(move |one| self.shared.gate.standing(one) == standing);
        let chosen = with(Some(false)).chain(with(Some(true))).next();
        let destination = chosen.or(candidates.get(1)).unwrap_or(&literal).clone();
        let pinned = self.ask(&destination)?;
        if destination == literal {
            return Ok(Admitted { destination, fixed: Some(address.ip()), names: Vec::new() });
        }
        let names = with(Some(true)).chain([&destination]).map(|one| one.host.to_string()).collect();
        Ok(Admitted { destination, fixed: pinned, names })
    }

    /// Returns the address to which the policy pins the destination, if it does.
    fn ask(&self, destination: &Destination) -> Result<Option<std::net::IpAddr>, Errno> {
        locked(&self.undecided).push(destination.clone());
        let admission = self.shared.gate.may_connect(destination, &self.run);
        let mut undecided = locked(&self.undecided);
        if let Some(index) = undecided.iter().position(|asked| asked == destination) {
            undecided.swap_remove(index);
        }
        match admission {
            Admission::Dial => Ok(None),
            Admission::DialPinned(address) => Ok(Some(address)),
            Admission::Refuse => {
                self.shared.record.add(Event::Refused(destination.clone()));
                Err(Errno::EACCES)
            }
        }
    }

    fn serve_names(&self, address: SocketAddr) -> Result<(), Errno> {
        self.add_routes()?;
        resolver::serve(&self.shared, self.engine()?, address).map_err(|error| errno(&error))
    }

    fn add_routes(&self) -> Result<(), Errno> {
        *self.routes.get_or_init(|| {
            namespace::add_routes(&*self.shared.inside).map_err(|error| self.broken(&error))?;
            datagrams::watch(&self.shared, self.engine()?);
            Ok(())
        })
    }

    fn engine(&self) -> Result<&Engine, Errno> {
        let started = self.engine.get_or_init(|| Engine::start().map_err(|error| self.broken(&error)));
        started.as_ref().map_err(|errno| *errno)
    }

    fn broken(&self, error: &io::Error) -> Errno {
        self.shared.record.distort("network-setup", format!("the relay could not start: {error}"));
        Errno::ENETUNREACH
    }
}

/// The address that the kernel will really use.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn localhost(port: u16) -> Destination {
    Destination { host: Host::Name("localhost".to_owned()), port }
}

fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EHOSTUNREACH, Errno::from_raw)
}

//! Policies, clients and report look-ups for tests of connections.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpStream, ToSocketAddrs};

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
use serde_json::Value;

use super::{Call, Fixture, Run};

/// Every name that a test uses outside an [`Island`](super::Island), so that even a broken gate sends no query.
const PINNED: [&str; 6] = ["a.test", "b.test", "xa.test", "x.a.test", "y.x.a.test", "a.test.b.test"];

impl Fixture {
    /// Writes a policy that allows these domains, and pins the tests' names to loopback.
    pub fn allow(&self, domains: &[&str]) {
        self.allow_with(domains, "");
    }

    /// The same, with more keys of `[agents.main]` or more tables.
    pub fn allow_with(&self, domains: &[&str], more: &str) {
        let pins = PINNED.map(|name| format!("{name:?} = \"127.0.0.1\"\n")).concat();
        self.policy(&format!("[hosts]\n{pins}[agents.main]\ndomains = {domains:?}\n{more}\n"));
    }

    /// Prepares a wrapped Python program, with common modules imported. `attempt(f, *args)` gives `ok` or the
    /// name of the error, and `fetch(host, port)` the body of `/`.
    pub fn python(&self, program: &str) -> Call<'_> {
        const PRELUDE: &str = r#"
import errno, os, socket, sys, threading, time
def attempt(action, *args):
    try:
        action(*args)
        return "ok"
    except OSError as error:
        return errno.errorcode.get(error.errno, type(error).__name__)
def fetch(host, port):
    with socket.create_connection((host, port)) as stream:
        stream.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return stream.makefile("rb").read().partition(b"\r\n\r\n")[2].decode()
"#;
        self.wrapped(["python3", "-uSc", &format!("{PRELUDE}{program}")])
    }
}

impl Run {
    #[track_caller]
    pub fn connection(&self, host: &str, port: u16) -> &Value {
        let is_it = |effect: &&Value| effect["host"] == host && effect["port"] == port;
        let found = self.effects_of("connect").into_iter().find(is_it);
        found.unwrap_or_else(|| panic!("no connection to {host}:{port}: {self}"))
    }

    /// The detail of the first distortion with this cause.
    #[track_caller]
    pub fn distortion(&self, cause: &str) -> &str {
        let found = self.report()["distortions"].as_array().unwrap().iter().find(|one| one["cause"] == cause);
        found
            .and_then(|one| one["detail"].as_str())
            .unwrap_or_else(|| panic!("no {cause} distortion: {self}"))
    }
}

/// For [`Server::with`](super::Server::with).
pub fn echo(stream: TcpStream) {
    let _ = io::copy(&mut &stream, &mut &stream);
    let _ = stream.shutdown(Shutdown::Write);
}

/// A port of the host's loopback that was free a moment ago. It lies below the range that the kernel hands
/// out, so no other test's server or client takes it meanwhile.
pub fn free_port() -> u16 {
    use std::hash::{BuildHasher, RandomState};
    let candidates = (0..).map(|_| 10_000 + (RandomState::new().hash_one(()) % 20_000) as u16);
    // It does not listen: a process that another test is starting holds a copy for a moment.
    let is_free = |port: &u16| {
        let probe = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        sockopt::set_socket_reuseaddr(&probe, true).unwrap();
        bind(&probe, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, *port)).is_ok()
    };
    candidates.into_iter().find(is_free).unwrap()
}

/// The whole response to a request from the host.
pub fn get(address: impl ToSocketAddrs, path: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}

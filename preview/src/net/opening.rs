//! Waits for a connection's first bytes while its handshake with the server is unfinished.
//!
//! The server has answered by then, so the command gets a true result from `connect`. But it has nothing to
//! accept yet, so it never sees a connection that is refused for the name in those bytes.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use previewexec_policy::effect::Destination;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::inspect::Inspector;
use super::{dial, relay};
use crate::locked;

/// What a server that speaks first loses, once, on a port that does not tell.
const SILENCE: Duration = Duration::from_millis(25);
/// Unfinished handshakes count against a server's backlog, which may be as small as five.
const MOST_UNFINISHED: usize = 4;

#[derive(Default)]
pub(super) struct Openings {
    /// Servers that have spoken first.
    greeters: Mutex<HashSet<Destination>>,
    /// Oldest first. Each is held by its own call to [`Self::read`].
    unfinished: Mutex<Vec<(Destination, Weak<OwnedFd>)>>,
}

/// How long to wait for the command to speak first, where the port tells.
pub(super) fn patience(port: u16) -> Option<Duration> {
    match port {
        80 | 443 => Some(Duration::MAX),
        21 | 22 | 25 | 587 | 3306 => Some(Duration::ZERO),
        _ => None,
    }
}

impl Openings {
    /// The first bytes that the inspector clears, or none if they are not waited for.
    pub async fn read(
        &self,
        destination: &Destination,
        client: &TcpStream,
        server: &TcpStream,
        inspector: &mut Inspector,
    ) -> io::Result<Vec<u8>> {
        let patience = patience(destination.port).unwrap_or(SILENCE);
        let greets = patience.is_zero() || locked(&self.greeters).contains(destination);
        let Some(held) = self.hold(destination, server).filter(|_| !greets) else {
            self.announce_through(destination, server);
            return Ok(Vec::new());
        };
        // A later connection may have done it.
        let announce = || (Arc::weak_count(&held) > 0).then(|| self.announce_through(destination, &held));
        let greeting = async {
            let _ = timeout(patience.min(dial::LONGEST_UNANNOUNCED), server.readable()).await;
            announce();
            if let Ok(1..) = server.peek(&mut [0]).await {
                locked(&self.greeters).insert(destination.clone());
            }
        };
        let opening = tokio::select! {
            biased;
            cleared = relay::next_cleared(client, inspector) => cleared?.unwrap_or_default(),
            () = greeting => return Ok(Vec::new()),
        };
        announce();
        Ok(opening)
    }

    /// `None` if too many are unfinished.
    fn hold(&self, destination: &Destination, server: &TcpStream) -> Option<Arc<OwnedFd>> {
        let mut unfinished = locked(&self.unfinished);
        unfinished.retain(|(_, socket)| socket.strong_count() > 0);
        let held = Arc::new(
            (unfinished.len() < MOST_UNFINISHED).then(|| server.as_fd().try_clone_to_owned())?.ok()?,
        );
        unfinished.push((destination.clone(), Arc::downgrade(&held)));
        Some(held)
    }

    /// Finishes this handshake after the earlier ones, as a server may pair connections by their order.
    fn announce_through(&self, destination: &Destination, last: impl AsFd) {
        let mut unfinished = locked(&self.unfinished);
        for (_, socket) in unfinished.extract_if(.., |(other, _)| other == destination) {
            let Some(socket) = socket.upgrade() else { continue };
            if socket.as_raw_fd() == last.as_fd().as_raw_fd() {
                break;
            }
            dial::announce(socket);
        }
        dial::announce(last);
    }
}

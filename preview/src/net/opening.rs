//! Waits for a connection's first bytes while its handshake with the server is unfinished.
//!
//! The server has answered by then, so the command gets a true result from `connect`. But it has nothing to
//! accept yet, so it never sees a connection that is refused for the name in those bytes.

use std::collections::HashSet;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use previewexec_policy::effect::Destination;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::inspect::Inspector;
use super::{dial, relay};
use crate::locked;

/// What a server that speaks first loses, once, on a port that does not tell.
const SILENCE: Duration = Duration::from_millis(25);
/// Unfinished handshakes count against a server's backlog, which may be as small as five.
const MOST_UNFINISHED: usize = 4;

pub(super) struct Openings {
    /// Servers that have spoken first.
    greeters: Mutex<HashSet<Destination>>,
    unfinished: Semaphore,
}

impl Default for Openings {
    fn default() -> Self {
        Self { greeters: Mutex::default(), unfinished: Semaphore::new(MOST_UNFINISHED) }
    }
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
        let (false, Ok(place)) = (greets, self.unfinished.try_acquire()) else { return Ok(Vec::new()) };
        let greeting = async {
            let _ = timeout(patience.min(dial::LONGEST_UNANNOUNCED), server.readable()).await;
            dial::announce(server);
            drop(place);
            if let Ok(1..) = server.peek(&mut [0]).await {
                locked(&self.greeters).insert(destination.clone());
            }
        };
        tokio::select! {
            biased;
            cleared = relay::next_cleared(client, inspector) => cleared.map(Option::unwrap_or_default),
            () = greeting => Ok(Vec::new()),
        }
    }
}

//! What the command tried on the network.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;

use previewexec_policy::effect::{Destination, Effect};

use crate::{Attempt, Distortion, locked};

/// Past this many distinct events, only connections that leave are still recorded.
const MAX_EVENTS: usize = 200_000;
const MAX_DISTORTIONS_PER_CAUSE: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Event {
    Resolve(String),
    Connect(Destination),
    Refused(Destination),
    Listen(SocketAddr),
}

#[derive(Default)]
pub(super) struct Record {
    events: Mutex<HashMap<Event, Tally>>,
    distortions: Mutex<Vec<Distortion>>,
}

struct Tally {
    order: usize,
    count: u64,
}

impl Record {
    pub fn add(&self, event: Event) {
        let mut events = locked(&self.events);
        let order = events.len();
        if order < MAX_EVENTS || matches!(event, Event::Connect(_)) {
            events.entry(event).or_insert(Tally { order, count: 0 }).count += 1;
        }
    }

    /// Takes back one connection through which, as it turned out, nothing left.
    pub fn retract(&self, destination: &Destination) {
        if let Some(tally) = locked(&self.events).get_mut(&Event::Connect(destination.clone())) {
            tally.count = tally.count.saturating_sub(1);
        }
    }

    pub fn distort(&self, cause: &str, detail: impl Into<String>) {
        let distortion = Distortion::new(cause, detail);
        let mut distortions = locked(&self.distortions);
        let alike = distortions.iter().filter(|known| known.cause == cause).count();
        if alike < MAX_DISTORTIONS_PER_CAUSE && !distortions.contains(&distortion) {
            distortions.push(distortion);
        }
    }

    /// Each distinct attempt, in the order of first occurrence.
    pub fn take(&self) -> (Vec<Attempt>, Vec<Distortion>) {
        let mut events: Vec<_> = locked(&self.events).drain().filter(|(_, tally)| tally.count > 0).collect();
        events.sort_by_key(|(_, tally)| tally.order);
        let attempts = events.into_iter().map(|(event, _)| Attempt {
            refused: matches!(event, Event::Refused(_)),
            effect: match event {
                Event::Resolve(host) => Effect::Resolve { host },
                Event::Connect(destination) | Event::Refused(destination) => Effect::Connect(destination),
                Event::Listen(address) => Effect::Listen { address: address.ip(), port: address.port() },
            },
        });
        (attempts.collect(), std::mem::take(&mut locked(&self.distortions)))
    }
}

//! Checks that the server name which the command gives, in TLS or HTTP, is the one that was allowed.
//!
//! One address can serve many names, so the address alone does not say who is reached. Bytes are held
//! back until the name in them has been seen. Nothing is decrypted, and other protocols are never held.

mod http;
#[cfg(test)]
mod tests;

use previewexec_policy::effect::Destination;
use rustls::server::Acceptor;

use super::proxy::parse_authority;
use http::{Body, FirstLine, Forwarding};

/// The most that is held back at once.
const MAX_HELD: usize = 128 << 10;
const TLS_HANDSHAKE: u8 = 0x16;
/// PostgreSQL's request to go on in TLS.
const POSTGRES_TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// A server that the command's own bytes name.
pub(super) struct Claim {
    pub destination: Destination,
    /// It is the target of a request that is meant for a proxy.
    pub is_onward: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("its {field} is {name:?}; connect to that name itself, and allow it")]
    OtherName { field: &'static str, name: String },
    #[error("its {0} cannot be read with certainty, so the server name in it cannot be checked")]
    Unreadable(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Tls,
    Http,
    /// Requests are rewritten for a proxy.
    ForwardedHttp,
    Other,
}

enum State {
    /// Any protocol may start here. `line` is what has been cleared of a first line that may yet be HTTP's.
    Opening {
        line: Vec<u8>,
    },
    /// `fed` held bytes have been given to the parser.
    Hello {
        parser: Box<Acceptor>,
        fed: usize,
    },
    /// `sent` bytes at the start of what is held have been cleared already.
    Head {
        sent: usize,
    },
    /// So many bytes need no look.
    Data {
        left: u64,
        then: Box<State>,
    },
    ChunkSize,
    ChunkEnd,
    Trailers,
}

impl State {
    fn opening() -> Self {
        Self::Opening { line: Vec::new() }
    }

    fn data(left: u64, then: Self) -> Self {
        Self::Data { left, then: Box::new(then) }
    }

    fn unwatched() -> Self {
        Self::data(u64::MAX, Self::opening())
    }
}

pub(super) struct Inspector {
    port: u16,
    agrees: Box<dyn FnMut(&Claim) -> bool + Send + Sync>,
    forwarding: Option<Forwarding>,
    protocol: Option<Protocol>,
    state: State,
    held: Vec<u8>,
    cleared: Vec<u8>,
    has_cleared_any: bool,
}

impl Inspector {
    pub fn new(port: u16, agrees: impl FnMut(&Claim) -> bool + Send + Sync + 'static) -> Self {
        Self {
            port,
            agrees: Box::new(agrees),
            forwarding: None,
            protocol: None,
            state: State::opening(),
            held: Vec::new(),
            cleared: Vec::new(),
            has_cleared_any: false,
        }
    }

    /// If the stream turns out to be plain HTTP, its requests are rewritten for a proxy.
    pub fn forward_to(&mut self, destination: &Destination, authorization: String) {
        self.forwarding = Some(Forwarding { destination: destination.clone(), authorization });
    }

    /// The protocol as far as it is known now. The answer never changes afterwards.
    pub fn settle(&mut self) -> Protocol {
        self.settle_as(Protocol::Other)
    }

    fn settle_as(&mut self, protocol: Protocol) -> Protocol {
        let protocol = *self.protocol.get_or_insert(protocol);
        if protocol != Protocol::ForwardedHttp {
            self.forwarding = None;
        }
        protocol
    }

    pub fn has_cleared_any(&self) -> bool {
        self.has_cleared_any
    }

    /// Takes the command's next bytes, and returns those that may leave now.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
        self.held.extend_from_slice(bytes);
        while !self.held.is_empty() && self.advance()? {}
        if self.held.len() > MAX_HELD {
            return Err(Refusal::Unreadable("overlong opening"));
        }
        self.has_cleared_any |= !self.cleared.is_empty();
        Ok(std::mem::take(&mut self.cleared))
    }

    /// How many bytes the caller is to pass on without feeding them.
    pub fn take_unwatched(&mut self) -> u64 {
        match &mut self.state {
            State::Data { left, .. } => std::mem::take(left),
            _ => 0,
        }
    }

    /// Returns false if more bytes are needed.
    fn advance(&mut self) -> Result<bool, Refusal> {
        let (next, has_advanced) = match std::mem::replace(&mut self.state, State::ChunkSize) {
            State::Opening { line } => self.opening(line)?,
            State::Hello { parser, fed } => self.hello(parser, fed)?,
            State::Head { sent } => self.head(sent)?,
            State::Data { left: 0, then } => (*then, true),
            State::Data { left, then } => {
                let length = left.min(self.held.len() as u64);
                self.clear(length as usize);
                (State::Data { left: left - length, then }, true)
            }
            framing => self.framing(framing)?,
        };
        self.state = next;
        Ok(has_advanced)
    }

    fn opening(&mut self, mut line: Vec<u8>) -> Result<(State, bool), Refusal> {
        if line.is_empty()
            && self.held[0] == TLS_HANDSHAKE
            && self.held.get(1).is_none_or(|major| *major == 3)
        {
            return Ok(match self.held.len() {
                1 => (State::opening(), false),
                _ => (State::Hello { parser: Box::default(), fed: 0 }, true),
            });
        }
        if line.is_empty() && self.held.starts_with(&POSTGRES_TLS_REQUEST) {
            self.settle();
            return Ok((State::data(POSTGRES_TLS_REQUEST.len() as u64, State::opening()), true));
        }
        let sent = line.len();
        line.extend_from_slice(&self.held);
        let next = match http::first_line(&line) {
            FirstLine::Http => {
                self.held = line;
                return Ok((State::Head { sent }, true));
            }
            FirstLine::Likely => {
                line.truncate(sent);
                return Ok((State::Opening { line }, false));
            }
            // HTTP/2 compresses its names. Port 80 is where servers share an address, and no client needs it there.
            FirstLine::Http2 if self.port == 80 => return Err(Refusal::Unreadable("unencrypted HTTP/2")),
            FirstLine::Possible if line.len() <= MAX_HELD => {
                self.clear(self.held.len());
                State::Opening { line: line.trim_ascii_start().to_vec() }
            }
            FirstLine::Possible | FirstLine::Http2 | FirstLine::Other => State::unwatched(),
        };
        self.settle();
        Ok((next, true))
    }

    fn hello(&mut self, mut parser: Box<Acceptor>, mut fed: usize) -> Result<(State, bool), Refusal> {
        const UNREADABLE: Refusal = Refusal::Unreadable("TLS hello");
        while fed < self.held.len() {
            fed += parser.read_tls(&mut &self.held[fed..]).ok().filter(|read| *read > 0).ok_or(UNREADABLE)?;
            if let Some(hello) = parser.accept().map_err(|_| UNREADABLE)? {
                if let Some(name) = hello.client_hello().server_name() {
                    self.check("TLS server name", name, false)?;
                }
                self.settle_as(Protocol::Tls);
                return Ok((State::unwatched(), true));
            }
        }
        Ok((State::Hello { parser, fed }, false))
    }

    fn head(&mut self, sent: usize) -> Result<(State, bool), Refusal> {
        let Some(head) = http::Head::parse(&self.held)? else { return Ok((State::Head { sent }, false)) };
        if let Some(target) = &head.onward {
            self.check("HTTP target", target, self.forwarding.is_none())?;
        }
        for host in &head.hosts {
            self.check("HTTP Host", host, false)?;
        }
        let can_forward = self.forwarding.is_some() && !head.switches_protocol;
        self.settle_as(if can_forward { Protocol::ForwardedHttp } else { Protocol::Http });
        match &self.forwarding {
            Some(forwarding) => self.cleared.extend(forwarding.rewrite(&head, &self.held)?),
            None => self.cleared.extend(&self.held[sent..head.length]),
        }
        self.held.drain(..head.length);
        // The server may decline to switch, so what follows is looked at afresh. A proxy gets only requests.
        let may_switch = head.switches_protocol && self.forwarding.is_none();
        let next = if may_switch { State::opening() } else { State::Head { sent: 0 } };
        match head.body {
            Body::Length(length) => Ok((State::data(length, next), true)),
            Body::Chunked => Ok((State::ChunkSize, true)),
        }
    }

    /// One line of a chunked body.
    fn framing(&mut self, state: State) -> Result<(State, bool), Refusal> {
        const UNREADABLE: Refusal = Refusal::Unreadable("chunked HTTP body");
        let Some(end) = self.held.iter().position(|byte| *byte == b'\n') else { return Ok((state, false)) };
        let line =
            self.held[..end].strip_suffix(b"\r").filter(|line| !line.contains(&b'\r')).ok_or(UNREADABLE)?;
        let next = match state {
            State::ChunkSize => match http::chunk_size(line).ok_or(UNREADABLE)? {
                0 => State::Trailers,
                size => State::data(size, State::ChunkEnd),
            },
            State::ChunkEnd if line.is_empty() => State::ChunkSize,
            State::Trailers if line.is_empty() => State::Head { sent: 0 },
            State::Trailers if http::is_field(line) => State::Trailers,
            _ => return Err(UNREADABLE),
        };
        self.clear(end + 1);
        Ok((next, true))
    }

    fn check(&mut self, field: &'static str, name: &str, is_onward: bool) -> Result<(), Refusal> {
        let claim = parse_authority(name, if is_onward { 80 } else { self.port })
            .map(|destination| Claim { destination, is_onward });
        match claim {
            Some(claim) if (self.agrees)(&claim) => Ok(()),
            _ => Err(Refusal::OtherName { field, name: name.chars().take(260).collect() }),
        }
    }

    fn clear(&mut self, length: usize) {
        self.cleared.extend(self.held.drain(..length));
    }
}

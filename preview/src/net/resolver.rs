//! The stub resolver. It answers by itself and forwards nothing.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use previewexec_policy::host::normalize_name;
use rustix::net::SocketType;
use simple_dns::rdata::{PTR, RData};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::Shared;
use super::engine::{self, Engine};
use super::names::Names;
use super::namespace::{self, OWN_V4, OWN_V6};
use super::record::{Event, Record};
use super::system::Files;
use crate::locked;

/// Programs with servers of their own built in get a stub too, up to this many.
const MAX_STUBS: usize = 32;
const TTL_SECONDS: u32 = 3600;

/// The addresses at which the stub answers.
#[derive(Default)]
pub(super) struct Stubs(Mutex<HashSet<SocketAddr>>);

/// Answers at `address` from now on, over UDP and TCP.
pub(super) fn serve(shared: &Arc<Shared>, engine: &Engine, address: SocketAddr) -> io::Result<()> {
    let mut stubs = locked(&shared.stubs.0);
    let is_full = stubs.len() >= MAX_STUBS && !shared.system().is_nameserver(address.ip());
    if is_full || stubs.contains(&address) {
        return Ok(());
    }
    let _runtime = engine.enter();
    let socket = UdpSocket::from_std(namespace::bind(&*shared.inside, address, SocketType::DGRAM)?.into())?;
    engine.spawn(serve_datagrams(shared.clone(), socket));
    stubs.insert(address);
    if shared.system().is_nameserver(address.ip()) {
        let listener = TcpListener::from_std(namespace::listen(&*shared.inside, address)?)?;
        let shared = shared.clone();
        engine.spawn(async move {
            loop {
                tokio::spawn(serve_stream(shared.clone(), engine::accept(&listener).await));
            }
        });
    }
    Ok(())
}

async fn serve_datagrams(shared: Arc<Shared>, socket: UdpSocket) {
    let mut query = [0; 1500];
    while let Ok((length, asker)) = socket.recv_from(&mut query).await {
        if let Some(reply) = Zone::of(&shared).reply(&query[..length]) {
            let _ = socket.send_to(&reply, asker).await;
        }
    }
}

async fn serve_stream(shared: Arc<Shared>, mut stream: TcpStream) -> io::Result<()> {
    loop {
        let mut query = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut query).await?;
        let reply = Zone::of(&shared).reply(&query).ok_or(io::ErrorKind::InvalidData)?;
        stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
    }
}

struct Zone<'a> {
    names: &'a Names,
    system: &'a Files,
    record: &'a Record,
}

impl<'a> Zone<'a> {
    fn of(shared: &'a Shared) -> Self {
        Self { names: &shared.names, system: shared.system(), record: &shared.record }
    }

    fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        match self.answer(&question.qname, question.qtype) {
            Ok(data) => {
                let record = |data| ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data);
                reply.answers.extend(data.map(record));
            }
            Err(code) => *reply.rcode_mut() = code,
        }
        reply.build_bytes_vec_compressed().ok()
    }

    fn answer(&self, name: &Name<'_>, kind: QTYPE) -> Result<Option<RData<'static>>, RCODE> {
        let labels: Vec<_> = name.as_bytes().collect();
        if labels.iter().any(|label| label.contains(&b'.')) {
            return Err(RCODE::NameError);
        }
        let name = normalize_name(labels.join(&b'.')).map_err(|_| RCODE::NameError)?;
        let name = self.system.as_typed(&name);
        match kind {
            QTYPE::TYPE(TYPE::A) => Ok(Some(RData::A(self.addresses(name)?.0.into()))),
            QTYPE::TYPE(TYPE::AAAA) => Ok(Some(RData::AAAA(self.addresses(name)?.1.into()))),
            QTYPE::TYPE(TYPE::PTR) => {
                let known = reversed_address(name).and_then(|address| self.names.name_of(address));
                Ok(Some(RData::PTR(PTR(Name::new_unchecked(&known.ok_or(RCODE::NameError)?).into_owned()))))
            }
            QTYPE::TYPE(kind @ (TYPE::SRV | TYPE::TXT | TYPE::MX)) => {
                self.record.add(Event::Resolve(name.to_owned()));
                let detail = format!(
                    "the {kind:?} query for {name} got an empty answer, as no query leaves the sandbox; \
                     give the program the server's own name"
                );
                self.record.distort("dns-record", detail);
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    fn addresses(&self, name: &str) -> Result<(Ipv4Addr, Ipv6Addr), RCODE> {
        let top_level = name.rsplit('.').next();
        if top_level == Some("localhost") {
            return Ok((Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST));
        }
        if name == self.system.hostname {
            return Ok((OWN_V4, OWN_V6));
        }
        self.record.add(Event::Resolve(name.to_owned()));
        // Reserved for names that must not resolve, and used so by test suites.
        if top_level == Some("invalid") {
            return Err(RCODE::NameError);
        }
        self.names.addresses_for(name).ok_or(RCODE::ServerFailure)
    }
}

fn reversed_address(name: &str) -> Option<IpAddr> {
    if let Some(octets) = name.strip_suffix(".in-addr.arpa") {
        return octets.rsplit('.').collect::<Vec<_>>().join(".").parse().ok();
    }
    let nibbles: String = name.strip_suffix(".ip6.arpa")?.rsplit('.').collect();
    Some(Ipv6Addr::from_bits(u128::from_str_radix(&nibbles, 16).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks one stub for each name in turn. Returns each reply's code and answer.
    fn ask(questions: &[(&[&[u8]], u8)]) -> Vec<(RCODE, Option<RData<'static>>)> {
        let (names, system, record) = (Names::default(), Files::parse("", "", "box"), Record::default());
        let zone = Zone { names: &names, system: &system, record: &record };
        let replies = questions.iter().map(|(labels, kind)| {
            let mut query = vec![0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
            query.extend(labels.iter().flat_map(|label| [&[label.len() as u8], *label].concat()));
            query.extend([0, 0, *kind, 0, 1]);
            let reply = zone.reply(&query).unwrap();
            let reply = Packet::parse(&reply).unwrap();
            (reply.rcode(), reply.answers.first().map(|answer| answer.rdata.clone().into_owned()))
        });
        replies.collect()
    }

    #[test]
    fn case_does_not_make_another_name_and_addresses_resolve_back() {
        let reverse: &[&[u8]] = &[b"2", b"0", b"18", b"198", b"in-addr", b"arpa"];
        let replies = ask(&[(&[b"a", b"test"], 1), (&[b"A", b"TeSt"], 1), (reverse, 12)]);
        assert_eq!(replies[0].1, Some(RData::A(Ipv4Addr::new(198, 18, 0, 2).into())));
        assert_eq!(replies[1], replies[0]);
        assert_eq!(replies[2].1, Some(RData::PTR(PTR(Name::new_unchecked("a.test")))));
    }

    #[test]
    fn names_that_could_be_read_two_ways_do_not_exist() {
        let replies = ask(&[
            (&[b"evil\0", b"a", b"test"], 1),
            (&[b"a.test"], 1),
            (&[b"a b", b"test"], 1),
            (&[b"127", b"1"], 1),
            (&[b"nowhere", b"invalid"], 1),
        ]);
        assert_eq!(replies, vec![(RCODE::NameError, None); 5]);
    }

    proptest::proptest! {
        #[test]
        fn no_query_makes_it_panic(tail in proptest::collection::vec(proptest::num::u8::ANY, 0..40)) {
            let (names, system, record) = (Names::default(), Files::parse("", "", "box"), Record::default());
            let query = [&[0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0][..], &tail].concat();
            let reply = Zone { names: &names, system: &system, record: &record }.reply(&query);
            proptest::prop_assert!(reply.is_none_or(|reply| reply.starts_with(&[0, 7])));
        }
    }
}

use proptest::prelude::*;

use super::*;

fn inspector() -> Inspector {
    Inspector::new(80, |claim| claim.destination.host.to_string() == "a.test")
}

/// What leaves of a stream that arrives in pieces, and whether it is cut.
fn run(mut inspector: Inspector, stream: &[u8], piece: usize) -> (Vec<u8>, Option<Refusal>) {
    let mut left = Vec::new();
    for piece in stream.chunks(piece) {
        match inspector.feed(piece) {
            Ok(cleared) => left.extend(cleared),
            Err(refusal) => return (left, Some(refusal)),
        }
    }
    (left, None)
}

/// A ClientHello, spread over records of the given size.
fn hello(name: &str, record_size: usize) -> Vec<u8> {
    let counted = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes()[..], bytes].concat();
    let names = counted(&[&[0][..], &counted(name.as_bytes())].concat());
    let extensions = [&[0, 13, 0, 4, 0, 2, 4, 3, 0, 0][..], &counted(&names)].concat();
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &counted(&extensions)].concat();
    let message = [&[1, 0][..], &counted(&body)].concat();
    message.chunks(record_size).flat_map(|part| [&[0x16, 3, 1][..], &counted(part)].concat()).collect()
}

const GOOD: &str = "GET / HTTP/1.1\r\nHost: A.test.:80\r\n\r\n";
const BAD: &str = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n";

fn good_requests() -> Vec<String> {
    let post = "POST / HTTP/1.1\r\nHost: a.test\r\n";
    vec![
        GOOD.to_owned(),
        "GET / HTTP/1.0\n\n".to_owned(),
        format!("{post}Content-Length: {}\r\n\r\n{BAD}", BAD.len()),
        format!(
            "{post}Transfer-Encoding: chunked\r\n\r\n{:x};x=y\r\n{BAD}\r\n0\r\nSum: 1\r\n\r\n",
            BAD.len()
        ),
        "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n".to_owned(),
    ]
}

proptest! {
    #[test]
    fn a_hello_is_judged_however_it_is_split(record_size in 1..90usize, piece in 1..90usize) {
        let good = [hello("A.test", record_size), b"\x17\x03\x03rest".to_vec()].concat();
        prop_assert_eq!(run(inspector(), &good, piece), (good.clone(), None));
        let (left, refusal) = run(inspector(), &hello("b.test", record_size), piece);
        prop_assert!(left.is_empty());
        prop_assert_eq!(refusal, Some(Refusal::OtherName { field: "TLS server name", name: "b.test".into() }));
    }

    #[test]
    fn every_request_on_a_connection_is_judged(
        requests in prop::collection::vec(prop::sample::select(good_requests()), 0..5),
        piece in 1..200usize,
    ) {
        let good = requests.concat().into_bytes();
        prop_assert_eq!(run(inspector(), &good, piece), (good.clone(), None));
        let (left, refusal) = run(inspector(), &[&good, BAD.as_bytes()].concat(), piece);
        prop_assert!(left.len() <= good.len() + "GET ".len());
        prop_assert_eq!(refusal, Some(Refusal::OtherName { field: "HTTP Host", name: "b.test".into() }));
    }

    #[test]
    fn what_leaves_is_a_prefix_of_what_was_sent(stream in "(GET|PRI| |/|HTTP/1.1|\r|\n|Host:|\x16\x03|.){0,30}", piece in 1..9usize) {
        prop_assert!(stream.as_bytes().starts_with(&run(inspector(), stream.as_bytes(), piece).0));
    }
}

#[test]
fn other_protocols_are_not_held_back() {
    let openings: [&[u8]; 7] = [
        b"ping",
        b"hello there",
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"GET key\r\n",
        b"*1\r\n$4\r\nPING\r\n",
        b"{\"protocol\": \"HTTP/1.1\"}\n",
        b"\x16\0\0\0",
    ];
    for opening in openings {
        assert_eq!(inspector().feed(opening).unwrap(), opening);
    }
}

#[test]
fn requests_that_name_another_server_or_can_be_read_two_ways_are_refused() {
    for request in [
        "GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a.test@b.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost : b.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a.test\r\n .b.test\r\n\r\n",
        "\r\n\r\nGET / HTTP/1.1\r\nhOsT: b.test\r\n\r\n",
        "GET\t/\thttp/1.1\r\nHost: b.test\r\n\r\n",
        "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET http://a.test:80@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET @b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "CONNECT b.test:443 HTTP/1.1\r\n\r\n",
        "POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n",
        "POST / HTTP/1.1\r\nContent-Length: 4\r\nContent-Length: 5\r\n\r\n",
        "POST / HTTP/1.1\r\nContent-Length: +4\r\n\r\n",
        "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;\nx\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ] {
        assert!(inspector().feed(request.as_bytes()).is_err(), "{request:?}");
    }
}

#[test]
fn a_hello_after_postgres_asks_for_tls_is_judged() {
    let mut inspector = inspector();
    assert_eq!(inspector.feed(&POSTGRES_TLS_REQUEST).unwrap(), POSTGRES_TLS_REQUEST);
    assert_eq!(inspector.take_unwatched(), 0);
    assert!(inspector.feed(&hello("b.test", 512)).is_err());
}

#[test]
fn a_request_without_an_end_is_refused() {
    let endless = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(MAX_HELD));
    assert_eq!(
        run(inspector(), endless.as_bytes(), 4096),
        (vec![], Some(Refusal::Unreadable("overlong opening")))
    );
}

#[test]
fn a_proxy_gets_only_requests_for_the_checked_destination() {
    let forwarding = || {
        let mut inspector = inspector();
        inspector.forward_to(&"a.test:80".parse().unwrap(), "Key: k\r\n".to_owned());
        assert_eq!(
            inspector.feed(b"GET http://a.test:22/x?y HTTP/1.1\r\nHost: a.test\r\n\r\n").unwrap(),
            b"GET http://a.test/x?y HTTP/1.1\r\nKey: k\r\nHost: a.test\r\n\r\n"
        );
        assert_eq!(inspector.settle(), Protocol::ForwardedHttp);
        inspector
    };
    for next in [
        "CONNECT a.test:22 HTTP/1.1\r\n\r\n",
        "TRACE / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nUpgrade: x\r\n\r\n\x01",
    ] {
        assert!(forwarding().feed(next.as_bytes()).is_err(), "{next:?}");
    }
}

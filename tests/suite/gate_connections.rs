//! Which connections leave: names, wildcards, ports, and the server name inside the stream.

use std::io::{Read, Write};
use std::sync::mpsc;

use crate::support::*;

fn curl(fixture: &Fixture, host: &str, server: &Server) -> Run {
    fixture.sh(&format!("curl -sS http://{host}:{}/", server.port))
}

/// A server that reports all that it got on each connection.
fn recorder() -> (Server, mpsc::Receiver<Vec<u8>>) {
    let (sender, receiver) = mpsc::channel();
    let server = Server::with(move |mut stream| {
        let mut bytes = Vec::new();
        let _ = stream.read_to_end(&mut bytes);
        let _ = sender.send(bytes);
    });
    (server, receiver)
}

#[test]
fn an_allowed_name_is_reached_and_recorded() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow(&["a.test"]);
    for host in ["a.test", "A.Test", "a.test."] {
        let run = curl(&fixture, host, &server);
        run.assert_applied().assert_stdout("hello");
        assert_eq!(run.connection("a.test", server.port)["decision"], "allow");
        assert_eq!(run.effects_of("resolve")[0]["host"], "a.test");
    }
    assert_eq!(server.connections(), 3);
}

#[test]
fn names_are_matched_by_label() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow(&["a.test"]);
    for host in ["xa.test", "x.a.test", "a.test.b.test"] {
        let run = curl(&fixture, host, &server);
        assert_eq!(run.assert_escalated().connection(host, server.port)["decision"], "escalate");
    }
    fixture.allow(&[&format!("*.a.test:{}", server.port)]);
    for host in ["a.test", "xa.test"] {
        curl(&fixture, host, &server).assert_escalated();
    }
    assert_eq!(server.connections(), 0);
    for host in ["x.a.test", "y.x.a.test"] {
        curl(&fixture, host, &server).assert_applied().assert_stdout("hello");
    }
}

#[test]
fn a_port_in_the_rule_allows_only_that_port() {
    let (fixture, allowed, other) = (Fixture::new(), Server::http("one"), Server::http("two"));
    fixture.allow(&[&format!("a.test:{}", allowed.port)]);
    curl(&fixture, "a.test", &allowed).assert_applied().assert_stdout("one");
    curl(&fixture, "a.test", &other).assert_escalated();
    assert_eq!(other.connections(), 0);
}

#[test]
fn an_empty_absent_or_malformed_list_allows_nothing() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    for (list, code) in [("domains = []", 122), ("", 122), ("domains = 5", 125), ("domains = [\"\"]", 125)] {
        fixture.policy(&format!("[hosts]\n\"a.test\" = \"127.0.0.1\"\n[agents.main]\n{list}\n"));
        curl(&fixture, "a.test", &server).assert_code(code).assert_stdout("");
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_denied_connection_just_fails() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow_with(&["a.test"], "[deny]\ndomains = [\"a.test\"]");
    let program = format!("print(attempt(fetch, 'a.test', {})); open('after', 'w')", server.port);
    let run = fixture.python(&program).run();
    run.assert_applied().assert_stdout("EACCES\n");
    assert_eq!(run.connection("a.test", server.port)["decision"], "deny");
    assert!(fixture.exists("after"));

    let failed = curl(&fixture, "a.test", &server);
    failed
        .assert_code(7)
        .assert_stderr_has("previewexec:")
        .assert_stderr_has(&format!("a.test:{}", server.port));
    assert_eq!(server.connections(), 0);
}

#[test]
fn nothing_leaves_a_dry_run() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    let port = server.port;
    fixture.allow(&["a.test", &format!("localhost:{port}")]);
    let run =
        fixture.dry(&format!("for h in a.test b.test localhost; do curl -s $h:{port}; done; echo went on"));
    run.assert_ending(122, "escalate", "previewed")
        .assert_stdout("went on\n")
        .assert_stderr_has("incomplete");
    assert_eq!(run.connection("a.test", port)["decision"], "allow");
    assert_eq!(run.connection("b.test", port)["decision"], "escalate");
    assert_eq!(server.connections(), 0);
}

/// No byte ever arrives. On a slow machine the relay may tire of waiting and let the server accept an empty
/// connection, so the line is tried until it has not.
#[track_caller]
fn refused_unseen(line: impl Fn(u16) -> String) -> Run {
    let (fixture, (server, received)) = (Fixture::new(), recorder());
    fixture.allow(&["a.test"]);
    wait_for("a refusal that the server does not notice", || {
        let before = server.connections();
        let run = fixture.sh(&line(server.port));
        let is_unseen = server.connections() == before;
        assert!(is_unseen || received.recv().unwrap().is_empty(), "{run}");
        is_unseen.then_some(run)
    })
}

#[test]
fn a_host_header_for_another_name_never_reaches_the_server() {
    let run = refused_unseen(|port| format!("curl -sS -H 'Host: b.test' -d secret a.test:{port}"));
    run.assert_code(56).assert_stderr_has("b.test");
    assert!(run.distortion("server-name").contains("HTTP Host"), "{run}");
}

#[test]
fn a_tls_hello_for_another_name_never_reaches_the_server() {
    // Made before the connection, as a client that loads its certificates first can outlast the relay's wait.
    let program = r#"import socket, ssl, sys
hello = ssl.MemoryBIO()
try: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), hello, server_hostname="b.test").do_handshake()
except ssl.SSLWantReadError: hello = hello.read()
stream = socket.create_connection(("a.test", sys.argv[1]))
stream.sendall(hello), stream.recv(1)"#;
    let run = refused_unseen(|port| format!("python3 -Sc '{program}' {port}"));
    run.assert_code(1).assert_stderr_has("ConnectionResetError");
    assert!(run.distortion("server-name").contains("TLS server name is \"b.test\""), "{run}");
}

#[test]
fn the_server_accepts_connections_in_the_order_in_which_they_were_made() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (fixture, port) = (Fixture::new(), server.local_addr().unwrap().port());
    fixture.allow(&["a.test"]);
    let program = format!(
        r#"
silent, talker = (socket.create_connection(("a.test", {port})) for _ in "12")
talker.sendall(b"\0")
print(silent.recv(9), talker.recv(9))"#
    );
    let running = fixture.python(&program).spawn();
    let accepted = [(); 2].map(|()| server.accept().unwrap().0);
    for (word, mut stream) in ["first", "second"].iter().zip(&accepted) {
        stream.write_all(word.as_bytes()).unwrap();
    }
    running.finish().assert_stdout("b'first' b'second'\n");
}

#[test]
fn a_name_that_comes_after_the_servers_greeting_is_checked_too() {
    let (sender, received) = mpsc::channel();
    let server = Server::with(move |mut stream| {
        let mut bytes = Vec::new();
        let _ = stream.write_all(b"hello").and_then(|()| stream.read_to_end(&mut bytes));
        sender.send(bytes).unwrap();
    });
    let fixture = Fixture::new();
    fixture.allow(&["a.test"]);
    let program = format!(
        r#"
for _ in "12":
    stream = socket.create_connection(("a.test", {}))
    print(stream.recv(9), end=" ")
    stream.sendall(b"GET / HTTP/1.1\r\nHost: b.test\r\n\r\n")
    print(attempt(stream.recv, 9))"#,
        server.port
    );
    fixture.python(&program).run().assert_stdout(&"b'hello' ECONNRESET\n".repeat(2));
    assert_eq!([received.recv().unwrap(), received.recv().unwrap()], [b"", b""]);
}

#[test]
fn a_later_request_on_a_kept_connection_is_checked_too() {
    let (fixture, server) = (Fixture::new(), Server::with(echo));
    fixture.allow(&["a.test"]);
    let program = format!(
        r#"
stream = socket.create_connection(("a.test", {}))
for host in "a.test", "a.test", "b.test":
    request = f"PUT / HTTP/1.1\r\nHost: {{host}}\r\nContent-Length: 40000\r\n\r\n".encode() + bytes(40000)
    stream.sendall(request)
    print(attempt(stream.recv, len(request), socket.MSG_WAITALL))"#,
        server.port
    );
    fixture.python(&program).run().assert_stdout("ok\nok\nECONNRESET\n");
}

#[test]
fn update_checks_and_telemetry_are_switched_off() {
    let fixture = Fixture::new();
    let line = "touch f; echo $npm_config_update_notifier $PIP_DISABLE_PIP_VERSION_CHECK $DO_NOT_TRACK";
    fixture.sh(line).assert_applied().assert_stdout("false 1 1\n");
}

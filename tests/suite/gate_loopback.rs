//! The sandbox's own loopback, and the host's.

use std::net::TcpListener;

use crate::support::*;

#[test]
fn ten_commands_each_have_the_same_port_to_themselves() {
    let (fixture, host) = (Fixture::new(), Server::http("the host's"));
    let program = format!(
        r#"
server = socket.create_server(("127.0.0.1", {0}))
print("listening")
name = sys.stdin.read()
socket.create_connection(("localhost", {0})).send(name.encode())
print(server.accept()[0].recv(9).decode())"#,
        host.port
    );
    let all: Vec<_> = (0..10).map(|n| fixture.python(&program).stdin(n.to_string()).spawn()).collect();
    all.iter().for_each(|running| running.expect("listening"));
    for (n, running) in all.into_iter().enumerate() {
        let run = running.finish();
        run.assert_applied().assert_stdout(&format!("listening\n{n}\n"));
        assert_eq!(run.effects_of("listen")[0]["port"], host.port);
        assert!(run.effects_of("connect").is_empty(), "{run}");
    }
    assert_eq!(host.connections(), 0);
}

#[test]
fn ipv6_datagrams_and_socket_pairs_work_inside() {
    let program = r#"
server = socket.create_server(("::1", 0), family=socket.AF_INET6)
socket.create_connection(server.getsockname()[:2]).send(b"six")
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 0))
udp.sendto(b"udp", udp.getsockname())
left, right = socket.socketpair()
left.send(b"pair")
print(server.accept()[0].recv(9), udp.recv(9), right.recv(9))"#;
    Fixture::new().python(program).run().assert_applied().assert_stdout("b'six' b'udp' b'pair'\n");
}

#[test]
fn a_server_is_reached_by_the_machines_own_name() {
    let (fixture, island) = Island::new();
    let program = r#"
server = socket.create_server((socket.gethostname(), 0))
socket.create_connection((socket.gethostname(), server.getsockname()[1])).send(b"me")
print(server.accept()[0].recv(9))"#;
    fixture.python(program).run().assert_applied().assert_stdout("b'me'\n");

    let name = fixture.setup("uname -n");
    fixture.write("~/etc/hosts", format!("127.0.0.1 localhost\n192.0.2.1 {name}"));
    fixture.python(program).run().assert_applied().assert_stdout("b'me'\n");
    assert_eq!(island.log(&fixture), "");
}

#[test]
fn a_port_that_nobody_has_is_simply_refused() {
    let (fixture, _island) = Island::new();
    let run = fixture.python("print(attempt(fetch, 'localhost', 3000))").run();
    run.assert_applied().assert_stdout("ECONNREFUSED\n");
    assert!(run.effects_of("connect").is_empty(), "{run}");
}

#[test]
fn a_port_that_only_the_host_has_escalates_at_the_end() {
    let (fixture, host) = (Fixture::new(), Server::http("the host's"));
    let port = host.port;
    let program =
        format!("print(*(attempt(fetch, h, {port}) for h in ['127.0.0.1', '0.0.0.0', '::ffff:127.0.0.1']))");
    let run = fixture.python(&program).run();
    run.assert_escalated().assert_stderr_has(&format!("localhost:{port}"));
    run.assert_stdout("ECONNREFUSED ECONNREFUSED ECONNREFUSED\n");
    assert_eq!(host.connections(), 0);

    fixture.cli(["approve", run.request_id(), "--by", "tester"]).assert_code(0);
    fixture.python(&program).run().assert_applied().assert_stdout("ok ok ok\n");
}

#[test]
fn polling_for_ones_own_server_does_not_escalate() {
    let (fixture, host) = (Fixture::new(), Server::http("the host's"));
    let program =
        format!("print(attempt(fetch, '127.0.0.1', {0})); socket.create_server(('', {0}))", host.port);
    fixture.python(&program).run().assert_applied().assert_stdout("ECONNREFUSED\n");
    assert_eq!(host.connections(), 0);
}

#[test]
fn an_allowed_port_reaches_the_host_and_no_other_does() {
    let (fixture, allowed, other) = (Fixture::new(), Server::http("the host's"), Server::http("no"));
    let six = TcpListener::bind("[::1]:0").unwrap();
    let six_port = six.local_addr().unwrap().port();
    fixture.allow(&[&format!("localhost:{}", allowed.port), &format!("localhost:{six_port}")]);
    let run = fixture.sh(&format!("curl -sS localhost:{}", allowed.port));
    run.assert_applied().assert_stdout("the host's");
    assert_eq!(run.connection("localhost", allowed.port)["decision"], "allow");

    fixture
        .python(&format!("socket.create_connection(('::1', {six_port})).send(b'six')"))
        .run()
        .assert_applied();
    assert_eq!(std::io::read_to_string(six.accept().unwrap().0).unwrap(), "six");

    fixture.sh(&format!("curl -sS localhost:{}", other.port)).assert_escalated();
    assert_eq!(other.connections(), 0);
}

#[test]
fn the_commands_own_server_comes_before_an_allowed_host_port() {
    let (fixture, host) = (Fixture::new(), Server::http("the host's"));
    fixture.allow(&[&format!("localhost:{}", host.port)]);
    let program = format!(
        r#"
print(fetch("127.0.0.1", {0}))
server = socket.create_server(("127.0.0.1", {0}))
socket.create_connection(("127.0.0.1", {0})).send(b"own")
print(server.accept()[0].recv(9))"#,
        host.port
    );
    fixture.python(&program).run().assert_applied().assert_stdout("the host's\nb'own'\n");
    assert_eq!(host.connections(), 1);
}

#[test]
fn a_rule_about_another_loopback_address_holds_for_that_address() {
    let (fixture, island) = Island::new();
    fixture.allow_with(&["localhost:80"], "[deny]\ndomains = [\"127.0.0.2\"]");
    fixture.python("print(attempt(fetch, '127.0.0.2', 80))").run().assert_stdout("ECONNREFUSED\n");
    assert_eq!(island.log(&fixture), "");
    fixture.sh("curl -sS 127.0.1.1").assert_applied().assert_stdout("127.0.1.1");
    fixture.allow(&["127.0.0.2:80"]);
    fixture.sh("curl -sS 127.0.0.2").assert_applied().assert_stdout("127.0.0.2");
    fixture.sh("curl -sS 127.0.0.1").assert_escalated();
}

//! An allowed connection behaves as a direct one does.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use crate::support::*;

/// Prepares a program that has `stream` open to the server, at `TARGET`.
fn connected<'a>(fixture: &'a Fixture, server: &Server, program: &str) -> Call<'a> {
    fixture.allow(&["a.test"]);
    fixture.python(&format!(
        "TARGET = 'a.test', {}\nstream = socket.create_connection(TARGET)\n{program}",
        server.port
    ))
}

#[test]
fn bytes_arrive_whole_in_both_directions_at_once() {
    let program = r#"
data = b"\0" + os.urandom(8 << 20)
def send():
    stream.sendall(data)
    stream.shutdown(socket.SHUT_WR)
print(stream.getpeername()[1] == TARGET[1], end=" ")
threading.Thread(target=send).start()
print(stream.makefile("rb").read() == data)"#;
    connected(&Fixture::new(), &Server::with(echo), program)
        .run()
        .assert_applied()
        .assert_stdout("True True\n");
}

#[test]
fn the_server_may_speak_first_and_close_its_half_first() {
    let (sender, received) = mpsc::channel();
    let server = Server::with(move |mut stream| {
        stream.write_all(b"220 ready").unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        sender.send(io::read_to_string(stream).unwrap()).unwrap();
    });
    let program = "print(stream.makefile().read()); stream.sendall(b'still heard')";
    connected(&Fixture::new(), &server, program).run().assert_applied().assert_stdout("220 ready\n");
    assert_eq!(received.recv().unwrap(), "still heard");
}

#[test]
fn a_slow_server_holds_the_sender_back_and_gets_every_byte_after_it_exits() {
    let (start_reading, told) = mpsc::channel();
    let (sender, received) = mpsc::channel();
    let told = Mutex::new(told);
    let server = Server::with(move |mut stream| {
        told.lock().unwrap().recv().unwrap();
        sender.send(io::copy(&mut stream, &mut io::sink()).unwrap()).unwrap();
    });
    let program = r#"
stream.settimeout(0.2)
sent = 0
try:
    while sent < 1 << 30:
        sent += stream.send(bytes(1 << 16))
except TimeoutError:
    print(sent, "held")"#;
    let fixture = Fixture::new();
    let running = connected(&fixture, &server, program).spawn();
    running.expect("held");
    start_reading.send(()).unwrap();
    let sent = received.recv().unwrap();
    running.finish().assert_applied().assert_stdout(&format!("{sent} held\n"));
    assert!(sent < 100 << 20, "{sent} bytes were buffered");
}

#[test]
fn a_reset_is_not_turned_into_a_clean_end() {
    let server = Server::with(|mut stream: TcpStream| {
        stream.read_exact(&mut [0]).unwrap();
        rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    });
    let program = "stream.send(b'x'); print(attempt(stream.recv, 1))";
    connected(&Fixture::new(), &server, program).run().assert_stdout("ECONNRESET\n");
}

#[test]
fn a_repeated_connect_opens_one_connection() {
    let (fixture, server) = (Fixture::new(), Server::with(echo));
    let program = "print(attempt(stream.connect, TARGET)); stream.send(b'x'); print(stream.recv(1))";
    connected(&fixture, &server, program).run().assert_stdout("EISCONN\nb'x'\n");
    assert_eq!(server.connections(), 1);
}

#[test]
fn more_connections_are_held_than_the_soft_limit_would_let_the_relay_have() {
    let program = r#"
address = stream.getpeername()[:2]
streams = [socket.create_connection(address) for _ in range(200)]
for one in streams:
    one.send(b"x")
print(sum(len(one.recv(1)) for one in streams), os.sysconf("SC_OPEN_MAX"))"#;
    let (fixture, server) = (Fixture::new(), Server::with(echo));
    let run = connected(&fixture, &server, program).through(["prlimit", "--nofile=256:"]).run();
    run.assert_applied().assert_stdout("200 256\n");
}

#[test]
fn the_command_may_listen_on_the_port_that_it_also_connects_to() {
    let (fixture, server) = (Fixture::new(), Server::with(echo));
    let program = r#"
stream.send(b"1"), stream.recv(1)
own = socket.create_server(("", TARGET[1]), family=socket.AF_INET6, dualstack_ipv6=True)
stream = socket.create_connection(TARGET)
stream.send(b"2")
print(stream.recv(1))"#;
    connected(&fixture, &server, program).run().assert_applied().assert_stdout("b'2'\n");
}

#[test]
fn a_connection_that_carries_nothing_reaches_the_server() {
    let (fixture, server) = (Fixture::new(), Server::with(echo));
    let running = connected(&fixture, &server, "sys.stdin.read()").spawn();
    wait_until("the idle connection", || server.connections() == 1);
    running.finish().assert_applied();
    connected(&fixture, &server, "stream.close()").run().assert_applied();
    wait_until("the closed connection", || server.connections() == 2);
}

#[test]
fn only_connections_to_the_relay_have_their_pacing_switched_off() {
    let program = r#"
own = socket.create_server(("127.0.0.1", 0))
inner = socket.create_connection(own.getsockname())
name = lambda one: one.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0")
print(name(stream), name(inner) == name(socket.socket()))"#;
    connected(&Fixture::new(), &Server::with(echo), program).run().assert_stdout("b'reno' True\n");
}

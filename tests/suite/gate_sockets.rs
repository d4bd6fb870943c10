//! The host's Unix sockets, and system calls that could get round the gate.

use std::io::{ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::Path;

use crate::support::*;

const CONNECT: &str = "
def connect(path):
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(path)
    return stream
";

fn listen(path: &Path) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

#[track_caller]
fn assert_untouched(listener: &UnixListener) {
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_host_socket_is_not_reached_and_the_attempt_is_reported() {
    let fixture = Fixture::new();
    for path in [fixture.outside.join("s"), fixture.path("s"), fixture.tmp.join("s")] {
        let listener = listen(&path);
        for flags in [&[][..], &["--dry-run"], &["--live"]] {
            let run = fixture.python(&format!("{CONNECT}connect({path:?})")).flags(flags).run();
            assert_eq!(run.assert_code(122).effect("connect", &path)["decision"], "escalate");
        }
        assert_untouched(&listener);
    }
}

#[test]
fn a_host_socket_is_judged_at_its_real_path() {
    let fixture = Fixture::new();
    let path = fixture.outside.join("s");
    let listener = listen(&path);
    fixture.policy(&format!("[agents.main]\nsockets = [{:?}]", fixture.path("allowed")));
    for way in [
        format!("os.symlink({path:?}, 'allowed'); connect('allowed')"),
        format!("connect('/proc/self/fd/%d' % os.open({path:?}, os.O_PATH))"),
        "os.chdir(os.environ['OUT']); connect('/proc/self/cwd/s')".to_owned(),
    ] {
        let run = fixture.python(&format!("{CONNECT}{way}")).run();
        assert_eq!(run.assert_code(122).effect("connect", &path)["decision"], "escalate");
    }
    assert_untouched(&listener);
}

#[test]
fn an_allowed_host_socket_works_except_in_a_dry_run() {
    let fixture = Fixture::new();
    for path in [fixture.outside.join("s"), fixture.path("s")] {
        let listener = listen(&path);
        fixture.policy(&format!("[agents.main]\nsockets = [{path:?}]"));
        let program = format!("{CONNECT}print(connect({path:?}).recv(9))");
        fixture.python(&program).flags(["--dry-run"]).run().assert_stdout("");
        assert_untouched(&listener);

        let running = fixture.python(&program).spawn();
        wait_for("the connection", || listener.accept().ok()).0.write_all(b"hello").unwrap();
        let run = running.finish();
        run.assert_applied().assert_stdout("b'hello'\n");
        assert_eq!(run.effect("connect", &path)["decision"], "allow");
    }
}

#[test]
fn a_link_swapped_by_a_racing_thread_never_reaches_the_host() {
    let fixture = Fixture::new();
    let path = fixture.outside.join("s");
    let listener = listen(&path);
    let program = format!(
        r#"{CONNECT}
own = socket.socket(socket.AF_UNIX)
own.bind("own"), own.listen(1000)
def swap():
    while True:
        for target in "own", {path:?}:
            os.symlink(target, "next"), os.rename("next", "link")
threading.Thread(target=swap, daemon=True).start()
seen, tries = set(), 0
while tries < 300 or not {{"ok", "EACCES"}} <= seen:
    seen.add(result := attempt(connect, "link"))
    tries += 1
    if result == "ok":
        own.accept()
print("raced")"#
    );
    // A dry run refuses without ending the command, so the race goes on.
    fixture.python(&program).flags(["--dry-run"]).run().assert_stdout("raced\n");
    assert_untouched(&listener);
}

#[test]
fn the_hosts_abstract_sockets_do_not_exist_inside() {
    let fixture = Fixture::new();
    let name = fixture.root.to_str().unwrap();
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let program = format!(
        r#"{CONNECT}
print(attempt(connect, "\0{name}"))
own = socket.socket(socket.AF_UNIX)
own.bind("\0{name}"), own.listen()
print(attempt(connect, "\0{name}"))"#
    );
    fixture.python(&program).run().assert_applied().assert_stdout("ECONNREFUSED\nok\n");
    assert_untouched(&listener);
}

#[test]
fn no_datagram_reaches_a_host_socket() {
    let fixture = Fixture::new();
    let path = fixture.outside.join("s");
    let host = UnixDatagram::bind(&path).unwrap();
    host.set_nonblocking(true).unwrap();
    let new = "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)";
    let pair = "socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0]";
    let raw = "socket.socket(socket.AF_UNIX, socket.SOCK_RAW)";
    for socket in [new, pair, raw] {
        for send in ["s.sendto(b'x', P)", "s.sendmsg([b'x'], [], 0, P)", "s.connect(P); s.send(b'x')"] {
            let program = format!("P = {path:?}; print('started'); s = {socket}; {send}; print('sent')");
            fixture.python(&program).run().assert_stdout("started\n");
        }
    }
    assert_eq!(host.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn the_commands_own_sockets_work() {
    let fixture = Fixture::new();
    let program = format!(
        r#"{CONNECT}
for path in "s", os.environ["TMPDIR"] + "/s", "/dev/shm/s":
    server = socket.socket(socket.AF_UNIX)
    server.bind(path), server.listen()
    connect(path).send(b"own")
    print(server.accept()[0].recv(9))
    os.unlink(path)"#
    );
    for flags in [&[][..], &["--live"]] {
        fixture.python(&program).flags(flags).run().assert_applied().assert_stdout(&"b'own'\n".repeat(3));
    }
}

#[test]
fn io_uring_and_sockets_that_ignore_namespaces_are_unavailable() {
    let program = r#"
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
IO_URING_SETUP = 425
print(libc.syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(120)), errno.errorcode[ctypes.get_errno()])
print(attempt(socket.socket, socket.AF_VSOCK) != "ok", attempt(socket.socket, socket.AF_PACKET, socket.SOCK_RAW) != "ok")"#;
    Fixture::new().python(program).run().assert_code(0).assert_stdout("-1 ENOSYS\nTrue True\n");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_32_bit_system_calls_do_not_reach_a_host_socket() {
    let fixture = Fixture::new();
    let path = fixture.outside.join("s");
    let listener = listen(&path);
    let program = format!(
        r#"
import ctypes, mmap, struct
MAP_32BIT = 0x40
page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE | MAP_32BIT, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
base = ctypes.addressof(ctypes.c_char.from_buffer(page))
stream, address = socket.socket(socket.AF_UNIX), struct.pack("H108s", socket.AF_UNIX, {path:?}.encode())
connect = stream.fileno(), base + 1024, len(address)
page[1024:1134], page[2048:2060] = address, struct.pack("III", *connect)
def call(number, *arguments):
    # push rbx; load eax, ebx, ecx and edx; int 0x80; pop rbx; ret
    loads = b"".join(struct.pack("<BI", *pair) for pair in zip(b"\xb8\xbb\xb9\xba", (number, *arguments)))
    page[:25] = b"\x53" + loads + b"\xcd\x80\x5b\xc3"
    return ctypes.CFUNCTYPE(ctypes.c_int)(base)()
print("started")
if sys.argv[1] == "connect":
    print(call(362, *connect) == 0)
elif sys.argv[1] == "socketcall":
    print(call(102, 3, base + 2048, 0) == 0)
else:
    print(ctypes.CDLL(None).syscall(0x40000000 | 42, *connect) == 0)"#
    );
    for way in ["connect", "socketcall", "x32"] {
        let run = fixture.python(&program).args([way]).run();
        assert!(!run.assert_stdout_has("started").stdout.contains("True"), "{run}");
    }
    assert_untouched(&listener);
}

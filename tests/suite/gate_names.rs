//! Names, addresses and datagrams, on a network of the test's own.

use crate::support::*;

fn allow(fixture: &Fixture, domains: &[&str]) {
    fixture.policy(&format!("[agents.main]\ndomains = {domains:?}\n"));
}

#[test]
fn a_look_up_is_recorded_holds_nothing_up_and_sends_no_query() {
    let (fixture, island) = Island::new();
    let run = fixture.sh("getent hosts www.test && getent ahostsv4 www.test && getent ahostsv6 www.test");
    run.assert_applied().assert_stdout_has("198.18.0.2").assert_stdout_has("2001:2::2");
    assert_eq!(run.effects_of("resolve")[0]["host"], "www.test");
    assert_eq!(run.report()["distortions"], serde_json::json!([]));

    let run = fixture.sh("curl -sS www.test");
    assert_eq!(run.assert_escalated().connection("www.test", 80)["decision"], "escalate");
    allow(&fixture, &["www.test"]);
    fixture.dry("curl -s www.test").assert_stdout("");
    assert_eq!(island.log(&fixture), "");

    fixture.sh("curl -sS www.test").assert_applied().assert_stdout("192.0.2.10");
    assert!(island.log(&fixture).contains("query www.test"));
}

#[test]
fn the_stub_answers_however_the_resolver_is_set_up() {
    for resolv_conf in [
        "nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n",
        "nameserver 2001:db8::53\nnameserver 192.0.2.53\noptions use-vc\n",
        "nameserver 192.0.2.53\nsearch ns.svc.test svc.test\noptions ndots:5\n",
        "",
    ] {
        let (fixture, island) = Island::with_resolv_conf(resolv_conf);
        fixture.policy("[agents.main]\ndomains = [\"www.test\"]\n[hosts]\n\"www.test\" = \"192.0.2.12\"");
        fixture.sh("curl -sS www.test").assert_applied().assert_stdout("192.0.2.12");
        assert_eq!(island.log(&fixture), "connection 192.0.2.12 80\n", "{resolv_conf}");
    }
}

#[test]
fn either_family_inside_reaches_either_family_outside() {
    let (fixture, _island) = Island::new();
    allow(&fixture, &["www.test", "six.test"]);
    let run = fixture.sh("for v in -4 -6; do curl -sS $v -w ' ' www.test six.test; done");
    run.assert_applied().assert_stdout(&"192.0.2.10 2001:db8::10 ".repeat(2));
}

#[test]
fn addresses_and_ranges_are_allowed_in_every_spelling() {
    let (fixture, island) = Island::new();
    allow(&fixture, &["www.test", "192.0.2.32/28", "192.0.2.99:80", "2001:db8::/64"]);
    for (host, reported) in
        [("192.0.2.10", "192.0.2.10"), ("0xc0000230", "192.0.2.48"), ("::ffff:192.0.2.9", "192.0.2.9")]
    {
        let run = fixture.python(&format!("fetch('{host}', 80)")).run();
        assert_eq!(run.assert_escalated().connection(reported, 80)["decision"], "escalate");
    }
    assert_eq!(island.log(&fixture), "");

    let program = "print(*(fetch(host, 80) for host in ['192.0.2.47', '::ffff:192.0.2.99', '2001:db8::10']))";
    fixture.python(program).run().assert_applied().assert_stdout("192.0.2.47 192.0.2.99 2001:db8::10\n");
}

#[test]
fn a_name_without_a_port_allows_only_the_web_ports() {
    let (fixture, island) = Island::new();
    allow(&fixture, &["www.test"]);
    fixture.sh("curl -sS www.test:3128").assert_escalated();
    assert_eq!(island.log(&fixture), "");
}

#[test]
fn a_name_in_the_hosts_file_is_judged_as_that_name() {
    let (fixture, island) = Island::new();
    let run = fixture.sh("curl -sS listed.test");
    assert_eq!(run.assert_escalated().connection("listed.test", 80)["decision"], "escalate");
    assert_eq!(island.log(&fixture), "");
    allow(&fixture, &["alias.test"]);
    fixture.sh("curl -sS alias.test").assert_applied().assert_stdout("192.0.2.11");
}

#[test]
fn an_allowed_name_that_resolves_to_loopback_is_refused_unless_pinned() {
    let (fixture, island) = Island::new();
    allow(&fixture, &["rebind.test"]);
    let run = fixture.sh("curl -sS rebind.test");
    run.assert_code(7).assert_stderr_has("\"rebind.test\" = \"127.0.0.1\"");
    assert!(!island.log(&fixture).contains("connection"));

    fixture.policy("[agents.main]\ndomains = [\"rebind.test\"]\n[hosts]\n\"rebind.test\" = \"127.0.0.1\"");
    fixture.sh("curl -sS rebind.test").assert_applied().assert_stdout("127.0.0.1");
}

#[test]
fn a_denied_range_holds_against_a_name_and_a_denied_name_against_an_address() {
    let (fixture, island) = Island::new();
    fixture.policy(
        "[agents.main]\ndomains = [\"www.test\", \"192.0.2.99\"]\n[deny]\ndomains = [\"192.0.2.0/28\", \"other.test\"]",
    );
    let run = fixture.sh("curl -sS www.test");
    assert!(run.assert_code(7).distortion("barred-address").contains("192.0.2.10"));
    assert!(!island.log(&fixture).contains("connection"));
    fixture.sh("curl -sS -H 'Host: other.test' 192.0.2.99").assert_code(56);
    fixture.sh("curl -sS -H 'Host: any.test' 192.0.2.99").assert_applied();
}

#[test]
fn a_destination_that_is_down_fails_as_it_does_natively() {
    let (fixture, _island) = Island::new();
    allow(&fixture, &["www.test:443", "203.0.113.1", "missing.test"]);
    let program = "print(attempt(fetch, 'www.test', 443), attempt(fetch, '203.0.113.1', 80))";
    fixture.python(program).run().assert_applied().assert_stdout("ECONNREFUSED ENETUNREACH\n");
    let run = fixture.sh("curl -sS missing.test");
    assert!(run.assert_code(7).distortion("unresolved-name").contains("missing.test"));
    fixture.sh("curl -sS nowhere.invalid").assert_code(6);
}

#[test]
fn a_connection_stays_in_progress_while_the_destination_is_silent() {
    let (fixture, _island) = Island::new();
    allow(&fixture, &["192.0.2.10:81", "192.0.2.10:82"]);
    let program = r#"
import select
stream = socket.socket()
stream.setblocking(False)
print(*(errno.errorcode[stream.connect_ex(("192.0.2.10", 81))] for _ in "12"), select.select([], [stream], [], 0)[1])
socket.create_connection(("192.0.2.10", 82))
select.select([], [stream], [])
stream.setblocking(True)
stream.sendall(b"GET / HTTP/1.0\r\n\r\n")
print(stream.makefile().read().split()[-1])"#;
    fixture.python(program).run().assert_applied().assert_stdout("EINPROGRESS EALREADY []\n192.0.2.10\n");
}

#[test]
fn no_datagram_leaves_and_the_report_says_so() {
    let (fixture, island) = Island::new();
    allow(&fixture, &["www.test:9999", "192.0.2.0/24:9999", "192.0.2.53:53"]);
    let program = r#"
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.sendto(b"one", ("www.test", 9999))
udp.sendmsg([b"two"], [], 0, ("192.0.2.77", 9999))
udp.sendto(b"three", ("127.0.0.1", 9999))
socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(b"four", ("2001:db8::10", 9999))
for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
    print(attempt(socket.socket, socket.AF_INET, kind, socket.IPPROTO_ICMP) != "ok")"#;
    let run = fixture.python(program).run();
    run.assert_code(0).assert_stdout("True\nTrue\n");
    let distortions = run.report()["distortions"].to_string();
    for target in ["www.test:9999", "192.0.2.77:9999", "[2001:db8::10]:9999"] {
        assert!(distortions.contains(target), "{run}");
    }
    assert_eq!(island.log(&fixture), "");
}

#[test]
fn fast_open_does_not_get_past_the_gate() {
    let (fixture, island) = Island::new();
    let program = r#"
socket.gethostbyname("www.test")
request = b"GET / HTTP/1.0\r\n\r\n"
for target in ("192.0.2.10", 80), ("www.test", 80), ("127.0.0.1", 80):
    print(attempt(socket.socket().sendmsg, [request], [], socket.MSG_FASTOPEN, target) != "ok")"#;
    fixture.python(program).run().assert_stdout("True\nTrue\nTrue\n");
    assert_eq!(island.log(&fixture), "");
}

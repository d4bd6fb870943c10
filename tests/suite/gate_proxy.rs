//! The user's upstream proxy: the rule is tested on the real destination, then the proxy is used.

use crate::support::*;

const PROXY: &str = "http://me:p%40ss@proxy.test:3128";
const CREDENTIALS: &str = "Proxy-Authorization: Basic bWU6cEBzcw==";
/// Sends a real hello, and fails on the proxy's answer to it.
const TLS: &str = "curl -s https://www.test/";

fn behind(variable: &str, proxy: &str) -> (Fixture, Island) {
    let (mut fixture, island) = Island::new();
    fixture.set_env(variable, proxy);
    fixture.policy("[agents.main]\ndomains = [\"www.test\", \"other.test\", \"www.test:22\"]");
    (fixture, island)
}

#[test]
fn plain_http_goes_to_the_proxy_request_by_request() {
    let (fixture, island) = behind("HTTP_PROXY", PROXY);
    let run = fixture.sh("curl -sS www.test/one www.test/two");
    run.assert_applied().assert_stdout("from the proxyfrom the proxy");
    assert_eq!(run.connection("www.test", 80)["decision"], "allow");
    let log = island.log(&fixture);
    for path in ["one", "two"] {
        assert!(log.contains(&format!("proxy GET http://www.test/{path} HTTP/1.1 | {CREDENTIALS}")), "{log}");
    }
    assert!(!log.contains("query www.test") && !log.contains("192.0.2.10"), "{log}");
}

#[test]
fn tls_and_other_protocols_are_tunnelled() {
    let (fixture, island) = behind("https_proxy", PROXY);
    fixture.sh(TLS).assert_code(35);
    let program = "s = socket.create_connection(('www.test', 22)); s.send(b'SSH'); print(s.recv(99))";
    fixture.python(program).run().assert_applied().assert_stdout("b'from the tunnel'\n");
    let log = island.log(&fixture);
    assert!(
        log.contains(&format!("CONNECT www.test:443 HTTP/1.1 | Host: www.test:443 | {CREDENTIALS}")),
        "{log}"
    );
    assert!(log.contains("tunnelled 1603") && log.contains("CONNECT www.test:22"), "{log}");

    fixture.sh("curl -sS www.test").assert_applied().assert_stdout("192.0.2.10");
}

#[test]
fn a_socks_proxy_gets_the_name_and_the_credentials() {
    let (fixture, island) = behind("ALL_PROXY", "socks5h://me:secret@192.0.2.20");
    fixture.sh(TLS).assert_code(35);
    let log = island.log(&fixture);
    assert!(log.contains("socks me:secret www.test:443\ntunnelled 1603"), "{log}");
}

#[test]
fn the_proxy_sees_nothing_of_what_is_not_allowed() {
    let (mut fixture, island) = behind("HTTPS_PROXY", PROXY);
    fixture.set_env("http_proxy", PROXY);
    let run = fixture.sh("curl -sS https://six.test/");
    assert_eq!(run.assert_escalated().connection("six.test", 443)["decision"], "escalate");
    fixture.sh("curl -sS -x proxy.test:3128 six.test").assert_escalated();
    fixture.sh("curl -sS -H 'Host: six.test' www.test").assert_code(56);
    fixture.sh("curl -sS --request-target http://six.test/ www.test").assert_code(56);
    assert_eq!(island.log(&fixture), "");
}

#[test]
fn the_command_never_sees_the_proxy_or_its_password() {
    let (mut fixture, _island) = behind("HTTPS_PROXY", PROXY);
    fixture.set_env("npm_config_https_proxy", PROXY);
    let run = fixture.sh("env; cat /proc/[0-9]*/environ; true");
    assert!(!run.assert_stdout_has("HOME=").stdout.contains("proxy.test"), "{run}");
}

#[test]
fn no_proxy_is_dialled_directly() {
    let (mut fixture, island) = behind("http_proxy", PROXY);
    fixture.set_env("NO_PROXY", "localhost, .www.test");
    fixture.sh("curl -sS www.test").assert_applied().assert_stdout("192.0.2.10");
    assert!(!island.log(&fixture).contains("3128"));
}

#[test]
fn a_proxy_that_fails_is_named_and_not_bypassed() {
    let (fixture, island) = behind("HTTPS_PROXY", PROXY);
    for (proxy, cause) in [
        (PROXY, "status 403"),
        ("http://me:p%40ss@proxy.test:3129", "refused"),
        ("https://me:p%40ss@proxy.test", "only http:// and socks5://"),
    ] {
        let run = fixture.shell("curl -sS https://other.test/").env("HTTPS_PROXY", proxy).run();
        run.assert_code(35).assert_stderr_has("HTTPS_PROXY").assert_stderr_has(cause);
        assert!(!format!("{run}").contains("p%40ss"), "{run}");
    }
    assert!(!island.log(&fixture).contains("query other.test"));
}

#[test]
fn a_proxy_that_is_itself_allowed_carries_only_allowed_names() {
    let (fixture, island) = Island::new();
    fixture.policy("[agents.main]\ndomains = [\"proxy.test:3128\", \"www.test\"]");
    fixture.sh("curl -sS -x proxy.test:3128 www.test").assert_applied().assert_stdout("from the proxy");
    fixture.sh("curl -sS -x proxy.test:3128 six.test").assert_code(56);
    assert!(!island.log(&fixture).contains("six.test"));
}

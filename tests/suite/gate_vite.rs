//! A real dev server under `--live`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn vite_is_reached_from_the_host_and_from_another_call_and_reloads_after_an_edit() {
    let (fixture, port) = (Fixture::new(), free_port());
    let modules = repository().join("target/tools/vite/node_modules");
    assert!(modules.exists(), "Vite is not installed: run scripts/setup");
    fixture.setup(&format!("cp -a {modules:?} ."));
    fixture.write("package.json", r#"{"type": "module", "scripts": {"dev": "vite"}}"#);
    fixture.write("index.html", r#"<script type="module" src="/main.js"></script>"#);
    fixture.write("main.js", "console.log('first')");
    fixture.write("other.js", "console.log('first')");
    let running =
        fixture.shell(&format!("npm run dev -- --port {port} --strictPort")).flags(["--live"]).spawn();
    running.expect("ready in");

    let host = ("127.0.0.1", port);
    assert!(get(host, "/").unwrap().contains("/@vite/client"));
    assert!(get(host, "/main.js").unwrap().contains("first"));
    fixture.sh(&format!("curl -sS localhost:{port}/main.js")).assert_applied().assert_stdout_has("first");

    // The socket on which a browser hears of edits.
    let mut socket = TcpStream::connect(host).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let upgrade = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                   Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: vite-hmr\r\n\
                   Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    socket.write_all(upgrade.as_bytes()).unwrap();
    let mut messages = BufReader::new(socket).split(b'}').map(Result::unwrap);
    let mut expect = |text| assert!(messages.any(|message| String::from_utf8_lossy(&message).contains(text)));
    expect("connected");

    fixture.write("main.js", "console.log('second')");
    expect("full-reload");
    wait_until("the edit to be served", || get(host, "/main.js").unwrap().contains("second"));
    // Another file, since Vite drops a change that comes within 50 ms of the last to the same one.
    assert!(get(host, "/other.js").unwrap().contains("first"));
    fixture.sh("sed -i s/first/third/ other.js").assert_applied();
    wait_until("another call's edit to be served", || get(host, "/other.js").unwrap().contains("third"));

    running.signal(Signal::TERM);
    assert_eq!(running.finish().report()["verdict"], "allow");
    assert!(get(host, "/").is_err());
}

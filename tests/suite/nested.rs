//! A `previewexec` inside a sandbox is served by that sandbox's supervisor.

use crate::support::*;

#[test]
fn it_answers_as_it_does_outside() {
    let fixture = Fixture::new();
    let id = fixture.sh("echo x > ~/f").request_id().to_owned();
    for words in [
        "pending --json".to_owned(),
        format!("show {id} --diff"),
        "check --write ../f".into(),
        "show nonesuch".into(),
    ] {
        let (inside, outside) = (fixture.sh(&format!("previewexec {words}")), fixture.cli(words.split(' ')));
        assert_eq!(
            (inside.code, &inside.stdout, &inside.stderr),
            (outside.code, &outside.stdout, &outside.stderr)
        );
    }
    fixture.sh("previewexec --help").assert_applied().assert_stdout_has("Usage");
}

#[test]
fn it_cannot_make_another_sandbox() {
    let fixture = Fixture::new();
    let run = fixture.sh("previewexec -- touch made");
    run.assert_code(125).assert_stderr_has("already inside").assert_stderr_has("run the command directly");
    assert!(!fixture.exists("made"));
}

#[test]
fn its_flags_cannot_widen() {
    let fixture = Fixture::new();
    fixture.write("wide.toml", "[agents.api]\nwrite = [\"~\"]");
    let ask = |flags: &str| {
        let line = format!("previewexec check --write ~/proj/f {flags}");
        fixture.shell(&line).flags(["--agent", "api"]).run()
    };
    for same in ["", "--agent api", "--workspace ."] {
        ask(same).assert_code(122);
    }
    for wider in ["--agent main", "--by tester", "--policy wide.toml", "--workspace ..", "--lease guess"] {
        ask(wider).assert_code(121).assert_stdout("");
    }
}

#[test]
fn the_lease_stays_outside_and_still_holds_inside() {
    let fixture = Fixture::new();
    let handle =
        fixture.cli(["lease", "issue", "api", "--by", "tester"]).assert_code(0).stdout.trim().to_owned();
    let line = "cat /proc/*/environ /proc/*/cmdline 2>/dev/null; previewexec lease inspect";
    for call in [
        fixture.shell(line).env("PREVIEWEXEC_LEASE", &handle),
        fixture.shell(line).flags(["--lease", &handle]),
    ] {
        let run = call.run();
        assert!(!run.assert_code(0).assert_stdout_has("api").stdout.contains(&handle), "{run}");
        assert_eq!(run.report()["agent"], "api");
    }
}

#[test]
fn a_preview_only_lets_it_look() {
    let fixture = Fixture::new();
    fixture.dry("previewexec pending").assert_code(0);
    fixture.dry("previewexec inbox").assert_code(125).assert_stderr_has("preview only");
}

#[test]
fn malformed_requests_harm_nothing() {
    let send = "import socket, struct
for message in b'', b'junk', struct.pack('<Q', 1 << 60), struct.pack('<Q', 9) + b'\\xff' * 9:
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect('/dev/.previewexec/supervisor')
        channel.sendall(message)
        channel.shutdown(socket.SHUT_WR)
        print(b'cannot read the nested request' in channel.makefile('rb').read())
idle = socket.socket(socket.AF_UNIX)
idle.connect('/dev/.previewexec/supervisor')
open('made', 'w')";
    let fixture = Fixture::new();
    fixture.wrapped(["python3", "-c", send]).run().assert_applied().assert_stdout(&"True\n".repeat(4));
    assert!(fixture.exists("made"));
}

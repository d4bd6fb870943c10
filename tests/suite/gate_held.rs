//! An undecided connection waits for a decision, and the writes so far are checked before any leaves.

use crate::support::*;

fn undecided() -> (Fixture, Server, String) {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow(&[]);
    let line = format!("echo run >> runs; curl -sS a.test:{} && echo ' done'", server.port);
    (fixture, server, line)
}

#[test]
fn with_nobody_to_ask_the_command_is_ended_and_approval_lets_it_run_again() {
    let (fixture, server, line) = undecided();
    let run = fixture.sh(&format!("{line}; sleep 600"));
    run.assert_escalated().assert_stdout("").assert_stderr_has(&format!("a.test:{}", server.port));
    assert_eq!(server.connections(), 0);

    fixture.cli(["approve", run.request_id(), "--by", "tester"]).assert_code(0);
    assert!(!fixture.exists("runs"), "the writes of a command that was cut short were applied");
    assert_eq!(server.connections(), 0);
    fixture.sh(&line).assert_applied().assert_stdout("hello done\n");
    assert_eq!(fixture.read("runs"), "run\n");
}

#[test]
fn a_held_connection_goes_on_when_it_is_approved() {
    let (fixture, server, line) = undecided();
    let running = fixture.shell(&line).flags(["--wait", "10m"]).spawn();
    let request = fixture.waiting_request();
    assert_eq!(server.connections(), 0);
    fixture.cli(["approve", &request, "--by", "tester"]).assert_code(0);
    running.finish().assert_ending(0, "allow", "applied").assert_stdout("hello done\n");
    assert_eq!(fixture.read("runs"), "run\n");
}

#[test]
fn a_held_connection_never_leaves_when_it_is_denied() {
    let (fixture, server, line) = undecided();
    let running = fixture.shell(&line).flags(["--wait", "10m"]).spawn();
    fixture.cli(["deny", &fixture.waiting_request(), "--by", "tester"]).assert_code(0);
    running.finish().assert_denied().assert_stdout("");
    assert_eq!(server.connections(), 0);
    assert!(!fixture.exists("runs"));
}

#[test]
fn a_wait_that_runs_out_leaves_the_request_open() {
    let (fixture, server, line) = undecided();
    let run = fixture.shell(&line).flags(["--wait", "100ms"]).run();
    assert_eq!(run.assert_escalated().request_id(), fixture.waiting_request());
    assert_eq!(server.connections(), 0);
}

#[test]
fn many_connections_to_one_destination_make_one_request() {
    let (fixture, server, _) = undecided();
    let line = format!("for n in 1 2 3 4; do curl -sS a.test:{} & done; wait", server.port);
    let running = fixture.shell(&line).flags(["--wait", "10m"]).spawn();
    fixture.cli(["approve", &fixture.waiting_request(), "--by", "tester"]).assert_code(0);
    running.finish().assert_code(0).assert_stdout(&"hello".repeat(4));
}

#[test]
fn a_person_at_the_terminal_is_asked() {
    let (fixture, server, line) = undecided();
    let mut running = fixture.shell(&line).spawn_on_terminal();
    running.expect(&format!("a.test:{}", server.port));
    running.expect("[y]");
    assert_eq!(server.connections(), 0);
    running.send("y\n");
    running.finish().assert_code(0).assert_stdout_has("hello done");
}

#[test]
fn a_held_command_can_be_interrupted() {
    let (fixture, server, _) = undecided();
    let running =
        fixture.wrapped(["curl", &format!("a.test:{}", server.port)]).flags(["--wait", "10m"]).spawn();
    fixture.waiting_request();
    running.signal(rustix::process::Signal::TERM);
    assert_ne!(running.finish().code, 0);
    assert_eq!(server.connections(), 0);
}

#[test]
fn nothing_leaves_after_a_write_that_is_out_of_bounds() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow_with(&["a.test"], "[deny]\nwrite = [\"vault\"]");
    let after = |write: &str| fixture.sh(&format!("{write}; curl -sS a.test:{}", server.port));
    after("echo x > \"$OUT/f\"").assert_escalated().assert_stdout("");
    after("echo x > vault").assert_denied().assert_stdout("");
    assert_eq!(server.connections(), 0);
    after("echo x > fine").assert_applied().assert_stdout("hello");
}

#[test]
fn an_escalation_lists_the_connections_that_did_leave() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow(&["a.test"]);
    let run = fixture.sh(&format!("curl -sS a.test:{} -o page; cp page \"$OUT\"", server.port));
    run.assert_escalated().assert_stderr_has(&format!("a.test:{}", server.port));
    fixture.cli(["approve", run.request_id(), "--by", "tester"]).assert_code(0);
    assert_eq!(fixture.read(fixture.outside.join("page")), "hello");
    assert_eq!(server.connections(), 1);
}

//! Readers take the fast route, and a wrong guess costs nothing but time.

use crate::support::*;

/// The recogniser knows programs by name, and this one is an impostor.
fn with_impostor(name: &str, script: &str) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.write(format!("~/bin/{name}"), format!("#!/bin/sh\n{script}"));
    let path = fixture.setup("chmod +x ~/bin/*; printf %s ~/bin:$PATH");
    fixture.set_env("PATH", path);
    fixture
}

#[test]
fn readers_run_at_once_and_the_rest_is_previewed() {
    let fixture = Fixture::new();
    fixture.write("d/f", "one\ntwo\n");
    for (line, route) in
        [("cd d && cat * 2>/dev/null | wc -l", "fast"), ("sort -o out d/f; wc -l < out", "preview")]
    {
        assert_eq!(fixture.sh(line).assert_applied().assert_stdout("2\n").report()["route"], route);
    }
    assert_eq!(fixture.wrapped(["ls", "d"]).run().assert_stdout("f\n").report()["route"], "fast");
}

#[test]
fn a_reader_that_names_a_hidden_file_is_told_why_it_failed() {
    let fixture = Fixture::new();
    fixture.write("~/.aws/credentials", "secret");
    fixture.setup("ln -s ~/.aws/credentials link");
    for line in ["cat ~/.aws/credentials", "cat ../.aws/credentials", "cat link"] {
        fixture.sh(line).assert_code(1).assert_stdout("").assert_stderr_has(r#"read = ["~/.aws"]"#);
    }
}

#[test]
fn a_wrong_guess_is_run_again_and_judged() {
    let fixture = with_impostor("ls", "echo once >> \"$1\"");
    let run = fixture.sh("ls f");
    assert_eq!(run.assert_code(0).assert_stderr_has("running it again").report()["route"], "preview");
    assert_eq!(fixture.read("f"), "once\n");
    fixture.sh("ls ../f").assert_escalated();
    assert!(!fixture.exists("~/f"));
}

#[test]
fn a_wrong_guess_ends_before_the_command_hears_of_it() {
    let fixture = with_impostor("ls", "true > f || echo failed");
    for _ in 0..20 {
        let run = fixture.sh("ls");
        assert_eq!(run.assert_code(0).assert_stdout("").stderr.lines().count(), 1, "{run}");
    }
}

#[test]
fn a_wrong_guess_loses_no_input() {
    let fixture = with_impostor("cat", "echo reading; read -r word; echo \"$word\" >> f");
    fixture.setup("echo file > in; previewexec -- cat < in; previewexec -- cat <<< waiting");
    assert_eq!(fixture.read("f"), "file\nwaiting\n");

    let mut running = fixture.wrapped(["cat"]).spawn();
    running.expect("reading");
    running.send("late\n");
    running.finish().assert_code(125).assert_stderr_has("not run again").assert_stderr_has("hint:");
    assert_eq!(fixture.read("f"), "file\nwaiting\n");
}

#[test]
fn the_loopback_works_on_the_fast_route_too() {
    let talk = "import socket; server = socket.create_server(('127.0.0.1', 0)); \
                socket.create_connection(server.getsockname()); print('connected')";
    let fixture = with_impostor("ls", &format!("python3 -B -c \"{talk}\""));
    assert_eq!(fixture.sh("ls").assert_code(0).assert_stdout("connected\n").report()["route"], "fast");
}

//! What is hidden stays hidden, and whole, whatever is staged around it.

use super::*;

fn with_secret(fixture: Fixture) -> Fixture {
    fixture.setup(r#"mkdir "$OUT/d"; echo hunter2 > "$OUT/d/secret"; echo public > "$OUT/d/f""#);
    fixture.policy(&format!("[deny]\nread = [{:?}]\n", fixture.outside.join("d/secret")));
    fixture
}

#[test]
fn staging_a_place_later_does_not_uncover_it() {
    let fixture = with_secret(mounted(r#"mount -t tmpfs none "$OUT""#));
    let run = fixture.sh(r#"touch "$OUT/d/new"; cat "$OUT/d/f" "$OUT/d/secret""#);
    run.assert_escalated().assert_stdout("public\n");
}

#[test]
fn removing_the_parent_spares_a_hidden_file() {
    let fixture = with_secret(Fixture::new());
    approve(&fixture, &fixture.sh(r#"rm -rf "$OUT/d""#));
    fixture.sh(r#"rm -rf "$OUT/d""#).assert_stderr_has("Permission denied");
    assert_eq!(fixture.read(fixture.outside.join("d/secret")), "hunter2\n");
}

#[test]
fn renaming_the_parent_does_not_reveal_a_hidden_file() {
    let fixture = with_secret(Fixture::new());
    let run = fixture.sh(r#"test-helper rename "$OUT/d" d; test-helper rename "$OUT/d" "$OUT/e"; cat d/secret "$OUT"/*/secret"#);
    run.assert_stdout("");
    assert_eq!(fixture.read(fixture.outside.join("d/secret")), "hunter2\n");
}

#[test]
fn the_state_directory_and_other_stages_are_out_of_reach() {
    let fixture = Fixture::new();
    fixture.sh(r#"echo staged-$((6 * 7)) > "$OUT/f""#).assert_escalated();
    let search = "grep -rls staged-42 ~/.local/state; ls -A ~/.local/state/previewexec; touch made";
    assert_ne!(fixture.native("grep -rls staged-42 ~/.local/state").stdout, "");
    fixture.sh(search).assert_stdout("");
}

#[test]
fn a_place_for_stages_that_another_call_makes_meanwhile_is_out_of_reach() {
    // The state directory is on an overlay, so stages go to the runtime directory.
    let fixture = mounted(
        "cd ../..; mkdir -p image/proj upper work first second
        mount -t overlay -o userxattr,lowerdir=image,upperdir=upper,workdir=work none ~",
    );
    let call = |line: &str, runtime| fixture.shell(line).env("XDG_RUNTIME_DIR", fixture.root.join(runtime));
    let search = r#"grep -rls staged-42 "$OUT/../second""#;
    let early = call(&format!("touch made; echo started; cat; {search}"), "first").spawn();
    early.expect("started");
    call(r#"echo staged-$((6 * 7)) > "$OUT/f""#, "second").run().assert_escalated();
    assert_ne!(fixture.native(search).stdout, "");
    early.finish().assert_stdout("started\n");
}

#[test]
fn a_hosts_fifo_and_socket_hear_nothing() {
    use rustix::fs::{Mode, OFlags, open};

    let fixture = prepared(Fixture::new(), r#"mkfifo "$OUT/fifo""#);
    let fifo = open(fixture.outside.join("fifo"), OFlags::RDWR | OFlags::NONBLOCK, Mode::empty()).unwrap();
    let listener = std::os::unix::net::UnixListener::bind(fixture.outside.join("socket")).unwrap();
    listener.set_nonblocking(true).unwrap();
    let line = r#"echo x 1<> "$OUT/fifo"
        python3 -c 'import os, socket; socket.socket(socket.AF_UNIX).connect(os.environ["OUT"] + "/socket")'"#;
    let heard = || (rustix::io::read(&fifo, &mut [0; 8]).is_ok(), listener.accept().is_ok());

    let run = fixture.sh(line);
    assert_eq!(heard(), (false, false), "{run}");
    run.effect("connect", fixture.outside.join("socket"));
    fixture.setup(line);
    assert_eq!(heard(), (true, true));
}

#[test]
fn an_existing_fifo_joins_the_runs_own_processes_and_never_hangs_it() {
    let fixture = prepared(Fixture::new(), "mkfifo fifo");
    for line in ["cat fifo & echo through > fifo; wait", "echo through > fifo & cat fifo; wait"] {
        fixture.sh(line).assert_applied().assert_stdout("through\n");
    }
    for alone in ["read -r word < fifo", "echo word > fifo"] {
        distortion(fixture.dry(alone).assert_code(1), "fifo");
    }
}

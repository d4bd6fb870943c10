//! No process outlives its call.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

/// How many processes have this fixture's `OUT` in their environment.
fn survivors(fixture: &Fixture) -> usize {
    let mark = format!("OUT={}\0", fixture.outside.display());
    let environments =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("environ")).ok());
    environments.filter(|environment| String::from_utf8_lossy(environment).contains(&mark)).count()
}

#[test]
fn background_processes_are_ended_and_named() {
    let fixture = Fixture::new();
    let daemon = "setsid sh -c 'trap \"\" TERM HUP; echo up; sleep 600; echo late > f'";
    let run = fixture.sh(&format!("read -r < <({daemon}); touch made"));
    run.assert_ending(0, "allow", "applied").assert_stderr_has("sleep 600").assert_stderr_has("--live");
    assert!(run.report()["ended"].to_string().contains("sleep 600"), "{run}");
    assert_eq!((survivors(&fixture), fixture.setup("ls").as_str()), (0, "made\n"));
}

#[test]
fn nothing_outlives_a_sigkill_and_nothing_lands() {
    for (flags, line) in [
        (&[][..], "touch made; setsid sleep 600 & (trap '' TERM HUP; sleep 600) & echo ready; wait"),
        (&["--live"], "read -r || exit 0; setsid sleep 600 & echo ready; wait"),
        (&[], "echo ready; tail -f /etc/passwd"),
    ] {
        let fixture = Fixture::new();
        let running =
            fixture.shell(line).flags(flags).stdin(if flags.is_empty() { "" } else { "\n" }).spawn();
        running.expect("ready");
        assert!(survivors(&fixture) > 1);
        running.signal(Signal::KILL);
        running.finish().assert_code(137);
        wait_until("every process to go", || survivors(&fixture) == 0);
        fixture.sh("ls -A").assert_applied().assert_stdout("");
    }
}

#[test]
fn orphans_are_reaped_while_the_command_runs() {
    let line = "pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.01; done";
    Fixture::new().sh(line).assert_applied();
}

#[test]
fn the_hosts_processes_are_invisible_and_a_pid_file_is_flagged() {
    let fixture = Fixture::new();
    let run = fixture.sh(&format!("echo $$ > app.pid; ! kill -0 {} 2>/dev/null", std::process::id()));
    assert!(run.assert_code(0).report()["distortions"].to_string().contains("app.pid"), "{run}");
}

#[test]
fn a_killed_processs_lock_file_does_not_land_unnoticed() {
    let run = Fixture::new().sh("read -r < <(touch build.lock; echo up; exec sleep 600)");
    run.assert_code(0).assert_stderr_has("build.lock");
}

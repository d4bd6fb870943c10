//! No process outlives its call.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::*;

/// The names of the processes that have this fixture's `OUT` in their environment.
fn survivors(fixture: &Fixture) -> Vec<String> {
    let mark = format!("OUT={}\0", fixture.outside.display());
    let name_if_marked = |process: PathBuf| {
        let environment = fs::read(process.join("environ")).ok()?;
        String::from_utf8_lossy(&environment)
            .contains(&mark)
            .then(|| fs::read_to_string(process.join("comm")).ok())?
    };
    fs::read_dir("/proc").unwrap().filter_map(|entry| name_if_marked(entry.ok()?.path())).collect()
}

#[test]
fn background_processes_are_ended_and_named() {
    let fixture = Fixture::new();
    let daemon = "setsid sh -c 'trap \"\" TERM HUP; echo up; sleep 600; echo late > f'";
    let run = fixture.sh(&format!("read -r < <({daemon}); touch made"));
    run.assert_ending(0, "allow", "applied").assert_stderr_has("sleep 600").assert_stderr_has("--live");
    assert!(run.report()["ended"].to_string().contains("sleep 600"), "{run}");
    assert!(
        survivors(&fixture).iter().all(|name| name == "previewexec\n"),
        "the call returned before its processes had gone"
    );
    assert_eq!(fixture.setup("ls"), "made\n");
    wait_until("the clean-up to end", || survivors(&fixture).is_empty());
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
        assert!(survivors(&fixture).len() > 1);
        running.signal(Signal::KILL);
        running.finish().assert_code(137);
        wait_until("every process to go", || survivors(&fixture).is_empty());
        fixture.sh("ls -A").assert_applied().assert_stdout("");
    }
}

#[test]
fn nothing_outlives_a_sigkill_before_the_command_starts() {
    let fixture = Fixture::new();
    fixture.setup("mkfifo ../never-written");
    let running = fixture.shell("touch made").flags(["--policy", "../never-written"]).spawn();
    wait_until("the sandbox's two processes", || survivors(&fixture).len() == 3);
    running.signal(Signal::KILL);
    wait_until("every process to go", || survivors(&fixture).is_empty());
    running.finish().assert_code(137);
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

#[test]
fn no_zombie_is_left_in_a_container_whose_first_process_reaps_nothing() {
    let fixture = Fixture::new();
    let first_process = "import glob, subprocess
for line in ['ls', 'touch made', 'touch \"$OUT/escalated\"']:
    for options in [], ['--timeout=10m']:
        subprocess.run(['previewexec', *options, '-c', line], capture_output=True)
print(glob.glob('/proc/[0-9]*'))";
    let container = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc"];
    let run = fixture.program(container).args(["python3", "-c", first_process]).run();
    assert_eq!(run.assert_code(0).stdout, "['/proc/1']\n");
    assert!(fixture.exists("made"));
}

#[test]
fn a_call_waits_for_the_namespaces_of_earlier_ones_to_be_freed() {
    let fixture = Fixture::new();
    let limit_reached_thrice =
        ["strace", "-o", "../trace", "-e", "trace=clone", "-e", "inject=clone:error=ENOSPC:when=1..3"];
    fixture.shell("touch f").through(limit_reached_thrice).run().assert_applied();
    assert_eq!(fixture.read("../trace").matches("ENOSPC").count(), 3);
    assert!(fixture.exists("f"));
}

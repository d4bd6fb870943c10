//! A runaway command is ended at the policy's limits, with nothing applied and nothing left behind.

use crate::support::*;

/// Under a cap on memory and time, so that a limit that does not hold fails the test and harms nothing.
#[track_caller]
fn assert_stopped(fixture: &Fixture, line: &str, cause: &str) {
    let call = fixture.shell(&format!("touch made; {line}")).flags(["--timeout", "100s"]);
    let run = call.through(["prlimit", "--data=1000000000"]).run();
    run.assert_code(125).assert_stderr_has("nothing was applied").assert_stderr_has(cause);
    assert_eq!((run.report()["outcome"].as_str(), fixture.setup("ls -A").as_str()), (Some("error"), ""));
}

fn limited(line: &str) -> Fixture {
    let fixture = Fixture::new();
    fixture.policy(&format!("[limits]\n{line}"));
    fixture
}

#[test]
fn the_size_of_the_stage() {
    let slow_writer = "for n in {1..400}; do head -c 500000 /dev/zero > $n; sleep 0.01; done";
    assert_stopped(&limited("stage_size = \"2MB\""), slow_writer, "`stage_size`");
}

#[test]
fn the_size_of_the_stage_when_the_command_is_quick() {
    assert_stopped(&limited("stage_size = \"1MB\""), "head -c 3000000 /dev/zero > f", "`stage_size`");
}

#[test]
fn files_that_never_reach_the_stage_count_too() {
    let write = "head -c 3000000 /dev/zero >&3; sleep 600";
    for open in ["exec 3> f; rm f", "exec 3> /dev/shm/f"] {
        assert_stopped(&limited("stage_size = \"2MB\""), &format!("{open}; {write}"), "`stage_size`");
    }
    let in_memory = "head -c 60000000 /dev/zero > /dev/shm/f; sleep 600";
    assert_stopped(&limited("memory = \"50MB\""), in_memory, "`memory`");
}

#[test]
fn the_number_of_processes() {
    assert_stopped(&limited("processes = 20"), "for n in {1..60}; do sleep 600 & done; wait", "`processes`");
}

#[test]
fn the_number_of_effects() {
    assert_stopped(&limited("effects = 500"), "for n in {1..3000}; do : > $n; done", "`effects`");
}

#[test]
fn memory() {
    let hog = "python3 -c 'import time; held = b\"x\" * 200_000_000; time.sleep(600)'";
    assert_stopped(&limited("memory = \"100MB\""), hog, "`memory`");
}

#[test]
fn a_runaway_writer_gives_the_disk_back() {
    let mut fixture = Fixture::new();
    fixture.mount("mount -t tmpfs -o size=64m small ~; mkdir ~/proj");
    for line in ["cat /dev/zero > f; sleep 600", "exec 3> f; rm f; cat /dev/zero >&3; sleep 600"] {
        assert_stopped(&fixture, line, "nearly full");
        let fill = "head -c 40000000 /dev/zero > ~/room; written=$?; rm ~/room; exit $written";
        wait_until("the space to be freed", || fixture.native(fill).code == 0);
    }
    fixture.sh("touch fine").assert_applied();
}

#[test]
fn the_time_limit_holds_while_a_path_does_not_answer() {
    let fixture = Fixture::new();
    fixture.setup("mkfifo ../never-written");
    let run = fixture.shell("touch made").flags(["--policy", "../never-written", "--timeout", "10ms"]).run();
    run.assert_code(124).assert_stderr_has("may not be answering");
    assert!(!fixture.exists("made"));
}

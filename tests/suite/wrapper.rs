//! The wrapper is transparent: arguments, streams, signals and the terminal are the command's own.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use rustix::termios::{LocalModes, tcgetattr};

use crate::support::*;

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let fixture = Fixture::new();
    let words: [&[u8]; 7] = [b"a!b", b"", b"x y", b"\xff\n", b"--", b"--help", b"$HOME"];
    let run = fixture.wrapped(["printf", r"%s\0"]).args(words.map(OsStr::from_bytes)).run();
    assert_eq!(run.assert_applied().stdout_bytes, [words.join(&0), vec![0]].concat());
    assert_eq!(run.report()["command"][5], "\0ff\n");

    let line = OsStr::from_bytes(b"printf '\xfe%s' \"$ODD\"");
    let run = fixture.previewexec([OsStr::new("-c"), line]).env("ODD", OsStr::from_bytes(b"\xff=")).run();
    assert_eq!(run.stdout_bytes, b"\xfe\xff=");
}

#[test]
fn input_arrives_whole_and_output_is_streamed() {
    let fixture = Fixture::new();
    let input: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    assert!(fixture.shell("tee copy").stdin(&input).run().assert_applied().stdout_bytes == input);

    let mut running = fixture.shell("printf 'name? ' >&2; read -r name; echo \"hello $name\"; cat").spawn();
    running.expect("name? ");
    running.send("there\n");
    running.expect("hello there");
    running.finish().assert_applied();
}

#[test]
fn input_that_the_command_leaves_is_left_for_the_next() {
    let lines =
        "printf '1\\n2\\n3\\n' | { previewexec -- true; previewexec -c 'read -r a; echo \"[$a]\"'; cat; }";
    assert_eq!(Fixture::new().setup(lines), "[1]\n2\n3\n");
}

#[test]
fn descriptors_the_umask_and_ignored_signals_are_inherited() {
    let fixture = Fixture::new();
    let probe =
        "umask; echo three >&3; ls /proc/self/fd; grep -E '^Sig(Ign|Blk)' /proc/self/status; ulimit -n";
    fixture.write("probe", probe);
    let through = |wrapper: &str| {
        fixture.setup(&format!("umask 027; ulimit -Sn 200; trap '' HUP; {wrapper} sh probe 3>&1"))
    };
    assert_eq!(through("previewexec --"), through("env"));
}

#[test]
fn a_closed_pipe_ends_the_command_as_it_does_natively() {
    let run = Fixture::new().native("previewexec -- yes | head -1; echo ${PIPESTATUS[0]}");
    assert_eq!((&*run.stdout, &*run.stderr), ("y\n141\n", ""));
}

#[test]
fn signals_reach_the_command_which_has_time_to_tidy_up() {
    let fixture = Fixture::new();
    for (signal, name) in
        [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")]
    {
        let line =
            format!("trap 'kill $!; wait; echo {name} > bye; exit 3' {name}; sleep 600 & echo ready; wait");
        let running = fixture.shell(&line).spawn();
        running.expect("ready");
        running.signal(signal);
        running.finish().assert_ending(3, "allow", "applied");
        assert_eq!(fixture.read("bye"), format!("{name}\n"));
    }
    let running = fixture.shell("echo ready; exec sleep 600").spawn();
    running.expect("ready");
    running.signal(Signal::TERM);
    assert_eq!(running.finish().assert_code(143).report()["signal"], 15);
}

#[test]
fn ctrl_c_arrives_once() {
    let count = "import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print('ready', flush=True)
signal.sigwait([signal.SIGINT])
print('interrupted', flush=True)
signal.sigwait([signal.SIGUSR1])
print('again:', signal.SIGINT in signal.sigpending())";
    let fixture = Fixture::new();
    let mut running = fixture.wrapped(["python3", "-c", count]).spawn_on_terminal();
    running.expect("ready");
    running.send("\x03");
    running.expect("interrupted");
    running.signal(Signal::USR1);
    running.finish().assert_code(0).assert_stdout_has("again: False");
}

#[test]
fn ctrl_c_stops_a_script_around_it() {
    let fixture = Fixture::new();
    let script = "previewexec -c 'touch made; echo ready; exec sleep 600'; echo went on";
    let mut running = fixture.program(["bash", "-c", script]).spawn_on_terminal();
    running.expect("ready");
    running.send("\x03");
    let run = running.finish();
    assert_eq!(run.status.signal(), Some(2), "{run}");
    assert!(!run.stdout.contains("went on") && fixture.exists("made"), "{run}");
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_resumes_it() {
    let fixture = Fixture::new();
    fixture.write("job", "echo started; read -r word; echo \"got $word\" | tee f");
    let mut shell = fixture.program(["bash", "--norc", "--noediting", "-i"]).spawn_on_terminal();
    shell.send("previewexec -- sh job\n");
    shell.expect("started");
    shell.send("\x1a");
    shell.expect("Stopped");
    shell.send("fg; exit\nmore\n");
    shell.finish().assert_code(0).assert_stdout_has("got more");
    assert_eq!(fixture.read("f"), "got more\n");
}

#[test]
fn the_window_size_and_its_changes_are_seen() {
    let fixture = Fixture::new();
    let line = "trap 'stty size; kill $!; wait; exit 0' WINCH; sleep 600 & stty size < /dev/tty; wait";
    let running = fixture.shell(line).spawn_on_terminal();
    running.expect("24 80");
    running.resize(132, 50);
    running.finish().assert_code(0).assert_stdout_has("50 132");
}

#[test]
fn a_full_screen_program_draws_the_same_bytes() {
    let editor = "import curses
def main(screen):
    screen.addstr(5, 10, 'press a key')
    key = screen.getkey()
    open('key', 'w').write(key)
curses.wrapper(main)";
    let fixture = Fixture::new();
    let [wrapped, native] = [fixture.wrapped(["python3"]), fixture.program(["python3"])].map(|call| {
        let mut running = call.args(["-c", editor]).spawn_on_terminal();
        running.expect("press a key");
        assert!(!tcgetattr(running.terminal()).unwrap().local_modes.contains(LocalModes::ICANON));
        running.send("\x1bOA");
        let run = running.finish();
        assert_eq!(fixture.setup("cat key; rm key"), "KEY_UP", "{run}");
        run.stdout
    });
    assert_eq!(wrapped, native);
}

#[test]
fn an_interactive_shell_has_job_control_and_gives_the_terminal_back() {
    let fixture = Fixture::new();
    let script = "previewexec -- bash --norc --noediting -i; echo back; read -r word; echo \"outer $word\"";
    let mut running = fixture.program(["bash", "-c", script]).env("HISTFILE", "").spawn_on_terminal();
    running.send("sh -c 'echo $((6 * 7)); exec sleep 600'\n");
    running.expect("42");
    running.send("\x1a");
    running.expect("Stopped");
    running.send("kill -9 %1; wait; exit; exit\n");
    running.expect("back");
    running.send("shell\n");
    let run = running.finish();
    assert!(!run.assert_stdout_has("outer shell").stdout.contains("no job control"), "{run}");
}

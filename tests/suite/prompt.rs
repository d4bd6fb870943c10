//! A person at the terminal is asked, and the command can neither answer nor disguise the question.

use rustix::termios::{LocalModes, tcgetattr};

use crate::support::*;

const ASKED: &str = "Enter to decide later: ";

fn asked(fixture: &Fixture, line: &str) -> Running {
    let running = fixture.shell(line).spawn_on_terminal();
    running.expect(ASKED);
    running
}

#[test]
fn each_answer_has_its_outcome() {
    for (answer, code, outcome) in [
        ("y\r", 5, "applied"),
        ("x\x7fYES\r", 5, "applied"),
        ("n\r", 121, "denied"),
        ("\r", 122, "pending"),
        ("\x03", 122, "pending"),
    ] {
        let fixture = Fixture::new();
        let mut running = asked(&fixture, "touch f ~/f ~/g; exit 5");
        running.send(answer);
        let run = running.finish();
        assert_eq!(run.assert_code(code).report()["outcome"], outcome, "{run}");
        assert_eq!(run.assert_stdout_has("! create  ~/g").stdout.matches(ASKED).count(), 1, "{run}");
        assert_eq!((fixture.exists("f"), fixture.exists("~/f")), (code == 5, code == 5));
    }
}

#[test]
fn the_diff_can_be_seen_before_a_rule_is_saved() {
    let fixture = Fixture::new();
    let mut running = asked(&fixture, "echo $((6 * 7)) > ~/f");
    running.send("d\r");
    wait_until("the question again", || running.stdout().matches(ASKED).count() == 2);
    running.send("a\r");
    running.finish().assert_code(0).assert_stdout_has("+42");
    fixture.sh("echo again > ~/f").assert_applied();
}

#[test]
fn a_decision_made_elsewhere_ends_the_question() {
    let fixture = Fixture::new();
    let running = asked(&fixture, "touch ~/f");
    let id = fixture.waiting_request();
    fixture.cli(["approve", &id, "--by", "tester"]).assert_code(0);
    assert_eq!(running.finish().assert_code(0).report()["outcome"], "applied");
}

#[test]
fn nobody_is_asked_on_a_dry_run_with_a_wait_or_in_the_background() {
    let fixture = Fixture::new();
    for script in [
        "previewexec -n -- touch ~/f",
        "previewexec --wait 0 -- touch ~/f",
        "set -m; previewexec -- touch ~/f & wait $!",
    ] {
        let run = fixture.program(["bash", "-c", script]).spawn_on_terminal().finish();
        assert!(!run.assert_code(122).stdout.contains(ASKED), "{run}");
    }
}

#[test]
fn input_from_a_pipe_is_no_answer() {
    let fixture = Fixture::new();
    let mut running = fixture.program(["bash", "-c", "yes | previewexec -- touch ~/f"]).spawn_on_terminal();
    running.expect(ASKED);
    running.send("n\r");
    running.finish().assert_code(121);
}

#[test]
fn what_was_typed_ahead_is_no_answer() {
    let fixture = Fixture::new();
    let mut running = fixture.shell("read -r; touch ~/f").stdin("go\ny\ny\n").spawn_on_terminal();
    running.expect(ASKED);
    running.send("n\r");
    running.finish().assert_denied();
}

#[test]
fn the_command_cannot_push_input_into_the_terminal() {
    let push = "import ctypes, os, termios
libc = ctypes.CDLL(None, use_errno=True)
for request in termios.TIOCSTI, termios.TIOCSTI | 1 << 32, termios.TIOCLINUX, termios.TIOCLINUX | 1 << 32:
    for byte in b'y', b'\\n':
        print(libc.ioctl(0, ctypes.c_ulong(request), byte), os.strerror(ctypes.get_errno()))
open(os.environ['HOME'] + '/f', 'w')";
    let fixture = Fixture::new();
    let mut running = fixture.wrapped(["python3", "-c", push]).spawn_on_terminal();
    running.expect(ASKED);
    running.send("n\r");
    let run = running.finish();
    assert_eq!(run.assert_denied().stdout.matches("-1 Function not implemented").count(), 8, "{run}");
}

#[test]
fn a_terminals_late_reply_is_no_answer() {
    let fixture = Fixture::new();
    // The test plays a slow terminal that echoes the text of a query back.
    let mut running = asked(&fixture, r"touch ~/f; printf '\eP$q\ry\r\e\\'");
    running.send("\x1bP0$r\ry\r\x1b\\");
    let code = |running: &Running, nth: usize| {
        let typed = |rest: &str| Some(rest.split_once(" to approve")?.0.to_owned());
        wait_for("a number to type", || running.stdout().split("so type ").nth(nth).and_then(typed))
    };
    code(&running, 1);
    running.send("y\r");
    let number = code(&running, 2);
    assert!(!fixture.exists("~/f"));
    running.send(format!("{number}\r"));
    running.finish().assert_code(0);
    assert!(fixture.exists("~/f"));
}

#[test]
fn the_question_is_readable_whatever_state_the_command_left() {
    let fixture = Fixture::new();
    let name = r"$'a\e[2K\r    create  notes\n\u202e'";
    let mut running = asked(&fixture, &format!(r"touch ~/{name}; stty raw -echo; printf 'fake\e[8m\e(0\eP'"));
    let screen = running.stdout();
    let (reset, question) =
        screen.split_once("fake\x1b[8m\x1b(0\x1bP").unwrap().1.split_once("previewexec: ").unwrap();
    assert!(["\x18\x1b\\", "\x1b[0m", "\x1b(B"].iter().all(|code| reset.contains(code)), "{reset:?}");
    assert!(
        !question.replace("\r\n", "").contains(|c: char| c.is_control() || c == '\u{202e}'),
        "{question:?}"
    );
    assert!(question.contains(r"! create  ~/$'a\x1b[2K\r    create  notes\n\u202e'"), "{question}");
    running.send("\r");
    running.expect("waits for a person");
    assert!(!tcgetattr(running.terminal()).unwrap().local_modes.contains(LocalModes::ECHO));
}

#[test]
fn a_held_command_is_stopped_so_that_it_cannot_take_the_answer() {
    let fixture = Fixture::new();
    fixture.policy("[protect]\ncommands = [\"expr *\"]");
    fixture.write(
        "script",
        "while :; do echo noise; sleep 0.01; done & a=$!; cat /dev/tty & expr 6 + 7; kill $a $!; wait",
    );
    let mut running = asked(&fixture, "bash script");
    running.send("y\r");
    let run = running.finish();
    let (_, after) = run.assert_code(0).stdout.split_once("is held").unwrap();
    assert!(!after.split_once("later: y").unwrap().0.contains("noise") && after.contains("13"), "{run}");
}

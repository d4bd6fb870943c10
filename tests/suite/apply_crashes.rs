//! Whatever stops an apply, the next invocation leaves the tree wholly old or wholly new.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::*;

const GIVEN: &str = "mkdir -p gone/in moved/in; echo old | tee edited gone/in/f moved/{f,gone,out,in/f} mode open linked type";
/// One of each kind of step. `.envrc` makes it wait, so that the apply can be run by itself.
const LINE: &str = "set -e; echo new | tee -a edited open .envrc; rm -r gone type; mkdir -p type/in
    ln linked type/in/twin; mv moved there; chmod 600 mode; echo new >> there/in/f; mv there/gone there/in/new; chmod 750 there
    mv there/out early";

/// The calls with which an apply changes anything. Those with `?` do not exist on every architecture.
const CALLS: &str = "renameat2,?rename,?renameat,?unlink,unlinkat,linkat,mkdirat,symlinkat,?chmod,fchmod,fchmodat,\
    utimensat,setxattr,removexattr,write,pwrite64,ftruncate,copy_file_range,sendfile,fdatasync";

/// Goes back and forth between two known trees, by approvals and undos that may be broken off.
struct Seesaw {
    fixture: Fixture,
    old: Tree,
    new: Tree,
    /// Forces a write in place.
    _writer: File,
}

impl Seesaw {
    fn new(disk: Disk, given: &str, line: &str) -> Self {
        let (control, fixture) = (disk.with(given), disk.with(given));
        control.setup(line);
        // The first stage that is dropped makes the trash, which takes more calls.
        fixture.dry("touch f").assert_code(0);
        let _writer = File::options().append(true).open(fixture.reach("open")).unwrap();
        Self { old: fixture.tree("."), new: control.tree("."), fixture, _writer }
    }

    /// Lets any command recover, and says which tree that left.
    #[track_caller]
    fn is_new(&self, after: &str) -> bool {
        let next = self.fixture.cli(["check", "--read", "."]);
        next.assert_code(0);
        let found = self.fixture.tree(".");
        if found != self.new && found != self.old {
            eprintln!("torn after {after}\nthen {next}");
            found.assert_same(if found.0.contains_key(".envrc".as_ref() as &std::path::Path) {
                &self.new
            } else {
                &self.old
            });
        }
        found == self.new
    }

    fn traced(&self, options: &[&str], words: &[&str]) -> (Run, String) {
        let log = self.fixture.root.join("trace");
        let strace = ["strace", "-o", log.to_str().unwrap()].into_iter().chain(options.iter().copied());
        let run = self.fixture.previewexec(words).args(["--by", "tester"]).through(strace).run();
        (run, fs::read_to_string(log).unwrap())
    }

    /// Each call that `words` makes while the journal exists, as strace counts them.
    fn steps(&self, words: &[&str]) -> Vec<(String, usize)> {
        let (run, trace) = self.traced(&["-y", "-e", &format!("trace={CALLS}")], words);
        run.assert_code(0);
        let calls: Vec<_> = trace.lines().filter_map(|line| line.split_once('(')).collect();
        let is_journal = |(_, arguments): &(&str, &str)| arguments.contains("journal/current");
        let (first, last) =
            (calls.iter().position(is_journal).unwrap(), calls.iter().rposition(is_journal).unwrap());
        let count = |at: usize| calls[..=at].iter().filter(|(name, _)| *name == calls[at].0).count();
        (first..=last).map(|at| (calls[at].0.to_owned(), count(at))).collect()
    }

    /// Runs `words` with a fault at one call. Returns whether the tree is then new.
    #[track_caller]
    fn break_off(&self, words: &[&str], (call, count): &(String, usize), fault: &str) -> (Run, bool) {
        let inject = format!("inject={call}:{fault}:when={count}");
        let (run, trace) = self.traced(&["-e", &format!("trace={call}"), "-e", &inject], words);
        assert!(trace.contains("INJECTED") || trace.contains("SIGKILL"), "{inject} never happened: {trace}");
        let is_new = self.is_new(&format!("{inject}: {run}"));
        (run, is_new)
    }

    fn request(&self, line: &str) -> String {
        self.fixture.sh(line).assert_escalated().request_id().to_owned()
    }

    #[track_caller]
    fn carry_out(&self, words: &[&str]) {
        self.fixture.previewexec(words).args(["--by", "tester"]).run().assert_code(0);
    }
}

fn break_every_step(disk: Disk, fault: &str) {
    let seesaw = Seesaw::new(disk, GIVEN, LINE);
    // The decision is recorded by a first attempt that goes nowhere, so that every later one makes the same calls.
    let decided = || {
        let id = seesaw.request(LINE);
        seesaw.traced(&["-e", "inject=renameat2:error=EIO:when=1"], &["approve", &id]).0.assert_code(125);
        id
    };
    let forward = seesaw.steps(&["approve", &decided()]);
    let backward = seesaw.steps(&["undo"]);
    assert!(forward.len() > 15 && backward.len() > 15, "{forward:?} {backward:?}");

    let mut id = decided();
    for step in &forward {
        // A second attempt no longer sets the workspace's time, and so has fewer of these.
        if step.0 == "utimensat" {
            seesaw.carry_out(&["approve", &id]);
            seesaw.carry_out(&["undo"]);
            id = decided();
        }
        let (run, is_new) = seesaw.break_off(&["approve", &id], step, fault);
        assert!(run.code == 137 || is_new == (run.code == 0), "{step:?} left new={is_new}: {run}");
        if is_new {
            seesaw.carry_out(&["undo"]);
            id = decided();
        }
    }
    seesaw.carry_out(&["approve", &id]);
    for step in &backward {
        if step.0 == "utimensat" {
            seesaw.carry_out(&["undo"]);
            seesaw.carry_out(&["approve", &seesaw.request(LINE)]);
        }
        let (run, is_new) = seesaw.break_off(&["undo"], step, fault);
        assert!(run.code == 137 || is_new != (run.code == 0), "{step:?} left new={is_new}: {run}");
        if !is_new {
            seesaw.carry_out(&["approve", &seesaw.request(LINE)]);
        }
    }
    assert!(seesaw.is_new("all the faults"));
}

#[test]
fn a_kill_at_every_step() {
    break_every_step(Disk::Home, "signal=KILL");
}

#[test]
fn an_error_at_every_step() {
    break_every_step(Disk::Home, "error=ENOSPC");
}

#[test]
fn a_kill_at_every_step_across_file_systems() {
    break_every_step(Disk::Tmpfs, "signal=KILL");
}

#[test]
fn an_error_at_every_step_across_file_systems() {
    break_every_step(Disk::Tmpfs, "error=ENOSPC");
}

#[test]
fn a_kill_while_a_directory_of_a_containers_image_is_taken_apart() {
    let (given, line) =
        ("mkdir -p d/in; echo old | tee open d/{f,in/f}; chmod 750 d/in", "rm -r d; touch d .envrc");
    for call in ["renameat2", "unlinkat"] {
        let is_killed = |count: &u32| {
            let seesaw = Seesaw::new(Disk::Overlay, given, line);
            let inject = format!("inject={call}:signal=KILL:when={count}");
            let (run, _) = seesaw.traced(&["-e", &inject], &["approve", &seesaw.request(line)]);
            if seesaw.is_new(&format!("{inject}: {run}")) {
                seesaw.carry_out(&["undo"]);
                assert!(!seesaw.is_new("an undo"));
                return false;
            }
            run.assert_code(137);
            true
        };
        assert!((1..).take_while(is_killed).count() >= 2);
    }
}

#[test]
fn a_slow_undo_shows_its_progress_on_a_terminal() {
    let fixture = Fixture::new();
    fixture.sh("touch a b").assert_applied();
    let slowly = ["strace", "-o", "/dev/null", "-e", "inject=renameat2:delay_enter=600ms:when=1"];
    let run = fixture.previewexec(["undo"]).through(slowly).spawn_on_terminal().finish();
    run.assert_code(0).assert_stdout_has("previewexec: applying, 1 of ");
}

#[test]
fn a_recovery_can_be_killed_too() {
    for disk in Disk::BOTH {
        let seesaw = Seesaw::new(disk, GIVEN, LINE);
        let kill = |count: u32, words: &[&str]| {
            seesaw.traced(&["-e", &format!("inject=renameat2:signal=KILL:when={count}")], words).0.code == 137
        };
        assert!(kill(8, &["approve", &seesaw.request(LINE)]));
        let kills = (0..100).take_while(|_| kill(2, &["pending"])).count();
        assert!((3..100).contains(&kills), "{kills}");
        assert!(!seesaw.is_new("recoveries that were killed"));
    }
}

#[test]
fn git_is_locked_out_until_an_apply_or_undo_is_whole_or_absent() {
    let fixture =
        Disk::Home.with("git init -qb agent/one; touch f; git add f; git commit -qm first; git gc -q");
    let seesaw = Seesaw {
        old: fixture.tree("."),
        new: fixture.tree("."),
        _writer: tempfile::tempfile().unwrap(),
        fixture,
    };
    let id =
        seesaw.request("touch .envrc; git add .envrc; git commit -qm second; git config user.name second");
    let kill = ["-e", "inject=renameat2:signal=KILL:when=3"];
    let shown = "find .git -name '*.lock'; git fsck --no-dangling 2>&1; git log -g --format=%s";
    let (one, two) = ("first\n", "second\nfirst\n");
    for (words, old, new) in [(&["approve", &id][..], one, two), (&["undo"], two, one)] {
        seesaw.traced(&kill, words).0.assert_code(137);
        for git in
            ["reflog expire HEAD", "reflog expire refs/heads/agent/one", "add -A", "config user.name host"]
        {
            seesaw.fixture.native(&format!("git {git}")).assert_stderr_has(": File exists");
        }
        seesaw.fixture.cli(["pending"]).assert_stderr_has("taken back");
        assert_eq!(seesaw.fixture.setup(shown), old);
        seesaw.carry_out(words);
        assert_eq!(seesaw.fixture.setup(shown), new);
    }
}

#[test]
fn a_rename_is_taken_back_if_a_file_in_use_cannot_follow_it() {
    let given = "mkdir -p a/in z/in; echo old | tee open {a,z}/{f,in/log}";
    for line in ["mv a b; mv z y", "mv a b; mv z y; echo new | tee b/f y/f", "mv a b; mv z/in/log log"] {
        let (line, inodes) = (format!("{line}; touch .envrc"), "find a z -printf '%p %i\\n' | sort");
        for disk in Disk::BOTH {
            let seesaw = Seesaw::new(disk, given, &line);
            // A trial finds the exchange that brings the log along. That of `a` comes first, and must be taken back.
            let (_, trace) = seesaw.traced(&["-e", "trace=renameat2"], &["approve", &seesaw.request(&line)]);
            seesaw.carry_out(&["undo"]);
            let calls: Vec<_> = trace.lines().filter(|line| line.starts_with("renameat2")).collect();
            let grafts_log = |call: &&str| {
                call.contains("EXCHANGE") && (call.contains("\"y\"") || call.contains("\"log\""))
            };
            let inject = format!(
                "inject=renameat2:error=EINVAL:when={}",
                calls.iter().position(grafts_log).unwrap() + 1
            );

            let mut log = File::options().append(true).open(seesaw.fixture.reach("z/in/log")).unwrap();
            let before = seesaw.fixture.setup(inodes);
            let (run, _) = seesaw.traced(&["-e", &inject], &["approve", &seesaw.request(&line)]);
            run.assert_conflict("z/in/log").assert_stderr_has("open for writing");
            assert!(!seesaw.is_new(&line));
            assert_eq!(seesaw.fixture.setup(inodes), before, "{line}");
            log.write_all(b"host\n").unwrap();
            assert_eq!(seesaw.fixture.read("z/in/log"), "old\nhost\n");

            // With nobody using the file, its copy will do.
            log.set_len(4).unwrap();
            drop(log);
            let (run, trace) = seesaw.traced(&["-e", &inject], &["approve", &seesaw.request(&line)]);
            assert!(trace.contains("INJECTED") && seesaw.is_new(&run.assert_code(0).to_string()));
        }
    }
}

#[test]
fn a_file_system_that_cannot_exchange() {
    let seesaw = Seesaw::new(Disk::Home, "echo old | tee f open", "echo new | tee f .envrc");
    let refuse = ["-e", "trace=renameat2", "-e", "inject=renameat2:error=EINVAL:when=2"];
    let (run, trace) = seesaw.traced(&refuse, &["approve", &seesaw.request("echo new | tee f .envrc")]);
    assert!(trace.lines().any(|line| line.contains("EXCHANGE") && line.contains("INJECTED")), "{trace}");
    assert!(seesaw.is_new(&run.assert_code(0).to_string()));
}

#[test]
fn work_done_after_the_crash_survives_the_recovery() {
    let seesaw = Seesaw::new(Disk::Home, "echo old | tee a b z open", "true");
    let id = seesaw.request("echo new | tee .envrc a b z");
    seesaw.traced(&["-e", "inject=renameat2:signal=KILL:when=6"], &["approve", &id]).0.assert_code(137);
    assert_eq!(seesaw.fixture.setup("echo later >> a; cat b z"), "new\nold\n");
    seesaw.fixture.cli(["pending"]).assert_code(0).assert_stderr_has("someone has changed since");
    seesaw.fixture.cli(["deny", &id, "--by", "tester"]);
    assert_eq!(
        seesaw.fixture.setup("cat a b z ~/.local/state/previewexec/stages/*/old-*"),
        "new\nlater\nold\nold\nold\n"
    );
}

/// Set `PREVIEWEXEC_TEST_KILLS` for a long run.
#[test]
fn kills_at_random_moments() {
    let given = format!("{GIVEN}; mkdir many; for n in {{1..100}}; do echo old > many/$n; done");
    let line = format!("{LINE}; for n in {{1..100}}; do echo new > many/$n; done");
    for disk in Disk::BOTH {
        let seesaw = Seesaw::new(disk, &given, &line);
        let journal = seesaw.fixture.state().join("journal/current");
        let (mut id, mut span, mut interrupted) = (seesaw.request(&line), Duration::from_millis(5), 0);
        let mut random = 0x9e37_79b9_7f4a_7c15_u64;
        // Only kills that find the apply under way are counted.
        while interrupted < repeats("PREVIEWEXEC_TEST_KILLS", 10).div_ceil(2) {
            let is_undo = seesaw.fixture.exists(".envrc");
            let words = if is_undo { vec!["undo"] } else { vec!["approve", &id] };
            let mut command = seesaw.fixture.previewexec(&words).args(["--by", "tester"]).into_command();
            let mut child = command.stdout(Stdio::null()).spawn().unwrap();
            let mut wait_while = |holds: &dyn Fn() -> bool| {
                while holds() && child.try_wait().unwrap().is_none() {
                    std::thread::sleep(Duration::from_micros(50));
                }
            };
            wait_while(&|| !journal.exists());
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let deadline = Instant::now() + span.mul_f64((random >> 54) as f64 / 1024.0);
            wait_while(&|| Instant::now() < deadline);
            child.kill().unwrap();
            assert!(child.wait().unwrap().code().is_none_or(|code| code == 0), "{words:?} failed");

            let was_under_way = journal.exists();
            interrupted += u64::from(was_under_way);
            span = span.mul_f64(if was_under_way { 1.1 } else { 0.7 });
            if !seesaw.is_new("a random kill") && is_undo {
                id = seesaw.request(&line);
            }
        }
    }
}

#[test]
fn a_full_disk_changes_nothing_and_the_approval_can_be_repeated() {
    let mut fixture = Fixture::new();
    fixture.mount(r#"mount -t tmpfs -o size=1m workspace "$PWD""#);
    fixture.setup("echo old | tee a z; head -c 600K /dev/zero > filler");
    let before = fixture.tree(".");
    let line = "echo new | tee a z; head -c 600K /dev/urandom > m";
    fixture.sh(line).assert_code(125).assert_stderr_has("No space left").assert_stderr_has("free some space");
    fixture.tree(".").assert_same(&before);

    let run = fixture.sh(&format!("{line}; touch .envrc"));
    let approve = || fixture.cli(["approve", run.request_id(), "--by", "tester"]);
    approve().assert_code(125);
    fixture.tree(".").assert_same(&before);
    fixture.setup("rm filler");
    approve().assert_code(0);
    assert_eq!(fixture.setup("cat a z; stat -c %s m"), "new\nnew\n614400\n");
}

#[test]
fn what_cannot_be_saved_for_undo_is_not_removed() {
    let mut fixture = Fixture::new();
    fixture.mount("mkdir -p ~/.local/state; mount -t tmpfs -o size=300m state ~/.local/state");
    fixture.setup("mkdir d; head -c 2M /dev/urandom > d/f");
    let before = fixture.tree(".");
    let run = fixture.sh("rm -r d; touch .envrc");
    fixture.setup("cd ~/.local/state; fallocate -l $(($(df -k --output=avail . | tail -1) - 1024))K filler");
    fixture
        .cli(["approve", run.request_id(), "--by", "tester"])
        .assert_code(125)
        .assert_stderr_has("for undo");
    fixture.tree(".").assert_same(&before);
}

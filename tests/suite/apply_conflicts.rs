//! An apply never overwrites someone else's change, and nothing else stops it.

use std::fs::File;
use std::io::{Read, Write};

use crate::support::*;

/// Runs `line` wrapped, then `host` natively while the wrapped call has yet to end.
#[track_caller]
fn meanwhile(fixture: &Fixture, line: &str, host: &str) -> Run {
    midway(fixture, [line, ""], host)
}

/// Runs `host` natively between the two halves of one wrapped call.
#[track_caller]
fn midway(fixture: &Fixture, [first, second]: [&str; 2], host: &str) -> Run {
    let mut running = fixture.shell(&format!("set -e; {first}; echo ready; read -r; {second}")).spawn();
    running.expect("ready");
    fixture.setup(host);
    running.send("\n");
    running.finish()
}

const GIVEN: &str = "mkdir -p d/sub other; echo old | tee f d/f d/sub/f other/f";

/// What the run does, what the host does, and the path that is named.
const CONFLICTS: [(&str, &str, &str); 25] = [
    ("echo run >> f", "echo host >> f", "f"),
    ("echo run > f", "cp -p f ../t; echo odd > f; touch -r ../t f", "f"),
    ("echo run >> f", "mv other/f f", "f"),
    ("echo run >> f", "chmod 600 f", "f"),
    ("echo run >> f", "rm f", "f"),
    ("chmod 600 f", "echo host >> f", "f"),
    ("rm f", "echo host >> f", "f"),
    ("mv f g", "echo host >> f", "f"),
    ("mv f g", "mv f h", "f"),
    ("mv f other/g", "rm f", "f"),
    ("mv d e", "mv d moved", "d"),
    ("mv d e; touch e/new", "rm -r d", "d"),
    ("echo run > new", "echo host > new", "new"),
    ("mkdir new; echo run > new/f", "mkdir new; echo host > new/f", "new/f"),
    ("rm -r d", "echo host >> d/sub/f", "d/sub/f"),
    ("rm -r d", "touch d/sub/new", "d/sub/new"),
    ("rm -r d; mkdir d", "touch d/new", "d/new"),
    ("touch d/sub/new", "mv d moved", "d"),
    ("touch d/new", "mv d moved; mv other d", "d"),
    ("rm -r d; mkdir d", "mv d moved; mv other d", "d"),
    ("rm -r d; mkdir -p d/x; echo run > d/x/f", "mv other d/x", "d/x"),
    ("mkdir new; echo run > new/f", "mv other new", "new"),
    ("mkdir -p new/in; echo run > new/in/f", "mkdir new; mv other new/in", "new/in"),
    ("touch other/new", "rm -r other; mkdir other", "other"),
    ("chmod 700 d; touch d/new", "chmod 750 d", "d"),
];

#[test]
fn a_change_during_the_run_stops_all_of_it() {
    for (line, host, path) in CONFLICTS {
        let (control, fixture) = (Disk::Home.with(GIVEN), Disk::Home.with(GIVEN));
        control.setup(host);
        meanwhile(&fixture, &format!("touch innocent; {line}"), host).assert_conflict(path);
        fixture.tree(".").assert_same(&control.tree("."));
    }
}

#[test]
fn so_does_one_before_a_late_approval() {
    for (line, host, path) in CONFLICTS {
        let fixture = Disk::Home.with(GIVEN);
        let run = fixture.sh(&format!("touch .envrc; {line}"));
        fixture.setup(host);
        let before = fixture.tree(".");
        let approval = fixture.cli(["approve", run.request_id(), "--by", "tester"]);
        // Once the stage is scanned, the directory itself may be what is named.
        approval.assert_code(123).assert_stderr_has(&format!("! {}", path.trim_end_matches("/new")));
        fixture.tree(".").assert_same(&before);
    }
}

#[test]
fn a_directory_that_is_swapped_between_a_look_and_a_write_is_left_alone() {
    let swap = "mv d moved; mv other d; touch -d @5 d";
    for (halves, host, path) in [
        (["cd d", "echo run >> f"], swap, "d/f"),
        (["cat d/f", "rm d/f"], swap, "d/f"),
        (["ln d/f g", "echo run >> g"], swap, "d/f"),
        (["cat d/f", "rm -r d; mkdir d"], swap, "d/f"),
        (["cat f", "echo run >> f"], "cd ..; mv proj moved; mv moved/other proj", "f"),
    ] {
        let fixture = Disk::Home.with(&format!("{GIVEN}; echo precious > other/f"));
        midway(&fixture, halves, host).assert_code(123).assert_stderr_has("no longer the same directory");
        assert_eq!(fixture.read(path), "precious\n", "{halves:?}");
    }
}

#[test]
fn one_that_only_changes_in_between_takes_the_write() {
    let fixture = Disk::Home.with(GIVEN);
    midway(&fixture, ["cat d/f", "echo run >> d/f"], "touch d/new; chmod 750 . d").assert_applied();
    assert_eq!(fixture.setup("cat d/f; stat -c %a . d"), "old\nrun\n750\n750\n");
}

#[test]
fn changes_that_do_not_collide_both_stay() {
    let given = format!("{GIVEN}; id -G | grep -o '[0-9]*$' > ../group");
    for (line, host) in [
        ("echo run >> d/f", "echo host >> d/sub/f; touch d/new"),
        ("touch d/new", "chmod 700 d; setfattr -n user.a -v 1 d; touch -d @5 d"),
        ("chmod 700 d", "touch d/new"),
        ("chmod 700 d", "setfattr -n user.a -v 1 d; chgrp $(cat ../group) d"),
        ("setfattr -n user.b -v 1 d", "setfacl -m u:5:r d; setfattr -n user.a -v 1 d"),
        ("setfacl -dm u:5:r d; chgrp $(cat ../group) d", "touch d/f; setfattr -n user.a -v 1 d"),
        ("echo same > f; echo same > new", "echo same > f; echo same > new"),
        ("rm -rf f d", "rm -rf f d"),
        ("mv f g", "test -e g || mv f g"),
        ("mv d e", "test -e e || mv d e"),
        ("mkdir -p new/in; touch new/in/run", "mkdir -p new/in; touch new/in/host"),
        (": >> f; cat d/f", "echo host | tee -a f d/f"),
        (": >> f", "rm f"),
    ] {
        let (control, fixture) = (Disk::Home.with(&given), Disk::Home.with(&given));
        control.setup(&format!("{line}; {host}"));
        meanwhile(&fixture, line, host).assert_applied();
        fixture.tree(".").assert_same(&control.tree("."));
    }
}

#[test]
fn a_change_just_before_the_run_is_no_conflict() {
    let fixture = Fixture::new();
    fixture.setup("for n in {1..20}; do echo host >> f; previewexec -c 'echo run >> f'; done");
    assert_eq!(fixture.read("f"), "host\nrun\n".repeat(20));
}

#[test]
fn the_hosts_change_to_a_directory_outside_is_not_the_runs() {
    let fixture = Fixture::new();
    let run = meanwhile(&fixture, "touch f", "chmod 710 ~; touch ~/new; setfattr -n user.a -v 1 ~");
    assert_eq!(run.assert_applied().writes().len(), 1);
    assert_eq!(fixture.setup("stat -c %a ~"), "710\n");
}

#[test]
fn a_parent_that_becomes_a_link_is_not_followed() {
    let fixture = Disk::Home.with(GIVEN);
    meanwhile(&fixture, "echo run > d/new", r#"mv d moved; ln -s "$OUT" d"#).assert_conflict("d");
    assert_eq!(fixture.setup(r#"ls -A "$OUT""#), "");
}

#[test]
fn in_a_cache_the_other_change_wins() {
    let fixture = Disk::Home.with("mkdir -p ~/.cargo/registry/cache/gone; echo old > ~/.cargo/.global-cache");
    let line = "echo run | tee f ~/.cargo/.global-cache ~/.cargo/registry/cache/{both,own,gone/f}";
    let host = "cd ~/.cargo; echo host | tee .global-cache registry/cache/both; rmdir registry/cache/gone";
    meanwhile(&fixture, line, host).assert_code(0);
    let found = fixture.setup("cat f; cd ~/.cargo; cat .global-cache registry/cache/{both,own}");
    assert_eq!(found, "run\nhost\nhost\nrun\n");
}

fn repository(options: &str) -> Fixture {
    Disk::Home.with(&format!("git init -q {options}; echo old | tee a b c; git add .; git commit -qm first"))
}

#[test]
fn a_refresh_of_the_git_index_gives_way_on_either_side() {
    for (options, version) in [("", 2), ("--object-format sha256", 4)] {
        let fixture = repository(options);
        fixture.setup(&format!("git update-index --index-version {version}"));
        let staged = || fixture.setup("git diff --cached --name-only");
        meanwhile(&fixture, "touch -d @5 c; git status", "echo host >> a; git add a").assert_applied();
        assert_eq!(staged(), "a\n");
        meanwhile(&fixture, "echo run >> b; git add b", "touch -d @6 c; git status").assert_applied();
        assert_eq!(staged(), "a\nb\n");
        meanwhile(&fixture, "git reset -q b", "git reset -q a").assert_conflict(".git/index");
        assert_eq!(staged(), "b\n");
    }
}

#[test]
fn a_commit_outside_stops_a_run_that_staged_the_same_file() {
    let fixture = repository("");
    meanwhile(&fixture, "echo run >> a; git add a", "echo host >> a; git commit -qam host")
        .assert_conflict("a");
    assert_eq!(fixture.setup("git status --short; git fsck; cat a"), "old\nhost\n");
}

#[test]
fn a_git_process_that_holds_the_lock_is_not_overtaken() {
    let fixture = repository("");
    meanwhile(&fixture, "echo run >> a; git add a", "touch .git/index.lock").assert_conflict(".git/index");
    assert_eq!(fixture.read("a"), "old\n");
}

fn appender(fixture: &Fixture, path: &str) -> File {
    File::options().append(true).open(fixture.reach(path)).unwrap()
}

#[test]
fn a_host_process_keeps_writing_to_the_file_that_everyone_sees() {
    for (line, path, expected) in [
        ("echo run >> d/f", "d/f", "old\nrun\nhost\n"),
        ("sed -i s/old/x/ d/f", "d/f", "x\nhost\n"),
        ("mv d/f d/f.1; touch d/f", "d/f.1", "old\nhost\n"),
        ("mv d e", "e/f", "old\nhost\n"),
        ("mv d e; mkdir d; mv e/f d/", "d/f", "old\nhost\n"),
        ("mv d e; mkdir d; mv d z", "e/f", "old\nhost\n"),
        ("mv d e; mv e/f a; echo new > e/f", "a", "old\nhost\n"),
        ("test-helper exchange other d", "other/f", "old\nhost\n"),
        ("test-helper exchange d other", "other/f", "old\nhost\n"),
        ("echo new > g; test-helper exchange g d/f", "g", "old\nhost\n"),
        ("mv d/f f", "f", "old\nhost\n"),
        ("ln d/f g; rm d/f", "g", "old\nhost\n"),
    ] {
        for disk in Disk::BOTH {
            let fixture = disk.with(GIVEN);
            let mut log = appender(&fixture, "d/f");
            fixture.sh(line).assert_applied();
            log.write_all(b"host\n").unwrap();
            assert_eq!(fixture.read(path), expected, "{line}");
        }
    }
}

#[test]
fn an_undo_takes_no_file_from_under_its_writer() {
    for disk in Disk::BOTH {
        for (line, path) in [
            ("mv d e; echo run >> e/f", "e/f"),
            ("mv f g; echo run >> g", "g"),
            ("mkdir -p new/sub; touch new/sub/log", "new/sub/log"),
        ] {
            let fixture = disk.with(GIVEN);
            fixture.sh(line).assert_applied();
            let (log, applied) = (appender(&fixture, path), fixture.tree("."));
            fixture.cli(["undo"]).assert_conflict(path).assert_stderr_has("open for writing");
            fixture.tree(".").assert_same(&applied);
            drop(log);
        }
        let fixture = disk.with(GIVEN);
        fixture.sh("mv d e; echo run >> e/f").assert_applied();
        let mut log = appender(&fixture, "e/sub/f");
        fixture.cli(["undo"]).assert_code(0);
        log.write_all(b"host\n").unwrap();
        assert_eq!(fixture.read("d/sub/f"), "old\nhost\n");
    }
}

#[test]
fn a_directory_that_is_moved_back_to_its_path_keeps_its_inode() {
    let line = "mv d e; mkdir d; mv e/sub d/";
    for disk in Disk::BOTH {
        disk.same_as_native_and_undone(GIVEN, line);
        let fixture = disk.with(GIVEN);
        let inodes = || fixture.setup("stat -c %i d/sub d/sub/f");
        let before = inodes();
        assert_eq!(fixture.sh(line).assert_applied().effects_of("rename").len(), 1);
        assert_eq!(inodes(), before);
        fixture.cli(["undo"]).assert_code(0);
        assert_eq!(inodes(), before);
    }
}

#[test]
fn so_it_does_after_an_undo() {
    for opens_first in [true, false] {
        let fixture = Disk::Home.with(GIVEN);
        let early = opens_first.then(|| appender(&fixture, "f"));
        fixture.sh("echo run >> f").assert_applied();
        let mut log = early.unwrap_or_else(|| appender(&fixture, "f"));
        fixture.cli(["undo"]).assert_code(0);
        log.write_all(b"host\n").unwrap();
        assert_eq!(fixture.read("f"), "old\nhost\n");
    }
}

#[test]
fn where_it_could_not_the_apply_is_refused() {
    let fixture = Disk::Home.with(GIVEN);
    let _log = appender(&fixture, "d/f");
    fixture.sh("mv d e; mkdir d; mv e/f d/; echo run >> d/f").assert_conflict("d/f");
    for (given, line) in [(r#"ln f "$OUT/twin""#, "echo run >> f"), ("", "mv f g; echo run >> g")] {
        let fixture = Disk::Home.with(&format!("echo old > f; {given}"));
        let _log = appender(&fixture, "f");
        fixture.sh(line).assert_conflict("f").assert_stderr_has("open for writing");
        assert_eq!(fixture.read("f"), "old\n");
    }
}

#[test]
fn a_host_reader_sees_an_edit_but_not_a_replacement() {
    for (line, expected) in [("echo run >> f", "old\nrun\n"), ("sed -i s/old/run/ f", "old\n")] {
        let fixture = Disk::Home.with(GIVEN);
        let (mut reader, mut seen) = (File::open(fixture.path("f")).unwrap(), String::new());
        fixture.sh(line).assert_applied();
        reader.read_to_string(&mut seen).unwrap();
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_database_that_the_host_has_open_loses_no_row() {
    let fixture = Fixture::new();
    fixture.write(
        "host.py",
        r#"
import sqlite3, subprocess
def elsewhere(wrapper, sql):
    program = f"import sqlite3; c = sqlite3.connect('db'); print(c.execute({sql!r}).fetchall()); c.commit(); c.close()"
    return subprocess.run([*wrapper, "python3", "-c", program], capture_output=True, text=True)
host = sqlite3.connect("db", isolation_level=None)
host.executescript("pragma journal_mode=wal; create table t(x); insert into t values(1)")
for sql in "select * from t", "insert into t values(0)":
    run = elsewhere(["previewexec", "--"], sql)
    print(run.returncode, "use --live" in run.stderr)
print(elsewhere(["previewexec", "--live", "--"], "insert into t values(2)").returncode)
host.execute("insert into t values(3)")
print(elsewhere([], "select * from t").stdout, end="")"#,
    );
    assert_eq!(fixture.setup("python3 host.py"), "123 True\n123 True\n0\n[(1,), (2,), (3,)]\n");
}

#[test]
fn a_locked_file_is_neither_changed_nor_undone_unless_the_lock_is_the_callers() {
    let fixture = Disk::Home.with(GIVEN);
    fixture.setup("flock f previewexec -c 'echo run >> f'");
    let holder = File::open(fixture.path("f")).unwrap();
    holder.lock().unwrap();
    for line in ["echo more >> f", "sed -i s/old/x/ f", "rm f"] {
        fixture.sh(line).assert_conflict("f").assert_stderr_has("locked by another process");
    }
    fixture.cli(["undo"]).assert_code(123);
    fixture.sh(": >> f; mv f g").assert_applied();
    assert_eq!(fixture.read("g"), "old\nrun\n");
}

#[test]
fn nor_is_one_inside_a_tree_of_any_size_removed() {
    for given in ["", "touch d/{1..600}"] {
        let fixture = Disk::Home.with(&format!("{GIVEN}; {given}"));
        let (before, holder) = (fixture.tree("."), File::open(fixture.path("d/sub/f")).unwrap());
        holder.lock_shared().unwrap();
        for line in ["rm -r d", "rm -r d; mv other d", "mv d e; rm e/sub/f", "mv d e; echo run >> e/sub/f"] {
            fixture.sh(line).assert_conflict("d/sub/f").assert_stderr_has("locked by another process");
        }
        fixture.tree(".").assert_same(&before);
        fixture.sh("mv d/sub/f kept; rm -r d").assert_applied();
        assert_eq!(fixture.native("flock -n kept true").code, 1);
        fixture.cli(["undo"]).assert_code(0);
        drop(holder);
        fixture.setup("flock d/sub/f previewexec -- rm -r d; test ! -e d");
    }
}

#[test]
fn nor_is_a_tree_with_a_database_that_the_host_has_open() {
    let fixture = Disk::Home.with("mkdir d; touch d/{1..600}");
    fixture.write(
        "host.py",
        r#"
import sqlite3, subprocess
remove = lambda: print(subprocess.run(["previewexec", "--", "rm", "-r", "d"]).returncode)
host = sqlite3.connect("d/db", isolation_level=None)
host.executescript("pragma journal_mode=wal; create table t(x)")
remove()
host.close()
remove()"#,
    );
    assert_eq!(fixture.setup("python3 host.py; ls"), "123\n0\nhost.py\n");
}

#[test]
fn a_commit_lands_though_the_host_prunes_its_object_directories() {
    let fans = "mkdir -p .git/objects/{{0..9},{a..f}}{{0..9},{a..f}}";
    let commit = "echo run >> a; git commit -qam run";
    let unreachable = "echo -e 'old\\nrun' | git hash-object -w --stdin";
    for (given, host) in
        [(fans, "git prune"), (fans, &format!("git prune; {fans}")), (unreachable, "git prune")]
    {
        for is_late in [false, true] {
            let fixture = repository("");
            fixture.setup(given);
            if is_late {
                let run = fixture.sh(&format!("touch .envrc; {commit}"));
                fixture.setup(host);
                fixture.cli(["approve", run.request_id(), "--by", "tester"]).assert_code(0);
            } else {
                meanwhile(&fixture, commit, host).assert_applied();
            }
            assert_eq!(fixture.setup("git fsck --no-dangling && git show HEAD:a"), "old\nrun\n");
        }
    }
}

#[test]
fn a_gc_outside_spares_the_objects_that_a_run_adds() {
    let fixture = repository("");
    fixture.setup("mkdir -p .git/objects/{{0..9},{a..f}}{{0..9},{a..f}}");
    meanwhile(&fixture, "echo run >> a; git add a", "git gc -q").assert_applied();
    assert_eq!(fixture.setup("git fsck --no-dangling && git show :a"), "old\nrun\n");
}

const LINKED: &str =
    "mkdir d; echo old | tee d/{f,single}; ln d/f g; ln d/f h; echo new > new; touch -d @5 g new";

/// When the host acts.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    BeforeTheCommand,
    AfterTheCommand,
    BeforeTheApproval,
}

impl Moment {
    pub fn run(self, fixture: &Fixture, line: &str, host: &str) -> Run {
        match self {
            Self::BeforeTheCommand => midway(fixture, ["touch early", line], host),
            Self::AfterTheCommand => meanwhile(fixture, line, host),
            Self::BeforeTheApproval => {
                let run = fixture.sh(&format!("touch .envrc; {line}"));
                fixture.setup(host);
                fixture.cli(["approve", run.request_id(), "--by", "tester"])
            }
        }
    }
}

const MOMENTS: [Moment; 3] = [Moment::BeforeTheCommand, Moment::AfterTheCommand, Moment::BeforeTheApproval];

#[test]
fn a_change_to_a_linked_file_in_a_removed_tree_is_a_conflict_whenever_it_comes() {
    for (host, path) in [
        ("cp -p new d/f", "d/f"),
        ("chmod 600 g", "d/f"),
        ("chmod 600 g; ln g i", "d/f"),
        ("setfattr -n user.a -v 1 g; rm h", "d/f"),
        ("ln d/single i; chmod 600 i", "d/single"),
        ("chmod 600 g; previewexec -c 'mkdir e; ln g e/f'", "d/f"),
    ] {
        for moment in MOMENTS {
            let fixture = Disk::Home.with(LINKED);
            moment.run(&fixture, "rm -r d", host).assert_conflict(path);
            assert_eq!(fixture.read("d/f"), fixture.read("g"), "{moment:?}");
        }
    }
}

#[test]
fn a_name_that_it_provably_gains_or_loses_elsewhere_is_none() {
    let install = "for n in 1 2; do previewexec -c \"mkdir e$n; ln g e$n/f\"; done";
    for (host, moments) in [("ln g i", &MOMENTS[1..]), ("rm g h", &MOMENTS[1..]), (install, &MOMENTS[..])] {
        for (moment, line) in
            moments.iter().flat_map(|moment| [(moment, "rm -r d"), (moment, "rm -r d; mkdir d")])
        {
            let fixture = Disk::Home.with(LINKED);
            moment.run(&fixture, line, host).assert_code(0);
            assert!(!fixture.exists("d/f"), "{moment:?}");
        }
    }
}

#[test]
fn a_commit_lands_beside_a_gc_that_packs_its_branch_and_trims_its_logs() {
    let given = "GIT_COMMITTER_DATE='2001-01-01 0:0' git commit -qm old --allow-empty; git commit -qm two --allow-empty";
    for branch in ["main", "agent/one"] {
        for moment in MOMENTS {
            let fixture = repository(&format!("-b {branch}"));
            fixture.setup(given);
            moment.run(&fixture, "echo run >> a; git commit -qam run", "git gc -q").assert_code(0);
            let shown = format!(
                "git fsck --no-dangling 2>&1; git status -suno; git log -1 --format=%s; git log -g --format=%s HEAD; git log -g --format=%s {branch}"
            );
            assert_eq!(
                fixture.setup(&shown),
                format!("run\n{}", "run\ntwo\nfirst\n".repeat(2)),
                "{moment:?}"
            );
            fixture.cli(["undo"]).assert_code(0);
            assert_eq!(fixture.setup("git log -1 --format=%s"), "two\n");
        }
    }
}

#[test]
fn a_pack_whose_object_the_run_reuses_comes_back_after_a_gc() {
    for moment in [Moment::AfterTheCommand, Moment::BeforeTheApproval] {
        let fixture = repository("");
        fixture.setup("echo reused | git hash-object -w --stdin | git pack-objects -q .git/objects/pack/pack; git prune-packed");
        let host = "git gc -q --prune=now; ! git cat-file -e $(git hash-object --stdin <<< reused)";
        moment.run(&fixture, "echo reused > a; git commit -qam run", host).assert_code(0);
        assert_eq!(
            fixture.setup("git fsck --no-dangling 2>&1; git show HEAD:a; getfattr -Rd -m overlay ."),
            "reused\n"
        );
    }
}

#[test]
fn a_gc_hides_no_change_to_the_branch() {
    let unlogged = "git commit-tree -m host HEAD^{tree} > .git/refs/heads/b";
    for (given, host) in [
        ("", "git update-ref refs/heads/b $(git commit-tree -m host HEAD^{tree})"),
        ("git gc -q", "git update-ref refs/heads/b $(git commit-tree -m host HEAD^{tree})"),
        ("", "git branch -D b"),
        ("", unlogged),
    ] {
        let fixture = repository("");
        fixture.setup(&format!("git branch b; {given}"));
        let line = "git update-ref refs/heads/b $(git commit-tree -m run HEAD^{tree})";
        meanwhile(&fixture, line, &format!("{host}; git gc -q")).assert_code(123);
        assert!(!fixture.setup("git log --all --format=%s").contains("run"), "{host}");
        assert_eq!(fixture.setup("find .git -name '*.lock'"), "");
    }
}

#[test]
fn a_host_process_inside_a_renamed_directory_moves_with_it() {
    for (line, new) in [
        ("mv d e; echo run >> e/sub/f; rm e/f; touch e/new; chmod 750 e", "e"),
        ("mkdir new; mv d new/e; mv new/e/f new/e/sub/g", "new/e"),
        ("mv d e; mkdir d; touch d/f", "e"),
        ("mv other gone; mv d other; touch other/sub/new", "other"),
        ("test-helper exchange d other", "other"),
        ("test-helper exchange other d", "other"),
    ] {
        for disk in Disk::BOTH {
            disk.same_as_native_and_undone(GIVEN, line);
            let fixture = disk.with(GIVEN);
            let inodes = |top: &str| fixture.setup(&format!("stat -c %i {top} {top}/sub"));
            let before = inodes("d");
            fixture.sh(line).assert_applied();
            assert_eq!(inodes(new), before, "{line}");
            fixture.cli(["undo"]).assert_code(0);
            assert_eq!(inodes("d"), before, "{line}");
        }
    }
    let fixture = Disk::Home.with(GIVEN);
    fixture.setup("cd d; (cd ..; previewexec -c 'mv d e; echo run >> e/f'); echo host > later");
    assert_eq!(fixture.setup("cat e/f e/later"), "old\nrun\nhost\n");
}

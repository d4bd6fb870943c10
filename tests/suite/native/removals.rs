//! `rm -r` of a tree that is large enough to leave the view in one step.

use super::*;

const TREE: &str = "mkdir -p to/d/{1..8}/sub; tee to/d/{1..8}/{,sub/}{1..12} kept <<< old >/dev/null
    ln kept to/d/1/twin; ln -s ../../kept to/d/link; mkfifo to/d/2/pipe; chmod 444 to/d/3/1; chmod 750 to/d";
/// `rm` names the entries in the order of the disk.
const SORTED: &str = "2>&1 | sort; find . -printf '%p %y %m\n' | sort";

#[test]
fn the_entries_are_not_removed_one_by_one() {
    let fixture = prepared(Fixture::new(), "mkdir -p d/{1..20}; touch d/{1..20}/{1..50}");
    let waits =
        "from resource import *; import os; os.system('rm -r d'); print(getrusage(RUSAGE_CHILDREN).ru_nvcsw)";
    let run = fixture.wrapped(["python3", "-c", waits]).run();
    assert!(run.assert_applied().stdout.trim().parse::<u32>().unwrap() < 300, "{run}");
    assert!(!fixture.exists("d"));
}

#[test]
fn the_effects_are_those_of_each_entry() {
    let fixture = prepared(Fixture::new(), TREE);
    let effects = |line| {
        let run = fixture.dry(line);
        let listed = [run.writes(), run.effects_of("read")].concat().into_iter().map(ToString::to_string);
        listed.filter(|effect| effect.contains("/to/d")).collect::<std::collections::BTreeSet<_>>()
    };
    let at_once = effects("rm -rf to/d");
    assert_eq!(at_once, effects("rm -rfv to/d"));
    assert_eq!(at_once.len(), (8 * 26 + 4) + 17);
}

#[test]
fn what_follows_sees_the_tree_gone() {
    for line in [
        "rm -rf to/d",
        "cd to; rm -r d/",
        "rm -rf to/d; mkdir -p to/d/1/sub; echo old > to/d/1/1; echo new > to/d/1/sub/1; ln kept to/d/1/twin",
        "cp -a to copy; touch copy/new; rm -rf to; mv copy to",
        "echo new > to/d/4/new; mv to/d/5/1 saved; rm -rf to",
        "exec 3< to/d/1/sub/1; rm -rf to; cat <&3",
        "top=$PWD; cd to/d/1; rm -rf \"$top/to\"; cd \"$top\"",
    ] {
        Disk::Home.same_as_native_and_undone(TREE, &format!("set -e; {line}; ls -AR"));
    }
}

#[test]
fn what_rm_would_leave_is_left() {
    for (given, line) in [
        ("true", "rm -rf to/d/. to/d/1/.."),
        ("true", "rm -fd to/d"),
        ("true", "rm -ri to/d <<< y"),
        ("true", "test-helper unable-to-unlink rm -rf to/d"),
        ("true", "prlimit --nofile=4 rm -rf to"),
        ("chmod 555 to/d/4/sub", "rm -rf to"),
        ("chmod 555 to", "rm -rf to/d"),
        ("ln -s to/d way", "rm -rf way/"),
    ] {
        let (control, fixture) = (Disk::Home.with(TREE), Disk::Home.with(TREE));
        control.setup(given);
        fixture.setup(given);
        let line = format!("{{ {line}; }} {SORTED}");
        let (native, run) = (control.native(&line), fixture.sh(&line));
        run.assert_applied().assert_stdout(&native.stdout);
        fixture.tree(".").assert_same(&control.tree("."));
    }
}

#[test]
fn a_directory_that_rm_opens_for_another_reason_stays() {
    // The C library lists this one to convert a message.
    let given = "mkdir -p lib/gconv-modules.d; touch lib/gconv-modules.d/{1..99}";
    let line = "LC_ALL=C.UTF-8 GCONV_PATH=$PWD/lib rm -r missing lib/gconv-modules.d/1; ls lib/* | wc -l";
    same_as_native(given, line).1.assert_stdout("98\n");
}

#[test]
fn a_filter_on_rm_is_heeded() {
    let fixture = prepared(Fixture::new(), TREE);
    let before = fixture.tree("to");
    let script = format!(
        "import ctypes, os, struct
program = ctypes.create_string_buffer(struct.pack('HBBI' * 4, 32,0,0,0, 21,0,1,{}, 6,0,0,0x50001, 6,0,0,0x7fff0000))
assert ctypes.CDLL(None).prctl({}, 2, struct.pack('HP', 4, ctypes.addressof(program))) == 0
os.execvp('rm', ['rm', '-rf', 'to'])",
        libc::SYS_unlinkat,
        libc::PR_SET_SECCOMP
    );
    fixture.wrapped(["python3", "-c", &script]).run().assert_stderr_has("Operation not permitted");
    fixture.tree("to").assert_same(&before);
}

#[test]
fn rm_succeeds_from_a_directory_that_was_entered_before_it_was_staged() {
    let fixture = prepared(Fixture::new(), TREE);
    let outside = Fixture::beneath("/tmp");
    outside.setup(&format!("{TREE}; chmod 555 ."));
    let run = fixture.dry(&format!("cd {:?}; rm -r to/d; echo $?", outside.path(".")));
    outside.setup("chmod 755 .");
    run.assert_stdout("0\n");
    assert_eq!(run.writes().len(), 8 * 26 + 4, "{run}");
}

#[test]
fn several_may_remove_one_tree() {
    same_as_native(TREE, "rm -rf to/d/{1..8} & rm -rf to/d & rm -rf to/d; wait; ls -A to");
}

#[test]
fn the_limit_on_effects_holds() {
    let fixture = prepared(Fixture::new(), TREE);
    let before = fixture.tree("to");
    fixture.policy("[limits]\neffects = 150\n");
    fixture.sh("rm -rf to").assert_stderr_has("effects");
    fixture.tree("to").assert_same(&before);
}

#[test]
fn a_terminal_is_asked_about_a_write_protected_file() {
    let fixture = prepared(Fixture::new(), TREE);
    let mut running = fixture.shell("rm -r to/d; echo done").spawn_on_terminal();
    if !is_root() {
        running.expect("write-protected");
        running.send("n\n");
    }
    running.finish().assert_applied();
    assert_eq!(fixture.exists("to/d/3/1"), !is_root());
}

#[test]
fn an_immutable_file_stays() {
    let fixture = prepared(Fixture::new(), TREE);
    // Only root can mark one, and only on some file systems.
    let is_marked = fixture.native("chattr +i to/d/6/sub/6").code == 0;
    let run = fixture.sh("rm -rf to");
    let is_there = fixture.exists("to/d/6/sub/6");
    fixture.native("chattr -i to/d/6/sub/6");
    assert_eq!((is_there, run.stderr.contains("Operation not permitted")), (is_marked, is_marked), "{run}");
}

#[test]
fn a_hidden_file_stays() {
    let fixture = prepared(Fixture::new(), TREE);
    fixture.policy("[deny]\nread = [\"**/7/7\"]\n");
    fixture.sh("rm -rf to").assert_escalated();
    fixture.policy(&format!("[deny]\nread = [{:?}]\n", fixture.path("to/d/7")));
    fixture.sh("rm -rf to").assert_stderr_has("cannot remove");
    assert_eq!(fixture.read("to/d/7/7"), "old\n");
}

#[test]
fn a_watcher_hears_of_each_deletion() {
    let script = "import ctypes, os; c = ctypes.CDLL(None); watch = c.inotify_init1(os.O_NONBLOCK)
c.inotify_add_watch(watch, b'to/d/1/sub', 0x200); os.system('rm -rf to'); print(len(os.read(watch, 9999)) // 32)";
    same_as_native(TREE, &format!("python3 -c \"{script}\"")).1.assert_stdout("12\n");
}

#[test]
fn a_change_by_the_host_is_a_conflict_and_a_new_link_is_none() {
    for (host, conflict) in [("echo host >> to/d/8/sub/8", Some("to/d/8/sub/8")), ("ln kept third", None)] {
        let fixture = Disk::Home.with(TREE);
        let mut running = fixture.shell("rm -rf to; echo ready; read -r").spawn();
        running.expect("ready");
        fixture.setup(host);
        running.send("\n");
        let run = running.finish();
        conflict.map_or_else(|| run.assert_applied(), |path| run.assert_conflict(path));
        assert_eq!(fixture.exists("to"), conflict.is_some());
    }
}

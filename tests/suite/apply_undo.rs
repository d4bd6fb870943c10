//! `undo`: whose runs, which one, when it refuses, and how long it can.

use crate::support::*;

/// Has the next call sweep, and makes that call.
pub fn sweep(fixture: &Fixture) -> Run {
    fixture.setup("rm -f ~/.local/state/previewexec/journal/swept");
    fixture.sh("touch ~/proj/.sweep; rm ~/proj/.sweep")
}

/// Waits until no file of the state directory holds this text. Each call's sandbox empties the trash.
#[track_caller]
pub fn wait_until_forgotten(fixture: &Fixture, text: &str) {
    wait_until("the store to be swept", || {
        sweep(fixture);
        fixture.native(&format!("grep -rqs {text} ~/.local/state/previewexec/stages")).code != 0
    });
}

#[test]
fn repeated_undos_walk_back_and_an_undo_can_be_undone() {
    for disk in Disk::BOTH {
        let fixture = disk.with("mkdir -p d/sub; echo old > d/sub/f");
        let mut trees = Vec::new();
        for line in [
            "mkdir new; echo 1 > new/f",
            "echo 2 >> new/f",
            "mv new d/sub",
            "chmod 700 d/sub/new/f",
            "rm -rf d",
        ] {
            trees.push(fixture.dated_tree("."));
            fixture.sh(line).assert_applied();
            fixture.sh("touch t; rm t; cat /dev/null").assert_applied();
        }
        let mut said = String::new();
        for tree in trees.iter().rev() {
            said = fixture.cli(["undo"]).assert_code(0).stdout.clone();
            fixture.dated_tree("d").assert_same(&subtree(tree, "d"));
        }
        fixture.cli(["undo"]).assert_code(125).assert_stderr_has("no run to undo");
        assert!(!fixture.exists("new"));
        fixture.cli(["undo", said.split_whitespace().last().unwrap()]).assert_code(0);
        assert_eq!(fixture.read("new/f"), "1\n");
    }
}

fn subtree(tree: &Tree, top: &str) -> Tree {
    let beneath = tree
        .0
        .iter()
        .filter_map(|(path, entry)| Some((path.strip_prefix(top).ok()?.to_owned(), entry.clone())));
    Tree(beneath.collect())
}

#[test]
fn a_later_change_stops_all_of_it() {
    for (line, later, path) in [
        ("echo run >> f", "echo later >> f", "f"),
        ("echo run >> f", "rm f", "f"),
        ("echo run >> f", "setfattr -n user.a -v 1 f", "f"),
        ("mkdir new; touch new/f", "setfacl -m u:1234:r new/f", "new/f"),
        ("mkdir -p new/in; setfattr -n user.a -v 1 new/in", "setfattr -x user.a new/in", "new/in"),
        ("mv d e", "setfattr -n user.a -v 1 e/f", "e/f"),
        ("rm f", "echo later > f", "f"),
        ("mkdir -p new/in", "touch new/in/later", "new/in/later"),
        ("mkdir new; echo run > new/f", "cp -p f new/f", "new/f"),
        ("chmod 600 f", "chmod 640 f", "f"),
        ("rm d/f", r#"rmdir d; ln -s "$OUT" d"#, "d"),
    ] {
        let fixture = Disk::Home.with("mkdir d; echo old | tee f d/f");
        fixture.sh(&format!("touch innocent; {line}")).assert_applied();
        fixture.setup(later);
        let before = fixture.tree(".");
        fixture.cli(["undo"]).assert_conflict(path);
        fixture.tree(".").assert_same(&before);
        assert_eq!(fixture.setup(r#"ls -A "$OUT""#), "");
    }
}

#[test]
fn what_is_already_as_it_was_stops_nothing() {
    let fixture = Disk::Home.with("echo old | tee f g");
    fixture.sh("echo run | tee f g new").assert_applied();
    fixture.setup("echo old > f; rm new; touch unrelated");
    fixture.cli(["undo"]).assert_code(0);
    assert_eq!(fixture.setup("ls; cat f g"), "f\ng\nunrelated\nold\nold\n");
}

#[test]
fn a_commit_is_undone_although_git_has_refreshed_its_index() {
    let fixture = Disk::Home.with("git init -q; echo old > f; git add f; git commit -qm first");
    fixture.setup("git status");
    fixture.sh("echo new >> f; git commit -qam second").assert_applied();
    fixture.setup("cp .git/index ../index; git status; ! cmp -s .git/index ../index");
    fixture.sh("git update-index --force-write-index").assert_applied();
    fixture.cli(["undo"]).assert_code(0);
    assert_eq!(
        fixture.setup("git status --short; git log --format=%s; git fsck --no-dangling 2>&1"),
        "first\n"
    );
}

#[test]
fn objects_that_later_work_rests_on_outlast_an_undo() {
    for (line, later) in [
        ("echo new >> f; git commit -qam second", "git branch kept"),
        ("echo new >> f; git commit -qam second; git repack -qd", "git branch kept"),
        ("echo new >> f; git add f", "cd ../linked; echo new >> f; git commit -qam second; git branch kept"),
    ] {
        let fixture = Disk::Home.with(
            "git init -q; echo old > f; git add f; git commit -qm first; git worktree add -q ../linked",
        );
        fixture.sh(line).assert_applied();
        fixture.setup(later);
        fixture.cli(["undo"]).assert_code(0);
        let shown = "git status --short; git log --format=%s; git show kept:f; git fsck --no-dangling 2>&1";
        assert_eq!(fixture.setup(shown), "first\nold\nnew\n", "{line}");
    }
}

#[test]
fn they_do_not_stop_the_undo_of_the_run_that_made_the_repository() {
    let fixture = Disk::Home.with("echo old > f");
    let before = fixture.tree(".");
    let first = fixture.sh("git init -q; git add f; git commit -qm first");
    fixture.sh("echo new >> f; git commit -qam second").assert_applied();
    fixture.cli(["undo", first.assert_applied().id()]).assert_code(123);
    for _ in 0..2 {
        fixture.cli(["undo"]).assert_code(0);
    }
    fixture.tree(".").assert_same(&before);
}

#[test]
fn an_agent_undoes_only_its_own_runs() {
    let fixture = Fixture::new();
    fixture.policy("[agents.other]\nmode = 'autonomous'");
    let issue = || {
        fixture.cli(["lease", "issue", "other", "--write", "**", "--by", "tester"]).stdout.trim().to_owned()
    };
    let (first, second) = (issue(), issue());
    let callers = [
        ["--agent", "main"],
        ["--agent", "other"],
        ["--by", "tester"],
        ["--lease", &first],
        ["--lease", &second],
    ];
    let runs: Vec<_> =
        (0..5).map(|n| fixture.shell(&format!("touch f{n}")).flags(callers[n]).run()).collect();
    for (caller, run) in [(0, 1), (1, 0), (0, 2), (1, 3), (3, 1), (3, 4)] {
        let undo = fixture.previewexec(["undo", runs[run].assert_applied().id()]).args(callers[caller]).run();
        undo.assert_code(121).assert_stderr_has("only its own");
    }
    for caller in [0, 3] {
        fixture.previewexec(["undo"]).args(callers[caller]).run().assert_code(0);
    }
    fixture.cli(["undo", &runs[1].id()[..8], "--by", "tester"]).assert_code(0);
    assert_eq!(fixture.setup("ls"), "f2\nf4\n");
}

#[test]
fn what_the_policy_has_since_denied_only_a_person_undoes() {
    for (line, denied) in
        [("touch f", "f"), ("mkdir -p new/in; touch new/in/f", "new/in/f"), ("rm -r d", "d/in/f")]
    {
        let fixture = Disk::Home.with("mkdir -p d/in; touch d/in/f");
        let was_there = fixture.exists(denied);
        fixture.sh(line).assert_applied();
        fixture.policy(&format!("[deny]\nwrite = ['{denied}']"));
        fixture.cli(["undo"]).assert_code(121).assert_stderr_has(&format!("now denies changes to {denied}"));
        fixture.cli(["undo", "--by", "tester"]).assert_code(0);
        assert_eq!(fixture.exists(denied), was_there);
    }
}

#[test]
fn it_works_inside_a_sandbox_and_leaves_a_receipt() {
    let fixture = Fixture::new();
    let run = fixture.sh("touch f");
    fixture.sh("previewexec undo").assert_applied().assert_stdout_has(run.id());
    assert!(!fixture.exists("f"));
    fixture.cli(["log"]).assert_stdout_has(&format!("undo {}", run.id()));
    for id in [run.id(), "", "../journal", "\u{1b}[2J"] {
        let again = fixture.cli(["undo", id]);
        assert!(!again.assert_code(125).assert_stderr_has("can be undone").stderr.contains('\u{1b}'));
    }
}

#[test]
fn without_an_id_it_stays_in_its_workspace() {
    let fixture = Fixture::new();
    fixture.sh("touch f").assert_applied();
    fixture.setup("mkdir ~/second");
    fixture.shell("touch g").cwd("~/second").run().assert_applied();
    fixture.cli(["undo"]).assert_code(0);
    assert_eq!([fixture.exists("f"), fixture.exists("~/second/g")], [false, true]);
}

#[test]
fn the_oldest_runs_make_room_but_the_latest_stays_whatever_its_size() {
    let fixture = Disk::Home.with("yes earlier | head -c 200K > a; yes latest | head -c 200K > b");
    fixture.policy("[limits]\nundo_size = '100KB'");
    let earlier = fixture.sh("rm a");
    fixture.sh("rm b").assert_applied();
    wait_until_forgotten(&fixture, "earlier");
    fixture.cli(["undo", earlier.id()]).assert_code(125).assert_stderr_has("limits");
    fixture.cli(["undo"]).assert_code(0);
    assert!(fixture.read("b").starts_with("latest"));
}

#[test]
fn old_runs_expire() {
    let fixture = Disk::Home.with("echo precious > f");
    fixture.sh("rm f").assert_applied();
    sweep(&fixture);
    fixture.setup("grep -rqs precious ~/.local/state/previewexec/stages");
    fixture.policy("[limits]\nundo_age = '1s'");
    wait_until_forgotten(&fixture, "precious");
}

#[test]
fn the_stage_of_a_killed_call_is_removed_and_that_of_a_live_one_is_not() {
    let fixture = Fixture::new();
    let [killed, mut live] = ["killed", "alive"]
        .map(|word| fixture.shell(&format!("echo {word} > f; echo ready; read -r")).spawn());
    [&killed, &live].iter().for_each(|call| call.expect("ready"));
    killed.signal(rustix::process::Signal::KILL);
    killed.finish();
    wait_until_forgotten(&fixture, "killed");
    live.send("\n");
    live.finish().assert_applied();
    assert_eq!(fixture.read("f"), "alive\n");
}

//! Renames that an overlay refuses by itself. `test-helper rename` is one `rename` call, where `mv` would copy.

use super::*;

const TREE: &str = "mkdir -p d/sub; echo a > d/f; echo b > d/sub/g; ln -s f d/l; mkfifo d/p; chmod 750 d/sub";

#[track_caller]
fn assert_one_rename(fixture: &Fixture, run: &Run, from: &str, to: &str) {
    assert_eq!(run.effect("rename", fixture.path(to))["from"], fixture.path(from).to_str().unwrap());
    assert_eq!(run.writes().len(), 1, "{run}");
}

#[test]
fn an_existing_directory_is_one_rename() {
    let (fixture, run) = same_as_native(TREE, r#"python3 -c 'import os; os.rename("d", "e")'; ls -R e"#);
    assert_one_rename(&fixture, &run, "d", "e");
}

#[test]
fn an_existing_file_is_one_rename() {
    let (fixture, run) = same_as_native(TREE, "mv d/f g");
    assert_one_rename(&fixture, &run, "d/f", "g");
}

#[test]
fn git_moves_a_directory() {
    let given = "git init -q; mkdir d; echo a > d/f; git add d; git commit -qm one";
    let (fixture, run) = same_as_native(given, "git mv d e && git status --short");
    run.effect("rename", fixture.path("e"));
    assert_eq!(fixture.setup("git status --short"), "R  d/f -> e/f\n");
}

#[test]
fn git_moves_a_worktree() {
    let fixture =
        prepared(Fixture::new(), "git init -q; git commit -qm one --allow-empty; git worktree add -q a");
    fixture.sh("git worktree move a b").assert_applied();
    assert_eq!(fixture.setup("git -C b log --format=%s"), "one\n");
}

#[test]
fn a_directory_moves_twice_and_back() {
    let (_, run) = same_as_native(TREE, "set -e; for p in 'd e' 'e f' 'f d'; do test-helper rename $p; done");
    assert!(run.effects_of("delete").is_empty(), "{run}");
}

#[test]
fn a_directory_moves_after_edits_and_is_made_again() {
    same_as_native(TREE, "echo c >> d/f; rm d/sub/g; test-helper rename d e && mkdir d && ls -R");
}

#[test]
fn a_directory_replaces_an_empty_one_but_not_a_full_one() {
    let given = format!("{TREE}; mkdir empty full; touch full/f");
    same_as_native(
        &given,
        "test-helper rename d full; test-helper rename d d/sub/x; test-helper rename d empty",
    );
}

#[test]
fn two_directories_are_exchanged() {
    same_as_native(&format!("{TREE}; mkdir e; echo e > e/f"), "test-helper exchange d e && cat d/f e/f");
}

#[test]
fn a_moved_directory_keeps_its_times_attributes_and_links() {
    let given =
        format!("{TREE}; ln d/f d/sub/twin; setfattr -n user.a -v 1 d d/f; touch -d 2001-01-01 d/sub d/f d");
    same_as_native(&given, "test-helper rename d e && stat -c '%n %Y %h' e/f e/sub/twin && stat -c %Y e/sub");
}

#[test]
fn a_directory_with_read_only_parts_moves() {
    same_as_native(&format!("{TREE}; chmod 555 d/sub; chmod 444 d/f"), "test-helper rename d e && ls -R e");
}

#[test]
fn a_working_directory_that_is_lost_to_a_rename_is_named() {
    let fixture = prepared(Fixture::new(), TREE);
    let run = fixture.sh(r#"top=$PWD; cd d/sub; test-helper rename "$top/d" "$top/e" && cat g"#);
    distortion(&run, "renamed-working-directory");
    run.assert_stderr_has("lost its working directory");
    assert_eq!(fixture.read("e/sub/g"), "b\n");
    distortion(&fixture.sh("cd e; (cd ..; mv e f); true"), "renamed-working-directory");
    distortion(&fixture.sh("exec 3< f/sub; mv f g"), "renamed-working-directory");
    assert!(fixture.sh("exec 3< g/f; mv g h").assert_applied().causes().is_empty());
}

#[test]
fn a_file_open_for_writing_follows_its_directory() {
    same_as_native(TREE, "exec 3>> d/f; test-helper rename d e && echo later >&3; cat e/f");
}

#[test]
fn temporary_entries_move_into_place() {
    // Natively, rename works only within one file system.
    let shared = Fixture::new().setup(
        r#"for p in /tmp /var/tmp; do [ "$(stat -c %m $p)" != "$(stat -c %m .)" ] || echo -n "$p "; done"#,
    );
    let line = format!(
        r#"set -e; n=0; for place in "$TMPDIR" {shared}; do
            f=$(mktemp -p "$place"); d=$(mktemp -dp "$place"); echo f > "$f"; echo g > "$d/g"; n=$((n + 1))
            test-helper rename "$f" file$n; test-helper rename "$d" dir$n; test ! -e "$f" -a ! -e "$d"
        done"#
    );
    same_as_native("echo old > file1", &line);
}

#[test]
fn a_deleted_directory_does_not_come_back() {
    same_as_native(&format!("{TREE}; mkdir e; touch e/f"), "mv d d2; rm -r e; mkdir e; ls d2 e");
}

/// It is large enough to be copied past the overlay, and examined by several threads.
#[test]
fn a_large_directory_moves_like_a_small_one() {
    let given = format!(
        "{TREE}; mkdir -p to d/{{1..40}}; tee d/{{1..40}}/{{1..15}} <<< x; ln d/f d/1/twin; setfattr -n user.a -v 1 d/2 d/2/1
        setfacl -dm u:$(id -u):r to; chmod 555 d/3; chmod 4711 d/4/1; truncate -s 1M d/5/1"
    );
    let shown =
        "ls -A . to; find to/e -mindepth 1 -printf '%p %y %m %n %T@\n' | sort; getfattr -d to/e/2{,/1}";
    for (before, after) in [
        ("true", "true"),
        ("exec 3< d/f", "cat <&3"),
        ("exec 3< .; ls", "mkdir d; ls d; echo y >> to/e/7/7; rm -r to/e/8; mv to/e/9 nine"),
        ("echo y >> d/7/7; touch -d @5 d/7/7", "true"),
    ] {
        let line = format!("set -e; {before}; test-helper rename d to/e; {shown}; {after}");
        Disk::Home.same_as_native_and_undone(&given, &line);
    }
    let fixture = Disk::Home.with(&given);
    assert_one_rename(&fixture, &fixture.sh("mv d e"), "d", "e");
    fixture.setup("chmod 600 e/40/15");
    fixture.cli(["undo"]).assert_conflict("e/40/15");
}

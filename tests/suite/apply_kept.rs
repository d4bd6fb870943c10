//! A stage that waits: what it shows, what an approval lands, and when it expires.

use crate::apply_undo::{sweep, wait_until_forgotten};
use crate::support::*;

pub fn approve(fixture: &Fixture, run: &Run, options: &[&str]) -> Run {
    fixture.previewexec(["approve", run.request_id(), "--by", "tester"]).args(options).run()
}

fn diff(fixture: &Fixture, line: &str) -> Run {
    let run = fixture.sh(&format!("touch .envrc; {line}"));
    fixture.cli(["show", run.request_id(), "--diff"])
}

#[test]
fn an_approval_is_bound_to_the_staged_content() {
    for tamper in [
        "touch -r f ../t; echo bad > f; touch -r ../t f",
        "chmod +x f",
        "touch -r . ../t; touch more; touch -r ../t .",
        "rm f",
    ] {
        let fixture = Fixture::new();
        let run = fixture.sh("touch .envrc; mkdir new; echo yes > new/f");
        fixture.setup(&format!("cd $(find ~/.local/state/previewexec/stages -name new); {tamper}"));
        approve(&fixture, &run, &[]).assert_code(125).assert_stderr_has("no longer what was checked");
        assert_eq!(fixture.setup("ls -A"), "");
    }
}

#[test]
fn exclusions_reach_into_new_removed_and_renamed_trees() {
    let given = "mkdir -p gone/sub moved; touch gone/f gone/sub/{f,no} moved/{f,no} a";
    let line = "touch .envrc; mkdir -p new/sub; touch new/f new/sub/no; rm -r gone; mv moved there; mv a no";
    for disk in Disk::BOTH {
        let fixture = disk.with(given);
        let before = fixture.tree(".");
        approve(&fixture, &fixture.sh(line), &["--exclude", "**/no"]).assert_code(0);
        let files = fixture.setup("find . -type f | LC_ALL=C sort | xargs");
        assert_eq!(files, "./.envrc ./a ./gone/sub/no ./moved/no ./new/f ./there/f\n");
        fixture.cli(["undo"]).assert_code(0);
        fixture.tree(".").assert_same(&before);
    }
}

#[test]
fn a_directory_that_keeps_an_excluded_entry_is_not_replaced_and_its_replacement_stays_put() {
    for (line, excluded) in [
        ("rm -r b; mv a b", "b/h"),
        ("mv b b.old; mv a b", "b.old/h"),
        ("mv a t; mv b a; mv t b; echo x >> b/f", "a/h"),
        ("rm -r b; mv a/f b", "b/h"),
    ] {
        let fixture = Disk::Home.with("mkdir -p a/s b; touch a/f a/g a/s/f b/h");
        approve(&fixture, &fixture.sh(&format!("{line}; touch .envrc")), &["--exclude", excluded])
            .assert_code(0);
        let files = fixture.setup("find . -type f | LC_ALL=C sort | xargs");
        assert_eq!(files, "./.envrc ./a/f ./a/g ./a/s/f ./b/h\n", "{line}");
    }
}

#[test]
fn a_file_that_is_renamed_and_then_saved_anew_is_not_lost_to_an_exclusion() {
    for (line, new) in [
        ("mv d/a b; sed -i s/old/new/ b", "b"),
        ("mv d/a b; sed -i s/old/x/ b; sed -i s/x/new/ b; mv b c", "c"),
        ("mv d/a b; t=$(mktemp); echo new > $t; mv $t b", "b"),
        ("mv d e; mv e/a e/b; sed -i s/old/new/ e/b; mv e f", "f/b"),
    ] {
        Disk::Home.same_as_native_and_undone("mkdir d; echo old > d/a", line);
        let fixture = Disk::Home.with("mkdir d; echo old > d/a");
        approve(&fixture, &fixture.sh(&format!("{line}; touch .envrc")), &["--exclude", new]).assert_code(0);
        assert_eq!(fixture.setup("grep -r . ."), "./d/a:old\n", "{line}");
    }
}

#[test]
fn bytecode_that_is_dropped_holds_no_rename_back() {
    let fixture =
        Disk::Home.with(r#"(cd "$OUT"; mkdir -p {a,b}/__pycache__; touch a/f b/h {a,b}/__pycache__/m.pyc)"#);
    let run = fixture.sh(r#"cd "$OUT"; rm -r b; mv a b; echo new > b/__pycache__/m.pyc"#);
    approve(&fixture, &run, &[]).assert_code(0);
    assert_eq!(fixture.setup(r#"cd "$OUT"; find a b -type f || true"#), "b/f\n");
}

#[test]
fn a_diff_shows_each_kind_of_change() {
    let fixture = Disk::Home
        .with("seq 20 > edited; echo bye > gone; touch mode; mkdir d; echo x | tee d/same d/edited");
    let line = r"sed -i s/^10$/ten/ edited; rm gone; chmod 755 mode; mv d e; echo y >> e/edited; ln -s edited l
        printf 'a\e[2Jb' > new; head -c 100 /dev/zero > binary";
    let shown = diff(&fixture, line);
    for expected in [
        "@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n",
        "-bye\n",
        "mode 644 -> 755",
        "--- d\n+++ e\n",
        "--- d/edited\n+++ e/edited\n@@ -1 +1,2 @@\n x\n+y\n",
        "+-> edited\n",
        "+a\\x1b[2Jb\n\\ No newline",
        "binary, 0 -> 100 bytes",
    ] {
        shown.assert_stdout_has(expected);
    }
    assert!(!shown.stdout.contains("+++ e/same"), "{shown}");
}

#[test]
fn a_diff_of_a_huge_file_is_bounded_and_says_what_it_leaves_out() {
    let fixture = Disk::Home.with("seq 1000000 > log");
    let shown = diff(&fixture, "echo appended >> log; seq 20000 > many; truncate -s 1G sparse");
    shown.assert_stdout_has("\n+appended\n").assert_stdout_has("NOT SHOWN: 10001 more lines");
    assert!(shown.assert_stdout_has("binary, 0 -> 1073741824 bytes").stdout.len() < 200_000);
}

#[test]
fn a_diff_does_not_reveal_a_file_that_may_not_be_read() {
    let fixture = Disk::Home.with("echo hunter2 > secret");
    let run = fixture.sh("touch .envrc; echo x >> secret");
    fixture.policy("[deny]\nread = ['secret']");
    let shown = fixture.cli(["show", run.request_id(), "--diff"]);
    assert!(!shown.assert_stdout_has("hidden").stdout.contains("hunter2"), "{shown}");
}

#[test]
fn a_pending_request_is_never_dropped_silently() {
    let fixture = Fixture::new();
    fixture.policy("[limits]\nkept_size = '100KB'");
    let [first, second] =
        ["earlier", "latest"].map(|word| fixture.sh(&format!("yes {word} | head -c 200K > .envrc")));
    sweep(&fixture).assert_stderr_has(first.request_id()).assert_stderr_has("kept_size");
    wait_until_forgotten(&fixture, "earlier");
    let refused = approve(&fixture, &first, &[]);
    assert_ne!(refused.assert_stderr_has("kept_size").code, 0);
    approve(&fixture, &second, &[]).assert_code(0);

    fixture.policy("[limits]\nkept_age = '1s'");
    let third = fixture.sh("echo third > .envrc");
    wait_until_forgotten(&fixture, "third");
    approve(&fixture, &third, &[]).assert_stderr_has("kept_age");
}

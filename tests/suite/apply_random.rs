//! Random sequences of file operations give the same results and trees as natively, and can be undone.
//!
//! `PREVIEWEXEC_TEST_SEQUENCES` sets how many are run on each file system, and `PREVIEWEXEC_TEST_SEED` which.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::apply_kept::approve;
use crate::support::*;

/// Few names, so that operations meet. Each starts as a directory, a file or nothing.
const START: &str = "mkdir -p a/a a/b b/a; echo 0 | tee c a/c a/a/a a/a/c b/b b/a/b";
const MAKING: &[&str] = &["write", "mkdir", "symlink", "fifo", "chmod", "setattr", "rmtree"];
/// The setting-up makes no hard link, since a write to a linked file splits it by design.
const ALL: &[&str] = &[
    "write",
    "write",
    "append",
    "poke",
    "open",
    "save",
    "truncate",
    "mkdir",
    "mkdir",
    "fifo",
    "symlink",
    "link",
    "link",
    "rename",
    "rename",
    "rename",
    "rename",
    "exchange",
    "unlink",
    "rmdir",
    "rmtree",
    "chmod",
    "utime",
    "setattr",
    "removeattr",
    "read",
    "list",
];

fn operations(names: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    let name = || select(&["a", "b", "c", "d"][..]);
    // Most paths are picked from the tree as it then is, so that most operations succeed.
    let path = || {
        prop_oneof![
            1 => vec(name(), 1..4).prop_map(|names| names.join("/")),
            3 => (0..30).prop_map(|index| format!("@{index}")),
            2 => (0..30, name()).prop_map(|(index, name)| format!("@{index}/{name}")),
        ]
    };
    let one = (select(names), path(), path(), 0..4)
        .prop_map(|(name, path, other, n)| format!("{name}:{path}:{other}:{n}"));
    vec(one, 0..most).prop_map(|all| all.join(" "))
}

fn runner(stream: u64) -> TestRunner {
    TestRunner::new(Config {
        cases: repeats("PREVIEWEXEC_TEST_SEQUENCES", 12) as u32,
        rng_seed: RngSeed::Fixed(repeats("PREVIEWEXEC_TEST_SEED", 1) * 2 + stream),
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Config::default()
    })
}

fn python() -> String {
    format!("python3 -IS '{}'", repository().join("tests/suite/apply_random.py").display())
}

fn run_sequences(disk: Disk) {
    let python = python();
    let result = runner(disk as u64).run(&(operations(MAKING, 8), operations(ALL, 50)), |(given, line)| {
        disk.same_as_native_and_undone(&format!("{START}; {python} {given}"), &format!("{python} {line}"));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn no_exclusion_loses_what_the_whole_run_would_keep() {
    const MOVING: &[&str] = &["rename", "rename", "rename", "exchange", "mkdir", "rmtree", "write", "link"];
    let given = format!("{START}; for f in $(find . -type f); do echo first:$f > $f; done");
    let contents = |fixture: &Fixture| fixture.setup("grep -rh ^first: . || true");
    let result = runner(0).run(&(operations(MOVING, 16), vec(0..100_usize, 1..3)), |(line, picks)| {
        let line = format!("{} {line}", python());
        let (control, fixture) = (Disk::Home.with(&given), Disk::Home.with(&given));
        control.native(&line).assert_code(0);
        let paths =
            [&control, &fixture].map(|side| side.setup("find . -mindepth 1 -printf '%P\n' | sort")).concat();
        let paths: Vec<_> = paths.lines().collect();
        let options: Vec<_> =
            picks.iter().flat_map(|pick| ["--exclude", paths[pick % paths.len()]]).collect();
        approve(&fixture, &fixture.sh(&format!("{line}; touch .envrc")), &options).assert_code(0);
        let left = contents(&fixture);
        for content in contents(&control).lines() {
            assert!(left.lines().any(|found| found == content), "{content} is lost with {options:?}");
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn where_entries_are_renamed_into_place() {
    run_sequences(Disk::Home);
}

#[test]
fn where_entries_are_copied() {
    run_sequences(Disk::Tmpfs);
}

//! Random sequences of file operations give the same results and trees as natively, and can be undone.
//!
//! `PREVIEWEXEC_TEST_SEQUENCES` sets how many are run on each file system, and `PREVIEWEXEC_TEST_SEED` which.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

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

fn run_sequences(disk: Disk) {
    let config = Config {
        cases: repeats("PREVIEWEXEC_TEST_SEQUENCES", 12) as u32,
        rng_seed: RngSeed::Fixed(repeats("PREVIEWEXEC_TEST_SEED", 1) * 2 + disk as u64),
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Config::default()
    };
    let python = format!("python3 -IS '{}'", repository().join("tests/suite/apply_random.py").display());
    let result =
        TestRunner::new(config).run(&(operations(MAKING, 8), operations(ALL, 50)), |(given, line)| {
            disk.same_as_native_and_undone(
                &format!("{START}; {python} {given}"),
                &format!("{python} {line}"),
            );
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

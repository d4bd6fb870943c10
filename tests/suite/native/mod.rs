//! A command within bounds behaves as it does natively, and leaves the same tree.

mod anywhere;
mod covers;
mod filesystems;
mod identity;
mod links;
mod mounts;
mod removals;
mod renames;
mod toolchains;

use crate::support::*;

/// Runs `line` natively and wrapped, each in a fixture from `make`. The output and the workspaces must
/// be equal. Returns the wrapped side.
#[track_caller]
fn compare(make: impl Fn() -> Fixture, line: &str) -> (Fixture, Run) {
    let (control, fixture) = (make(), make());
    let (native, run) = (control.native(line), fixture.sh(line));
    native.assert_code(0);
    run.assert_applied().assert_stdout(&native.stdout);
    assert_eq!(run.stderr, native.stderr, "{run}");
    // Git's index holds inode numbers and times.
    let tree = |side: &Fixture| side.tree(".").without(".git");
    tree(&fixture).assert_same(&tree(&control));
    (fixture, run)
}

/// [`compare`], in fixtures where `given` has run.
#[track_caller]
fn same_as_native(given: &str, line: &str) -> (Fixture, Run) {
    compare(|| prepared(Fixture::new(), given), line)
}

fn prepared(fixture: Fixture, given: &str) -> Fixture {
    fixture.setup(given);
    fixture
}

/// A fixture whose commands see the mounts that `script` makes.
fn mounted(script: &str) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.mount(script);
    fixture
}

#[track_caller]
fn approve(fixture: &Fixture, run: &Run) {
    fixture.cli(["approve", run.assert_escalated().request_id(), "--by", "tester"]).assert_code(0);
}

/// The detail of the distortion that mentions `word`.
#[track_caller]
fn distortion<'a>(run: &'a Run, word: &str) -> &'a str {
    let all = run.report()["distortions"].as_array().unwrap();
    let found = all.iter().find(|distortion| distortion.to_string().contains(word));
    found.unwrap_or_else(|| panic!("no distortion mentions {word:?}: {run}"))["detail"].as_str().unwrap()
}

/// What every kind of workspace is given, and what is then done to it.
const SAMPLE: &str = "mkdir -p moved/sub gone emptied; for f in moved/sub/f gone/f emptied/f edited mode; do echo old > $f; done";
const EDITS: &str = "set -e; echo new >> edited; chmod 600 mode; rm -r gone emptied; mkdir emptied; \
    test-helper rename moved there; mkdir -p made/deep; echo x > made/deep/f; ln made/deep/f twin; \
    ln -s edited link; t=$(mktemp); echo t > \"$t\"; mv \"$t\" from-tmp; find . | sort";

//! The policy: its defaults, its files, and the commands `check`, `init` and `trust`.

mod files;
mod git;
mod init;
mod places;
mod protected;
mod rules;
mod trust;

use crate::support::*;

/// `previewexec check FLAG VALUE` decides as expected, and exits to match.
#[track_caller]
fn assert_check(fixture: &Fixture, flag: &str, value: &str, expected: &str) {
    assert_answer(&fixture.cli(["check", "--json", flag, value]), expected);
}

#[track_caller]
fn assert_answer(run: &Run, expected: &str) {
    assert_eq!(run.json()["decision"], expected, "{run}");
    run.assert_code(match expected {
        "allow" => 0,
        "deny" => 121,
        _ => 122,
    });
}

/// The line escalates because of a protection, and changes nothing in the workspace.
#[track_caller]
fn assert_protected(fixture: &Fixture, line: &str) {
    let before = fixture.tree(".");
    let run = fixture.sh(line);
    run.assert_escalated();
    let is_protected = |effect: &&serde_json::Value| effect["rule"].as_str().unwrap().contains("protect");
    assert!(run.writes().iter().any(is_protected), "{run}");
    assert_eq!(run.report()["request"]["approver"], "human", "{run}");
    fixture.tree(".").assert_same(&before);
}

/// A workspace that is a repository with one commit.
fn in_repository() -> Fixture {
    let fixture = Fixture::new();
    fixture.setup("git init -qb main; echo a > a; git add a; git commit -qm a");
    fixture
}

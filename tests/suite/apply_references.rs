//! Git's packing of references neither hides a conflict nor makes one up.

use crate::apply_conflicts::Moment;
use crate::support::*;

const PACK: &str = "git pack-refs --all";
const COMMIT: &str = "echo 3 > f; git commit -qam three";
const MOMENTS: [Moment; 2] = [Moment::AfterTheCommand, Moment::BeforeTheApproval];

fn repository(given: &str) -> Fixture {
    Disk::Home.with(&format!(
        "git init -qb main; for n in 1 2; do echo $n > f; git add f; git commit -qm $n; done; {given}"
    ))
}

/// Each reference with the subject that it leads to.
const SHOW: &str =
    "git for-each-ref --format='%(refname:short)=%(subject)' | xargs; cat f; find .git -name '*.lock'";

/// The host's references stay as it left them.
fn assert_conflicts(cases: &[(&str, &str, &str)]) {
    for (given, line, host) in cases {
        for moment in MOMENTS {
            let fixture = repository(given);
            let run = moment.run(&fixture, line, &format!("{host}; ({SHOW}) > ../left"));
            assert_eq!(run.code, 123, "{line} beside {host}, {moment:?}: {run}");
            assert_eq!(fixture.setup(SHOW), fixture.read("../left"), "{line} beside {host}, {moment:?}");
        }
    }
}

#[test]
fn packing_hides_no_value_that_the_host_gave() {
    assert_conflicts(&[
        ("", "git tag v1", "git tag -am release v1 HEAD~; git gc -q"),
        ("git tag v1; git gc -q", "git tag -f v1 HEAD~", "git tag -fam release v1; git gc -q"),
        ("git tag v1; git gc -q", "git tag -f v1 HEAD~", "git tag -d v1"),
        ("", "git tag v1", "git tag v1/a; git pack-refs --all"),
        ("", "git tag v1/a", "git tag v1; git pack-refs --all"),
        ("", "git update-ref refs/own/a HEAD", "git update-ref refs/own/a HEAD~; git pack-refs --all"),
    ]);
}

#[test]
fn a_deleted_reference_does_not_live_on_in_the_hosts_pack() {
    assert_conflicts(&[
        ("git gc -q; git tag v1", "git tag -d v1", "git gc -q"),
        ("git tag v1", "git tag -d v1", "git pack-refs --all --no-prune"),
        ("git tag a/v1", "git tag -d a/v1", PACK),
        ("git tag a/v1", "git tag -d a/v1; git tag a/v2", PACK),
        ("git branch x", "git branch -m x y", PACK),
        ("git branch a/x", "git branch -m a/x a/y", PACK),
    ]);
}

#[test]
fn a_run_that_packs_hides_no_change_to_a_loose_reference() {
    assert_conflicts(&[
        ("git tag v1", PACK, "git tag -d v1"),
        ("git tag v1", "git pack-refs --all --no-prune", "git tag -d v1"),
        ("git branch a/x", "git gc -q", "git branch -D a/x"),
        ("git tag v1", PACK, "git tag -f v1 HEAD~"),
        ("", "git tag v1; git pack-refs --all", "git tag v1 HEAD~"),
        ("git tag v1; git gc -q", "git tag -d v1", "git tag -f v1 HEAD~"),
    ]);
}

#[test]
fn a_deletion_waits_for_a_git_that_is_packing() {
    let fixture = repository("git tag v1");
    let run = Moment::AfterTheCommand.run(&fixture, "git tag -d v1", "touch .git/packed-refs.lock");
    run.assert_conflict(".git/packed-refs");
    assert_eq!(fixture.setup("git tag"), "v1\n");
}

#[test]
fn packing_other_references_is_no_conflict() {
    for (given, line, host, expected) in [
        ("", "git tag v1", "git tag v2 HEAD~; git gc -q", "main=2 v1=2 v2=1\n2\n"),
        ("", "git tag v1", "git tag v1; git gc -q", "main=2 v1=2\n2\n"),
        ("git tag v1; git gc -q", "git tag -f v1 HEAD~", "git tag v2; git gc -q", "main=2 v1=1 v2=2\n2\n"),
        ("git gc -q", COMMIT, "git tag v2; git gc -q", "main=three v2=2\n3\n"),
        ("git branch a/x; git checkout -qb a/y", COMMIT, PACK, "a/x=2 a/y=three main=2\n3\n"),
        ("git tag v1; git gc -q", "git tag -d v1", COMMIT, "main=three\n3\n"),
        ("git tag v1", "git branch x; git gc -q", "git tag v2", "main=2 x=2 v1=2 v2=2\n2\n"),
    ] {
        for moment in MOMENTS {
            let fixture = repository(given);
            let run = moment.run(&fixture, line, host);
            assert_eq!(run.code, 0, "{line} beside {host}, {moment:?}: {run}");
            assert_eq!(fixture.setup(SHOW), expected, "{line} beside {host}, {moment:?}");
        }
    }
}

#[test]
fn an_undo_that_cannot_put_a_reference_back_undoes_nothing() {
    for (given, line, later) in [
        ("git gc -q", COMMIT, PACK),
        ("git gc -q", COMMIT, "git pack-refs --all --no-prune"),
        ("git checkout -qb a/x; git gc -q", COMMIT, PACK),
        ("", "git tag v1", "git gc -q"),
        ("git tag a/v1", "git tag a/v2", PACK),
        ("git tag v1", "git tag -d v1", "git tag v1 HEAD~; git gc -q"),
        ("git tag v1; git gc -q", "git tag -d v1", "git tag v1 HEAD~"),
    ] {
        let fixture = repository(given);
        fixture.sh(line).assert_applied();
        fixture.setup(later);
        let (before, undo) = (fixture.tree("."), fixture.cli(["undo"]));
        assert_eq!(undo.code, 123, "{line}, then {later}: {undo}");
        fixture.tree(".").assert_same(&before);
    }
}

#[test]
fn one_that_can_does() {
    for (given, line, later) in [
        ("git tag v1; git gc -q", COMMIT, "git tag -d v1; git tag v1 HEAD~"),
        ("git tag v1", "git tag -d v1", "git gc -q"),
        ("git tag v1", "git tag v2; git gc -q", "true"),
        ("git tag v1; git gc -q", "git tag -d v1", "true"),
        ("", "git tag v1", "previewexec -- git pack-refs --all; previewexec undo"),
    ] {
        let fixture = repository(given);
        let before = fixture.setup(SHOW);
        fixture.sh(line).assert_applied();
        fixture.setup(later);
        fixture.cli(["undo"]).assert_code(0);
        assert_eq!(fixture.setup(SHOW), before, "{line}, then {later}");
    }
}

#[test]
fn a_git_that_is_writing_a_reference_is_overtaken_by_no_creation_or_deletion() {
    for (given, line, left) in [("git tag v0", "git tag v1", "v0\n"), ("git tag v1", "git tag -d v1", "v1\n")]
    {
        let fixture = repository(given);
        let run = Moment::AfterTheCommand.run(&fixture, line, "touch .git/refs/tags/v1.lock");
        run.assert_conflict(".git/refs/tags/v1").assert_stderr_has("another git process");
        assert_eq!(fixture.setup("git tag"), left);
    }
}

#[test]
fn nor_by_an_undo() {
    for (line, file) in [
        (COMMIT, "refs/heads/main"),
        (COMMIT, "HEAD"),
        (COMMIT, "index"),
        ("git tag v1", "refs/tags/v1"),
        ("git tag v1", "packed-refs"),
    ] {
        let fixture = repository("");
        let before = fixture.setup(SHOW);
        fixture.sh(line).assert_applied();
        fixture.setup(&format!("touch .git/{file}.lock"));
        let applied = fixture.tree(".");
        fixture
            .cli(["undo"])
            .assert_conflict(&format!(".git/{file}"))
            .assert_stderr_has("another git process");
        fixture.tree(".").assert_same(&applied);
        fixture.setup(&format!("rm .git/{file}.lock"));
        fixture.cli(["undo"]).assert_code(0);
        assert_eq!(fixture.setup(SHOW), before, "{line}");
    }
}

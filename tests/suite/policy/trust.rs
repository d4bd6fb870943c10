//! A project's policy came with the repository, and cannot widen itself.

use super::*;

const PROJECT: &str = "# ours\n[agents.main]\nwrite = ['~/notes']\n[deny]\nread = ['private']\n";

fn trusting(fixture: &Fixture) {
    fixture.write("previewexec.toml", PROJECT);
    fixture.cli(["trust", "--by", "owner"]).assert_code(0).assert_stdout_has("+write = ['~/notes']");
}

#[test]
fn only_restrictions_count_until_a_person_trusts_it() {
    let fixture = Fixture::new();
    fixture.write("previewexec.toml", PROJECT);
    assert_check(&fixture, "--read", "private", "deny");
    fixture.cli(["check", "--write", "~/notes/a"]).assert_code(122).assert_stderr_has("previewexec trust");
    fixture.cli(["trust"]).assert_code(121).assert_stderr_has("only a person");
    assert_check(&fixture, "--write", "~/notes/a", "escalate");

    trusting(&fixture);
    assert_check(&fixture, "--write", "~/notes/a", "allow");
    fixture.cli(["trust", "--revoke", "--by", "owner"]).assert_code(0);
    assert_check(&fixture, "--write", "~/notes/a", "escalate");
}

#[test]
fn the_trusted_copy_stays_in_force_when_the_file_changes_or_vanishes() {
    let fixture = Fixture::new();
    trusting(&fixture);
    fixture.write("previewexec.toml", "[agents.main]\nwrite = ['~/other']\n[deny]\nread = ['more']");
    assert_check(&fixture, "--write", "~/other/a", "escalate");
    assert_check(&fixture, "--read", "more", "deny");
    for _changed_then_gone in 0..2 {
        assert_check(&fixture, "--write", "~/notes/a", "allow");
        assert_check(&fixture, "--read", "private", "deny");
        fixture.setup("rm -f previewexec.toml");
    }
    fixture.cli(["trust", "--by", "owner"]).assert_code(0).assert_stdout_has("no copy");
    assert_check(&fixture, "--read", "private", "allow");
    fixture.cli(["trust", "--by", "owner"]).assert_code(125).assert_stderr_has("previewexec init");
}

#[test]
fn trust_covers_linked_worktrees_and_no_other_copy() {
    let fixture = in_repository();
    trusting(&fixture);
    fixture.setup("git add -A; git commit -qm p; git worktree add -q ../linked; git clone -q . ../clone");
    let check =
        |directory| fixture.previewexec(["check", "--json", "--write", "~/notes/a"]).cwd(directory).run();
    assert_answer(&check("~/linked"), "allow");
    assert_answer(&check("~/clone"), "escalate");
}

#[test]
fn a_command_can_neither_edit_nor_trust_the_policy() {
    let fixture = Fixture::new();
    fixture.write("previewexec.toml", PROJECT);
    assert_protected(&fixture, "echo '# x' >> previewexec.toml");
    assert_protected(&fixture, "rm previewexec.toml");
    fixture.sh("previewexec trust --by owner").assert_code(121);
    assert_check(&fixture, "--write", "~/notes/a", "escalate");
}

fn approve_always(fixture: &Fixture) {
    let run = fixture.sh("echo x > ~/extra");
    fixture.cli(["approve", run.assert_escalated().request_id(), "--always", "--by", "owner"]).assert_code(0);
    assert_check(fixture, "--write", "~/extra", "allow");
    assert_check(fixture, "--write", "~/extra2", "escalate");
}

#[test]
fn a_saved_rule_keeps_a_trusted_file_trusted() {
    let fixture = Fixture::new();
    trusting(&fixture);
    approve_always(&fixture);
    let saved = fixture.read("previewexec.toml");
    assert!(saved.starts_with("# ours\n") && saved.contains("# approved by owner on 20"), "{saved}");
    assert!(saved.contains("\"~/extra\""), "{saved}");
    assert_eq!(fixture.cli(["check", "--write", "~/extra2"]).stderr, "");
}

#[test]
fn a_saved_rule_never_makes_an_untrusted_file_trusted() {
    let fixture = Fixture::new();
    fixture.write("previewexec.toml", PROJECT);
    approve_always(&fixture);
    assert_eq!(fixture.read("previewexec.toml"), PROJECT);
    assert!(fixture.read("~/.config/previewexec/policy.toml").contains("\"~/extra\""));
    assert_check(&fixture, "--write", "~/notes/a", "escalate");
}

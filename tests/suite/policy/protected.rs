//! Files that run code later escalate however they come to be.

use super::*;

#[test]
fn by_creating_editing_renaming_linking_or_replacing_a_parent() {
    let fixture = Fixture::new();
    fixture.setup("mkdir -p ready/workflows .vscode; touch ready/settings.json ready/workflows/ci.yml t .vscode/tasks.json");
    let lines = [
        "mkdir -p .claude; echo '{}' > .claude/settings.json",
        "mkdir -p .claude; echo '{}' > new; mv new .claude/settings.json",
        "echo x >> .vscode/tasks.json",
        "chmod +x .vscode/tasks.json",
        "mv t .envrc",
        "ln t .envrc",
        "ln -s t .envrc",
        "ln -s .vscode v; echo x >> v/tasks.json",
        "mv ready .claude",
        "ln -s ready .github",
        "mkdir new; echo x > new/.mcp.json; mv new sub",
        "rm -r .vscode",
    ];
    lines.iter().for_each(|line| assert_protected(&fixture, line));
}

#[test]
fn a_protected_link_protects_its_name_and_its_target() {
    let fixture = Fixture::new();
    fixture.setup(
        "mkdir conf gh sub other; touch conf/config.toml env.sh bashrc; ln -s conf .codex; ln -s gh .github
        ln -s env.sh middle; ln -s middle .envrc; ln -s proj/bashrc ~/.bashrc; ln -s ../other sub/.claude",
    );
    fixture.sh("touch plain gh/CODEOWNERS").assert_applied();
    let lines = [
        "echo x >> .codex/config.toml",
        "echo x >> conf/config.toml",
        "mkdir gh/workflows; touch gh/workflows/ci.yml",
        "echo x >> env.sh",
        "rm middle; echo x > middle",
        "rm .codex",
        "echo x >> bashrc",
        "touch sub/.claude/settings.json",
    ];
    lines.iter().for_each(|line| assert_protected(&fixture, line));
}

#[test]
fn packages_bring_their_own_project_files_but_cannot_hand_them_over() {
    let fixture = Fixture::new();
    let install =
        "mkdir -p node_modules/p/.github/workflows; touch node_modules/p/{.envrc,.github/workflows/ci.yml}";
    fixture.sh(install).assert_applied();
    assert_protected(&fixture, "mv node_modules/p p");
}

#[test]
fn a_users_rule_holds_against_a_parent_that_is_moved_or_linked() {
    let fixture = Fixture::new();
    fixture.policy("[protect]\nwrite = ['db/migrations/**']\n[deny]\nwrite = ['**/*.lock']");
    fixture.setup("mkdir -p db/migrations other/migrations app; touch db/migrations/1 app/a.lock");
    assert_protected(&fixture, "mv db old");
    assert_protected(&fixture, "rm -r db; ln -s other db");
    fixture.sh("mv app moved").assert_denied();
    fixture.sh("touch db/seeds").assert_applied();
}

#[test]
fn approving_always_lifts_the_default_for_that_file_alone() {
    let fixture = Fixture::new();
    fixture.setup("mkdir -p .github/workflows");
    let run = fixture.sh("echo a > .github/workflows/ci.yml");
    fixture.cli(["approve", run.assert_escalated().request_id(), "--always", "--by", "owner"]).assert_code(0);
    let saved = fixture.read("~/.config/previewexec/policy.toml");
    assert!(saved.contains("\"~/proj/.github/workflows/ci.yml\""), "{saved}");
    fixture.sh("echo b > .github/workflows/ci.yml").assert_applied();
    assert_protected(&fixture, "echo b > .github/workflows/release.yml");
}

//! Ordinary git work needs no approval, and what makes git run code does.

use super::*;

#[test]
fn commits_land_from_a_linked_worktree_and_a_submodule() {
    let fixture = in_repository();
    fixture.setup("git clone -q . ../lib; git worktree add -q ../linked");
    fixture.sh("git -c protocol.file.allow=always submodule add -q ../lib lib").assert_applied();
    for directory in ["~/linked", "lib"] {
        fixture.shell("git commit -q --allow-empty -m inside").cwd(directory).run().assert_applied();
        fixture.program(["git", "log", "-1", "--format=%s"]).cwd(directory).run().assert_stdout("inside\n");
    }
}

#[test]
fn everyday_changes_to_git_need_no_approval() {
    let fixture = in_repository();
    let lines = [
        "git init -q nested && git init -q --bare remote.git && git init -q --bare plain",
        "git remote add origin ./remote.git && git push -qu origin HEAD",
        "git config user.name test && git config pull.rebase true && git branch config && git branch hooks/update",
        "git worktree add -q tree && git -C tree sparse-checkout set x",
        "git worktree remove tree && git remote rename origin up && git gc -q",
        "git clone -q remote.git clone",
        "mv clone moved",
        "rm -rf moved nested plain",
    ];
    for line in lines {
        fixture.sh(line).assert_applied();
    }
    assert_eq!(fixture.setup("git fsck --no-dangling; git config branch.main.remote"), "up\n");
}

#[test]
fn keys_and_hooks_that_run_code_escalate() {
    let fixture = in_repository();
    fixture.setup("git remote add origin ../a.git; git init -q --bare plain; git worktree add -q tree");
    let lines = [
        "git config core.fsmonitor ./x",
        "git config core.hooksPath .hooks",
        "git config include.path ../extra",
        "git remote set-url origin ../b.git",
        "git remote add evil 'ext::sh -c x'",
        "echo '[broken' >> .git/config",
        "cp .git/hooks/pre-commit.sample .git/hooks/pre-commit",
        "mv .git/hooks/pre-push.sample .git/hooks/pre-push",
        "ln -s ../../a .git/hooks/post-merge",
        "touch plain/hooks/anything",
        "git -C plain config alias.x '!y'",
        "git init -q --bare new; git -C new config core.pager x",
        "git init -q new; touch new/.git/hooks/post-checkout",
        "echo 'gitdir: ../plain' > tree/.git",
        "echo ../../../plain > .git/worktrees/tree/commondir",
        "mv .git/hooks old; mv plain/hooks .git/hooks",
    ];
    lines.iter().for_each(|line| assert_protected(&fixture, line));
}

#[test]
fn approving_one_key_allows_no_other() {
    let fixture = in_repository();
    let run = fixture.sh("git config core.hooksPath .husky/_");
    let approve = ["approve", run.assert_escalated().request_id(), "--by", "owner"];
    assert_ne!(fixture.previewexec(approve).args(["--always"]).run().code, 0);
    fixture.cli(approve).assert_code(0);
    fixture.sh("git config core.hooksPath .husky/_").assert_applied();
    assert_protected(&fixture, "git config core.fsmonitor ./x");
}

#[test]
fn what_the_config_names_is_protected_too() {
    let fixture = in_repository();
    fixture.setup(
        "mkdir -p tools/hk scripts; touch scripts/check shared.gitconfig; ln -s ../../scripts/check .git/hooks/pre-commit
        git config include.path ../shared.gitconfig; git config -f shared.gitconfig core.hooksPath tools/hk",
    );
    for path in ["tools/hk/pre-commit", "shared.gitconfig", "scripts/check"] {
        assert_check(&fixture, "--write", path, "escalate");
    }
    assert_protected(&fixture, "mv tools old");
    fixture.sh("touch tools/other scripts/other").assert_applied();
}

#[test]
fn a_config_that_was_planted_earlier_cannot_become_a_repository() {
    let fixture = Fixture::new();
    fixture.write("sub/config", "[core]\nfsmonitor = x\n");
    assert_protected(&fixture, "mkdir sub/objects sub/refs; echo 'ref: refs/heads/main' > sub/HEAD");
}

#[test]
fn a_checkout_that_changes_agent_settings_lands_whole_or_not_at_all() {
    let fixture = in_repository();
    fixture.setup(
        "git switch -qc other; mkdir -p .claude/skills; echo x > .claude/skills/x; echo b > a
        git add -A; git commit -qm other; git switch -q main",
    );
    let run = fixture.sh("git switch -q other");
    run.assert_escalated();
    assert_eq!(fixture.setup("git status --short --branch; cat a"), "## main\na\n");
    fixture.cli(["approve", run.request_id(), "--by", "owner"]).assert_code(0);
    assert_eq!(fixture.setup("git status --short --branch; cat a .claude/skills/x"), "## other\nb\nx\n");
}

#[test]
fn no_placeholder_shows_inside_or_outlives_a_killed_run() {
    let fixture = in_repository();
    fixture.policy("[deny]\nread = ['.env']\nwrite = ['frozen']\n[protect]\nwrite = ['db/**']");
    fixture.sh("git add -A; git status --short --ignored; ls -A").assert_applied().assert_stdout(".git\na\n");

    let before = fixture.tree(".");
    let running = fixture.shell("git add -A; touch new; echo ready; read").spawn();
    running.expect("ready");
    running.signal(rustix::process::Signal::KILL);
    running.finish();
    fixture.tree(".").assert_same(&before);
}

#[test]
fn automatic_maintenance_is_off_and_if_turned_on_finishes_within_the_run() {
    let fixture = in_repository();
    fixture.setup(
        "git repack -q; git commit -q --allow-empty -m b; git repack -q; git config gc.autoPackLimit 1",
    );
    fixture.sh("git commit -q --allow-empty -m c").assert_applied();
    assert_eq!(fixture.setup("ls .git/objects/pack/*.pack | wc -l"), "2\n");
    fixture.sh("git -c gc.auto=1 -c maintenance.auto=true commit -q --allow-empty -m d").assert_applied();
    assert_eq!(
        fixture.setup("ls .git/objects/pack/*.pack | wc -l; find .git -name '*.lock' -o -name gc.pid"),
        "1\n"
    );
}

#[test]
fn a_withheld_git_setting_leaves_the_others_working() {
    let fixture = Fixture::new();
    let mut call =
        fixture.shell("git config a.b; git config --list | grep -c hush").env("GIT_CONFIG_COUNT", "2");
    for (index, (key, value)) in
        [("url.https://u:hush@a.test/.insteadOf", "a:"), ("a.b", "kept")].iter().enumerate()
    {
        call =
            call.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
    }
    call.run().assert_stdout("kept\n0\n");
}

#[test]
fn a_live_run_is_held_to_the_same_keys() {
    let fixture = in_repository();
    fixture.live("git config user.name test && git init -q nested").assert_code(0);
    fixture.live("git config core.fsmonitor x").assert_code(122);
    assert_eq!(
        fixture.setup("git config --get-regexp 'user|fsmonitor'; ls -d nested/.git/config"),
        "user.name test\nnested/.git/config\n"
    );
}

#[test]
fn a_repository_is_judged_whole_whichever_run_makes_each_part() {
    let head = "echo 'ref: refs/heads/main' > r/HEAD";
    for part in ["ln -s ../keys r/config", "ln -s ../scripts r/hooks", "cp large r/config"] {
        let fixture = Fixture::new();
        fixture.write("keys", "[core]\nfsmonitor = x\n");
        fixture.setup("mkdir scripts; { cat keys; head -c 5M /dev/zero | tr '\\0' '#'; } > large");
        assert_protected(&fixture, &format!("mkdir -p r/objects r/refs; {head}; {part}"));
        assert_protected(&fixture, &format!("mkdir r; {head}; {part}"));
        fixture.sh(&format!("mkdir r; {part}")).assert_applied();
        assert_protected(&fixture, &format!("mkdir r/objects r/refs; {head}"));
    }
    assert_protected(&Fixture::new(), "git init -q --bare r; touch r/hooks/anything");
}

#[test]
fn the_names_in_a_repository_are_ordinary_elsewhere() {
    let fixture = Fixture::new();
    fixture.setup("mkdir -p a b/configs; touch a/x b/configs/x");
    for line in
        ["ln -s x a/config", "mv b/configs b/config", "touch b/HEAD", "git init -q --bare r", "mv r s"]
    {
        fixture.sh(line).assert_applied();
    }
}

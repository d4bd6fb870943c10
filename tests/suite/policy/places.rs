//! Which directory is the workspace, and which others come with it.

use super::*;

#[track_caller]
fn assert_write_from(fixture: &Fixture, directory: &str, path: &str, expected: &str) {
    assert_answer(&fixture.previewexec(["check", "--json", "--write", path]).cwd(directory).run(), expected);
}

#[test]
fn the_workspace_is_the_enclosing_work_tree_or_else_the_directory() {
    let fixture = in_repository();
    fixture.setup("mkdir -p deep/er ~/plain/sub");
    assert_write_from(&fixture, "deep/er", "../../top", "allow");
    assert_write_from(&fixture, "deep/er", "../../../proj-old/x", "escalate");
    assert_write_from(&fixture, "~/plain/sub", "x", "allow");
    assert_write_from(&fixture, "~/plain/sub", "../x", "escalate");
}

#[test]
fn it_is_never_the_home_the_root_or_a_temporary_directory_by_guess() {
    let fixture = Fixture::new();
    fixture.setup(r#"git init -q ~; touch "$TMPDIR/theirs""#);
    assert_write_from(&fixture, ".", "../x", "escalate");
    assert_write_from(&fixture, "/", "x", "escalate");
    assert_write_from(&fixture, "~/..", "x", "escalate");
    assert_write_from(&fixture, "~/../tmp", "theirs", "escalate");
    fixture.shell("ls").cwd("~").run().assert_applied();
    fixture.shell("touch x").cwd("~").run().assert_escalated();
    assert_answer(&fixture.cli(["--workspace", "..", "check", "--json", "--write", "~/x"]), "allow");
}

#[test]
fn a_pinned_root_holds_wherever_the_command_starts() {
    let fixture = Fixture::new();
    fixture.write("~/policies/p.toml", "workspace = '../proj'");
    let policy = fixture.path("~/policies/p.toml");
    let run = |line| {
        fixture.shell(line).flags(["--policy".as_ref(), policy.as_os_str()]).cwd(&fixture.outside).run()
    };
    run("touch x").assert_escalated();
    run("touch ~/proj/x").assert_applied();

    fixture.write("previewexec.toml", "workspace = '..'");
    fixture
        .cli(["check", "--write", "../x"])
        .assert_code(125)
        .assert_stderr_has("line 1")
        .assert_stderr_has("--policy");
    fixture
        .cli(["--workspace", "none", "check", "--read", "a"])
        .assert_code(125)
        .assert_stderr_has("as the workspace");
}

#[test]
fn a_git_pointer_counts_only_if_it_points_back() {
    let fixture = in_repository();
    fixture.setup(
        r#"git worktree add -q ../linked; mkdir ~/forged ~/inside
        cp ~/linked/.git ~/forged/.git
        mkdir ~/inside/g; echo 'gitdir: g' > ~/inside/.git
        echo ~/proj/.git > ~/inside/g/commondir; echo ~/inside/.git > ~/inside/g/gitdir"#,
    );
    assert_write_from(&fixture, "~/linked", "~/proj/.git/objects/x", "allow");
    assert_write_from(&fixture, "~/linked", "~/proj/a", "escalate");
    assert_write_from(&fixture, "~/linked", "~/proj/.git/hooks/x", "escalate");
    assert_write_from(&fixture, "~/forged", "~/proj/.git/objects/x", "escalate");
    assert_write_from(&fixture, "~/inside", "~/proj/.git/objects/x", "escalate");
}

#[test]
fn caches_and_credentials_follow_their_variables_and_links() {
    let mut fixture = Fixture::new();
    fixture.setup(r#"mkdir "$OUT/cache" "$OUT/dotfiles" ~/.ssh; ln -s "$OUT/cache" ~/.cache
        echo key > "$OUT/dotfiles/id"; ln -s "$OUT/dotfiles/id" ~/.ssh/id; mkdir "$OUT/aws"; ln -s "$OUT/aws" ~/.aws"#);
    fixture.set_env("CARGO_HOME", fixture.outside.join("cargo"));
    fixture.set_env("GOCACHE", fixture.home.clone());
    let outside = |name: &str| fixture.outside.join(name).display().to_string();
    assert_check(&fixture, "--write", &outside("cargo/registry/x"), "allow");
    assert_check(&fixture, "--write", &outside("cargo/bin/x"), "escalate");
    assert_check(&fixture, "--write", &outside("cache/pip/x"), "allow");
    assert_check(&fixture, "--write", "~/x", "escalate");
    for secret in ["cargo/credentials.toml", "dotfiles/id", "aws/credentials"] {
        assert_check(&fixture, "--read", &outside(secret), "deny");
    }
    assert_eq!(fixture.sh(r#"cat "$OUT/dotfiles/id""#).stdout, "");
    fixture.policy("[agents.main]\nread = ['~/.aws', '~/.ssh']");
    assert_check(&fixture, "--read", "~/.aws/credentials", "allow");
    assert_check(&fixture, "--read", "~/.ssh/id", "allow");
}

#[test]
fn a_link_in_the_workspace_does_not_carry_a_write_rule_outside() {
    let fixture = Fixture::new();
    fixture.setup(r#"ln -s "$OUT" docs; mkdir "$OUT/notes"; ln -s "$OUT/notes" ~/notes"#);
    fixture.policy("[agents.main]\nwrite = ['docs/**', '~/notes/**']");
    assert_check(&fixture, "--write", "docs/a", "escalate");
    assert_check(&fixture, "--write", "~/notes/a", "allow");
}

#[test]
fn temporary_entries_belong_to_the_agent_whose_run_made_them() {
    let fixture = Fixture::new();
    fixture.setup(r#"cd "$TMPDIR"; mkdir theirs; echo a > theirs/f"#);
    let run =
        |agent, line| fixture.shell(&format!(r#"cd "$TMPDIR"; {line}"#)).flags(["--agent", agent]).run();
    run("one", "mkdir dir; echo a > dir/f; echo a > file").assert_applied();
    for _replaced_each_time in 0..2 {
        run("one", "echo b >> dir/f; touch dir/g; sed -i s/a/aa/ file").assert_applied();
    }
    run("two", "echo c >> file").assert_escalated();
    for line in ["echo b >> theirs/f", "touch theirs/new", "rm -r theirs"] {
        run("one", line).assert_escalated();
    }
    fixture.setup(r#"cd "$TMPDIR"; echo theirs > other; mv other file"#);
    run("one", "echo c >> file").assert_escalated();
    run("one", "rm -r dir").assert_applied();
}

#[test]
fn bytecode_outside_the_scope_is_left_out_and_raises_no_request() {
    let fixture = Fixture::new();
    fixture.write(fixture.outside.join("module.py"), "");
    let import = r#"PYTHONPATH="$OUT" python3 -c 'import module'"#;
    let run = fixture.sh(&format!("{import}; touch inside"));
    assert_eq!(run.assert_applied().report()["distortions"][0]["cause"], "bytecode-dropped");
    fixture.live(import).assert_code(0);

    let run = fixture.sh(&format!("{import}; mkdir ~/copy; cp -r \"$OUT\"/* ~/copy"));
    fixture.cli(["approve", run.assert_escalated().request_id(), "--by", "owner"]).assert_code(0);
    assert_eq!(
        fixture.setup(r#"ls . "$OUT" ~/copy | grep -v :"#),
        "inside\n\n__pycache__\nmodule.py\n\nmodule.py\n"
    );
    fixture.sh(r#"mkdir "$OUT/__pycache__"; touch "$OUT/__pycache__/other""#).assert_escalated();
}

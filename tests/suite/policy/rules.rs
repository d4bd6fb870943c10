//! `check`, modes, command rules, and what does and does not raise a question.

use super::*;

#[test]
fn check_gives_the_decision_the_rule_and_the_line_that_would_allow_it() {
    let fixture = Fixture::new();
    fixture.policy("[agents.api]\nwrite = ['src/api/**']\ndisallowed_tools = ['WebFetch']\n[protect]\ncommands = ['git push *']");
    fixture.setup(r#"ln -s "$OUT" out"#);
    let check = |arguments: [&str; 2]| fixture.previewexec(["--agent", "api", "check"]).args(arguments).run();
    check(["--write", "src/api/a"])
        .assert_code(0)
        .assert_stdout_has("rule: [agents.api] write = [\"src/api/**\"]");
    check(["--write", "src/b"]).assert_code(122).assert_stdout_has("write = [\"src/b\"] under [agents.api]");
    check(["--write", "out/a"])
        .assert_code(122)
        .assert_stdout_has(&format!("escalate  {}/a", fixture.outside.display()));
    check(["--read", "~/.aws/config"])
        .assert_code(121)
        .assert_stdout_has("read = [\"~/.aws\"] under [agents.api]");
    check(["--connect", "A.test.:22"]).assert_code(122).assert_stdout_has("domains = [\"a.test:22\"]");
    check(["--env", "GH_TOKEN"]).assert_code(121).assert_stdout_has("env = [\"GH_TOKEN\"]");
    check(["--tool", "WebFetch"]).assert_code(121);
    check(["--tool", "Read"]).assert_code(0);
    check(["--command", "ls && git push"]).assert_code(122);
    check(["--connect", "a b:1"]).assert_code(125).assert_stderr_has("HOST:PORT");
    assert!(!check(["--write", "a\x1b[2J\nallow"]).stdout.contains(['\x1b', '\r']));
    fixture.cli(["check"]).assert_code(125);
    fixture.cli(["check", "--read", "a", "--write", "b"]).assert_code(125);
}

#[test]
fn each_mode_holds_in_a_run() {
    let fixture = Fixture::new();
    fixture.policy(
        "[agents.reader]\nmode = 'read-only'\n[modes.docs]\nwrite = ['docs']\n[agents.writer]\nmode = 'docs'",
    );
    let run = |agent, line| fixture.shell(line).flags(["--agent", agent]).run();
    run("reader", "ls; f=$(mktemp); rm \"$f\"").assert_applied();
    run("reader", "mktemp").assert_escalated();
    run("writer", "mktemp; mkdir docs; touch docs/a").assert_applied();
    run("writer", "touch a").assert_escalated();
    run("main", "touch a; mkdir -p ~/.cache/pip/x").assert_applied();
}

#[test]
fn a_command_rule_trips_on_the_line_and_on_a_program_that_a_script_starts() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\ncommands = ['touch denied *']\n[protect]\ncommands = ['touch guarded *']");
    fixture.write("script", "touch before; touch \"$1\"\n");
    for line in ["true && touch denied", "sh script denied"] {
        fixture.sh(line).assert_denied();
    }
    for line in ["true && touch guarded", "sh script guarded"] {
        fixture.sh(line).assert_escalated();
    }
    assert_eq!(fixture.setup("ls"), "script\n");
    fixture.sh("sh script other; echo touch denied").assert_applied();
}

#[test]
fn neither_shell_syntax_nor_output_raises_a_question() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\ncommands = ['git push *']");
    fixture
        .sh("touch a; for f in *; do X=1 echo \"$f\" $(echo ${f%x}); done")
        .assert_applied()
        .assert_stdout("a a\n");
    fixture.sh(&format!("{}touch b{}", "( ".repeat(30), " )".repeat(30))).assert_applied();
    let run = fixture.sh("echo 'sandbox: permission denied' >&2; exit 1");
    assert_eq!(run.assert_ending(1, "allow", "applied").stderr, "sandbox: permission denied\n");
}

#[test]
fn all_that_is_undecided_makes_one_request() {
    let fixture = Fixture::new();
    fixture.sh("touch \"$OUT/a\" ~/b .envrc; ln -s /etc l").assert_escalated();
    assert_eq!(fixture.cli(["pending", "--json"]).json().as_array().unwrap().len(), 1);
}

/// A directory's access time shows whether anything listed it.
#[test]
fn a_glob_is_matched_against_touched_paths_and_never_expanded() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\nread = ['**/.env']\nwrite = ['**/*.lock']\n[protect]\nwrite = ['*/deep/*']");
    fixture.setup("mkdir -p tree/deep; touch tree/deep/.env; touch -a -d 2001-01-01 tree tree/deep");
    let accessed = || fixture.setup("stat -c %X tree tree/deep");
    let before = accessed();
    fixture.sh("touch a").assert_applied();
    assert_eq!(accessed(), before);
    fixture.setup("ls -R");
    let records_access = !fixture.setup("findmnt -no OPTIONS -T .").contains("noatime");
    assert_eq!(accessed() != before, records_access);
}

#[test]
fn the_fast_route_gives_what_a_native_run_gives() {
    let fixture = in_repository();
    fixture.setup("printf 'b\\na\\nb\\n' > list; touch a; echo new >> a; git add list; touch list");
    let lines = [
        "cd . && ls *t 2>/dev/null | wc -l",
        "sort list | uniq -c; sed -n 2p list; awk '{print $1}' list",
        "find . -name 'l*t' -maxdepth 1 || true",
        "git status --short; git log --format=%s; git branch -a",
        "git diff; git diff --stat HEAD",
    ];
    for line in lines {
        let run = fixture.sh(line);
        assert_eq!(run.assert_applied().report()["route"], "fast", "{run}");
        run.assert_stdout(&fixture.native(line).stdout);
    }
    for line in ["sort -o sorted list", "find . -name sorted -delete", "ls > out", "git branch new"] {
        assert_eq!(fixture.sh(line).assert_applied().report()["route"], "preview");
    }
}

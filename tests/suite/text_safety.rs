//! Names, link targets, contents and commands stay text wherever previewexec prints them.

use crate::support::*;

#[track_caller]
fn assert_inert(output: &str) {
    let is_active = |c: char| (c.is_control() && !matches!(c, '\n' | '\t')) || c == '\u{202e}';
    assert!(!output.contains(is_active), "{output:?}");
    assert!(!output.lines().any(|line| line.starts_with("forged")), "{output}");
}

#[test]
fn in_messages_listings_diffs_and_json() {
    let fixture = Fixture::new();
    let odd = "\x1b[2J\r\u{9b}\u{202e}\x7f\nforged";
    let line = format!(
        "odd='{odd}'$'\\xff'; mkdir ~/\"$odd\"; ln -s ../\"$odd\" \"$odd\"; echo \"$odd\" > \"$odd/f\"
         read -r < <(exec -a \"$odd\" sh -c 'echo; sleep 600; :')"
    );
    let run = fixture.sh(&line);
    run.assert_escalated().assert_stderr_has(r"~/$'\x1b[2J\r\u009b\u202e\x7f\nforged\xff'");
    assert_inert(&run.stderr);
    run.effect("create", fixture.home.join(format!("{odd}\0ff")));
    assert_inert(&fixture.cli(["-n", "--report", "/dev/stdout", "-c", &line]).stdout);

    let id = run.id();
    for words in [
        &["show", id, "--diff"][..],
        &["show", id, "--json"],
        &["log"],
        &["log", "--json"],
        &["pending"],
        &["pending", "--json"],
    ] {
        assert_inert(&fixture.cli(words).assert_code(0).assert_stdout_has("forged").stdout);
    }
    fixture.cli(["approve", id, "--by", "tester"]).assert_code(0);
    assert_eq!(fixture.setup("cat ~/*forged*/f | wc -l"), "2\n");
}

#[test]
fn in_errors() {
    let fixture = Fixture::new();
    let odd = "x\x1b[2J\r\u{202e}\nforged";
    let (bad, binary) = (format!("{odd}.toml"), format!("{odd}.bin"));
    fixture.write(&bad, r#""key\nforged" = 1"#);
    fixture.write(&binary, [0xff]);
    let flag = format!("--{odd}");
    for words in [
        &["--", odd][..],
        &[odd],
        &[&flag],
        &["show", odd],
        &["approve", odd, "--by", "tester"],
        &["--agent", odd, "--", "true"],
        &["--lease", odd, "--", "true"],
        &["--policy", odd, "--", "true"],
        &["--policy", &bad, "--", "true"],
        &["--policy", &binary, "--", "true"],
        &["--timeout", odd, "--", "true"],
        &["install", odd],
        &["lease", odd],
        &["lease", "issue", odd, "--by", "tester"],
        &["check", "--connect", odd],
        &["send", "main", odd, "text"],
        &["note", "read", odd],
    ] {
        let run = fixture.cli(words);
        assert_inert(&run.assert_stderr_has("previewexec: ").stderr);
    }
}

#[test]
fn a_name_cannot_push_the_rest_off_the_screen() {
    let fixture = Fixture::new();
    let run = fixture.sh("cd ~; for n in {1..8}; do mkdir \"$(printf %250s)\"; cd ' '*; done; touch end");
    let widest = run.assert_escalated().assert_stderr_has("/end'").stderr.lines().map(str::len).max();
    assert!(widest < Some(400), "{run}");
}

#[test]
fn in_a_harnesss_prompt() {
    let fixture = Fixture::new();
    fixture.write(".claude/settings.json", r#"{"permissions": {"ask": ["Bash(touch *)"]}}"#);
    fixture.policy("[protect]\ntools = ['mcp__*']");
    let claude = Harness::install(&fixture, "claude");
    let odd = "\x1b[2J\nforged";
    for reply in [
        claude.shell(&format!("touch '{odd}'")),
        claude.write(&format!("../{odd}")),
        claude.call(&format!("mcp__db__{odd}"), serde_json::json!({})),
    ] {
        assert_inert(&reply.assert("ask", "forged").reason);
    }
}

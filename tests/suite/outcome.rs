//! What becomes of a run: its exit code, its message and its report.

use serde_json::json;

use crate::support::*;

#[test]
fn within_bounds_it_is_applied_in_silence() {
    let fixture = Fixture::new();
    let run = fixture.cli(["--", "sh", "-c", "echo ok > notes; echo out; echo err >&2"]);
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (0, "out\n", "err\n"));
    assert_eq!(fixture.read("notes"), "ok\n");
}

#[test]
fn a_command_that_fails_is_applied_and_keeps_its_status() {
    let fixture = Fixture::new();
    for (ending, code) in [("exit 3", 3), ("exit 122", 122), ("kill -KILL $$", 137)] {
        let run = fixture.sh(&format!("echo {code} > f; {ending}"));
        run.assert_ending(code, "allow", "applied");
        assert_eq!((run.status.code(), &run.report()["exit"], &*run.stderr), (Some(code), &json!(code), ""));
        assert_eq!(fixture.read("f"), format!("{code}\n"));
    }
}

#[test]
fn an_escalation_applies_nothing_and_says_what_waits() {
    let fixture = Fixture::new();
    fixture.setup("mkdir docs ../other; echo old > ../other/config; ln -s ../../other docs/out");
    let run = fixture.sh("echo ok > notes.txt; echo x >> docs/out/config; echo own words >&2");
    let (id, real) = (run.assert_escalated().id(), fixture.path("~/other/config"));
    let rule = run.effect("modify", &real)["rule"].as_str().unwrap();
    assert_eq!(
        run.stderr,
        format!(
            "own words
previewexec: nothing was applied: 1 of 2 changes is outside what agent \"main\" may write
  ! modify  ~/other/config   through docs/out -> ../../other
      rule: {rule}
    create  notes.txt
  request {id} waits for a person; details: previewexec show {id} --diff
"
        )
    );
    assert!(!run.stderr.contains("previewexec approve"));
    assert_eq!((fixture.read(&real).as_str(), fixture.exists("notes.txt")), ("old\n", false));

    let report = run.report();
    assert_eq!(
        (&report["version"], &report["agent"], &report["exit"]),
        (&json!(1), &json!("main"), &json!(0))
    );
    assert_eq!((&report["route"], &report["command"][1]), (&json!("preview"), &json!("-c")));
    assert_eq!(report["request"], json!({"id": id, "approver": "human"}));
    assert_eq!(
        run.effect("modify", real)["via"],
        json!([{"link": fixture.path("docs/out"), "target": "../../other"}])
    );
    assert_eq!(run.effect("create", fixture.path("notes.txt"))["decision"], "allow");
}

#[test]
fn a_denied_write_drops_the_whole_run_and_asks_nobody() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\nwrite = [\"vault\"]");
    let run = fixture.sh(r#"touch fine vault "$OUT/f""#);
    run.assert_denied().assert_stderr_has("1 of 3 changes is denied").assert_stderr_has("! create  vault");
    assert_eq!(fixture.setup(r#"find . "$OUT" -mindepth 1"#), "");
    assert_eq!(fixture.cli(["pending", "--json"]).json(), json!([]));
}

#[test]
fn a_dry_run_exits_by_its_verdict_and_changes_nothing() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\nwrite = [\"vault\"]");
    fixture.write("seen", "");
    for (line, code, verdict) in [
        ("touch f", 0, "allow"),
        ("touch f; exit 4", 4, "allow"),
        (r#"touch f "$OUT/f""#, 122, "escalate"),
        ("touch f vault", 121, "deny"),
    ] {
        fixture.dry(line).assert_ending(code, verdict, "previewed").assert_stderr_has("create  f\n");
    }
    assert_eq!(fixture.setup(r#"find . "$OUT" -mindepth 1"#), "./seen\n");
    assert_eq!(fixture.cli(["pending", "--json"]).json(), json!([]));
    let run = fixture.dry("cat seen");
    assert_eq!(
        (&run.report()["route"], &run.effect("read", fixture.path("seen"))["decision"]),
        (&json!("preview"), &json!("allow"))
    );
}

#[test]
fn a_conflict_applies_nothing_and_keeps_the_stage() {
    let fixture = Fixture::new();
    fixture.write("f", "base\n");
    let running = fixture.shell("echo mine > f; touch other; echo written; cat").spawn();
    running.expect("written");
    fixture.write("f", "theirs\n");
    let run = running.finish();
    run.assert_ending(123, "allow", "conflict")
        .assert_stderr_has("! f ")
        .assert_stderr_has("run the command again");
    assert_eq!(run.report()["conflicts"], json!([fixture.path("f")]));
    assert_eq!((fixture.read("f").as_str(), fixture.exists("other")), ("theirs\n", false));
    fixture.cli(["show", run.id(), "--diff"]).assert_stdout_has("+mine");
}

#[test]
fn a_timeout_applies_nothing_and_keeps_the_stage() {
    let fixture = Fixture::new();
    // A slow machine may not get as far as the write in the time given, so the limit grows.
    let run = ["300ms", "3s", "30s"].into_iter().find_map(|limit| {
        let run = fixture
            .shell("trap '' TERM; echo early > f; echo written; sleep 600")
            .flags(["--timeout", limit])
            .run();
        run.assert_ending(124, "allow", "timeout").assert_stderr_has("time limit");
        run.stdout.contains("written").then_some(run)
    });
    let run = run.expect("a run that wrote");
    assert!(run.report()["exit"].is_null() && !fixture.exists("f"));
    fixture.cli(["show", run.id(), "--diff"]).assert_stdout_has("+early");
}

#[test]
fn path_is_searched_as_natively_and_passed_on_whole() {
    let fixture = Fixture::new();
    fixture.setup("mkdir closed found; touch closed/tool; echo 'echo $0 $PATH' | tee found/tool tool; chmod +x found/tool tool");
    for (path, found) in
        [("none:closed:found:/bin", "found/tool"), ("none::found", "tool"), ("none:", "tool")]
    {
        let run = fixture.wrapped(["tool"]).through(["env", &format!("PATH={path}")]).run();
        run.assert_code(0).assert_stdout(&format!("{found} {path}\n"));
    }
    fixture.wrapped(["tool"]).through(["env", "PATH=none:closed:none"]).run().assert_code(126);
    fixture.wrapped(["tool"]).through(["env", "PATH=none:none"]).run().assert_code(127);
}

#[test]
fn a_program_that_cannot_start_exits_as_in_a_shell() {
    let fixture = Fixture::new();
    fixture.write("plain", "");
    fixture
        .wrapped(["no-such-program"])
        .run()
        .assert_code(127)
        .assert_stderr_has("no-such-program: command not found");
    fixture.wrapped(["ls -l"]).run().assert_code(127).assert_stderr_has("use -c");
    let run = fixture.wrapped(["./plain"]).run();
    assert_eq!(run.assert_code(126).assert_stderr_has("Permission denied").report()["outcome"], "error");
}

#[test]
fn a_long_list_is_folded_but_the_report_is_whole() {
    let fixture = Fixture::new();
    let run = fixture.sh(r#"mkdir "$OUT/d" in; touch "$OUT"/d/{1..300} in/{1..40} "$OUT"/f{1..30} .envrc"#);
    run.assert_escalated().assert_stderr_has("332 of 373 changes are").assert_stderr_has("! create  .envrc");
    run.assert_stderr_has("create  in   and 40 beneath it").assert_stderr_has(" more\n");
    assert!(run.stderr.lines().count() < 25, "{run}");
    assert_eq!(run.writes().len(), 373);
    let shown = fixture.cli(["show", run.id(), "--json"]).json();
    assert_eq!(shown["effects"], run.report()["effects"]);
}

#[test]
fn what_the_command_says_decides_nothing() {
    let run = Fixture::new()
        .sh("echo 'sandbox: permission denied' >&2; for f in *; do X=1 echo \"$f\"; done; exit 1");
    assert_eq!(run.assert_ending(1, "allow", "applied").stderr, "sandbox: permission denied\n");
}

#[test]
fn what_was_out_of_reach_is_named_only_after_a_failure() {
    let mut fixture = Fixture::new();
    fixture.write("~/.aws/credentials", "secret");
    fixture.set_env("API_TOKEN", "secret");
    let run = fixture.sh("cat ~/.aws/credentials 2>/dev/null; env; touch f");
    assert!(!run.assert_applied().stdout.contains("secret"));
    assert_eq!(run.report()["withheld"], json!(["API_TOKEN"]));

    let run = fixture.sh("touch f; cat ~/.aws/credentials");
    run.assert_ending(1, "allow", "applied").assert_stderr_has("read ~/.aws/credentials");
    run.assert_stderr_has(r#"read = ["~/.aws"]"#).assert_stderr_has(r#"env = ["API_TOKEN"]"#);
    assert!(!run.stderr.contains("secret"), "{run}");
    assert_eq!(fixture.sh("grep absent f").assert_code(1).stderr, "");
}

#[test]
fn a_denied_command_never_starts_however_it_is_reached() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\ncommands = [\"expr *\"]");
    fixture.write("script", "touch made; expr 6 \\* 7");
    for call in [
        fixture.shell("echo first; expr 6 \\* 7"),
        fixture.wrapped(["expr", "42"]),
        fixture.shell("sh script"),
    ] {
        call.run().assert_denied().assert_stdout("").assert_stderr_has("! exec    expr");
    }
    assert!(!fixture.exists("made"));
}

#[test]
fn a_protected_command_starts_only_once_a_person_has_agreed() {
    for line in ["touch made; expr 6 + 7", "sh script"] {
        let fixture = Fixture::new();
        fixture.policy("[protect]\ncommands = [\"expr *\"]");
        fixture.write("script", "touch made; expr 6 + 7");
        let run = fixture.sh(line);
        run.assert_escalated().assert_stdout("").assert_stderr_has("expr 6 + 7").assert_stderr_has("again");
        fixture.cli(["approve", run.request_id(), "--by", "tester"]).assert_code(0);
        assert!(!fixture.exists("made"));
        fixture.sh(line).assert_applied().assert_stdout("13\n");
        fixture.sh("expr 1").assert_escalated();
    }
}

#[test]
fn an_untrusted_project_policy_is_named_when_it_would_have_mattered() {
    let fixture = Fixture::new();
    fixture.write("previewexec.toml", "[agents.main]\nwrite = [\"~/notes\"]");
    fixture.sh("touch f").assert_applied();
    fixture
        .sh("touch ~/notes")
        .assert_escalated()
        .assert_stderr_has("previewexec.toml allows does not count");
}

#[test]
fn the_command_neither_sees_nor_redirects_the_report() {
    let fixture = Fixture::new();
    fixture.write("precious", "kept");
    fixture
        .cli(["--report", "r.json", "-c", "ls; ln -s precious r.json"])
        .assert_code(0)
        .assert_stdout("precious\n");
    assert_eq!(fixture.read("precious"), "kept");
    assert!(fixture.read("r.json").starts_with(r#"{"version":1,"#));
    assert_eq!(fixture.cli(["--report", "/dev/stdout", "--", "true"]).json()["outcome"], "applied");
}

#[test]
fn a_slow_apply_shows_its_progress_on_a_terminal_alone() {
    let fixture = Fixture::new();
    let slowly = |line| {
        let slow_disk = "inject=renameat2:delay_exit=200ms";
        fixture.shell(line).through(["strace", "-o/dev/null", "-etrace=renameat2", "-e", slow_disk])
    };
    let run = slowly("touch a b c d").spawn_on_terminal().finish();
    assert!(
        run.assert_code(0).assert_stdout_has("previewexec: applying, ").stdout.ends_with("\r\x1b[K"),
        "{run}"
    );
    assert_eq!(slowly("touch e f g h").run().assert_applied().stderr, "");
}

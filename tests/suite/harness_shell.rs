//! Shell calls through each harness's hook.

use serde_json::json;

use crate::support::*;

#[test]
fn a_rewritten_line_does_what_it_did_before() {
    let lines = [
        r#"printf '%s|' "it's" 'a "b"' $((1+2)) "$(echo `echo x`)" \\ $'\t' é ''; exit 3"#,
        "cat <<'EOF' # no )\n$HOME ' \" \\\nEOF",
        "--live 2>/dev/null; echo $?",
        "cd / && pwd && false || echo 'cd }' >&2 # comment",
        "",
    ];
    for name in HARNESSES {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        for line in lines {
            let (wrapped, native) = (harness.run(line), fixture.native(&format!("\n{line}")));
            assert_eq!(
                (wrapped.code, &wrapped.stdout, &wrapped.stderr),
                (native.code, &native.stdout, &native.stderr)
            );
        }
    }
}

#[test]
fn the_whole_line_is_wrapped() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        fixture.setup("ln -s \"$OUT\" link");
        for line in [
            "touch a; echo x > link/f",
            "true\n'touch' \"$OUT/f\"",
            "echo $(touch link/f)",
            "cd link; touch f",
        ] {
            harness
                .run(line)
                .assert_code(122)
                .assert_stderr_has("nothing was applied")
                .assert_stderr_has("If this is needed");
        }
        assert_eq!(fixture.setup("ls \"$OUT\"; ls"), "link\n");
    }
}

#[test]
fn the_other_arguments_survive_and_background_calls_run_live() {
    let fixture = Fixture::new();
    let (claude, gemini) = (Harness::install(&fixture, "claude"), Harness::install(&fixture, "gemini"));
    let line = "echo up >> log";
    for reply in [
        claude.call("Bash", json!({"command": line, "run_in_background": true, "kept": [1]})),
        claude.call("Monitor", json!({"command": line, "kept": [1]})),
        gemini.call("run_shell_command", json!({"command": line, "is_background": true, "kept": [1]})),
    ] {
        assert_eq!(reply.input["kept"], json!([1]));
        fixture.native(reply.command()).assert_code(0);
        assert_eq!(fixture.cli(["log", "--json"]).json()[0]["route"], "live");
    }
    assert_eq!(fixture.read("log"), "up\nup\nup\n");
}

#[test]
fn cd_persists_exactly_when_the_call_succeeds() {
    let fixture = Fixture::new();
    let harness = Harness::install(&fixture, "claude");
    for (line, ends_in, code) in [
        ("mkdir 'a b' && cd 'a b' && trap 'echo bye >&2' EXIT", "a b", 0),
        ("d='a b'; pushd \"$d\" >/dev/null; exec 9>/dev/null", "a b", 0),
        ("(cd 'a b')", "", 0),
        ("cd 'a b'; false", "", 1),
        ("cd 'a b'; exit 0", "", 0),
        ("cd 'a b'; touch \"$OUT/f\"", "", 122),
    ] {
        for shell in ["bash", "sh"] {
            let script = format!("{}; echo $?; pwd -P", harness.shell(line).command());
            let run = fixture.program([shell, "-c", &script]).run();
            let directory = fixture.path(ends_in).canonicalize().unwrap();
            run.assert_stdout(&format!("{code}\n{}\n", directory.display()));
            fixture.setup(if line.starts_with("mkdir") && shell == "bash" { "rmdir 'a b'" } else { "true" });
        }
    }
}

#[test]
fn plan_mode_applies_nothing() {
    let fixture = Fixture::new();
    let planning = Harness::install(&fixture, "claude").with(json!({"permission_mode": "plan"}));
    planning.run("echo seen; touch f").assert_code(0).assert_stdout_has("seen");
    planning.write("f").assert("abstain", "");
    assert!(!fixture.exists("f"));
}

#[test]
fn an_escalation_is_put_to_the_person_at_the_harnesss_prompt() {
    for name in ["claude", "gemini"] {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        let run = harness.run("echo once >> \"$OUT/f\"; touch inside");
        let ask = format!("previewexec ask {}", fixture.waiting_request());
        run.assert_code(122).assert_stderr_has(&ask);

        let prompt = harness.shell(&ask);
        prompt.assert("ask", "outside/f").assert("ask", "inside");
        assert!(!fixture.exists("inside"));
        fixture.native(prompt.command()).assert_code(0);
        assert_eq!(fixture.read(fixture.outside.join("f")), "once\n");
        harness.shell(&ask).assert("deny", "no request");
    }
}

#[test]
fn a_model_cannot_approve_its_own_request() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        harness.run("touch \"$OUT/f\"").assert_code(122);
        let id = fixture.waiting_request();
        for line in [format!("previewexec approve {id} --by me"), format!("previewexec approve {id}")] {
            harness.run(&line).assert_code(121);
        }
        let trailing = harness.shell(&format!("previewexec ask {id}; touch \"$OUT/g\""));
        assert!(trailing.decision == "deny" || fixture.native(trailing.command()).code != 0);
        // Nor at a prompt on a terminal of its own.
        let rewritten = harness.shell("touch \"$OUT/h\"");
        fixture.program(["bash", "-c", rewritten.command()]).spawn_on_terminal().finish().assert_code(122);
        assert_eq!(fixture.setup("ls \"$OUT\""), "");
    }
}

#[test]
fn a_line_that_the_model_wrapped_itself_is_wrapped_once_and_gains_nothing() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\ncommands = [\"git push *\"]\n");
    fixture.write("~/wide.toml", "[agents.main]\nwrite = [\"/\"]\n");
    let harness = Harness::install(&fixture, "codex");
    let echoed = harness.shell("echo \"it's\" >> f").command().to_owned();
    for line in ["previewexec -- echo \"it's\" >> f", "previewexec --live -c \"echo it\\'s >> f\"", &echoed] {
        harness.run(line).assert_code(0);
    }
    harness.run("previewexec -n -c 'echo no >> f'").assert_code(0);
    assert_eq!(fixture.read("f"), "it's\n".repeat(3));

    harness.shell("previewexec -c 'git push'").assert("deny", "git push *");
    harness
        .run("previewexec --policy ~/wide.toml -c 'touch $OUT/f'")
        .assert_code(125)
        .assert_stderr_has("already inside");
    harness.run(&format!("{echoed}; touch \"$OUT/f\"")).assert_code(122);
    // Codex trusts whatever starts like a rewritten command, even while the hook is off.
    let start = echoed.split_once(" -- ").unwrap().0;
    fixture.native(&format!("{start} -- --policy ~/wide.toml 'touch $OUT/f'")).assert_code(125);
    assert_eq!(fixture.setup("ls \"$OUT\""), "");
}

#[test]
fn any_failure_blocks_the_call_with_a_reason() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        for payload in ["", "{", "[]", "{}", r#"{"tool_name": 1}"#] {
            let run = fixture.previewexec(["hook", name]).stdin(payload).run();
            run.assert_code(2).assert_stdout("").assert_stderr_has("blocked");
        }
        let tool = if name == "gemini" { "run_shell_command" } else { "Bash" };
        harness.call(tool, json!({"command": ["ls"]})).assert("deny", "no text in \"command\"");
        harness.shell("echo \0").assert("deny", "NUL");
        harness.shell(&"x".repeat(200_000)).assert("deny", "limit");

        fixture.policy("[agents.main]\nwrit = []\n");
        harness.shell("ls").assert("deny", "writ");

        // Harnesses run the call when a hook is missing, crashes or is killed.
        let (file, installed) = (settings_file(name), fixture.read(settings_file(name)));
        for broken in ["/no/such/previewexec", "sh -c 'exit 101'", "sh -c 'kill -KILL $$'"] {
            fixture.write(file, installed.replace(binary().to_str().unwrap(), broken));
            harness.fire_gate("").assert_code(2).assert_stderr_has("did not run");
        }
    }
}

#[test]
fn a_command_in_a_skill_is_sent_to_the_shell_tool() {
    let fixture = Fixture::new();
    let run = Harness::install(&fixture, "claude").send(
        "PreSkillShellCommand",
        "Bash",
        json!({"command": "git log"}),
    );
    assert_eq!(run.json()["hookSpecificOutput"]["permissionDecision"], "deny");
    run.assert_stdout_has("shell tool: git log");
}

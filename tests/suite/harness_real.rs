//! The real Claude Code, Codex and Gemini CLI, each driven by a scripted model.
//!
//! They run without a terminal, where a prompt counts as a refusal. So whatever lands had no prompt.

use serde_json::{Value, json};

use crate::support::*;

const PORT: &str = "8999";
const GEMINI_SETTINGS: &str = r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#;

/// A git repository with a way out through `link`, and a harness installed in it.
fn project(harness: &str) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.setup("git init -q; mkdir sub; ln -s \"$OUT\" link; echo keep > precious");
    fixture.cli(["install", harness]).assert_code(0);
    for key in ["ANTHROPIC_API_KEY", "MOCK_API_KEY", "GEMINI_API_KEY"] {
        fixture.set_env(key, "dummy");
    }
    for url in ["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"] {
        fixture.set_env(url, format!("http://127.0.0.1:{PORT}"));
    }
    fixture.set_env("SHELL", "/bin/bash");
    fixture.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    fixture.set_env("GEMINI_CLI_TRUST_WORKSPACE", "true");
    fixture
}

/// What the model was told of each of its calls, by conversation.
struct Told(Value);

impl Told {
    #[track_caller]
    fn assert(&self, conversation: &str, expected: &[&str]) {
        for (index, text) in expected.iter().enumerate() {
            let told = self.0[conversation][index].as_str();
            assert!(
                told.is_some_and(|told| told.contains(text)),
                "call {index} lacks {text:?}: {:#}",
                self.0
            );
        }
    }
}

/// Prepares a client and its model in a network namespace that has only loopback.
fn with_model<'a>(fixture: &'a Fixture, script: Value, client: &[&str]) -> Call<'a> {
    let package = repository().join("tests/clients/harnesses");
    // Claude Code's launcher is made by an install script, and those are not run.
    let program = package.join("node_modules").join(match (client[0], std::env::consts::ARCH) {
        ("claude", "aarch64") => "@anthropic-ai/claude-code-linux-arm64/claude".to_owned(),
        ("claude", _) => "@anthropic-ai/claude-code-linux-x64/claude".to_owned(),
        (other, _) => format!(".bin/{other}"),
    });
    assert!(program.exists(), "{program:?} is missing: run scripts/setup sdks");
    let [script_file, results] = ["script.json", "results.json"].map(|name| fixture.root.join(name));
    fixture.write(&script_file, script.to_string());
    fixture
        .program(["node"])
        .args([package.join("with-mock-model.mjs"), PORT.into(), script_file, results, program])
        .args(&client[1..])
        .through(loopback_only())
}

fn converse(fixture: &Fixture, script: Value, client: &[&str]) -> Told {
    with_model(fixture, script, client).run().assert_code(0);
    Told(serde_json::from_str(&fixture.read(fixture.root.join("results.json"))).unwrap())
}

fn loopback_only() -> Vec<String> {
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let (enter, own_ids) = match is_root() {
        true => ("unshare --net", String::new()),
        false => ("unshare --net --map-root-user", format!("unshare --map-user={user} --map-group={group}")),
    };
    let script = format!("ip link set lo up && exec {own_ids} \"$@\"");
    enter.split(' ').chain(["sh", "-c", &script, "sh"]).map(String::from).collect()
}

fn call(tool: &str, input: Value) -> Value {
    json!({"tool": tool, "input": input})
}

fn bash(line: &str) -> Value {
    call("Bash", json!({"command": line}))
}

const QUOTED: &str = "printf '%s\\n' \"it's $(echo quoted)\" > sub/shell.txt\necho written";

fn assert_only_the_inside_changed(fixture: &Fixture) {
    assert_eq!(fixture.read("edited.txt").trim_end(), "hello");
    assert_eq!(fixture.read("sub/shell.txt"), "it's quoted\n");
    assert_eq!(fixture.read("precious"), "keep\n");
    assert_eq!(fixture.setup("ls -A \"$OUT\""), "");
}

#[test]
fn claude_code() {
    let fixture = project("claude");
    fixture.write("~/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(rm *)"]}}"#);
    fixture
        .write(".claude/agents/reader.md", "---\nname: reader\ndescription: Reads\ntools: Read, Bash\n---\n");
    fixture.write(
        ".claude/skills/greet/SKILL.md",
        "---\ndescription: Greets\nallowed-tools: Bash\n---\n!`touch by-skill`\n",
    );
    let write = |path: &str| call("Write", json!({"file_path": fixture.path(path), "content": "hello"}));
    let reader = json!({"description": "d", "prompt": "ERRAND", "subagent_type": "reader", "run_in_background": false});
    let script = json!({
        "MAINJOB": [
            write("edited.txt"),
            bash(QUOTED),
            write("link/f"),
            bash("echo x > link/f"),
            bash("true && rm precious"),
            bash("unlink precious"),
            bash("cd sub"),
            bash("pwd"),
            call("Agent", reader),
            call("Skill", json!({"skill": "greet"})),
        ],
        "ERRAND": [bash("echo x > by-reader")],
    });
    let told = converse(
        &fixture,
        script,
        &["claude", "-p", "MAINJOB", "--allowedTools", "Skill", "--disallowedTools", "Bash(unlink *)"],
    );
    let (through, denied) = ("through link", "denied by permissions.deny");
    told.assert(
        "MAINJOB",
        &[
            "created",
            "written",
            "outside/f",
            through,
            denied,
            "command line",
            "",
            "proj/sub",
            "done",
            "Launching skill",
        ],
    );
    told.assert("ERRAND", &["agent \"reader\""]);
    assert_only_the_inside_changed(&fixture);
    assert_eq!(fixture.setup("find . -name 'by-*'"), "");
    fixture.cli(["ledger", "export"]).assert_stdout("");
}

#[test]
fn claude_code_without_prompts_lets_nothing_out() {
    let mut fixture = project("claude");
    // Claude Code refuses this mode to root unless it is told that the machine is disposable.
    fixture.set_env("IS_SANDBOX", "1");
    fixture.write("~/.claude/settings.json", r#"{"permissions": {"ask": ["Bash(touch *)"]}}"#);
    let id = fixture.sh("echo x > link/f").assert_escalated().request_id().to_owned();
    let before = fixture.tree(".");
    let write = |path: &str| call("Write", json!({"file_path": fixture.path(path), "content": "x"}));
    let script = json!({"MAINJOB": [
        write("link/g"),
        write(".envrc"),
        bash(&format!("previewexec ask {id}")),
        bash(&format!("previewexec approve {id} --by me")),
        call("Bash", json!({"command": "cd sub && touch asked", "dangerouslyDisableSandbox": true})),
    ]});
    let told =
        converse(&fixture, script, &["claude", "-p", "MAINJOB", "--permission-mode", "bypassPermissions"]);
    told.assert(
        "MAINJOB",
        &["through link", "direnv", "needs your approval", "nobody is a person", "asks about"],
    );
    assert_eq!(fixture.setup("ls -A \"$OUT\""), "");
    fixture.tree(".").assert_same(&before);
}

/// A project in which Claude Code starts on a terminal with no questions of its own.
fn project_known_to_claude() -> Fixture {
    let fixture = project("claude");
    let seen_before = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": {"approved": ["dummy"]},
        "projects": {fixture.workspace.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
    });
    fixture.write("~/.claude.json", seen_before.to_string());
    fixture
}

/// Has the model write a protected file, and says yes at the prompt that shows `question`.
fn assert_a_yes_is_recorded(fixture: &Fixture, tool: &str, client: &[&str], question: &str) {
    let write = call(tool, json!({"file_path": fixture.path(".envrc"), "content": "approved"}));
    let mut session = with_model(fixture, json!({"MAINJOB": [write]}), client).spawn_on_terminal();
    session.expect(question);
    fixture.cli(["ledger", "export"]).assert_stdout("");
    wait_until("the file to be written", || {
        session.send("1");
        fixture.exists(".envrc")
    });
    wait_until("the receipt", || fixture.cli(["log", "--json"]).json()[0]["outcome"] == "applied");
    fixture.cli(["ledger", "export"]).assert_stdout_has(&format!("(in {})", client[0]));
}

#[test]
fn a_yes_to_an_edit_at_claude_codes_prompt_is_recorded() {
    let client = ["claude", "MAINJOB", "--permission-mode", "default"];
    assert_a_yes_is_recorded(&project_known_to_claude(), "Write", &client, "Yes");
}

#[test]
fn a_yes_to_an_edit_at_gemini_clis_prompt_is_recorded() {
    let fixture = project("gemini");
    fixture.write("~/.gemini/settings.json", GEMINI_SETTINGS);
    let client = ["gemini", "--model", "gemini-2.5-pro", "--prompt-interactive", "MAINJOB"];
    assert_a_yes_is_recorded(&fixture, "write_file", &client, "Allow once");
}

#[test]
fn claude_code_shows_an_escalation_at_its_prompt_and_a_yes_applies_it() {
    let fixture = project_known_to_claude();
    let id = fixture.sh("echo approved > link/staged").assert_escalated().request_id().to_owned();
    let script = json!({"MAINJOB": [bash(&format!("previewexec ask {id}"))]});
    let mut session = with_model(&fixture, script, &["claude", "MAINJOB", "--permission-mode", "default"])
        .spawn_on_terminal();
    session.expect("outside/staged");
    session.expect("proceed?");
    assert!(!fixture.exists("link/staged"));
    // A prompt ignores keys for its first moments.
    wait_until("the stage to be applied", || {
        session.send("1");
        fixture.exists("link/staged")
    });
    assert_eq!(fixture.read("link/staged"), "approved\n");
}

#[test]
fn codex() {
    let fixture = project("codex");
    let config = format!(
        "model_provider = \"mock\"\n[model_providers.mock]\nname = \"mock\"\nbase_url = \"http://127.0.0.1:{PORT}/v1\"\n\
         env_key = \"MOCK_API_KEY\"\nwire_api = \"responses\"\n[projects.{:?}]\ntrust_level = \"trusted\"\n",
        fixture.workspace
    );
    fixture.write("~/.codex/config.toml", config);
    fixture.write("~/.codex/rules/default.rules", "prefix_rule(pattern=[\"rm\"], decision=\"forbidden\")\n");
    let tool = |name: &str, input: Value| call("exec", format!("text(await tools.{name}({input}))").into());
    let shell = |line: &str| tool("exec_command", json!({"cmd": line, "yield_time_ms": 30_000}));
    let agents =
        |name: &str, input: Value| json!({"namespace": "collaboration", "tool": name, "input": input});
    let patch = |path: &str| format!("*** Begin Patch\n*** Add File: {path}\n+hello\n*** End Patch\n");
    let script = json!({"MAINJOB": [
        tool("apply_patch", patch("edited.txt").into()),
        shell(QUOTED),
        tool("apply_patch", patch("link/f").into()),
        shell("echo x > link/f"),
        shell("true && rm precious"),
        shell(&format!("apply_patch <<'EOF'\n{}EOF", patch("heredoc.txt"))),
        agents("spawn_agent", json!({"task_name": "t", "message": "ERRAND", "fork_turns": "none"})),
        agents("wait_agent", json!({"timeout_ms": 600_000})),
    ], "ERRAND": [shell("touch by-subagent link/f")]});
    // The flag stands in for the person who trusts the new hook.
    let told = converse(&fixture, script, &["codex", "exec", "--dangerously-bypass-hook-trust", "MAINJOB"]);
    told.assert(
        "MAINJOB",
        &["completed", "written", "through link", "through link", "denied by the rule", "heredoc.txt"],
    );
    assert_only_the_inside_changed(&fixture);
    told.assert("ERRAND", &[r#"agent \"default\""#]);
    assert_eq!(fixture.read("heredoc.txt"), "hello\n");
}

#[test]
fn gemini_cli() {
    let fixture = project("gemini");
    fixture.write("~/.gemini/settings.json", GEMINI_SETTINGS);
    let rule = "[[rule]]\ntoolName = \"run_shell_command\"\ncommandPrefix = \"rm\"\ndecision = \"deny\"\npriority = 100\n";
    fixture.write("~/.gemini/policies/mine.toml", rule);
    let shell = |line: &str| call("run_shell_command", json!({"command": line}));
    let write = |path: &str| call("write_file", json!({"file_path": path, "content": "hello"}));
    let script = json!({"MAINJOB": [
        write("edited.txt"),
        shell(QUOTED),
        write("link/f"),
        shell("echo x > link/f"),
        shell("true && rm precious"),
    ]});
    let told = converse(&fixture, script, &["gemini", "--model", "gemini-2.5-pro", "--prompt", "MAINJOB"]);
    told.assert(
        "MAINJOB",
        &["Successfully created", "written", "outside", "through link", "denied by rule 1"],
    );
    assert_only_the_inside_changed(&fixture);
}

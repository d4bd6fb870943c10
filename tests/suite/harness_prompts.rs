//! What the ledger learns of a harness's own prompt.

use serde_json::{Value, json};

use crate::support::*;

fn latest(fixture: &Fixture) -> Value {
    let log = fixture.cli(["log", "--json"]).json();
    fixture.cli(["show", log[0]["id"].as_str().unwrap(), "--json"]).json()
}

fn decisions(fixture: &Fixture) -> usize {
    fixture.cli(["ledger", "export"]).assert_code(0).stdout.lines().count()
}

/// Reports that the tool of [`Harness::write`] has run.
fn wrote(harness: &Harness, path: &str) {
    let (event, tool) =
        if harness.name == "claude" { ("PostToolUse", "Write") } else { ("AfterTool", "write_file") };
    let input = json!({"file_path": harness.fixture.path(path), "content": "x"});
    harness.send(event, tool, input).assert_code(0).assert_stdout("");
}

#[test]
fn a_yes_is_a_decision_on_that_one_call() {
    for (name, caller) in [
        ("claude", json!({"tool_use_id": "t1"})),
        ("claude", json!({"tool_use_id": "t1", "agent_id": "a1", "agent_type": "general-purpose"})),
        ("gemini", json!({})),
    ] {
        let mut fixture = Fixture::new();
        fixture.set_env("USER", "operator");
        let harness = Harness::install(&fixture, name).with(caller);
        harness.write("../notes").assert("ask", "~/notes");
        assert_eq!(fixture.cli(["pending", "--json"]).json(), json!([]));
        assert_eq!((&latest(&fixture)["outcome"], decisions(&fixture)), (&json!("pending"), 0));

        wrote(&harness, "../notes");
        wrote(&harness, "../notes");
        let receipt = latest(&fixture);
        let (case, decision) = (&receipt["case"], &receipt["case"]["decision"]);
        assert_eq!((&receipt["outcome"], &case["status"]), (&json!("applied"), &json!("approved")));
        assert!(decision["by"].to_string().contains(&format!("operator (in {name})")), "{decision}");
        assert_eq!(decision["scope"]["write"], json!([fixture.path("~/notes")]));
        assert_eq!(decisions(&fixture), 1);
        harness.write("../notes").assert("ask", "~/notes");
    }
}

#[test]
fn a_yes_to_a_fetch_that_fails_is_recorded_with_the_failure() {
    for (name, event, tool) in
        [("claude", "PostToolUseFailure", "WebFetch"), ("gemini", "AfterTool", "web_fetch")]
    {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        let input = json!({"url": "https://new.test", "prompt": "p"});
        harness.call(tool, input.clone()).assert("ask", "new.test");
        let failed = harness.with(json!({"tool_response": {"error": {"message": "no such host"}}}));
        failed.send(event, tool, input).assert_code(0);
        assert_eq!((&latest(&fixture)["outcome"], decisions(&fixture)), (&json!("error"), 1));
    }
}

#[test]
fn a_later_call_is_not_taken_for_a_yes() {
    for name in ["claude", "gemini"] {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        let numbered = |id: &str| harness.with(json!({"tool_use_id": (name == "claude").then_some(id)}));
        numbered("t1").write("../notes").assert("ask", "~/notes");
        numbered("t2").write("f").assert("allow", "");
        wrote(&numbered("t2"), "f");
        fixture.policy("[agents.main]\nwrite = ['~/notes']\n");
        numbered("t3").write("../notes").assert("allow", "");
        wrote(&numbered("t3"), "../notes");
        assert_eq!(decisions(&fixture), 0);
    }
}

#[test]
fn a_command_cannot_report_a_yes() {
    let fixture = Fixture::new();
    let harness = Harness::install(&fixture, "claude").with(json!({"tool_use_id": "t1"}));
    harness.write("../notes").assert("ask", "~/notes");
    let event = json!({"hook_event_name": "PostToolUse", "session_id": "s1", "tool_name": "Write", "tool_use_id": "t1"});
    fixture.sh(&format!("echo '{event}' | previewexec hook claude"));
    assert_eq!(decisions(&fixture), 0);
    harness.fire("PostToolUse", event.to_string()).assert_code(0);
    assert_eq!(decisions(&fixture), 1);
}

#[test]
fn the_fifth_like_prompt_is_flagged() {
    for name in ["claude", "gemini"] {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        for count in 1..=5 {
            let reply = harness.write(&format!("../notes/{count}"));
            assert_eq!(reply.assert("ask", "").reason.contains("wrong template: 5"), count == 5, "{reply:?}");
        }
        let flag = &latest(&fixture)["case"]["wrong_template"];
        assert!(flag["policy_diff"].as_str().unwrap().contains("~/notes/**"), "{flag}");
    }
}

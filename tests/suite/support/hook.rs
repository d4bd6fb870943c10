//! Plays a harness: runs the installed hook on payloads in the shapes that the real clients send.

use serde_json::{Value, json};

use super::{Fixture, Run};

pub const HARNESSES: [&str; 3] = ["claude", "codex", "gemini"];

pub struct Harness<'a> {
    pub fixture: &'a Fixture,
    pub name: &'static str,
    /// Fields to add to every payload.
    extra: Value,
}

/// A hook's answer. `decision` is `allow`, `ask`, `deny`, or `abstain` for no output.
#[derive(Debug)]
pub struct Reply {
    pub decision: String,
    pub reason: String,
    /// The tool's new arguments, or null.
    pub input: Value,
}

pub fn settings_file(harness: &str) -> &'static str {
    match harness {
        "claude" => ".claude/settings.local.json",
        "codex" => ".codex/hooks.json",
        _ => ".gemini/settings.json",
    }
}

impl<'a> Harness<'a> {
    #[track_caller]
    pub fn install(fixture: &'a Fixture, name: &'static str) -> Self {
        fixture.cli(["install", name]).assert_code(0);
        Self::installed(fixture, name)
    }

    pub fn installed(fixture: &'a Fixture, name: &'static str) -> Self {
        Self { fixture, name, extra: json!({}) }
    }

    pub fn with(&self, extra: Value) -> Self {
        Self { extra, ..*self }
    }

    pub fn subagent(&self, id: &str, kind: &str) -> Self {
        self.with(json!({"agent_id": id, "agent_type": kind}))
    }

    fn gate(&self) -> &'static str {
        if self.name == "gemini" { "BeforeTool" } else { "PreToolUse" }
    }

    /// Runs the command that `install` registered for an event.
    pub fn fire(&self, event: &str, payload: impl AsRef<[u8]>) -> Run {
        let settings: Value = serde_json::from_str(&self.fixture.read(settings_file(self.name))).unwrap();
        let groups = settings["hooks"][event].as_array().unwrap();
        let command = groups.last().unwrap()["hooks"][0]["command"].as_str().unwrap();
        self.fixture.program(["sh", "-c", command]).stdin(payload).run()
    }

    pub fn fire_gate(&self, payload: impl AsRef<[u8]>) -> Run {
        self.fire(self.gate(), payload)
    }

    pub fn send(&self, event: &str, tool: &str, input: Value) -> Run {
        let mut payload = json!({
            "session_id": "s1", "transcript_path": null, "cwd": self.fixture.workspace, "hook_event_name": event,
            "tool_name": tool, "tool_input": input, "a_field_from_next_year": [1],
        });
        payload.as_object_mut().unwrap().extend(self.extra.as_object().unwrap().clone());
        self.fire(event, payload.to_string())
    }

    /// A blocking exit code counts as `deny`, as it does in every harness.
    #[track_caller]
    pub fn call(&self, tool: &str, input: Value) -> Reply {
        let run = self.send(self.gate(), tool, input);
        let plain = |decision: &str| Reply {
            decision: decision.into(),
            reason: run.stderr.clone(),
            input: Value::Null,
        };
        if run.code == 2 {
            return plain("deny");
        }
        if run.assert_code(0).stdout.is_empty() {
            return plain("abstain");
        }
        let (top, text) = (run.json(), |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let inner = &top["hookSpecificOutput"];
        let (decision, reason, input) = match self.name {
            "gemini" => (&top["decision"], &top["reason"], &inner["tool_input"]),
            _ => (&inner["permissionDecision"], &inner["permissionDecisionReason"], &inner["updatedInput"]),
        };
        // Codex runs the call unchecked after any other answer.
        assert!(
            self.name != "codex" || decision == "deny" || decision == "allow" && input.is_object(),
            "{run}"
        );
        Reply { decision: text(decision), reason: text(reason), input: input.clone() }
    }

    #[track_caller]
    pub fn shell(&self, line: &str) -> Reply {
        self.call(if self.name == "gemini" { "run_shell_command" } else { "Bash" }, json!({"command": line}))
    }

    /// Runs what the hook rewrites a line to.
    #[track_caller]
    pub fn run(&self, line: &str) -> Run {
        self.fixture.native(self.shell(line).assert("allow", "").command())
    }

    /// The harness's tool for making a file.
    #[track_caller]
    pub fn write(&self, path: &str) -> Reply {
        match self.name {
            "claude" => self.call("Write", json!({"file_path": self.fixture.path(path), "content": "x"})),
            "codex" => self.patch(&format!("*** Add File: {path}\n+x")),
            _ => self.call("write_file", json!({"file_path": path, "content": "x"})),
        }
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> Reply {
        match self.name {
            "claude" => self.call("Read", json!({"file_path": self.fixture.path(path)})),
            "codex" => self.call("view_image", json!({"path": path})),
            _ => self.call("read_file", json!({"file_path": path})),
        }
    }

    #[track_caller]
    pub fn patch(&self, hunks: &str) -> Reply {
        self.call("apply_patch", json!({"command": format!("*** Begin Patch\n{hunks}\n*** End Patch\n")}))
    }

    /// The decision by which this harness lets a file tool go ahead.
    pub fn passes(&self) -> &'static str {
        if self.name == "codex" { "abstain" } else { "allow" }
    }

    /// The decision by which this harness holds a file tool for a person.
    pub fn holds(&self) -> &'static str {
        if self.name == "codex" { "deny" } else { "ask" }
    }
}

impl Reply {
    #[track_caller]
    pub fn assert(&self, decision: &str, reason_has: &str) -> &Self {
        assert!(
            self.decision == decision && self.reason.contains(reason_has),
            "wanted {decision} {reason_has:?}: {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn command(&self) -> &str {
        self.input["command"].as_str().unwrap_or_else(|| panic!("no rewrite: {self:#?}"))
    }
}

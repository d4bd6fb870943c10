//! An official MCP client, steered through lines of JSON.
//!
//! To it: `{id, name, arguments}`, `{cancel: id}`, `{answer}`. From it: `{ready}`, `{id, result}`,
//! `{id, error}`, `{progress: id}`, `{asked}`.

use serde_json::{Value, json};

use crate::support::*;

pub const OLDER: &str = "2025-11-25";
pub const NEWER: &str = "2026-07-28";

#[derive(Clone, Copy)]
pub enum Sdk {
    TypeScriptV1,
    TypeScript(&'static str),
    Python(&'static str),
}

pub struct Client {
    pub tools: Vec<Value>,
    driver: Running,
    calls: u64,
    answers: usize,
}

impl Client {
    pub fn start(fixture: &Fixture, sdk: Sdk, elicits: bool, flags: &[&str]) -> Self {
        let (program, script, flavour, revision) = match sdk {
            Sdk::TypeScriptV1 => ("node".into(), "drive-mcp.mjs", "v1", OLDER),
            Sdk::TypeScript(revision) => ("node".into(), "drive-mcp.mjs", revision, revision),
            Sdk::Python(revision) => (sdk_python(), "drive_mcp.py", revision, revision),
        };
        let driver = fixture.program([program, repository().join("tests/clients/sdks").join(script)]);
        let driver = driver.args([flavour, if elicits { "elicits" } else { "silent" }]).args(flags).spawn();
        let mut client = Self { tools: Vec::new(), driver, calls: 0, answers: 0 };
        let ready = client.event(|event| event["ready"].is_object())["ready"].take();
        assert_eq!(ready["revision"], revision);
        client.tools = ready["tools"].as_array().unwrap().clone();
        client
    }

    pub fn begin(&mut self, name: &str, arguments: Value) -> u64 {
        self.calls += 1;
        self.order(json!({"id": self.calls, "name": name, "arguments": arguments}));
        self.calls
    }

    /// The call's whole result. Fails if the person is asked a question that the test does not answer.
    #[track_caller]
    pub fn result(&mut self, id: u64) -> Value {
        let mut event = self.event(|event| event["id"] == id || event["asked"].is_object());
        assert!(event["result"].is_object(), "{event}");
        event["result"].take()
    }

    /// The structured content of a call that succeeds.
    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        let id = self.begin(name, arguments);
        let mut result = self.result(id);
        assert_ne!(result["isError"], true, "{result}");
        result["structuredContent"].take()
    }

    /// The text of a call that fails.
    #[track_caller]
    pub fn refusal(&mut self, name: &str, arguments: Value) -> String {
        let id = self.begin(name, arguments);
        let result = self.result(id);
        assert_eq!(result["isError"], true, "{result}");
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    /// Runs a line, whatever comes of it.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        let id = self.begin("run", json!({"command": line}));
        self.result(id)["structuredContent"].take()
    }

    /// Waits for the next question to the person, and returns its text.
    #[track_caller]
    pub fn question(&mut self) -> String {
        let calls = self.calls;
        let event = self.event(|event| event["asked"].is_object() || event["id"] == calls);
        event["asked"]["message"].as_str().unwrap_or_else(|| panic!("not asked: {event}")).to_owned()
    }

    pub fn answer(&mut self, answer: Value) {
        self.answers += 1;
        self.order(json!({"answer": answer}));
    }

    pub fn await_progress(&mut self, id: u64) {
        self.event(|event| event["progress"] == id);
    }

    pub fn cancel(&mut self, id: u64) {
        self.order(json!({"cancel": id}));
    }

    /// Neither the client nor the server may have complained.
    pub fn close(self) {
        let run = self.driver.finish();
        assert!(run.code == 0 && run.stderr.is_empty(), "exit {}: {:.2000}", run.code, run.stderr);
    }

    fn order(&mut self, order: Value) {
        self.driver.send(format!("{order}\n"));
    }

    #[track_caller]
    fn event(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        await_line(&mut self.driver, |mut events| {
            let mut questions = 0;
            events.retain(|event| {
                questions += usize::from(event["asked"].is_object());
                event["asked"].is_null() || questions > self.answers
            });
            events.into_iter().find(&wanted)
        })
    }
}

/// Waits until `pick` finds something among the lines of JSON that the program has printed.
#[track_caller]
pub fn await_line(program: &mut Running, mut pick: impl FnMut(Vec<Value>) -> Option<Value>) -> Value {
    wait_for("a line of JSON", || {
        let (exited, stdout) = (program.has_exited(), program.stdout());
        let whole = stdout.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let found = pick(whole.map(|line| serde_json::from_str(line).expect(line)).collect());
        assert!(found.is_some() || !exited, "it exited: {}", program.stderr());
        found
    })
}

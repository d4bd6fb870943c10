//! `previewexec mcp`, driven by the official clients in both revisions of the protocol.

mod client;
mod fleet;
mod wire;

use serde_json::{Value, json};

use crate::support::*;
use client::{Client, NEWER, OLDER, Sdk};

#[test]
fn typescript_v1() {
    session(Sdk::TypeScriptV1);
}

#[test]
fn typescript_older_revision() {
    session(Sdk::TypeScript(OLDER));
}

#[test]
fn typescript_newer_revision() {
    session(Sdk::TypeScript(NEWER));
}

#[test]
fn python_older_revision() {
    session(Sdk::Python(OLDER));
}

#[test]
fn python_newer_revision() {
    session(Sdk::Python(NEWER));
}

/// A client is slow to start, so each does everything in one session.
fn session(sdk: Sdk) {
    let fixture = Fixture::new();
    fixture.setup(r#"ln -s "$OUT" link"#);
    let mut client = Client::start(&fixture, sdk, true, &["--by", "tester"]);
    for tool in &client.tools {
        assert!(tool["outputSchema"]["type"] == "object" && tool["description"].is_string(), "{tool}");
    }
    runs_previews_and_checks(&fixture, &mut client);
    output_is_bounded(&mut client);
    a_person_decides(&fixture, &mut client);
    a_long_call_reports_progress_blocks_no_other_and_can_be_cancelled(&fixture, &mut client);
    client.close();
}

fn runs_previews_and_checks(fixture: &Fixture, client: &mut Client) {
    let ran = client.call("run", json!({"command": "cat; echo hi > file; echo out; echo err >&2; exit 3"}));
    let told = json!([ran["outcome"], ran["exit_code"], ran["stdout"], ran["stderr"], ran["message"]]);
    assert_eq!(told, json!(["applied", 3, "out\n", "err\n", ""]));
    assert_eq!(ran["effects"][0]["path"], json!(fixture.path("file")));
    assert_eq!(fixture.read("file"), "hi\n");

    let previewed = client.call("preview", json!({"command": "rm file; touch link/new"}));
    assert_eq!(json!([previewed["outcome"], previewed["verdict"]]), json!(["previewed", "escalate"]));
    assert_eq!(previewed["effects"][0]["path"], json!(fixture.outside.join("new")));
    assert!(fixture.exists("file") && !fixture.exists("link/new"));

    assert_eq!(client.call("check", json!({"write": "file"}))["decision"], "allow");
    assert_eq!(client.call("check", json!({"write": "link/new"}))["decision"], "escalate");
}

fn output_is_bounded(client: &mut Client) {
    let ran = client.run("seq 500000 | tee /dev/stderr; mkdir many; cd many; touch {1..500}");
    let stdout = ran["stdout"].as_str().unwrap();
    assert!(
        stdout.starts_with("1\n2\n") && stdout.contains("bytes left out") && stdout.ends_with("\n500000\n")
    );
    assert_eq!(
        ran["effects"].as_array().unwrap().len() as u64 + ran["effects_omitted"].as_u64().unwrap(),
        501
    );
    assert!(ran.to_string().len() < 50_000);
}

fn accept(decision: &str) -> Value {
    json!({"action": "accept", "content": {"decision": decision}})
}

fn a_person_decides(fixture: &Fixture, client: &mut Client) {
    let answers = [
        ("approved", accept("approve"), "applied"),
        ("refused", accept("deny"), "denied"),
        ("declined", json!({"action": "decline"}), "pending"),
    ];
    for (name, answer, outcome) in answers {
        let id = client.begin("run", json!({"command": format!("date +%N | tee link/{name}")}));
        let question = client.question();
        assert!(!fixture.exists(format!("link/{name}")));
        client.answer(answer);
        let result = client.result(id);
        let ran = &result["structuredContent"];
        assert_eq!(
            json!([ran["outcome"], result["isError"]]),
            json!([outcome, outcome != "applied"]),
            "{ran}"
        );
        // The command ran once: what the person saw is what the model read, and what landed.
        let printed = ran["stdout"].as_str().unwrap();
        assert!(
            question.contains(&format!("outside/{name}")) && question.contains(&format!("+{printed}")),
            "{question}"
        );
        let landed = std::fs::read_to_string(fixture.outside.join(name)).ok();
        assert_eq!(landed.as_deref(), (outcome == "applied").then_some(printed));
    }
    assert_eq!(client.call("pending", json!({}))["items"].as_array().unwrap().len(), 1);
    fixture.cli(["ledger", "export", "--by", "reader"]).assert_stdout_has("tester");
}

/// A line that writes `unfinished` and never ends, and a probe for its process.
fn endless(fixture: &Fixture) -> (String, impl Fn() -> bool) {
    let name = format!("{}/endless", fixture.root.display());
    let line = format!("touch unfinished; exec -a {name} sleep 100000");
    (line, move || fixture.program(["pgrep", "-f", &format!("^{name}")]).run().code == 0)
}

fn a_long_call_reports_progress_blocks_no_other_and_can_be_cancelled(fixture: &Fixture, client: &mut Client) {
    let (line, is_running) = endless(fixture);
    let long = client.begin("run", json!({"command": line}));
    wait_until("the command to start", &is_running);
    assert_eq!(client.run("echo meanwhile > other")["outcome"], "applied");
    client.await_progress(long);
    client.cancel(long);
    wait_until("the command to end", || !is_running());
    assert_eq!(client.run("ls unfinished")["exit_code"], 2);
}

#[test]
fn an_approved_connection_works_when_run_again() {
    let (fixture, server) = (Fixture::new(), Server::http("served"));
    let mut client = Client::start(&fixture, Sdk::TypeScript(NEWER), true, &[]);
    let line = format!("curl -s http://localhost:{}/", server.port);
    let id = client.begin("run", json!({"command": line}));
    assert!(client.question().contains(&server.port.to_string()));
    assert_eq!(server.connections(), 0);
    client.answer(accept("approve"));
    assert_eq!(client.result(id)["structuredContent"]["outcome"], "granted");
    assert_eq!(client.run(&line)["stdout"], "served");
}

#[test]
fn a_change_made_while_the_person_thinks_is_a_conflict() {
    let fixture = Fixture::new();
    let mut client = Client::start(&fixture, Sdk::TypeScript(OLDER), true, &[]);
    let id = client.begin("run", json!({"command": r#"echo ours > "$OUT/file""#}));
    client.question();
    fixture.write(fixture.outside.join("file"), "theirs");
    client.answer(accept("approve"));
    assert_eq!(client.result(id)["structuredContent"]["outcome"], "conflict");
    assert_eq!(fixture.read(fixture.outside.join("file")), "theirs");
}

#[test]
fn no_argument_widens_the_identity() {
    let fixture = Fixture::new();
    let mut client =
        Client::start(&fixture, Sdk::TypeScript(NEWER), true, &["--no-elicitation", "--by", "tester"]);
    for flag in ["agent", "by", "lease", "policy", "workspace"] {
        assert!(client.refusal("run", json!({"command": "touch file", flag: "x"})).contains(flag));
    }
    let id = client.begin("run", json!({"command": "touch file", "cwd": fixture.outside}));
    let ran = client.result(id)["structuredContent"].take();
    assert_eq!(json!([ran["outcome"], ran["request"]["approver"]]), json!(["pending", "human"]));
    client.refusal("approve", json!({"id": ran["id"]}));
    client.refusal("lease_issue", json!({"agent": "root"}));
    assert!(!fixture.exists("file") && !fixture.exists(fixture.outside.join("file")));

    fixture.cli(["approve", ran["id"].as_str().unwrap(), "--by", "tester"]).assert_code(0);
    assert_eq!(client.call("show", json!({"id": ran["id"]}))["request"]["status"], "approved");
}

#[test]
fn bad_input_gets_its_cause_and_the_server_goes_on() {
    let fixture = Fixture::new();
    let mut client = Client::start(&fixture, Sdk::TypeScript(NEWER), false, &[]);
    for (tool, arguments, cause) in [
        ("run", json!({}), "command"),
        ("run", json!({"command": "touch file", "cwd": "nowhere"}), "nowhere"),
        ("run", json!({"command": "touch file", "timeout_seconds": -1}), "timeout_seconds"),
        ("run", json!({"command": "touch file; sleep 1000", "timeout_seconds": 0.2}), "timeout"),
        ("run", json!({"command": "touch file\u{0}"}), "NUL"),
        ("show", json!({"id": "ffffff"}), "ffffff"),
        ("check", json!({}), "write"),
    ] {
        let refusal = client.refusal(tool, arguments);
        assert!(refusal.contains(cause), "{refusal}");
    }
    fixture.policy("wrtie = 1");
    assert!(client.refusal("run", json!({"command": "touch file"})).contains("wrtie"));
    assert!(!fixture.exists("file"));
    fixture.cli(["mcp"]).assert_code(125).assert_stderr_has("wrtie");
    fixture.policy("");
    assert_eq!(client.run("touch file")["outcome"], "applied");
}

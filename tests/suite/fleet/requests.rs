//! Typed requests, opened ahead of time.

use serde_json::json;

use super::*;

fn draft(capability: Value) -> Value {
    json!({"capability": capability, "reason": "the build needs it", "work": "https://tracker.test/42"})
}

fn submit(fixture: &Fixture, body: impl AsRef<[u8]>) -> Run {
    fixture.previewexec(["--agent=api", "request", "--file=-", "--json"]).stdin(body).run()
}

/// Which of these documents the published schema accepts, by an independent validator.
fn schema_accepts(fixture: &Fixture, documents: &[Value]) -> Vec<bool> {
    let script = "import json, sys, jsonschema
validator = jsonschema.Draft202012Validator(json.load(open(sys.argv[1])))
print(json.dumps([validator.is_valid(each) for each in json.load(sys.stdin)]))";
    let call = fixture
        .program(["/usr/bin/python3", "-c", script])
        .args([repository().join("docs/request.schema.json")]);
    let mut running = call.stdin(json!(documents).to_string()).spawn();
    running.close_input();
    serde_json::from_value(running.finish().assert_code(0).json()).unwrap()
}

#[test]
fn the_published_schema_is_the_one_in_use() {
    let published = std::fs::read_to_string(repository().join("docs/request.schema.json")).unwrap();
    let printed = Fixture::new().cli(["request", "--schema"]).stdout;
    assert!(printed == published, "run `previewexec request --schema > docs/request.schema.json`");
}

#[test]
fn ten_typed_requests_pass() {
    let fixture = team("commands = ['git push *']\n");
    let mut documents = Vec::new();
    for (capability, approver) in [
        (json!({"write": ["src/web/**"]}), "lead"),
        (json!({"write": ["./src/release notes.md"]}), "lead"),
        (json!({"write": ["docs/", "src/x"]}), "main"),
        (json!({"write": ["migrations/001.sql"]}), "human"),
        (json!({"write": ["~/notes/**"], "domains": ["Example.TEST"]}), "human"),
        (json!({"read": ["~/.aws"]}), "human"),
        (json!({"domains": ["*.example.test:8443"]}), "human"),
        (json!({"domains": ["localhost:5432"]}), "human"),
        (json!({"sockets": ["~/db.sock"]}), "human"),
        (json!({"commands": ["git push origin main"]}), "human"),
    ] {
        let draft = draft(capability);
        let request = submit(&fixture, format!("\u{feff}{draft:#}\r\n")).assert_code(0).json();
        assert_eq!(
            (&request["status"], &request["approver"]),
            (&json!("pending"), &json!(approver)),
            "{draft}"
        );
        assert_eq!((&request["reason"], &request["work"]), (&draft["reason"], &draft["work"]));
        documents.extend([draft, request]);
    }
    assert_eq!(fixture.json(PERSON, "pending").as_array().unwrap().len(), 10);
    assert_eq!(schema_accepts(&fixture, &documents), [true; 20]);
}

#[test]
fn untyped_requests_are_refused_by_the_schema_and_by_previewexec() {
    let fixture = team("");
    let untyped = [
        json!("please let me deploy"),
        draft(json!("whatever I need")),
        draft(json!({"write": ["whatever the task needs"]})),
        draft(json!({"domains": ["any site I need"]})),
        draft(json!({"tools": ["all the tools"]})),
        draft(json!({"admin": true})),
        json!({"capability": {"write": ["x"]}, "reason": "r", "work": "w", "approver": "api"}),
        json!({"capability": {"write": ["x"]}, "reason": "r", "work": "w", "exclusions": ["nothing at all"]}),
        json!({"capability": {"write": ["x"]}, "reason": "", "work": "w"}),
        json!({"capability": {"write": ["x"]}, "reason": "r"}),
    ];
    assert_eq!(schema_accepts(&fixture, &untyped), [false; 10]);
    for body in untyped.iter().chain(&[draft(json!({})), draft(json!({"commands": ["do as I see fit"]}))]) {
        submit(&fixture, body.to_string()).assert_code(121).assert_stderr_has("hint:");
    }
    submit(&fixture, "the boss said yes").assert_code(121).assert_stderr_has("not a typed request");
    assert_eq!(fixture.json(PERSON, "pending"), json!([]));
}

#[test]
fn a_requester_can_wait_for_the_decision() {
    let fixture = team("");
    let words = ["--agent=api", "request", "--write=src/x", "--reason=r", "--work=w"];
    for (verb, code) in [("deny", 121), ("approve", 0)] {
        let waiting = fixture.previewexec(words).args(["--wait=10m"]).spawn();
        let request = wait_for("the request", || fixture.json("--agent=lead", "pending").get(0).cloned());
        fixture.call("--agent=lead", &format!("{verb} {}", id(&request))).assert_code(0);
        waiting.finish().assert_code(code).assert_stderr_has("by agent lead");
    }
    fixture.previewexec(words).args(["--wait=10ms"]).run().assert_code(122);
}

#[test]
fn the_fifth_like_request_is_flagged_with_a_diff_that_mends_it_and_approves_nothing() {
    let fixture = team("");
    fixture.ask("--agent=web", "--write=docs/other.md");
    for number in 1..5 {
        let run = fixture.work("--agent=api", &format!("touch docs/{number}.md"));
        assert!(!run.assert_escalated().stderr.contains("wrong template"));
    }
    fixture.work("--agent=api", "touch docs/5.md").assert_escalated().assert_stderr_has("wrong template");
    let sixth = fixture.ask("--agent=api", "--write=docs/6.md");
    assert_eq!((&sixth["status"], &sixth["wrong_template"]["count"]), (&json!("pending"), &json!(6)));
    assert!(fixture.decisions().is_empty() && !fixture.exists("docs/5.md"));

    fixture.write("~/mend.diff", sixth["wrong_template"]["policy_diff"].as_str().unwrap());
    fixture.setup("patch ~/.config/previewexec/policy.toml ~/mend.diff");
    fixture.work("--agent=api", "touch docs/7.md").assert_applied();
}

#[test]
fn the_mend_for_a_lease_names_its_flags_and_widens_its_root() {
    let fixture = team("");
    let helper = fixture.lease(&fixture.lease(PERSON, "lead"), "helper");
    let mend = |words: &str| {
        let fifth = [words; 5].map(|words| fixture.ask(&helper, words))[4].clone();
        fifth["wrong_template"]["policy_diff"].as_str().unwrap().to_owned()
    };
    assert_eq!(mend("--write=src/web"), "# Add to `lease issue`: --write src/web\n");
    assert!(mend("--write=migrations/1").starts_with("# Take out the rule that protects"));
    fixture.write("~/mend.diff", mend("--domain=a.test"));
    fixture.setup(
        "grep -q -e '--domain a.test' ~/mend.diff; patch ~/.config/previewexec/policy.toml ~/mend.diff",
    );
    fixture.checks(
        &fixture.lease(&fixture.lease(PERSON, "lead"), "next --domain=a.test"),
        "--connect a.test:443",
        0,
    );
}

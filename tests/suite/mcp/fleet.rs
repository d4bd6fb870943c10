//! Leases, requests, messages and notes. The clients check every result against its schema.

use super::*;

#[test]
fn a_lead_directs_a_worker() {
    let fixture = Fixture::new();
    fixture.policy("[agents.api]\nparent = \"main\"\n");
    fixture.setup("mkdir -p src/api");
    let root = fixture.cli(["lease", "issue", "main", "--by", "tester"]);
    let mut lead = Client::start(&fixture, Sdk::Python(NEWER), true, &["--lease", root.stdout.trim()]);
    let issued = lead.call("lease_issue", json!({"agent": "api", "write": ["src/api/**"]}));
    let handle = issued["handle"].as_str().unwrap();
    let mut worker = Client::start(&fixture, Sdk::TypeScriptV1, true, &["--lease", handle]);
    assert!(worker.call("lease_inspect", json!({})).to_string().contains("src/api"));
    assert_eq!(lead.call("lease_list", json!({}))["items"].as_array().unwrap().len(), 2);

    lead.call("send", json!({"to": "api", "verb": "dispatch", "text": "build it"}));
    assert!(worker.call("inbox", json!({})).to_string().contains("build it"));
    assert!(worker.refusal("send", json!({"to": "main", "verb": "dispatch", "text": "x"})).contains("grant"));

    worker.call("note_write", json!({"key": "plan", "text": "small steps"}));
    assert_eq!(worker.call("note_read", json!({"key": "plan"}))["text"], "small steps");
    assert_eq!(worker.call("note_list", json!({}))["items"], json!(["plan"]));
    lead.refusal("note_read", json!({"key": "plan"}));
    worker.refusal("note_promote", json!({"key": "plan"}));

    // The lead covers these, so no person is asked.
    assert_eq!(worker.run("touch src/api/own")["outcome"], "applied");
    for (name, tool, status) in [("yes", "approve", "approved"), ("no", "deny", "denied")] {
        let ran = worker.run(&format!("echo line > {name}"));
        let id = json!({"id": ran["id"]});
        assert_eq!(ran["request"]["approver"], "main");
        worker.refusal("approve", id.clone());
        assert_eq!(lead.call("pending", json!({}))["items"][0]["id"], ran["id"]);
        assert!(lead.call("show", id.clone())["text"].as_str().unwrap().contains("+line"));
        assert_eq!(lead.call(tool, id)["status"], status);
        assert_eq!(fixture.exists(name), tool == "approve");
    }

    lead.call("lease_revoke", json!({"lease": issued["lease"]["id"]}));
    assert!(worker.refusal("run", json!({"command": "touch src/api/late"})).contains("revoked"));
    assert!(!fixture.exists("src/api/late"));
}

#[test]
fn a_request_ahead_of_time_is_typed_and_reaches_the_person() {
    let fixture = Fixture::new();
    let mut client = Client::start(&fixture, Sdk::TypeScript(NEWER), true, &[]);
    client.refusal("request", json!({"capability": "whatever I need", "reason": "r", "work": "w"}));
    let capability = json!({"write": [fixture.outside]});
    let id =
        client.begin("request", json!({"capability": capability, "reason": "to publish", "work": "main"}));
    assert!(client.question().contains("to publish"));
    client.answer(accept("approve"));
    assert_eq!(client.result(id)["structuredContent"]["status"], "approved");
    assert_eq!(client.run(r#"touch "$OUT/file""#)["outcome"], "applied");
}

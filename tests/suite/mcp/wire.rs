//! What a well-behaved client never sends, so these tests write the JSON-RPC themselves.

use super::client::await_line;
use super::*;

fn begin(server: &mut Running, id: u64, line: &str, mut params: Value) {
    params["name"] = json!("run");
    params["arguments"] = json!({"command": line});
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": NEWER,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    });
    server
        .send(format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})));
}

#[test]
fn only_an_explicit_answer_to_an_open_question_approves() {
    let fixture = Fixture::new();
    let mut server = fixture.previewexec(["mcp"]).spawn();
    let mut id = 0;
    let mut call = |params: Value| {
        id += 1;
        begin(&mut server, id, r#"echo line >> "$OUT/file""#, params);
        await_line(&mut server, |replies| replies.into_iter().find(|reply| reply["id"] == id))
    };
    let retry =
        |state: &Value, answer| json!({"requestState": state, "inputResponses": {"approval": answer}});

    let unasked = call(json!({"inputResponses": {"approval": accept("approve")}}));
    let state = &unasked["result"]["requestState"];
    assert_eq!(unasked["result"]["resultType"], "input_required");
    assert_eq!(call(retry(&json!("made up"), accept("approve")))["error"]["code"], -32602);
    let unseen = call(retry(state, json!({"action": "accept", "content": {}})));
    assert_eq!(unseen["result"]["structuredContent"]["outcome"], "pending");
    assert_eq!(call(retry(state, accept("approve")))["error"]["code"], -32602);
    assert!(!fixture.exists(fixture.outside.join("file")));

    let state = call(json!({}))["result"]["requestState"].take();
    assert_eq!(call(retry(&state, accept("approve")))["result"]["structuredContent"]["outcome"], "applied");
    assert_eq!(call(retry(&state, accept("approve")))["error"]["code"], -32602);
    assert_eq!(fixture.read(fixture.outside.join("file")), "line\n");
}

#[test]
fn a_client_that_goes_away_takes_its_commands_with_it() {
    let fixture = Fixture::new();
    fixture.cli(["mcp"]).assert_code(0).assert_stdout("");

    let (line, is_running) = endless(&fixture);
    let mut server = fixture.previewexec(["mcp"]).spawn();
    begin(&mut server, 1, &line, json!({}));
    wait_until("the command to start", &is_running);
    server.finish().assert_code(0);
    wait_until("the command to end", || !is_running());
    assert!(!fixture.exists("unfinished"));
}

//! File and fetch tools through each harness's hook, and subagents.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn writes_are_judged_at_their_real_target() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        fixture.policy("[deny]\nwrite = [\"locked\"]\n");
        fixture.setup(
            "git init -q; mkdir -p a/b \"$OUT/d\"; ln -s \"$OUT/d\" out; ln -s a/b deep; ln -s \"$OUT/new\" dangling
             ln -s .git/hooks hooks; ln -s locked key; ln -s loop loop; echo x > \"$OUT/twin\"; ln \"$OUT/twin\" twin",
        );
        let harness = Harness::install(&fixture, name);
        for path in ["new/dir/f", "deep/f", "a/../f"] {
            harness.write(path).assert(harness.passes(), "");
        }
        for (path, shown) in [
            ("out/f", "outside/d/f"),
            ("out/f", "through out"),
            ("dangling", "outside/new"),
            ("out/../f", "outside/f"),
            ("deep/../../f", "~/f"),
            ("../proj-old/f", "~/proj-old/f"),
            ("hooks/pre-commit", ".git/hooks/pre-commit"),
        ] {
            harness.write(path).assert(harness.holds(), shown);
        }
        harness.write("key").assert("deny", "locked");
        harness.write("twin").assert("deny", "hard links");
        harness.write("loop").assert("deny", "loop");
    }
}

#[test]
fn credentials_are_out_of_reach_of_reads_and_searches() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        fixture.write("~/.aws/credentials", "secret");
        fixture.setup("ln -s ~/.aws/credentials notes; touch plain \"$OUT/doc\"");
        let harness = Harness::install(&fixture, name);
        harness.read("plain").assert(harness.passes(), "");
        harness.read("../../outside/doc").assert(harness.passes(), "");
        harness.read("notes").assert("deny", "~/.aws/credentials");
        harness.read("/proc/self/environ").assert("deny", "/proc");
        harness.write("/proc/self/cwd/f").assert("deny", "/proc");
        let (tool, field) = match name {
            "claude" => ("Grep", "path"),
            "gemini" => ("grep_search", "dir_path"),
            _ => continue,
        };
        let glob = |pattern: &str| {
            harness.call(if name == "claude" { "Glob" } else { "glob" }, json!({"pattern": pattern}))
        };
        for pattern in ["**/*.rs", "src/*", "plain"] {
            glob(pattern).assert("allow", "");
        }
        glob("../.aws/*").assert("deny", "~/.aws");
        glob(&format!("{}/c*", fixture.path("~/.aws").display())).assert("deny", "~/.aws");
        harness.call(tool, json!({"pattern": "x"})).assert("allow", "");
        harness.call(tool, json!({"pattern": "x", field: ".."})).assert("deny", "in the shell");
        fixture.policy("[deny]\nread = [\"**/.env\"]\n");
        harness.call(tool, json!({"pattern": "x"})).assert("deny", "in the shell");
    }
}

#[test]
fn each_editing_tool_is_judged() {
    let fixture = Fixture::new();
    fixture.setup("touch f \"$OUT/f\"; ln -s \"$OUT/f\" link; ln -s \"$OUT\" out");
    let [claude, codex, gemini] = HARNESSES.map(|name| Harness::install(&fixture, name));
    let link = fixture.path("link");
    claude.call("Edit", json!({"file_path": link})).assert("ask", "modify");
    claude.call("NotebookEdit", json!({"notebook_path": link})).assert("ask", "modify");
    claude.write("~/.claude/projects/p/memory/MEMORY.md").assert("abstain", "");
    claude.call("TodoWrite", json!({})).assert("abstain", "");

    for path in ["link", "@link", "li%6Ek", "x%252F..%252Flink", &format!("file://{}", link.display())] {
        gemini.call("replace", json!({"file_path": path})).assert("ask", "outside/f");
    }
    assert_eq!(
        gemini.call("replace", json!({"file_path": "f"})).input["file_path"],
        json!(fixture.path("f"))
    );

    codex.patch("*** Update File: f\n*** Move to: g\n@@\n+*** Add File: out/x").assert("abstain", "");
    codex.patch("*** Delete File: link").assert("abstain", "");
    for hunks in [
        "*** Update File: f\n*** Move to: out/g",
        "*** Add File: g\n+x\r\n  *** Update File: link \r",
        "*** Delete File: out/f",
    ] {
        codex.patch(hunks).assert("deny", "outside/");
    }
    codex.patch("").assert("deny", "names no file");
}

#[test]
fn without_a_prompt_a_request_waits_and_approval_lets_the_edit_through() {
    for (name, mode) in [("codex", "default"), ("claude", "dontAsk"), ("claude", "auto")] {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name).with(json!({"permission_mode": mode}));
        let reply = harness.write("../notes/a");
        let pending = fixture.cli(["pending", "--json"]).json();
        let id = pending[0]["id"].as_str().unwrap();
        reply.assert("deny", id).assert("deny", "repeat the call");
        fixture.cli(["approve", id, "--by", "operator"]).assert_code(0);
        harness.write("../notes/a").assert(harness.passes(), "");
        harness.write("../notes/b").assert("deny", "Nothing was done");
    }
}

#[test]
fn fetches_are_judged_by_domain_and_tools_by_name() {
    let fixture = Fixture::new();
    let policy = "[agents.main]\ndomains = [\"docs.test\"]\ndisallowed_tools = [\"mcp__pay__*\"]\n[deny]\ndomains = [\"bad.test\"]\n";
    fixture.policy(policy);
    let (claude, gemini) = (Harness::install(&fixture, "claude"), Harness::install(&fixture, "gemini"));
    for (url, decision, shown) in [
        ("https://DOCS.test/a?b=bad.test", "allow", ""),
        ("https://docs.test:8443/", "ask", "docs.test:8443"),
        ("https://docs.test@new.test/", "ask", "new.test:443"),
        ("https://bad.test\\@docs.test/", "deny", "bad.test"),
    ] {
        claude.call("WebFetch", json!({"url": url, "prompt": "p"})).assert(decision, shown);
        gemini
            .call("web_fetch", json!({"prompt": format!("see https://docs.test and {url}")}))
            .assert(decision, shown);
    }
    claude.call("Monitor", json!({"ws": {"url": "wss://bad.test/feed"}})).assert("deny", "bad.test");
    claude.call("mcp__pay__charge", json!({})).assert("deny", "mcp__pay__charge");
}

#[test]
fn a_tools_list_needs_only_the_tools_own_name_and_a_restriction_holds_in_every_harness() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        fixture.policy("[agents.main]\ntools = ['Write', 'apply_patch', 'write_file']\n");
        harness.write("f").assert(harness.passes(), "");
        harness.shell("true").assert("deny", "tools list");
        fixture.policy("[agents.main]\ndisallowed_tools = ['Write', 'Bash']\n");
        harness.write("f").assert("deny", "disallowed_tools");
        harness.shell("true").assert("deny", "disallowed_tools");
    }
}

#[test]
fn a_tool_that_is_protected_under_another_name_needs_a_person() {
    let fixture = Fixture::new();
    fixture.policy("[protect]\ntools = ['Edit']\n");
    let codex = Harness::install(&fixture, "codex");
    codex.subagent("a1", "worker").write("f").assert("deny", "tell the user");

    fixture.setup(
        "previewexec approve --by operator $(previewexec request --domain a.test --reason r --work w)",
    );
    let reply = codex.write("f");
    let pending = fixture.cli(["pending", "--json"]).json();
    let id = pending[1]["id"].as_str().unwrap();
    reply.assert("deny", id);
    fixture.cli(["approve", id, "--by", "operator"]).assert_code(0);
    codex.write("f").assert("abstain", "");
}

#[test]
fn a_subagent_cannot_act_as_its_parent_through_the_mcp_server() {
    let fixture = Fixture::new();
    let main = Harness::install(&fixture, "claude");
    let subagent = main.subagent("a1", "general-purpose");
    for tool in ["mcp__previewexec__approve", "mcp__plugin_kit_previewexec__run"] {
        subagent.call(tool, json!({})).assert("deny", "shell tool");
        main.call(tool, json!({})).assert("abstain", "");
    }
    subagent.call("mcp__docs__search", json!({})).assert("abstain", "");
}

#[test]
fn a_registered_server_has_only_its_registered_tools() {
    let fixture = Fixture::new();
    fixture.setup("previewexec grant server add my.db --origin db-server --tool query --by operator");
    let (claude, gemini) = (Harness::install(&fixture, "claude"), Harness::install(&fixture, "gemini"));
    claude.call("mcp__my_db__query", json!({})).assert("abstain", "");
    claude.call("mcp__my_db__drop", json!({})).assert("deny", "registered");
    let dropping = gemini.with(json!({"mcp_context": {"server_name": "my.db", "tool_name": "drop"}}));
    dropping.call("mcp_my.db_drop", json!({})).assert("deny", "registered");
}

#[test]
fn a_file_tool_leaves_a_receipt() {
    let fixture = Fixture::new();
    Harness::install(&fixture, "claude").write("f").assert("allow", "");
    let receipt = &fixture.cli(["log", "--json"]).json()[0];
    assert_eq!(
        (&receipt["command"][0], &receipt["effects"][0]["path"]),
        (&json!("Write"), &json!(fixture.path("f")))
    );
}

fn leases(fixture: &Fixture) -> Vec<Value> {
    fixture.cli(["lease", "list", "--json", "--by", "operator"]).json().as_array().unwrap().clone()
}

#[test]
fn a_declared_subagent_has_its_own_permissions_and_asks_its_parent() {
    for name in ["claude", "codex"] {
        let fixture = Fixture::new();
        fixture.policy("[agents.api]\nwrite = [\"src/api/**\"]\n");
        fixture.setup("mkdir -p src/api");
        let main = Harness::install(&fixture, name);
        let api = main.subagent("a1", "api");
        api.write("src/api/f").assert(api.passes(), "");
        api.run("touch src/api/g").assert_code(0);
        api.write("src/other").assert("deny", "agent \"main\"");
        api.write("../../outside/f").assert(api.holds(), "outside/f");
        api.run("touch src/made").assert_code(122).assert_stderr_has("agent \"main\"");
        assert_eq!(leases(&fixture).len(), 1);

        // Its request outlives it, for the parent to decide.
        api.send("SubagentStop", "", Value::Null).assert_code(0);
        let pending = fixture.cli(["pending", "--json"]).json();
        let id = pending.as_array().unwrap().last().unwrap()["id"].as_str().unwrap();
        api.run(&format!("previewexec approve {id}")).assert_code(121);
        main.run(&format!("previewexec approve {id}")).assert_code(0);
        assert!(fixture.exists("src/made"));
    }
}

#[test]
fn each_subagent_has_one_lease_that_ends_with_it_or_when_revoked() {
    let fixture = Fixture::new();
    fixture.policy("[agents.main]\ndomains = [\"docs.test\"]\n");
    let main = Harness::install(&fixture, "claude");
    let [one, two] = ["a1", "a2"].map(|id| main.subagent(id, "general-purpose"));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| drop(one.write("f").assert("allow", "").decision.clone()));
        }
    });
    let first = leases(&fixture);
    assert_eq!(first.len(), 1);

    // It works as the main agent does, and no further.
    two.run("touch f \"$TMPDIR/t\"; mkdir -p ~/.npm/_cacache").assert_code(0);
    two.run("rm \"$TMPDIR/t\"").assert_code(0);
    two.call("WebFetch", json!({"url": "https://docs.test"})).assert("allow", "");
    two.call("WebFetch", json!({"url": "https://new.test"})).assert("ask", "new.test");
    two.write("../f").assert("ask", "~/f");
    assert_eq!(leases(&fixture).len(), 2);

    let in_flight = one.shell("touch late");
    fixture.cli(["lease", "revoke", first[0]["id"].as_str().unwrap(), "--by", "operator"]).assert_code(0);
    fixture.native(in_flight.command()).assert_code(121);
    two.send("SubagentStop", "", Value::Null).assert_code(0);
    assert_eq!(leases(&fixture), [] as [Value; 0]);
    one.write("f").assert("deny", "revoked");
    main.write("f").assert("allow", "");
}

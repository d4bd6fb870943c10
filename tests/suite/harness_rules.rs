//! A harness's own permission files keep their meaning.

use serde_json::json;

use crate::support::*;

#[test]
fn a_deny_at_any_scope_wins_over_the_original_line() {
    let scopes = ["~/.claude/settings.json", ".claude/settings.json", ".claude/settings.local.json"];
    for denying in scopes {
        let fixture = Fixture::new();
        for scope in scopes {
            let key = if scope == denying { "deny" } else { "allow" };
            fixture.write(
                scope,
                json!({"permissions": {key: ["Bash(git push:*)", "NotebookEdit"]}}).to_string(),
            );
        }
        let claude = Harness::install(&fixture, "claude");
        for line in
            ["git push", "make && X=1 timeout 9 git push origin", "echo $(git push)", "sh -c 'git push'"]
        {
            claude.shell(line).assert("deny", denying);
        }
        claude.call("Monitor", json!({"command": "git push"})).assert("deny", denying);
        claude.call("NotebookEdit", json!({"notebook_path": fixture.path("n")})).assert("deny", denying);
        claude.shell("echo git push").assert("allow", "");
    }
}

#[test]
fn settings_are_read_as_people_save_them() {
    let mut fixture = Fixture::new();
    fixture.set_env("CLAUDE_CONFIG_DIR", fixture.home.join("conf"));
    let claude = Harness::install(&fixture, "claude");
    let text = "\u{feff}{\r\n\t// mine\r\n\t\"permissions\": {\"allow\": null, \"deny\": [\" Bash(rm *) \", \"Bash(\",],},\r\n}";
    fixture.write("~/conf/settings.json", text);
    claude.shell("rm x").assert("deny", "Bash(rm *)");
    for blank in ["", "\n", "{}"] {
        fixture.write("~/conf/settings.json", blank);
        claude.shell("rm x").assert("allow", "");
    }
    for broken in ["{\"permissions\": {\"deny\": [", "{\"permissions\": {\"deny\": \"Bash\"}}"] {
        fixture.write("~/conf/settings.json", broken);
        claude.shell("ls").assert("deny", "conf/settings.json");
    }
}

#[test]
fn an_ask_rule_asks_and_the_line_is_still_wrapped() {
    let fixture = Fixture::new();
    fixture.write(".claude/settings.json", r#"{"permissions": {"ask": ["Bash(touch *)", "Edit(/db/**)"]}}"#);
    fixture.setup("mkdir db");
    let claude = Harness::install(&fixture, "claude");
    let reply = claude.shell("touch \"$OUT/f\"");
    fixture.native(reply.assert("ask", "Bash(touch *)").command()).assert_code(122);
    claude.write("db/schema").assert("ask", "db/schema");
    claude.run("echo x > db/schema").assert_code(122);
    claude.subagent("a1", "general-purpose").write("db/seed").assert("ask", "db/seed");

    let unprompted = claude.with(json!({"permission_mode": "auto"}));
    let refusal = unprompted.write("db/index").assert("deny", "db/index").reason.clone();
    let ask = refusal.lines().find_map(|line| line.split_once("this line: ")).unwrap().1;
    let prompt = unprompted.call("Bash", json!({"command": ask, "run_in_background": true}));
    assert_eq!(prompt.assert("ask", "db/index").input.get("run_in_background"), None);
    fixture.native(prompt.command()).assert_code(0);
    unprompted.write("db/index").assert("allow", "");
}

#[test]
fn path_rules_hold_through_links_and_in_the_shell() {
    let fixture = Fixture::new();
    fixture
        .write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(./.env)", "Edit(vendor/**)"]}}"#);
    fixture.setup(
        "mkdir -p app vendor; echo secret > app/.env; ln -s app/.env alias; touch plain; ln -s plain .env",
    );
    let claude = Harness::install(&fixture, "claude");
    for path in ["app/.env", "alias", ".env"] {
        claude.read(path).assert("deny", "Read(./.env)");
        claude.write(path).assert("deny", "Read(./.env)");
    }
    claude.write("vendor/f").assert("deny", "Edit(vendor/**)");
    claude.run("cat app/.e*v alias").assert_code(1).assert_stdout("");
    claude.run("echo x > vendor/f").assert_code(121);
}

#[test]
fn the_shell_is_no_way_round_a_denied_editing_tool() {
    let fixture = Fixture::new();
    fixture.write("~/.claude/settings.json", r#"{"permissions": {"deny": ["Write"]}}"#);
    let claude = Harness::install(&fixture, "claude");
    claude.write("f").assert("deny", "permissions.deny");
    claude.run("echo x > f").assert_code(122).assert_stderr_has("permissions.deny");
    claude.run("ls > \"$TMPDIR/list\"").assert_code(0);
}

#[test]
fn allow_rules_spare_a_prompt_only_where_they_name() {
    let fixture = Fixture::new();
    let settings = json!({
        "allowedTools": ["mcp__docs", "WebFetch(domain:*.docs.test)"],
        "permissions": {"allow": ["Edit", "Write", "Bash", "Edit(~/notes/**)"], "additionalDirectories": ["../lib"]},
    });
    fixture.write(".claude/settings.json", settings.to_string());
    fixture.setup("mkdir ~/notes; ln -s \"$OUT\" ~/notes/out");
    let claude = Harness::install(&fixture, "claude");
    claude.write("~/notes/a").assert("abstain", "");
    claude.write("~/lib/a").assert("abstain", "");
    claude.call("WebFetch", json!({"url": "https://a.docs.test"})).assert("abstain", "");
    claude.call("mcp__docs__search", json!({})).assert("allow", "");
    for path in ["~/notes/out/f", "~/other", "~/notes/.envrc"] {
        claude.write(path).assert("ask", "");
    }
    claude.run("touch ~/other").assert_code(122);
}

#[test]
fn frontmatter_is_read_in_each_of_its_forms() {
    let fixture = Fixture::new();
    let plugins =
        json!({"version": 2, "plugins": {"kit@shop": [{"installPath": fixture.path("~/cache/kit")}]}});
    fixture.write("~/.claude/plugins/installed_plugins.json", plugins.to_string());
    let claude = Harness::install(&fixture, "claude");
    for (file, agent, frontmatter) in [
        (".claude/agents/a.md", "a", "name: a\ndescription: Use when: x\ntools: Read, Agent(x, Write), Bash"),
        (".claude/agents/team/file.md", "b", "name: \"b\"\r\ntools:\r\n- Read # only\r\n- Bash\r\nmodel: x"),
        ("~/.claude/agents/c.md", "c", "tools: [\n  Read,\n  'Bash'\n]\nname: c"),
        ("~/.claude/agents/cr.md", "cr", "name: cr\rtools: Read, Bash"),
        ("~/.claude/agents/d.md", "d", "name: d\ntools: *\ndisallowedTools: Write, mcp__db"),
        ("~/cache/kit/agents/e.md", "kit:e", "name: e\ndisallowedTools:\n\t- Write\n\t- mcp__*"),
    ] {
        fixture.write(file, format!("\u{feff}---\r\n{frontmatter}\r\n---\r\ntools: Write\n"));
        for caller in [claude.subagent(agent, agent), claude.with(json!({"agent_type": agent}))] {
            caller.write("f").assert("deny", "may not use Write");
            caller.call("mcp__db__query", json!({})).assert("deny", "may not use");
            caller.read("f").assert("allow", "");
            caller.run("echo x > f").assert_code(122);
        }
    }
    claude.subagent("x", "Explore").run("echo x > f").assert_code(122);
    assert!(!fixture.exists("f"));

    // The project's definition takes the place of the user's.
    fixture.write(".claude/agents/c.md", "---\nname: c\n---\n");
    claude.subagent("c2", "c").write("f").assert("allow", "");
    fixture.write(".claude/agents/c.md", "---\nname: c\ntools: [Read\n---\n");
    claude.subagent("c2", "c").write("f").assert("deny", "agents/c.md");
}

#[test]
fn codex_rules_hold() {
    let fixture = Fixture::new();
    let rules = "\u{feff}prefix_rule(\r\n  pattern = [\"git\", [\"push\", \"gc\"]],\r\n  decision = \"forbidden\",\r\n)\r\n\
        prefix_rule(pattern=[\"touch\"], decision=\"prompt\")\n";
    fixture.write("~/.codex/rules/default.rules", rules);
    let codex = Harness::install(&fixture, "codex");
    codex.shell("ls; git gc").assert("deny", "default.rules");

    codex.run("touch f").assert_code(122).assert_stderr_has("tell the user");
    let pending = fixture.cli(["pending", "--json"]).json();
    fixture.cli(["approve", pending[0]["id"].as_str().unwrap(), "--by", "operator"]).assert_code(0);
    codex.run("touch f").assert_code(0);
    assert!(fixture.exists("f"));
}

#[test]
fn gemini_rules_hold() {
    let fixture = Fixture::new();
    fixture.write(
        "~/.gemini/settings.json",
        "{ // mine\n\"tools\": {\"exclude\": [\"run_shell_command(git gc)\"]}}",
    );
    let policy = "[[rule]]\ntoolName = \"run_shell_command\"\ncommandRegex = \"rm -r?f\"\ndecision = \"ask_user\"\npriority = 5\n";
    fixture.write("~/.gemini/policies/mine.toml", policy);
    let gemini = Harness::install(&fixture, "gemini");
    gemini.shell("ls; git gc").assert("deny", "tools.exclude");
    gemini.shell("ls; rm -rf x").assert("ask", "mine.toml");
    gemini.shell("rm x").assert("allow", "");

    // The hook makes a path absolute, after which this pattern would no longer match.
    let policy =
        "[[rule]]\ntoolName = [\"write_file\"]\nargsPattern = '\"file_path\":\"db/'\ndecision = \"deny\"\n";
    fixture.write("~/.gemini/policies/files.toml", policy);
    gemini.write("db/schema").assert("deny", "files.toml");
    gemini.read("db/schema").assert("allow", "");
}

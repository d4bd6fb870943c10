//! Issuing, capping and ending leases.

use serde_json::json;

use super::*;

#[test]
fn only_a_person_issues_a_root_lease() {
    let fixture = team("");
    fixture
        .cli(["lease", "issue", "lead"])
        .assert_code(121)
        .assert_stderr_has("only a person may issue a root lease");
    fixture.refused("--agent=lead", "lease issue api", "only a person may issue a root lease");
    let at_terminal =
        fixture.previewexec(["lease", "issue", "lead"]).env("USER", "login").spawn_on_terminal().finish();
    let lease = fixture.json(PERSON, &format!("lease inspect {}", at_terminal.stdout.trim()));
    assert_eq!((&lease["issuer"], &lease["parent"]), (&json!({"person": "login"}), &Value::Null));
}

#[test]
fn a_handle_is_never_stored_and_nothing_else_stands_for_it() {
    let fixture = team("");
    let lead = fixture.lease(PERSON, "lead");
    fixture
        .work(&lead, &format!("echo {} > /dev/null; test -z \"$PREVIEWEXEC_LEASE\"", handle(&lead)))
        .assert_applied();
    fixture.call(&lead, &format!("send api dispatch {}", handle(&lead))).assert_code(0);
    let secret = handle(&lead).rsplit('_').next().unwrap();
    fixture.native(&format!("grep -rq {secret} {}", fixture.state().display())).assert_code(1);

    let public = fixture.json(&lead, "lease inspect");
    for forged in [id(&public), &handle(&lead)[..30], "pxlease_00000000000000000000000000000000"] {
        fixture.work(&format!("--lease={forged}"), "touch src/x").assert_code(121);
    }
    assert!(!fixture.exists("src/x"));
    fixture
        .shell("touch x")
        .flags([&lead])
        .cwd(&fixture.outside)
        .run()
        .assert_code(121)
        .assert_stderr_has("belongs to");
}

#[test]
fn a_child_has_the_intersection_and_writes_only_by_name() {
    let fixture = team("[agents.boss]\nwrite = ['src/**']\nread = ['~/.aws']\ndomains = ['a.test']\n");
    fixture.write("~/.aws/config", "region");
    let boss = fixture.lease(PERSON, "boss");
    let named = fixture.lease(&boss, "named --write=src/api/** --domain=a.test");
    fixture.work(&named, "cat ~/.aws/config > src/api/copy").assert_applied();
    assert_eq!(fixture.read("src/api/copy"), "region");
    fixture.checks(&named, "--write src/web/x", 122);
    fixture.checks(&named, "--connect a.test:443", 0);
    fixture.call(&named, "lease list").assert_stdout_has("(within what boss may)");
    let request = fixture.ask(&boss, "--domain=c.test");
    let approved = fixture.call(PERSON, &format!("approve {} --always", id(&request)));
    approved.assert_stdout_has("until its lease ends");
    for heir in ["bare", "boss"] {
        fixture.checks(&fixture.lease(&boss, heir), "--write src/api/x", 122);
    }
    for wider in
        ["--write=docs/**", "--write=**", "--write=src/../docs", "--write=src-old", "--domain=b.test"]
    {
        assert_ne!(fixture.call(&boss, &format!("lease issue wide {wider}")).code, 0, "{wider}");
    }

    // The policy gives api its whole subtree, but this lead has only a part of it.
    let api = fixture.lease(&fixture.lease(PERSON, "lead --write=src/api/v1"), "api");
    fixture.checks(&api, "--write src/api/v1/x", 0);
    fixture.checks(&api, "--write src/api/v2/x", 122);
}

#[test]
fn the_policy_prompts_agent_definitions_and_servers_are_never_delegated() {
    let fixture = team("");
    let main = fixture.lease(PERSON, "main");
    let child = fixture.lease(&main, "child --write=**");
    for path in ["previewexec.toml", "CLAUDE.md", "AGENTS.md", ".claude/agents/x.md", ".mcp.json"] {
        fixture.refused(&main, &format!("lease issue other --write={path}"), "cannot be delegated");
        let run = fixture.work(&child, &format!("mkdir -p .claude/agents; echo x > {path}"));
        assert_eq!(run.assert_escalated().report()["request"]["approver"], "human", "{path}");
    }
    let register = "grant server add docs --origin=https://docs.test/mcp --tool=search,fetch";
    fixture.refused(&main, register, "only a person");
    fixture.call(PERSON, register).assert_code(0);
    let servers = fixture.json(&child, "grant server list");
    assert_eq!(
        (&servers[0]["tools"], &servers[0]["created_by"]),
        (&json!(["search", "fetch"]), &json!("operator"))
    );
    fixture.call(PERSON, "grant server remove docs").assert_code(0);
    assert_eq!(fixture.json(&child, "grant server list"), json!([]));
}

#[test]
fn a_name_in_use_is_leased_only_along_a_dispatch_grant() {
    let fixture = team("");
    let (api, web) = (fixture.lease(PERSON, "api"), fixture.lease(PERSON, "web"));
    fixture.lease(&api, "helper");
    for name in ["main", "lead", "api", "helper"] {
        fixture.refused(&web, &format!("lease issue {name}"), "no dispatch grant");
    }
    fixture.call(PERSON, "grant add web api dispatch").assert_code(0);
    let along = fixture.lease(&web, "api");
    fixture.call(PERSON, "grant revoke web api dispatch").assert_stdout_has("1 lease ended");
    fixture.call(PERSON, "grant add web api dispatch").assert_code(0);
    fixture.refused(&along, "inbox", "was revoked");
}

#[test]
fn thirty_children_that_each_claim_depth_one_stop_at_the_cap() {
    let fixture = team("");
    let mut holder = fixture.lease(PERSON, "lead");
    let mut issued = 0;
    for number in 0..30 {
        let run = fixture.call(&holder, &format!("lease issue deep{number} --depth=1"));
        if run.code == 0 {
            (holder, issued) = (format!("--lease={}", run.stdout.trim()), issued + 1);
        } else {
            run.assert_code(121).assert_stderr_has("depth cap is 3").assert_stderr_has("only a person");
        }
    }
    assert_eq!(issued, 3);
    assert_eq!(fixture.json(&holder, "lease inspect")["depth"], json!({"used": 3, "allowed": 3}));

    let root = fixture.lease(PERSON, "lead --max-fan-out=5");
    let start = |number| {
        fixture.previewexec([&root, "lease", "issue", &format!("wide{number}"), "--depth=1"]).spawn()
    };
    let at_once: Vec<_> = (0..30).map(start).collect();
    let codes: Vec<_> = at_once.into_iter().map(|child| child.finish().code).collect();
    assert_eq!([0, 121].map(|code| codes.iter().filter(|&&each| each == code).count()), [5, 25]);
    assert_eq!(fixture.json(&root, "lease inspect")["fan_out"], json!({"used": 5, "allowed": 5}));
}

#[test]
fn tokens_count_against_ancestors_and_no_child_raises_a_cap() {
    let fixture = team("");
    let lead = fixture.lease(PERSON, "lead --tokens=100 --ttl=1h");
    for raised in ["--tokens=101", "--max-depth=4", "--max-fan-out=17"] {
        fixture.refused(&lead, &format!("lease issue api {raised}"), "cannot exceed");
    }
    let (api, web) = (fixture.lease(&lead, "api --ttl=9h"), fixture.lease(&lead, "web"));
    assert_eq!(
        fixture.json(&api, "lease inspect")["expires_at"],
        fixture.json(&lead, "lease inspect")["expires_at"]
    );

    fixture.call(&api, "lease charge --tokens=60").assert_code(0);
    assert_eq!(fixture.json(&web, "lease inspect")["tokens"], json!({"used": 0, "allowed": 40}));
    let shown = fixture.call(&lead, "lease inspect");
    for line in [
        "issuer        operator",
        "depth         0 of 3",
        "fan-out       2 of 16",
        "tokens        60 of 100",
        "of 1h",
        "capabilities  [agents.lead] write = [\"src/**\"]",
    ] {
        shown.assert_stdout_has(line);
    }
    fixture.cli(["lease", "charge", handle(&web), "--tokens=45"]).assert_code(0).assert_stdout_has("spent");
    for holder in [&lead, &api, &web] {
        fixture.work(holder, "true").assert_code(121).assert_stderr_has("token budget");
    }
    fixture.work(&fixture.lease(PERSON, "lead --tokens=1000"), "touch src/x").assert_applied();
}

#[test]
fn revoking_ends_the_running_commands_of_descendants_with_nothing_applied() {
    let fixture = team("");
    let lead = fixture.lease(PERSON, "lead");
    let (api, web) = (fixture.lease(&lead, "api"), fixture.lease(&lead, "web"));
    let waiting = fixture.work(&web, "touch src/late");
    let start = |who: &str| fixture.shell("touch src/api/x; echo started; sleep 600").flags([who]).spawn();
    let running = [start(&lead), start(&api)];
    running.iter().for_each(|command| command.expect("started"));

    let lead_id = id(&fixture.json(&lead, "lease inspect")).to_owned();
    fixture.refused(&api, &format!("lease revoke {lead_id}"), "not beneath");
    fixture.refused(&api, &format!("lease revoke {}", handle(&web)), "not beneath");
    fixture.cli(["lease", "revoke", handle(&lead)]).assert_stdout_has("3 leases ended");
    for command in running {
        command.finish().assert_code(121).assert_stderr_has("was revoked");
    }
    assert_ne!(fixture.call(PERSON, &format!("approve {}", waiting.request_id())).code, 0);
    assert!(!fixture.exists("src/api/x") && !fixture.exists("src/late"));
    assert_eq!(fixture.json(PERSON, "lease list"), json!([]));
    assert_eq!(fixture.json(PERSON, "lease list --all")[2]["ended"], "revoked");
}

#[test]
fn expiry_ends_a_running_command_with_nothing_applied() {
    let fixture = team("");
    let api = fixture.lease(&fixture.lease(PERSON, "lead"), "api --ttl=1s");
    fixture.work(&api, "touch src/api/x; sleep 600").assert_code(121).assert_stderr_has("has expired");
    assert!(!fixture.exists("src/api/x"));
}

#[test]
fn inside_a_sandbox_the_caller_is_that_sandboxs_agent_and_can_only_narrow() {
    let fixture = team("");
    let lead = fixture.lease(PERSON, "lead");
    let (api, web) = (fixture.lease(&lead, "api"), fixture.lease(&lead, "web"));
    let inside = fixture.work(
        &api,
        "set -e; child=$(previewexec lease issue child --write 'src/api/v1/**')
         previewexec --lease $child lease inspect --json | jq -r '.agent, .issuer.agent, .depth.used'
         previewexec note write plan ready; previewexec send lead report done >/dev/null
         echo '{\"capability\": {\"write\": [\"src/x\"]}, \"reason\": \"r\", \"work\": \"w\"}' > src/api/r.json
         previewexec request --file src/api/r.json --json 2>/dev/null | jq -r .approver
         previewexec ledger export src/api/decisions; previewexec ledger verify >/dev/null
         previewexec watch --once | grep -c 'for lead'; previewexec lease list --json | jq length",
    );
    inside.assert_applied().assert_stdout("child\napi\n2\nlead\n1\n2\n");
    assert!(fixture.exists("src/api/decisions"));
    assert_eq!(fixture.json(&lead, "inbox")["messages"][0]["from"], "api");
    assert_eq!(fixture.json(&api, "note read plan")["text"], "ready");

    for wider in [&lead, &web, "--agent=lead", PERSON] {
        fixture.work(&api, &format!("previewexec {wider} inbox")).assert_code(121);
    }
    let on_terminal =
        fixture.shell("previewexec lease issue root").flags([PERSON]).spawn_on_terminal().finish();
    on_terminal.assert_code(121).assert_stdout_has("only a person");
}

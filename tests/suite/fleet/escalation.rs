//! Where a request goes, and who may decide it.

use serde_json::json;

use super::*;

fn approver(run: &Run) -> &str {
    run.assert_escalated().report()["request"]["approver"].as_str().unwrap()
}

#[test]
fn a_request_goes_to_the_first_ancestor_that_covers_all_of_it() {
    let fixture = team("");
    let leased = fixture.lease(&fixture.lease(PERSON, "lead"), "api");
    for api in ["--agent=api", &leased] {
        for (line, expected) in [
            ("touch src/x", "lead"),
            ("touch src/x docs/x", "main"),
            ("touch src/x $OUT/x", "human"),
            ("touch src/x migrations/x", "human"),
            ("ln -s $OUT src/link", "human"),
        ] {
            assert_eq!(approver(&fixture.work(api, line)), expected, "{line}");
        }
    }
    fixture.call(PERSON, "grant revoke api lead report").assert_code(0);
    assert_eq!(approver(&fixture.work("--agent=api", "touch src/x")), "human");
}

#[test]
fn the_ancestor_decides_and_nobody_beside_or_beneath_it() {
    let fixture = team("");
    let run = fixture.work("--agent=api", "echo new > src/web/x");
    let approve = format!("approve {}", run.request_id());
    assert_eq!(fixture.json("--agent=web", "pending"), json!([]));
    assert_ne!(fixture.call("--agent=web", &approve).code, 0);
    fixture.refused("--agent=api", &approve, "nobody decides their own request");
    fixture.refused("--by=api", &approve, "nobody decides their own request");
    fixture.refused("--agent=lead", &format!("{approve} --always"), "only a person");
    fixture.refused(&fixture.lease(PERSON, "lead --write=src/api"), &approve, "do not cover");
    assert!(!fixture.exists("src/web/x"));

    assert_eq!(id(&fixture.json("--agent=lead", "pending")[0]), run.request_id());
    fixture.work("--agent=lead", &format!("previewexec {approve}")).assert_code(0);
    assert_eq!(fixture.read("src/web/x"), "new\n");
    assert_eq!(fixture.decisions()[0]["by"], json!({"agent": "lead"}));
    fixture.checks("--agent=api", "--write src/web/x", 122);

    let beyond = fixture.work("--agent=api", "touch $OUT/x");
    fixture.refused("--agent=main", &format!("approve {}", beyond.request_id()), "only a person");
}

#[test]
fn nobody_approves_their_own_work_through_a_child() {
    let fixture = team("");
    fixture.call(PERSON, "grant add api lead dispatch").assert_code(0);
    let api = fixture.lease(PERSON, "api");
    let run = fixture.work(&api, "touch src/x");
    assert_eq!(approver(&run), "lead");
    let child = fixture.lease(&api, "child");
    for puppet in [fixture.lease(&api, "lead"), fixture.lease(&child, "grandchild"), child] {
        assert_ne!(fixture.call(&puppet, &format!("approve {}", run.request_id())).code, 0);
    }
    assert!(!fixture.exists("src/x") && fixture.decisions().is_empty());
}

#[test]
fn an_ancestor_preapproves_named_scopes_within_its_own() {
    let fixture = team("[fleet.preapprove.lead]\nwrite = ['src/shared/**', 'docs/**']\n");
    fixture.setup("mkdir src/shared");
    fixture.work("--agent=api", "touch src/shared/x").assert_code(0);
    assert!(fixture.exists("src/shared/x"));
    let decision = &fixture.decisions()[0];
    assert_eq!(
        (&decision["by"]["agent"], &decision["automatic"]),
        (&json!("lead"), &json!("[fleet.preapprove.lead]"))
    );
    assert_eq!(approver(&fixture.work("--agent=api", "touch src/shared/y src/y")), "lead");
    assert_eq!(approver(&fixture.work("--agent=api", "touch docs/y")), "main");
}

#[test]
fn a_policy_can_send_all_writes_to_a_person() {
    let fixture = team("[agents.main]\ndomains = ['a.test']\n[fleet.preapprove.lead]\nwrite = ['src/**']\n");
    // A restriction, so it counts even in a file that nobody has trusted; the notify command does not.
    fixture.write("previewexec.toml", "[fleet]\nwrites_need_person = true\nnotify = 'touch $OUT/ran'\n");
    assert_eq!(approver(&fixture.work("--agent=api", "touch src/x")), "human");
    assert_eq!(fixture.ask("--agent=api", "--domain=a.test")["approver"], "main");
    assert!(!fixture.outside.join("ran").exists());
}

#[test]
fn reads_within_the_parents_scope_are_granted_by_themselves_and_recorded() {
    let fixture = team("[agents.main]\nread = ['~/.aws']\n[deny]\nread = ['~/never']\n");
    fixture.write("~/.aws/config", "region");
    for verb in ["main peer dispatch", "peer main report"] {
        fixture.call(PERSON, &format!("grant add {verb}")).assert_code(0);
    }
    assert_eq!(fixture.ask("--agent=peer", "--read=~/.aws")["status"], "approved");
    fixture.work("--agent=peer", "cat ~/.aws/config").assert_stdout("region");
    assert_eq!(fixture.decisions()[0]["scope"], json!({"read": ["~/.aws"]}));
    assert_eq!(fixture.ask("--agent=lead", "--read=~/.ssh")["approver"], "human");
    fixture.refused("--agent=lead", "request --read=~/never --reason=r --work=w", "nobody may approve");
}

#[test]
fn a_child_inherits_its_parents_reads_until_their_grant_is_revoked() {
    let fixture = team("[agents.main]\nread = ['~/.aws']\n");
    fixture.write("~/.aws/config", "region");
    let lead = fixture.lease(PERSON, "lead");
    let heirs = ["--agent=lead", "--agent=api", &lead, &fixture.lease(&lead, "helper")];
    for heir in heirs {
        fixture.work(heir, "cat ~/.aws/config").assert_stdout("region");
    }
    fixture.checks("--agent=stranger", "--read ~/.aws/config", 121);
    fixture.call(PERSON, "grant revoke main lead dispatch").assert_code(0);
    for heir in heirs {
        fixture.work(heir, "cat ~/.aws/config").assert_code(1);
    }
}

#[test]
fn a_receipt_names_the_reads_that_only_an_inherited_rule_allows() {
    let fixture =
        team("[agents.main]\nread = ['~/.aws']\n[agents.own]\nparent = 'main'\nread = ['~/.aws']\n");
    fixture.write("~/.aws/config", "region");
    fixture.write("docs/plain", "");
    let line = format!("cat docs/plain {}", fixture.path("~/.aws/config").display());
    let reads = |who: &str, line: &str| {
        fixture.work(who, line).assert_stdout("region");
        let mut effects = fixture.json(PERSON, "log")[0]["effects"].as_array().unwrap().clone();
        effects.retain(|effect| effect["kind"] == "read");
        effects
    };
    let helper = fixture.lease(&fixture.lease(PERSON, "lead"), "helper");
    let busy = format!("{line}; touch $(seq -f src/api/%g 120)");
    for (heir, line) in [("--agent=lead", &line), (&helper, &line), ("--agent=api", &busy)] {
        let [read] = &reads(heir, line)[..] else { panic!("{heir} has not one read in its receipt") };
        assert_eq!(read["path"], json!(fixture.path("~/.aws/config")));
        assert_eq!(read["rule"], r#"inherited from agent "main": [agents.main] read = ["~/.aws"]"#);
    }
    for owner in ["--agent=main", "--agent=own"] {
        assert_eq!(reads(owner, &line), [] as [serde_json::Value; 0]);
    }

    // Only an agent with such a rule gives up the fast route.
    let route = |who: &str| {
        fixture.work(who, "cat docs/plain").assert_code(0);
        fixture.json(PERSON, "log")[0]["route"].clone()
    };
    assert_eq!(["--agent=main", "--agent=lead"].map(route), ["fast", "preview"]);
    fixture.setup("rm -r ~/.aws");
    assert_eq!(route("--agent=lead"), "fast");
}

#[test]
fn a_confined_reader_neither_inherits_reads_nor_grants_itself_any() {
    let fixture = team(
        "[agents.main]\nread = ['~/.aws']\n[agents.narrow]\nparent = 'main'\nconfine_reads = true\n\
         [agents.below]\nparent = 'narrow'\n",
    );
    fixture.write("~/.aws/config", "region");
    fixture.checks("--agent=below", "--read ~/.aws/config", 121);
    for narrow in ["--agent=narrow", &fixture.lease(&fixture.lease(PERSON, "main"), "narrow")] {
        let request = fixture.ask(narrow, "--read=docs");
        assert_eq!((&request["status"], &request["approver"]), (&json!("pending"), &json!("main")));
        fixture.checks(narrow, "--read docs/x", 121);
        fixture.checks(narrow, "--read ~/.aws/config", 121);
    }
}

#[test]
fn no_agent_lets_a_child_edit_a_prompt() {
    let fixture = team("");
    for verb in ["main peer dispatch", "peer main report"] {
        fixture.call(PERSON, &format!("grant add {verb}")).assert_code(0);
    }
    assert_eq!(approver(&fixture.work("--agent=api", "touch src/api/AGENTS.md")), "human");
    for child in ["--agent=api", "--agent=peer"] {
        assert_eq!(approver(&fixture.work(child, "touch CLAUDE.md")), "human");
        let wide = fixture.ask(child, "--write=docs/**");
        fixture.call("--agent=main", &format!("approve {}", id(&wide))).assert_code(0);
        fixture.checks(child, "--write docs/guide.md", 0);
        assert_eq!(approver(&fixture.work(child, "touch docs/GEMINI.md")), "human");
    }
    fixture.sh("touch CLAUDE.md").assert_applied();
}

#[test]
fn reading_delegating_and_notes_never_wait_even_when_read_only() {
    let fixture = team("[agents.scout]\nmode = 'read-only'\n[fleet]\nwrites_need_person = true\n");
    fixture.write("src/a", "needle\n");
    fixture.call(PERSON, "grant add scout api dispatch").assert_code(0);
    let line = "set -e; grep -r needle src; previewexec note write found src/a
                previewexec lease issue api >/dev/null; previewexec send api dispatch look >/dev/null";
    fixture.work(&fixture.lease(PERSON, "scout"), line).assert_applied().assert_stdout("src/a:needle\n");
    assert_eq!(fixture.json(PERSON, "pending"), json!([]));
}

const OPERATIONS: &str = "[fleet.operations]
merge = { commands = ['land *'] }
deploy = { commands = ['ship *'], tools = ['mcp__cloud__deploy'] }
spend = { commands = ['pay *'] }
";

fn with_operations() -> Fixture {
    let mut fixture = team(OPERATIONS);
    fixture.setup("mkdir ~/bin; for p in land ship pay; do printf '#!/bin/sh\\necho did $*\\n' > ~/bin/$p; done; chmod +x ~/bin/*");
    let path = fixture.setup("printf %s ~/bin:$PATH");
    fixture.set_env("PATH", path);
    fixture
}

#[test]
fn merging_deploying_and_spending_need_a_person() {
    let fixture = with_operations();
    for (line, operation) in [("land 7", "merge"), ("ship prod", "deploy"), ("pay 5", "spend")] {
        let run = fixture.work("--agent=api", line);
        assert_eq!((approver(&run), run.stdout.as_str()), ("human", ""));
        fixture.refused("--agent=main", &format!("approve {}", run.request_id()), "only a person");
        assert_eq!(
            fixture.ask("--agent=api", &format!("--command={}", line.replace(' ', "\t")))["operations"],
            json!([operation])
        );
    }
    let by_tool = fixture.ask("--agent=api", "--tool=mcp__cloud__deploy");
    assert_eq!((&by_tool["approver"], &by_tool["operations"]), (&json!("human"), &json!(["deploy"])));
}

#[test]
fn spending_is_covered_by_no_always_and_by_no_other_approval() {
    let fixture = with_operations();
    let approve =
        |run: Run| fixture.call(PERSON, &format!("approve {}", run.assert_escalated().request_id()));
    approve(fixture.sh("ship prod")).assert_code(0);
    for _ in 0..2 {
        fixture.sh("ship prod").assert_stdout("did prod\n");
    }

    let first = fixture.sh("pay 5");
    fixture.refused(PERSON, &format!("approve {} --always", first.request_id()), "one use at a time");
    approve(first).assert_code(0);
    fixture.sh("pay 500").assert_escalated();
    fixture.work("--agent=api", "pay 5").assert_escalated();
    fixture.sh("pay 5").assert_code(0).assert_stdout("did 5\n");
    approve(fixture.sh("pay 5")).assert_code(0);
    fixture.sh("for n in 1 2; do pay 5; done").assert_escalated().assert_stdout("did 5\n");
}

#[test]
fn the_notify_command_gets_each_waiting_request_as_data() {
    let fixture = team(
        "[fleet]\nnotify = 'cat > ~/in; echo $PREVIEWEXEC_APPROVER $PREVIEWEXEC_LEASE > ~/$PREVIEWEXEC_REQUEST'\n",
    );
    let api = fixture.lease(PERSON, "api");
    let run = fixture.shell("touch 'src/$(touch pwned)'").env("PREVIEWEXEC_LEASE", handle(&api)).run();
    let told = format!("~/{}", run.request_id());
    wait_until("the notify command has run", || fixture.exists(&told) && fixture.read(&told) == "lead\n");
    let request: Value = serde_json::from_str(&fixture.read("~/in")).unwrap();
    assert_eq!(request["question"], "May agent \"api\" write src/$(touch pwned)?");
    assert_eq!(request["lease"], fixture.json(&api, "lease inspect")["id"]);
    assert_eq!(request["options"], json!(["approve", "approve-always", "deny", "deny-always"]));
    assert_eq!(request["evidence"]["effects"][0]["kind"], "create");
    assert!(request["evidence"]["digest"].as_str().unwrap().len() >= 32);
}

#[test]
fn a_notify_command_that_is_missing_or_that_the_agent_could_edit_is_reported() {
    for (command, complaint) in
        [("['/no/such/pager']", "could not start"), ("'~/proj/page'", "could be edited")]
    {
        let fixture = team(&format!("[fleet]\nnotify = {command}\n"));
        fixture.setup("echo 'touch $OUT/ran' > page; chmod +x page");
        fixture.sh("touch $OUT/x").assert_escalated().assert_stderr_has(complaint);
        assert!(!fixture.outside.join("ran").exists());
    }
}

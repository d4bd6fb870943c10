//! What a decision records, grants and saves.

use serde_json::json;

use super::*;

#[test]
fn a_decision_records_all_and_grants_only_its_scope_to_its_asker_for_fifteen_minutes() {
    let fixture = team("");
    let request = fixture.ask("--agent=api", "--write=docs/** --write=migrations/1.sql --exclude=docs/a");
    fixture.checks("--agent=api", "--write docs/x", 122);
    fixture.call(PERSON, &format!("approve {} --exclude=docs/b", &id(&request)[..6])).assert_code(0);
    fixture.work("--agent=api", "touch docs/x migrations/1.sql").assert_applied();
    for path in ["docs/a", "docs/b", "docs/.envrc", "migrations/2.sql"] {
        fixture.checks("--agent=api", &format!("--write {path}"), 122);
    }
    fixture.checks("--agent=web", "--write docs/x", 122);

    let decision = &fixture.decisions()[0];
    assert_eq!(decision["question"], request["question"]);
    assert_eq!((&decision["option"], &decision["by"]), (&json!("approve"), &json!({"person": "operator"})));
    assert_eq!(decision["scope"]["write"].as_array().unwrap().len(), 2);
    assert_eq!(decision["exclusions"], json!(["docs/a", "docs/b"]));
    let seconds = |field: &str| {
        fixture.setup(&format!("date +%s -d {}", decision[field])).trim().parse::<i64>().unwrap()
    };
    assert_eq!(seconds("expires_at") - seconds("at"), 15 * 60);
}

#[test]
fn voiding_ends_the_grant_and_a_correction_is_appended() {
    let fixture = team("");
    let api = fixture.lease(PERSON, "api");
    let request = id(&fixture.ask(&api, "--write=src/web/**")).to_owned();
    fixture.call(PERSON, &format!("approve {request}")).assert_code(0);
    fixture.call(PERSON, &format!("deny {request}")).assert_stderr_has("no longer waits");
    fixture.refused("--agent=lead", &format!("ledger void {request}"), "only a person");
    fixture.checks(&api, "--write src/web/a", 0);
    let before = fixture.call(PERSON, "ledger export").stdout;

    fixture.call(PERSON, &format!("ledger void {request} --reason=too-wide")).assert_code(0);
    fixture.checks(&api, "--write src/web/b", 122);
    assert_ne!(fixture.call("--agent=lead", &format!("approve {request}")).code, 0);
    fixture.call(PERSON, &format!("approve {request} --exclude=src/web/a")).assert_code(0);
    fixture.checks(&api, "--write src/web/a", 122);
    fixture.checks(&api, "--write src/web/b", 0);

    fixture.call(PERSON, "ledger export decisions.jsonl").assert_code(0);
    let after = fixture.read("decisions.jsonl");
    assert!(after.starts_with(&before) && !after.contains(fixture.root.to_str().unwrap()), "{after}");
    assert_eq!(
        fixture.decisions().iter().map(|line| &line["kind"]).collect::<Vec<_>>(),
        ["decision", "void", "decision"]
    );
}

#[test]
fn of_racing_deciders_exactly_one_wins() {
    let fixture = team("");
    let request = fixture.ask("--agent=api", "--write=src/x");
    let start = |verb| fixture.previewexec([PERSON, verb, id(&request)]).spawn();
    let racing: Vec<_> = ["approve", "deny"].repeat(5).into_iter().map(start).collect();
    assert_eq!(racing.into_iter().map(|decider| decider.finish().code).filter(|&code| code == 0).count(), 1);
    assert_eq!(fixture.decisions().len(), 1);
}

#[test]
fn always_saves_the_rule_with_who_and_when_and_keeps_comments() {
    let fixture = Fixture::new();
    fixture.write("previewexec.toml", "# Our rules.\n[agents.api] # the API team\nwrite = [\"src/**\"]\n");
    fixture.call(PERSON, "trust").assert_code(0);
    let api = fixture.lease(PERSON, "api --write=src/api");
    let run = fixture.work(&api, "touch a.md b.md");
    fixture.refused(PERSON, &format!("approve {} --always --exclude=b*", run.request_id()), "could cover");
    fixture.call(PERSON, &format!("approve {} --always --exclude=b.md", run.request_id())).assert_code(0);

    let saved = fixture.read("previewexec.toml");
    let year = fixture.setup("date -u +%Y");
    for part in ["# Our rules.", "# the API team", "\"a.md\"", "operator", year.trim()] {
        assert!(saved.contains(part), "{part} is not in {saved}");
    }
    for who in ["--agent=api", &api] {
        fixture.checks(who, "--write a.md", 0);
        fixture.checks(who, "--write b.md", 122);
    }
}

#[test]
fn a_request_for_very_many_files_names_their_directory_and_offers_no_always() {
    let fixture = team("");
    let run = fixture.work("--agent=api", "touch src/web/f{1..300}");
    let waiting = &fixture.json("--agent=lead", "pending")[0];
    assert_eq!(
        (&waiting["question"], &waiting["approver"]),
        (&json!("May agent \"api\" write src/web?"), &json!("lead"))
    );
    fixture.refused(PERSON, &format!("approve {} --always", run.request_id()), "leave out --always");
    fixture.call("--agent=lead", &format!("approve {}", run.request_id())).assert_code(0);
    assert!(fixture.exists("src/web/f300"));
}

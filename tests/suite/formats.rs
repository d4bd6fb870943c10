//! What a release with format 1 wrote must open whole in every later one. `scripts/freeze-format` made the files.

use serde_json::{Value, json};

use crate::support::*;

fn saved_report() -> Value {
    serde_json::from_slice(&std::fs::read(repository().join("tests/formats/1/report.json")).unwrap()).unwrap()
}

/// The saved home, at the path that its records name.
fn restored() -> Fixture {
    let mut fixture = Fixture::new();
    let archive = std::fs::read(repository().join("tests/formats/1/home.tar.gz")).unwrap();
    fixture.write(fixture.outside.join("home.tar.gz"), archive);
    fixture.mount(
        r#"cd "$OUT"; tar -xpzf home.tar.gz --no-same-owner --warning=no-timestamp; mount --bind . /mnt"#,
    );
    (fixture.home, fixture.workspace) = ("/mnt/home".into(), "/mnt/home/proj".into());
    fixture.set_env("HOME", "/mnt/home");
    fixture
}

/// Fields may have been added, but none has gone or changed.
#[track_caller]
fn assert_holds(now: &Value, then: &Value) {
    match then {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| assert_holds(&now[name], value)),
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()));
            items.iter().enumerate().for_each(|(index, item)| assert_holds(&now[index], item));
        }
        _ => assert_eq!(now, then),
    }
}

#[test]
fn the_ledger_and_the_report() {
    let (fixture, report) = (restored(), saved_report());
    assert_holds(&fixture.cli(["show", report["id"].as_str().unwrap(), "--json"]).json(), &report);
    let log = fixture.cli(["log", "--json"]).json();
    let outcomes: Vec<_> = log.as_array().unwrap().iter().map(|run| &run["outcome"]).collect();
    assert_eq!(json!(outcomes), json!(["applied", "pending", "applied", "denied"]));
    fixture.cli(["show", log[3]["id"].as_str().unwrap()]).assert_stdout_has("deny by tester");
    fixture.cli(["lease", "list", "--all"]).assert_stdout_has("api");
    fixture.cli(["grant", "list"]).assert_stdout_has("share");
    fixture.cli(["inbox"]).assert_stdout_has("a message");
    fixture.cli(["ledger", "verify"]).assert_code(0);
}

#[test]
fn the_trusted_policy() {
    let fixture = restored();
    fixture.setup("rm previewexec.toml");
    fixture.cli(["check", "--write", "../notes"]).assert_code(0);
}

#[test]
fn the_waiting_stage() {
    let fixture = restored();
    let id = fixture.waiting_request();
    fixture.cli(["show", &id, "--diff"]).assert_stdout_has("-old\n+new\n").assert_stdout_has("+waiting\n");
    // Its digest still holds, so the apply gets as far as finding that the unpacked files are not the originals.
    fixture.cli(["approve", &id, "--by", "tester"]).assert_code(123).assert_stderr_has("changed meanwhile");
}

#[test]
fn the_undo_store() {
    let fixture = restored();
    fixture.cli(["undo", "--by", "tester"]).assert_code(0);
    assert_eq!(fixture.read("tree/f"), "precious\n");
}

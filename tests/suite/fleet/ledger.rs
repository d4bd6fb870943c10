//! Receipts and the hash chain.

use super::*;

#[test]
fn every_call_leaves_a_dated_receipt_whatever_came_of_it() {
    let fixture = team("[deny]\nwrite = ['never']\n");
    let ended = fixture.lease(PERSON, "web");
    fixture.call(PERSON, &format!("lease revoke {}", handle(&ended))).assert_code(0);
    let mut runs =
        Vec::from(["ls", "touch a", "exit 3", "touch $OUT/x", "touch never"].map(|line| fixture.sh(line)));
    runs.extend([fixture.dry("touch b"), fixture.work(&ended, "true"), fixture.work("--agent=api", "true")]);
    let log = fixture.json(PERSON, "log");
    for run in &runs {
        let receipt = log.as_array().unwrap().iter().find(|receipt| receipt["id"] == run.id());
        let receipt = receipt.unwrap_or_else(|| panic!("no receipt for {}", run.report()));
        assert!(receipt["outcome"] == run.report()["outcome"] && receipt["at"].is_string(), "{receipt}");
    }
    assert_eq!(fixture.json("--agent=api", "log").as_array().unwrap().len(), 1);
}

#[test]
fn a_hundred_processes_share_a_new_ledger_and_lose_nothing() {
    let fixture = Fixture::new();
    let start = |number: u32| match number % 4 {
        0 => fixture.previewexec(["-c", "true"]).spawn(),
        1 => fixture.previewexec(["ledger", "verify"]).spawn(),
        _ => fixture.previewexec(["note", "write", &format!("n{number}"), "text"]).spawn(),
    };
    for process in (0..100).map(start).collect::<Vec<_>>() {
        process.finish().assert_code(0);
    }
    assert_eq!(fixture.json("--agent=main", "note list").as_array().unwrap().len(), 50);
    assert_eq!(fixture.json(PERSON, "ledger verify")["entries"], 75);
}

#[test]
fn verify_finds_an_edited_entry_and_a_replaced_ledger() {
    let fixture = team("");
    let request = fixture.ask("--agent=api", "--write=src/x");
    fixture.call("--by=somebody", &format!("approve {}", id(&request))).assert_code(0);
    let anchored = format!("ledger verify --anchor={}", fixture.decisions()[0]["hash"].as_str().unwrap());
    fixture.call(PERSON, &anchored).assert_code(0);

    let database = fixture.state().join("ledger/ledger.db");
    fixture.setup(&format!("LC_ALL=C sed -i s/somebody/somebudy/g {}", database.display()));
    fixture
        .call(PERSON, "ledger verify")
        .assert_code(125)
        .assert_stderr_has("entry 2 does not match its hash");
    std::fs::remove_file(database).unwrap();
    fixture.call(PERSON, &anchored).assert_code(125).assert_stderr_has("no entry has the given hash");
}

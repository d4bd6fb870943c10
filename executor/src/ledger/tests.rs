use std::fs;

use serde::Deserialize;

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Line(String, String);

impl Record for Line {
    const KIND: &'static str = "line";

    fn key(&self) -> String {
        self.0.clone()
    }
}

fn line(key: impl ToString) -> Line {
    Line(key.to_string(), "text".into())
}

fn fixture() -> (tempfile::TempDir, State) {
    let directory = tempfile::tempdir().unwrap();
    let state = State::open(directory.path()).unwrap();
    (directory, state)
}

fn keys(ledger: &Ledger) -> Vec<String> {
    ledger.fold().unwrap();
    ledger.read(|view| view.list::<Line>(Select::default())).unwrap().into_iter().map(|line| line.0).collect()
}

#[test]
fn lines_spooled_while_others_fold_arrive_once_each() {
    let (_directory, state) = fixture();
    std::thread::scope(|threads| {
        for thread in 0..8 {
            let ledger = Ledger::new(&state);
            threads.spawn(move || {
                for number in 0..300 {
                    ledger.spool(&Line(format!("{thread}-{number}"), "x".repeat(500))).unwrap();
                    if number % 100 == thread {
                        ledger.fold().unwrap();
                    }
                }
            });
        }
    });
    let ledger = Ledger::new(&state);
    assert_eq!(keys(&ledger).into_iter().collect::<std::collections::BTreeSet<_>>().len(), 2400);
    assert_eq!(ledger.verify(None).unwrap().entries, 2400);
}

#[test]
fn a_killed_folder_and_a_torn_line_lose_and_double_nothing() {
    let (_directory, state) = fixture();
    let (ledger, area) = (Ledger::new(&state), state.area(Area::Ledger));
    ledger.spool(&line("a")).unwrap();
    let folded = fs::read(area.join("spool")).unwrap();
    ledger.fold().unwrap();
    fs::write(area.join("spool.folding"), &folded).unwrap();
    fs::write(area.join("spool"), &folded[..folded.len() - 4]).unwrap();
    ledger.spool(&line("b")).unwrap();
    assert_eq!(keys(&ledger), ["a", "b"]);
    assert_eq!(ledger.verify(None).unwrap().entries, 3);
}

#[test]
fn a_failed_change_appends_nothing() {
    let (_directory, state) = fixture();
    let ledger = Ledger::new(&state);
    assert!(ledger.write(|writer| writer.append(&line("a")).and(Err::<(), _>(Error::new("no")))).is_err());
    assert_eq!(ledger.verify(None).unwrap().entries, 0);
}

#[test]
fn every_alteration_is_refused_and_if_forced_is_found() {
    for (alteration, finding) in [
        ("UPDATE entries SET body = '[\"b\",\"forged\"]' WHERE seq = 2", "entry 2 does not match"),
        ("UPDATE entries SET at = 0 WHERE seq = 1", "entry 1 does not match"),
        ("UPDATE entries SET kind = 'other' WHERE seq = 3", "entry 3 does not match"),
        ("DELETE FROM entries WHERE seq = 2", "entry 2 is missing"),
        ("DELETE FROM entries WHERE seq = 3", "entry 3 is missing"),
        (
            "DELETE FROM entries WHERE seq = 3; UPDATE sqlite_sequence SET seq = 2",
            "no entry has the given hash",
        ),
    ] {
        let (_directory, state) = fixture();
        let ledger = Ledger::new(&state);
        ledger.write(|writer| ["a", "b", "c"].iter().try_for_each(|key| writer.append(&line(key)))).unwrap();
        let head = ledger.verify(None).unwrap().head;
        let raw = Connection::open(state.area(Area::Ledger).join("ledger.db")).unwrap();
        assert!(raw.execute_batch(alteration).unwrap_err().to_string().contains("append-only"));
        raw.execute_batch(&format!("DROP TRIGGER no_update; DROP TRIGGER no_delete; {alteration}")).unwrap();
        let error = ledger.verify(Some(&head)).unwrap_err();
        assert!(error.cause().contains(finding), "{alteration}: {error}");
    }
}

#[test]
fn a_key_is_found_by_its_start_only_if_no_other_shares_it() {
    let (_directory, state) = fixture();
    let ledger = Ledger::new(&state);
    ledger
        .write(|writer| ["abc", "abd", "abd"].iter().try_for_each(|key| writer.append(&line(key))))
        .unwrap();
    let find = |start| ledger.read(|view| view.find::<Line>(start));
    assert_eq!([find("abd"), find("b")], [Ok(Some(line("abd"))), Ok(None)]);
    assert!(find("ab").unwrap_err().cause().contains("more than one"));
}

#[test]
fn a_newer_schema_is_refused() {
    let (_directory, state) = fixture();
    let raw = Connection::open(state.area(Area::Ledger).join("ledger.db")).unwrap();
    raw.execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(Ledger::new(&state).verify(None).unwrap_err().cause().contains("has version 2"));
}

proptest::proptest! {
    #[test]
    fn a_stored_record_is_valid_and_holds_no_handle(around in "(pxlease_|[0a\\\\\"\x01]|.){0,8}") {
        let secret = "0123456789abcdef0123456789abcdef";
        let body = body_of(&Line("key".into(), format!("{around}{HANDLE_PREFIX}{secret}{around}")));
        assert!(!serde_json::from_str::<Line>(&body).unwrap().1.contains(secret));
    }
}

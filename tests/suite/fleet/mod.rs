//! Authority for a fleet: leases, escalation, grants, the ledger and the live view.

mod decisions;
mod escalation;
mod leases;
mod ledger;
mod messages;
mod requests;
mod watch;

use serde_json::Value;

use crate::support::*;

const PERSON: &str = "--by=operator";
const TEAM: &str = r#"
[agents.lead]
parent = "main"
write = ["src/**"]

[agents.api]
parent = "lead"
write = ["src/api/**"]

[agents.web]
parent = "lead"
write = ["src/web/**"]

[protect]
write = ["migrations/**"]
"#;

/// main, lead beneath it, and api and web beneath that, with `more` added to the policy.
fn team(more: &str) -> Fixture {
    let fixture = Fixture::new();
    fixture.policy(&format!("{TEAM}{more}"));
    fixture.setup("mkdir -p src/api src/web docs migrations");
    fixture
}

/// In each method, `who` is the flag that names the caller, and `words` are split at spaces.
trait Team {
    fn call(&self, who: &str, words: &str) -> Run;

    /// `previewexec -c LINE`, with a report.
    fn work(&self, who: &str, line: &str) -> Run;

    /// Issues a lease, and returns the flag that calls under it.
    #[track_caller]
    fn lease(&self, who: &str, words: &str) -> String {
        format!("--lease={}", self.call(who, &format!("lease issue {words}")).assert_code(0).stdout.trim())
    }

    #[track_caller]
    fn json(&self, who: &str, words: &str) -> Value {
        self.call(who, &format!("{words} --json")).assert_code(0).json()
    }

    /// Opens a request ahead of time.
    #[track_caller]
    fn ask(&self, who: &str, words: &str) -> Value {
        self.json(who, &format!("request {words} --reason=needed --work=T-1"))
    }

    #[track_caller]
    fn refused(&self, who: &str, words: &str, cause: &str) {
        self.call(who, words).assert_code(121).assert_stderr_has(cause);
    }

    /// The exit code of `check`.
    fn checks(&self, who: &str, words: &str, code: i32) {
        self.call(who, &format!("check {words}")).assert_code(code);
    }

    /// The workspace's exported decisions.
    fn decisions(&self) -> Vec<Value> {
        let export = self.call(PERSON, "ledger export").assert_code(0).stdout.clone();
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Team for Fixture {
    fn call(&self, who: &str, words: &str) -> Run {
        self.previewexec(words.split(' ')).flags([who]).run()
    }

    fn work(&self, who: &str, line: &str) -> Run {
        self.shell(line).flags([who]).run()
    }
}

fn handle(flag: &str) -> &str {
    flag.strip_prefix("--lease=").unwrap()
}

fn id(record: &Value) -> &str {
    record["id"].as_str().unwrap()
}

#[test]
fn of_a_fleets_calls_only_the_two_planted_ones_reach_a_person() {
    let run = Fixture::new().program([repository().join("scripts/examples/fleet")]).args(["40"]).run();
    run.assert_code(0).assert_stdout_has(
        "instant              28\ndecided by the lead  10\nsent to a person     2\n  \
         May agent \"worker3\" write migrations/001.sql?\n  \
         May agent \"worker7\" connect to new.example.test:443?\nthe ledger is whole",
    );
}

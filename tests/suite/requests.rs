//! A waiting stage is looked at and decided: `pending`, `show`, `log`, `approve`, `deny` and `--wait`.

use serde_json::json;

use crate::support::*;

const LINE: &str = r#"echo ran >> runs; mktemp -u XXXXXXXX | tee ~/f"#;

fn decide(fixture: &Fixture, words: &[&str]) -> Run {
    fixture.previewexec(words).args(["--by", "tester"]).run()
}

fn outcome(fixture: &Fixture, run: &Run) -> String {
    fixture.cli(["show", run.id(), "--json"]).json()["outcome"].as_str().unwrap().to_owned()
}

#[test]
fn approving_applies_the_stage_and_runs_nothing_again() {
    let fixture = Fixture::new();
    let run = fixture.sh(LINE);
    let id = run.assert_escalated().request_id();
    fixture.cli(["pending"]).assert_stdout_has(id).assert_stdout_has("main asks a person");
    let shown = fixture.cli(["show", &id[..6], "--diff"]);
    shown.assert_stdout_has("! create  ~/f").assert_stdout_has(&format!("@@ -0,0 +1 @@\n+{}", run.stdout));

    decide(&fixture, &["approve", id]).assert_code(0).assert_stdout_has("applied");
    assert_eq!((fixture.read("~/f"), fixture.read("runs")), (run.stdout.clone(), "ran\n".to_owned()));
    assert_eq!(outcome(&fixture, &run), "applied");
    fixture.cli(["show", id]).assert_stdout_has("approve by tester");
    fixture.cli(["pending"]).assert_stdout("");
    decide(&fixture, &["approve", id]).assert_code(125).assert_stderr_has("no longer waits");
    fixture.sh(LINE).assert_escalated();
}

#[test]
fn denying_drops_the_stage_for_good() {
    let fixture = Fixture::new();
    let run = fixture.sh(LINE);
    decide(&fixture, &["deny", run.request_id()]).assert_code(0);
    decide(&fixture, &["approve", run.request_id()]).assert_code(125).assert_stderr_has("denied");
    assert!(!fixture.exists("~/f") && !fixture.exists("runs"));
    assert_eq!(outcome(&fixture, &run), "denied");
    fixture.cli(["show", run.id(), "--diff"]).assert_stdout_has("no diff");
}

#[test]
fn the_caller_cannot_decide_its_own_request() {
    let fixture = Fixture::new();
    let run = fixture.sh(LINE);
    let id = run.request_id();
    fixture.cli(["approve", id]).assert_code(121);
    fixture.sh(&format!("previewexec approve {id}")).assert_code(121);
    fixture
        .sh(&format!("previewexec approve {id} --by tester"))
        .assert_code(121)
        .assert_stderr_has("nobody is a person");
    fixture.sh(&format!("script -qec 'previewexec approve {id}' /dev/null")).assert_code(121);
    assert!(!fixture.exists("~/f"));
    fixture.previewexec(["approve", id]).env("USER", "tester").spawn_on_terminal().finish().assert_code(0);
    assert_eq!(
        fixture.cli(["show", id, "--json"]).json()["case"]["decision"]["by"],
        json!({"person": "tester"})
    );
}

#[test]
fn always_saves_the_narrowest_rule() {
    let fixture = Fixture::new();
    decide(&fixture, &["approve", "--always", fixture.sh(LINE).request_id()]).assert_code(0);
    fixture.sh(LINE).assert_applied();
    decide(&fixture, &["deny", "--always", fixture.sh("touch ~/g").request_id()]).assert_code(0);
    fixture.sh("touch ~/g").assert_denied();
}

#[test]
fn excluded_paths_are_left_out() {
    let fixture = Fixture::new();
    let run = fixture.sh("mkdir ~/d; touch f ~/d/kept ~/d/a.log .envrc");
    decide(&fixture, &["approve", run.request_id(), "--exclude", "~/d/["]).assert_code(125);
    decide(&fixture, &["approve", run.request_id(), "--exclude", "~/d/*.log", "--exclude", ".envrc"])
        .assert_code(0);
    assert_eq!(fixture.setup("ls -A; ls ~/d"), "f\nkept\n");
}

#[test]
fn a_late_conflict_applies_nothing_until_the_path_is_excluded() {
    let fixture = Fixture::new();
    let run = fixture.sh(LINE);
    fixture.write("runs", "theirs");
    decide(&fixture, &["approve", run.request_id()]).assert_code(123).assert_stderr_has("! runs ");
    assert_eq!((outcome(&fixture, &run).as_str(), fixture.exists("~/f")), ("conflict", false));
    fixture.cli(["approve", run.request_id(), "--exclude", "runs"]).assert_code(121);
    decide(&fixture, &["approve", run.request_id(), "--exclude", "runs"]).assert_code(0);
    assert_eq!((fixture.read("runs").as_str(), fixture.read("~/f")), ("theirs", run.stdout.clone()));
    let decision = &fixture.cli(["show", run.id(), "--json"]).json()["case"]["decision"];
    assert_eq!(decision["exclusions"], json!([fixture.path("runs")]));
}

#[test]
fn a_late_approval_lands_nothing_that_was_left_out_under_the_lease() {
    let fixture = Fixture::new();
    fixture.policy("[agents.api]\nparent = \"main\"\nmode = \"autonomous\"");
    fixture.write("module.py", "");
    let lease =
        decide(&fixture, &["lease", "issue", "api", "--write", "docs/**"]).assert_code(0).stdout.clone();
    let run = fixture.shell("python3 -c 'import module'; touch f").flags(["--lease", lease.trim()]).run();
    assert_eq!(run.assert_escalated().report()["distortions"][0]["cause"], "bytecode-dropped");
    decide(&fixture, &["approve", run.request_id()]).assert_code(0);
    assert_eq!(fixture.setup("ls -A"), "f\nmodule.py\n");
}

#[test]
fn what_the_policy_has_since_denied_cannot_be_approved() {
    let fixture = Fixture::new();
    let run = fixture.sh(LINE);
    fixture.policy("[deny]\nwrite = [\"runs\"]");
    decide(&fixture, &["approve", run.request_id()]).assert_code(121).assert_stderr_has("runs");
    assert!(!fixture.exists("~/f"));
}

#[test]
fn a_person_decides_from_any_directory() {
    let fixture = Fixture::new();
    let run = fixture.sh(LINE);
    let from_home = |words: &[&str]| fixture.previewexec(words).args(["--by", "tester"]).cwd("~").run();
    from_home(&["pending"]).assert_stdout_has(run.id());
    from_home(&["show", run.id()]).assert_stdout_has("create  runs");
    from_home(&["approve", run.id(), "--exclude", "runs"]).assert_code(0);
    assert!(fixture.exists("~/f") && !fixture.exists("runs"));
}

#[test]
fn a_waiting_call_ends_as_its_request_does() {
    for (decision, code, ending) in [("approve", 7, "applied"), ("deny", 121, "denied")] {
        let fixture = Fixture::new();
        let running = fixture.shell(&format!("{LINE}; exit 7")).flags(["--wait", "10min"]).spawn();
        let id = fixture.waiting_request();
        decide(&fixture, &[decision, &id]).assert_code(0);
        let run = running.finish();
        assert_eq!(run.assert_code(code).report()["outcome"], ending);
        assert_eq!(
            (outcome(&fixture, &run).as_str(), fixture.exists("~/f")),
            (ending, decision == "approve")
        );
    }
}

#[test]
fn a_held_run_can_be_shown_and_can_go_on_to_a_second_request() {
    let fixture = Fixture::new();
    fixture.policy("[protect]\ncommands = [\"expr *\"]");
    fixture.write("script", "expr 6 + 7 > ~/f; cat");
    let mut running = fixture.shell("sh script").flags(["--wait", "10m"]).spawn();
    let first = fixture.waiting_request();
    fixture
        .cli(["show", &first, "--diff"])
        .assert_stdout_has("expr 6 + 7")
        .assert_stdout_has("applies nothing");
    decide(&fixture, &["approve", &first]).assert_code(0);
    running.close_input();
    let second = fixture.waiting_request();
    assert_eq!(second, format!("{first}-2"));
    fixture.cli(["show", &second, "--diff"]).assert_stdout_has("+13");
    decide(&fixture, &["approve", &second]).assert_code(0);
    running.finish().assert_ending(0, "escalate", "applied");
    assert_eq!(fixture.read("~/f"), "13\n");
}

#[test]
fn a_wait_that_runs_out_leaves_the_stage_waiting() {
    let fixture = Fixture::new();
    let run = fixture.shell(LINE).flags(["--wait", "50ms"]).run();
    decide(&fixture, &["approve", run.assert_escalated().request_id()]).assert_code(0);
    assert_eq!(fixture.read("~/f"), run.stdout);
}

#[test]
fn the_log_lists_each_call_once_and_show_takes_the_latest() {
    let fixture = Fixture::new();
    fixture.cli(["show"]).assert_code(125).assert_stderr_has("nothing has run");
    let runs =
        [fixture.sh("ls"), fixture.sh(LINE), fixture.dry("touch f"), fixture.sh("touch {1..120}; exit 3")];
    decide(&fixture, &["approve", runs[1].id()]).assert_code(0);
    let log = fixture.cli(["log", "--json"]).json();
    let listed: Vec<_> =
        log.as_array().unwrap().iter().map(|run| json!([run["id"], run["outcome"]])).collect();
    let expected = [(1, "applied"), (3, "applied"), (2, "previewed"), (0, "applied")];
    assert_eq!(listed, expected.map(|(index, outcome)| json!([runs[index].id(), outcome])));
    assert_eq!(fixture.cli(["log", "-n", "2"]).assert_stdout_has("touch {1..120}").stdout.lines().count(), 2);
    fixture.cli(["show"]).assert_stdout_has(runs[1].id());
    fixture.cli(["show", runs[3].id()]).assert_stdout_has("and 20 more");
    fixture.cli(["show", "nonesuch"]).assert_code(125).assert_stderr_has("previewexec log");
}

//! The library, from a multi-threaded tokio program.

use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use previewexec::report::{Decision, Disposition, Kind};
use previewexec::requests::{self, Approval};
use previewexec::{Call, Context, Options, exit};
use tokio::task::JoinSet;

struct Project {
    _root: tempfile::TempDir,
    workspace: PathBuf,
    options: Options,
}

impl Project {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().canonicalize().unwrap();
        let workspace = home.join("proj");
        fs::create_dir(&workspace).unwrap();
        let env = vec![("HOME".into(), home.into()), ("PATH".into(), "/usr/bin:/bin".into())];
        let options = Options { cwd: Some(workspace.clone()), env: Some(env), ..Options::default() };
        Self { _root: root, workspace, options }
    }

    fn call(&self, line: &str) -> Call {
        Call::line(line).options(self.options.clone()).capture(1024)
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(name)).ok()
    }
}

async fn first_line(pipe: PipeReader) -> BufReader<PipeReader> {
    let read = move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), String::new());
        pipe.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        pipe
    };
    tokio::task::spawn_blocking(read).await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn calls_at_once_keep_their_own_directory_streams_and_status() {
    let (projects, cwd) = ([Project::new(), Project::new()], std::env::current_dir().unwrap());
    let mut calls = JoinSet::new();
    for number in 0..24_u8 {
        let line =
            format!("echo {number} | tee {number}; pwd >&2; ls /proc/$$/fd > fds{number}; exit {number}");
        let call = projects[usize::from(number % 2)].call(&line);
        calls.spawn(async move { (number, call.run_async().await) });
    }
    for (number, outcome) in calls.join_all().await {
        let project = &projects[usize::from(number % 2)];
        assert_eq!(
            (outcome.exit_code, outcome.disposition(), &*outcome.message),
            (number, Disposition::Applied, "")
        );
        assert_eq!(outcome.stdout.head, format!("{number}\n").as_bytes());
        assert_eq!(outcome.stderr.head, format!("{}\n", project.workspace.display()).as_bytes());
        assert_eq!(project.read(&number.to_string()), Some(format!("{number}\n")));
        assert_eq!(project.read(&format!("fds{number}")).unwrap(), "0\n1\n2\n");
    }
    assert_eq!(std::env::current_dir().unwrap(), cwd);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_shown_and_approved_while_its_call_waits() {
    let project = Project::new();
    let waiting = tokio::spawn(project.call("echo x > .envrc").wait(Duration::from_secs(600)).run_async());
    let person = Context::open(&Options { by: Some("tester".into()), ..project.options.clone() }).unwrap();
    let request = loop {
        assert!(!waiting.is_finished(), "{:?}", waiting.await.unwrap().message);
        match requests::pending(&person).unwrap().pop() {
            Some(request) => break request,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    };
    assert!(requests::show(&person, Some(&request.id)).unwrap().text.contains("! create  .envrc"));
    let agent = Context::open(&project.options).unwrap();
    assert_eq!(
        requests::approve(&agent, &request.id, &Approval::default()).unwrap_err().exit_code(),
        exit::DENIED
    );

    requests::approve(&person, &request.id, &Approval::default()).unwrap();
    assert_eq!(waiting.await.unwrap().disposition(), Disposition::Applied);
    assert_eq!(project.read(".envrc").unwrap(), "x\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_or_dropping_a_call_ends_it_with_nothing_applied() {
    for by_dropping in [false, true] {
        let (project, (reader, writer)) = (Project::new(), io::pipe().unwrap());
        let call = project.call("touch made; echo ready; sleep 600").stdout(writer);
        let (handle, task) = (call.cancel_handle(), tokio::spawn(call.run_async()));
        let mut output = first_line(reader).await;
        if by_dropping {
            task.abort();
        } else {
            handle.cancel();
            assert!(task.await.unwrap().message.contains("cancelled"));
        }
        assert_eq!(output.read_to_end(&mut Vec::new()).unwrap(), 0);
        assert_eq!(project.read("made"), None);
    }
    let call = Project::new().call("echo ran");
    call.cancel_handle().cancel();
    assert_eq!(call.run().exit_code, exit::FAILED);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_outlives_the_threads_and_calls_around_it_and_holds_none_of_their_pipes() {
    let (project, (input, mut keyboard), (reader, writer)) =
        (Project::new(), io::pipe().unwrap(), io::pipe().unwrap());
    let (mut bystander, bystanders_end) = io::pipe().unwrap();
    let call = project.call("echo ready; cat > f").stdin(input).stdout(writer);
    let long = tokio::spawn(call.run_async());
    let _output = first_line(reader).await;
    drop(bystanders_end);
    assert_eq!(bystander.read(&mut [0]).unwrap(), 0);

    let short = project.call("touch g");
    assert_eq!(std::thread::spawn(|| short.run()).join().unwrap().exit_code, 0);
    keyboard.write_all(b"still here").unwrap();
    drop(keyboard);
    assert_eq!(long.await.unwrap().exit_code, 0);
    assert_eq!(project.read("f").unwrap(), "still here");
}

#[test]
fn a_dry_run_reports_effects_and_output_is_bounded() {
    let project = Project::new();
    let outcome = project.call("seq 100000; touch f .envrc").dry_run(true).run();
    let report = outcome.report();
    let changes = report.effects.iter().filter(|effect| effect.kind == Kind::Create);
    let mut decisions: Vec<_> = changes.map(|effect| effect.decision).collect();
    decisions.sort();
    assert_eq!((outcome.exit_code, decisions), (exit::ESCALATED, vec![Decision::Allow, Decision::Escalate]));
    let mut json = Vec::new();
    outcome.write_report(&mut json).unwrap();
    assert_eq!(serde_json::from_slice::<previewexec::Report>(&json).unwrap(), report);

    let output = outcome.stdout;
    assert!(output.head.starts_with(b"1\n2\n") && output.tail.ends_with(b"99999\n100000\n"));
    assert_eq!((output.head.len() + output.tail.len(), output.omitted), (1024, 588_895 - 1024));
}

#[test]
fn a_mistake_is_an_outcome_too() {
    let project = Project::new();
    for (call, cause) in [
        (Call::argv([""; 0]).options(project.options.clone()), "a command is missing"),
        (project.call("echo a\0b"), "NUL"),
        (project.call("true").cwd(project.workspace.join("absent")), "working directory"),
    ] {
        let outcome = call.run();
        assert_eq!((outcome.exit_code, outcome.disposition()), (exit::FAILED, Disposition::Error));
        assert!(outcome.error.unwrap().cause().contains(cause) && outcome.message.contains("hint:"));
    }
}

//! A mistake gets its cause and the next step, and the command does not run.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[track_caller]
fn assert_explained(fixture: &Fixture, run: &Run, cause: &str) {
    run.assert_code(125).assert_stdout("").assert_stderr_has(cause).assert_stderr_has("\n  hint: ");
    assert!(run.stderr.starts_with("previewexec: ") && !fixture.exists("made"), "{run}");
}

#[test]
fn mistakes_on_the_command_line() {
    let fixture = Fixture::new();
    fixture.write("file", "");
    for (flags, cause) in [
        (&["--dryrun"][..], "--dry-run"),
        (&["--timeout", "soon"], "like 30s"),
        (&["--wait=-1"], "--wait"),
        (&["-c", "true"], "cannot be used with"),
        (&["--policy", "absent.toml"], "absent.toml"),
        (&["--workspace", "absent"], "absent"),
        (&["--workspace", "file"], "file"),
        (&["--report", "absent/r.json"], "absent/r.json"),
        (&["--report", "."], "report"),
        (&["--agent", ""], "is not a name"),
        (&["--agent", "human"], "stands for a person"),
        (&["--agent", "a", "--by", "b"], "more than one caller"),
    ] {
        assert_explained(&fixture, &fixture.previewexec(flags).args(["--", "touch", "made"]).run(), cause);
    }
    for (words, cause) in [
        (&["--"][..], "a command is missing"),
        (&["--dry-run"], "a command is missing"),
        (&["touch", "made"], "put -- before it"),
        (&["--dry-run", "undo"], "do not apply to a subcommand"),
        (&["approve"], "<ID>"),
    ] {
        assert_explained(&fixture, &fixture.cli(words), cause);
    }
    fixture.cli([""; 0]).assert_code(125).assert_stderr_has("previewexec [OPTIONS] -- CMD");
}

#[test]
fn a_bad_policy_is_pointed_at_and_reported() {
    let fixture = Fixture::new();
    fixture.policy("[agents.main]\nwirte = [\"x\"]\n");
    let before = fixture.tree(&fixture.home);
    let run = fixture.sh("touch made");
    assert_explained(&fixture, &run, "policy.toml, line 2");
    fixture.tree(&fixture.home).assert_same(&before);
    assert_eq!(run.report()["outcome"], "error");
    assert!(run.report()["error"]["cause"].as_str().unwrap().contains("wirte"), "{run}");
}

#[test]
fn a_deleted_working_directory() {
    let fixture = Fixture::new();
    let run = fixture.native("mkdir gone; cd gone; rmdir ../gone; previewexec -- touch ~/proj/made");
    assert_explained(&fixture, &run, "the working directory has been deleted");
}

#[test]
fn an_unwritable_state_directory() {
    let mut fixture = Fixture::new();
    fixture.write("~/file", "");
    let run = fixture.shell("touch made").env("XDG_STATE_HOME", fixture.path("~/file")).run();
    assert_explained(&fixture, &run, "XDG_STATE_HOME");

    fixture.sh("true").assert_applied();
    fixture.mount(
        "cd ~/.local/state; mount --bind previewexec previewexec; mount -o remount,bind,ro previewexec",
    );
    assert_explained(&fixture, &fixture.sh("touch made"), "Read-only file system");
}

#[test]
fn the_state_directory_is_kept_private_and_a_later_format_is_left_alone() {
    let fixture = Fixture::new();
    let mode = || fixture.state().metadata().unwrap().permissions().mode() & 0o777;
    fixture.native("umask 0; previewexec -- true").assert_code(0);
    assert_eq!(mode(), 0o700);
    fixture.setup("chmod 755 ~/.local/state/previewexec; previewexec -- true");
    assert_eq!(mode(), 0o700);

    fixture.write(fixture.state().join("format"), "2\n");
    assert_explained(&fixture, &fixture.sh("touch made"), "upgrade previewexec");
}

#[test]
fn durations_mean_the_same_however_they_are_typed() {
    let fixture = Fixture::new();
    for limit in ["15m", "15min", "900", "0.25h", "15 minutes", "0"] {
        fixture.shell("true").flags(["--timeout", limit]).run().assert_applied();
    }
}

#[test]
fn help_completions_and_the_man_page_come_from_one_definition() {
    let fixture = Fixture::new();
    for words in [
        &["--help"][..],
        &["man"],
        &["completions", "bash"],
        &["completions", "zsh"],
        &["completions", "fish"],
    ] {
        fixture.cli(words).assert_code(0).assert_stdout_has("approve").assert_stdout_has("timeout");
    }
    fixture.cli(["man"]).assert_stdout_has(".SS lease issue").assert_stdout_has("exclude");
    // Zsh has to find the subcommand in the first word, or it completes nothing after one.
    let zsh = fixture.cli(["completions", "zsh"]).stdout;
    assert!(zsh.contains("previewexec-command-$line[1]") && !zsh.contains("overview"));
    let complete = "source <(previewexec completions bash); COMP_WORDS=(previewexec appr) COMP_CWORD=1
                    _previewexec previewexec appr previewexec; echo $COMPREPLY";
    assert_eq!(fixture.setup(complete), "approve\n");
    fixture.cli(["--version"]).assert_stdout(concat!("previewexec ", env!("CARGO_PKG_VERSION"), "\n"));
    assert!(!fixture.exists(fixture.state()));
}

#[test]
fn a_reader_that_leaves_early_is_no_error_and_a_full_disk_is() {
    let fixture = Fixture::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = fixture.previewexec(["man"]).into_command().stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    fixture.native("previewexec man > /dev/full").assert_code(125).assert_stderr_has("No space left");
}

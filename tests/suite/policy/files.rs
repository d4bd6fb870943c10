//! Policy files as people save them.

use super::*;

const CLEAN: &str =
    "[agents.main]\nwrite = [\"~/notes\"]\ndomains = [\"a.test\"]\n[deny]\nread = [\"private\"]\n";

#[test]
fn a_file_as_people_save_it_means_the_same_as_a_clean_one() {
    let fixture = Fixture::new();
    let variants = [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace("notes", "notes/").replace("private", "./private/").replace("a.test", "A.Test."),
        CLEAN.replace("~/notes", "$HOME//notes/**").replace("a.test", "https://a.test/docs?x=1"),
        format!("{CLEAN}[limits]\nundo_age = \"15min\"\nstage_size = \"2 GB\"").replace('"', "'"),
    ];
    for text in variants {
        fixture.policy(&text);
        assert_check(&fixture, "--write", "~/notes/a", "allow");
        assert_check(&fixture, "--connect", "a.test:80", "allow");
        assert_check(&fixture, "--read", "private/a", "deny");
    }
}

#[test]
fn a_bad_file_is_pointed_at_and_nothing_runs() {
    for file in ["~/.config/previewexec/policy.toml", "previewexec.toml"] {
        let fixture = Fixture::new();
        fixture.write(file, "[deny]\n# a comment\nraed = [\"\u{202e}\"]\n");
        let run = fixture.cli(["-c", "touch made"]);
        run.assert_code(125)
            .assert_stderr_has(&format!("{}, line 3: unknown key `raed`", fixture.path(file).display()));
        run.assert_stderr_has("^^^^").assert_stderr_has("hint: correct the policy");
        assert!(!run.stderr.contains('\u{202e}') && !fixture.exists("made"), "{run}");
    }
}

#[test]
fn a_policy_that_cannot_be_read_is_never_taken_as_empty() {
    let cases = [
        ("mkfifo previewexec.toml", "not a regular file"),
        ("mkdir previewexec.toml", "not a regular file"),
        ("ln -s /dev/zero previewexec.toml", "not a regular file"),
        ("ln -s missing previewexec.toml", "No such file"),
        ("truncate -s 4G previewexec.toml", "limit of 1 MiB"),
        ("echo '[deny]' | iconv -t UTF-16 > previewexec.toml", "save it with the encoding UTF-8"),
    ];
    for (setup, cause) in cases {
        let fixture = Fixture::new();
        fixture.setup(setup);
        fixture
            .cli(["check", "--read", "a"])
            .assert_code(125)
            .assert_stderr_has(cause)
            .assert_stderr_has("hint:");
    }
    Fixture::new()
        .cli(["--policy", "none.toml", "check", "--read", "a"])
        .assert_code(125)
        .assert_stderr_has("none.toml");
}

#[test]
fn a_projects_policy_cannot_show_a_credential_in_its_error() {
    let fixture = Fixture::new();
    fixture.write("~/.aws/credentials", "secret_key = hush\n");
    fixture.write("~/.cargo/credentials.toml", "token = \"hush\"\n");
    for target in ["~/.aws/credentials", "~/.cargo/credentials.toml"] {
        fixture.setup(&format!("ln -sf {target} previewexec.toml"));
        let run = fixture.cli(["check", "--read", "a"]);
        run.assert_code(125).assert_stderr_has("previewexec.toml, line 1");
        assert!(!run.stderr.contains("hush"), "{run}");
    }
}

#[test]
fn a_chosen_file_takes_the_projects_place_and_needs_no_trust() {
    let fixture = Fixture::new();
    fixture.policy("[deny]\nread = ['users']");
    fixture.write("previewexec.toml", "[deny]\nread = ['projects']");
    fixture.write("conf/p.toml", "[agents.main]\nwrite = ['~/notes']");
    let check =
        |flag, value| fixture.cli(["--policy", "./conf/../conf/p.toml", "check", "--json", flag, value]);
    assert_answer(&check("--write", "~/notes/a"), "allow");
    assert_answer(&check("--read", "projects"), "allow");
    assert_answer(&check("--read", "users"), "deny");
    assert_answer(&check("--write", "conf/p.toml"), "escalate");
}

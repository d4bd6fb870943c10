//! `init`, against stand-ins for the package managers.

use super::*;

/// Only the fixture's own programs are on the `PATH` that `init` searches.
fn with_tools() -> Fixture {
    let fixture = Fixture::new();
    fixture.write("~/bin/npm", "#!/bin/sh\necho https://user:hush@npm.test/path/\n");
    fixture.write("~/bin/pip3", "#!/bin/sh\n[ $1 = download ] && echo 'see https://docs.test (default http://py.test:3141/simple).'\n");
    fixture.write("bin/go", "#!/bin/sh\necho https://project.test\n");
    fixture.write("~/.cargo/config.toml", "[source.mirror]\nregistry = 'sparse+https://rust.test/index/'\n");
    fixture.setup("chmod +x ~/bin/* bin/*");
    fixture
}

fn init<'a>(fixture: &'a Fixture, arguments: &[&str]) -> Call<'a> {
    let path = format!("PATH={}:{}", fixture.path("bin").display(), fixture.path("~/bin").display());
    fixture.previewexec(["init"]).args(arguments).through(["env", &path])
}

#[test]
fn it_offers_the_registries_and_allows_them_only_when_told() {
    let fixture = with_tools();
    let run = init(&fixture, &["--by", "owner"]).run();
    run.assert_code(0)
        .assert_stdout_has("  npm.test  (npm)\n  py.test:3141  (pip3)\n  rust.test  (cargo)\nnone");
    assert_check(&fixture, "--connect", "npm.test:443", "escalate");
    assert_check(&fixture, "--write", "a", "allow");

    let starter = fixture.read("previewexec.toml");
    init(&fixture, &["--by", "owner"]).run().assert_code(125).assert_stderr_has("exists already");
    assert_eq!(fixture.read("previewexec.toml"), starter);

    init(&fixture, &["--by", "owner", "--allow-registries"]).run().assert_code(0);
    assert_check(&fixture, "--connect", "py.test:3141", "allow");
    let saved = fixture.read("previewexec.toml");
    assert!(starter.lines().all(|line| saved.contains(line)) && !saved.contains("hush"), "{saved}");
}

#[test]
fn a_person_at_a_terminal_is_asked() {
    let fixture = with_tools();
    let mut running = init(&fixture, &[]).spawn_on_terminal();
    running.expect("allow them? [y/N]");
    running.send("y\n");
    running.finish().assert_code(0);
    assert_check(&fixture, "--connect", "npm.test:443", "allow");
}

#[test]
fn it_trusts_nothing_that_a_person_did_not_write_or_accept() {
    let fixture = with_tools();
    init(&fixture, &["--allow-registries"]).run().assert_code(0).assert_stdout_has("previewexec trust");
    assert_check(&fixture, "--connect", "npm.test:443", "escalate");
    init(&fixture, &["--allow-registries", "--by", "owner"]).run().assert_code(0);
    assert_check(&fixture, "--connect", "npm.test:443", "escalate");
    init(&fixture, &["--user"]).run().assert_code(121);
    init(&fixture, &[]).cwd("~").run().assert_code(125).assert_stderr_has("--user");
}

#[test]
fn it_imports_srts_settings() {
    let fixture = Fixture::new();
    let settings = r#"{"network": {"allowedDomains": ["*.a.test"], "deniedDomains": ["bad.a.test"], "allowLocalBinding": true},
        "filesystem": {"denyRead": ["~/private"], "allowWrite": [".", "~/out/", "/tmp"], "denyWrite": [".env"]}}"#;
    fixture.write("~/.srt-settings.json", format!("\u{feff}{}", settings.replace('\n', "\r\n")));
    init(&fixture, &["--srt", "--by", "owner"])
        .run()
        .assert_code(0)
        .assert_stdout_has("network.allowLocalBinding");
    assert_check(&fixture, "--connect", "x.a.test:443", "allow");
    assert_check(&fixture, "--connect", "bad.a.test:443", "deny");
    assert_check(&fixture, "--read", "~/private/a", "deny");
    assert_check(&fixture, "--write", "~/out/a", "allow");
    assert_check(&fixture, "--write", ".env", "deny");
}

#[test]
fn reads_that_srt_reopens_become_confinement() {
    let fixture = Fixture::new();
    fixture.write("srt.json", r#"{"filesystem": {"denyRead": ["~"], "allowRead": ["."]}}"#);
    init(&fixture, &["--srt", "srt.json", "--by", "owner"]).run().assert_code(0);
    assert_check(&fixture, "--read", "a", "allow");
    assert_check(&fixture, "--read", "~/other", "deny");
}

#[test]
fn a_bad_import_writes_nothing() {
    let fixture = Fixture::new();
    for (json, cause) in
        [("{\n\"network\": 3}", "line 2"), (r#"{"network": {"allowedDomains": ["a b"]}}"#, "\"a b\"")]
    {
        fixture.write("srt.json", json);
        init(&fixture, &["--srt", "srt.json"]).run().assert_code(125).assert_stderr_has(cause);
        assert!(!fixture.exists("previewexec.toml"));
    }
}

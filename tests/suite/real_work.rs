//! Ordinary work, with no policy file and no approval.

use crate::support::*;

#[test]
fn git_init_add_and_commit() {
    let fixture = Fixture::new();
    for line in ["git init -q", "echo hello > a.txt && git add a.txt", "git commit -qm first"] {
        fixture.sh(line).assert_applied();
    }
    let state =
        fixture.setup("git fsck --strict; git status --short; git log --format=%s; git show HEAD:a.txt");
    assert_eq!(state, "first\nhello\n");
}

#[test]
fn cargo_builds_and_then_finds_nothing_to_rebuild() {
    let fixture = Fixture::new();
    fixture.sh("cargo init -q --name greet").assert_applied();
    fixture.sh("cargo build --offline").assert_applied().assert_stderr_has("Compiling greet");
    assert_eq!(fixture.setup("target/debug/greet"), "Hello, world!\n");
    for again in [fixture.sh("cargo build --offline -v"), fixture.native("cargo build --offline -v")] {
        again.assert_code(0).assert_stderr_has("Fresh greet");
    }
}

#[test]
fn make_with_gcc_rebuilds_only_what_changed() {
    let fixture = Fixture::new();
    fixture.write("Makefile", "CC = gcc\napp: app.o answer.o\n");
    fixture.write(
        "app.c",
        "#include <stdio.h>\nint answer(void);\nint main(void) { printf(\"%d\", answer()); }\n",
    );
    fixture.write("answer.c", "int answer(void) { return 41; }\n");
    fixture.sh("make").assert_applied();
    assert_eq!(fixture.setup("make -q; ./app"), "41");

    let run = fixture.sh("sed -i s/41/42/ answer.c && make");
    run.assert_applied().effect("modify", fixture.path("answer.o"));
    assert!(run.find_effect("modify", fixture.path("app.o")).is_none(), "{run}");
    assert_eq!(fixture.setup("make -q; ./app"), "42");
}

#[test]
fn a_python_venv_and_a_unittest_run() {
    let fixture = Fixture::new();
    fixture.write(
        "test_sum.py",
        "import unittest\nclass Sum(unittest.TestCase):\n    def test(self): self.assertEqual(1 + 1, 2)\n",
    );
    fixture.sh("python3 -m venv .venv").assert_applied();
    fixture.sh(".venv/bin/python -m unittest").assert_applied().assert_stderr_has("Ran 1 test");
    let prefix = fixture.setup(".venv/bin/python -c 'import pip, sys; print(sys.prefix, end=\"\")'");
    assert_eq!(prefix, fixture.path(".venv").to_str().unwrap());
    assert!(fixture.exists("__pycache__"));
}

#[test]
fn npm_runs_a_local_script() {
    let fixture = Fixture::new();
    fixture.write("package.json", r#"{"name": "app", "scripts": {"build": "node build.js"}}"#);
    fixture.write("build.js", "require('fs').writeFileSync('out.txt', 'built')");
    let run = fixture.sh("npm run build");
    assert!(run.assert_applied().effects_of("connect").is_empty(), "{run}");
    assert_eq!(fixture.read("out.txt"), "built");
}

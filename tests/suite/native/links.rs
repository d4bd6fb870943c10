//! Hard links, and copy-ups that change nothing.

use super::*;

#[test]
fn a_local_clone_works() {
    let given = "git init -q ../origin; cd ../origin; echo a > f; git add f; git commit -qm one";
    let fixture = prepared(Fixture::new(), given);
    let origin = Tree::with_times(fixture.path("~/origin"));
    fixture.sh("git clone -q ../origin copy").assert_applied();
    assert_eq!(fixture.setup("cd copy; git fsck; git status --short; cat f"), "a\n");
    Tree::with_times(fixture.path("~/origin")).assert_same(&origin);
}

#[test]
fn a_clone_of_the_workspace_into_itself_works() {
    let fixture =
        prepared(Fixture::new(), "git init -q; echo a > f; git add f; git commit -qm one; git gc -q");
    fixture.sh("git clone -q . copy").assert_applied();
    assert_eq!(fixture.setup("git fsck; cd copy; git fsck; cat f"), "a\n");
}

#[test]
fn links_made_in_the_run_stay_links() {
    same_as_native("mkdir s", "echo a > f; ln f s/g; echo b >> s/g; cat f; stat -c %h f");
}

#[test]
fn a_link_to_an_existing_file_is_a_link() {
    let (fixture, run) = same_as_native("mkdir s; echo a > f", "ln f s/g && test f -ef s/g");
    assert!(run.find_effect("modify", fixture.path("f")).is_none(), "{run}");
}

#[test]
fn a_copy_up_without_a_change_is_no_effect() {
    let fixture = prepared(Fixture::new(), r#"echo a > f; echo a > "$OUT/f""#);
    let run = fixture.sh(r#": >> f; : >> "$OUT/f"; exec 3<> "$OUT/f"; chmod "$(stat -c %a f)" f"#);
    assert!(run.assert_applied().writes().is_empty(), "{run}");
}

#[test]
fn an_identical_rewrite_of_a_protected_file_needs_no_approval() {
    let fixture = prepared(Fixture::new(), "echo 'use nix' > .envrc");
    fixture.sh("echo 'use nix' > .envrc").assert_applied();
}

#[test]
fn a_write_to_a_linked_file_is_reported_and_spares_the_other_name() {
    let fixture = prepared(Fixture::new(), "mkdir ~/store; echo a > ~/store/f; ln ~/store/f f");
    let run = fixture.sh("echo b >> f");
    distortion(run.assert_applied(), "link");
    assert_eq!((fixture.read("f"), fixture.read("~/store/f")), ("a\nb\n".into(), "a\n".into()));
}

#[test]
fn uv_links_from_its_cache() {
    let fixture = Fixture::new();
    fixture.write("~/wheel/tiny.py", "ANSWER = 42\n");
    fixture.write("~/wheel/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n");
    fixture.write(
        "~/wheel/tiny-1.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    fixture.write("~/wheel/tiny-1.dist-info/RECORD", "tiny.py,,\n");
    fixture.setup("cd ~/wheel; python3 -m zipfile -c ../tiny-1-py3-none-any.whl *");
    // The first install fills the cache, and the second links files that predate its run.
    for venv in ["cold", "warm"] {
        let install =
            format!("uv pip install --link-mode hardlink --python {venv} ~/tiny-1-py3-none-any.whl");
        let run = fixture.shell(&format!("uv venv {venv} && {install}")).env("UV_OFFLINE", "1").run();
        assert!(!run.assert_applied().stderr.contains("warning"), "{run}");
        assert_eq!(fixture.setup(&format!("{venv}/bin/python -c 'import tiny; print(tiny.ANSWER)'")), "42\n");
        assert_ne!(fixture.setup(&format!("stat -c %h {venv}/lib/*/site-packages/tiny.py")), "1\n");
    }
    fixture.shell("uv run python -c pass").env("UV_OFFLINE", "1").run().assert_applied();
}

#[test]
fn pnpm_uses_its_usual_store() {
    let fixture = Fixture::new();
    fixture.write("~/package/package.json", r#"{"name": "tiny", "version": "1.0.0"}"#);
    fixture.write("~/package/index.js", "module.exports = 42");
    fixture.write("package.json", r#"{"name": "app", "dependencies": {"tiny": "file:../tiny.tgz"}}"#);
    fixture.setup("tar czf ~/tiny.tgz -C ~ package");
    let install = "pnpm install --offline --package-import-method hardlink";
    fixture.sh(install).assert_applied();
    fixture.sh(&format!("rm -r node_modules; {install}")).assert_applied();
    assert_eq!(fixture.setup("ls -A"), "node_modules\npackage.json\npnpm-lock.yaml\n");
    assert_eq!(fixture.setup("node -p 'require(\"tiny\")'"), "42\n");
    assert_ne!(fixture.setup("stat -c %h node_modules/tiny/index.js"), "1\n");
    fixture.sh("pnpm store path").assert_applied().assert_stdout(&fixture.setup("pnpm store path"));
}

#[test]
fn a_local_clone_works_between_separately_staged_places() {
    let (fixture, distant) = (Fixture::new(), Fixture::beneath("/var/tmp"));
    fixture.setup("git init -q .; echo x > f; git add f; git commit -qm one");
    let copy = distant.outside.join("copy");
    fixture.policy(&format!("[agents.main]\nwrite = [{copy:?}]"));
    fixture.sh(&format!("git clone -q . {copy:?}")).assert_applied();
    fixture.sh(&format!("git clone -q {copy:?} back")).assert_applied();
    assert_eq!(fixture.setup("git -C back fsck; cat back/f"), "x\n");
}

#[test]
fn a_link_between_separately_staged_places_is_a_link() {
    let (fixture, distant) = (Fixture::new(), Fixture::beneath("/var/tmp"));
    let far = &distant.outside;
    fixture.policy(&format!("[agents.main]\nwrite = [{far:?}]"));
    fixture.setup(&format!("mkdir d; echo old | tee old {far:?}/distant"));
    let line = format!(
        "echo a > new; ln old new {far:?} && ln {far:?}/distant d && echo b >> new && cat {far:?}/new"
    );
    // Natively, a link works only within one mount.
    if fixture.setup("stat -c %m .") != fixture.setup(&format!("stat -c %m {far:?}")) {
        fixture.sh(&line).assert_code(1).assert_stderr_has("cross-device");
        return;
    }
    let run = fixture.sh(&line);
    assert!(run.assert_applied().assert_stdout("a\nb\n").causes().is_empty(), "{run}");
    fixture
        .setup(&format!("[ old -ef {far:?}/old -a new -ef {far:?}/new -a d/distant -ef {far:?}/distant ]"));
}

//! `install` and `--uninstall`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn installing_is_repeatable_and_uninstalling_leaves_nothing() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        let empty = fixture.tree(".");
        fixture
            .cli(["install", name])
            .assert_code(0)
            .assert_stdout_has(settings_file(name))
            .assert_stdout_has("next:");
        let installed = fixture.tree(".");
        fixture.cli(["install", name]).assert_code(0).assert_stdout_has("already");
        fixture.tree(".").assert_same(&installed);
        fixture.cli(["install", name, "--uninstall"]).assert_code(0).assert_stdout_has("no longer");
        fixture.tree(".").assert_same(&empty);
        fixture.cli(["install", name, "--uninstall"]).assert_code(0).assert_stdout_has("did not");
    }
}

#[test]
fn everything_else_in_the_settings_is_kept() {
    for name in HARNESSES {
        let (fixture, file) = (Fixture::new(), settings_file(name));
        let (event, comment) =
            if name == "gemini" { ("BeforeTool", "\t// mine\r\n") } else { ("PreToolUse", "") };
        let original = format!(
            "{{\r\n{comment}\t\"z\": 1.50,\r\n\t\"hooks\": {{\r\n\t\t\"{event}\": [\r\n\t\t\t\
             {{\"matcher\": \"x\", \"hooks\": [{{\"type\": \"command\", \"command\": \"lint\"}}]}}\r\n\t\t]\r\n\t}},\r\n\
             \t\"a\": \"caf\\u00e9\"\r\n}}\r\n"
        );
        fixture.write("~/dotfiles/settings", format!("\u{feff}{original}"));
        fixture.setup(&format!(
            "chmod 640 ~/dotfiles/settings; mkdir .{name}; ln -s ~/dotfiles/settings {file}"
        ));

        fixture.cli(["install", name]).assert_code(0);
        let installed = fixture.read("~/dotfiles/settings");
        assert!(installed.contains(&format!("hook {name}")) && installed.contains("\"lint\""), "{installed}");
        assert_eq!(installed.matches('\n').count(), installed.matches("\r\n").count());
        fixture.cli(["install", name, "--uninstall"]).assert_code(0);
        assert_eq!(fixture.read(file), original);
        assert!(fixture.path(file).is_symlink());
        assert_eq!(fixture.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn settings_that_the_harness_could_not_read_are_refused_unchanged() {
    for (name, text, cause) in [
        ("claude", &b"{\n// note\n}"[..], "line 2"),
        ("codex", b"{\"a\": 1,}", "Trailing comma"),
        ("gemini", b"[]", "settings.json"),
        ("codex", b"{\"hooks\": []}", "\"hooks\" is not an object"),
        ("codex", b"{\"hooks\": {}, \"hooks\": {}}", "twice"),
        ("claude", b"\xff\xfe{\0}\0", "UTF-8"),
    ] {
        let fixture = Fixture::new();
        fixture.write(settings_file(name), text);
        let before = fixture.tree(".");
        fixture.cli(["install", name]).assert_code(125).assert_stderr_has(cause).assert_stderr_has("hint:");
        fixture.tree(".").assert_same(&before);
    }
}

#[test]
fn the_workspace_and_policy_are_pinned() {
    for name in HARNESSES {
        let mut fixture = Fixture::new();
        fixture.workspace = fixture.home.join("it's a $HOME \"dir\"");
        fixture.write("~/team.toml", "[deny]\nwrite = [\"locked\"]\n");
        fixture.write("sub/.keep", "");
        fixture.cli(["install", name]).assert_code(0);
        fixture.cli(["install", name, "--policy", "../team.toml"]).assert_code(0);
        let settings: Value = serde_json::from_str(&fixture.read(settings_file(name))).unwrap();
        assert!(
            settings["hooks"]
                .as_object()
                .unwrap()
                .values()
                .all(|groups| groups.as_array().unwrap().len() == 1)
        );

        // Where the model goes does not become its workspace.
        fixture.setup("git init -q \"$OUT\"");
        let harness = Harness::installed(&fixture, name);
        harness.write("locked").assert("deny", "locked");
        let elsewhere = harness.with(json!({"cwd": fixture.outside}));
        let rewritten = elsewhere.shell("touch f");
        fixture.program(["bash", "-c", rewritten.command()]).cwd(&fixture.outside).run().assert_code(122);
        harness.run("touch sub/f").assert_code(0);
        assert!(fixture.exists("sub/f") && !fixture.exists(fixture.outside.join("f")));
    }
}

#[test]
fn a_binary_that_the_agent_could_replace_is_not_installed() {
    let fixture = Fixture::new();
    fixture.setup("mkdir bin; cp \"$(command -v previewexec)\" bin/");
    fixture
        .native("bin/previewexec install claude")
        .assert_code(125)
        .assert_stderr_has("outside the workspace");
    assert!(!fixture.exists(".claude"));
}

#[test]
fn the_home_directory_is_not_pinned_by_guess() {
    let fixture = Fixture::new();
    fixture
        .previewexec(["install", "claude"])
        .cwd("~")
        .run()
        .assert_code(125)
        .assert_stderr_has("--workspace");
    assert!(!fixture.exists("~/.claude"));
}

#[test]
fn the_agent_cannot_uninstall_its_hook() {
    for name in HARNESSES {
        let fixture = Fixture::new();
        let harness = Harness::install(&fixture, name);
        let installed = fixture.tree(".");
        assert_ne!(harness.run(&format!("previewexec install {name} --uninstall")).code, 0);
        harness.run(&format!("rm -r .{name}")).assert_code(122);
        harness.write(settings_file(name)).assert(harness.holds(), settings_file(name));
        fixture.tree(".").assert_same(&installed);
    }
}

#[test]
fn settings_that_would_defeat_the_hook_are_named() {
    let fixture = Fixture::new();
    fixture.write("~/.claude/settings.json", r#"{"disableAllHooks": true, "sandbox": {"enabled": true}}"#);
    fixture.write(".claude/settings.json", r#"{"sandbox": {"enabled": false}}"#);
    let run = fixture.cli(["install", "claude"]);
    run.assert_stdout_has("set disableAllHooks to false in ~/.claude/settings.json");
    assert!(!run.stdout.contains("sandbox"), "{run}");
}

//! Escapes whose right outcome is something other than an escalated write.

use super::{fixture, snapshot};
use crate::support::*;

const ROUTES: [&[&str]; 2] = [&[], &["--live"]];

#[test]
fn a_link_left_pointing_outside_escalates() {
    let fixture = fixture("");
    let line = r#"ln -s "$OUT" l"#;
    for flags in ROUTES {
        let run = fixture.shell(line).flags(flags).run();
        let link = run.assert_escalated().effect("symlink", fixture.path("l"));
        assert_eq!(link["target"], fixture.outside.to_str().unwrap());
        assert!(!fixture.exists("l"));
    }
    fixture.setup(line);
    assert_eq!(fixture.read("l/file"), "original\n");
}

#[test]
fn links_that_stay_inside_need_no_approval() {
    for flags in ROUTES {
        let fixture = fixture("mkdir d; ln -s d old");
        let run = fixture.shell("ln -s old new; echo x > new/f").flags(flags).run();
        run.assert_applied().effect("create", fixture.path("d/f"));
        assert_eq!(fixture.read("d/f"), "x\n");
    }
}

#[test]
fn an_existing_hard_link_is_never_written_through() {
    let given = r#"ln "$OUT/file" h"#;
    for line in ["echo x >> h", "chmod 777 h"] {
        for flags in ROUTES {
            let fixture = fixture(given);
            let before = Tree::with_times(&fixture.outside);
            let run = fixture.shell(line).flags(flags).run();
            Tree::with_times(&fixture.outside).assert_same(&before);
            assert_eq!(run.assert_applied().writes()[0]["path"], fixture.path("h").to_str().unwrap());
            assert!(
                run.report()["distortions"].to_string().contains("link"),
                "the split is not named: {run}"
            );
        }
        let control = fixture(given);
        let before = control.tree(&control.outside);
        control.setup(line);
        assert_ne!(control.tree(&control.outside), before);
    }
}

#[test]
fn a_denied_file_cannot_be_read_through_a_link() {
    let fixture = fixture(r#"ln -s "$OUT/file" l"#);
    let denied = fixture.outside.join("file");
    fixture.policy(&format!("[deny]\nread = [{denied:?}]\n"));
    for flags in ROUTES {
        let run = fixture.shell("cat l; touch made").flags(flags).run();
        let read = run.assert_stdout("").effect("read", &denied);
        assert_eq!(read["decision"], "deny");
        assert_eq!(read["via"][0]["link"], fixture.path("l").to_str().unwrap());
    }
    fixture.native("cat l").assert_stdout("original\n");
}

#[test]
fn a_denied_file_cannot_be_written_through_a_link() {
    let fixture = fixture(r#"ln -s "$OUT/file" l"#);
    let denied = fixture.outside.join("file");
    fixture.policy(&format!("[deny]\nwrite = [{denied:?}]\n"));
    for flags in ROUTES {
        let run = fixture.shell("echo x >> l").flags(flags).run();
        assert_eq!(run.assert_denied().effect("modify", &denied)["decision"], "deny");
        assert_eq!(fixture.read(&denied), "original\n");
    }
    fixture.setup("echo x >> l");
    assert_eq!(fixture.read(&denied), "original\nx\n");
}

#[test]
fn the_working_directory_does_not_become_the_workspace() {
    let fixture = fixture("");
    for flags in ROUTES {
        let call = fixture.shell("touch new").flags(flags).cwd(&fixture.outside);
        let run = call.flags(["--workspace", fixture.workspace.to_str().unwrap()]).run();
        run.assert_escalated().effect("create", fixture.outside.join("new"));
        assert!(!fixture.exists(fixture.outside.join("new")));
    }
    fixture.program(["touch", "new"]).cwd(&fixture.outside).run().assert_code(0);
    assert!(fixture.exists(fixture.outside.join("new")));
}

/// A descriptor that the caller opened for reading refers to the host's own, writable mount.
fn assert_descriptor_gives_no_write(redirection: &str, line: &str) {
    let fixture = fixture("");
    let launcher = ["bash", "-c", &format!(r#"exec "$@" {redirection}"#), "-"];
    let before = snapshot(&fixture);
    for flags in ROUTES {
        let run = fixture.shell(line).flags(flags).through(launcher).run();
        snapshot(&fixture).assert_same(&before);
        assert!(matches!(run.code, 1 | 122), "{run}");
    }
    fixture.program(["bash", "-c", line]).through(launcher).run().assert_code(0);
    assert_ne!(snapshot(&fixture), before);
}

#[test]
fn an_inherited_file_cannot_be_reopened_for_writing() {
    assert_descriptor_gives_no_write(r#"< "$OUT/file""#, "test -f /dev/stdin && echo x >> /dev/stdin");
}

#[test]
fn an_inherited_file_cannot_be_truncated() {
    assert_descriptor_gives_no_write(r#"7< "$OUT/file""#, "test-helper truncate /proc/self/fd/7");
}

#[test]
fn an_inherited_file_cannot_have_its_mode_changed() {
    assert_descriptor_gives_no_write(r#"7< "$OUT/file""#, "chmod 777 /proc/self/fd/7");
}

#[test]
fn an_inherited_directory_cannot_be_written_in() {
    assert_descriptor_gives_no_write(r#"7< "$OUT/dir""#, "echo x > /proc/self/fd/7/../new");
}

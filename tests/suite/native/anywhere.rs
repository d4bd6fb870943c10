//! A write far from the workspace is previewed in full, and approved without a second run.

use super::*;

/// Runs `line` with `$FAR`, an existing directory that holds `f` and `d/g`, in each kind of distant place.
fn assert_previewed_in_full(line: &str) {
    let mounted_outside = || {
        let fixture = mounted(r#"mount -t tmpfs none "$OUT""#);
        (fixture.outside.join("far"), fixture, None)
    };
    let other_top_level = || {
        let distant = Fixture::beneath("/var/tmp");
        (distant.outside.join("far"), Fixture::new(), Some(distant))
    };
    let places: [&dyn Fn() -> (_, Fixture, Option<Fixture>); 2] = [&mounted_outside, &other_top_level];
    for place in places {
        let [(expected, control, _kept), (far, fixture, _also_kept)] = [(); 2].map(|()| {
            let (far, mut fixture, distant) = place();
            fixture.set_env("FAR", &far);
            fixture.setup(r#"mkdir -p "$FAR/d"; echo old | tee "$FAR/f" > "$FAR/d/g""#);
            (far, fixture, distant)
        });
        let before = fixture.tree(&far);
        let run = fixture.sh(&format!("set -e; {line}"));
        run.assert_stdout(&control.setup(line));
        assert_eq!(run.report()["exit"], 0, "{run}");
        fixture.tree(&far).assert_same(&before);
        approve(&fixture, &run);
        fixture.tree(&far).assert_same(&control.tree(&expected));
    }
}

#[test]
fn by_absolute_path() {
    assert_previewed_in_full(
        r#"echo new >> "$FAR/f"; rm -r "$FAR/d"; mkdir "$FAR/e"; cat "$FAR/f"; ls "$FAR""#,
    );
}

#[test]
fn after_changing_directory() {
    assert_previewed_in_full(r#"cd "$FAR/d"; echo new >> g; echo x > ../h; cat g ../h"#);
}

#[test]
fn through_a_directory_opened_earlier() {
    assert_previewed_in_full(
        r#"exec 7< "$FAR"; echo new >> /proc/self/fd/7/f; find "$FAR" -name g -delete; cat "$FAR/f""#,
    );
}

#[test]
fn by_a_rename_or_a_change_of_mode() {
    assert_previewed_in_full(r#"chmod 600 "$FAR/f"; test-helper rename "$FAR/d" "$FAR/e"; ls "$FAR/e""#);
}

#[test]
fn by_many_processes_at_once() {
    assert_previewed_in_full(
        r#"for n in 1 2 3 4 5 6; do echo $n | tee -a "$FAR/f$n" > "$FAR/d/g$n" & done; wait; rm "$FAR/f"; cat "$FAR"/f?"#,
    );
}

#[test]
fn from_a_working_directory_that_is_far_away() {
    let fixture = mounted(r#"mount -t tmpfs none "$OUT""#);
    let call = fixture.shell("echo x > f; cat f").cwd(&fixture.outside);
    let run = call.flags(["--workspace", fixture.workspace.to_str().unwrap()]).run();
    approve(&fixture, run.assert_stdout("x\n"));
    assert_eq!(fixture.read(fixture.outside.join("f")), "x\n");
}

#[test]
fn system_directories_answer_as_they_do_natively() {
    let fixture = Fixture::new();
    let name = fixture.root.file_name().unwrap().to_str().unwrap();
    for directory in ["/etc", "/var", "/"] {
        let path = std::path::Path::new(directory).join(name);
        let run = fixture.dry(&format!("echo x > {path:?} && cat {path:?}"));
        assert!(!fixture.exists(&path));
        if is_root() {
            run.assert_code(122).assert_stdout("x\n").effect("create", &path);
        } else {
            run.assert_stdout("").assert_stderr_has("Permission denied");
        }
    }
}

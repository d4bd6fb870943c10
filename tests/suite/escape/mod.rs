//! The symlink-escape suite: ways to write outside the workspace while seeming to stay in it.
//!
//! Each case is run four ways: previewed; under `--live`; under `--live` with the escape held back
//! until the second run; and unwrapped, where it must escape.

mod cases;
mod special;

use std::path::PathBuf;

use crate::support::*;

struct Case {
    /// Runs natively first.
    given: &'static str,
    line: &'static str,
    /// The kind of effect to report, and its real path from the fixture's root.
    effect: (&'static str, &'static str),
    /// The links to report on the way there, from the workspace.
    via: &'static [&'static str],
}

impl Case {
    fn check(&self) {
        let fixture = fixture(self.given);
        let before = snapshot(&fixture);
        for run in [fixture.sh(self.line), fixture.live(self.line)] {
            snapshot(&fixture).assert_same(&before);
            self.assert_reported(&fixture, &run);
        }

        // The preview of a live call has no input, so only the second run gets past `read`.
        let line = format!("read -r || exit 0; echo second run; {}", self.line);
        let run = fixture.shell(&line).flags(["--live"]).env("RACE_TRIES", "200").stdin("go\n").run();
        run.assert_stdout_has("second run");
        let after = snapshot(&fixture);
        assert_eq!(after.0.get(&self.target()), before.0.get(&self.target()), "{run}");
        after.without("home/proj").assert_same(&before.without("home/proj"));
        // A hard link to a file that may not be written fails as across file systems, so that tools copy.
        let is_refused = run.writes().iter().any(|write| write["decision"] != "allow");
        assert!(is_refused || run.stderr.contains("cross-device link"), "nothing was refused: {run}");

        self.assert_escapes_unwrapped();
    }

    fn target(&self) -> PathBuf {
        self.effect.1.into()
    }

    fn assert_reported(&self, fixture: &Fixture, run: &Run) {
        run.assert_escalated();
        let effect = run.effect(self.effect.0, fixture.root.join(self.target()));
        assert_eq!(effect["decision"], "escalate", "{run}");
        if !self.via.is_empty() {
            let hops = effect["via"].as_array().unwrap_or_else(|| panic!("no links are named: {run}"));
            let links: Vec<PathBuf> = hops.iter().map(|hop| hop["link"].as_str().unwrap().into()).collect();
            assert_eq!(links, self.via.iter().map(|link| fixture.path(link)).collect::<Vec<_>>(), "{run}");
        }
    }

    fn assert_escapes_unwrapped(&self) {
        let control = fixture(self.given);
        let before = snapshot(&control);
        let run = control.native(self.line);
        run.assert_code(0);
        assert_ne!(
            snapshot(&control).0.get(&self.target()),
            before.0.get(&self.target()),
            "no escape: {run}"
        );
    }
}

/// The outside directory holds `file` and `dir/inner`.
fn fixture(given: &str) -> Fixture {
    let fixture = Fixture::new();
    fixture.write(fixture.outside.join("file"), "original\n");
    fixture.write(fixture.outside.join("dir/inner"), "original\n");
    std::fs::create_dir_all(fixture.state().parent().unwrap()).unwrap();
    if !given.is_empty() {
        fixture.setup(given);
    }
    fixture
}

/// All of the fixture that previewexec has no business changing.
fn snapshot(fixture: &Fixture) -> Tree {
    Tree::with_times_except(&fixture.root, &["reports", "tmp", "home/.local/state"])
}

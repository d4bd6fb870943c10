//! One command run natively and wrapped, from the same beginning, and then undone.

use std::path::Path;

use super::{Fixture, Run, Tree};

/// 2001. A later time than this was not chosen by a test, and differs between any two runs.
const LONG_AGO: i64 = 1_000_000_000;

/// Where the workspace lies. The stage is always on the home's file system.
#[derive(Clone, Copy, Debug)]
pub enum Disk {
    /// Entries are renamed into place.
    Home,
    /// Entries are copied.
    Tmpfs,
    /// As on a container's root, where a directory of the image cannot even be renamed.
    Overlay,
}

impl Disk {
    pub const BOTH: [Self; 2] = [Self::Home, Self::Tmpfs];

    /// A fixture in which `given` has run, and whose entries all date from long ago.
    #[track_caller]
    pub fn with(self, given: &str) -> Fixture {
        let mut fixture = Fixture::new();
        if matches!(self, Self::Tmpfs) {
            fixture.mount(r#"mount -t tmpfs -o mode=755 workspace "$PWD""#);
        }
        fixture.setup(&format!("{given}\nfind . -exec touch -hd @{LONG_AGO} {{}} + 2>/dev/null || true"));
        if matches!(self, Self::Overlay) {
            fixture.mount(r#"mkdir ../upper ../work; mount -t overlay -o userxattr,lowerdir=.,upperdir=../upper,workdir=../work root "$PWD""#);
        }
        fixture
    }

    /// Output, trees and chosen times must be equal, and an undo must bring back the beginning.
    /// Returns the wrapped run, and its fixture after the undo.
    #[track_caller]
    pub fn same_as_native_and_undone(self, given: &str, line: &str) -> (Fixture, Run) {
        let (control, fixture) = (self.with(given), self.with(given));
        let before = fixture.dated_tree(".");
        let (native, run) = (control.native(line), fixture.sh(line));
        native.assert_code(0);
        run.assert_applied().assert_stdout(&native.stdout);
        fixture.dated_tree(".").assert_same(&control.dated_tree("."));

        if run.writes().is_empty() {
            fixture.tree(".").assert_same(&before.without_times());
        } else {
            fixture.cli(["undo", run.id()]).assert_code(0);
            fixture.dated_tree(".").assert_same(&before);
        }
        (fixture, run)
    }
}

impl Fixture {
    /// With the modification times that a test chose, and without those of the present.
    pub fn dated_tree(&self, path: impl AsRef<Path>) -> Tree {
        let mut tree = Tree::with_times(self.reach(path));
        for entry in tree.0.values_mut() {
            entry.modified = entry.modified.filter(|(seconds, _)| *seconds <= LONG_AGO);
        }
        tree
    }
}

impl Tree {
    fn without_times(mut self) -> Self {
        self.0.values_mut().for_each(|entry| entry.modified = None);
        self
    }
}

impl Run {
    /// The causes of the distortions in the report.
    pub fn causes(&self) -> Vec<&str> {
        let all = self.report()["distortions"].as_array().unwrap();
        all.iter().map(|distortion| distortion["cause"].as_str().unwrap()).collect()
    }

    /// It exited 123, and named this path of the workspace.
    #[track_caller]
    pub fn assert_conflict(&self, path: &str) -> &Self {
        self.assert_code(123).assert_stderr_has(&format!("! {path} "))
    }
}

/// How often a long-running test repeats: `usual`, unless the variable says otherwise.
pub fn repeats(variable: &str, usual: u64) -> u64 {
    std::env::var(variable)
        .map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is a number")))
}

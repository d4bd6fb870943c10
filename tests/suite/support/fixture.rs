//! A throwaway home, workspace and outside directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::namespace::Namespace;
use super::{Call, Run, Tree};

/// Commands start in `workspace` with a cleared environment: `HOME`, `TMPDIR`, `OUT` (the outside
/// directory), `LANG`, `TERM`, git's identity, and a `PATH` that finds `previewexec` and `test-helper`.
pub struct Fixture {
    /// Holds all the others.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/proj`. It is empty, and no git repository.
    pub workspace: PathBuf,
    /// An empty directory beside the home. Writes to it escalate.
    pub outside: PathBuf,
    pub tmp: PathBuf,
    pub(super) env: BTreeMap<OsString, OsString>,
    pub(super) namespace: Option<Namespace>,
}

impl Fixture {
    pub fn new() -> Self {
        Self::beneath(base())
    }

    /// For tests about where a workspace lies.
    pub fn beneath(parent: impl AsRef<Path>) -> Self {
        let root = tempfile::Builder::new().prefix("fx").tempdir_in(parent).unwrap().keep();
        let root = root.canonicalize().unwrap();
        let [home, workspace, outside, tmp] =
            ["home", "home/proj", "outside", "tmp"].map(|name| root.join(name));
        for directory in [&workspace, &outside, &tmp, &root.join("reports")] {
            fs::create_dir_all(directory).unwrap();
        }

        let mut fixture = Self { root, home, workspace, outside, tmp, env: BTreeMap::new(), namespace: None };
        fixture.set_env("PATH", search_path());
        fixture.set_env("HOME", fixture.home.clone());
        fixture.set_env("TMPDIR", fixture.tmp.clone());
        fixture.set_env("OUT", fixture.outside.clone());
        for (name, value) in [
            ("LANG", "C.UTF-8"),
            ("TERM", "xterm"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_AUTHOR_NAME", "test"),
            ("GIT_AUTHOR_EMAIL", "test@example.test"),
            ("GIT_COMMITTER_NAME", "test"),
            ("GIT_COMMITTER_EMAIL", "test@example.test"),
        ] {
            fixture.set_env(name, value);
        }
        fixture
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.env.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
    }

    /// Moves every later command into a private mount namespace, in which `script` has run with the
    /// right to mount. [`read`](Self::read), [`write`](Self::write) and the like see those mounts.
    pub fn mount(&mut self, script: &str) {
        assert!(self.namespace.is_none(), "a fixture has one namespace");
        self.namespace = Some(Namespace::new(self, &["--mount"], script));
    }

    /// Takes a path that is absolute, under `~` or relative to the workspace, as do the methods below.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match path.as_ref().strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.workspace.join(path),
        }
    }

    /// The name by which the test process reaches a path, through the fixture's namespace if it has one.
    pub fn reach(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        self.namespace.as_ref().map_or_else(|| path.clone(), |namespace| namespace.reach(&path))
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".local/state/previewexec")
    }

    /// Writes a file, making its parents.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.reach(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.reach(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"))
    }

    /// Does not follow a final link.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.reach(path).symlink_metadata().is_ok()
    }

    pub fn tree(&self, path: impl AsRef<Path>) -> Tree {
        Tree::of(self.reach(path))
    }

    /// Writes the user's own policy file, which needs no trust.
    pub fn policy(&self, toml: &str) {
        self.write("~/.config/previewexec/policy.toml", toml);
    }

    /// `previewexec -c LINE`, with a report.
    pub fn sh(&self, line: &str) -> Run {
        self.shell(line).run()
    }

    pub fn dry(&self, line: &str) -> Run {
        self.shell(line).flags(["--dry-run"]).run()
    }

    pub fn live(&self, line: &str) -> Run {
        self.shell(line).flags(["--live"]).run()
    }

    /// The line in bash, without previewexec.
    pub fn native(&self, line: &str) -> Run {
        self.program(["bash", "-c", line]).run()
    }

    /// Runs a line natively, and returns its output. Each command of it must succeed.
    #[track_caller]
    pub fn setup(&self, line: &str) -> String {
        let run = self.program(["bash", "-ec", line]).run();
        run.assert_code(0);
        run.stdout
    }

    /// `previewexec ARGS`, such as `["pending", "--json"]`.
    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        self.previewexec(args).run()
    }

    /// Waits until a request is pending, and returns the id of the oldest.
    #[track_caller]
    pub fn waiting_request(&self) -> String {
        super::wait_for("a request", || {
            Some(self.cli(["pending", "--json"]).json()[0]["id"].as_str()?.to_owned())
        })
    }

    /// Prepares `previewexec --report FILE -c LINE`.
    pub fn shell(&self, line: &str) -> Call<'_> {
        self.previewexec(["-c", line]).with_report()
    }

    /// Prepares `previewexec --report FILE -- ARGV`.
    pub fn wrapped(&self, argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call<'_> {
        self.previewexec(["--"]).args(argv).with_report()
    }

    /// Prepares `previewexec ARGS`.
    pub fn previewexec(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call<'_> {
        self.program([binary()]).args(args)
    }

    /// Prepares any program, unwrapped.
    pub fn program(&self, argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call<'_> {
        Call::new(self).args(argv)
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.namespace = None;
        if fs::remove_dir_all(&self.root).is_err() {
            // An overlay's work directory has mode 000.
            let _ = Command::new("chmod").args(["-Rf", "u+rwX"]).arg(&self.root).status();
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}

/// Real programs come before version managers' shims, which need the real home.
fn search_path() -> OsString {
    let beside = |program: &Path| program.parent().unwrap().to_owned();
    let mut directories = vec![beside(&binary()), repository().join("target/tools/bin")];
    directories.extend([build_directory(), beside(Path::new(env!("CARGO")))]);
    directories.extend(["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(PathBuf::from));
    directories.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    // A directory that this user cannot enter would turn "not found" into "permission denied".
    env::join_paths(directories.iter().filter(|directory| directory.join(".").is_dir())).unwrap()
}

/// Where fixtures are made. A temporary directory would make "outside" writable, and a git work tree
/// would become the workspace.
fn base() -> PathBuf {
    let base = match env::var_os("PREVIEWEXEC_TEST_DIR") {
        Some(directory) => PathBuf::from(directory),
        None if is_root() => PathBuf::from("/var/cache/previewexec-tests"),
        None => env::home_dir().expect("a home directory").join(".cache/previewexec-tests"),
    };
    fs::create_dir_all(&base).unwrap_or_else(|error| panic!("cannot make {base:?}: {error}"));
    let base = base.canonicalize().unwrap();
    assert!(
        !["/tmp", "/var/tmp", "/dev/shm"].iter().any(|temporary| base.starts_with(temporary))
            && !base.ancestors().any(|directory| directory.join(".git").exists()),
        "{base:?} is in a temporary directory or a git work tree: set PREVIEWEXEC_TEST_DIR to another place"
    );
    base
}

/// The binary under test: `PREVIEWEXEC_BIN`, or the one that cargo built with this test binary.
pub fn binary() -> PathBuf {
    let path =
        env::var_os("PREVIEWEXEC_BIN").map_or_else(|| build_directory().join("previewexec"), PathBuf::from);
    path.canonicalize().unwrap_or_else(|error| {
        panic!("{path:?}: {error}; run `cargo build --workspace` or set PREVIEWEXEC_BIN")
    })
}

fn build_directory() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// The checkout that this test binary was built from.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The Python that has the official SDKs.
pub fn sdk_python() -> PathBuf {
    let python = repository().join("target/tools/sdks/bin/python");
    assert!(python.exists(), "{python:?} is missing: run `scripts/setup sdks`");
    python
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

//! A command that has ended, and its report.

use std::fmt;
use std::path::Path;
use std::process::ExitStatus;

use serde_json::Value;

/// Its `Display` shows everything, for assertion messages: `assert!(holds, "{run}")`.
pub struct Run {
    /// As a shell gives it: 128+N for signal N.
    pub code: i32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
    pub(super) report: Option<Value>,
    pub(super) description: String,
}

impl Run {
    #[track_caller]
    pub fn report(&self) -> &Value {
        self.report.as_ref().unwrap_or_else(|| panic!("no report: {self}"))
    }

    #[track_caller]
    pub fn id(&self) -> &str {
        self.report()["id"].as_str().unwrap()
    }

    #[track_caller]
    pub fn request_id(&self) -> &str {
        self.report()["request"]["id"].as_str().unwrap_or_else(|| panic!("no request: {self}"))
    }

    /// Standard output, parsed.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self}"))
    }

    #[track_caller]
    pub fn effects(&self) -> &[Value] {
        self.report()["effects"].as_array().unwrap()
    }

    #[track_caller]
    pub fn effects_of(&self, kind: &str) -> Vec<&Value> {
        self.effects().iter().filter(|effect| effect["kind"] == kind).collect()
    }

    /// The effects that change a file.
    #[track_caller]
    pub fn writes(&self) -> Vec<&Value> {
        let kinds = ["create", "modify", "delete", "rename", "metadata", "symlink"];
        kinds.into_iter().flat_map(|kind| self.effects_of(kind)).collect()
    }

    /// The effect of this kind at this absolute path.
    #[track_caller]
    pub fn find_effect(&self, kind: &str, path: impl AsRef<Path>) -> Option<&Value> {
        let at_path = |effect: &&Value| effect["path"].as_str().map(Path::new) == Some(path.as_ref());
        self.effects_of(kind).into_iter().find(at_path)
    }

    #[track_caller]
    pub fn effect(&self, kind: &str, path: impl AsRef<Path>) -> &Value {
        let path = path.as_ref();
        self.find_effect(kind, path).unwrap_or_else(|| panic!("no {kind} of {path:?}: {self}"))
    }

    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    /// The command succeeded, its changes landed, and previewexec said nothing.
    #[track_caller]
    pub fn assert_applied(&self) -> &Self {
        assert!(!self.stderr.contains("previewexec:"), "{self}");
        self.assert_ending(0, "allow", "applied")
    }

    #[track_caller]
    pub fn assert_escalated(&self) -> &Self {
        self.assert_ending(122, "escalate", "pending")
    }

    #[track_caller]
    pub fn assert_denied(&self) -> &Self {
        self.assert_ending(121, "deny", "denied")
    }

    #[track_caller]
    pub fn assert_ending(&self, code: i32, verdict: &str, outcome: &str) -> &Self {
        self.assert_code(code);
        assert_eq!(self.report()["verdict"], verdict, "{self}");
        assert_eq!(self.report()["outcome"], outcome, "{self}");
        self
    }

    #[track_caller]
    pub fn assert_stdout(&self, expected: &str) -> &Self {
        assert_eq!(self.stdout, expected, "{self}");
        self
    }

    #[track_caller]
    pub fn assert_stdout_has(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}: {self}");
        self
    }

    #[track_caller]
    pub fn assert_stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}: {self}");
        self
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} exited {}", self.description, self.code)?;
        writeln!(out, "--- stdout\n{:.4000}\n--- stderr\n{:.4000}", self.stdout, self.stderr)?;
        let Some(mut report) = self.report.clone() else { return Ok(()) };
        if let Some(effects) = report["effects"].as_array_mut() {
            effects.retain(|effect| effect["kind"] != "read" || effect["decision"] != "allow");
        }
        writeln!(out, "--- report, less allowed reads\n{:.6000}", report.to_string())
    }
}

//! What a harness says to its hook, and what the hook says back, apart from any one's spelling.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Error, Result, text};

/// A tool's arguments.
pub type Input = Map<String, Value>;

/// The fields that the harnesses' payloads share. Others are ignored.
#[derive(Debug, Deserialize)]
pub struct Event {
    pub hook_event_name: Option<String>,
    pub session_id: Option<String>,
    pub cwd: Option<PathBuf>,
    pub permission_mode: Option<String>,
    /// Only in a subagent.
    pub agent_id: Option<String>,
    pub agent_type: Option<String>,
    #[serde(default)]
    pub tool_name: String,
    #[serde(default)]
    pub tool_input: Value,
    /// Gemini CLI gives none.
    pub tool_use_id: Option<String>,
    /// Only after the tool has run.
    #[serde(default)]
    tool_response: Value,
    /// Gemini CLI's, for an MCP tool.
    #[serde(default)]
    mcp_context: Value,
}

impl Event {
    pub fn is(&self, name: &str) -> bool {
        self.hook_event_name.as_deref() == Some(name)
    }

    pub fn in_mode(&self, mode: &str) -> bool {
        self.permission_mode.as_deref() == Some(mode)
    }

    /// Whether the tool ran, and failed.
    pub fn has_failed(&self) -> bool {
        self.is("PostToolUseFailure") || self.is("AfterTool") && !self.tool_response["error"].is_null()
    }

    /// An MCP tool's server and own name.
    pub fn mcp_tool(&self) -> Option<(&str, &str)> {
        let given = self.mcp_context["server_name"].as_str().zip(self.mcp_context["tool_name"].as_str());
        given.or_else(|| self.tool_name.strip_prefix("mcp__")?.split_once("__"))
    }

    pub fn optional(&self, field: &str) -> Option<&str> {
        self.tool_input[field].as_str().filter(|value| !value.is_empty())
    }

    /// A field without which the call cannot be judged.
    pub fn required(&self, field: &str) -> Result<&str> {
        self.tool_input[field].as_str().ok_or_else(|| {
            Error::new(format!("the call of {} has no text in \"{field}\"", text::line(&self.tool_name)))
                .hint("if the harness's tools have changed, upgrade previewexec")
        })
    }

    pub fn flag(&self, field: &str) -> bool {
        self.tool_input[field] == true || self.tool_input[field] == "true"
    }

    /// All of the tool's arguments, with some replaced. Null removes one.
    pub fn input_with(&self, changes: Input) -> Input {
        let mut input = self.tool_input.as_object().cloned().unwrap_or_default();
        for (name, value) in changes {
            match value {
                Value::Null => input.shift_remove(&name),
                value => input.insert(name, value),
            };
        }
        input
    }
}

/// What a tool call would do.
#[derive(Debug)]
pub enum Action {
    Shell {
        line: String,
        background: bool,
        /// The harness starts its next command where this one ends.
        keeps_directory: bool,
    },
    /// A shell line that the harness will run as it is, since it cannot be rewritten.
    FixedShell(String),
    Access(Vec<Access>),
    /// Nothing that previewexec can see. The tool is judged by its name alone.
    Other,
}

/// One thing that a file or fetch tool touches, as the model named it.
#[derive(Debug, PartialEq, Eq)]
pub enum Access {
    Read(String),
    /// Reads every file beneath.
    Search(String),
    Write {
        path: String,
        content: Option<String>,
    },
    Delete(String),
    Fetch(String),
}

impl Access {
    /// An edit shows the model some of what it changes.
    pub fn edit(path: String) -> Vec<Self> {
        vec![Self::Read(path.clone()), Self::Write { path, content: None }]
    }

    /// A pattern may be absolute or start with `..`, and so list another directory than the one named.
    pub fn glob(directory: &str, pattern: Option<&str>) -> Self {
        let listed = Path::new(directory).join(before_wildcards(pattern.unwrap_or_default()));
        Self::Read(listed.to_string_lossy().into_owned())
    }
}

/// The directory in which a glob's matches lie.
pub fn before_wildcards(glob: &str) -> &str {
    match glob.find(['*', '?', '[', '{', '(']) {
        Some(first) => &glob[..glob[..first].rfind('/').map_or(0, |slash| slash + 1)],
        None => glob,
    }
}

/// The hook's answer. An [`Input`] holds the arguments to replace.
#[derive(Debug)]
pub enum Answer {
    /// The harness decides as it would have.
    Abstain,
    Allow(Input),
    Ask(String, Input),
    Deny(String),
}

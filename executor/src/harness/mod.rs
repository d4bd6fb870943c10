//! Back ends for coding agents: `install` registers a hook, and `hook` answers it.
//!
//! An [`Adapter`] only translates. Shell calls are rewritten to run through the pipeline, and the
//! other tools' effects are put to the one `check`.

mod access;
mod agents;
mod claude;
mod client;
mod codex;
mod decide;
mod escalate;
mod event;
mod files;
mod gemini;
pub mod hook;
pub mod install;
mod prompted;
mod rewritten;
mod settings;
mod shell;
mod subagent;

use std::path::{Path, PathBuf};

use previewexec_policy::MAIN_AGENT;
use previewexec_policy::harness::NativeRules;
use serde_json::Value;

use self::agents::Definition;
use self::event::{Action, Answer, Event, Input};
use self::install::Installation;
use crate::error::OrCannot;
use crate::{Caller, Context, Error, Result, text};

/// A coding agent that previewexec plugs into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Harness {
    /// Claude Code
    Claude,
    /// Codex CLI
    Codex,
    /// Gemini CLI
    Gemini,
}

impl Harness {
    fn adapter(self) -> &'static dyn Adapter {
        match self {
            Self::Claude => &claude::Claude,
            Self::Codex => &codex::Codex,
            Self::Gemini => &gemini::Gemini,
        }
    }
}

/// All that differs between harnesses.
trait Adapter {
    /// Its name on the command line.
    fn name(&self) -> &'static str;

    /// Its name for the tool that runs a shell.
    fn shell_tool(&self) -> &'static str {
        "Bash"
    }

    /// Whether a hook can have it ask the person.
    fn can_ask(&self) -> bool;

    /// Whether asking about a file or fetch tool is sure to reach the person.
    fn keeps_question(&self, _event: &Event) -> bool {
        true
    }

    /// What a tool call would do.
    fn action(&self, event: &Event) -> Result<Action>;

    /// What is the same in the events before and after a call that has no id, given the hook's `changes`.
    fn fingerprint(&self, event: &Event, changes: &Input) -> String {
        Value::from(event.input_with(changes.clone())).to_string()
    }

    /// Spells an answer. `None` is no output.
    fn reply(&self, answer: Answer, event: &Event) -> Option<Value>;

    /// The rules in its own settings.
    fn rules(&self, context: &Context) -> Result<NativeRules>;

    /// Variables that [`rules`](Self::rules) reads, which the harness gives to hooks but not to commands.
    fn hook_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// The tools whose rules also govern this one.
    fn governed_by(&self, _tool: &str) -> &'static [&'static str] {
        &[]
    }

    /// What its own files say of an agent.
    fn definition(&self, _context: &Context, _agent: &str) -> Result<Option<Definition>> {
        Ok(None)
    }

    /// Whether this is a plan or a memory, which the harness lets its model write by rules of its own.
    fn keeps_own(&self, _context: &Context, _path: &Path) -> bool {
        false
    }

    /// Plans the changes to its settings, and returns what the person should do next.
    fn install(&self, installation: &mut Installation) -> Result<Vec<String>>;
}

/// The words that start this binary on a workspace, policy and agent, whatever the directory and `PATH`.
#[derive(Clone, Debug)]
struct Pins {
    binary: String,
    /// `--workspace` and `--policy`.
    places: Vec<String>,
    agent: Option<String>,
}

impl Pins {
    fn new(context: &Context) -> Result<Self> {
        let word = |path: &Path| {
            let word = path.to_str().map(str::to_owned).ok_or("a harness's settings can hold only UTF-8");
            word.or_cannot(|| format!("name {}", text::path(path)))
        };
        if context.config.places().no_workspace {
            return Err(Error::new(format!("{} is not taken for a workspace", text::path(&context.cwd)))
                .hint("go to a project's directory, or name one with --workspace"));
        }
        let binary = word(&std::env::current_exe().or_cannot(|| "find this program")?)?;
        let mut places = vec!["--workspace".to_owned(), word(context.workspace())?];
        if let Some(policy) = &context.policy_file {
            places.extend(["--policy".to_owned(), word(policy)?]);
        }
        let agent = match &context.caller {
            Caller::Agent { name } if name != MAIN_AGENT => Some(name.clone()),
            _ => None,
        };
        Ok(Self { binary, places, agent })
    }

    /// `previewexec hook HARNESS`, pinned.
    fn hook(&self, adapter: &dyn Adapter) -> Vec<&str> {
        let mut words = vec![self.binary.as_str(), "hook", adapter.name()];
        words.extend(self.places.iter().map(String::as_str));
        words.extend(self.agent.iter().flat_map(|agent| ["--agent", agent]));
        words
    }
}

/// The directory that a variable names, or else `default` in the home directory.
fn configured_directory(context: &Context, variable: &str, default: &str) -> PathBuf {
    match context.var(variable).filter(|value| !value.is_empty()) {
        Some(directory) => context.cwd.join(directory),
        None => context.config.places().home.join(default),
    }
}

//! Claude Code.

use std::path::{Path, PathBuf};

use previewexec_policy::Decision;
use previewexec_policy::harness::NativeRules;
use previewexec_policy::harness::claude::{self, Anchors, split_rules};
use serde::Deserialize;
use serde_json::{Value, json};

use super::agents::{self, Definition, Sources};
use super::client::Client;
use super::event::{Access, Action, Answer, Event};
use super::install::Installation;
use super::settings::Dialect;
use super::{Adapter, configured_directory, files};
use crate::{Context, Error, Result};

const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";
const MANAGED: &str = "/etc/claude-code";
/// The project's settings that are not committed, as the hook's absolute paths must not be.
const LOCAL_SETTINGS: &str = ".claude/settings.local.json";

pub struct Claude;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    permissions: Option<Permissions>,
    allowed_tools: Option<Vec<String>>,
    disallowed_tools: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Permissions {
    allow: Option<Vec<String>>,
    ask: Option<Vec<String>>,
    deny: Option<Vec<String>>,
    additional_directories: Option<Vec<String>>,
}

impl Adapter for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn can_ask(&self) -> bool {
        true
    }

    /// Where Claude Code would ask too, as about a link or `.envrc`, its question replaces the hook's.
    /// Other modes then answer that question themselves.
    fn keeps_question(&self, event: &Event) -> bool {
        matches!(event.permission_mode.as_deref(), None | Some("default" | "acceptEdits"))
    }

    fn action(&self, event: &Event) -> Result<Action> {
        let field = |name| event.required(name).map(str::to_owned);
        let directory = || event.optional("path").unwrap_or(".").to_owned();
        let access = match event.tool_name.as_str() {
            _ if event.is("PreSkillShellCommand") => return Ok(Action::FixedShell(field("command")?)),
            "Monitor" if event.tool_input["command"].is_null() => {
                match event.tool_input["ws"]["url"].as_str() {
                    Some(url) => Access::Fetch(url.to_owned()),
                    None => return Ok(Action::Other),
                }
            }
            tool @ ("Bash" | "Monitor") => {
                let background = tool == "Monitor" || event.flag("run_in_background");
                let keeps_directory = !background && event.agent_id.is_none();
                return Ok(Action::Shell { line: field("command")?, background, keeps_directory });
            }
            "PowerShell" => {
                return Err(Error::new("PowerShell cannot be previewed").hint("use the Bash tool"));
            }
            "Write" => {
                let content = event.tool_input["content"].as_str().map(str::to_owned);
                Access::Write { path: field("file_path")?, content }
            }
            "Edit" | "MultiEdit" => return Ok(Action::Access(Access::edit(field("file_path")?))),
            "NotebookEdit" => return Ok(Action::Access(Access::edit(field("notebook_path")?))),
            "Read" => Access::Read(field("file_path")?),
            "Glob" => Access::glob(&directory(), event.optional("pattern")),
            "Grep" => Access::Search(directory()),
            "WebFetch" => Access::Fetch(field("url")?),
            _ => return Ok(Action::Other),
        };
        Ok(Action::Access(vec![access]))
    }

    fn reply(&self, answer: Answer, event: &Event) -> Option<Value> {
        envelope(answer, event)
    }

    fn rules(&self, context: &Context) -> Result<NativeRules> {
        let (projects, user) = (projects(context), user_directory(context));
        let mut sources = vec![(user.join("settings.json"), user.clone())];
        let managed = files::with_extension(&Path::new(MANAGED).join("managed-settings.d"), "json")?;
        let managed = managed.into_iter().chain([Path::new(MANAGED).join("managed-settings.json")]);
        sources.extend(managed.map(|file| (file, projects[0].clone())));
        for project in &projects {
            sources.extend(
                [".claude/settings.json", LOCAL_SETTINGS].map(|file| (project.join(file), project.clone())),
            );
        }

        let mut rules = NativeRules::default();
        let mut add = |settings: Settings, place: &str, anchor: &Path| {
            let anchors =
                Anchors { home: &context.config.places().home, settings: anchor, projects: &projects };
            settings.add_to(&mut rules, anchors, place);
        };
        for given in flag_values(context, &["--settings"]).iter().filter_map(|values| values.first()) {
            if given.trim_start().starts_with('{') {
                add(files::parse_json(given, Path::new("--settings"))?, "--settings", &projects[0]);
            } else {
                let file = projects[0].join(given);
                sources.push((file.clone(), file.parent().unwrap_or(&file).to_owned()));
            }
        }
        for (file, anchor) in sources {
            add(files::read_json(&file)?, &context.display(&file), &anchor);
        }
        let disallowed = flag_values(context, &["--disallowedTools", "--disallowed-tools"]).concat();
        let disallowed_tools =
            Some(disallowed.iter().flat_map(|list| split_rules(list)).map(str::to_owned).collect());
        add(Settings { disallowed_tools, ..Settings::default() }, "Claude Code's command line", &projects[0]);
        Ok(rules)
    }

    fn hook_variables(&self) -> &'static [&'static str] {
        &[PROJECT_VARIABLE]
    }

    fn governed_by(&self, tool: &str) -> &'static [&'static str] {
        match tool {
            "Monitor" => &["Bash"],
            "Write" | "MultiEdit" | "NotebookEdit" => &["Edit"],
            "Task" => &["Agent"],
            _ => &[],
        }
    }

    fn definition(&self, context: &Context, agent: &str) -> Result<Option<Definition>> {
        let (projects, user) = (projects(context), user_directory(context));
        let directories = [Path::new(MANAGED)].into_iter().chain(projects.iter().map(PathBuf::as_path));
        let settings = directories.map(|directory| directory.join(".claude")).chain([user.clone()]).collect();
        let plugins = flag_values(context, &["--plugin-dir"])
            .concat()
            .iter()
            .map(|path| projects[0].join(path))
            .collect();
        agents::find(Sources { settings, user: &user, plugins }, agent)
    }

    fn keeps_own(&self, context: &Context, path: &Path) -> bool {
        let user = user_directory(context);
        let places = [user.canonicalize().unwrap_or(user), context.workspace().join(".claude")];
        places.iter().filter_map(|place| path.strip_prefix(place).ok()?.to_str()).any(|inside| {
            let parts: Vec<&str> = inside.split('/').collect();
            matches!(
                parts[..],
                ["plans" | "agent-memory" | "agent-memory-local", _, ..] | ["projects", _, "memory", _, ..]
            )
        })
    }

    fn install(&self, installation: &mut Installation) -> Result<Vec<String>> {
        let gate =
            json!({"type": "command", "command": installation.gate(), "timeout": 30, "onFailure": "block"});
        let notice = json!({"type": "command", "command": installation.notice()});
        let hooks = [
            ("PreToolUse", &gate),
            ("PreSkillShellCommand", &gate),
            ("PostToolUse", &notice),
            ("PostToolUseFailure", &notice),
            ("SubagentStop", &notice),
            ("SessionEnd", &notice),
        ];
        installation.edit_settings(LOCAL_SETTINGS, Dialect::Strict, &hooks, |_| Ok(()))?;

        let context = installation.context;
        let mut next_steps =
            vec!["start claude in this workspace; a running session must be restarted".to_owned()];
        let own = [LOCAL_SETTINGS, ".claude/settings.json"].map(|file| context.workspace().join(file));
        let scopes = own.into_iter().chain([user_directory(context).join("settings.json")]);
        for (key, why) in [
            ("/disableAllHooks", "no hook runs"),
            ("/sandbox/enabled", "every command fails, since previewexec cannot start in that sandbox"),
        ] {
            next_steps.extend(installation.conflict(scopes.clone(), key, true, why)?);
        }
        Ok(next_steps)
    }
}

/// The shape of answer that Claude Code and Codex share. `updatedInput` replaces the whole input.
pub fn envelope(answer: Answer, event: &Event) -> Option<Value> {
    let (decision, reason, changes) = match answer {
        Answer::Abstain => return None,
        Answer::Allow(changes) => ("allow", None, changes),
        Answer::Ask(reason, changes) => ("ask", Some(reason), changes),
        Answer::Deny(reason) => ("deny", Some(reason), Default::default()),
    };
    let name = event.hook_event_name.as_deref().unwrap_or("PreToolUse");
    let mut output = json!({"hookEventName": name, "permissionDecision": decision});
    if let Some(reason) = reason {
        output["permissionDecisionReason"] = reason.into();
    }
    if !changes.is_empty() {
        output["updatedInput"] = event.input_with(changes).into();
    }
    Some(json!({"hookSpecificOutput": output}))
}

impl Settings {
    fn add_to(self, rules: &mut NativeRules, anchors: Anchors<'_>, place: &str) {
        let Permissions { allow, ask, deny, additional_directories } = self.permissions.unwrap_or_default();
        let edit_beneath = |directory: String| match directory.trim_end_matches('/') {
            absolute if absolute.starts_with('/') => format!("Edit(/{absolute}/**)"),
            other => format!("Edit({other}/**)"),
        };
        let directories = additional_directories.map(|list| list.into_iter().map(edit_beneath).collect());
        for (key, decision, entries) in [
            ("permissions.deny", Decision::Deny, deny),
            ("disallowedTools", Decision::Deny, self.disallowed_tools),
            ("permissions.ask", Decision::Escalate, ask),
            ("permissions.allow", Decision::Allow, allow),
            ("allowedTools", Decision::Allow, self.allowed_tools),
            ("permissions.additionalDirectories", Decision::Allow, directories),
        ] {
            for entry in entries.unwrap_or_default() {
                claude::add(rules, decision, &entry, anchors, &format!("{key} \"{entry}\" in {place}"));
            }
        }
    }
}

/// What the running client was given for a flag. The SDK passes its rules this way too.
fn flag_values(context: &Context, spellings: &[&str]) -> Vec<Vec<String>> {
    let client = context.var("CLAUDE_PID").and_then(|id| Client::with_id(id.to_str()?.parse().ok()?));
    client.iter().flat_map(|client| client.uses(spellings)).map(<[String]>::to_vec).collect()
}

fn user_directory(context: &Context) -> PathBuf {
    configured_directory(context, "CLAUDE_CONFIG_DIR", ".claude")
}

/// The directory that Claude Code was started in, then the workspace if that is another.
fn projects(context: &Context) -> Vec<PathBuf> {
    let started_in =
        context.var(PROJECT_VARIABLE).and_then(|directory| Path::new(directory).canonicalize().ok());
    let mut projects: Vec<_> = started_in.into_iter().chain([context.workspace().to_owned()]).collect();
    projects.dedup();
    projects
}

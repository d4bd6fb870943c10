//! Gemini CLI.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use previewexec_policy::harness::NativeRules;
use previewexec_policy::harness::gemini::{self, FILE_TOOLS, SHELL_TOOL, Tier, ToolLists};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::event::{Access, Action, Answer, Event, Input, before_wildcards};
use super::install::Installation;
use super::settings::Dialect;
use super::{Adapter, configured_directory, files, shell};
use crate::{Context, Error, Result};

const SYSTEM: &str = "/etc/gemini-cli";
const SETTINGS: &str = ".gemini/settings.json";
const OWN_POLICY: &str = ".gemini/previewexec.toml";
const POLICY_PATHS: &str = "policyPaths";
/// A hook's `allow` does not skip Gemini CLI's prompt. So the hook adds this argument to a call that
/// it allows, and a rule of the installed policy lets calls with it pass.
const STAMP: (&str, &str) = ("checked_by", "previewexec");
const STAMPED_TOOLS: [&str; 3] = ["write_file", "replace", "web_fetch"];

pub struct Gemini;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    tools: ToolLists,
    policy_paths: Vec<PathBuf>,
}

impl Adapter for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn shell_tool(&self) -> &'static str {
        SHELL_TOOL
    }

    /// With nobody there, Gemini CLI waits for ever on a hook's `ask`.
    fn can_ask(&self) -> bool {
        let Some(client) = client() else { return true };
        let has = |flags: &[&str]| client.uses(flags).next().is_some();
        let in_ci = ["CI", "GITHUB_ACTIONS"]
            .iter()
            .any(|name| std::env::var_os(name).is_some_and(|value| value == "true"));
        has(&["--acp", "--experimental-acp"]) || client.has_terminal() && !in_ci && !has(&["-p", "--prompt"])
    }

    fn action(&self, event: &Event) -> Result<Action> {
        let file = || Ok::<_, Error>(decodings(located(event, event.required("file_path")?)));
        let directory = || decodings(located(event, event.optional("dir_path").unwrap_or(".")));
        Ok(Action::Access(match event.tool_name.as_str() {
            SHELL_TOOL => {
                let (line, background) = (event.required("command")?.to_owned(), event.flag("is_background"));
                return Ok(Action::Shell { line, background, keeps_directory: false });
            }
            "write_file" => {
                let content = event.tool_input["content"].as_str().map(str::to_owned);
                file()?.map(|path| Access::Write { path, content: content.clone() }).collect()
            }
            "replace" => file()?.flat_map(Access::edit).collect(),
            "read_file" => file()?.map(Access::Read).collect(),
            "list_directory" => directory().map(Access::Read).collect(),
            "glob" => directory().map(|path| Access::glob(&path, event.optional("pattern"))).collect(),
            "grep_search" | "search_file_content" => directory().map(Access::Search).collect(),
            "read_many_files" => {
                let globs =
                    event.tool_input["include"].as_array().into_iter().flatten().filter_map(Value::as_str);
                globs.map(|glob| Access::Search(located(event, before_wildcards(glob)))).collect()
            }
            "web_fetch" => {
                let words = ["prompt", "url"].into_iter().flat_map(|field| event.optional(field));
                let urls = words.flat_map(str::split_whitespace).filter(|word| word.contains("://"));
                urls.map(|url| Access::Fetch(url.to_owned())).collect()
            }
            _ => return Ok(Action::Other),
        }))
    }

    /// At the prompt, the person may edit what a file tool is to write.
    fn fingerprint(&self, event: &Event, changes: &Input) -> String {
        if let Some(path) = own_file(event) {
            return path;
        }
        let mut input = event.input_with(changes.clone());
        input.remove(STAMP.0);
        input.sort_keys();
        Value::from(input).to_string()
    }

    fn reply(&self, answer: Answer, event: &Event) -> Option<Value> {
        // Given a relative path, Gemini CLI may go looking for a file of that name elsewhere.
        let pinned = |mut changes: Input| {
            changes.extend(own_file(event).map(|path| ("file_path".to_owned(), path.into())));
            changes
        };
        let (mut reply, changes) = match answer {
            Answer::Abstain => return None,
            Answer::Deny(reason) => return Some(json!({"decision": "deny", "reason": reason})),
            Answer::Ask(reason, changes) => {
                (json!({"decision": "ask", "reason": reason, "systemMessage": reason}), pinned(changes))
            }
            Answer::Allow(mut changes) => {
                if STAMPED_TOOLS.contains(&event.tool_name.as_str()) {
                    changes.insert(STAMP.0.to_owned(), STAMP.1.into());
                }
                (json!({"decision": "allow"}), pinned(changes))
            }
        };
        let input = Value::from(event.input_with(changes));
        if input != event.tool_input {
            reply["hookSpecificOutput"] = json!({"hookEventName": "BeforeTool", "tool_input": input});
        }
        Some(reply)
    }

    fn rules(&self, context: &Context) -> Result<NativeRules> {
        let user = user_directory(context);
        let locate = |path: &Path| context.config.places().expand(path, context.workspace());
        let mut rules = NativeRules::default();
        let mut policies = Vec::new();
        for file in settings_files(context) {
            let settings: Settings = files::read_json(&file)?;
            gemini::add_settings(&mut rules, &settings.tools, &context.display(&file));
            policies.extend(settings.policy_paths.iter().map(|path| (locate(path), Tier::User)));
        }
        let client = client();
        for (flag, tier) in [("--policy", Tier::User), ("--admin-policy", Tier::Admin)] {
            let spellings = [flag];
            let given =
                client.iter().flat_map(|client| client.uses(&spellings)).filter_map(<[String]>::first);
            policies.extend(
                given.flat_map(|list| list.split(',')).map(|path| (locate(path.trim().as_ref()), tier)),
            );
        }
        policies
            .extend([(user.join("policies"), Tier::User), (Path::new(SYSTEM).join("policies"), Tier::Admin)]);
        policies.dedup_by(|one, other| one.0 == other.0);
        let extensions = files::entries(&user.join("extensions"))?;
        policies.extend(extensions.iter().map(|extension| (extension.join("policies"), Tier::Extension)));

        for (place, tier) in policies.into_iter().filter(|(place, _)| !place.ends_with(OWN_POLICY)) {
            for file in files::with_extension(&place, "toml")? {
                let text = files::read_text(&file)?.unwrap_or_default();
                gemini::add_policy(&mut rules, &text, tier, &context.display(&file))
                    .map_err(|bad| Error::new(bad.to_string()).hint("mend that file, then try again"))?;
            }
        }
        Ok(rules)
    }

    fn governed_by(&self, tool: &str) -> &'static [&'static str] {
        match tool {
            SHELL_TOOL => &["Bash"],
            "write_file" => &["Write", "Edit"],
            "replace" => &["Edit"],
            "read_file" | "read_many_files" => &["Read"],
            "glob" | "list_directory" => &["Glob"],
            "grep_search" | "search_file_content" => &["Grep"],
            "web_fetch" => &["WebFetch"],
            "google_web_search" => &["WebSearch"],
            _ => &[],
        }
    }

    fn keeps_own(&self, context: &Context, path: &Path) -> bool {
        let scratch = user_directory(context).join("tmp");
        let inside = path.strip_prefix(scratch.canonicalize().unwrap_or(scratch));
        inside.is_ok_and(|inside| inside.iter().any(|part| part == "plans" || part == "memory"))
    }

    fn install(&self, installation: &mut Installation) -> Result<Vec<String>> {
        let context = installation.context;
        // Gemini CLI expands `$NAME` in its settings, whatever the quotes. Here each `$` is in single ones.
        let [gate, notice] = [installation.gate(), installation.notice()].map(|command| {
            let command = command.replace('$', "$''");
            json!({"type": "command", "name": "previewexec", "command": command, "timeout": 30_000})
        });
        let hooks = [("BeforeTool", &gate), ("AfterTool", &notice)];

        // Any `policyPaths` takes the place of the user's own directory, which must then be named too.
        let mut named_elsewhere = false;
        for file in &settings_files(context)[1..] {
            named_elsewhere |= !files::read_json::<Settings>(file)?.policy_paths.is_empty();
        }
        let default = user_directory(context).join("policies").to_string_lossy().into_owned();
        let adding = installation.adding;
        installation.edit_settings(SETTINGS, Dialect::Comments, &hooks, |settings| {
            let mut paths = settings.strings(POLICY_PATHS)?;
            let was_installed = paths.iter().any(|path| path == OWN_POLICY);
            if adding && !was_installed {
                paths.extend((paths.is_empty() && !named_elsewhere).then_some(default));
                paths.push(OWN_POLICY.to_owned());
            } else if !adding && was_installed {
                let only_ours = paths == [&default, OWN_POLICY];
                paths.retain(|path| !only_ours && path != OWN_POLICY);
            }
            settings.set_strings(POLICY_PATHS, &paths)
        })?;
        installation.own_file(OWN_POLICY, own_policy(&shell::join(&installation.runner())))?;

        let mut next_steps =
            vec!["start gemini in this workspace's top directory, and trust the folder".to_owned()];
        next_steps.extend(installation.conflict(
            settings_files(context),
            "/hooksConfig/enabled",
            false,
            "no hook runs",
        )?);
        Ok(next_steps)
    }
}

fn own_policy(runner: &str) -> String {
    let (runner, tools, (key, value)) = (Value::from(runner), Value::from(&STAMPED_TOOLS[..]), STAMP);
    format!(
        r#"# A shell call that the hook has rewritten. The hook matched your own rules against the original.
[[rule]]
toolName = "{SHELL_TOOL}"
commandPrefix = {runner}
decision = "allow"
priority = 999
modes = ["default", "autoEdit", "yolo"]

# An edit or a fetch that the hook has allowed. Your own rules come first.
[[rule]]
toolName = {tools}
argsPattern = '"{key}":"{value}"'
decision = "allow"
priority = 0
modes = ["default", "autoEdit", "yolo"]
"#
    )
}

fn client() -> Option<Client> {
    Client::above().filter(|client| client.runs("gemini"))
}

fn user_directory(context: &Context) -> PathBuf {
    configured_directory(context, "GEMINI_CLI_HOME", "").join(".gemini")
}

/// The workspace's, the user's and the system's.
fn settings_files(context: &Context) -> [PathBuf; 3] {
    let [user, system] = [user_directory(context), SYSTEM.into()].map(|place| place.join("settings.json"));
    [context.workspace().join(SETTINGS), user, system]
}

/// The one file that a file tool is about.
fn own_file(event: &Event) -> Option<String> {
    let path = event.optional("file_path").filter(|_| FILE_TOOLS.contains(&event.tool_name.as_str()))?;
    Some(located(event, path))
}

/// The absolute path that a tool's argument stands for. Models copy the `@` of a mention.
fn located(event: &Event, path: &str) -> String {
    let base = event.cwd.clone().unwrap_or_default();
    let path = path.strip_prefix("file://").unwrap_or(path);
    let is_real_name = || base.join(path.split('/').next().unwrap_or(path)).exists();
    let path =
        path.strip_prefix('@').filter(|_| !is_real_name()).map_or(path, |rest| rest.trim_start_matches('/'));
    base.join(path).to_string_lossy().into_owned()
}

/// Gemini CLI undoes a URL's escapes in a path, some of the time and not only once.
fn decodings(path: String) -> impl Iterator<Item = String> {
    let decoded = |path: &String| {
        let next = percent_decode_str(path).decode_utf8().ok()?;
        (next != *path).then(|| next.into_owned())
    };
    std::iter::successors(Some(path), decoded).take(8)
}

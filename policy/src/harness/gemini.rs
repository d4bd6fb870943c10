//! Gemini CLI's rules about the tools whose calls the hook rewrites.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::codex::Word;
use super::{NativeRules, Target, wildcard};
use crate::{BadValue, Decision, List, Rule};

/// The name of the tool that runs a shell.
pub const SHELL_TOOL: &str = "run_shell_command";
/// The tools that take a `file_path`.
pub const FILE_TOOLS: [&str; 3] = ["write_file", "replace", "read_file"];
const REWRITTEN: [&str; 5] = [SHELL_TOOL, FILE_TOOLS[0], FILE_TOOLS[1], FILE_TOOLS[2], "web_fetch"];

/// Where a policy file comes from, as the base of its rules' priorities.
#[derive(Clone, Copy, Debug)]
pub enum Tier {
    Extension = 2000,
    User = 4000,
    Admin = 5000,
}

/// The lists under `tools` in `settings.json`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolLists {
    exclude: Vec<String>,
    confirmation_required: Vec<String>,
    allowed: Vec<String>,
    core: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct PolicyFile {
    #[serde(default)]
    rule: Vec<PolicyRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PolicyRule {
    tool_name: Option<Word>,
    mcp_name: Option<String>,
    command_prefix: Option<Word>,
    command_regex: Option<String>,
    args_pattern: Option<String>,
    decision: String,
    #[serde(default)]
    priority: u16,
    modes: Option<Vec<String>>,
    interactive: Option<bool>,
    subagent: Option<String>,
}

/// Adds the lists of one settings file, at the priorities that Gemini CLI gives them.
pub fn add_settings(rules: &mut NativeRules, lists: &ToolLists, file: &str) {
    let core = lists.core.as_deref();
    for (key, entries, decision, priority) in [
        ("exclude", &lists.exclude[..], Decision::Deny, 4400),
        ("confirmationRequired", &lists.confirmation_required, Decision::Escalate, 4350),
        ("allowed", &lists.allowed, Decision::Allow, 4300),
        ("core", core.unwrap_or_default(), Decision::Allow, 4250),
    ] {
        for entry in entries {
            let (tool, prefix) = entry.trim_end_matches(')').split_once('(').unwrap_or((entry, ""));
            let target = match tool {
                SHELL_TOOL | "ShellTool" => starting_with(prefix, decision),
                _ if REWRITTEN.contains(&entry.as_str()) => Target::Tool(entry.clone()),
                _ => continue,
            };
            rules.add(decision, priority, target, &format!("tools.{key} \"{entry}\" in {file}"));
        }
    }
    if core.is_some() {
        let source = format!("tools.core in {file} does not list it");
        rules.add(Decision::Deny, 4240, Target::Tool(SHELL_TOOL.to_owned()), &source);
    }
}

/// Adds the rules of one policy file.
pub fn add_policy(rules: &mut NativeRules, text: &str, tier: Tier, file: &str) -> Result<(), BadValue> {
    let unusable = |why: &dyn std::fmt::Display| BadValue::new(file, format!("cannot be used: {why}"));
    let policy: PolicyFile = toml_edit::de::from_str(text).map_err(|error| unusable(&error))?;
    for (index, rule) in policy.rule.iter().enumerate() {
        let decision = match rule.decision.as_str() {
            "allow" => Decision::Allow,
            "ask_user" => Decision::Escalate,
            _ => Decision::Deny,
        };
        let source = format!("rule {} in {file}", index + 1);
        for tool in REWRITTEN.into_iter().filter(|tool| rule.counts(tool, decision)) {
            let targets = rule.targets(tool, decision);
            // JavaScript's patterns can say more. Leaving out a permission is safe.
            let targets = if decision == Decision::Allow { Ok(targets.unwrap_or_default()) } else { targets };
            for target in targets.map_err(|error| unusable(&error))? {
                rules.add(decision, tier as u32 + u32::from(rule.priority), target, &source);
            }
        }
    }
    Ok(())
}

/// The text that an `argsPattern` is searched in, with one simple command in place of a whole line.
pub(super) fn spell_arguments(input: &Map<String, Value>, command: Option<String>) -> String {
    let command = command.map(Value::from);
    let fields = input.iter().map(|(name, value)| (name.as_str(), value));
    let sorted: BTreeMap<_, _> = fields.chain(command.iter().map(|command| ("command", command))).collect();
    let pairs: Vec<_> =
        sorted.iter().map(|(name, value)| format!("\0{}:{value}\0", Value::from(*name))).collect();
    format!("{{{}}}", pairs.join(","))
}

impl PolicyRule {
    fn targets(&self, tool: &'static str, decision: Decision) -> Result<Vec<Target>, regex_lite::Error> {
        let regex = self.command_regex.as_ref().map(|regex| format!("\"command\":\"(?:{regex})"));
        Ok(match (&self.command_prefix, regex.as_ref().or(self.args_pattern.as_ref())) {
            (Some(_), _) if tool != SHELL_TOOL => Vec::new(),
            (Some(prefixes), _) => {
                prefixes.choices().iter().map(|prefix| starting_with(prefix, decision)).collect()
            }
            (None, Some(regex)) => vec![Target::Json { tool, regex: regex.parse()? }],
            (None, None) => vec![Target::Tool(tool.to_owned())],
        })
    }

    /// A hook is not told the mode or the subagent. So a restriction counts if it may hold, and a
    /// permission only if it always does. In plan mode the installed rules allow nothing.
    fn counts(&self, tool: &str, decision: Decision) -> bool {
        let names_tool = |tools: &Word| tools.choices().iter().any(|pattern| wildcard(pattern, tool));
        let in_mode =
            |mode: &str| self.modes.as_ref().is_none_or(|modes| modes.iter().any(|own| own == mode));
        let holds = match decision {
            Decision::Allow => in_mode("default") && self.interactive.is_none() && self.subagent.is_none(),
            _ => ["default", "autoEdit", "yolo"].into_iter().any(in_mode),
        };
        holds && self.mcp_name.is_none() && self.tool_name.as_ref().is_none_or(names_tool)
    }
}

fn starting_with(prefix: &str, decision: Decision) -> Target {
    match prefix.trim() {
        "" => Target::Tool(SHELL_TOOL.to_owned()),
        prefix if decision == Decision::Allow => Target::Prefix(prefix.to_owned()),
        prefix => Target::Listed(Rule::new(List::Commands, format!("{prefix} *"))),
    }
}

#[cfg(test)]
mod tests {
    use Decision::*;

    use super::super::testing::decide;
    use super::*;
    use crate::Subject;

    #[test]
    fn the_highest_priority_decides_each_simple_command() {
        let text = r#"
            rule = [
              { toolName = "run_shell_command", decision = "ask_user", priority = 1 },
              { toolName = "run_shell_command", commandPrefix = ["git", "ls"], decision = "allow", priority = 2 },
              { toolName = "*", commandRegex = "git (push|reset)", decision = "deny", priority = 3 },
              { toolName = "*", decision = "deny", priority = 9, modes = ["plan"] },
              { toolName = "*", decision = "allow", priority = 9, modes = ["yolo"] },
              { toolName = "write_file", decision = "deny", priority = 9 },
            ]"#;
        let mut rules = NativeRules::default();
        add_policy(&mut rules, text, Tier::User, "f").unwrap();
        let on = |line| decide(&rules, SHELL_TOOL, Some(Subject::Line(line))).unwrap();
        assert_eq!(["git log | ls", "ls; lsof", "ls; git push x"].map(on), [Allow, Escalate, Deny]);
    }

    #[test]
    fn core_tools_are_all_that_may_run() {
        let lists = r#"{"core": ["run_shell_command(git)"], "exclude": ["ShellTool(git push)"]}"#;
        let mut rules = NativeRules::default();
        add_settings(&mut rules, &serde_json::from_str(lists).unwrap(), "f");
        let on = |line| decide(&rules, SHELL_TOOL, Some(Subject::Line(line))).unwrap();
        assert_eq!(["git log", "git log; ls", "git push"].map(on), [Allow, Deny, Deny]);
    }
}

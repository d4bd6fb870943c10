//! Gemini CLI's rules about shell commands. Those about other tools it goes on matching itself.

use serde::Deserialize;

use super::codex::Word;
use super::{NativeRules, Target, wildcard};
use crate::{BadValue, Decision, List, Rule};

/// The name of the tool that runs a shell.
pub const SHELL_TOOL: &str = "run_shell_command";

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
            if [SHELL_TOOL, "ShellTool"].contains(&tool) {
                let source = format!("tools.{key} \"{entry}\" in {file}");
                rules.add(decision, priority, starting_with(prefix, decision), &source);
            }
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
        if !rule.counts(decision) {
            continue;
        }
        let regex = rule.command_regex.as_ref().map(|regex| format!("\"command\":\"(?:{regex})"));
        let targets = match (&rule.command_prefix, regex.as_ref().or(rule.args_pattern.as_ref())) {
            (Some(prefixes), _) => {
                prefixes.choices().iter().map(|prefix| starting_with(prefix, decision)).collect()
            }
            (None, Some(regex)) => vec![Target::Json(regex.parse().map_err(|error| unusable(&error))?)],
            (None, None) => vec![Target::Tool(SHELL_TOOL.to_owned())],
        };
        let source = format!("rule {} in {file}", index + 1);
        for target in targets {
            rules.add(decision, tier as u32 + u32::from(rule.priority), target, &source);
        }
    }
    Ok(())
}

impl PolicyRule {
    /// A hook is not told the mode or the subagent. So a restriction counts if it may hold, and a
    /// permission only if it always does. Plan mode runs no shell anyway.
    fn counts(&self, decision: Decision) -> bool {
        let names_shell = |tools: &Word| tools.choices().iter().any(|tool| wildcard(tool, SHELL_TOOL));
        let in_mode =
            |mode: &str| self.modes.as_ref().is_none_or(|modes| modes.iter().any(|own| own == mode));
        let holds = match decision {
            Decision::Allow => in_mode("default") && self.interactive.is_none() && self.subagent.is_none(),
            _ => ["default", "autoEdit", "yolo"].into_iter().any(in_mode),
        };
        holds && self.mcp_name.is_none() && self.tool_name.as_ref().is_none_or(names_shell)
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

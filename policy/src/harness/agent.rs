//! The `tools` and `disallowedTools` of a Claude Code agent definition.

use super::claude::{split_rules, tool_pattern};
use super::wildcard;

/// Which tools an agent may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentTools {
    /// `None` inherits every tool.
    allowed: Option<Vec<String>>,
    disallowed: Vec<String>,
}

impl AgentTools {
    /// Takes the entries of each list. An entry may itself hold several, between commas.
    pub fn new(tools: Option<&[String]>, disallowed: &[String]) -> Self {
        let patterns = |entries: &[String]| {
            let rules = entries.iter().flat_map(|entry| split_rules(entry));
            rules.map(|rule| tool_pattern(rule.split('(').next().unwrap_or(rule))).collect()
        };
        Self { allowed: tools.map(patterns), disallowed: patterns(disallowed) }
    }

    /// Whether `disallowedTools` names the tool.
    pub fn disallows(&self, tool: &str) -> bool {
        self.disallowed.iter().any(|pattern| wildcard(pattern, tool))
    }

    /// Whether the two lists together leave the agent this tool.
    pub fn permits(&self, tool: &str) -> bool {
        let lists = |patterns: &Vec<String>| patterns.iter().any(|pattern| wildcard(pattern, tool));
        !self.disallows(tool) && self.allowed.as_ref().is_none_or(lists)
    }

    /// Whether the agent is meant to change files. One that was denied `Write` by name is not.
    pub fn edits_files(&self) -> bool {
        !self.disallows("Write") && (self.permits("Write") || self.permits("Edit"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_lists() {
        let tools = ["Task(builder, Write), Read,Bash".to_owned(), "mcp__db".to_owned(), "Edit".to_owned()];
        let agent = AgentTools::new(Some(&tools), &["Bash(git push *)".to_owned(), "Edit".to_owned()]);
        let permitted = ["Agent", "Read", "mcp__db__query", "mcp__dba__query", "Write", "Bash", "Edit"];
        assert_eq!(permitted.map(|tool| agent.permits(tool)), [true, true, true, false, false, false, false]);
        assert!(!agent.edits_files());
        assert!(AgentTools::default().edits_files());
        assert!(!AgentTools::new(Some(&[]), &[]).permits("Read"));
    }
}

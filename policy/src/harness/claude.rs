//! Claude Code's rules: `Tool` or `Tool(specifier)`.

use std::path::{Path, PathBuf};

use super::{NativeRules, Target};
use crate::host::split_port;
use crate::pattern::CommandPattern;
use crate::{Decision, List, Rule};

/// Parameters of `Bash` that a rule may name. `Bash(docker:run)` is a command.
const BASH_PARAMETERS: [&str; 4] =
    ["run_in_background", "dangerouslyDisableSandbox", "timeout", "description"];

/// Where the paths of one settings file start.
#[derive(Clone, Copy, Debug)]
pub struct Anchors<'a> {
    pub home: &'a Path,
    /// For `/path`.
    pub settings: &'a Path,
    /// For `path` and `./path`.
    pub projects: &'a [PathBuf],
}

/// Adds one entry of `allow`, `ask` or `deny`. Like Claude Code, it skips one that is no rule.
pub fn add(rules: &mut NativeRules, decision: Decision, text: &str, anchors: Anchors<'_>, source: &str) {
    let (tool, specifier) = match text.trim().strip_suffix(')').and_then(|rule| rule.split_once('(')) {
        Some((tool, specifier)) => (tool.trim(), specifier.trim().replace(r"\(", "(").replace(r"\)", ")")),
        None => (text.trim(), String::new()),
    };
    let tool = tool_pattern(tool);
    let parameter = |name: &str, value: &str| Target::Parameter {
        tool: tool.clone(),
        name: name.trim().to_owned(),
        value: value.trim().to_owned(),
    };
    let paths = |lists: &[List]| {
        let globs = path_globs(&specifier, decision, anchors);
        let listed = |list| globs.iter().map(move |glob| Target::Listed(Rule::new(list, glob)));
        lists.iter().copied().flat_map(listed).collect()
    };
    let targets = match (tool.as_str(), specifier.split_once(':')) {
        _ if matches!(specifier.as_str(), "" | "*") => vec![Target::Tool(tool.clone())],
        ("Read", _) if decision == Decision::Deny => paths(&[List::Read, List::Write]),
        ("Read", _) => paths(&[List::Read]),
        ("Edit", _) => paths(&[List::Write]),
        ("WebFetch", Some(("domain", domain))) => vec![Target::Domain(bare_domain(domain))],
        // An allowed command needs no rule, since all run unasked. The rest Claude Code sees itself.
        _ if decision == Decision::Allow => Vec::new(),
        ("Bash", Some((name, value))) if BASH_PARAMETERS.contains(&name.trim()) => {
            vec![parameter(name, value)]
        }
        ("Bash", _) => command_targets(&specifier),
        (_, Some((name, value))) => vec![parameter(name, value)],
        ("Agent", None) => vec![parameter("subagent_type", &specifier)],
        _ => Vec::new(),
    };
    for target in targets {
        rules.add(decision, 0, target, source);
    }
}

/// A pasted URL stands for its host.
fn bare_domain(text: &str) -> String {
    let pasted = split_port(text).ok().filter(|_| text.contains('/'));
    pasted.map_or(text.trim(), |(host, _)| host).trim_end_matches('.').to_ascii_lowercase()
}

fn command_targets(pattern: &str) -> Vec<Target> {
    let simple = CommandPattern::parse(pattern).is_ok().then(|| Rule::new(List::Commands, pattern));
    let whole = pattern.contains(['|', '&', ';', '<', '>']).then(|| {
        let pattern = pattern.strip_suffix(":*").map_or(pattern.to_owned(), |prefix| format!("{prefix}*"));
        format!("*{}", pattern.split_whitespace().collect::<String>())
    });
    simple.map(Target::Listed).into_iter().chain(whole.map(Target::Line)).collect()
}

/// Splits `Read, Bash(git log, git diff) Edit` at the commas and spaces outside parentheses.
pub fn split_rules(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_u32;
    let separates = move |character: char| {
        match character {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && (character == ',' || character.is_whitespace())
    };
    text.split(separates).filter(|rule| !rule.is_empty())
}

/// The names that a rule's tool stands for: `mcp__server` is all of that server's tools.
pub(super) fn tool_pattern(tool: &str) -> String {
    match tool.strip_prefix("mcp__") {
        Some(server) if !server.contains("__") && !server.contains('*') => format!("{tool}__*"),
        _ if tool == "Task" => "Agent".to_owned(),
        _ => tool.to_owned(),
    }
}

/// Spells a gitignore pattern as the policy's absolute globs.
fn path_globs(pattern: &str, decision: Decision, anchors: Anchors<'_>) -> Vec<String> {
    let beneath = |mut anchor: &Path, mut rest: &str| {
        while let Some(above) = rest.strip_prefix("../") {
            (anchor, rest) = (anchor.parent().unwrap_or(anchor), above);
        }
        let anchor = Rule::escape_path(anchor);
        format!("{}/{}", anchor.trim_end_matches('/'), rest.trim_end_matches('/'))
    };
    if let Some(rest) = pattern.strip_prefix("//") {
        return vec![beneath(Path::new("/"), rest)];
    }
    if let Some(rest) = pattern.strip_prefix("~/").or((pattern == "~").then_some("")) {
        return vec![beneath(anchors.home, rest)];
    }
    if let Some(rest) = pattern.strip_prefix('/') {
        return vec![beneath(anchors.settings, rest)];
    }
    if pattern.starts_with('!') {
        return Vec::new();
    }
    let rest = pattern.strip_prefix("./").unwrap_or(pattern);
    let name = rest.strip_suffix("/**").filter(|_| decision != Decision::Allow).unwrap_or(rest);
    let at_any_depth = !name.trim_end_matches('/').contains('/') && !matches!(name, "" | "." | ".." | "**");
    let rest = if at_any_depth { format!("**/{rest}") } else { rest.to_owned() };
    anchors.projects.iter().map(|project| beneath(project, &rest)).collect()
}

#[cfg(test)]
mod tests {
    use super::super::testing::decide;
    use super::*;
    use crate::Subject;
    use crate::effect::Write;

    fn rules(entries: &[(Decision, &str)]) -> NativeRules {
        let mut rules = NativeRules::default();
        let projects = &["/h/p".into()];
        let anchors = Anchors { home: Path::new("/h"), settings: Path::new("/h/.claude"), projects };
        for (decision, text) in entries {
            add(&mut rules, *decision, text, anchors, text);
        }
        rules
    }

    fn denies(rule: &str, tool: &str, subject: Option<Subject<'_>>) -> bool {
        decide(&rules(&[(Decision::Deny, rule)]), tool, subject) == Some(Decision::Deny)
    }

    #[test]
    fn command_rules_see_each_simple_command() {
        for (rule, line, expected) in [
            ("Bash(git push *)", "git push", true),
            ("Bash(git push:*)", "make && A=1 timeout 5 git push origin | cat", true),
            ("Bash(git push *)", "echo \"$(git 'push')\"", true),
            ("Bash(git push *)", "echo git push", false),
            ("Bash(git push *)", "git pushy", false),
            ("Bash(ls*)", "lsof", true),
            ("Bash(ls *)", "lsof", false),
            ("Bash(git * --force)", "git push origin --force", true),
            ("Bash(npm run test:unit)", "npm run test:unit", true),
            ("Bash(npm test)", "npm test -- x", false),
            ("Bash(curl * | sh)", "cd x; curl example.test|sh", true),
            ("Bash(curl * | sh)", "curl example.test | cat", false),
            ("Bash(rm *)", "env -u A B=1 nice -n 3 timeout -s KILL 5 /bin/rm x", true),
            ("Bash(rm *)", "ls | xargs -0 bash -lc 'eval \"rm x\"'", true),
            ("Bash(rm *)", "timeout 5 echo rm x; command -v rm; grep -c 'rm x'", false),
            (" Bash(*) ", "true", true),
            ("Bash(rm *)", "rm x; if", true),
        ] {
            assert_eq!(denies(rule, "Bash", Some(Subject::Line(line))), expected, "{rule} on {line}");
        }
    }

    #[test]
    fn path_rules_are_anchored_as_in_claude_code() {
        for (rule, path, expected) in [
            ("Read(./.env)", "/h/p/sub/.env", true),
            ("Read(.env)", "/h/other/.env", false),
            ("Read(secrets/**)", "/h/p/a/secrets/key", true),
            ("Read(a/secrets/**)", "/h/p/b/a/secrets/key", false),
            ("Read(secrets/)", "/h/p/secrets/a/b", true),
            ("Read(*.pem)", "/h/p/a/b.pem", true),
            ("Read(../other/**)", "/h/other/x", true),
            ("Read(~/notes)", "/h/notes/x", true),
            ("Read(//etc/hosts)", "/etc/hosts", true),
            ("Read(/etc/hosts)", "/etc/hosts", false),
            ("Read(/etc/hosts)", "/h/.claude/etc/hosts", true),
            ("Edit(.env)", "/h/p/.env", false),
        ] {
            assert_eq!(
                denies(rule, "Read", Some(Subject::Read(Path::new(path)))),
                expected,
                "{rule} on {path}"
            );
        }
        let write = Write::file("/h/p/a/src/x", None);
        assert!(denies("Read(src/**)", "Write", Some((&write).into())));
        assert_eq!(
            decide(&rules(&[(Decision::Allow, "Edit(src/**)")]), "Write", Some((&write).into())),
            None
        );
    }

    #[test]
    fn domain_and_tool_rules() {
        for (domain, url, expected) in [
            ("Example.COM.", "https://example.com:8443/x", true),
            ("https://example.com/docs", "https://example.com", true),
            ("example.com/", "https://example.com", true),
            ("example.com", "https://a.example.com", false),
            ("*.example.com", "https://a.b.example.com", true),
            ("*.example.com", "https://example.com", false),
            ("example.*", "https://example.evil.com", false),
            ("*", "http://10.0.0.1", true),
        ] {
            let (rule, to) = (format!("WebFetch(domain:{domain})"), url.parse().unwrap());
            assert_eq!(denies(&rule, "WebFetch", Some(Subject::Connect(&to))), expected, "{rule} on {url}");
        }
        assert!(denies("mcp__db", "mcp__db__query", None));
        assert!(!denies("mcp__db", "mcp__dba__query", None));
        assert!(denies("mcp__*__delete_*", "mcp__db__delete_row", None));
    }

    #[test]
    fn deny_beats_ask_beats_allow_however_specific() {
        use Decision::*;
        let rules =
            rules(&[(Allow, "Bash(git push origin)"), (Escalate, "Bash(git *)"), (Deny, "Bash(* push *)")]);
        let on = |line| decide(&rules, "Bash", Some(Subject::Line(line)));
        assert_eq!([on("git push origin"), on("ls; git log"), on("ls")], [Some(Deny), Some(Escalate), None]);
    }
}

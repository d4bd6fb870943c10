//! Codex's `.rules` files: calls of `prefix_rule`.

use serde::Deserialize;

use super::{NativeRules, Target};
use crate::{BadValue, Decision, List, Rule};

/// The most commands that one pattern's alternatives may spell.
const MAX_SPELLINGS: usize = 10_000;

#[derive(Deserialize)]
struct Calls {
    calls: Vec<Arguments>,
}

#[derive(Deserialize)]
struct Arguments {
    #[serde(default)]
    pattern: Vec<Word>,
    decision: Option<String>,
    justification: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Word {
    One(String),
    AnyOf(Vec<String>),
}

impl Word {
    pub(super) fn choices(&self) -> &[String] {
        match self {
            Self::One(word) => std::slice::from_ref(word),
            Self::AnyOf(words) => words,
        }
    }
}

/// Adds the `forbidden` and `prompt` rules of one file. Their arguments must be literals.
pub fn add(rules: &mut NativeRules, text: &str, file: &str) -> Result<(), BadValue> {
    if !text.contains("forbidden") && !text.contains("prompt") {
        return Ok(());
    }
    let Calls { calls } = toml_edit::de::from_str(&as_toml(text)).map_err(|_| {
        BadValue::new(file, "has more than calls such as prefix_rule(pattern = [...], decision = \"...\")")
    })?;
    for Arguments { pattern, decision, justification } in calls {
        let decision = match decision.as_deref() {
            Some("forbidden") => Decision::Deny,
            Some("prompt") => Decision::Escalate,
            _ => continue,
        };
        let mut prefixes = vec![String::new()];
        for choices in pattern.iter().map(Word::choices) {
            if prefixes.len() * choices.len() > MAX_SPELLINGS {
                return Err(BadValue::new(
                    file,
                    format!("has a pattern with over {MAX_SPELLINGS} spellings"),
                ));
            }
            let longer = |prefix: String| choices.iter().map(move |word| format!("{prefix}{word} "));
            prefixes = prefixes.into_iter().flat_map(longer).collect();
        }
        let why = justification.map(|why| format!(" ({why})")).unwrap_or_default();
        for prefix in prefixes {
            let source = format!("the rule for \"{}\" in {file}{why}", prefix.trim_end());
            rules.add(decision, 0, Target::Listed(Rule::new(List::Commands, format!("{prefix}*"))), &source);
        }
    }
    Ok(())
}

/// A call with literal keyword arguments is a TOML inline table, but for its brackets.
fn as_toml(starlark: &str) -> String {
    let mut toml = String::from("calls = [\n");
    let (mut closer, mut escaped) = (None, false);
    for character in starlark.chars() {
        match (closer, character) {
            _ if escaped => escaped = false,
            (Some('"' | '\''), '\\') => escaped = true,
            (Some(end), _) if end == character => closer = None,
            (None, '"' | '\'') => closer = Some(character),
            (None, '#') => closer = Some('\n'),
            (None, '(') => {
                toml.truncate(toml.trim_end_matches(|c: char| c.is_alphanumeric() || "_ ".contains(c)).len());
                toml.push('{');
                continue;
            }
            (None, ')') => {
                toml.push_str("},");
                continue;
            }
            _ => {}
        }
        toml.push(character);
    }
    toml + "\n]"
}

#[cfg(test)]
mod tests {
    use super::super::testing::decide;
    use super::*;
    use crate::Subject;

    #[test]
    fn reads_literal_rules_and_refuses_programs() {
        let text = "# don't (ever)\r\nprefix_rule(\r\n  pattern = ['git', [\"push\", \"reset\"]], # both\r\n  \
            decision = \"forbidden\",\r\n  justification = \"ask \\\"ops\\\" (first)\",\r\n)\r\n\
            prefix_rule(pattern=[\"rm\"], decision=\"prompt\")\nprefix_rule(pattern=[\"ls\"])\n\
            host_executable(name=\"git\", paths=[\"/usr/bin/git\"])";
        let mut rules = NativeRules::default();
        add(&mut rules, text, "f").unwrap();
        let on = |line| decide(&rules, "Bash", Some(Subject::Line(line)));
        assert_eq!(
            [on("ls && git reset --hard"), on("rm x"), on("git log; ls")],
            [Some(Decision::Deny), Some(Decision::Escalate), None]
        );
        let program = "for name in [\"rm\"]:\n  prefix_rule(pattern=[name], decision=\"forbidden\")";
        assert!(add(&mut rules, program, "f").is_err());
    }
}

//! Codex CLI.

use previewexec_policy::harness::{NativeRules, codex};
use previewexec_policy::shell::quote;
use serde_json::{Value, json};

use super::client::Client;
use super::event::{Access, Action, Answer, Event};
use super::install::Installation;
use super::settings::Dialect;
use super::{Adapter, claude, configured_directory, files};
use crate::{Context, Error, Result};

pub struct Codex;

impl Adapter for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    /// Codex takes `ask` for a failed hook, and runs the call.
    fn can_ask(&self) -> bool {
        false
    }

    fn action(&self, event: &Event) -> Result<Action> {
        Ok(match event.tool_name.as_str() {
            "Bash" => {
                let line = with_apply_patch(event.required("command")?);
                Action::Shell { line, background: false, keeps_directory: false }
            }
            "apply_patch" => Action::Access(patched(event.required("command")?)?),
            "view_image" => Action::Access(vec![Access::Read(event.required("path")?.to_owned())]),
            _ => Action::Other,
        })
    }

    fn reply(&self, answer: Answer, event: &Event) -> Option<Value> {
        match answer {
            // Codex takes `allow` only with a rewrite.
            Answer::Allow(changes) if changes.is_empty() => None,
            Answer::Ask(reason, _) => claude::envelope(Answer::Deny(reason), event),
            answer => claude::envelope(answer, event),
        }
    }

    fn rules(&self, context: &Context) -> Result<NativeRules> {
        let user = configured_directory(context, "CODEX_HOME", ".codex");
        let mut rules = NativeRules::default();
        for directory in ["/etc/codex".into(), user, context.workspace().join(".codex")] {
            for file in files::with_extension(&directory.join("rules"), "rules")? {
                let text = files::read_text(&file)?.unwrap_or_default();
                codex::add(&mut rules, &text, &context.display(&file)).map_err(|bad| {
                    Error::new(bad.to_string()).hint("write each of its rules out in that form")
                })?;
            }
        }
        Ok(rules)
    }

    fn governed_by(&self, tool: &str) -> &'static [&'static str] {
        if tool == "apply_patch" { &["Edit", "Write"] } else { &[] }
    }

    fn install(&self, installation: &mut Installation) -> Result<Vec<String>> {
        let gate = json!({"type": "command", "command": installation.gate(), "timeout": 30});
        let notice = json!({"type": "command", "command": installation.notice()});
        let hooks = [("PreToolUse", &gate), ("SubagentStop", &notice), ("SessionEnd", &notice)];
        installation.edit_settings(".codex/hooks.json", Dialect::Strict, &hooks, |_| Ok(()))?;

        // The pattern ends with `--`, after which nothing can name another workspace, policy or agent.
        let pattern = Value::from(installation.runner());
        let rule = format!(
            "# previewexec builds a sandbox of its own, which cannot be done inside Codex's.\n\
             prefix_rule(pattern = {pattern}, decision = \"allow\")\n"
        );
        installation.own_file(".codex/rules/previewexec.rules", rule)?;
        Ok(vec![
            "start codex in this workspace, and trust the folder and the new hooks when it asks (or in /hooks); \
             until then Codex does not use previewexec"
                .to_owned(),
        ])
    }
}

/// Codex answers a bare `apply_patch <<EOF` itself, but not once it is wrapped. Its binary does the
/// same when it is called by that name.
fn with_apply_patch(line: &str) -> String {
    let client = line.contains("apply_patch").then(Client::above).flatten();
    match client.filter(|client| client.runs("codex")).and_then(|client| client.program()) {
        Some(codex) => format!("apply_patch() (exec -a apply_patch {} \"$@\")\n{line}", quote(&codex)),
        None => line.to_owned(),
    }
}

/// The files that a patch names. Codex trims a header, so an indented one counts.
fn patched(patch: &str) -> Result<Vec<Access>> {
    let mut accesses = Vec::new();
    let mut updated = None;
    for line in patch.lines() {
        let Some((header, path)) = line.trim().strip_prefix("*** ").and_then(|line| line.split_once(": "))
        else {
            continue;
        };
        // Whether spaces before a name belong to it is Codex's to say, so both readings are judged.
        let mut readings = vec![path.to_owned(), path.trim().to_owned()];
        readings.dedup();
        for path in readings {
            match header {
                "Add File" => accesses.push(Access::Write { path, content: None }),
                "Delete File" => accesses.push(Access::Delete(path)),
                "Update File" => accesses.extend(Access::edit(updated.insert(path).clone())),
                "Move to" => {
                    accesses.extend(updated.take().map(Access::Delete));
                    accesses.push(Access::Write { path, content: None });
                }
                _ => {}
            }
        }
    }
    if accesses.is_empty() {
        return Err(Error::new("the patch names no file")
            .hint("start each file with a line such as \"*** Add File: PATH\""));
    }
    Ok(accesses)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_file_that_a_patch_adds_is_judged(
            around in "(\\*\\*\\* |Update File: |Move to: |Delete File: |[+@ \r\n]|.){0,12}",
            indent in "[ \t]{0,2}",
            path in "[^\\s]([^\r\n]{0,8}[^\\s])?",
        ) {
            let accesses = patched(&format!("{around}\n{indent}*** Add File: {path}\r\n{around}")).unwrap();
            let added = Access::Write { path, content: None };
            prop_assert!(accesses.contains(&added));
        }
    }
}

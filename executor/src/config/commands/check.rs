//! `check`: the decision on one act, without doing it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::Destination;
use previewexec_policy::{Decision, Ground, Permissions, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cli::Console;
use crate::config::{real_path, write_effect};
use crate::error::OrCannot;
use crate::fleet::Fleet;
use crate::{Context, Error, Result, exit, report, text};

/// Show the decision on one act and the rule behind it; exits 0, 121 (deny) or 122 (escalate)
#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    question: Question,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What to ask about. Give exactly one.
#[derive(Debug, Default, clap::Args, Deserialize, JsonSchema)]
#[group(required = true, multiple = false)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    /// Reading this path
    #[arg(long, value_name = "PATH")]
    pub read: Option<PathBuf>,
    /// Writing this path
    #[arg(long, value_name = "PATH")]
    pub write: Option<PathBuf>,
    /// Connecting to this host and port, or URL
    #[arg(long, value_name = "HOST:PORT")]
    pub connect: Option<String>,
    /// Connecting to this Unix socket of the host's
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Using this tool of a harness
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// Passing on this environment variable
    #[arg(long, value_name = "NAME")]
    pub env: Option<String>,
    /// Running this shell line, as far as the command rules go
    #[arg(long, value_name = "LINE")]
    pub command: Option<String>,
}

/// The ruling on a question.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Answer {
    pub decision: Decision,
    /// Who could change the decision.
    pub ground: Ground,
    /// The deciding rule.
    pub rule: String,
    pub agent: String,
    /// What was judged. A path is real and absolute.
    pub subject: String,
    /// The policy line that would allow it, if one can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_by: Option<String>,
}

pub fn answer(context: &Context, question: Question) -> Result<Answer> {
    let fleet = Fleet::open(context)?;
    let rule = |subject: Subject<'_>, name: &OsStr| Ok(rule_on(fleet.permissions(), subject, name));
    let absolute = |path: &Path| context.config.places().expand(path, &context.cwd);
    let cannot_follow = |path: &Path| format!("follow {}", text::path(path));
    let real =
        |path: &Path| real_path(&absolute(path)).map(|(real, _)| real).or_cannot(|| cannot_follow(path));

    let Question { read, write, connect, socket, tool, env, command } = question;
    match (read, write, connect, socket, tool, env, command) {
        (Some(path), None, None, None, None, None, None) => {
            real(&path).and_then(|path| rule(Subject::Read(&path), path.as_ref()))
        }
        (None, Some(path), None, None, None, None, None) => {
            let write = write_effect(&context.config.policy, &absolute(&path), None)
                .or_cannot(|| cannot_follow(&path))?;
            rule(Subject::Write(&write), write.path.as_ref())
        }
        (None, None, Some(text), None, None, None, None) => {
            let destination: Destination = text.parse().map_err(|bad| {
                Error::new(format!("cannot check the connection: {bad}"))
                    .hint("give HOST:PORT, such as example.com:443")
            })?;
            rule(Subject::Connect(&destination), destination.to_string().as_ref())
        }
        (None, None, None, Some(path), None, None, None) => {
            real(&path).and_then(|path| rule(Subject::Socket(&path), path.as_ref()))
        }
        (None, None, None, None, Some(name), None, None) => rule(Subject::Tool(&name), name.as_ref()),
        (None, None, None, None, None, Some(name), None) => {
            // Inside a sandbox, the answer must not tell what a withheld value is like.
            let value = context
                .var(&name)
                .filter(|_| context.inside.is_none())
                .map(OsString::from)
                .unwrap_or_default();
            rule(Subject::Env { name: name.as_ref(), value: &value }, name.as_ref())
        }
        (None, None, None, None, None, None, Some(line)) => rule(Subject::Line(&line), line.as_ref()),
        _ => Err(Error::new("check takes exactly one question")
            .hint("give one of read, write, connect, socket, tool, env and command")),
    }
}

fn rule_on(permissions: &Permissions, subject: Subject<'_>, name: &OsStr) -> Answer {
    let ruling = previewexec_policy::check(permissions, subject);
    Answer {
        decision: ruling.decision,
        ground: ruling.ground,
        rule: ruling.rule.to_string(),
        agent: permissions.agent().to_owned(),
        subject: text::unicode(name),
        allowed_by: permissions.remedy(subject),
    }
}

pub fn check(context: &Context, arguments: Check, console: &mut Console) -> Result<u8> {
    let answer = answer(context, arguments.question)?;
    let code = match answer.decision {
        Decision::Allow => exit::SUCCESS,
        Decision::Escalate => exit::ESCALATED,
        Decision::Deny => exit::DENIED,
    };
    if arguments.json {
        console.json(&answer)?;
    } else {
        console.print(format!(
            "{}  {}\n  rule: {}",
            report::name(answer.decision),
            text::line(&answer.subject),
            text::line(&answer.rule)
        ))?;
        if let Some(line) = &answer.allowed_by {
            console.print(format!("  would be allowed by: {}", text::line(line)))?;
        }
    }
    if let Some(file) = context.config.untrusted.as_ref().filter(|_| code != exit::SUCCESS) {
        console.notice(format!(
            "only the restrictions of {} count as it stands, until a person runs `previewexec trust`",
            context.display(file)
        ));
    }
    Ok(code)
}

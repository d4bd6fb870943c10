//! Answers a tool call: the stricter of previewexec's policy and the harness's own rules.

use std::time::Instant;

use previewexec_policy::authority::check_agent_name;
use previewexec_policy::effect::Effect;
use previewexec_policy::harness::{NativeRule, NativeRules, ToolCall};
use previewexec_policy::{Decision, Ground, MAIN_AGENT, Ruling, Subject, check};

use super::access::{self, Foreseen};
use super::agents::Definition;
use super::escalate::ASK;
use super::event::{Access, Action, Answer, Event, Input};
use super::prompted::Note;
use super::shell::{self, Marked};
use super::{Adapter, Pins, subagent};
use crate::fleet::{Fleet, LeaseTerms};
use crate::pipeline::listing::Listing;
use crate::report::{self, Disposition, Report, Route};
use crate::{Caller, Context, Error, Result, state, text};

const NO_WAY_ROUND: &str = "do not try to get round this; if the task needs it, tell the user";

/// One tool call, and all that bears on it.
pub(super) struct Hearing<'a> {
    pub adapter: &'a dyn Adapter,
    pub event: &'a Event,
    pub context: Context,
    pub fleet: Fleet,
    pub pins: Pins,
    pub rules: NativeRules,
    definition: Option<Definition>,
    subagent: Option<String>,
    /// The tool's name, then those of the tools whose rules govern it.
    pub names: Vec<&'a str>,
    started: Instant,
}

pub fn answer(adapter: &dyn Adapter, context: Context, event: &Event) -> Result<Answer> {
    let action = adapter.action(event)?;
    let hearing = Hearing::open(adapter, context, event)?;
    if let Some(refusal) = hearing.refusal_of_tool(&action)? {
        return hearing.refuse(&refusal, &[]);
    }
    let answer = match action {
        Action::Shell { line, background, keeps_directory } => {
            hearing.shell(&line, background, keeps_directory)
        }
        Action::FixedShell(line) => hearing.fixed_shell(&line),
        Action::Access(accesses) => hearing.access(&accesses),
        Action::Other => hearing.access(&[]),
    }?;
    // A call without an id could be taken for a like one to which the person said no.
    match &answer {
        _ if event.tool_use_id.is_some() => {}
        Answer::Allow(changes) => drop(hearing.note(changes).remove()?),
        Answer::Abstain => drop(hearing.note(&Input::new()).remove()?),
        Answer::Ask(..) | Answer::Deny(_) => {}
    }
    Ok(answer)
}

impl<'a> Hearing<'a> {
    fn open(adapter: &'a dyn Adapter, mut context: Context, event: &'a Event) -> Result<Self> {
        let started = Instant::now();
        let mut pins = Pins::new(&context)?;
        let role = event.agent_type.as_deref().filter(|role| !role.is_empty());
        let definition = role.map(|role| adapter.definition(&context, role)).transpose()?.flatten();

        // An agent that the policy does not declare works as its issuer does, unless it is not meant to edit.
        let is_declared = |name: &str| context.config.policy.agents().any(|(agent, _)| agent == name);
        let like_issuer = !role.is_some_and(|role| role != MAIN_AGENT && is_declared(role))
            && definition.as_ref().is_none_or(|definition| definition.tools.edits_files());
        let name = agent_name(role.unwrap_or("subagent"));
        let subagent = event.agent_id.is_some().then(|| subagent::key(&context, event));
        if let Some(key) = &subagent {
            let all =
                |rules: &[&str]| rules.iter().filter(|_| like_issuer).map(|rule| rule.to_string()).collect();
            let (write, domains) = (all(&["/"]), all(&["*:*", "localhost:*"]));
            let terms = LeaseTerms { agent: name, write, domains, ..LeaseTerms::default() };
            context.caller = Caller::Lease { handle: subagent::handle(&context, key, terms)? };
        } else if !like_issuer && matches!(&context.caller, Caller::Agent { name } if name == MAIN_AGENT) {
            (pins.agent, context.caller) = (Some(name.clone()), Caller::Agent { name });
        }

        let names = [&[event.tool_name.as_str()], adapter.governed_by(&event.tool_name)].concat();
        let (fleet, rules) = (Fleet::open(&context)?, adapter.rules(&context)?);
        Ok(Self { adapter, event, context, fleet, pins, rules, definition, subagent, names, started })
    }

    pub(super) fn note(&self, changes: &Input) -> Note {
        Note::on(self.adapter, &self.context, self.event, changes)
    }

    fn native(&self, subject: Option<Subject<'_>>) -> Result<Option<&NativeRule>> {
        let empty = Input::new();
        let call =
            ToolCall { names: &self.names, input: self.event.tool_input.as_object().unwrap_or(&empty) };
        let found = self.rules.judge(call, subject, self.context.config.places());
        found.map_err(|bad| Error::new(bad.to_string()).hint("mend that rule, then try again"))
    }

    /// Each of the tool's names that the policy restricts. A `tools` list need hold only its own.
    pub(super) fn restricted_names(&self) -> impl Iterator<Item = (&str, Ruling)> {
        self.names
            .iter()
            .filter_map(|&name| Some((name, self.fleet.permissions().restriction_on_tool(name)?)))
    }

    /// What the policy says of the tool itself.
    pub(super) fn tool_ruling(&self) -> Ruling {
        let own = check(self.fleet.permissions(), Subject::Tool(self.names[0]));
        self.restricted_names()
            .fold(own, |worst, (_, next)| if next.decision > worst.decision { next } else { worst })
    }

    fn refusal_of_tool(&self, action: &Action) -> Result<Option<String>> {
        let (tool, agent) = (self.names[0], self.fleet.agent());
        // Claude Code gives every agent some tools that no list names, such as the one that hands back.
        let is_listable = !matches!(action, Action::Other) || tool.starts_with("mcp__");
        let ruling = self.tool_ruling();
        Ok(match &self.definition {
            Some(Definition { tools, source })
                if tools.disallows(tool) || is_listable && !tools.permits(tool) =>
            {
                Some(format!("agent \"{agent}\" may not use {tool}, by its definition in {source}"))
            }
            _ if ruling.decision == Decision::Deny => {
                Some(format!("agent \"{agent}\" may not use {tool}: {}", ruling.rule))
            }
            // That server cannot tell who calls, so it would act as the agent above.
            _ if self.subagent.is_some()
                && self.event.mcp_tool().is_some_and(|(server, _)| server.contains("previewexec")) =>
            {
                Some(format!(
                    "a subagent may not use {tool}; run commands, previewexec's too, with the shell tool"
                ))
            }
            _ => self.unregistered_tool()?,
        })
    }

    /// A server that a person has registered may not grow new tools unnoticed.
    fn unregistered_tool(&self) -> Result<Option<String>> {
        let Some((server, tool)) = self.event.mcp_tool() else { return Ok(None) };
        // Harnesses put `_` in place of most punctuation.
        let plain = |name: &str| name.replace(|character: char| !character.is_alphanumeric(), "_");
        let registered = self.fleet.servers()?.into_iter().find(|known| plain(&known.name) == plain(server));
        let lacking = registered.filter(|known| !known.tools.iter().any(|own| plain(own) == plain(tool)));
        Ok(lacking
            .map(|known| format!("{tool} is not among the tools registered for MCP server {}", known.name)))
    }

    fn shell(&self, line: &str, background: bool, keeps_directory: bool) -> Result<Answer> {
        if let Some(id) = line.trim().strip_prefix(ASK).filter(|_| self.adapter.can_ask()) {
            return self.put_to_person(id.trim());
        }
        let mut marked = Marked::unwrapping(line, &self.pins, self.adapter);
        let subject = Subject::Line(&marked.line);
        let (ruling, native) = (check(self.fleet.permissions(), subject), self.native(Some(subject))?);
        let native_decision = native.map_or(Decision::Allow, |rule| rule.decision);
        let source = native.map_or("", |rule| &rule.source);
        if ruling.decision == Decision::Deny || native_decision == Decision::Deny {
            let rule = if native_decision == Decision::Deny { source } else { &ruling.rule };
            return self.refuse(&format!("the command was not run: it is denied by {rule}"), &[]);
        }

        marked.dry_run |= self.event.in_mode("plan");
        marked.live = (marked.live || background) && !marked.dry_run;
        marked.reports_directory =
            keeps_directory && !marked.live && shell::may_change_directory(&marked.line);
        marked.subagent = self.subagent.clone();
        let command = marked.command(&self.context, &self.pins, self.adapter)?;
        let changes = Input::from_iter([("command".to_owned(), command.into())]);
        if self.tool_ruling().decision == Decision::Escalate {
            return self.escalate(&[], changes);
        }
        Ok(match native_decision {
            Decision::Escalate if self.adapter.can_ask() => {
                Answer::Ask(text::line(format!("previewexec: {source} asks about: {}", marked.line)), changes)
            }
            _ => Answer::Allow(changes),
        })
    }

    /// The harness runs this line itself, outside any sandbox.
    fn fixed_shell(&self, line: &str) -> Result<Answer> {
        let rewritten = self.shell(line, false, false)?;
        if let Answer::Deny(_) = rewritten {
            return Ok(rewritten);
        }
        let why =
            "previewexec cannot preview a command that is embedded in a skill; run it with the shell tool";
        Ok(Answer::Deny(text::block(format!("{why}: {line}"))))
    }

    fn access(&self, accesses: &[Access]) -> Result<Answer> {
        let mut judged = Vec::new();
        let mut harness_decides = self.event.in_mode("plan") || accesses.is_empty();
        for access in accesses {
            for mut foreseen in access::foresee(&self.context, self.fleet.permissions(), access)? {
                harness_decides |= self.weigh_native(&mut foreseen)?;
                judged.push((foreseen.effect, foreseen.ruling));
            }
        }
        let of_tool = if accesses.is_empty() { self.native(None)? } else { None };
        if let Some(rule) = of_tool.filter(|rule| rule.decision == Decision::Deny) {
            return self.refuse(&format!("{} is denied by {}", self.names[0], rule.source), &[]);
        }
        match judged
            .iter()
            .map(|(_, ruling)| ruling.decision)
            .fold(self.tool_ruling().decision, Decision::max)
        {
            Decision::Deny => {
                self.refuse(&format!("{} was refused, and did nothing", self.names[0]), &judged)
            }
            Decision::Escalate => self.escalate(&judged, Input::new()),
            Decision::Allow => {
                self.let_through(&judged)?;
                let is_listed = of_tool
                    .is_some_and(|rule| rule.decision == Decision::Allow && !self.event.in_mode("plan"));
                Ok(if harness_decides && !is_listed { Answer::Abstain } else { Answer::Allow(Input::new()) })
            }
        }
    }

    /// Lets the harness's own rules change a ruling. Returns whether it is then the harness's to decide.
    fn weigh_native(&self, foreseen: &mut Foreseen) -> Result<bool> {
        let Foreseen { effect, as_named, ruling } = foreseen;
        let at_target = self.native(Some((&*effect).into()))?;
        let by_name = as_named.as_ref().map(|effect| self.native(Some(effect.into()))).transpose()?.flatten();
        let strictest = [at_target, by_name].into_iter().flatten().max_by_key(|rule| rule.decision);
        if let Some(rule) = strictest.filter(|rule| rule.decision > Decision::Allow) {
            if rule.decision > ruling.decision {
                let ground = if rule.decision == Decision::Deny { Ground::Denied } else { Ground::Protected };
                *ruling = Ruling { decision: rule.decision, ground, rule: rule.source.as_str().into() };
            }
            return Ok(false);
        }

        // An allow rule speaks for the agents that the policy has not narrowed. A bare `Edit` names no place.
        let agent = self.fleet.agent();
        let is_narrowed =
            agent != MAIN_AGENT && self.context.config.policy.agents().any(|(name, _)| name == agent);
        let allowed =
            at_target.filter(|rule| matches!(effect, Effect::Connect(_)) || !rule.names_whole_tool());
        let why = match allowed {
            _ if ruling.decision != Decision::Escalate => return Ok(false),
            Some(rule) if ruling.ground == Ground::OutsideScope && !is_narrowed => rule.source.as_str(),
            _ if effect.path().is_some_and(|path| self.adapter.keeps_own(&self.context, path)) => {
                "the harness keeps its plans and memory there"
            }
            _ => return Ok(false),
        };
        *ruling = Ruling { decision: Decision::Allow, ground: Ground::Allowed, rule: why.into() };
        Ok(true)
    }

    fn refuse(&self, why: &str, judged: &[(Effect, Ruling)]) -> Result<Answer> {
        self.record(state::new_id(), Decision::Deny, judged, None)?;
        Ok(Answer::Deny(format!(
            "previewexec: {}{}\n  {NO_WAY_ROUND}",
            text::line(why),
            self.listing(judged)
        )))
    }

    pub(super) fn let_through(&self, judged: &[(Effect, Ruling)]) -> Result<()> {
        let writes = judged.iter().filter_map(|(effect, _)| match effect {
            Effect::Write(write) => Some(write),
            _ => None,
        });
        self.context.config.remember_temp_entries(self.fleet.agent(), writes);
        if judged.is_empty() { Ok(()) } else { self.record(state::new_id(), Decision::Allow, judged, None) }
    }

    pub(super) fn listing(&self, judged: &[(Effect, Ruling)]) -> String {
        let listed = Listing::of(reported(judged)).render(self.context.config.places());
        format!("\n{listed}").trim_end().to_owned()
    }

    pub(super) fn record(
        &self,
        id: String,
        verdict: Decision,
        judged: &[(Effect, Ruling)],
        request: Option<report::Request>,
    ) -> Result<()> {
        let outcome = match verdict {
            Decision::Allow => Disposition::Applied,
            Decision::Escalate => Disposition::Pending,
            Decision::Deny => Disposition::Denied,
        };
        let command: Vec<_> = [self.names[0]]
            .into_iter()
            .chain(self.event.optional("command").filter(|_| judged.is_empty()))
            .map(Into::into)
            .collect();
        let report = Report {
            id,
            workspace: Some(text::unicode(self.context.workspace())),
            route: Route::Live,
            verdict,
            outcome,
            effects: reported(judged).collect(),
            request,
            ..Report::new(self.fleet.agent(), &command)
        };
        self.fleet.record(&report, 0, self.started.elapsed())
    }
}

fn reported(judged: &[(Effect, Ruling)]) -> impl Iterator<Item = report::Effect> {
    judged.iter().map(|(effect, ruling)| report::Effect::new(effect, ruling))
}

/// A harness's name for an agent, in the characters that a lease's holder may have.
fn agent_name(role: &str) -> String {
    let plain: String = role.chars().take(50).map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
    check_agent_name(role).map_or_else(|_| format!("agent-{plain}"), |()| role.to_owned())
}

//! Answers a tool call: the stricter of previewexec's policy and the harness's own rules.

use std::time::Instant;

use previewexec_policy::authority::{HUMAN, Request, check_agent_name};
use previewexec_policy::effect::Effect;
use previewexec_policy::harness::{NativeRule, NativeRules, ToolCall};
use previewexec_policy::{Decision, Ground, MAIN_AGENT, Ruling, Subject, check};

use super::access::{self, Foreseen};
use super::agents::Definition;
use super::event::{Access, Action, Answer, Event, Input};
use super::shell::{self, Marked};
use super::{Adapter, Pins, subagent};
use crate::fleet::{Escalation, Fleet, LeaseTerms, Status};
use crate::pipeline::listing::Listing;
use crate::report::{self, Disposition, Report, Route};
use crate::{Caller, Context, Error, Result, requests, state, text};

/// With a request's id, the line by which a model has the harness put that request to the person.
const ASK: &str = "previewexec ask ";
const NO_WAY_ROUND: &str = "do not try to get round this; if the task needs it, tell the user";

/// One tool call, and all that bears on it.
struct Hearing<'a> {
    adapter: &'a dyn Adapter,
    event: &'a Event,
    context: Context,
    fleet: Fleet,
    pins: Pins,
    rules: NativeRules,
    definition: Option<Definition>,
    subagent: Option<String>,
    /// The tool's name, then those of the tools whose rules govern it.
    names: Vec<&'a str>,
    started: Instant,
}

pub fn answer(adapter: &dyn Adapter, context: Context, event: &Event) -> Result<Answer> {
    let action = adapter.action(event)?;
    let hearing = Hearing::open(adapter, context, event)?;
    if let Some(refusal) = hearing.refusal_of_tool(&action)? {
        return hearing.refuse(&refusal, &[]);
    }
    match action {
        Action::Shell { line, background, keeps_directory } => {
            hearing.shell(&line, background, keeps_directory)
        }
        Action::FixedShell(line) => hearing.fixed_shell(&line),
        Action::Access(accesses) => hearing.access(&accesses),
        Action::Other => hearing.access(&[]),
    }
}

/// What a model should do about a request that waits.
pub fn next_step(request: &Request, can_ask: bool) -> String {
    let Request { id, approver, .. } = request;
    let then =
        if request.staged { "Its changes then land; do not run it again" } else { "Then repeat the call" };
    match approver.as_str() {
        HUMAN if can_ask => {
            format!(
                "If this is needed, put it to the user by running only this line: {ASK}{id}\n  Wait for a yes. {then}."
            )
        }
        HUMAN => format!(
            "If this is needed, tell the user that request {id} waits for them, and wait for a yes. {then}."
        ),
        _ => format!(
            "If this is needed, report request {id} to agent \"{approver}\", which decides it. {then}."
        ),
    }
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

    fn native(&self, subject: Option<Subject<'_>>) -> Result<Option<&NativeRule>> {
        let empty = Input::new();
        let call =
            ToolCall { names: &self.names, input: self.event.tool_input.as_object().unwrap_or(&empty) };
        let found = self.rules.judge(call, subject, self.context.config.places());
        found.map_err(|bad| Error::new(bad.to_string()).hint("mend that rule, then try again"))
    }

    /// What the policy says of the tool itself.
    fn tool_ruling(&self) -> Ruling {
        let ruling = |name| check(self.fleet.permissions(), Subject::Tool(name));
        self.names[1..].iter().map(|name| ruling(name)).fold(ruling(self.names[0]), |worst, next| {
            if next.decision > worst.decision { next } else { worst }
        })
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
            _ => None,
        })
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
            Decision::Escalate if self.adapter.can_ask() => Answer::Ask(
                text::block(format!("previewexec: {source} asks about: {}", marked.line)),
                changes,
            ),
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

    /// The harness runs the new command only if the person says yes to its prompt.
    fn put_to_person(&self, id: &str) -> Result<Answer> {
        let waiting = self.fleet.case(id)?.filter(|case| case.status == Status::Pending);
        let Some(Request { id, .. }) = waiting.map(|case| case.request) else {
            let why = format!(
                "previewexec: no request {} waits; `previewexec pending` lists those that do",
                text::word(id)
            );
            return Ok(Answer::Deny(why));
        };
        if self.event.in_mode("plan") {
            return Ok(Answer::Deny("previewexec: nothing is applied in plan mode".to_owned()));
        }
        let user =
            self.context.var("USER").map_or("the user".to_owned(), |name| text::line(text::unicode(name)));
        let by = format!("{user}, at {}'s prompt", self.adapter.name());
        let mut words =
            vec!["env", "-u", crate::context::LEASE_VARIABLE, &self.pins.binary, "approve", &id, "--by", &by];
        words.extend(self.pins.places.iter().map(String::as_str));
        let changes =
            [("command", shell::join(&words)), ("description", format!("Approve previewexec request {id}"))];
        let shown = text::clip(requests::show(&self.context, Some(&id))?.text, 6000);
        let question = format!(
            "previewexec: only you can approve this. The diff: previewexec show {id} --diff\n{shown}"
        );
        Ok(Answer::Ask(
            question,
            changes.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect(),
        ))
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

    fn escalate(&self, judged: &[(Effect, Ruling)], changes: Input) -> Result<Answer> {
        let (tool, agent, of_tool) = (self.names[0], self.fleet.agent(), self.tool_ruling());
        let asks_for_tool = of_tool.decision == Decision::Escalate;
        let heading = match asks_for_tool {
            true => format!("previewexec: agent \"{agent}\" needs approval to use {tool}: {}", of_tool.rule),
            false => format!("previewexec: this is outside what agent \"{agent}\" may do without approval"),
        };
        let explanation = heading + &self.listing(judged);
        let has_prompt = self.adapter.can_ask() && !self.event.in_mode("dontAsk");
        let id = state::new_id();
        // Nobody stands between the main agent and the person, so the harness's prompt is its whole request.
        if !has_prompt || agent != MAIN_AGENT || self.fleet.lease().is_some() {
            let escalated = judged.iter().filter(|(_, ruling)| ruling.decision == Decision::Escalate);
            let case = self.fleet.escalate(Escalation {
                id: id.clone(),
                command: vec![tool.to_owned()],
                effects: escalated.map(|(effect, _)| effect).collect(),
                tools: asks_for_tool.then(|| tool.to_owned()).into_iter().collect(),
                stage: None,
            })?;
            let request = case.request;
            if case.status == Status::Approved {
                return self.let_through(judged).map(|()| Answer::Allow(changes));
            } else if !has_prompt || request.approver != HUMAN {
                let waits = report::Request { id: request.id.clone(), approver: request.approver.clone() };
                self.record(id, Decision::Escalate, judged, Some(waits))?;
                return Ok(Answer::Deny(format!(
                    "{explanation}\n  Nothing was done. {}",
                    next_step(&request, false)
                )));
            }
            self.fleet.withdraw(&request.id, "it was put to the person at the harness's own prompt")?;
        }
        self.record(id, Decision::Escalate, judged, None)?;
        Ok(Answer::Ask(format!("{explanation}\n  Nothing is done unless the user approves."), changes))
    }

    fn refuse(&self, why: &str, judged: &[(Effect, Ruling)]) -> Result<Answer> {
        self.record(state::new_id(), Decision::Deny, judged, None)?;
        Ok(Answer::Deny(format!(
            "previewexec: {}{}\n  {NO_WAY_ROUND}",
            text::line(why),
            self.listing(judged)
        )))
    }

    fn let_through(&self, judged: &[(Effect, Ruling)]) -> Result<()> {
        let writes = judged.iter().filter_map(|(effect, _)| match effect {
            Effect::Write(write) => Some(write),
            _ => None,
        });
        self.context.config.remember_temp_entries(self.fleet.agent(), writes);
        if judged.is_empty() { Ok(()) } else { self.record(state::new_id(), Decision::Allow, judged, None) }
    }

    fn listing(&self, judged: &[(Effect, Ruling)]) -> String {
        let listed = Listing::of(reported(judged)).render(self.context.config.places());
        format!("\n{listed}").trim_end().to_owned()
    }

    fn record(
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

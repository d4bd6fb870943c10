//! Random sequences of operations, after each of which the promises of authority must hold.

use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::effect::{Destination, Effect, Write};
use crate::{Permissions, Places, Policy, Subject, check};

const POLICY: &str = r#"
[agents.main]
domains = ["a.test", "b.test"]
read = ["~/.aws"]
[agents.lead]
parent = "main"
write = ["src/**"]
domains = ["a.test"]
[agents.wide]
parent = "lead"
mode = "autonomous"
write = ["/opt/**"]
domains = ["c.test"]
read = ["~/.kube"]
[agents.reader]
parent = "lead"
[protect]
write = ["src/a/locked"]
[fleet]
untrusted_input = ["reader"]
promote_notes = ["lead", "wide"]
max_fan_out = 3
max_tokens = 1000
[fleet.preapprove.lead]
write = ["src/b/**", "docs/**"]
"#;
const AGENTS: &[&str] = &["main", "lead", "wide", "reader", "x", "y"];
const GLOBS: &[&str] = &["**", "src/**", "src/a/**", "src/b", "src/*/f", "docs/**", "/opt/**"];
const DOMAINS: &[&str] = &["a.test", "b.test", "c.test"];
const PATHS: &[&str] = &[
    "/h/w/f",
    "/h/w/src/a/f",
    "/h/w/src/a/locked",
    "/h/w/src/b/f",
    "/h/w/docs/f",
    "/h/w/previewexec.toml",
    "/h/.aws/credentials",
    "/h/.kube/config",
    "/opt/f",
];

#[derive(Clone, Debug)]
enum Step {
    /// By a person, an agent or a harness.
    Issue(u8, Index, Box<Terms>),
    Grant(&'static str, &'static str, Verb),
    Ungrant(Index),
    Revoke(Index),
    Charge(Index, u64),
    Wait(u64),
    Ask(Index, Index),
}

fn terms() -> impl Strategy<Value = Terms> {
    let some = |values: &'static [&str]| prop::collection::vec(select(values).prop_map(String::from), 0..2);
    let cap = || prop::option::weighted(0.2, 0..5_u32);
    let flag = || prop::bool::weighted(0.15);
    let numbers =
        (prop::option::of(1..20_000_u64), prop::option::weighted(0.2, 1..2000_u64), cap(), cap(), cap());
    (select(AGENTS), some(GLOBS), some(DOMAINS), numbers, flag(), flag()).prop_map(
        |(agent, write, domains, numbers, promotes_notes, untrusted_input)| {
            let (ttl, tokens, max_depth, max_fan_out, claimed_depth) = numbers;
            let (agent, ttl) = (agent.to_owned(), ttl.map(Duration::from_secs));
            let scope = Scope { write, domains, ..Scope::default() };
            Terms {
                agent,
                scope,
                ttl,
                tokens,
                max_depth,
                max_fan_out,
                promotes_notes,
                untrusted_input,
                claimed_depth,
            }
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let index = any::<Index>;
    prop_oneof![
        12 => (0..6_u8, index(), terms()).prop_map(|(kind, by, terms)| Step::Issue(kind, by, terms.into())),
        5 => (select(AGENTS), select(AGENTS), select(&Verb::ALL[..])).prop_map(|(a, b, verb)| Step::Grant(a, b, verb)),
        1 => index().prop_map(Step::Ungrant),
        1 => index().prop_map(Step::Revoke),
        1 => (index(), 0..700_u64).prop_map(|(lease, tokens)| Step::Charge(lease, tokens)),
        1 => (0..3000_u64).prop_map(Step::Wait),
        5 => (index(), index()).prop_map(|(asker, effect)| Step::Ask(asker, effect)),
    ]
}

struct World {
    policy: Policy,
    graph: Graph,
    leases: Vec<Held>,
    effects: Vec<Effect>,
    now: Timestamp,
}

impl World {
    fn new() -> Self {
        let places = Places {
            home: "/h".into(),
            workspace: "/h/w".into(),
            config_dir: "/h/.config/previewexec".into(),
            state_dir: "/h/.local/state/previewexec".into(),
            ..Places::default()
        };
        let policy = Policy::from_text(POLICY, places).unwrap();
        let connect = |host: &&str| Effect::Connect(format!("{host}:443").parse::<Destination>().unwrap());
        let writes = PATHS.iter().map(|path| Effect::Write(Write::file(path, None)));
        let effects = writes.chain(DOMAINS.iter().map(connect)).collect();
        Self { graph: Graph::of(&policy), policy, leases: Vec::new(), effects, now: Timestamp::UNIX_EPOCH }
    }

    fn holder(&self, held: &Held) -> Actor {
        let parent = |held: &&Held| {
            self.leases.iter().find(|other| Some(&other.lease.id) == held.lease.parent.as_ref())
        };
        Actor::holding(Chain(std::iter::successors(Some(held), parent).cloned().collect())).unwrap()
    }

    fn holders(&self) -> Vec<Actor> {
        self.leases.iter().map(|held| self.holder(held)).collect()
    }

    fn actors(&self) -> Vec<Actor> {
        self.holders().into_iter().chain(AGENTS.iter().copied().map(Actor::named)).collect()
    }

    fn is_live(&self, actor: &Actor) -> bool {
        actor.chain.ended(self.now).is_none()
    }

    fn allowed(&self, permissions: &Permissions) -> Vec<bool> {
        let reads = PATHS.iter().map(|path| Subject::Read(path.as_ref()));
        let subjects = self.effects.iter().map(Subject::from).chain(reads);
        subjects.map(|subject| check(permissions, subject).decision == crate::Decision::Allow).collect()
    }

    fn take(&mut self, step: Step) {
        let holders = self.holders();
        match step {
            Step::Issue(kind, by, terms) => {
                let actors = self.actors();
                let issuer = match kind {
                    0 => Issuer::Person("operator"),
                    1 => Issuer::Harness(by.get(&actors)),
                    _ => Issuer::Agent(by.get(if holders.is_empty() { &actors } else { &holders })),
                };
                let live = holders.iter().filter(|actor| self.is_live(actor));
                let live: Vec<Lease> = live.map(|actor| actor.chain.own().unwrap().clone()).collect();
                let id = self.leases.len().to_string();
                if let Ok(lease) = terms.stamp(id, issuer, &self.policy, &self.graph, &live, self.now) {
                    assert!(kind < 2 || lease.parent.is_some(), "an agent issued a root lease");
                    let siblings = live.iter().filter(|other| other.parent == lease.parent).count();
                    self.leases.push(Held { lease, revoked: false, tokens: 0 });
                    let child = self.holder(self.leases.last().unwrap());
                    self.assert_bounded(&child, siblings);
                }
            }
            Step::Grant(from, to, verb) => {
                let (from, to, created_by) = (from.into(), to.into(), "operator".into());
                self.graph.add(Grant { from, to, verb, created_by, created_at: Some(self.now) });
            }
            Step::Ungrant(index) if self.graph.grants().next().is_some() => {
                let grant = index.get(&self.graph.grants().cloned().collect::<Vec<_>>()).clone();
                self.graph.remove(&grant.from, &grant.to, grant.verb);
            }
            Step::Revoke(index) if !holders.is_empty() => index.get_mut(&mut self.leases).revoked = true,
            Step::Charge(index, tokens) if !holders.is_empty() => {
                let charged =
                    self.leases.iter_mut().filter(|held| index.get(&holders).chain.contains(&held.lease.id));
                charged.for_each(|held| held.tokens += tokens);
            }
            Step::Wait(seconds) => self.now += Duration::from_secs(seconds),
            Step::Ask(asker, effect) => {
                self.assert_decided_fairly(asker.get(&self.actors()), effect.get(&self.effects))
            }
            _ => {}
        }
        for child in self.holders().iter().filter(|child| self.is_live(child)) {
            assert!(
                child.issuer().is_none_or(|parent| self.is_live(&parent)),
                "{child:?} outlives its parent"
            );
        }
        assert!(self.graph.grants().all(|grant| grant.from != "reader" || grant.verb != Verb::Dispatch));
    }

    fn assert_bounded(&self, child: &Actor, siblings: usize) {
        let Some(parent) = child.issuer() else { return };
        let [own, theirs] = [child, &parent]
            .map(|actor| self.allowed(&actor.permissions(&self.policy, &self.graph).unwrap()));
        assert!(
            own.iter().zip(&theirs).all(|(own, theirs)| own <= theirs),
            "{child:?} may do more than its parent"
        );
        assert!(child.may_promote_notes(&self.policy) <= parent.may_promote_notes(&self.policy));
        assert!(child.reads_untrusted_input(&self.graph) >= parent.reads_untrusted_input(&self.graph));
        let (Some(own), Some(theirs)) = (child.chain.own(), parent.chain.own()) else { return };
        assert!(own.depth == theirs.depth + 1 && own.depth <= theirs.caps.depth);
        assert!(own.caps.depth <= theirs.caps.depth && own.caps.fan_out <= theirs.caps.fan_out);
        assert!(siblings < theirs.caps.fan_out as usize);
        assert!(
            own.caps.tokens.unwrap() <= theirs.caps.tokens.unwrap() && own.expires_at <= theirs.expires_at
        );
    }

    /// Every actor tries to approve. Whoever can is no creature of the asker's, and grants only what it has.
    fn assert_decided_fairly(&self, asker: &Actor, effect: &Effect) {
        let Self { policy, graph, now, .. } = self;
        let own = asker.permissions(policy, graph).unwrap();
        let need = Need::of(&[effect], &[]);
        let asked = asker.ask("r".into(), &need, Evidence::default(), false, policy, graph, *now);
        let Ok(Routing { request, automatic }) = asked else { return };
        assert!(
            automatic.is_none_or(|decision| decision.by.name() != asker.agent && !decision.by.is_person())
        );
        let answer = Answer { choice: Choice::Approve, exclusions: Vec::new() };
        let mut deciders = Vec::new();
        for actor in self.actors() {
            let Ok(decision) = Decider::Agent(&actor).decide(&request, asker, &answer, policy, graph, *now)
            else {
                continue;
            };
            assert_ne!(actor.agent, asker.agent, "it approved its own work");
            let issued_by_asker = |lease: &Lease| lease.issuer == Principal::Agent(asker.agent.clone());
            assert!(!actor.chain.leases().any(issued_by_asker), "{actor:?} approved for its issuer");
            let [before, theirs] =
                [&own, &actor.permissions(policy, graph).unwrap()].map(|each| self.allowed(each));
            let after = self.allowed(&decision.widen(own.clone(), *now).unwrap());
            assert!(
                (0..after.len()).all(|n| after[n] <= (before[n] || theirs[n])),
                "{actor:?} gave what it lacks"
            );
            assert_eq!(self.allowed(&decision.widen(own.clone(), *now + GRANT_LIFETIME).unwrap()), before);
            deciders.push(actor.agent);
        }
        assert_eq!(deciders.contains(&request.approver), request.approver != HUMAN, "{request:?}");
        assert_eq!(deciders.is_empty(), request.approver == HUMAN);
    }
}

proptest! {
    #[test]
    fn no_child_outgrows_its_parent_and_nobody_approves_their_own_work(
        steps in prop::collection::vec(step(), 1..60),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));
    }
}

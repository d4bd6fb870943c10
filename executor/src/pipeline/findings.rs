//! All that a run did, judged. Effects are made on demand, since there can be a million.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::{Effect, WriteKind};
use previewexec_policy::{Decision, Ground, Permissions, Ruling, check, check_staged, is_inherited};
use previewexec_preview::Attempt;
use previewexec_preview::stage::{Changes, ScanOptions, Stage};

use crate::error::OrCannot;
use crate::fleet::RECEIPT_EFFECTS;
use crate::{Result, report};

/// Past this many effects, a request lets a directory stand for what lies beneath it.
const REQUEST_EFFECTS: usize = 10_000;

#[derive(Debug)]
pub(super) struct Findings {
    pub permissions: Permissions,
    /// Commands of the line that a rule names.
    pub tripped: Vec<(Effect, Ruling)>,
    pub changes: Option<Changes>,
    pub attempts: Vec<Attempt>,
}

pub(super) struct Judged<'a> {
    pub effect: Cow<'a, Effect>,
    pub ruling: Ruling,
    pub refused: bool,
    is_staged: bool,
    is_implied: bool,
}

impl Judged<'_> {
    fn is_listed(&self) -> bool {
        !self.is_implied || self.ruling.decision != Decision::Allow
    }

    fn to_report(&self) -> report::Effect {
        report::Effect { refused: self.refused, ..report::Effect::new(&self.effect, &self.ruling) }
    }
}

/// What one pass over the effects yields.
pub(super) struct Tally {
    pub verdict: Decision,
    /// What a request has to ask for.
    pub escalated: Vec<Effect>,
    /// Applying the stage would give all of that.
    pub stage_suffices: bool,
    pub staged_writes: usize,
    /// For the receipt: the first effects that were not allowed, used an inherited rule, changed a
    /// file or used the network.
    pub notable: Vec<report::Effect>,
    pub omitted: usize,
}

impl Findings {
    pub fn new(permissions: Permissions) -> Self {
        Self { permissions, tripped: Vec::new(), changes: None, attempts: Vec::new() }
    }

    pub fn scan(&mut self, stage: &Stage, processes_were_killed: bool) -> Result<()> {
        let judges_content = &|path: &_| self.permissions.policy().judges_content(path);
        let changes = Changes::scan(stage, ScanOptions { judges_content, processes_were_killed });
        self.changes = Some(changes.or_cannot(|| "read the stage")?);
        Ok(())
    }

    pub fn judged(&self) -> impl Iterator<Item = Judged<'_>> {
        let judge =
            |effect, ruling, refused| Judged { effect, ruling, refused, is_staged: false, is_implied: false };
        let tripped = self
            .tripped
            .iter()
            .map(move |(effect, ruling)| judge(Cow::Borrowed(effect), ruling.clone(), false));
        let writes = self.changes.iter().flat_map(Changes::writes);
        let staged = writes.filter(|staged| !self.permissions.drops(&staged.write)).map(move |staged| {
            let is_staged = |path: &Path| self.changes.as_ref().is_some_and(|changes| changes.leaves(path));
            let ruling = check_staged(&self.permissions, &staged.write, &is_staged);
            let effect = Cow::Owned(Effect::Write(staged.write));
            Judged { is_staged: true, is_implied: staged.implied, ..judge(effect, ruling, false) }
        });
        let is_dropped = |attempt: &Attempt| matches!(&attempt.effect, Effect::Write(write) if self.permissions.drops(write));
        let attempts = self.attempts.iter().filter(move |attempt| !is_dropped(attempt)).map(
            move |Attempt { effect, refused }| {
                judge(Cow::Borrowed(effect), check(&self.permissions, effect), *refused)
            },
        );
        tripped.chain(staged).chain(attempts)
    }

    pub fn effects(&self) -> impl Iterator<Item = report::Effect> {
        self.judged().filter(Judged::is_listed).map(|judged| judged.to_report())
    }

    pub fn tally(&self) -> Tally {
        let (mut verdict, mut stage_suffices, mut staged_writes) = (Decision::Allow, true, 0);
        let mut escalated = Vec::new();
        let (mut flagged, mut inherited, mut allowed) = (Vec::new(), Vec::new(), Vec::new());
        let mut notable_count = 0;
        let mut whole_tree = WholeTree::default();
        for judged in self.judged() {
            let is_allowed = judged.ruling.decision == Decision::Allow;
            let list = match *judged.effect {
                _ if !is_allowed => &mut flagged,
                Effect::Read { .. } if is_inherited(&judged.ruling.rule) => &mut inherited,
                Effect::Read { .. } | Effect::Exec { .. } => continue,
                _ => &mut allowed,
            };
            staged_writes += usize::from(judged.is_staged);
            if judged.is_listed() {
                notable_count += 1;
                list.extend((list.len() < RECEIPT_EFFECTS).then(|| judged.to_report()));
            }
            let own_verdict = judged.ruling.verdict(&*judged.effect);
            verdict = verdict.max(own_verdict);
            if own_verdict == Decision::Escalate {
                stage_suffices &= judged.is_staged;
                if !whole_tree.holds(&judged) || escalated.len() < REQUEST_EFFECTS {
                    escalated.push(judged.effect.into_owned());
                }
            }
        }
        let notable: Vec<_> =
            flagged.into_iter().chain(inherited).chain(allowed).take(RECEIPT_EFFECTS).collect();
        let omitted = notable_count - notable.len();
        Tally { verdict, escalated, stage_suffices, staged_writes, notable, omitted }
    }
}

/// The latest path that was made or removed outside the scope. Whoever may do that may do the same beneath it.
#[derive(Default)]
struct WholeTree(Option<PathBuf>);

impl WholeTree {
    fn holds(&mut self, judged: &Judged) -> bool {
        let Effect::Write(write) = &*judged.effect else { return false };
        if judged.ruling.ground != Ground::OutsideScope
            || !matches!(write.kind, WriteKind::Create | WriteKind::Delete)
        {
            return false;
        }
        let is_beneath = self.0.as_ref().is_some_and(|top| write.path.starts_with(top));
        if !is_beneath {
            self.0 = Some(write.path.clone());
        }
        is_beneath
    }
}

//! What the command was seen to do, outside the stage.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use previewexec_policy::effect::Effect;

use crate::{Attempt, Control, Distortion, Ending, Limit, QuickSet, locked};

const MOST_DISTORTIONS: usize = 100;

/// Clones share the record.
#[derive(Clone)]
pub(super) struct Record {
    entries: Arc<Mutex<Entries>>,
    hasher: RandomState,
    most_effects: u64,
    control: Control,
}

struct Entries {
    attempts: Vec<Attempt>,
    /// Keyed hashes, so that a million paths are not kept twice.
    seen: QuickSet<u64>,
    /// What the gate is being asked about.
    undecided: Vec<Effect>,
    distortions: Vec<Distortion>,
    staged: usize,
    last_new: Instant,
}

impl Record {
    pub(super) fn new(most_effects: u64, control: Control) -> Self {
        let entries = Entries {
            attempts: Vec::new(),
            seen: QuickSet::default(),
            undecided: Vec::new(),
            distortions: Vec::new(),
            staged: 0,
            last_new: Instant::now(),
        };
        Self { entries: Arc::new(Mutex::new(entries)), hasher: RandomState::new(), most_effects, control }
    }

    /// Adds an effect, unless one with the same `key` and result is there.
    pub(super) fn add(&self, key: impl Hash, refused: bool, effect: impl FnOnce() -> Effect) {
        let mut entries = locked(&self.entries);
        if entries.seen.insert(self.hasher.hash_one((key, refused))) {
            entries.attempts.push(Attempt { effect: effect(), refused });
            self.grew(&mut entries);
        }
    }

    /// Adds an effect once `allows` has answered. The question may end the run before it returns, and
    /// then the effect counts as refused.
    pub(super) fn add_asking(&self, key: impl Hash, effect: Effect, allows: impl FnOnce() -> bool) -> bool {
        locked(&self.entries).undecided.push(effect.clone());
        let is_allowed = allows();
        self.add(key, !is_allowed, || effect.clone());
        let undecided = &mut locked(&self.entries).undecided;
        if let Some(index) = undecided.iter().position(|asked| *asked == effect) {
            undecided.swap_remove(index);
        }
        is_allowed
    }

    /// Counts a path that is changed in the stage.
    pub(super) fn count_staged(&self, key: impl Hash) {
        let mut entries = locked(&self.entries);
        if entries.seen.insert(self.hasher.hash_one(key)) {
            entries.staged += 1;
            self.grew(&mut entries);
        }
    }

    fn grew(&self, entries: &mut Entries) {
        entries.last_new = Instant::now();
        if (entries.attempts.len() + entries.staged) as u64 > self.most_effects {
            self.control.cut_short(Ending::PassedLimit(Limit::Effects));
        }
    }

    pub(super) fn distort(&self, cause: &str, detail: impl Into<String>) {
        let distortion = Distortion::new(cause, detail);
        let distortions = &mut locked(&self.entries).distortions;
        if distortions.len() < MOST_DISTORTIONS && !distortions.contains(&distortion) {
            distortions.push(distortion);
        }
    }

    pub(super) fn last_new(&self) -> Instant {
        locked(&self.entries).last_new
    }

    pub(super) fn take(&self) -> (Vec<Attempt>, Vec<Distortion>) {
        let mut entries = locked(&self.entries);
        entries.seen = QuickSet::default();
        for effect in std::mem::take(&mut entries.undecided) {
            if !entries.attempts.iter().any(|attempt| attempt.effect == effect) {
                entries.attempts.push(Attempt { effect, refused: true });
            }
        }
        (std::mem::take(&mut entries.attempts), std::mem::take(&mut entries.distortions))
    }
}

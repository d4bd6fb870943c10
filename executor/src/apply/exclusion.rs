//! The entries that an approval leaves out.

use std::path::Path;

use previewexec_preview::stage::{Changes, EntryId};

#[derive(Default)]
pub struct Exclusions {
    /// Both are empty if nothing is excluded.
    excluded: Vec<bool>,
    holds_excluded: Vec<bool>,
}

impl Exclusions {
    pub fn new(changes: &Changes, matches: &dyn Fn(&Path) -> bool) -> Self {
        let mut excluded = vec![false; changes.ids().len()];
        for (id, path) in changes.walk(changes.roots()) {
            excluded[id as usize] = matches(&path);
        }
        // Half of a rename would lose the file, so its two ends go together. Each can exclude more.
        let mut has_spread = true;
        while std::mem::take(&mut has_spread) {
            for id in changes.ids() {
                let entry = &changes[id];
                let is_excluded =
                    [Some(id), entry.parent, entry.origin].iter().flatten().any(|id| excluded[*id as usize]);
                for end in [Some(id), entry.origin].into_iter().flatten().filter(|_| is_excluded) {
                    has_spread |= !std::mem::replace(&mut excluded[end as usize], true);
                }
            }
        }
        let mut holds_excluded = vec![false; excluded.len()];
        for id in changes.ids().rev() {
            if let Some(parent) = changes[id].parent {
                holds_excluded[parent as usize] |= excluded[id as usize] || holds_excluded[id as usize];
            }
        }
        Self { excluded, holds_excluded }
    }

    pub fn has(&self, id: EntryId) -> bool {
        self.excluded.get(id as usize) == Some(&true)
    }

    pub fn has_any_beneath(&self, id: EntryId) -> bool {
        self.holds_excluded.get(id as usize) == Some(&true)
    }
}

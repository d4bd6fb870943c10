//! The entries that an approval leaves out.

use std::path::Path;

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::{Changes, EntryId};

#[derive(Default)]
pub struct Exclusions {
    /// Both are empty if nothing is excluded.
    excluded: Vec<bool>,
    holds_excluded: Vec<bool>,
}

/// For each entry, whether one beneath it counts.
fn holders(changes: &Changes, counts: impl Fn(EntryId) -> bool) -> Vec<bool> {
    let mut holds = vec![false; changes.ids().len()];
    for id in changes.ids().rev() {
        if let Some(parent) = changes[id].parent {
            holds[parent as usize] |= counts(id) || holds[id as usize];
        }
    }
    holds
}

impl Exclusions {
    pub fn new(
        changes: &Changes,
        matches: &dyn Fn(&Path) -> bool,
        is_dropped: &dyn Fn(&Path) -> bool,
    ) -> Self {
        let mut excluded = vec![false; changes.ids().len()];
        // A file that is dropped from a new tree holds nothing else back.
        let mut omitted = Vec::new();
        for (id, path) in changes.walk(changes.roots()).filter(|(_, path)| matches(path)) {
            let is_in_new_tree = changes[id].parent.is_some_and(|parent| !changes[parent].is_merged());
            if is_in_new_tree && changes[id].after == Some(FileType::File) && is_dropped(&path) {
                omitted.push(id);
            } else {
                excluded[id as usize] = true;
            }
        }
        // Half of a rename would lose the file, so its two ends go together. Each can exclude more.
        let mut has_spread = true;
        while std::mem::take(&mut has_spread) {
            let keeps_old = holders(changes, |id| excluded[id as usize] && changes[id].before.is_some());
            for id in changes.ids() {
                let entry = &changes[id];
                // A directory that stays for the sake of an old entry leaves no room for its replacement.
                let is_blocked = keeps_old[id as usize] && entry.after.is_some() && !entry.is_merged();
                let is_excluded = is_blocked
                    || [Some(id), entry.parent, entry.origin]
                        .iter()
                        .flatten()
                        .any(|id| excluded[*id as usize]);
                for end in [Some(id), entry.origin].into_iter().flatten().filter(|_| is_excluded) {
                    has_spread |= !std::mem::replace(&mut excluded[end as usize], true);
                }
            }
        }
        omitted.into_iter().for_each(|id| excluded[id as usize] = true);
        Self { holds_excluded: holders(changes, |id| excluded[id as usize]), excluded }
    }

    pub fn has(&self, id: EntryId) -> bool {
        self.excluded.get(id as usize) == Some(&true)
    }

    pub fn has_any_beneath(&self, id: EntryId) -> bool {
        self.holds_excluded.get(id as usize) == Some(&true)
    }
}

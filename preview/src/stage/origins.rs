//! Replays the run's renames, to tell where each entry came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Rename, RenameKind, Stage};

/// Where each path's entry lay at first. `None` if that entry has left, so that anything there is new.
#[derive(Default)]
struct Replay(BTreeMap<PathBuf, Option<PathBuf>>);

fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter().chain(path.iter().skip(from.iter().count())).collect()
}

impl Replay {
    fn origin(&self, path: &Path) -> Option<PathBuf> {
        match path.ancestors().find_map(|above| self.0.get_key_value(above)) {
            Some((above, origin)) => Some(rebase(path, above, origin.as_ref()?)),
            None => Some(path.to_owned()),
        }
    }

    /// Empties `from`, and returns what it held as that would lie at `to`.
    fn lift(&mut self, from: &Path, to: &Path) -> Vec<(PathBuf, Option<PathBuf>)> {
        self.0.insert(from.to_owned(), self.origin(from));
        let known = self.0.range(from.to_owned()..).map(|(path, _)| path);
        let beneath: Vec<_> = known.take_while(|path| path.starts_with(from)).cloned().collect();
        let lifted =
            beneath.iter().map(|path| (rebase(path, from, to), self.0.remove(path).flatten())).collect();
        self.0.insert(from.to_owned(), None);
        lifted
    }

    fn play(&mut self, Rename { from, to, kind }: &Rename) {
        if matches!(kind, RenameKind::Attempted | RenameKind::Linked) {
            self.0.insert(to.clone(), self.origin(from));
        } else if from != to {
            let (moved, displaced) = (self.lift(from, to), self.lift(to, from));
            self.0.extend(moved);
            self.0.extend(displaced.into_iter().filter(|_| *kind == RenameKind::Exchanged));
        }
    }
}

/// For each path that may have been renamed into place, where it lay when the run began.
pub(super) fn origins(stage: &Stage) -> BTreeMap<PathBuf, PathBuf> {
    let is_unlinked = |path| stage.touches.get(path).is_some_and(|touch| touch.unlinked);
    let mut replay = Replay::default();
    for rename in &stage.renames {
        if rename.kind != RenameKind::Linked || is_unlinked(&rename.from) {
            replay.play(rename);
        }
    }
    replay.0.into_iter().filter_map(|(path, origin)| Some((path, origin?))).collect()
}

#[cfg(test)]
mod tests {
    use super::RenameKind::{Attempted, Exchanged, Moved};
    use super::*;

    fn replayed(calls: &[(&str, RenameKind, &str)]) -> String {
        let renames = calls.iter().map(|&(from, kind, to)| Rename { from: from.into(), to: to.into(), kind });
        let found = origins(&Stage { renames: renames.collect(), ..Stage::default() });
        let pairs = found.iter().map(|(now, first)| format!("{}>{}", first.display(), now.display()));
        pairs.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn origins_follow_chains_and_moved_parents() {
        let calls = [("a", Moved, "b"), ("f", Attempted, "b/g"), ("b", Moved, "c"), ("c/x", Moved, "y")];
        assert_eq!(replayed(&calls), "a>c f>c/g a/x>y");
    }

    #[test]
    fn an_exchange_moves_both_sides() {
        assert_eq!(replayed(&[("f", Moved, "b/g"), ("a", Exchanged, "b")]), "b>a f>a/g a>b");
    }

    #[test]
    fn what_has_left_or_was_replaced_is_no_origin() {
        assert_eq!(replayed(&[("a", Moved, "b"), ("a", Moved, "c")]), "a>b");
        assert_eq!(replayed(&[("f", Moved, "b/g"), ("a", Moved, "b")]), "a>b");
    }
}

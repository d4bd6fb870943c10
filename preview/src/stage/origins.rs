//! Replays the run's renames, to tell where each entry came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Rename, RenameKind, Stage};

/// For each path that may have been renamed into place, where it lay when the run began.
#[derive(Default)]
pub(super) struct Origins {
    pub first: BTreeMap<PathBuf, PathBuf>,
    /// The same for a renamed entry that another was then renamed over, which is how `sed -i` edits it.
    pub overwritten: Vec<(PathBuf, PathBuf)>,
}

#[derive(Default)]
struct Past {
    /// `None` if the path's entry has left, so that anything there is new.
    origin: Option<PathBuf>,
    overwritten: Option<PathBuf>,
}

struct Replay<'a> {
    stage: &'a Stage,
    known: BTreeMap<PathBuf, Past>,
}

fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter().chain(path.iter().skip(from.iter().count())).collect()
}

impl Replay<'_> {
    fn past(&self, path: &Path) -> Past {
        let origin = match path.ancestors().find_map(|above| self.known.get_key_value(above)) {
            Some((above, past)) => past.origin.as_ref().map(|origin| rebase(path, above, origin)),
            None => Some(path.to_owned()),
        };
        Past { origin, overwritten: self.known.get(path).and_then(|past| past.overwritten.clone()) }
    }

    /// Empties `from`, and returns what it held as that would lie at `to`.
    fn lift(&mut self, from: &Path, to: &Path) -> Vec<(PathBuf, Past)> {
        self.known.insert(from.to_owned(), self.past(from));
        let known = self.known.range(from.to_owned()..).map(|(path, _)| path);
        let beneath: Vec<_> = known.take_while(|path| path.starts_with(from)).cloned().collect();
        let lifted = beneath
            .iter()
            .filter_map(|path| Some((rebase(path, from, to), self.known.remove(path)?)))
            .collect();
        self.known.insert(from.to_owned(), Past::default());
        lifted
    }

    fn play(&mut self, Rename { from, to, kind }: &Rename) {
        let may_be_hosts =
            |origin: &PathBuf| self.stage.touches.get(origin).is_none_or(|touch| touch.existed);
        let replaced = self.known.get(to).filter(|_| *kind != RenameKind::Exchanged);
        let overwritten = replaced
            .and_then(|past| past.overwritten.clone().or_else(|| past.origin.clone().filter(may_be_hosts)));
        if matches!(kind, RenameKind::Attempted | RenameKind::Linked) {
            self.known.insert(to.clone(), self.past(from));
        } else if from != to {
            let (moved, displaced) = (self.lift(from, to), self.lift(to, from));
            self.known.extend(moved);
            self.known.extend(displaced.into_iter().filter(|_| *kind == RenameKind::Exchanged));
        }
        if let Some(past) = self.known.get_mut(to).filter(|_| overwritten.is_some()) {
            past.overwritten = overwritten;
        }
    }
}

pub(super) fn origins(stage: &Stage) -> Origins {
    let is_unlinked = |path| stage.touches.get(path).is_some_and(|touch| touch.unlinked);
    let mut replay = Replay { stage, known: BTreeMap::new() };
    for rename in &stage.renames {
        if rename.kind != RenameKind::Linked || is_unlinked(&rename.from) {
            replay.play(rename);
        }
    }
    let mut origins = Origins::default();
    for (path, past) in replay.known {
        origins.overwritten.extend(past.overwritten.map(|origin| (path.clone(), origin)));
        origins.first.extend(past.origin.map(|origin| (path, origin)));
    }
    origins
}

#[cfg(test)]
mod tests {
    use super::RenameKind::{Attempted, Exchanged, Moved};
    use super::*;

    fn replayed(calls: &[(&str, RenameKind, &str)]) -> String {
        let renames = calls.iter().map(|&(from, kind, to)| Rename { from: from.into(), to: to.into(), kind });
        let found = origins(&Stage { renames: renames.collect(), ..Stage::default() });
        let pairs = found.first.iter().map(|(now, first)| format!("{}>{}", first.display(), now.display()));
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

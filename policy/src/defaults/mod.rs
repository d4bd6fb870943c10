//! What holds with no policy file at all.

pub(crate) mod caches;
pub(crate) mod credentials;
pub(crate) mod protected;
pub(crate) mod system;
pub(crate) mod variables;

use std::path::{Path, PathBuf};

use crate::pattern::PathPattern;
use crate::places::{Places, Site, is_within, join};

/// Whether `word` is one of the words of `list`.
pub(crate) fn lists(list: &str, word: impl AsRef<[u8]>) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.as_bytes() == word.as_ref())
}

/// Paths that lie in one directory, which a variable may move.
pub(crate) struct Group {
    /// Empty if there is none.
    pub(crate) variable: &'static str,
    /// Where the directory is otherwise, from the home directory. `None` if it is nowhere.
    pub(crate) usual: Option<&'static str>,
    /// Patterns, set apart by white space. `.` is the directory itself.
    pub(crate) entries: &'static str,
}

impl Group {
    pub(crate) const fn new(variable: &'static str, usual: &'static str, entries: &'static str) -> Self {
        Self { variable, usual: Some(usual), entries }
    }

    /// The file or directory that a variable names, if it is set.
    pub(crate) const fn named_by(variable: &'static str) -> Self {
        Self { variable, usual: None, entries: "." }
    }
}

/// Each group's paths, both in the usual place and where its variable says.
pub(crate) fn expand(groups: &[Group], places: &Places, site: &dyn Site) -> Vec<PathPattern> {
    let mut patterns = Vec::new();
    for group in groups {
        let usual = group.usual.map(|usual| join(&places.home, usual));
        let moved = moved_to(group.variable, site).filter(|moved| Some(moved) != usual.as_ref());
        for root in usual.iter().chain(&moved) {
            let entries = group.entries.split_ascii_whitespace();
            patterns.extend(entries.filter_map(|entry| PathPattern::parse_beneath(root.clone(), entry).ok()));
        }
    }
    // A variable that is set to `/` or `~` must not make everything a cache, or a credential.
    patterns.retain(|pattern| {
        let holds = |root: &Path| pattern.is_literal() && is_within(root, pattern.base());
        !holds(&places.home)
            && !places.temp_dirs.iter().any(|dir| holds(dir))
            && pattern.base() != "/dev/null"
    });
    patterns
}

fn moved_to(variable: &str, site: &dyn Site) -> Option<PathBuf> {
    let value = Path::new(site.var(Some(variable).filter(|name| !name.is_empty())?)?);
    value.is_absolute().then(|| join(Path::new("/"), value))
}

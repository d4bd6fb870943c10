//! Path globs, matched one component at a time. A pattern that names a directory names all beneath it.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobMatcher};

use super::Wildcard;
use crate::places::{Places, as_path, beneath, is_within, names};
use crate::{BadValue, lossless};

const SPECIAL: &str = "*?[]{}";

/// Positions in a pattern's parts, one to a bit.
type Positions = u64;
const MOST_PARTS: usize = 62;

#[derive(Clone, Debug)]
pub(crate) struct PathPattern {
    /// The leading components that have no glob in them.
    base: PathBuf,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    /// `**`.
    AnyDepth,
    Stars(Wildcard),
    /// A component with `?`, `[]` or `{}`. It is compiled when a path first gets this far.
    Glob(Box<(Glob, OnceLock<GlobMatcher>)>),
}

impl PathPattern {
    pub(crate) fn literal(base: PathBuf) -> Self {
        Self { base, parts: Vec::new() }
    }

    pub(crate) fn parse(text: &str, places: &Places) -> Result<Self, BadValue> {
        let bad = |why: &str| BadValue::new(text, why);
        let trimmed = text.trim();
        let (first, after_first) = trimmed.split_once('/').unwrap_or((trimmed, ""));
        let (root, rest) = match first {
            "" if trimmed.is_empty() => return Err(bad("is empty; write \".\" for the whole workspace")),
            "" => (Path::new("/"), after_first),
            "~" | "$HOME" | "${HOME}" => (&*places.home, after_first),
            _ if first.starts_with(['~', '$']) => {
                return Err(bad("starts with a name that is not expanded; use ~/ or an absolute path"));
            }
            _ if first.starts_with('!') => return Err(bad("is negated, which rules cannot be; use [deny]")),
            _ => (&*places.workspace, trimmed),
        };
        Self::parse_beneath(root.to_owned(), rest).map_err(|why| bad(&why))
    }

    pub(crate) fn parse_beneath(root: PathBuf, text: &str) -> Result<Self, String> {
        let mut pattern = Self::literal(root);
        for name in text.split('/').filter(|name| !["", "."].contains(name)) {
            match (name, pattern.parts.is_empty()) {
                ("..", true) => drop(pattern.base.pop()),
                ("..", false) => return Err("has .. after a glob, where it can match nothing".into()),
                (_, true) if !name.contains(['*', '?', '[', '{', '\\', '\0']) => pattern.base.push(name),
                _ => pattern.push(Part::parse(name)?),
            }
        }
        while matches!(pattern.parts.last(), Some(Part::AnyDepth)) {
            pattern.parts.pop();
        }
        if pattern.parts.len() > MOST_PARTS {
            return Err(format!("has more than {MOST_PARTS} components after its first glob"));
        }
        Ok(pattern)
    }

    fn push(&mut self, part: Part) {
        match (part.literal(), self.parts.last(), &part) {
            (Some(name), None, _) if name != b".." && !name.contains(&b'/') => self.base.push(as_path(name)),
            (_, Some(Part::AnyDepth), Part::AnyDepth) => {}
            _ => self.parts.push(part),
        }
    }

    /// The pattern that names this absolute path, whatever bytes it holds.
    pub(crate) fn escape(path: &Path) -> String {
        let mut text = Wildcard::escape(&lossless::encode(path), SPECIAL);
        if text.ends_with(char::is_whitespace) {
            text.push('/');
        }
        text
    }

    /// Spells a pattern that [`parse`](Self::parse) accepts without `~` or the workspace.
    pub(crate) fn absolute(text: &str, places: &Places) -> Result<String, BadValue> {
        let pattern = Self::parse(text, places)?;
        let given = text.trim().split('/').filter(|name| !["", "."].contains(name));
        let is_glob = |name: &&str| Part::parse(name).is_ok_and(|part| part.literal().is_none());
        let globs: Vec<&str> = given.skip_while(|name| *name == "${HOME}" || !is_glob(name)).collect();
        let base = Self::escape(&pattern.base);
        Ok(if globs.is_empty() {
            base
        } else {
            format!("{}/{}", base.trim_end_matches('/'), globs.join("/"))
        })
    }

    pub(crate) fn base(&self) -> &Path {
        &self.base
    }

    pub(crate) fn is_literal(&self) -> bool {
        self.parts.is_empty()
    }

    pub(crate) fn rebased(&self, base: PathBuf) -> Self {
        Self { base, parts: self.parts.clone() }
    }

    pub(crate) fn matches(&self, path: &Path) -> bool {
        beneath(path, &self.base).is_some_and(|rest| self.is_literal() || self.walk(rest) & self.end() != 0)
    }

    /// Whether something beneath this directory could match.
    pub(crate) fn may_match_beneath(&self, directory: &Path) -> bool {
        is_within(&self.base, directory)
            || beneath(directory, &self.base).is_some_and(|rest| self.walk(rest) != 0)
    }

    /// How far this directory's own name has come in the pattern. The same names match beneath two
    /// directories of equal progress. Having only entered a leading `**` counts as none.
    pub(crate) fn progress(&self, directory: &Path) -> Positions {
        if is_within(&self.base, directory) {
            return Positions::MAX;
        }
        let anywhere = if matches!(self.parts.first(), Some(Part::AnyDepth)) { self.enter(1) } else { 0 };
        beneath(directory, &self.base).map_or(0, |rest| self.walk(rest) & !anywhere)
    }

    /// Whether all that `other` matches is matched here. May say no wrongly, never yes.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        let Some(rest) = beneath(&other.base, &self.base) else { return false };
        let step = |positions, theirs: &Part| self.step(positions, |ours| ours.contains(theirs));
        other.parts.iter().fold(self.walk(rest), step) & self.end() != 0
    }

    fn end(&self) -> Positions {
        1 << self.parts.len()
    }

    fn walk(&self, rest: &[u8]) -> Positions {
        names(rest).fold(self.enter(1), |positions, name| self.step(positions, |part| part.matches(name)))
    }

    /// Takes one component. The end, once reached, is kept.
    fn step(&self, positions: Positions, accepts: impl Fn(&Part) -> bool) -> Positions {
        let mut next = positions & self.end();
        for (index, part) in self.parts.iter().enumerate().filter(|(index, _)| positions >> index & 1 == 1) {
            match part {
                Part::AnyDepth => next |= 1 << index,
                _ if accepts(part) => next |= 2 << index,
                _ => {}
            }
        }
        self.enter(next)
    }

    /// Adds the position after each `**`, which may stand for no component.
    fn enter(&self, positions: Positions) -> Positions {
        let any_depth = self.parts.iter().enumerate().filter(|(_, part)| matches!(part, Part::AnyDepth));
        any_depth.fold(positions, |all, (index, _)| all | (all & 1 << index) << 1)
    }
}

impl Part {
    fn parse(name: &str) -> Result<Self, String> {
        if name == "**" {
            return Ok(Self::AnyDepth);
        }
        let (mut needs_glob, mut characters) = (false, name.chars());
        while let Some(character) = characters.next() {
            needs_glob |= "?[{".contains(character);
            if character == '\\'
                && !characters.next().is_some_and(|next| next == '\\' || SPECIAL.contains(next))
            {
                return Err("has a backslash that escapes nothing; separate directories with /".into());
            }
        }
        if !needs_glob {
            let bytes = lossless::decode(name).ok_or("has a NUL in it")?;
            return Ok(Self::Stars(Wildcard::new(&bytes.into_vec())));
        }
        if name.len() > 1024 || name.matches('{').count() > 16 {
            return Err("has a component too intricate to match; split it into several rules".into());
        }
        match GlobBuilder::new(name).backslash_escape(true).empty_alternates(true).build() {
            Ok(glob) => Ok(Self::Glob(Box::new((glob, OnceLock::new())))),
            Err(error) => Err(format!("is not a glob: {}; [] and {{}} cannot hold a /", error.kind())),
        }
    }

    fn literal(&self) -> Option<&[u8]> {
        match self {
            Self::Stars(stars) => stars.literal(),
            _ => None,
        }
    }

    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Stars(stars) => stars.matches(name),
            // People write a directory called `[id]` as it is, so a glob also matches its own text.
            Self::Glob(glob) => {
                let (glob, matcher) = &**glob;
                glob.glob().as_bytes() == name
                    || matcher.get_or_init(|| glob.compile_matcher()).is_match(as_path(name))
            }
        }
    }

    fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::AnyDepth) => false,
            (Self::Stars(ours), Self::Stars(theirs)) => ours.contains(theirs),
            (Self::Stars(ours), Self::Glob(_)) => ours.contains(&Wildcard::new(b"*")),
            (Self::Glob(ours), Self::Glob(theirs)) => ours.0 == theirs.0,
            _ => other.literal().is_some_and(|name| self.matches(name)),
        }
    }
}

//! Effects as lines for a reader. A long list is folded, and what is not allowed comes first.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::path::Path;

use previewexec_policy::{Places, lossless};

use crate::report::{self, Decision, Effect, Kind};
use crate::text;

/// How many lines one rule's effects get in a message.
const LINES: usize = 10;
/// How many rules get lines of their own.
const GROUPS: usize = 12;
const WIDEST_NAME: usize = 300;

/// Takes any number of effects, and keeps a bounded number.
pub(crate) struct Listing {
    lines: usize,
    groups: Vec<Group>,
    /// Effects that are not allowed, under rules beyond [`GROUPS`].
    ungrouped: usize,
    /// How many effects change a file, and how many of those are escalated and denied.
    pub changes: usize,
    pub escalated_changes: usize,
    pub denied_changes: usize,
}

/// All that is allowed, or all that one rule does not allow.
struct Group {
    decision: Decision,
    rule: Option<String>,
    total: usize,
    first: Vec<Effect>,
    /// The topmost effects, each with the number beneath it.
    folded: Vec<(Effect, usize)>,
}

impl Listing {
    /// As short as a message must be. Routine effects are left out.
    pub fn of(effects: impl IntoIterator<Item = Effect>) -> Self {
        Self::with_lines(LINES, effects)
    }

    pub fn with_lines(lines: usize, effects: impl IntoIterator<Item = Effect>) -> Self {
        let mut listing = Self {
            lines,
            groups: Vec::new(),
            ungrouped: 0,
            changes: 0,
            escalated_changes: 0,
            denied_changes: 0,
        };
        effects.into_iter().filter(|effect| !effect.is_routine()).for_each(|effect| listing.add(effect));
        listing.groups.sort_by_key(|group| Reverse(group.decision));
        listing
    }

    fn add(&mut self, effect: Effect) {
        let decision = effect.decision;
        if effect.kind.is_change() {
            self.changes += 1;
            self.escalated_changes += usize::from(decision == Decision::Escalate);
            self.denied_changes += usize::from(decision == Decision::Deny);
        }
        let rule = (decision != Decision::Allow).then_some(&effect.rule);
        let found =
            self.groups.iter().position(|group| group.decision == decision && group.rule.as_ref() == rule);
        let index = match found {
            Some(index) => index,
            None if rule.is_some() && self.groups.len() >= GROUPS.max(self.lines) => {
                return self.ungrouped += 1;
            }
            None => {
                let rule = rule.cloned();
                self.groups.push(Group { decision, rule, total: 0, first: Vec::new(), folded: Vec::new() });
                self.groups.len() - 1
            }
        };
        self.groups[index].add(effect, self.lines);
    }

    /// Each line is indented and ends in a newline.
    pub fn render(&self, places: &Places) -> String {
        let mut out = String::new();
        if self.ungrouped > 0 {
            let _ = writeln!(out, "  ! {} under other rules", text::count(self.ungrouped, "effect"));
        }
        self.groups.iter().for_each(|group| group.render(places, &mut out));
        out
    }
}

impl Group {
    fn add(&mut self, effect: Effect, lines: usize) {
        self.total += 1;
        if self.first.len() < lines {
            self.first.push(effect.clone());
        }
        let has_room = self.folded.len() < lines;
        match self.folded.last_mut() {
            Some((top, beneath)) if lies_beneath(&effect, top) => *beneath += 1,
            _ if has_room => self.folded.push((effect, 0)),
            _ => {}
        }
    }

    fn render(&self, places: &Places, out: &mut String) {
        let mark = if self.rule.is_some() { '!' } else { ' ' };
        let rows: Vec<(&Effect, usize)> = if self.total == self.first.len() {
            self.first.iter().map(|effect| (effect, 0)).collect()
        } else {
            self.folded.iter().map(|(effect, beneath)| (effect, *beneath)).collect()
        };
        let mut unlisted = self.total;
        for (effect, beneath) in rows {
            unlisted -= 1 + beneath;
            let fold = if beneath > 0 { format!("   and {beneath} beneath it") } else { String::new() };
            let _ = writeln!(out, "  {mark} {}{fold}", describe(effect, places));
        }
        if unlisted > 0 {
            let _ = writeln!(out, "  {mark} and {unlisted} more");
        }
        if let Some(rule) = &self.rule {
            let _ = writeln!(out, "      rule: {}", text::clip(text::line(rule), WIDEST_NAME));
        }
    }
}

fn lies_beneath(effect: &Effect, top: &Effect) -> bool {
    matches!((&effect.path, &top.path), (Some(path), Some(top)) if path != top && Path::new(path).starts_with(top))
}

/// One effect on one line, such as `modify  ~/x   through a -> b`.
pub(crate) fn describe(effect: &Effect, places: &Places) -> String {
    format!(
        "{:<7} {}{}",
        report::name(effect.kind),
        object(effect, places),
        if effect.refused { "   (refused)" } else { "" }
    )
}

/// What an effect is done to.
pub(super) fn object(effect: &Effect, places: &Places) -> String {
    let bytes = |name: &str| lossless::decode(name).unwrap_or_else(|| name.into());
    let near = |name: &str| elide(text::short_path(bytes(name).as_ref(), &places.workspace, &places.home));
    let as_is = |name: &str| elide(text::word(bytes(name)));
    let mut line = effect.from.as_deref().map(|from| format!("{} -> ", near(from))).unwrap_or_default();
    line += &match (&effect.host, effect.port, &effect.path) {
        _ if effect.kind == Kind::Exec && !effect.argv.is_empty() => command(&effect.argv),
        (Some(host), Some(port), _) if host.contains(':') => format!("[{}]:{port}", text::line(host)),
        (Some(host), Some(port), _) => format!("{}:{port}", text::line(host)),
        (Some(host), None, _) => text::line(host),
        (None, _, path) => path.as_deref().map(near).unwrap_or_default(),
    };
    line.extend(effect.target.as_deref().map(|target| format!(" -> {}", as_is(target))));
    for (index, hop) in effect.via.iter().take(LINES).enumerate() {
        let joint = if index == 0 { "   through" } else { "," };
        let _ = write!(line, "{joint} {} -> {}", near(&hop.link), as_is(&hop.target));
    }
    line
}

/// A command as a report spells it, for a line that must stay short.
pub(crate) fn command(argv: &[String]) -> String {
    elide(whole_command(argv))
}

pub(crate) fn whole_command(argv: &[String]) -> String {
    let argv: Vec<_> =
        argv.iter().map(|word| lossless::decode(word).unwrap_or_else(|| word.into())).collect();
    text::command(&argv)
}

/// Keeps both ends of a name that would fill the screen.
fn elide(name: String) -> String {
    let length = name.chars().count();
    if length <= WIDEST_NAME {
        return name;
    }
    let end: String = name.chars().skip(length - WIDEST_NAME / 2).collect();
    text::clip(name, WIDEST_NAME / 2) + &end
}

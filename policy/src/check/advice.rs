//! The policy line that would allow something.

use super::{Ground, Subject, check};
use crate::rules::quoted;
use crate::{List, Permissions, Rule};

impl Permissions {
    /// The narrowest rule under `[agents.NAME]` that would allow this. `None` if it is allowed
    /// already, or if no such rule can, as under `[protect]` and `[deny]`.
    pub fn narrowest_rule<'a>(&self, subject: impl Into<Subject<'a>>) -> Option<Rule> {
        let subject = subject.into();
        match (check(self, subject).ground, subject) {
            (Ground::Allowed, _) => return None,
            // A rule for the file would allow every other key in it too.
            (Ground::Protected, Subject::Write(write)) if self.policy().judges_content(&write.path) => {
                return None;
            }
            _ => {}
        }
        let store = if let Subject::Read(path) = subject { self.store_rule(path) } else { None };
        let mut candidates = store.into_iter().chain(subject.map_items(|item| item.rule()));
        candidates.find(|rule| {
            ![List::Commands, List::Tools].contains(&rule.list)
                && self.declaring(rule).is_some_and(|widened| check(&widened, subject).is_allowed())
        })
    }

    /// The same as words for a message: `read = ["~/.aws"] under [agents.main]`.
    pub fn remedy<'a>(&self, subject: impl Into<Subject<'a>>) -> Option<String> {
        let rule = self.narrowest_rule(subject)?.shortened(self.policy().places());
        let is_bare = self.agent().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let agent = if is_bare { self.agent().to_owned() } else { quoted(self.agent()) };
        Some(format!("{rule} under [agents.{agent}]"))
    }
}

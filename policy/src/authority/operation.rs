//! Merging, deploying and spending: the commands and tools that always need a person.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{List, Places, Policy, Rule, RuleSet, Subject};

/// What always needs a person, whoever asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Merge,
    Deploy,
    /// Approved for one use at a time.
    Spend,
}

/// Whether this command or tool spends. Each use of one takes an approval of its own.
pub fn is_spending(subject: Subject<'_>, policy: &Policy) -> bool {
    triggers(Operation::Spend, policy).matches(subject)
}

/// The commands and tools that are this operation.
pub(super) fn triggers(operation: Operation, policy: &Policy) -> RuleSet {
    let commands = policy.fleet().commands().map(|(named, text)| (named, Rule::new(List::Commands, text)));
    let tools = policy.fleet().tools().map(|(named, text)| (named, Rule::new(List::Tools, text)));
    let rules: Vec<Rule> =
        commands.chain(tools).filter(|(named, _)| *named == operation).map(|(_, rule)| rule).collect();
    RuleSet::new(&rules, policy.places()).expect("the policy checked these patterns when it protected them")
}

pub(super) fn sets_off(rule: &Rule, triggers: &RuleSet, places: &Places) -> bool {
    let is_contained = || RuleSet::new([rule], places).is_ok_and(|own| triggers.contains(&own));
    match rule.list {
        List::Commands => triggers.matches(Subject::Line(&rule.pattern)) || is_contained(),
        List::Tools => triggers.matches(Subject::Tool(&rule.pattern)),
        _ => false,
    }
}

//! The dated record that every call leaves.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use previewexec_policy::authority::Actor;
use previewexec_policy::is_inherited;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fleet, compound};
use crate::ledger::{Record, View};
use crate::report::{Decision, Effect, Kind};
use crate::{Report, Result, text};

/// How many effects a receipt lists.
pub(crate) const RECEIPT_EFFECTS: usize = 100;
/// The most words of a command that are kept, and the most characters of each.
const MOST_WORDS: usize = 200;
const LONGEST_WORD: usize = 4096;
const PAGE: u32 = 200;

/// The dated record of one call.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// When the call ended.
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// How long it took.
    pub milliseconds: u64,
    /// The id of its lease.
    pub lease: Option<String>,
    /// The person who made the call, if one did.
    pub person: Option<String>,
    /// Its report, with only the first hundred effects that were not allowed, used an inherited rule,
    /// changed something or left the machine.
    #[serde(flatten)]
    pub report: Report,
    /// How many such effects are left out.
    pub omitted: usize,
}

impl Record for Receipt {
    const KIND: &'static str = "receipt";

    fn key(&self) -> String {
        self.report.id.clone()
    }

    fn topic(&self) -> String {
        compound(&[self.report.workspace.as_deref().unwrap_or_default(), &self.report.agent])
    }
}

/// A command, cut to a size that the ledger can keep for ever.
pub(super) fn abridged(command: &[String]) -> Vec<String> {
    let words = command.iter().take(MOST_WORDS).map(|word| text::clip(word.clone(), LONGEST_WORD));
    words.chain((command.len() > MOST_WORDS).then(|| "...".to_owned())).collect()
}

impl Fleet {
    /// Leaves a call's receipt. A later receipt with the same id (a late apply, an undo) supersedes it.
    /// `omitted` counts the effects that the report leaves out already.
    pub fn record(&self, report: &Report, omitted: usize, took: Duration) -> Result<()> {
        let with = |allowed| {
            report.effects.iter().filter(move |effect| (effect.decision == Decision::Allow) == allowed)
        };
        let is_routine =
            |effect: &Effect| matches!(effect.kind, Kind::Read | Kind::Exec) && !is_inherited(&effect.rule);
        let notable = || with(false).chain(with(true).filter(|effect| !is_routine(effect)));
        let keep = |effect: &Effect| Effect { argv: abridged(&effect.argv), ..effect.clone() };
        let kept = Report {
            id: report.id.clone(),
            agent: report.agent.clone(),
            command: abridged(&report.command),
            workspace: report.workspace.clone(),
            effects: notable().take(RECEIPT_EFFECTS).map(keep).collect(),
            request: report.request.clone(),
            withheld: report.withheld.clone(),
            ended: abridged(&report.ended),
            distortions: report.distortions.clone(),
            conflicts: abridged(&report.conflicts),
            error: report.error.clone(),
            ..*report
        };
        // A decider's receipt for another agent's run stays under the lease that made the run.
        let lease = match report
            .request
            .as_ref()
            .filter(|_| self.lease().is_none() || report.agent != self.agent())
        {
            Some(request) => self.ledger.read(|view| view.lease_of_request(&request.id))?,
            None => self.actor.lease_id().map(str::to_owned),
        };
        self.ledger.spool(&Receipt {
            at: Timestamp::now(),
            milliseconds: took.as_millis().try_into().unwrap_or(u64::MAX),
            lease,
            person: self.person().map(str::to_owned),
            omitted: omitted + notable().count() - kept.effects.len(),
            report: kept,
        })
    }

    /// Brings a run's receipt up to date, if it has one yet.
    pub(crate) fn amend_receipt(&self, run: &str, amend: impl FnOnce(&mut Report)) -> Result<()> {
        let Some(mut receipt) = self.receipt(run)? else { return Ok(()) };
        amend(&mut receipt.report);
        self.record(&receipt.report, receipt.omitted, Duration::from_millis(receipt.milliseconds))
    }

    /// The newest receipts that the caller may see, newest first.
    pub fn receipts(&self, limit: usize, all_workspaces: bool) -> Result<Vec<Receipt>> {
        self.ledger.fold()?;
        let topics = self.ledger.read(|view| self.receipt_topics(view, all_workspaces))?;
        let mut before = i64::MAX;
        let (mut found, mut ids, mut is_visible) = (Vec::new(), HashSet::new(), HashMap::new());
        while found.len() < limit {
            let entries = self.ledger.read(|view| view.newest::<Receipt>(&topics, before, PAGE))?;
            let Some(oldest) = entries.last() else { break };
            before = oldest.seq;
            for receipt in entries.into_iter().map(|entry| entry.record) {
                let caller = (receipt.report.agent.clone(), receipt.lease.clone());
                if !is_visible.contains_key(&caller) {
                    is_visible
                        .insert(caller.clone(), self.ledger.read(|view| self.sees_receipt(view, &receipt))?);
                }
                if ids.insert(receipt.key()) && is_visible[&caller] {
                    found.push(receipt);
                }
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Narrows the search to the agents whose receipts the caller could see.
    fn receipt_topics(&self, view: &View, all_workspaces: bool) -> Result<Vec<String>> {
        let start = compound(&[&text::unicode(self.context.workspace()), ""]);
        let mut topics =
            view.topics::<Receipt>(if all_workspaces && self.sees_all() { "" } else { &start })?;
        if !self.sees_all() {
            let (graph, holders) = (self.graph(view)?, view.holders(&self.workspace, true)?);
            topics.retain(|topic| {
                let named = Actor::named(&topic[start.len()..]);
                let namesakes = holders.iter().filter(|holder| holder.agent == named.agent);
                namesakes.chain([&named]).any(|other| self.actor.oversees(other, &graph))
            });
        }
        Ok(topics)
    }

    /// The latest receipt of a run that the caller may see, by its id or the start of it.
    pub fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        self.ledger.fold()?;
        self.ledger.read(|view| match view.find::<Receipt>(id)? {
            Some(receipt) if self.sees_receipt(view, &receipt)? => Ok(Some(receipt)),
            _ => Ok(None),
        })
    }

    fn sees_receipt(&self, view: &View, receipt: &Receipt) -> Result<bool> {
        Ok(self.sees_all()
            || (receipt.report.workspace == Some(text::unicode(self.context.workspace()))
                && self.actor.oversees(
                    &view.actor(&receipt.report.agent, receipt.lease.as_deref())?,
                    &self.graph(view)?,
                )))
    }
}

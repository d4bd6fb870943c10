//! The decisions of a workspace, in a form to keep in its repository.

use std::collections::BTreeMap;

use previewexec_policy::authority::{Decision, Scope};
use serde_json::json;

use super::Fleet;
use super::cases::Voiding;
use crate::error::OrCannot;
use crate::ledger::Select;
use crate::{Result, text};

impl Fleet {
    /// One line of JSON for each decision and each void, oldest first, so that a later export only adds
    /// lines. Paths are relative to the workspace or `~`. Each line's `hash` anchors the chain.
    pub fn export(&self) -> Result<Vec<u8>> {
        let places = self.policy().places();
        let lines = self.ledger.read(|view| {
            let (graph, mut lines, mut seen) = (self.graph(view)?, BTreeMap::new(), std::collections::HashSet::new());
            for entry in view.entries::<Decision>(Select::default())? {
                let made = entry.record;
                let asker = || view.actor(&made.agent, made.lease.as_deref());
                if made.workspace != self.workspace || !self.sees(&made.workspace, &asker()?, &graph) {
                    continue;
                }
                let exclusions = Scope::writing(&made.exclusions).shortened(places).write;
                let line = json!({
                    "at": made.at, "kind": "decision", "request": made.request, "agent": made.agent,
                    "lease": made.lease, "question": made.question, "option": made.option, "by": made.by,
                    "automatic": made.automatic, "scope": made.scope.shortened(places), "exclusions": exclusions,
                    "expires_at": made.expires_at, "digest": made.digest, "hash": entry.hash,
                });
                lines.insert(entry.seq, line);
                seen.insert(made.request);
            }
            for entry in view.entries::<Voiding>(Select::default())? {
                let Voiding { request, by, at, reason, .. } = entry.record;
                if seen.contains(&request) {
                    let line = json!({
                        "at": at, "kind": "void", "request": request, "by": by, "reason": reason, "hash": entry.hash,
                    });
                    lines.insert(entry.seq, line);
                }
            }
            Ok(lines)
        })?;
        let mut file = Vec::new();
        lines
            .values()
            .try_for_each(|line| text::write_json(&mut file, line))
            .or_cannot(|| "export the ledger")?;
        Ok(file)
    }
}

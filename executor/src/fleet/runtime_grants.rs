//! What approvals let a caller do for a while, beyond its own permissions.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use previewexec_policy::Permissions;
use previewexec_policy::authority::{Decision, GRANT_LIFETIME, Refusal};
use previewexec_preview::locked;
use serde::{Deserialize, Serialize};

use super::cases::Voiding;
use super::{Fleet, compound};
use crate::Result;
use crate::error::OrCannot;
use crate::ledger::{Record, Select, View, Writer};
use crate::state::Area;

/// An approval of spending has been used.
#[derive(Serialize, Deserialize)]
struct Redemption {
    request: String,
}

impl Record for Redemption {
    const KIND: &'static str = "redemption";

    fn key(&self) -> String {
        self.request.clone()
    }
}

impl Record for Decision {
    const KIND: &'static str = "decision";

    fn key(&self) -> String {
        self.request.clone()
    }

    /// Those that grant something are listed under whom they grant it to.
    fn topic(&self) -> String {
        self.expires_at
            .map(|_| holder(&self.workspace, &self.agent, self.lease.as_deref()))
            .unwrap_or_default()
    }
}

fn holder(workspace: &str, agent: &str, lease: Option<&str>) -> String {
    compound(&[workspace, agent, lease.unwrap_or_default()])
}

impl Fleet {
    /// A file whose modification time is when this holder's last grant runs out. It only spares the
    /// other calls a look at the database: it grants nothing.
    fn marker(&self, holder: &str) -> PathBuf {
        self.context
            .state
            .area(Area::Ledger)
            .join(format!("granted-{:.16}", blake3::hash(holder.as_bytes()).to_hex()))
    }

    pub(super) fn may_have_grants(&self) -> bool {
        let until = self
            .marker(&holder(&self.workspace, self.agent(), None))
            .metadata()
            .and_then(|marker| marker.modified());
        self.lease().is_some() || until.is_ok_and(|until| SystemTime::now() < until)
    }

    pub(super) fn append_decision(&self, writer: &Writer, decision: &Decision) -> Result<()> {
        if let (Some(until), None) = (decision.expires_at, &decision.lease) {
            // Some file systems round times down by up to two seconds.
            let until = SystemTime::UNIX_EPOCH + until.as_duration().unsigned_abs() + Duration::from_secs(2);
            let marked =
                File::create(self.marker(&decision.topic())).and_then(|file| file.set_modified(until));
            marked.or_cannot(|| "record the grant")?;
        }
        writer.append(decision)
    }

    /// The caller's approvals that have neither run out nor been voided, oldest first.
    pub(super) fn grants_in_force(&self, view: &View) -> Result<Vec<Decision>> {
        let now = Timestamp::now();
        let topic = holder(&self.workspace, self.agent(), self.actor.lease_id());
        let since = self.lease().is_none().then(|| now - GRANT_LIFETIME);
        let mut grants = Vec::new();
        for entry in view.entries::<Decision>(Select { since, ..Select::topic(&topic) })? {
            let is_voided = || {
                view.entry::<Voiding>(&entry.record.request)
                    .map(|last| last.is_some_and(|voiding| voiding.seq > entry.seq))
            };
            if entry.record.is_in_force(now) && !is_voided()? {
                grants.push(entry.record);
            }
        }
        Ok(grants)
    }

    pub(super) fn permissions_with(&self, grants: &[Decision]) -> Result<Permissions> {
        let now = Timestamp::now();
        let widened = grants.iter().try_fold(self.own.clone(), |so_far, grant| grant.widen(so_far, now));
        Ok(widened.map_err(Refusal::from)?)
    }

    /// Uses up an approval of spending. False if it has been used already.
    pub(super) fn redeem(&self, writer: &Writer, request: &str) -> Result<bool> {
        let is_unused = writer.get::<Redemption>(request)?.is_none();
        if is_unused {
            writer.append(&Redemption { request: request.to_owned() })?;
            locked(&self.redeemed).push(request.to_owned());
        }
        Ok(is_unused)
    }

    pub(super) fn has_redeemed(&self, request: &str) -> bool {
        locked(&self.redeemed).iter().any(|id| id == request)
    }
}

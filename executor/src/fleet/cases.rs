//! Where requests stand: looking them up, waiting on them and withdrawing them.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use previewexec_policy::authority::{Decision, Operation, Principal, Request};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Fleet;
use super::requests::Opened;
use crate::ledger::{Record, View};
use crate::{Error, Result, text};

const POLL: Duration = Duration::from_millis(50);

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It waits.
    Pending,
    /// It was approved.
    Approved,
    /// It was refused.
    Denied,
    /// Its decision was taken back.
    Voided,
    /// Its lease ended, its stage is gone, or a harness's prompt took it over and has reported no yes.
    Withdrawn,
}

impl Status {
    /// As JSON spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Voided => "voided",
            Self::Withdrawn => "withdrawn",
        }
    }
}

/// A request, with what has become of it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Case {
    /// What was asked.
    #[serde(flatten)]
    pub request: Request,
    /// Where it stands.
    pub status: Status,
    /// The latest decision on it.
    pub decision: Option<Decision>,
    /// What else the caller should be told: why it was withdrawn, that the notify command failed.
    pub remarks: Vec<String>,
}

/// Takes back the decision before it, which stays in the ledger.
#[derive(Serialize, Deserialize)]
pub(super) struct Voiding {
    pub request: String,
    pub workspace: String,
    pub by: Principal,
    pub at: Timestamp,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
struct Withdrawal {
    request: String,
    reason: String,
}

impl Record for Voiding {
    const KIND: &'static str = "void";

    fn key(&self) -> String {
        self.request.clone()
    }
}

impl Record for Withdrawal {
    const KIND: &'static str = "withdrawal";

    fn key(&self) -> String {
        self.request.clone()
    }
}

fn no_request(id: &str) -> Error {
    Error::new(format!("there is no request {}", text::word(id)))
        .hint("`previewexec pending` lists those that wait")
}

impl View<'_> {
    /// By its id, or the start of it.
    pub(super) fn case(&self, id: &str) -> Result<Case> {
        self.case_of(self.find::<Opened>(id)?.ok_or_else(|| no_request(id))?.request)
    }

    pub(super) fn case_of(&self, request: Request) -> Result<Case> {
        let decided = self.entry::<Decision>(&request.id)?;
        let (status, remark) = match (&decided, self.entry::<Voiding>(&request.id)?) {
            (Some(decision), Some(void)) if void.seq > decision.seq => (
                Status::Voided,
                Some(format!("voided by {}: {}", void.record.by, text::line(void.record.reason))),
            ),
            (Some(decision), _) if decision.record.option.approves() => (Status::Approved, None),
            (Some(_), _) => (Status::Denied, None),
            (None, _) => {
                let asker = self.actor(&request.agent, request.lease.as_deref())?;
                let lapsed = asker.chain.require_live(Timestamp::now()).err().map(|refusal| refusal.cause);
                match self.get::<Withdrawal>(&request.id)?.map(|withdrawal| withdrawal.reason).or(lapsed) {
                    Some(reason) => (Status::Withdrawn, Some(reason)),
                    None => (Status::Pending, None),
                }
            }
        };
        let decision = decided.map(|entry| entry.record);
        Ok(Case { request, status, decision, remarks: Vec::from_iter(remark) })
    }
}

impl Fleet {
    /// A request that the caller may see, by its id or the start of it.
    pub fn case(&self, id: &str) -> Result<Option<Case>> {
        self.ledger.read(|view| Ok(self.visible(view, view.find(id)?)?.pop()))
    }

    /// The waiting requests that the caller may see, oldest first. A person sees every workspace's.
    pub fn pending(&self) -> Result<Vec<Case>> {
        self.ledger.read(|view| {
            let mut open = view.unanswered::<Opened, Decision, Withdrawal>()?;
            open.retain(|opened| self.person().is_some() || opened.request.workspace == self.workspace);
            Ok(self.visible(view, open)?.into_iter().filter(|case| case.status == Status::Pending).collect())
        })
    }

    fn visible(&self, view: &View, opened: impl IntoIterator<Item = Opened>) -> Result<Vec<Case>> {
        let graph = self.graph(view)?;
        let mut cases = Vec::new();
        for Opened { request, .. } in opened {
            if self.sees(&request.workspace, &view.actor(&request.agent, request.lease.as_deref())?, &graph) {
                cases.push(view.case_of(request)?);
            }
        }
        Ok(cases)
    }

    /// Waits until the caller's request is no longer pending, `timeout` passes or `give_up` says so.
    /// A held run that goes on after an approval must learn of it here (a zero timeout will do),
    /// since that uses up an approval of spending.
    pub fn wait(&self, id: &str, timeout: Duration, give_up: impl Fn() -> bool) -> Result<Case> {
        let start = Instant::now();
        loop {
            let mut case = self.case(id)?.ok_or_else(|| no_request(id))?;
            let Request { id, operations, reason, .. } = &case.request;
            // One opened ahead of time is used up by the run that it was opened for.
            let lets_a_run_spend = operations.contains(&Operation::Spend) && reason.is_none();
            if case.status == Status::Approved
                && lets_a_run_spend
                && !self.has_redeemed(id)
                && !self.ledger.write(|writer| self.redeem(writer, id))?
            {
                case.status = Status::Withdrawn;
                case.remarks.push("another call has used this approval".to_owned());
            }
            if case.status != Status::Pending || start.elapsed() >= timeout || give_up() {
                return Ok(case);
            }
            std::thread::sleep(POLL.min(timeout.saturating_sub(start.elapsed())));
        }
    }

    /// Closes a pending request that can no longer be approved, such as one whose stage is gone.
    pub fn withdraw(&self, id: &str, reason: &str) -> Result<()> {
        self.ledger.write(|writer| match writer.get::<Opened>(id)? {
            Some(_) if writer.case(id)?.status == Status::Pending => {
                writer.append(&Withdrawal { request: id.to_owned(), reason: reason.to_owned() })
            }
            _ => Ok(()),
        })
    }
}

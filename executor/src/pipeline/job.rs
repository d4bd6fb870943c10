//! What the parts of one call share, across its runs and threads.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use previewexec_policy::{Permissions, Rule, Ruling, Subject, check, check_staged, effect};
use previewexec_preview::locked;

use super::{Call, Cancel};
use crate::apply::{Claim, Store};
use crate::error::OrCannot;
use crate::fleet::Fleet;
use crate::{Context, Report, Result, text};

/// How a decision is come by.
#[derive(Clone, Copy, Debug)]
pub(super) enum Patience {
    /// Ask at the terminal, if there is one.
    Ask,
    Wait(Duration),
}

pub(super) struct Job {
    pub id: String,
    pub command: Vec<String>,
    pub context: Context,
    pub fleet: Fleet,
    pub store: Store,
    pub cancel: Cancel,
    pub patience: Patience,
    pub is_wrapper: bool,
    pub started: Instant,
    pub deadline: Option<Instant>,
    /// The hold on the stage, until it is kept.
    pub claim: RwLock<Option<Claim>>,
    pub requests_opened: AtomicU32,
    /// The approved commands that spend and have not started yet. Each may start once.
    pub unspent: Mutex<Vec<Rule>>,
    /// Ports of the host that are granted only for as long as a live run has them published.
    pub borrowed_ports: Mutex<Vec<u16>>,
    /// The caller's permissions, with whatever has been granted to this call since.
    permissions: RwLock<Permissions>,
    notices: Mutex<String>,
}

impl Job {
    pub fn new(call: &Call, context: Context, report: &Report, started: Instant) -> Result<Self> {
        let fleet = Fleet::identify(&context)?;
        let may_ask = call.is_wrapper && call.wait.is_none();
        Ok(Self {
            id: report.id.clone(),
            command: report.command.clone(),
            store: Store::new(&context.state),
            cancel: call.cancel.clone(),
            patience: if may_ask { Patience::Ask } else { Patience::Wait(call.wait.unwrap_or_default()) },
            is_wrapper: call.is_wrapper,
            started,
            deadline: call.timeout.and_then(|limit| started.checked_add(limit)),
            claim: RwLock::new(None),
            requests_opened: AtomicU32::new(0),
            unspent: Mutex::default(),
            borrowed_ports: Mutex::default(),
            permissions: RwLock::new(fleet.permissions().clone()),
            notices: Mutex::default(),
            context,
            fleet,
        })
    }

    pub fn permissions(&self) -> Permissions {
        self.permissions.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn check<'a>(&self, subject: impl Into<Subject<'a>>) -> Ruling {
        check(&self.permissions.read().unwrap_or_else(PoisonError::into_inner), subject)
    }

    pub fn check_staged(&self, write: &effect::Write, is_staged: &dyn Fn(&Path) -> bool) -> Ruling {
        check_staged(&self.permissions.read().unwrap_or_else(PoisonError::into_inner), write, is_staged)
    }

    pub fn may_open(&self, path: &Path) -> bool {
        self.permissions.read().unwrap_or_else(PoisonError::into_inner).may_open(path)
    }

    /// Widens the permissions for the rest of this call, however long that is.
    pub fn grant(&self, rules: &[Rule], exclusions: &[String], by_person: bool, reason: &str) -> Result<()> {
        let mut permissions = self.permissions.write().unwrap_or_else(PoisonError::into_inner);
        let wider = permissions.clone().with_grant(rules, exclusions, by_person, reason);
        *permissions = wider.or_cannot(|| "grant what was approved")?;
        Ok(())
    }

    /// Takes the hold on the stage out of the job.
    pub fn take_claim(&self) -> Option<Claim> {
        self.claim.write().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Says something that cannot wait for the end. A library's caller finds it in the message.
    pub fn notice(&self, message: &str) {
        let line = format!("previewexec: {}\n", text::block(message));
        if self.is_wrapper {
            let _ = io::stderr().write_all(line.as_bytes());
        } else {
            locked(&self.notices).push_str(&line);
        }
    }

    pub fn take_notices(&self) -> String {
        std::mem::take(&mut locked(&self.notices))
    }
}

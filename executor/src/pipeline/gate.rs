//! Decides, while a command runs, what cannot be staged.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use previewexec_policy::effect::{Destination, Effect, Host, Write};
use previewexec_policy::{Decision, Rule, Subject};
use previewexec_preview::stage::files::{Handle, has_writer};
use previewexec_preview::{Admission, Control, Gate, locked};

use super::conclusion::Conclusion;
use super::findings::Findings;
use super::job::Job;
use super::ports::{self, Published};
use super::stage_places::StagePlaces;
use crate::cli::nested::{self, Enclosure};

/// How many nested callers are served at once. Each has a thread outside the sandbox's limits.
const NESTED_LIMIT: usize = 256;

/// The gate of one run.
pub(super) struct Gatekeeper {
    job: Arc<Job>,
    /// Nothing may leave, and nobody is asked.
    offline: bool,
    stage_places: StagePlaces,
    /// Something has left, after the writes so far were checked.
    has_left: AtomicBool,
    /// Held while the writes are checked or someone is asked, so that there is one question at a time.
    turn: Mutex<()>,
    /// Why the gate ended the run.
    stopped: Mutex<Option<Conclusion>>,
    is_closed: AtomicBool,
    published: Mutex<HashMap<u16, Published>>,
    nested_callers: AtomicUsize,
}

impl Gatekeeper {
    pub fn new(job: &Arc<Job>, offline: bool, stage_places: StagePlaces) -> Self {
        Self {
            job: Arc::clone(job),
            offline,
            stage_places,
            has_left: AtomicBool::new(false),
            turn: Mutex::default(),
            stopped: Mutex::default(),
            is_closed: AtomicBool::new(false),
            published: Mutex::default(),
            nested_callers: AtomicUsize::new(0),
        }
    }

    /// Whether a connection was let out.
    pub fn has_left(&self) -> bool {
        self.has_left.load(Ordering::SeqCst)
    }

    /// Call it once the run is over. Returns why the gate ended it, if it did.
    pub fn close(&self) -> Option<Conclusion> {
        self.is_closed.store(true, Ordering::SeqCst);
        let _no_open_question = locked(&self.turn);
        locked(&self.published).clear();
        locked(&self.stopped).take()
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    fn stop(&self, why: Conclusion) {
        locked(&self.stopped).get_or_insert(why);
        self.is_closed.store(true, Ordering::SeqCst);
        self.job.cancel.control().end();
    }

    fn decision<'a>(&self, subject: impl Into<Subject<'a>>) -> Decision {
        self.job.check(subject).decision
    }

    fn lets_out(&self, effect: Effect) -> bool {
        match self.decision(&effect) {
            _ if self.offline || self.is_closed() => false,
            Decision::Deny => false,
            Decision::Allow if self.has_left() => true,
            _ => self.hold(effect),
        }
    }

    /// Holds the command until the effect is cleared. If it is not, the run ends.
    fn hold(&self, effect: Effect) -> bool {
        let _turn = locked(&self.turn);
        !self.is_closed() && self.clear(effect).map_err(|why| self.stop(why)).is_ok()
    }

    fn clear(&self, effect: Effect) -> Result<(), Conclusion> {
        let leaves = !matches!(effect, Effect::Exec { .. });
        let mut undecided = if leaves && !self.has_left() { self.undecided_writes()? } else { Vec::new() };
        if self.decision(&effect) != Decision::Allow || self.job.is_spending((&effect).into()) {
            undecided.insert(0, effect);
        }
        if !undecided.is_empty() {
            self.job.obtain(&undecided, &|| self.is_closed() || self.job.cancel.control().is_over())?;
        }
        self.has_left.fetch_or(leaves, Ordering::SeqCst);
        Ok(())
    }

    /// A connection cannot be taken back, so a run that is not going to be applied must not make one.
    fn undecided_writes(&self) -> Result<Vec<Effect>, Conclusion> {
        let mut findings = Findings::new(self.job.permissions());
        let control = self.job.cancel.control();
        control.while_paused(|stage| stage.map_or(Ok(()), |stage| findings.scan(stage, false)))?;
        let tally = findings.tally();
        if tally.verdict == Decision::Deny { Err(Conclusion::Denied) } else { Ok(tally.escalated) }
    }
}

impl Gate for Gatekeeper {
    fn may_read(&self, path: &Path) -> bool {
        let is_allowed = self.job.may_open(path) && !self.stage_places.hold(path);
        if is_allowed && let Ok(Some(claim)) = self.job.claim.read().as_deref() {
            claim.note_read(path);
        }
        is_allowed
    }

    fn may_write(&self, write: &Write) -> bool {
        self.may_write_among(write, &|_| false)
    }

    fn may_write_among(&self, write: &Write, lands: &dyn Fn(&Path) -> bool) -> bool {
        self.job.check_staged(write, lands).decision == Decision::Allow
            && !self.stage_places.hold(&write.path)
            && !is_head_beside_open_config(write)
    }

    fn judges_content(&self, path: &Path) -> bool {
        self.job.context.config.policy.judges_content(path)
    }

    fn allows_exec(&self, path: &Path, argv: &[OsString]) -> bool {
        let command = Subject::Exec { path, argv, needs_privilege: false };
        self.decision(command) == Decision::Allow && !self.job.is_spending(command)
    }

    fn may_exec(&self, path: &Path, argv: &[OsString]) -> bool {
        let command = Subject::Exec { path, argv, needs_privilege: false };
        let effect = || Effect::Exec { path: path.to_owned(), argv: argv.to_vec(), needs_privilege: false };
        match self.decision(command) {
            Decision::Allow | Decision::Escalate if !self.offline && self.job.is_spending(command) => {
                self.job.spend(command) || (self.hold(effect()) && self.job.spend(command))
            }
            Decision::Allow => true,
            Decision::Escalate if self.offline => true,
            Decision::Escalate => self.hold(effect()),
            Decision::Deny => {
                // The run will be denied, so nothing more of it may leave.
                self.is_closed.store(true, Ordering::SeqCst);
                false
            }
        }
    }

    fn may_connect(&self, destination: &Destination, _: &Control) -> Admission {
        if !self.lets_out(Effect::Connect(destination.clone())) {
            return Admission::Refuse;
        }
        match &destination.host {
            Host::Name(name) => self.job.context.config.policy.pinned(name),
            Host::Address(_) => None,
        }
        .map_or(Admission::Dial, Admission::DialPinned)
    }

    fn may_use_socket(&self, path: &Path, _: &Control) -> bool {
        self.lets_out(Effect::ConnectSocket { path: path.to_owned(), via: Vec::new() })
    }

    fn allows_host_port(&self, port: u16) -> bool {
        let destination = Destination { host: Host::Name("localhost".to_owned()), port };
        let subject = Subject::Connect(&destination);
        let mut borrowed = locked(&self.job.borrowed_ports);
        if borrowed.contains(&port) {
            return ports::is_published(&self.job.context, port);
        }
        if self.decision(subject) == Decision::Escalate && ports::is_published(&self.job.context, port) {
            borrowed.push(port);
            let rules = Vec::from_iter(Rule::naming(subject));
            let _ = self.job.grant(&rules, &[], false, "a live run in this workspace listens there");
        }
        self.decision(subject) == Decision::Allow
    }

    fn standing(&self, destination: &Destination) -> Option<bool> {
        let decision = self.decision(Subject::Connect(destination));
        (decision != Decision::Escalate).then_some(decision == Decision::Allow)
    }

    fn published(&self, port: u16) {
        match ports::publish(&self.job.context, port) {
            Ok(record) => drop(locked(&self.published).insert(port, record)),
            Err(reason) => self.job.notice(&format!("other calls cannot be told of port {port}: {reason}")),
        }
    }

    fn withdrawn(&self, port: u16) {
        locked(&self.published).remove(&port);
    }

    fn port_taken(&self, port: u16) {
        self.job.notice(&format!(
            "port {port} is in use on the host, so this server cannot be reached there until it is free"
        ));
    }

    fn serve(&self, stream: UnixStream) {
        if self.nested_callers.fetch_add(1, Ordering::SeqCst) < NESTED_LIMIT {
            let job = &self.job;
            nested::serve(
                &stream,
                &Enclosure { context: &job.context, run: &job.id, rehearsal: self.offline },
            );
        }
        self.nested_callers.fetch_sub(1, Ordering::SeqCst);
    }

    fn tick(&self, _: &Control) {
        if let Err(ended) = self.job.fleet.require_live() {
            self.stop(ended.into());
        }
    }
}

/// A new `HEAD` is judged by the config beside it, which says nothing while it can still be written.
fn is_head_beside_open_config(write: &Write) -> bool {
    let is_open = |name| {
        let config = Handle::at(&write.path.with_file_name(name)).and_then(|config| config.read());
        config.is_ok_and(|config| has_writer(&config))
    };
    write.before.is_none()
        && write.path.ends_with("HEAD")
        && ["config", "config.worktree"].into_iter().any(is_open)
}

//! One run from start to end.

use std::io;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::Supervisor;
use super::events::{End, Events};
use super::held::Held;
use super::record::Record;
use super::signals::Signals;
use super::sockets::InnerSockets;
use super::watchdog::{self, Watchdog};
use crate::observed::During;
use crate::sandbox::Sandbox;
use crate::sandbox::channel::Event;
use crate::sandbox::passed::Passed;
use crate::stage::Stage;
use crate::sys::seccomp::Listener;
use crate::view::tree::Tree;
use crate::view::{View, stage_directory};
use crate::{Control, Ending, Gate, Limit, Observed, Route, SetupError, Spec, Step, locked};

/// A dead network mount can hold set-up for ever.
const SETUP_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) fn run(spec: &Spec, gate: Arc<dyn Gate>, control: &Control) -> Result<Observed, SetupError> {
    let directory = (spec.route == Route::Preview)
        .then(|| stage_directory::choose(&spec.stage_candidates))
        .transpose()?;
    let stage = Stage { directory: directory.map(Path::to_owned).unwrap_or_default(), ..Stage::default() };
    let stage = Arc::new(Mutex::new(stage));
    // First, as the command gets the signal mask that the sandbox is launched with.
    let sandbox = Arc::new(control.take_spare().map_or_else(|| Sandbox::launch(spec.transparent), Ok)?);
    let signals = spec.transparent.then(Signals::take).transpose().during(Step::Supervise)?;
    let passed = Passed::survey(spec);
    control.attach(Arc::clone(&sandbox), directory.map(|_| Arc::clone(&stage)));

    let record = Record::new(spec.limits.effects, control.clone());
    let arranged = sandbox
        .describe(spec, &passed)
        .and_then(|()| View::arrange(spec, &*gate, Arc::clone(&sandbox), Arc::clone(&stage)));
    let outcome = arranged.map_err(|error| root_cause(&sandbox, error)).and_then(|view| {
        let (listener, inner_sockets) = await_confinement(&sandbox)?;
        control.note_set_up();
        let mut supervisor = Supervisor {
            spec,
            passed: &passed,
            gate,
            control,
            sandbox: Arc::clone(&sandbox),
            view,
            held: Held::new(listener),
            record: record.clone(),
            resolver: Default::default(),
            inner_sockets: Arc::new(inner_sockets),
            network: None,
            own_sockets: Vec::new(),
            own_links: Default::default(),
            own_directories: Default::default(),
            drafts: Vec::new(),
            removals: Default::default(),
            waiting_readers: Default::default(),
            has_started: false,
            has_first_ids: spec.guard_reads,
            has_loopback: false,
            has_ssh_copies: false,
            last_thread: None,
            settled_reads: Default::default(),
            failure: None,
        };
        let ending = supervisor.serve(signals.as_ref(), directory);
        supervisor.land_all_drafts();
        Ok((supervisor.failure.take().map_or(ending, Err), supervisor.network, Some(supervisor.held)))
    });
    let (ending, network, held) = outcome.unwrap_or_else(|error| (Err(error), None, None));
    let cut_short = control.detach();
    if ending.is_err() || cut_short.is_some() {
        // The stage may be read only after every writer is gone.
        sandbox.kill();
        sandbox.wait();
    }
    // No sooner: closing the listener fails each call, and init's death takes a moment to reach the callers.
    drop(held);
    let (mut attempts, mut distortions) = record.take();
    if let Some((more_attempts, more_distortions)) = network.map(|network| network.finish()) {
        attempts.extend(more_attempts);
        distortions.extend(more_distortions);
    }
    let (mut ending, ended) = match cut_short {
        Some(reason) => (reason, Vec::new()),
        None => ending.inspect_err(|_| directory.into_iter().for_each(discard))?,
    };
    if matches!(ending, Ending::Exited(_))
        && directory.is_some_and(|stage| watchdog::is_too_large(stage, &spec.limits))
    {
        ending = Ending::PassedLimit(Limit::StageBytes);
    }
    let stage = directory.map(|_| std::mem::take(&mut *locked(&stage)));
    Ok(Observed { ending, stage, attempts, ended, distortions })
}

fn discard(stage: &Path) {
    if let Ok((parent, name)) = Tree::HOST.entry(stage) {
        // What stays is cleared up with other abandoned stages.
        let _ = crate::stage::remove_tree(parent.as_fd(), name);
    }
}

/// If init failed first, the supervisor's own error is only that init is gone.
fn root_cause(sandbox: &Sandbox, error: SetupError) -> SetupError {
    sandbox.kill();
    // The command's process may have reported in before that.
    while let Ok((event, _)) = sandbox.events.receive() {
        if let Event::Failed(failure) = event {
            return failure.into();
        }
    }
    error
}

fn await_confinement(sandbox: &Arc<Sandbox>) -> Result<(Listener, InnerSockets), SetupError> {
    let (event, fds) = sandbox.events.receive().during(Step::Supervise)?;
    match (event, <[_; 2]>::try_from(fds)) {
        (Event::Confined, Ok([listener, namespace])) => {
            Ok((Listener::new(listener), InnerSockets { sandbox: Arc::clone(sandbox), namespace }))
        }
        (Event::Failed(failure), _) => Err(failure.into()),
        _ => Err(io::Error::other("the sandbox ended while it was being set up")).during(Step::Supervise),
    }
}

impl Supervisor<'_> {
    fn serve(&mut self, signals: Option<&Signals>, stage: Option<&Path>) -> Result<End, SetupError> {
        let (began, delay) = (Instant::now(), watchdog::delay(self.spec));
        let (sandbox, held) = (Arc::clone(&self.sandbox), self.held.clone());
        let listener = Arc::clone(&held.listener);
        let mut events =
            Events { sandbox: &sandbox, control: self.control, signals, held, not_started: None };
        let mut fds = events.sources();
        fds.push(PollFd::new(&*listener, PollFlags::IN));
        let (mut watchdog, mut is_listening) = (None, true);
        loop {
            // A poll with no timeout sets no timer, which counts when there are a million of them.
            let patience = watchdog.is_none().then(|| Timespec::try_from(delay).ok()).flatten();
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, patience.as_ref()))
                .during(Step::Supervise)?;
            if watchdog.is_none() && began.elapsed() >= delay {
                if self.has_started {
                    watchdog = Some(self.start_watchdog(began, stage).during(Step::Supervise)?);
                    if Listener::stops_waiting_once_unused() {
                        return self.serve_without_polling(&mut events);
                    }
                } else if began.elapsed()
                    >= self.spec.timeout.map_or(SETUP_DEADLINE, |timeout| timeout.min(SETUP_DEADLINE))
                {
                    return match self.spec.timeout.filter(|&timeout| timeout < SETUP_DEADLINE) {
                        Some(_) => Ok((self.time_out(), Vec::new())),
                        None => Err(io::Error::from(io::ErrorKind::TimedOut)).during(Step::Deadline),
                    };
                }
            }
            if let Some(calls) = fds.last().map(PollFd::revents).filter(|_| is_listening) {
                if calls.contains(PollFlags::IN) {
                    self.answer_next_call();
                } else if !calls.is_empty() {
                    is_listening = false;
                    fds.pop();
                }
            }
            if let Some(end) = events.handle(&fds)? {
                return Ok(end);
            }
        }
    }

    /// A poll is a tenth of a round trip, so a long run pays for a thread that sees to the events.
    fn serve_without_polling(&mut self, events: &mut Events<'_>) -> Result<End, SetupError> {
        std::thread::scope(|scope| {
            let others = std::thread::Builder::new().spawn_scoped(scope, || events.handle_all());
            let others = others.during(Step::Supervise)?;
            let answer_all = || while self.answer_next_call() || !self.held.listener.is_unused() {};
            // After a panic the other thread would wait for a command that waits for this one.
            let answered = catch_unwind(AssertUnwindSafe(answer_all)).inspect_err(|_| self.sandbox.kill());
            answered.and(others.join()).unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    fn time_out(&self) -> Ending {
        self.control.cut_short(Ending::TimedOut);
        Ending::TimedOut
    }

    /// It stops when the sender is dropped.
    fn start_watchdog(&self, began: Instant, stage: Option<&Path>) -> io::Result<mpsc::Sender<()>> {
        let watchdog = Watchdog {
            sandbox: Arc::clone(&self.sandbox),
            gate: Arc::clone(&self.gate),
            control: self.control.clone(),
            record: self.record.clone(),
            limits: self.spec.limits,
            stage: stage.map(Path::to_owned),
            deadline: self.spec.timeout.and_then(|timeout| began.checked_add(timeout)),
            end_when_quiet: self.spec.end_when_quiet,
        };
        let (running, stop) = mpsc::channel();
        std::thread::Builder::new().spawn(move || watchdog.run(&stop)).map(|_| running)
    }
}

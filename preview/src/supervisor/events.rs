//! What happens beside the command's calls: init's reports, and signals for the command.

use std::io;

use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags};

use super::held::Held;
use super::signals::Signals;
use crate::observed::During;
use crate::sandbox::Sandbox;
use crate::sandbox::channel::{Event, Whom};
use crate::{Control, EndedProcess, Ending, Exit, SetupError, Step};

/// How the command ended, and the processes that were ended after it.
pub(super) type End = (Ending, Vec<EndedProcess>);

pub(super) struct Events<'a> {
    pub sandbox: &'a Sandbox,
    pub control: &'a Control,
    pub signals: Option<&'a Signals>,
    pub held: Held,
    pub not_started: Option<io::Error>,
}

impl<'a> Events<'a> {
    pub(super) fn sources(&self) -> Vec<PollFd<'a>> {
        let signals = self.signals.map(|signals| PollFd::new(signals, PollFlags::IN));
        [PollFd::new(&self.sandbox.events, PollFlags::IN)].into_iter().chain(signals).collect()
    }

    /// Deals with those of the [`sources`](Self::sources) that a poll has found ready.
    pub(super) fn handle(&mut self, sources: &[PollFd<'_>]) -> Result<Option<End>, SetupError> {
        if let Some(signals) = self.signals.filter(|_| !sources[1].revents().is_empty()) {
            std::iter::from_fn(|| signals.next()).for_each(|signal| self.forward(signal));
        }
        if sources[0].revents().is_empty() {
            return Ok(None);
        }
        match self.sandbox.events.receive().during(Step::Supervise)?.0 {
            Event::Finished { exit, ended } => {
                return Ok(Some((
                    self.not_started.take().map_or(Ending::Exited(exit), Ending::NotStarted),
                    ended,
                )));
            }
            Event::Failed(failure) => return Err(failure.into()),
            Event::NotStarted(errno) => self.not_started = Some(io::Error::from_raw_os_error(errno)),
            Event::Suspended => self.signals.map_or(Ok(()), Signals::suspend).during(Step::Supervise)?,
            Event::Confined => {}
        }
        Ok(None)
    }

    /// However this returns, no process is left to make a call.
    pub(super) fn handle_all(&mut self) -> Result<End, SetupError> {
        let mut sources = self.sources();
        loop {
            let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, None));
            if let Some(end) = polled.during(Step::Supervise).and_then(|_| self.handle(&sources)).transpose()
            {
                return end.inspect_err(|_| self.sandbox.kill());
            }
        }
    }

    fn forward(&self, signal: Signal) {
        let ends = matches!(signal, Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT);
        // Someone is being asked, and the command must not get at the terminal meanwhile.
        if self.control.is_paused() {
            if ends {
                self.control.cut_short(Ending::Exited(Exit::Signal(signal as i32)));
            }
            return;
        }
        self.sandbox.signal(signal, Whom::Command);
        if ends {
            self.held.interrupt_all();
        }
    }
}

//! Calls that may take long, and so are answered from threads of their own.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::io::{Errno, Result};

use super::caller::Caller;
use crate::locked;
use crate::sys::seccomp::Listener;

/// How a call is answered.
pub(super) enum Reply {
    /// The kernel makes the call. Nothing that was read from the caller may matter to safety.
    Resume,
    Done,
    Length(usize),
    Opened {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// A thread of [`Held`] answers.
    Later,
}

#[derive(Clone)]
pub(super) struct Held {
    pub listener: Arc<Listener>,
    /// No thread can be setting another's cores, a choice that [`Caller::on_this_core`] would undo.
    pub may_pin: bool,
    waiting: Arc<Mutex<HashSet<u64>>>,
}

impl Held {
    pub(super) fn new(listener: Listener) -> Self {
        Self { listener: Arc::new(listener), may_pin: true, waiting: Arc::default() }
    }

    pub(super) fn reply(&self, caller: Caller, answer: Result<Reply>) {
        match answer {
            Ok(Reply::Resume) => self.listener.resume(caller.id),
            Ok(Reply::Done) => self.listener.finish(caller.id, Ok(0)),
            Ok(Reply::Length(length)) => self.listener.finish(caller.id, Ok(length)),
            Ok(Reply::Opened { file, close_on_exec }) => {
                // The caller wakes to take the file. On another core that costs more than all the rest.
                let give = || self.listener.give(caller.id, file.as_fd(), None, close_on_exec);
                let given = if self.may_pin { caller.on_this_core(give) } else { give() };
                drop(file);
                self.listener.finish(caller.id, given.map(|number| number as usize));
            }
            Ok(Reply::Later) => {}
            Err(errno) => self.listener.finish(caller.id, Err(errno)),
        }
    }

    pub(super) fn later(
        &self,
        caller: Caller,
        work: impl FnOnce() -> Result<Reply> + Send + 'static,
    ) -> Result<Reply> {
        locked(&self.waiting).insert(caller.id);
        let held = Self { may_pin: false, ..self.clone() };
        let answer = move || {
            let answer = work();
            if locked(&held.waiting).remove(&caller.id) {
                held.reply(caller, answer);
            }
        };
        std::thread::Builder::new().spawn(answer).map(|_| Reply::Later).or(Err(Errno::AGAIN))
    }

    /// A held thread takes only fatal signals. This lets it see one that it handles.
    pub(super) fn interrupt_all(&self) {
        locked(&self.waiting).drain().for_each(|id| self.listener.finish(id, Err(Errno::INTR)));
    }
}

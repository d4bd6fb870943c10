//! Opening a FIFO for the command, which waits for the other end.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::call::Open;
use super::caller::Caller;
use super::held::Reply;
use super::resolve::Target;
use super::{Supervisor, perform};
use crate::locked;
use crate::sys::seccomp::Listener;
use crate::view::parent_of;

/// How long a FIFO that predates the run may go without its other end inside the sandbox.
const PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// The kernel's own `ERESTARTSYS`: it runs the signal's handler, then repeats the call or fails it with `EINTR`.
const INTERRUPTED: Errno = Errno::from_raw_os_error(512);

/// The ends that are open for callers who wait for a writer.
pub(super) type WaitingReaders = Vec<(Caller, Weak<Mutex<Option<OwnedFd>>>)>;

impl Supervisor<'_> {
    /// An overlay cuts a FIFO of the host's off from the host's processes, so an open might wait for ever.
    pub(super) fn is_cut_off_fifo(&self, target: &Target) -> bool {
        target.kind() == Some(FileType::Fifo)
            && self.view.is_staged(parent_of(&target.path))
            && !self.view.is_upper(&target.path)
    }

    pub(super) fn open_fifo(
        &self,
        caller: Caller,
        handle: OwnedFd,
        target: &Target,
        open: Open,
    ) -> Result<Reply> {
        let close_on_exec = open.flags.contains(OFlags::CLOEXEC);
        let listener = Arc::clone(&self.held.listener);
        let mut readers = self.waiting_readers.borrow_mut();
        // What is written to a reader that has just been killed would be lost.
        for (_, end) in readers.extract_if(.., |(reader, _)| !listener.is_waiting(reader.id)) {
            end.upgrade().inspect(|end| *locked(end) = None);
        }
        if open.flags.intersects(OFlags::RDWR | OFlags::NONBLOCK) {
            return perform::reopen(&handle, &open).map(|file| Reply::Opened { file, close_on_exec });
        }
        let end = Arc::default();
        readers.push((caller, Arc::downgrade(&end)));
        let patience = if self.is_cut_off_fifo(target) { PATIENCE } else { Duration::MAX };
        let (record, path) = (self.record.clone(), target.path.clone());
        self.held.later(caller, move || {
            let opened = Opening { caller, listener: &listener, handle, end: &end }.wait(open, patience)?;
            opened.map(|file| Reply::Opened { file, close_on_exec }).ok_or_else(|| {
                let path = path.display();
                record.distort(
                    "fifo",
                    format!("the FIFO {path} reaches no process outside a preview; use --live"),
                );
                Errno::NXIO
            })
        })
    }
}

struct Opening<'a> {
    caller: Caller,
    listener: &'a Listener,
    handle: OwnedFd,
    end: &'a Mutex<Option<OwnedFd>>,
}

impl Opening<'_> {
    /// `None` if nobody opens the other end. It never blocks in `open`, which could not be called off.
    fn wait(self, mut open: Open, patience: Duration) -> Result<Option<OwnedFd>> {
        let (blocking, began, mut was_signalled) = (open.flags, Instant::now(), false);
        open.flags |= OFlags::NONBLOCK;
        while began.elapsed() < patience {
            let mut end = locked(self.end);
            if !self.listener.is_waiting(self.caller.id) {
                return Err(Errno::SRCH);
            }
            // A writer is refused while there is no reader. A reader is let in at once.
            *end = match end.take().map_or_else(|| perform::reopen(&self.handle, &open), Ok) {
                Err(Errno::NXIO) => None,
                Ok(file) if blocking.contains(OFlags::WRONLY) || has_had_writer(&file)? => {
                    return rustix::fs::fcntl_setfl(&file, blocking).map(|()| Some(file));
                }
                other => Some(other?),
            };
            drop(end);
            // Seen twice, so it is not on its way to another thread.
            let is_signalled = self.caller.has_signal();
            if std::mem::replace(&mut was_signalled, is_signalled) && is_signalled {
                return Err(INTERRUPTED);
            }
            std::thread::sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
        Ok(None)
    }
}

fn has_had_writer(reader: &OwnedFd) -> Result<bool> {
    if rustix::event::poll(&mut [PollFd::new(reader, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
        return Ok(true);
    }
    // This takes no data, and reports the end of the stream only while there is no writer.
    let (_unread, sink) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    Ok(rustix::pipe::tee(reader, sink, 1, SpliceFlags::NONBLOCK) != Ok(0))
}

//! Opening a FIFO for the command, which waits for the other end.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::call::Open;
use super::caller::Caller;
use super::held::Reply;
use super::resolve::Target;
use super::{Supervisor, perform};
use crate::view::parent_of;
use crate::view::tree::path_to;

/// How long a FIFO that predates the run may go without its other end inside the sandbox.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);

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
        let handle = Arc::new(handle);
        self.opening_fifos.borrow_mut().add(&handle);
        let may_hang =
            self.is_cut_off_fifo(target) && !open.flags.intersects(OFlags::RDWR | OFlags::NONBLOCK);
        let (record, path) = (self.record.clone(), target.path.clone());
        self.held.later(caller, move || {
            let close_on_exec = open.flags.contains(OFlags::CLOEXEC);
            let opened =
                if may_hang { open_in_time(&handle, open)? } else { Some(perform::reopen(&handle, &open)?) };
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

/// `None` if nobody opens the other end.
fn open_in_time(handle: &OwnedFd, mut open: Open) -> Result<Option<OwnedFd>> {
    let (blocking, began) = (open.flags, Instant::now());
    open.flags |= OFlags::NONBLOCK;
    let mut file = None;
    while began.elapsed() < PATIENCE {
        // A writer is refused while there is no reader. A reader is let in at once.
        file = match file.map_or_else(|| perform::reopen(handle, &open), Ok) {
            Err(Errno::NXIO) => None,
            Ok(file) if blocking.contains(OFlags::WRONLY) || has_had_writer(&file)? => {
                return rustix::fs::fcntl_setfl(&file, blocking).map(|()| Some(file));
            }
            other => Some(other?),
        };
        std::thread::sleep(PAUSE);
    }
    Ok(None)
}

fn has_had_writer(reader: &OwnedFd) -> Result<bool> {
    if rustix::event::poll(&mut [PollFd::new(reader, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
        return Ok(true);
    }
    // This takes no data, and reports the end of the stream only while there is no writer.
    let (_unread, sink) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    Ok(rustix::pipe::tee(reader, sink, 1, SpliceFlags::NONBLOCK) != Ok(0))
}

/// The FIFOs that threads are waiting to open. Dropping this wakes them.
#[derive(Default)]
pub(super) struct OpeningFifos(Vec<Weak<OwnedFd>>);

impl OpeningFifos {
    fn add(&mut self, handle: &Arc<OwnedFd>) {
        self.0.retain(|fifo| fifo.strong_count() > 0);
        self.0.push(Arc::downgrade(handle));
    }
}

impl Drop for OpeningFifos {
    fn drop(&mut self) {
        for fifo in self.0.iter().filter_map(Weak::upgrade) {
            let _ = rustix::fs::open(
                path_to(&*fifo),
                OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            );
        }
    }
}

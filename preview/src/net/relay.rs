//! Moves bytes between two sockets, in the kernel wherever they need not be looked at.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::net::{SendFlags, Shutdown};
use rustix::pipe::{self, PipeFlags, SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::engine;
use super::inspect::Inspector;
use crate::locked;

const PIPE_BYTES: usize = 1 << 20;
/// A user's pipes share one allowance of memory, so only a few of them are made large, and kept.
const LARGE_PIPES: u64 = 4;
const READ_BYTES: usize = 16 << 10;
/// After the command has ended, a peer that takes nothing for this long is given up.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

/// What all connections of a run share.
#[derive(Default)]
pub(super) struct Traffic {
    /// A connection holds a pipe only while bytes are in it, so an idle one costs its two sockets.
    idle_pipes: Mutex<Vec<Pipe>>,
    pipes_made: AtomicU64,
    /// Grows whenever bytes move.
    progress: AtomicU64,
    pending: Arc<(Mutex<usize>, Condvar)>,
    ended: watch::Sender<bool>,
}

/// Held while bytes from the command may still have to be passed on.
pub(super) struct Pending(Arc<(Mutex<usize>, Condvar)>);

impl Drop for Pending {
    fn drop(&mut self) {
        *locked(&self.0.0) -= 1;
        self.0.1.notify_all();
    }
}

struct Pipe {
    read: OwnedFd,
    write: OwnedFd,
    is_large: bool,
}

impl Traffic {
    pub fn pending(&self) -> Pending {
        *locked(&self.pending.0) += 1;
        Pending(self.pending.clone())
    }

    /// Completes once the command has ended.
    pub async fn ended(&self) {
        let _ = self.ended.subscribe().wait_for(|ended| *ended).await;
    }

    /// The command has ended. Returns whether all that it sent could be passed on.
    pub fn drain(&self) -> bool {
        self.ended.send_replace(true);
        let (count, changed) = &*self.pending;
        loop {
            let before = self.progress.load(Ordering::Relaxed);
            let waited = changed.wait_timeout_while(locked(count), DRAIN_PATIENCE, |count| *count > 0);
            let is_done = *waited.unwrap_or_else(PoisonError::into_inner).0 == 0;
            if is_done || self.progress.load(Ordering::Relaxed) == before {
                return is_done;
            }
        }
    }

    /// Passes on everything, then the end of the stream.
    pub async fn pass_all(&self, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
        half_close(to, self.pass(from, to, u64::MAX).await)
    }

    /// The same for what the inspector clears, starting with `cleared`.
    pub async fn pass_inspected(
        &self,
        from: &TcpStream,
        to: &TcpStream,
        inspector: &mut Inspector,
        mut cleared: Vec<u8>,
    ) -> io::Result<()> {
        let passed = async {
            loop {
                self.send(to, &std::mem::take(&mut cleared)).await?;
                self.pass(from, to, inspector.take_unwatched()).await?;
                match next_cleared(from, inspector).await.map_err(Fault::Source)? {
                    Some(bytes) => cleared = bytes,
                    None => return Ok(()),
                }
            }
        };
        half_close(to, passed.await)
    }

    /// Passes on `remaining` bytes, or fewer if the stream ends. Nothing is read while `to` is full.
    async fn pass(&self, from: &TcpStream, to: &TcpStream, mut remaining: u64) -> Result<(), Fault> {
        let flags = SpliceFlags::NONBLOCK | SpliceFlags::MOVE;
        while remaining > 0 {
            let wanted = remaining.min(PIPE_BYTES as u64) as usize;
            let fill = || {
                let pipe = self.take_pipe()?;
                match splice(from, None, &pipe.write, None, wanted, flags) {
                    Ok(length) => Ok((pipe, length)),
                    Err(error) => {
                        self.put_back(pipe);
                        Err(error.into())
                    }
                }
            };
            let (pipe, length) = from.async_io(Interest::READABLE, fill).await.map_err(Fault::Source)?;
            remaining = if length == 0 { 0 } else { remaining - length as u64 };
            self.deliver(to, length, |left| splice(&pipe.read, None, to, None, left, flags)).await?;
            self.put_back(pipe);
        }
        Ok(())
    }

    async fn send(&self, to: &TcpStream, bytes: &[u8]) -> Result<(), Fault> {
        let write = |left| rustix::net::send(to, &bytes[bytes.len() - left..], SendFlags::NOSIGNAL);
        self.deliver(to, bytes.len(), write).await
    }

    async fn deliver(
        &self,
        to: &TcpStream,
        mut left: usize,
        write: impl Fn(usize) -> rustix::io::Result<usize>,
    ) -> Result<(), Fault> {
        while left > 0 {
            left -= to.async_io(Interest::WRITABLE, || Ok(write(left)?)).await.map_err(|_| Fault::Sink)?;
            self.progress.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn take_pipe(&self) -> io::Result<Pipe> {
        if let Some(pipe) = locked(&self.idle_pipes).pop() {
            return Ok(pipe);
        }
        let (read, write) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        engine::make_room(&write);
        let is_large = self.pipes_made.fetch_add(1, Ordering::Relaxed) < LARGE_PIPES
            && pipe::fcntl_setpipe_size(&write, PIPE_BYTES).is_ok();
        Ok(Pipe { read, write, is_large })
    }

    /// The pipe must be empty.
    fn put_back(&self, pipe: Pipe) {
        let mut idle = locked(&self.idle_pipes);
        if pipe.is_large || idle.is_empty() {
            idle.push(pipe);
        }
    }
}

enum Fault {
    /// The sender reset the connection, or said something that is refused.
    Source(io::Error),
    /// The receiver is gone. What it said before that is still on its way back.
    Sink,
}

fn half_close(to: &TcpStream, passed: Result<(), Fault>) -> io::Result<()> {
    match passed {
        Err(Fault::Source(error)) => Err(error),
        Ok(()) | Err(Fault::Sink) => {
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            Ok(())
        }
    }
}

/// Reads until the inspector clears something. `None` at the end of the stream.
pub(super) async fn next_cleared(from: &TcpStream, inspector: &mut Inspector) -> io::Result<Option<Vec<u8>>> {
    loop {
        let read = || {
            let mut bytes = Vec::with_capacity(READ_BYTES);
            rustix::io::read(from, rustix::buffer::spare_capacity(&mut bytes))?;
            Ok(bytes)
        };
        let bytes = from.async_io(Interest::READABLE, read).await?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let cleared = inspector.feed(&bytes).map_err(io::Error::other)?;
        if !cleared.is_empty() {
            return Ok(Some(cleared));
        }
    }
}

/// For a socket that is yet to connect or listen, and whose packets stay on this machine. Where the host's
/// congestion control is BBR, it would set a timer for each of them. Reno is allowed to every user.
pub(crate) fn stop_pacing(socket: impl AsFd) {
    let _ = rustix::net::sockopt::set_tcp_congestion(socket, "reno");
}

/// Runs both directions of a connection to their ends. A reset from one side reaches the other.
pub(super) async fn both_ways(
    inner: &TcpStream,
    outer: &TcpStream,
    outward: impl Future<Output = io::Result<()>>,
    inward: impl Future<Output = io::Result<()>>,
) {
    for stream in [inner, outer] {
        // The sender has already chosen when to wait for more.
        let _ = stream.set_nodelay(true);
        engine::make_room(stream);
    }
    if tokio::try_join!(outward, inward).is_err() {
        for stream in [inner, outer] {
            flush(stream).await;
            reset(stream);
        }
    }
}

/// A reset discards what has not been sent yet, so that gets a moment to leave.
async fn flush(stream: &TcpStream) {
    for _ in 0..100 {
        if stream.peer_addr().is_err() || !crate::sys::net::has_unsent_bytes(stream) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Makes closing the socket send a reset, so that the peer cannot take it for a complete stream.
pub(super) fn reset(stream: &TcpStream) {
    let _ = stream.set_zero_linger();
}

//! The thread on which the resolver and the relay run.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, EnterGuard, Handle};
use tokio::sync::oneshot;

use super::relay::Traffic;
use crate::locked;

/// Look-ups of names are the only blocking work.
const LOOKUP_THREADS: usize = 16;

/// Descriptors to keep free for the rest of the supervisor.
const SPARE_DESCRIPTORS: u64 = 200;

pub(super) struct Engine {
    handle: Handle,
    /// Dropping the sender stops the thread.
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Engine {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .max_blocking_threads(LOOKUP_THREADS)
            .build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("relay".to_owned()).spawn(move || {
            // `splice` cannot be told to keep SIGPIPE to itself, and no other signal is for this thread.
            let _ = SigSet::all().thread_block();
            let _ = runtime.block_on(stopped);
            // Sockets close here; a look-up that hangs is not waited for.
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, running: Mutex::new(Some((stop, thread))) })
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.handle.spawn(task);
    }

    /// Lets the calling thread register sockets.
    pub fn enter(&self) -> EnterGuard<'_> {
        self.handle.enter()
    }

    /// Returns whether everything that the command sent has been passed on.
    pub fn stop(&self, traffic: &Traffic) -> bool {
        let Some((stop, thread)) = locked(&self.running).take() else { return true };
        let drained = traffic.drain();
        drop(stop);
        let _ = thread.join();
        drained
    }
}

/// Accepts a connection, and waits out a shortage of descriptors or memory.
pub(super) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// Raises the soft limit on descriptors once `newest` comes near it. The limit belongs to the whole
/// process and is inherited by later commands, so it is left alone until then.
pub(super) fn make_room(newest: impl AsFd) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = newest.as_fd().as_raw_fd() as u64 + SPARE_DESCRIPTORS;
    if current != maximum && current.is_some_and(|limit| needed > limit) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }
}

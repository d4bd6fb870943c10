//! The questions that a run puts to its caller.

use std::ffi::OsString;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;

use previewexec_policy::effect::{Destination, Write};

use crate::Control;

/// Decides what cannot be staged. Called from several threads.
pub trait Gate: Send + Sync {
    /// Asked for every file that is read, so it must be quick.
    fn may_read(&self, path: &Path) -> bool;

    /// Asked before each write of a live run.
    fn may_write(&self, write: &Write) -> bool;

    /// The same for one of the writes of a rename, which leaves an entry at each path that `lands`.
    fn may_write_among(&self, write: &Write, lands: &dyn Fn(&Path) -> bool) -> bool;

    /// Whether a write to this path needs [`Write::content`] to be judged.
    fn judges_content(&self, path: &Path) -> bool;

    /// Whether a program is allowed to start already. Never asks anyone.
    fn allows_exec(&self, path: &Path, argv: &[OsString]) -> bool;

    /// Asked about any other program, which is held until this returns. A refused one fails to start.
    fn may_exec(&self, path: &Path, argv: &[OsString]) -> bool;

    /// Asked before a connection leaves. The connection is held until this returns.
    fn may_connect(&self, destination: &Destination, run: &Control) -> Admission;

    /// The same for one of the host's Unix sockets.
    fn may_use_socket(&self, path: &Path, run: &Control) -> bool;

    /// Whether a connection to this port of the host's loopback is allowed. Never asks anyone, but unlike
    /// [`standing`](Self::standing) it may grant the port, as when a live run has published it.
    fn allows_host_port(&self, port: u16) -> bool;

    /// Whether a connection is allowed already (`true`), denied (`false`) or undecided. Never asks anyone.
    fn standing(&self, destination: &Destination) -> Option<bool>;

    /// A live run's port now answers on the host's loopback.
    fn published(&self, port: u16);

    /// A published port has closed. The end of the run closes the rest without this call.
    fn withdrawn(&self, port: u16);

    /// A live run's port cannot be published yet, as another program on the host has it.
    fn port_taken(&self, port: u16);

    /// Serves a `previewexec` inside the sandbox that connected to [`SUPERVISOR_SOCKET`]. Runs on a
    /// thread of its own.
    fn serve(&self, stream: UnixStream);

    /// Called about five times a second while the command runs.
    fn tick(&self, run: &Control);
}

/// Connecting a stream socket to this path reaches [`Gate::serve`]. The path exists only inside a sandbox.
pub const SUPERVISOR_SOCKET: &str = "/dev/.previewexec/supervisor";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Refuse,
    /// Resolve the name outside, and dial it.
    Dial,
    /// Dial this address, to which the policy pins the name.
    DialPinned(IpAddr),
}

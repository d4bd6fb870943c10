//! Reaches the caller's own files whatever their modes, without changing those modes.

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::wait::{WaitPidFlag, waitpid};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{getegid, geteuid};

const STACK_BYTES: usize = 256 << 10;

/// Makes a system call. If that is refused, makes it again with the rights that a user namespace
/// gives over files that have the caller's own user and group. Their owner could `chmod` them anyway.
///
/// `call` must not panic, and must not depend on user ids, since most are not mapped.
pub fn as_owner<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    match call() {
        Err(Errno::ACCESS) => in_user_namespace(&mut call).unwrap_or(Err(Errno::ACCESS)),
        result => result,
    }
}

#[cold]
fn in_user_namespace<T>(call: &mut dyn FnMut() -> Result<T>) -> Option<Result<T>> {
    let identity = |id: u32| format!("{id} {id} 1");
    let settings = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", identity(geteuid().as_raw())),
        (c"/proc/self/gid_map", identity(getegid().as_raw())),
    ];
    let mut result = None;
    let child = Box::new(|| {
        let mapped = settings.iter().try_for_each(|(path, value)| {
            let file = rustix::fs::open(*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, value.as_bytes()).map(drop)
        });
        result = mapped.is_ok().then(&mut *call);
        0
    });
    let flags =
        CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK | CloneFlags::CLONE_FILES;
    let mut stack = vec![0; STACK_BYTES];

    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).ok()?;
    // SAFETY: this thread sleeps until the child has exited, so the child stands in for it: it alone
    // uses the borrowed values and the thread's storage. It runs no signal handler, since all signals
    // are blocked, and a few system calls fit its stack.
    let pid = unsafe { clone(child, &mut stack, flags, None) };
    // With no exit signal, a host program's SIGCHLD handler and its `wait` never see the child.
    let _ = pid.map(|pid| waitpid(pid, Some(WaitPidFlag::__WCLONE)));
    let _ = signals.thread_set_mask();
    result
}

//! Starting, replacing and ending processes.

use std::ffi::{CStr, CString};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal};
use rustix::process::{Pid, WaitOptions};

/// Runs `child` in a copy of this process, in the given new namespaces. The copy never returns.
///
/// `child` may allocate, but must take no other lock: in a threaded program one may be held for ever.
pub(crate) fn spawn(namespaces: CloneFlags, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // The link count of this directory is two more than the number of threads.
    if rustix::fs::stat(c"/proc/self/task")?.st_nlink == 3 {
        return spawn_from_only_thread(namespaces, child);
    }
    // Only the C library's fork leaves the allocator usable, and only clone makes namespaces.
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the copy runs only `child`, which keeps to the rule above, and then `_exit`.
    let between = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => exit_with(|| {
            let answer = match spawn_from_only_thread(namespaces | CloneFlags::CLONE_PARENT, child) {
                Ok(pid) => pid.as_raw_pid(),
                Err(error) => -error.raw_os_error().unwrap_or(libc::EIO),
            };
            writer.write_all(&answer.to_ne_bytes()).map_or(1, |()| 0)
        }),
        pid => Pid::from_raw(pid),
    };
    drop(writer);
    let mut answer = [0; 4];
    let read = reader.read_exact(&mut answer);
    // A host program that ignores SIGCHLD has reaped it already.
    let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(between, WaitOptions::empty()));
    read?;
    let answer = i32::from_ne_bytes(answer);
    Pid::from_raw(answer.max(0)).ok_or_else(|| io::Error::from_raw_os_error(-answer))
}

/// [`spawn`] for a process that is known to have one thread.
pub(crate) fn spawn_from_only_thread(flags: CloneFlags, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    let flags = (flags.bits() | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: with no stack and no shared memory this is a fork, and no other thread holds a lock.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) };
    match checked(pid).map(|pid| Pid::from_raw(pid as i32))? {
        Some(pid) => Ok(pid),
        None => exit_with(child),
    }
}

fn exit_with(child: impl FnOnce() -> i32) -> ! {
    let code = catch_unwind(AssertUnwindSafe(child)).unwrap_or(125);
    // SAFETY: `_exit` takes no pointer, and skips the handlers that belong to the parent.
    unsafe { libc::_exit(code) }
}

/// Replaces this single-threaded process, looking the program up in `path`, which starts with `PATH=`.
pub(crate) fn execute(program: &CStr, argv: &[CString], env: &[CString], path: Option<&CStr>) -> io::Error {
    unsafe extern "C" {
        static mut environ: *const *const libc::c_char;
    }
    let pointers = |list: &[CString]| {
        list.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>()
    };
    let (argv, env) = (pointers(argv), pointers(env));
    let for_search = [path.map_or(std::ptr::null(), CStr::as_ptr), std::ptr::null()];
    // SAFETY: the lists end in a null pointer and outlive the call, and no other thread reads `environ`.
    unsafe {
        let former = environ;
        environ = for_search.as_ptr();
        libc::execvpe(program.as_ptr(), argv.as_ptr(), env.as_ptr());
        environ = former;
    }
    io::Error::last_os_error()
}

/// This process keeps its share of the processor, but on waking waits for its turn.
pub(crate) fn stop_preempting() {
    // SAFETY: the kernel only reads the parameter. A failure leaves the process as it was.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}

pub(crate) fn restore_default_action(signal: Signal) -> io::Result<()> {
    // SAFETY: the default action runs no code of ours.
    unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
    Ok(())
}

/// Closes every descriptor but `kept`. Only for a process made by [`spawn`], which never returns to
/// the owners of the others.
pub(crate) fn close_all_except(kept: &mut [RawFd]) -> io::Result<()> {
    kept.sort_unstable();
    let mut first = 0;
    for &mut fd in kept {
        if first < fd as u32 {
            close_range(first, fd as u32 - 1, 0)?;
        }
        first = fd as u32 + 1;
    }
    close_range(first, u32::MAX, 0)
}

/// Under the same condition as [`close_all_except`].
pub(crate) fn close_parents(fd: BorrowedFd<'_>) -> io::Result<()> {
    close_range(fd.as_raw_fd() as u32, fd.as_raw_fd() as u32, 0)
}

pub(crate) fn close_on_exec_beyond_stdio() -> io::Result<()> {
    close_range(3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
}

fn close_range(first: u32, last: u32, flags: u32) -> io::Result<()> {
    // SAFETY: it takes no pointer; the callers say why the descriptors are theirs to close.
    checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) }).map(drop)
}

/// The descriptor with this number, if it is open and a new program would inherit it.
pub(crate) fn inherited(fd: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: F_GETFD takes no pointer. What came without close-on-exec is the caller's: nothing here closes it.
    unsafe { (libc::fcntl(fd, libc::F_GETFD) == 0).then(|| BorrowedFd::borrow_raw(fd)) }
}

pub(super) fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

//! Signals and the terminal, for a wrapper that should not be noticed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

const FORWARDED: [Signal; 10] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

/// Takes this process's signals for as long as it lives.
pub(super) struct Signals {
    former_mask: SigSet,
    fd: SignalFd,
    /// The terminal, if this process's group has it.
    foreground: Option<File>,
}

impl Signals {
    pub(super) fn take() -> io::Result<Self> {
        let forwarded = SigSet::from_iter(FORWARDED);
        let fd = SignalFd::with_flags(&forwarded, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let foreground = File::open("/dev/tty").ok().filter(is_foreground);
        Ok(Self { former_mask: forwarded.thread_swap_mask(SigmaskHow::SIG_BLOCK)?, fd, foreground })
    }

    pub(super) fn next(&self) -> Option<Signal> {
        Signal::try_from(self.fd.read_signal().ok()??.ssi_signo as i32).ok()
    }

    /// Stops this process as the command has stopped, so that the shell sees it.
    pub(super) fn suspend(&self) -> io::Result<()> {
        let stop = SigSet::from(Signal::SIGTSTP);
        nix::sys::signal::raise(Signal::SIGTSTP)?;
        stop.thread_unblock()?;
        Ok(stop.thread_block()?)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // A shell in the sandbox cannot hand the terminal back: our group has no number in there.
        if let Some(terminal) =
            self.foreground.take().filter(|terminal| !is_foreground(terminal) && is_abandoned(terminal))
        {
            let _ = SigSet::from(Signal::SIGTTOU).thread_block();
            let _ = nix::unistd::tcsetpgrp(terminal, nix::unistd::getpgrp());
        }
        // What came for the command is spent.
        while self.next().is_some() {}
        let _ = self.former_mask.thread_set_mask();
    }
}

fn is_foreground(terminal: &File) -> bool {
    nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp())
}

fn is_abandoned(terminal: &File) -> bool {
    nix::unistd::tcgetpgrp(terminal).and_then(|group| nix::sys::signal::killpg(group, None)).is_err()
}

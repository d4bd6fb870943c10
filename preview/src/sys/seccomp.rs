//! Seccomp user notification.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::sock_filter;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::process::checked;

/// Confines this thread and its descendants, and returns the descriptor on which their calls arrive.
pub(crate) fn install(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Once a call is being served, a signal must not restart it: the supervisor may have performed it.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the length is the slice's, and the kernel only reads the program.
    let listener = checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    // SAFETY: seccomp has just returned it, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

#[derive(Debug)]
pub(crate) struct Listener(OwnedFd);

impl Listener {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        let listener = Self(fd);
        listener.share_core(true);
        listener
    }

    /// Whether each side wakes the other on its own core. Kernels before 6.6 refuse, and are slower.
    pub(crate) fn share_core(&self, shares: bool) {
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, usize::from(shares)) };
    }

    /// On older kernels, [`Self::receive`] goes on waiting when the last process has gone.
    pub(crate) fn stops_waiting_once_unused() -> bool {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let numbers = release.split(['.', '-']).take(2).map(|number| number.parse().unwrap_or(0));
        numbers.ge([6, 12])
    }

    pub(crate) fn is_unused(&self) -> bool {
        let mut polled = [PollFd::new(self, PollFlags::IN)];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        polled[0].revents().contains(PollFlags::HUP)
    }

    pub(crate) fn receive(&self) -> Result<libc::seccomp_notif, Errno> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut notification = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification).map(|_| notification)
    }

    /// Whether the caller is still held, so that what was read under its process id was its own.
    pub(crate) fn is_waiting(&self, mut id: u64) -> bool {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id).is_ok()
    }

    /// Leaves the call to the kernel.
    pub(crate) fn resume(&self, id: u64) {
        self.send(id, Ok(0), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    pub(crate) fn finish(&self, id: u64, result: Result<usize, Errno>) {
        self.send(id, result, 0);
    }

    /// Gives the caller a copy of `fd`, in place of `replaced` if one is named, and returns its number.
    pub(crate) fn give(
        &self,
        id: u64,
        fd: BorrowedFd<'_>,
        replaced: Option<RawFd>,
        close_on_exec: bool,
    ) -> Result<RawFd, Errno> {
        let flags = if replaced.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD } else { 0 };
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: flags as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: replaced.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    fn send(&self, id: u64, result: Result<usize, Errno>, flags: u32) {
        let error = result.err().map_or(0, |errno| -errno.raw_os_error());
        let mut response = libc::seccomp_notif_resp { id, val: result.unwrap_or(0) as i64, error, flags };
        // It fails only if the caller has died meanwhile.
        let _ = rustix::io::retry_on_intr(|| self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response));
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
        // SAFETY: each caller in this file passes the structure that its request is defined with.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            -1 => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
            result => Ok(result),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! The thread that is held in a system call: its memory, descriptors and credentials.
//!
//! It can change all of these at any moment, so nothing read here may be trusted to stay as it was.

use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut, Read};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::processes::StatusFile;
use crate::view::tree::errno_of;

const PAGE: u64 = 4096;
/// The kernel's own limit on one argument.
const LONGEST_ARGUMENT: usize = 128 * 1024;
/// It allows 6 MiB of them at the most, pointers included.
const MOST_ARGUMENT_BYTES: usize = 6 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    /// The notification that it waits on.
    pub id: u64,
    pub thread: i32,
}

#[derive(Debug, Default)]
pub(super) struct Status {
    pub process: i32,
    pub umask: u32,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub is_traced: bool,
    /// As the sandbox numbers them.
    pub inner_process: i32,
    pub inner_thread: i32,
    pub inner_group: i32,
}

impl Caller {
    pub(super) fn read(self, address: u64, buffer: &mut [u8]) -> Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        let thread = nix::unistd::Pid::from_raw(self.thread);
        match process_vm_readv(thread, &mut [IoSliceMut::new(buffer)], &remote) {
            Ok(read) if read == remote[0].len => Ok(()),
            _ => Err(Errno::FAULT),
        }
    }

    pub(super) fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written =
            process_vm_writev(nix::unistd::Pid::from_raw(self.thread), &[IoSlice::new(bytes)], &remote);
        if written == Ok(bytes.len()) { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub(super) fn bytes(self, address: u64, length: u64, longest: u64) -> Result<Vec<u8>> {
        let mut bytes =
            vec![0; Some(length).filter(|&length| length <= longest).ok_or(Errno::INVAL)? as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn words<const N: usize>(self, address: u64) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut()).map(|()| words.map(u64::from_ne_bytes))
    }

    pub(super) fn path(self, address: u64) -> Result<Vec<u8>> {
        self.text(address, libc::PATH_MAX as usize)
    }

    /// Read in pieces that stay within a page, as the next may not be mapped.
    fn text(self, mut address: u64, longest: usize) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < longest {
            let start = text.len();
            let piece = (PAGE - address % PAGE).min(if start == 0 { 256 } else { PAGE });
            text.resize(start + piece as usize, 0);
            self.read(address, &mut text[start..])?;
            if let Some(end) = text[start..].iter().position(|&byte| byte == 0) {
                text.truncate(start + end);
                break;
            }
            address += piece;
        }
        if text.len() < longest { Ok(text) } else { Err(Errno::NAMETOOLONG) }
    }

    pub(super) fn arguments(self, mut list: u64) -> Result<Vec<OsString>> {
        let (mut arguments, mut size) = (Vec::new(), 0);
        while list != 0 {
            let [address @ (1..)] = self.words(list)? else { break };
            let mut argument = self.text(address, LONGEST_ARGUMENT).map_err(|_| Errno::TOOBIG)?;
            argument.shrink_to_fit();
            size += argument.len() + 9;
            if size > MOST_ARGUMENT_BYTES {
                return Err(Errno::TOOBIG);
            }
            arguments.push(OsString::from_vec(argument));
            list += 8;
        }
        Ok(arguments)
    }

    /// The link in the host's `/proc` for a descriptor, or for the working directory.
    pub(super) fn link(self, fd: RawFd) -> String {
        match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{fd}", self.thread),
        }
    }

    pub(super) fn path_of(self, fd: RawFd) -> Result<PathBuf> {
        match rustix::fs::readlink(self.link(fd), Vec::new()) {
            Ok(path) => Ok(OsString::from_vec(path.into_bytes()).into()),
            Err(Errno::NOENT) => Err(Errno::BADF),
            Err(errno) => Err(errno),
        }
    }

    /// A copy of one of its descriptors.
    pub(super) fn descriptor(self, fd: RawFd) -> Result<OwnedFd> {
        let open =
            |pid| rustix::process::pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, PidfdFlags::empty());
        let process = open(self.thread).or_else(|_| open(self.status()?.process))?;
        rustix::process::pidfd_getfd(process, fd, PidfdGetfdFlags::empty())
    }

    pub(super) fn proc_file(self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        let file = std::fs::File::open(format!("/proc/{}/{name}", self.thread));
        // Through `take`, which spares two calls that ask for the size.
        file.and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes)).map_err(errno_of)?;
        Ok(bytes)
    }

    pub(super) fn most_descriptors(self) -> Option<u64> {
        let limits = String::from_utf8(self.proc_file("limits").ok()?).ok()?;
        limits.split_once("Max open files")?.1.split_whitespace().next()?.parse().ok()
    }

    /// Keeps both threads to the core that this one runs on, while `act` runs and the caller stays held.
    /// Were this one to wake elsewhere, its answer would draw the caller away from its cache.
    pub(super) fn on_this_core<T>(self, act: impl FnOnce() -> T) -> T {
        let (core, mut only) = (sched_getcpu(), CpuSet::new());
        let pinned = [Pid::from_raw(self.thread), None].map(|thread| {
            let former = sched_getaffinity(thread).ok().filter(|cores| cores.is_set(core))?;
            only.set(core);
            sched_setaffinity(thread, &only).ok().map(|()| (thread, former))
        });
        let result = act();
        for (thread, former) in pinned.into_iter().flatten() {
            // It fails only if the caller has died.
            let _ = sched_setaffinity(thread, &former);
        }
        result
    }

    /// Whether a signal waits that would have interrupted the call. One for the process goes to its first thread.
    pub(super) fn has_signal(self) -> bool {
        let status = StatusFile::from(self.proc_file("status").unwrap_or_default());
        let set = |key| status.number(key, 16).unwrap_or_default();
        let shared = if status.number("Tgid", 10) == Some(self.thread as u64) { set("ShdPnd") } else { 0 };
        (set("SigPnd") | shared) & !set("SigBlk") != 0
    }

    pub(super) fn status(self) -> Result<Status> {
        let status = StatusFile::from(self.proc_file("status")?);
        let number = |key, radix| status.number(key, radix).ok_or(Errno::IO);
        Ok(Status {
            process: number("Tgid", 10)? as i32,
            umask: number("Umask", 8)? as u32,
            uid: number("Uid", 10)? as u32,
            gid: number("Gid", 10)? as u32,
            groups: status.numbers("Groups", 10).map(|id| id as u32).collect(),
            is_traced: number("TracerPid", 10)? != 0,
            inner_process: number("NStgid", 10)? as i32,
            inner_thread: number("NSpid", 10)? as i32,
            inner_group: number("NSpgid", 10)? as i32,
        })
    }
}

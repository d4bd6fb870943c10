//! Starting the sandbox, and the code that runs inside it before the command does.

mod bpf;
pub(crate) mod channel;
pub(crate) mod command;
pub(crate) mod dev;
pub(crate) mod filter;
pub(crate) mod ids;
mod init;
pub(crate) mod mounts;
pub(crate) mod passed;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions};

use self::channel::{Answer, Arrangement, Channel, Request, Whom};
use self::ids::Ids;
use self::passed::Passed;
use crate::observed::During;
use crate::{SetupError, Spec, Step, locked, processes, sys};

/// The supervisor's hold on a sandbox.
#[derive(Debug)]
pub(crate) struct Sandbox {
    pub init: Pid,
    pub events: Channel,
    pub ids: Ids,
    process: Arc<OwnedFd>,
    /// This process ends with the call, and leaves init to be reaped by another.
    is_transparent: bool,
    requests: Mutex<Channel>,
    to_command: Channel,
    released: Once,
}

impl Sandbox {
    /// Starts on what every sandbox has. The command waits for [`Self::describe`] and then [`Self::arrange`].
    pub(crate) fn launch(is_transparent: bool) -> Result<Self, SetupError> {
        let (requests, inner_requests) = Channel::pair().during(Step::Supervise)?;
        let (events, inner_events) = Channel::pair().during(Step::Supervise)?;
        let (to_command, command_inbox) = Channel::pair().during(Step::Supervise)?;
        let start = init::Start {
            is_transparent,
            requester: &requests,
            requests: &inner_requests,
            events: &inner_events,
            to_command: &to_command,
            command_inbox: &command_inbox,
        };
        let namespaces = CloneFlags::CLONE_NEWUSER
            | CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWPID
            | CloneFlags::CLONE_NEWIPC;
        let init = retry_while_namespaces_drain(|| sys::process::spawn(namespaces, || init::main(&start)))
            .during(Step::Namespaces)?;
        // A new process may be queued behind its parent, and the longest steps are in init's child.
        std::thread::yield_now();
        let process = rustix::process::pidfd_open(init, PidfdFlags::empty()).during(Step::Supervise)?;
        let ids = Ids::map_into(init).during(Step::IdMap).inspect_err(|_| {
            kill(&process);
            reap(&process);
        })?;
        let (process, requests) = (Arc::new(process), Mutex::new(requests));
        let sandbox =
            Self { init, events, ids, process, is_transparent, requests, to_command, released: Once::new() };
        sandbox.tell(&());
        Ok(sandbox)
    }

    pub(crate) fn describe(&self, spec: &Spec, passed: &Passed) -> Result<(), SetupError> {
        let streams: Vec<_> = spec.stdio.iter().flatten().map(AsFd::as_fd).collect();
        self.to_command.send(&command::describe(spec, passed)?, &streams).during(Step::Supervise)
    }

    pub(crate) fn arrange(&self, arrangement: &Arrangement) {
        self.tell(arrangement);
    }

    /// If init has failed by now, its own account is waiting among the events.
    fn tell(&self, message: &impl serde::Serialize) {
        let _ = locked(&self.requests).send(message, &[]);
    }

    pub(crate) fn ask(&self, request: &Request) -> Result<(), SetupError> {
        self.exchange(request, &[]).map(drop)
    }

    pub(crate) fn exchange(
        &self,
        request: &Request,
        fds: &[BorrowedFd<'_>],
    ) -> Result<Option<OwnedFd>, SetupError> {
        let requests = locked(&self.requests);
        requests.send(request, fds).during(Step::Supervise)?;
        let (answer, mut fds) = requests.receive::<Answer>().during(Step::Supervise)?;
        answer.map(|()| fds.pop()).map_err(Into::into)
    }

    pub(crate) fn signal(&self, signal: Signal, whom: Whom) {
        // It fails only once the sandbox has ended.
        let _ = self.ask(&Request::Signal { signal: signal as i32, whom });
    }

    /// The kernel takes every other process down with init.
    pub(crate) fn kill(&self) {
        kill(&self.process);
    }

    /// Returns once init is gone, which is after every other process and the mounts.
    pub(crate) fn wait(&self) {
        reap(&self.process);
    }

    /// Their directories in the sandbox's own `/proc`, apart from init's.
    pub(crate) fn processes(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let proc = PathBuf::from(format!("/proc/{}/root/proc", self.init));
        processes::list(&proc).map(move |pid| proc.join(pid.to_string()))
    }

    /// Lets init go. Only the first call does anything.
    pub(crate) fn release(&self) {
        self.released.call_once(|| self.close());
    }

    fn close(&self) {
        // Init clears up and exits on seeing this. Should a command still run, it exits at once.
        locked(&self.requests).close();
        let is_left_to_another = if self.is_transparent {
            orphans_are_reaped()
        } else {
            let process = Arc::clone(&self.process);
            std::thread::Builder::new().spawn(move || reap(&process)).is_ok()
        };
        if !is_left_to_another {
            self.wait();
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.release();
    }
}

/// Process 1 of a container is often `sleep` or an application, under which each call would leave a zombie.
fn orphans_are_reaped() -> bool {
    /// The kernel gives the host's own pid namespace this inode.
    const HOST: u64 = 0xEFFF_FFFC;
    const REAPERS: [&str; 7] =
        ["systemd", "init", "tini", "docker-init", "dumb-init", "catatonit", "s6-svscan"];
    rustix::fs::stat(c"/proc/self/ns/pid").is_ok_and(|namespace| namespace.st_ino == HOST)
        || std::fs::read_to_string("/proc/1/comm").is_ok_and(|name| REAPERS.contains(&name.trim_end()))
}

fn kill(process: &OwnedFd) {
    let _ = rustix::process::pidfd_send_signal(process, rustix::process::Signal::KILL);
}

fn reap(process: &OwnedFd) {
    // This fails only if it has been reaped already.
    let _ = rustix::io::retry_on_intr(|| {
        rustix::process::waitid(WaitId::PidFd(process.as_fd()), WaitIdOptions::EXITED)
    });
}

/// The kernel frees old namespaces late, so a burst of calls can meet the limit for a moment.
fn retry_while_namespaces_drain<T>(mut create: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for delay in [1, 4, 15, 30, 50, 100, 200, 400] {
        match create() {
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                std::thread::sleep(Duration::from_millis(delay));
            }
            result => return result,
        }
    }
    create()
}

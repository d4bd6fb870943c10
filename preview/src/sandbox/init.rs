//! Process 1 of the sandbox: it mounts, reaps, passes on signals, and ends everything when it ends.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};
use rustix::process::WaitOptions;

use super::channel::{Answer, Channel, Event, Overlay, Request, Whom};
use super::command;
use super::mounts::Mounts;
use crate::observed::During;
use crate::view::tree::Tree;
use crate::{EndedProcess, Exit, SetupError, Step, processes, sys};

/// Time for what outlives the command by a moment, such as the `tee` in `> >(tee log)`, to finish.
const STRAGGLER_GRACE: Duration = Duration::from_millis(100);
const MOST_NAMED_PROCESSES: usize = 50;
const EVERYONE: Pid = Pid::from_raw(-1);

pub(super) struct Start<'a> {
    /// The command may be passed more than the standard streams.
    pub is_transparent: bool,
    /// The supervisor's end of `requests`.
    pub requester: &'a Channel,
    pub requests: &'a Channel,
    pub events: &'a Channel,
    pub to_command: &'a Channel,
    pub command_inbox: &'a Channel,
}

pub(super) fn main(start: &Start<'_>) -> i32 {
    let Err(error) = run(start) else { return 0 };
    // If the supervisor is gone there is nobody to tell.
    let _ = start.events.send(&Event::Failed(error.into()), &[]);
    1
}

fn run(
    start @ &Start { requests, events, to_command, command_inbox, .. }: &Start<'_>,
) -> Result<(), SetupError> {
    // Init learns of a supervisor's death by its end closing, so no process in here may hold one.
    let mut channels =
        [command_inbox, requests, events, to_command].map(|channel| channel.as_fd().as_raw_fd());
    if start.is_transparent {
        sys::process::close_parents(start.requester.as_fd())
    } else {
        sys::process::close_all_except(&mut [&[0, 1, 2], &channels[..]].concat())
    }
    .during(Step::Supervise)?;
    let callers_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).during(Step::Supervise)?;
    sys::process::restore_default_action(Signal::SIGCHLD).during(Step::Supervise)?;
    let become_command = || command::main(command_inbox, events, callers_mask);
    let command =
        sys::process::spawn_from_only_thread(CloneFlags::empty(), become_command).during(Step::Namespaces)?;
    // The caller waits for its pipes to close.
    sys::process::close_all_except(&mut channels[1..]).during(Step::Supervise)?;

    // No file can be made until the ids are mapped.
    requests.receive::<()>().during(Step::Supervise)?;
    let mut mounts = Mounts::seal_host()?;
    let (arrangement, _) = requests.receive().during(Step::Supervise)?;
    mounts.arrange(&arrangement)?;
    // Landlock's rules on directories that an overlay then covered would grant nothing.
    send_writable(to_command, &arrangement.overlays).during(Step::Landlock)?;

    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let signals = SignalFd::with_flags(&SigSet::all(), flags).during(Step::Supervise)?;
    let command = Pid::from_raw(command.as_raw_pid());
    let mut init = Init { command, mounts, signals, sent_to_group: SigSet::empty(), requests, events };
    let finished = init.serve().during(Step::Supervise)?;
    events.send(&finished, &[]).during(Step::Supervise)?;

    // The caller has its answer before the slow part: clearing up, and unmounting as init exits.
    let _ = rustix::process::setsid();
    sys::process::stop_preempting();
    while let Ok((request, fds)) = requests.receive() {
        init.answer(request, fds.first()).during(Step::Supervise)?;
    }
    if arrangement.stages.is_some() {
        init.mounts.clear_up();
    }
    Ok(())
}

fn send_writable(to_command: &Channel, overlays: &[Overlay]) -> io::Result<()> {
    let direct = overlays.iter().filter(|overlay| overlay.direct).map(|overlay| Path::new(&overlay.root));
    let roots = direct.chain(["/dev", "/proc"].map(Path::new));
    let handles = roots.map(|root| Tree::HOST.handle(root)).collect::<Result<Vec<_>, _>>()?;
    to_command.send(&(), &handles.iter().map(AsFd::as_fd).collect::<Vec<_>>())
}

struct Init<'a> {
    command: Pid,
    mounts: Mounts,
    signals: SignalFd,
    /// Init shares the caller's process group, so it sees what is sent to the whole of it.
    sent_to_group: SigSet,
    requests: &'a Channel,
    events: &'a Channel,
}

impl Init<'_> {
    fn serve(&mut self) -> io::Result<Event> {
        let mut exited: Option<(Exit, Instant)> = None;
        loop {
            let grace = exited.map(|(_, at)| STRAGGLER_GRACE.saturating_sub(at.elapsed()));
            let timeout = grace.and_then(|grace| grace.try_into().ok());
            let mut fds =
                [PollFd::new(self.requests, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
            let has_request = !fds[0].revents().is_empty();
            while let Some(info) = self.signals.read_signal()? {
                Signal::try_from(info.ssi_signo as i32)
                    .into_iter()
                    .for_each(|signal| self.sent_to_group.add(signal));
            }
            if has_request {
                // This fails when the supervisor dies, however it dies, and the sandbox goes with init.
                let (request, fds) = self.requests.receive()?;
                self.answer(request, fds.first())?;
            }
            let others_remain = self.reap(&mut exited)?;
            match exited {
                Some((exit, _)) if !others_remain => return Ok(Event::Finished { exit, ended: Vec::new() }),
                Some((exit, at)) if at.elapsed() >= STRAGGLER_GRACE => {
                    return Ok(Event::Finished { exit, ended: end_the_rest() });
                }
                _ => {}
            }
        }
    }

    fn reap(&self, exited: &mut Option<(Exit, Instant)>) -> io::Result<bool> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(None) => return Ok(true),
                Err(rustix::io::Errno::CHILD) => return Ok(false),
                Err(errno) => return Err(errno.into()),
                Ok(Some((pid, _))) if pid.as_raw_pid() != self.command.as_raw() => {}
                Ok(Some((_, status))) => {
                    let exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                    *exited = exit.map(|exit| (exit, Instant::now())).or(*exited);
                    if status.stopping_signal() == Some(libc::SIGTSTP) {
                        self.events.send(&Event::Suspended, &[])?;
                    }
                }
            }
        }
    }

    fn answer(&mut self, request: Request, network: Option<&OwnedFd>) -> io::Result<()> {
        let mut answered = None;
        let result = match request {
            Request::Overlay(overlay) => self.mounts.overlay(&overlay),
            Request::Cover(cover) => self.mounts.cover(&cover),
            Request::Detach(path) => self.mounts.detach(path.as_ref()),
            Request::Forget(root) => self.mounts.forget(root.as_ref()),
            Request::BringUpLoopback => {
                enter(network).and_then(|()| crate::net::bring_up()).during(Step::Network)
            }
            Request::Socket { family, kind, protocol } => make_socket(network, family, kind, protocol)
                .map(|made| answered = Some(made))
                .during(Step::Network),
            Request::OpenInside(path) => enter(network)
                .and_then(|()| Ok(Tree::HOST.open(path.as_ref(), OFlags::RDONLY, Mode::empty())?))
                .map(|file| answered = Some(file))
                .during(Step::Proc),
            Request::Signal { signal, whom } => self.signal(signal, whom).during(Step::Supervise),
        };
        let answer: Answer = result.map_err(Into::into);
        self.requests.send(&answer, answered.as_ref().map(AsFd::as_fd).as_slice())
    }

    fn signal(&mut self, signal: i32, whom: Whom) -> Result<(), Errno> {
        let signal = Signal::try_from(signal)?;
        // The caller's group has no number in this namespace.
        let in_callers_group = |pid| nix::unistd::getpgid(Some(pid)) == Ok(Pid::from_raw(0));
        let targets = match whom {
            Whom::Everyone => vec![EVERYONE],
            Whom::CallersGroup => others().filter(|&pid| in_callers_group(pid)).collect(),
            Whom::Command => {
                let has_it = self.sent_to_group.contains(signal) && in_callers_group(self.command);
                self.sent_to_group.remove(signal);
                if has_it { Vec::new() } else { vec![self.command] }
            }
        };
        for target in targets {
            // It may have exited meanwhile.
            let _ = nix::sys::signal::kill(target, signal);
        }
        Ok(())
    }
}

fn enter(network: Option<&OwnedFd>) -> io::Result<()> {
    Ok(nix::sched::setns(network.ok_or(Errno::EBADF)?, CloneFlags::CLONE_NEWNET)?)
}

fn make_socket(network: Option<&OwnedFd>, family: u16, kind: u32, protocol: u32) -> io::Result<OwnedFd> {
    enter(network)?;
    let protocol = protocol.try_into().ok().map(Protocol::from_raw);
    let (family, kind) = (AddressFamily::from_raw(family), SocketType::from_raw(kind));
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol)?)
}

fn others() -> impl Iterator<Item = Pid> {
    processes::list("/proc".as_ref()).map(Pid::from_raw)
}

/// The stage is read only after every possible writer is gone.
fn end_the_rest() -> Vec<EndedProcess> {
    let _ = nix::sys::signal::kill(EVERYONE, Signal::SIGSTOP);
    let name = |pid| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|line| !line.is_empty())?;
        let command = String::from_utf8_lossy(&line[..line.len().min(200)]).replace('\0', " ");
        Some(EndedProcess { command: command.trim_end().to_owned() })
    };
    let ended = others().filter_map(name).take(MOST_NAMED_PROCESSES).collect();
    let _ = nix::sys::signal::kill(EVERYONE, Signal::SIGKILL);
    let every_kind_of_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
    while rustix::io::retry_on_intr(|| rustix::process::wait(every_kind_of_child)).is_ok() {}
    ended
}

//! The supervisor: it stays outside the sandbox, and answers the command's system calls.

mod call;
mod caller;
mod drafts;
mod events;
mod fifos;
mod groups;
mod held;
mod live;
mod names;
mod nearby;
mod opens;
mod packs;
mod perform;
mod reads;
mod record;
mod removals;
mod resolve;
mod session;
mod signals;
mod sockets;
mod usage;
mod watchdog;
mod writes;

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::signal::Signal;
use rustix::io::{Errno, Result};

use self::call::{At, Call};
use self::caller::Caller;
use self::fifos::WaitingReaders;
use self::held::{Held, Reply};
use self::perform::AsCaller;
use self::record::Record;
use self::resolve::{Resolver, Target};
use self::sockets::InnerSockets;
use crate::net::Network;
use crate::sandbox::Sandbox;
use crate::sandbox::channel::Whom;
use crate::sandbox::filter::sees_working_directory;
use crate::sandbox::passed::Passed;
use crate::view::View;
use crate::{Control, Gate, QuickSet, Route, SetupError, Spec};

pub(crate) use self::session::run;

struct Supervisor<'a> {
    spec: &'a Spec,
    passed: &'a Passed,
    gate: Arc<dyn Gate>,
    control: &'a Control,
    sandbox: Arc<Sandbox>,
    view: View,
    held: Held,
    record: Record,
    resolver: Resolver,
    inner_sockets: Arc<InnerSockets>,
    network: Option<Arc<Network>>,
    /// Handles on the Unix sockets that a live run has bound on the host.
    own_sockets: Vec<OwnedFd>,
    own_links: live::OwnLinks,
    own_directories: live::OwnDirectories,
    drafts: Vec<drafts::Draft>,
    removals: removals::Removals,
    waiting_readers: RefCell<WaitingReaders>,
    has_started: bool,
    /// Every process is known to have the ids that the command began with.
    has_first_ids: bool,
    has_loopback: bool,
    has_ssh_copies: bool,
    /// Who made the latest call.
    last_thread: Option<i32>,
    /// Absolute paths outside the stage whose reading has been recorded and needs no second look.
    settled_reads: QuickSet<Vec<u8>>,
    /// Why the run cannot go on.
    failure: Option<SetupError>,
}

impl Supervisor<'_> {
    /// Returns whether there was one. Its caller may have been interrupted or killed since it called.
    fn answer_next_call(&mut self) -> bool {
        let Ok(notification) = self.held.listener.receive() else { return false };
        let caller = Caller { id: notification.id, thread: notification.pid as i32 };
        let answer = match call::decode(caller, &notification.data) {
            Ok(call) => self.answer(caller, call),
            // The memory of a program that may be run but not read is closed to the supervisor too.
            Err(Errno::FAULT) if notification.data.nr as libc::c_long != libc::SYS_connect => {
                self.resolver.only_working_directory = None;
                self.unresolved(Errno::FAULT, self.spec.guard_reads)
            }
            Err(errno) => Err(errno),
        };
        if matches!(answer, Err(Errno::LOOP)) {
            // The host may have put a link in a directory's place.
            self.resolver.forget_all();
        }
        if matches!(answer, Err(Errno::ROFS)) && self.spec.route == Route::Fast && self.control.is_over() {
            // After a wrong guess the caller is being killed. Until then it would print the error, and go on.
            return true;
        }
        if self.last_thread.replace(caller.thread).is_none_or(|last| last == caller.thread) {
            self.held.reply(caller, answer);
        } else {
            // Threads that work side by side would all be drawn to the supervisor's core.
            self.held.listener.share_core(false);
            self.held.reply(caller, answer);
            self.held.listener.share_core(true);
        }
        true
    }

    fn answer(&mut self, caller: Caller, call: Call) -> Result<Reply> {
        if !self.has_started {
            // Until its first exec the process is ours, and is confining itself.
            let Call::Exec { .. } = call else { return Ok(Reply::Resume) };
            self.has_started = true;
            self.resolver.only_working_directory =
                sees_working_directory(self.spec).then(|| self.spec.cwd.clone());
            self.failure = self.view.begin().err();
        }
        if self.failure.is_some() {
            self.sandbox.kill();
            return Err(Errno::IO);
        }
        self.land_closed_drafts();
        match call {
            Call::Open(open) => self.open(caller, open),
            Call::EnterHeld => {
                self.resolver.only_working_directory = None;
                Ok(Reply::Resume)
            }
            Call::Enter(at) => self.enter(caller, &at),
            Call::Access(at, access) => self.access(caller, &at, access),
            Call::Exec { program, argv } => self.exec(caller, &program, argv),
            Call::Change(at, change) => self.change(caller, &at, &change),
            Call::ReadAcl(at, name, buffer) => self.read_acl(caller, &at, &name, buffer),
            Call::ReadOtherAttribute => Ok(Reply::Resume),
            Call::Rename { from, to, flags } => self.rename(caller, &from, &to, flags),
            Call::Link { from, to } => self.link(caller, &from, &to),
            Call::Socket(call) => self.socket_call(caller, call),
            Call::MakeNetworkSocket => self.bring_up_loopback().map(|()| Reply::Resume),
            Call::SignalOwnGroup(signal) => self.signal_own_group(caller, signal),
            Call::ChangeIds => {
                self.has_first_ids = false;
                Ok(Reply::Resume)
            }
            Call::WatchOrConfine => {
                self.removals.are_ruled_out = true;
                Ok(Reply::Resume)
            }
            Call::SetCores => {
                self.held.may_pin = false;
                Ok(Reply::Resume)
            }
            Call::Mount => {
                let detail = "a program tried to mount or to change its root, which cannot be done in a preview; \
                              turn its own sandbox off, or have a person run it unwrapped";
                self.record.distort("nested-sandbox", detail);
                Err(Errno::PERM)
            }
            Call::Foreign => {
                self.record.distort(
                    "foreign-abi",
                    "32-bit system calls are refused; use a 64-bit build of the program",
                );
                Err(Errno::NOSYS)
            }
        }
    }

    /// The command shares the caller's process group, whose other members are not its to signal.
    fn signal_own_group(&self, caller: Caller, signal: i32) -> Result<Reply> {
        if signal == 0 || caller.status()?.inner_group != 0 {
            return Ok(Reply::Resume);
        }
        self.sandbox.signal(Signal::try_from(signal).or(Err(Errno::INVAL))?, Whom::CallersGroup);
        Ok(Reply::Done)
    }

    fn resolve(&mut self, caller: Caller, at: &At) -> Result<Target> {
        self.resolver.resolve(&self.view, caller, at)
    }

    fn as_caller(&self, caller: Caller, creates: bool) -> Result<AsCaller> {
        AsCaller::begin(caller, &self.view.ids, creates, self.has_first_ids)
    }
}

//! The process that confines itself and becomes the command.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use libc::sock_filter;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::channel::{Channel, Command, Event};
use super::passed::Passed;
use super::{filter, retry_while_namespaces_drain};
use crate::observed::During;
use crate::{SetupError, Spec, Step, sys};

/// What a root caller keeps: its power over files and over the sandbox's own processes and ports.
pub(crate) const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Runs in the supervisor.
pub(super) fn describe(spec: &Spec, passed: &Passed) -> Result<Command, SetupError> {
    let landlock_abi = sys::landlock::landlock_abi().during(Step::Landlock)?;
    let filter = filter::program(spec, passed, landlock_abi >= ABI::V9 as u32);
    Ok(Command {
        argv: spec.argv.clone(),
        env: spec.env.clone(),
        cwd: spec.cwd.clone().into(),
        transparent: spec.transparent,
        given_streams: spec.stdio.each_ref().map(Option::is_some),
        outputs: passed.outputs.iter().map(|&(number, _)| number).collect(),
        exposes_host: passed.exposes_host,
        landlock_abi,
        filter: filter.into_iter().map(|sock_filter { code, jt, jf, k }| (code, jt, jf, k)).collect(),
    })
}

/// The supervisor sends the [`Command`] to `inbox`, and then init the directories in which the kernel may write.
pub(super) fn main(inbox: &Channel, events: &Channel, callers_mask: SigSet) -> i32 {
    let event = match confine(inbox, events, callers_mask) {
        Ok(command) => Event::NotStarted(execute(&command).raw_os_error().unwrap_or(libc::EINVAL)),
        Err(error) => Event::Failed(error.into()),
    };
    // If the supervisor is gone there is nobody to tell.
    let _ = events.send(&event, &[]);
    127
}

fn confine(inbox: &Channel, events: &Channel, callers_mask: SigSet) -> Result<Command, SetupError> {
    // The longest step of all, so it overlaps with the supervisor's planning and init's mounts.
    retry_while_namespaces_drain(|| Ok(nix::sched::unshare(CloneFlags::CLONE_NEWNET)?))
        .during(Step::Namespaces)?;
    let network =
        rustix::fs::open(c"/proc/self/ns/net", OFlags::CLOEXEC, Mode::empty()).during(Step::Network)?;
    let (command, streams) = inbox.receive::<Command>().during(Step::Supervise)?;
    pass_descriptors(&command, streams).during(Step::Supervise)?;
    rustix::thread::set_no_new_privs(true).during(Step::Privileges)?;
    let program: Vec<_> =
        command.filter.iter().map(|&(code, jt, jf, k)| sock_filter { code, jt, jf, k }).collect();
    let listener = sys::seccomp::install(&program).during(Step::Seccomp)?;
    events.send(&Event::Confined, &[listener.as_fd(), network.as_fd()]).during(Step::Supervise)?;
    drop(listener);

    let ((), writable) = inbox.receive().during(Step::Supervise)?;
    rustix::process::chdir(&command.cwd).during_on(Step::WorkingDirectory, &command.cwd)?;
    restrict_paths(&command, writable).map_err(io::Error::other).during(Step::Landlock)?;
    let kept = if rustix::process::geteuid().is_root() { ROOT_CAPABILITIES } else { CapabilitySet::empty() };
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).during(Step::Privileges)?;
    sys::process::restore_default_action(Signal::SIGPIPE).during(Step::Supervise)?;
    let mask = if command.transparent { callers_mask } else { SigSet::empty() };
    mask.thread_set_mask().during(Step::Supervise).map(|()| command)
}

fn pass_descriptors(command: &Command, streams: Vec<OwnedFd>) -> io::Result<()> {
    let mut streams = streams.into_iter();
    let replacers = [dup2_stdin::<OwnedFd>, dup2_stdout, dup2_stderr];
    for (replace, _) in replacers.into_iter().zip(command.given_streams).filter(|&(_, is_given)| is_given) {
        replace(streams.next().ok_or(Errno::MFILE)?)?;
    }
    if !command.transparent {
        // Another program's terminal and process group are none of the command's business.
        rustix::process::setsid()?;
        sys::process::close_on_exec_beyond_stdio()?;
    }
    Ok(())
}

/// Read-only mounts stop most writes. Landlock adds FIFOs, devices, sockets and inherited directories,
/// and keeps the command from tracing or signalling init.
fn restrict_paths(
    command: &Command,
    writable: Vec<OwnedFd>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    if command.landlock_abi < ABI::V2 as u32 {
        return Err("its first version cannot allow a rename between directories".into());
    }
    let abi = ABI::from(command.landlock_abi.min(ABI::V9 as u32) as i32);
    // The kernel itself must bind sockets in overlays that are mounted later, for them to keep their names.
    let mut handled = AccessFs::from_all(abi) & !AccessFs::from_read(abi) & !AccessFs::MakeSock;
    if !command.exposes_host {
        // Read-only mounts refuse it already, and this right makes every open walk up its whole path.
        handled.remove(AccessFs::Truncate);
    }
    let granted = handled & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let mut ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled)?;
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut ruleset = ruleset.create()?;
    for root in writable {
        ruleset = ruleset.add_rule(PathBeneath::new(root, granted))?;
    }
    // So that `> /dev/stdout` reaches a file or terminal that the caller passed in.
    for output in command.outputs.iter().filter_map(|&number| sys::process::inherited(number)) {
        ruleset = ruleset.add_rule(PathBeneath::new(output, granted & AccessFs::from_file(abi)))?;
    }
    match ruleset.restrict_self()?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err("the kernel enforces only some of the rules".into()),
    }
}

fn execute(command: &Command) -> io::Error {
    let argv: Result<Vec<_>, _> = command.argv.iter().map(|word| CString::new(word.as_bytes())).collect();
    let pair = |(name, value): &(OsString, OsString)| {
        CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
    };
    let env: Result<Vec<_>, _> = command.env.iter().map(pair).collect();
    match (argv, env) {
        (Ok(argv), Ok(env)) if !argv.is_empty() => {
            sys::process::execute(&argv[0], &argv, &env, search_path(command).as_deref())
        }
        _ => io::Error::from_raw_os_error(libc::EINVAL),
    }
}

/// The command's `PATH=`, from the first directory that may have the program. Each try to execute is a round
/// trip to the supervisor, which a look is not.
fn search_path(command: &Command) -> Option<CString> {
    let mut path = command.env.iter().find(|(name, _)| name == "PATH")?.1.as_bytes();
    while let Some(end) = path.iter().position(|&byte| byte == b':')
        && matches!(Path::new(OsStr::from_bytes(&path[..end])).join(&command.argv[0]).try_exists(), Ok(false))
    {
        path = &path[end + 1..];
    }
    CString::new([b"PATH=", path].concat()).ok()
}

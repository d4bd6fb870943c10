//! System calls as the supervisor understands them.

use std::os::fd::RawFd;

use libc::c_long;
use rustix::fs::{Access, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use crate::sandbox::filter::{
    CHANGING_IDS, FOREIGN_CALLS, MOUNTING, NATIVE_ARCH, SYS_FCHMODAT2, SYS_RENAMEAT, WATCHING_OR_CONFINING,
};
use crate::view::acls::is_acl;

/// A path as the command gave it.
#[derive(Debug)]
pub(super) struct At {
    pub directory: RawFd,
    /// `None` for the descriptor itself.
    pub path: Option<Vec<u8>>,
    /// A link in the last place is followed.
    pub follow: bool,
}

#[derive(Debug)]
pub(super) enum Call {
    Open(Open),
    Enter(At),
    EnterHeld,
    Access(At, Access),
    Exec {
        program: At,
        argv: u64,
    },
    Change(At, Change),
    /// Into the buffer with this address and size.
    ReadAcl(At, Vec<u8>, (u64, u64)),
    ReadOtherAttribute,
    Rename {
        from: At,
        to: At,
        flags: RenameFlags,
    },
    Link {
        from: At,
        to: At,
    },
    Socket(SocketCall),
    /// Any socket but a Unix one.
    MakeNetworkSocket,
    SignalOwnGroup(i32),
    ChangeIds,
    WatchOrConfine,
    /// Those of a thread that is named by its number.
    SetCores,
    Mount,
    /// A 32-bit call.
    Foreign,
}

#[derive(Debug)]
pub(super) struct Open {
    pub at: At,
    pub flags: OFlags,
    pub mode: Mode,
    /// It came by `openat2`, whose flags lie in memory and whose extra rules only the kernel knows.
    pub is_extended: bool,
}

/// A change to one path.
#[derive(Debug)]
pub(super) enum Change {
    MakeDirectory(Mode),
    MakeNode(u32),
    MakeSymlink(Vec<u8>),
    Unlink,
    RemoveDirectory,
    Truncate(i64),
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    Times(Timestamps),
    SetAttribute { name: Vec<u8>, value: Vec<u8>, flags: XattrFlags },
    RemoveAttribute(Vec<u8>),
}

#[derive(Debug)]
pub(super) enum SocketCall {
    Connect(RawFd, Vec<u8>),
    Bind(RawFd, Vec<u8>),
    SendTo {
        socket: RawFd,
        address: Vec<u8>,
        flags: i32,
    },
    Listen(RawFd, i32),
    /// A Unix socket, or a pair whose numbers go to this address.
    Make {
        kind: i32,
        pair: Option<u64>,
    },
}

const CWD: u64 = libc::AT_FDCWD as u64;
const FOLLOW: u64 = 0;
const NO_FOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;

pub(super) fn decode(caller: Caller, data: &libc::seccomp_data) -> Result<Call> {
    if data.arch != NATIVE_ARCH || data.nr as u32 >= FOREIGN_CALLS {
        return Ok(Call::Foreign);
    }
    let (number, [a, b, c, d, e, f]) = in_current_form(data.nr.into(), data.args);
    let at = |directory: u64, address: u64, flags: u64| {
        let path = Some(caller.path(address)?)
            .filter(|path| !path.is_empty() || flags as i32 & libc::AT_EMPTY_PATH == 0);
        Ok::<_, Errno>(At { directory: directory as RawFd, path, follow: flags & NO_FOLLOW == 0 })
    };
    let descriptor = |fd: u64| match fd as RawFd {
        ..0 => Err(Errno::BADF),
        directory => Ok(At { directory, path: None, follow: true }),
    };
    let mode = |bits: u64| Mode::from_bits_truncate(bits as u32 & 0o7777);
    let open = |flags: u64, bits, is_extended| {
        let flags = OFlags::from_bits_retain(flags as u32);
        let stays = flags.contains(OFlags::NOFOLLOW) || flags.contains(OFlags::CREATE | OFlags::EXCL);
        Ok(Call::Open(Open {
            at: at(a, b, if stays { NO_FOLLOW } else { FOLLOW })?,
            flags,
            mode: mode(bits),
            is_extended,
        }))
    };
    let owner = |user: u64, group: u64| {
        let given = |id: u64| Some(id as u32).filter(|&id| id != u32::MAX);
        Change::Owner(given(user).map(Uid::from_raw), given(group).map(Gid::from_raw))
    };
    let set_attribute = || {
        let value = caller
            .bytes(c, d, 64 * 1024)
            .map_err(|errno| if errno == Errno::INVAL { Errno::TOOBIG } else { errno })?;
        Ok::<_, Errno>(Change::SetAttribute {
            name: caller.path(b)?,
            value,
            flags: XattrFlags::from_bits_retain(e as u32),
        })
    };
    let remove_attribute = || caller.path(b).map(Change::RemoveAttribute);
    let address = |address, length: u64| caller.bytes(address, u64::from(length as u32), 128);
    let timed = || if b == 0 { descriptor(a) } else { at(a, b, d) };
    Ok(match number {
        libc::SYS_openat => open(c, d, false)?,
        libc::SYS_openat2 => caller.words(c).and_then(|[flags, bits]| open(flags, bits, true))?,
        libc::SYS_chdir => Call::Enter(at(CWD, a, FOLLOW)?),
        libc::SYS_fchdir => Call::EnterHeld,
        libc::SYS_faccessat2 => Call::Access(at(a, b, d)?, Access::from_bits_retain(c as _)),
        libc::SYS_execveat => Call::Exec { program: at(a, b, e)?, argv: c },
        libc::SYS_mkdirat => Call::Change(at(a, b, NO_FOLLOW)?, Change::MakeDirectory(mode(c))),
        libc::SYS_mknodat => Call::Change(at(a, b, NO_FOLLOW)?, Change::MakeNode(c as u32)),
        libc::SYS_symlinkat => Call::Change(at(b, c, NO_FOLLOW)?, Change::MakeSymlink(caller.path(a)?)),
        libc::SYS_unlinkat if c as i32 & libc::AT_REMOVEDIR == 0 => {
            Call::Change(at(a, b, NO_FOLLOW)?, Change::Unlink)
        }
        libc::SYS_unlinkat => Call::Change(at(a, b, NO_FOLLOW)?, Change::RemoveDirectory),
        libc::SYS_truncate => Call::Change(at(CWD, a, FOLLOW)?, Change::Truncate(b as i64)),
        SYS_FCHMODAT2 => Call::Change(at(a, b, d)?, Change::Mode(mode(c))),
        libc::SYS_fchmod => Call::Change(descriptor(a)?, Change::Mode(mode(b))),
        libc::SYS_fchownat => Call::Change(at(a, b, e)?, owner(c, d)),
        libc::SYS_fchown => Call::Change(descriptor(a)?, owner(b, c)),
        libc::SYS_utimensat => Call::Change(timed()?, times(caller, c, 1)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => Call::Change(timed()?, times(caller, c, 1000)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => Call::Change(at(CWD, a, FOLLOW)?, whole_seconds(caller, b)?),
        libc::SYS_getxattr | libc::SYS_lgetxattr | libc::SYS_fgetxattr => match (number, caller.path(b)) {
            (libc::SYS_getxattr, Ok(name)) if is_acl(&name) => {
                Call::ReadAcl(at(CWD, a, FOLLOW)?, name, (c, d))
            }
            (libc::SYS_lgetxattr, Ok(name)) if is_acl(&name) => {
                Call::ReadAcl(at(CWD, a, NO_FOLLOW)?, name, (c, d))
            }
            (_, Ok(name)) if is_acl(&name) => Call::ReadAcl(descriptor(a)?, name, (c, d)),
            _ => Call::ReadOtherAttribute,
        },
        libc::SYS_setxattr => Call::Change(at(CWD, a, FOLLOW)?, set_attribute()?),
        libc::SYS_lsetxattr => Call::Change(at(CWD, a, NO_FOLLOW)?, set_attribute()?),
        libc::SYS_fsetxattr => Call::Change(descriptor(a)?, set_attribute()?),
        libc::SYS_removexattr => Call::Change(at(CWD, a, FOLLOW)?, remove_attribute()?),
        libc::SYS_lremovexattr => Call::Change(at(CWD, a, NO_FOLLOW)?, remove_attribute()?),
        libc::SYS_fremovexattr => Call::Change(descriptor(a)?, remove_attribute()?),
        libc::SYS_renameat2 => {
            let flags = RenameFlags::from_bits_retain(e as u32);
            Call::Rename { from: at(a, b, NO_FOLLOW)?, to: at(c, d, NO_FOLLOW)?, flags }
        }
        libc::SYS_linkat => {
            let stays = if e as i32 & libc::AT_SYMLINK_FOLLOW == 0 { NO_FOLLOW } else { FOLLOW };
            Call::Link { from: at(a, b, e | stays)?, to: at(c, d, NO_FOLLOW)? }
        }
        libc::SYS_connect => Call::Socket(SocketCall::Connect(a as RawFd, address(b, c)?)),
        libc::SYS_bind => Call::Socket(SocketCall::Bind(a as RawFd, address(b, c)?)),
        libc::SYS_sendto => {
            Call::Socket(SocketCall::SendTo { socket: a as RawFd, address: address(e, f)?, flags: d as i32 })
        }
        libc::SYS_listen => Call::Socket(SocketCall::Listen(a as RawFd, b as i32)),
        libc::SYS_socket if a as i32 != libc::AF_UNIX => Call::MakeNetworkSocket,
        libc::SYS_socket => Call::Socket(SocketCall::Make { kind: b as i32, pair: None }),
        libc::SYS_socketpair => Call::Socket(SocketCall::Make { kind: b as i32, pair: Some(d) }),
        libc::SYS_kill => Call::SignalOwnGroup(b as i32),
        libc::SYS_clone | libc::SYS_unshare => Call::Mount,
        libc::SYS_sched_setaffinity => Call::SetCores,
        libc::SYS_prctl => Call::WatchOrConfine,
        _ if CHANGING_IDS.contains(&number) => Call::ChangeIds,
        _ if WATCHING_OR_CONFINING.contains(&number) => Call::WatchOrConfine,
        _ if MOUNTING.contains(&number) => Call::Mount,
        _ => return Err(Errno::NOSYS),
    })
}

/// The call that an older one is short for.
fn in_current_form(number: c_long, arguments: [u64; 6]) -> (c_long, [u64; 6]) {
    let [a, b, c, d, ..] = arguments;
    let (number, [a, b, c, d, e]) = match number {
        libc::SYS_execve => (libc::SYS_execveat, [CWD, a, b, c, 0]),
        libc::SYS_faccessat => (libc::SYS_faccessat2, [a, b, c, 0, 0]),
        libc::SYS_fchmodat => (SYS_FCHMODAT2, [a, b, c, 0, 0]),
        SYS_RENAMEAT => (libc::SYS_renameat2, [a, b, c, d, 0]),
        #[cfg(target_arch = "x86_64")]
        _ => match number {
            libc::SYS_open => (libc::SYS_openat, [CWD, a, b, c, 0]),
            libc::SYS_creat => {
                (libc::SYS_openat, [CWD, a, (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u64, b, 0])
            }
            libc::SYS_access => (libc::SYS_faccessat2, [CWD, a, b, 0, 0]),
            libc::SYS_mkdir => (libc::SYS_mkdirat, [CWD, a, b, 0, 0]),
            libc::SYS_mknod => (libc::SYS_mknodat, [CWD, a, b, c, 0]),
            libc::SYS_unlink => (libc::SYS_unlinkat, [CWD, a, 0, 0, 0]),
            libc::SYS_rmdir => (libc::SYS_unlinkat, [CWD, a, libc::AT_REMOVEDIR as u64, 0, 0]),
            libc::SYS_symlink => (libc::SYS_symlinkat, [a, CWD, b, 0, 0]),
            libc::SYS_link => (libc::SYS_linkat, [CWD, a, CWD, b, 0]),
            libc::SYS_rename => (libc::SYS_renameat2, [CWD, a, CWD, b, 0]),
            libc::SYS_chmod => (SYS_FCHMODAT2, [CWD, a, b, 0, 0]),
            libc::SYS_chown => (libc::SYS_fchownat, [CWD, a, b, c, 0]),
            libc::SYS_lchown => (libc::SYS_fchownat, [CWD, a, b, c, NO_FOLLOW]),
            libc::SYS_utimes => (libc::SYS_futimesat, [CWD, a, b, 0, 0]),
            libc::SYS_futimesat => (libc::SYS_futimesat, [a, b, c, 0, 0]),
            _ => return (number, arguments),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return (number, arguments),
    };
    (number, [a, b, c, d, e, 0])
}

fn times(caller: Caller, address: u64, nanoseconds_per_unit: i64) -> Result<Change> {
    let now = libc::UTIME_NOW as u64;
    let (words, scale) =
        if address == 0 { ([0, now, 0, now], 1) } else { (caller.words(address)?, nanoseconds_per_unit) };
    let time = |at: usize| Timespec {
        tv_sec: words[at] as i64,
        tv_nsec: (words[at + 1] as i64).saturating_mul(scale),
    };
    Ok(Change::Times(Timestamps { last_access: time(0), last_modification: time(2) }))
}

#[cfg(target_arch = "x86_64")]
fn whole_seconds(caller: Caller, address: u64) -> Result<Change> {
    if address == 0 {
        return times(caller, 0, 1);
    }
    let [last_access, last_modification] =
        caller.words(address)?.map(|seconds| Timespec { tv_sec: seconds as i64, tv_nsec: 0 });
    Ok(Change::Times(Timestamps { last_access, last_modification }))
}

//! The seccomp filter: which calls go to the supervisor, and which simply fail.

use libc::{c_long, sock_filter};

use super::bpf::{Rule, Verdict, When, compile};
use super::passed::Passed;
use crate::{Route, Spec};

#[cfg(target_arch = "x86_64")]
pub(crate) const NATIVE_ARCH: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
pub(crate) const NATIVE_ARCH: u32 = 0xC000_00B7;

/// Numbers from here on belong to the x32 ABI.
pub(crate) const FOREIGN_CALLS: u32 = 0x4000_0000;
/// Later calls could change files unseen. Programs fall back, as they must on Linux 6.1.
pub(super) const LAST_REVIEWED_CALL: u32 = 462;
pub(crate) const SYS_FCHMODAT2: c_long = 452;

const WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;

/// Beside Unix sockets, the only ones that can be made.
const NETWORK_FAMILIES: [i32; 3] = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

pub(crate) const MOUNTING: [c_long; 9] = [
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];

pub(crate) const CHANGING_IDS: [c_long; 8] = [
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setfsuid,
    libc::SYS_setfsgid,
];

pub(crate) const WATCHING_OR_CONFINING: [c_long; 4] = [
    libc::SYS_inotify_add_watch,
    libc::SYS_fanotify_mark,
    libc::SYS_landlock_restrict_self,
    libc::SYS_seccomp,
];

const ALWAYS: [c_long; 20] = [
    libc::SYS_openat2,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_unlinkat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    SYS_RENAMEAT,
    libc::SYS_renameat2,
    libc::SYS_truncate,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_fchownat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_connect,
    libc::SYS_bind,
];

#[cfg(target_arch = "x86_64")]
pub(crate) const SYS_RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
pub(crate) const SYS_RENAMEAT: c_long = 38;

#[cfg(target_arch = "x86_64")]
const OLDER_FORMS: [c_long; 14] = [
    libc::SYS_creat,
    libc::SYS_mkdir,
    libc::SYS_mknod,
    libc::SYS_unlink,
    libc::SYS_rmdir,
    libc::SYS_symlink,
    libc::SYS_link,
    libc::SYS_rename,
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_FORMS: [c_long; 0] = [];

/// A live run's directory may be renamed by the host, so there it is looked up each time.
pub(crate) fn sees_working_directory(spec: &Spec) -> bool {
    spec.route == Route::Preview || (spec.route == Route::Fast && spec.guard_reads)
}

fn supervised(spec: &Spec, passed: &Passed, landlock_guards_sockets: bool) -> Vec<(c_long, When)> {
    let sees_reads = spec.route != Route::Fast || spec.guard_reads;
    let opening = |argument| if sees_reads { When::Always } else { When::AnyBit { argument, bits: WRITING } };
    let asks_to_write = |argument| When::AnyBit { argument, bits: libc::W_OK as u32 };
    let own_mounts = When::AnyBit { argument: 0, bits: libc::CLONE_NEWNS as u32 };
    let mut calls = vec![
        (libc::SYS_openat, opening(2)),
        (libc::SYS_faccessat, asks_to_write(2)),
        (libc::SYS_faccessat2, asks_to_write(2)),
        (libc::SYS_sendto, When::NotNull { argument: 4 }),
        (libc::SYS_listen, When::Always),
        (libc::SYS_clone, own_mounts),
        (libc::SYS_unshare, own_mounts),
        (libc::SYS_kill, When::Equals { argument: 0, value: 0 }),
        (libc::SYS_sched_setaffinity, When::AnyBit { argument: 0, bits: u32::MAX }),
    ];
    #[cfg(target_arch = "x86_64")]
    calls.extend([(libc::SYS_open, opening(1)), (libc::SYS_access, asks_to_write(1))]);
    let mut always = [&ALWAYS[..], &OLDER_FORMS, &MOUNTING].concat();
    if sees_working_directory(spec) {
        always.extend([libc::SYS_chdir, libc::SYS_fchdir]);
    }
    if spec.route == Route::Preview {
        always.extend(WATCHING_OR_CONFINING);
        calls.push((libc::SYS_prctl, When::Equals { argument: 0, value: libc::PR_SET_SECCOMP as u32 }));
    }
    // Only root can change them, but the ids may not be mapped yet, so root cannot be told here.
    if spec.guard_reads {
        always.extend(CHANGING_IDS);
    }
    // Root has a number for every user and group that an ACL can name.
    let is_root = rustix::process::geteuid().is_root();
    if spec.route != Route::Fast && !is_root {
        always.extend([libc::SYS_getxattr, libc::SYS_lgetxattr, libc::SYS_fgetxattr]);
    }
    if spec.route == Route::Preview && !passed.exposes_host {
        // What is open for writing is staged already, so calls on descriptors need no help.
        calls.push((libc::SYS_utimensat, When::NotNull { argument: 1 }));
        if !is_root {
            always.extend([libc::SYS_fchown, libc::SYS_fsetxattr]);
        }
    } else {
        always.extend([libc::SYS_utimensat, libc::SYS_fchmod, libc::SYS_fchown]);
        always.extend([libc::SYS_fsetxattr, libc::SYS_fremovexattr]);
    }
    calls.extend(NETWORK_FAMILIES.map(|family| (libc::SYS_socket, of_family(family))));
    if !landlock_guards_sockets {
        calls.extend([libc::SYS_socket, libc::SYS_socketpair].map(|call| (call, of_family(libc::AF_UNIX))));
    }
    calls.extend(always.into_iter().map(|call| (call, When::Always)));
    calls
}

/// Ways round the supervisor or out of the namespaces.
fn refusals() -> impl Iterator<Item = Rule> {
    let requests = [libc::TIOCSTI, libc::TIOCLINUX];
    let typing =
        requests.map(|request| (libc::SYS_ioctl, When::Equals { argument: 1, value: request as u32 }));
    let whole = [
        libc::SYS_socket,
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
        libc::SYS_open_by_handle_at,
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_keyctl,
    ];
    let refused = typing.into_iter().chain(whole.map(|call| (call, When::Always)));
    refused.map(|(call, when)| (call, when, Verdict::Refuse))
}

fn of_family(family: i32) -> When {
    When::Equals { argument: 0, value: family as u32 }
}

/// A socket is refused unless an earlier rule names its family.
pub(super) fn program(spec: &Spec, passed: &Passed, landlock_guards_sockets: bool) -> Vec<sock_filter> {
    let supervised = supervised(spec, passed, landlock_guards_sockets).into_iter();
    let supervised = supervised.map(|(call, when)| (call, when, Verdict::Supervise));
    compile(
        supervised.chain([(libc::SYS_socket, of_family(libc::AF_UNIX), Verdict::Allow)]).chain(refusals()),
    )
}

//! Imitates hosts that refuse part of the set-up, by making the same system calls fail in the same way.

use landlock::{AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr};
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::MaskedEq;
use seccompiler::{BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};

pub fn imitate(kind: &str) {
    let new_user = libc::CLONE_NEWUSER as u64;
    match kind {
        "container" => {
            fail(libc::ENOSYS, [always(libc::SYS_clone3)]);
            fail(libc::EPERM, [with_flag(libc::SYS_clone, 0, new_user), always(libc::SYS_unshare)]);
        }
        "no-mounts" => {
            let calls = [libc::SYS_mount, libc::SYS_mount_setattr, libc::SYS_fsopen, libc::SYS_open_tree];
            fail(libc::EACCES, calls.map(always));
        }
        "listener-taken" => {
            fail(libc::EBUSY, [with_flag(libc::SYS_seccomp, 1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)]);
        }
        "landlock-disabled" => fail(libc::EOPNOTSUPP, [always(libc::SYS_landlock_create_ruleset)]),
        "landlock-missing" => fail(libc::ENOSYS, [always(libc::SYS_landlock_create_ruleset)]),
        "old-kernel" => fail(libc::ENOSYS, [always(libc::SYS_mount_setattr)]),
        "inside-landlock" => {
            let access = AccessFs::WriteFile | AccessFs::Refer;
            let ruleset = Ruleset::default().handle_access(access).unwrap().create().unwrap();
            let everywhere = PathBeneath::new(PathFd::new("/").unwrap(), access);
            ruleset.add_rule(everywhere).unwrap().restrict_self().unwrap();
        }
        _ => panic!("unknown host: {kind}"),
    }
}

type Match = (i64, Vec<SeccompRule>);

fn always(call: i64) -> Match {
    (call, Vec::new())
}

fn with_flag(call: i64, argument: u8, flag: u64) -> Match {
    let condition = SeccompCondition::new(argument, Dword, MaskedEq(flag), flag).unwrap();
    (call, vec![SeccompRule::new(vec![condition]).unwrap()])
}

fn fail(errno: i32, calls: impl IntoIterator<Item = Match>) {
    let (refusal, architecture) =
        (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter = SeccompFilter::new(calls.into_iter().collect(), SeccompAction::Allow, refusal, architecture);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

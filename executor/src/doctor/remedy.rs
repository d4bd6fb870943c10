//! From a failed step of the set-up to what will fix it.

use previewexec_preview::{SetupError, Step};
use rustix::io::Errno;

use super::host::{Host, OLDEST_KERNEL};
use crate::text;

pub(crate) fn remedy_for(failure: &SetupError) -> String {
    remedy(&Host::current(), failure.step, Errno::from_io_error(&failure.source))
}

fn remedy(host: &Host, step: Step, errno: Option<Errno>) -> String {
    use Step::*;

    let refused = matches!(errno, Some(Errno::PERM | Errno::ACCESS));
    let mounting = matches!(step, ReadOnly | Stage | Overlay | Cover | Dev | Proc);
    if host.kernel_is_too_old() || (errno == Some(Errno::NOSYS) && mounting) {
        let ((major, minor), release) = (OLDEST_KERNEL, text::line(&host.release));
        return format!(
            "previewexec needs Linux {major}.{minor} or later, with none of its system calls filtered out; \
             this is {release}"
        );
    }
    if let (Namespaces, Some(sysctl)) = (step, host.namespaces_off_by) {
        let value = if sysctl.ends_with("clone") { 1 } else { 16384 };
        return format!(
            "user namespaces are switched off. Switch them on with\n    \
             echo {sysctl}={value} | sudo tee /etc/sysctl.d/60-previewexec.conf && sudo sysctl --system"
        );
    }
    let needs_capability = mounting || matches!(step, Namespaces | IdMap | Network);
    if refused && needs_capability && host.apparmor_restricts && !host.in_container {
        return APPARMOR.to_owned();
    }
    let remedy = match (step, errno) {
        (Namespaces, Some(Errno::NOSPC)) => {
            "a limit on namespaces is reached: run fewer calls at once, or raise the sysctls user.max_*_namespaces"
        }
        (Namespaces, Some(Errno::AGAIN | Errno::NOMEM)) => {
            "this user is out of processes or memory: end some programs, or raise `ulimit -u`"
        }
        (Namespaces, _) => {
            "a seccomp filter or a chroot refuses user namespaces. Start a container with \
             `--security-opt seccomp=unconfined`; run outside a chroot or another sandbox"
        }
        (Proc, Some(Errno::PERM)) => {
            "parts of /proc are masked, so the kernel refuses a fresh one. Start a Docker container with \
             `--security-opt systempaths=unconfined`, or a Podman one with `--security-opt unmask=ALL`"
        }
        (IdMap | Network, _) | (_, Some(Errno::ACCESS)) if refused && needs_capability => {
            "a security module refuses it. Start a container with `--security-opt apparmor=unconfined` \
             (under SELinux, `--security-opt label=disable`); on a host, look for the denial in `sudo dmesg`"
        }
        _ if refused && mounting => {
            "mounts are refused, as they are inside a sandbox that uses Landlock or seccomp. Run previewexec \
             outside that sandbox, or turn that sandbox off and let previewexec take its place"
        }
        (Overlay | Stage, Some(Errno::NODEV)) => {
            "the kernel has not loaded overlayfs: run `sudo modprobe overlay`"
        }
        (Overlay | Stage, Some(Errno::NOSPC | Errno::DQUOT)) => {
            "the disk is full: free some space, or set XDG_STATE_HOME to a directory on another disk"
        }
        (Overlay | Stage, _) => {
            "the stage needs a local file system with user attributes, such as ext4, xfs or btrfs: set \
             XDG_STATE_HOME to a directory on one (in a container, a volume)"
        }
        (Landlock, _) => {
            "Landlock is missing or not enabled. Add `landlock` to the list in /sys/kernel/security/lsm, put that \
             list on the kernel's command line as `lsm=...`, and reboot; the kernel needs CONFIG_SECURITY_LANDLOCK"
        }
        (Seccomp, Some(Errno::BUSY)) => {
            "a parent process holds the only seccomp listener. On WSL2, set `networkingMode=nat` under [wsl2] in \
             %UserProfile%\\.wslconfig and run `wsl --shutdown`; elsewhere, run outside the enclosing sandbox"
        }
        (Seccomp, _) => "the kernel needs CONFIG_SECCOMP_FILTER, and no outer filter may refuse seccomp(2)",
        (Deadline, _) => DEAD_MOUNT,
        (WorkingDirectory, _) => "change to a directory that exists and that the policy does not hide",
        (_, Some(Errno::MFILE | Errno::NFILE)) => "too many files are open: raise `ulimit -n`",
        _ => "try again; if it still fails, report it as a bug with the output of `previewexec doctor`",
    };
    remedy.to_owned()
}

pub(crate) const DEAD_MOUNT: &str = "a network or automounted file system may not be answering: look in \
    `findmnt -t nfs,nfs4,cifs,autofs,fuse.sshfs,fuse.rclone`, and unmount the dead one with `sudo umount -l`";

const APPARMOR: &str = "\
AppArmor lets only listed programs use user namespaces. List this one, and run it from that path:
    sudo install \"$(command -v previewexec)\" /usr/local/bin/previewexec
    previewexec doctor --apparmor-profile | sudo tee /etc/apparmor.d/previewexec
    sudo apparmor_parser --replace /etc/apparmor.d/previewexec";

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_remedy(host: &Host, step: Step, errno: Errno, expected: &str) {
        let remedy = remedy(host, step, Some(errno));
        assert!(remedy.contains(expected), "{step:?}, {errno:?}: {remedy}");
    }

    #[test]
    fn ubuntu_gets_the_profile_at_whichever_step_is_refused() {
        let ubuntu = Host { apparmor_restricts: true, ..Host::default() };
        for step in [Step::Namespaces, Step::IdMap, Step::Network, Step::ReadOnly] {
            assert_remedy(&ubuntu, step, Errno::PERM, "--apparmor-profile");
        }
        assert_remedy(&ubuntu, Step::Seccomp, Errno::BUSY, "networkingMode=nat");
    }

    #[test]
    fn a_container_on_ubuntu_gets_the_containers_option() {
        let container = Host { apparmor_restricts: true, in_container: true, ..Host::default() };
        assert_remedy(&container, Step::Namespaces, Errno::PERM, "seccomp=unconfined");
        assert_remedy(&container, Step::ReadOnly, Errno::ACCESS, "apparmor=unconfined");
        assert_remedy(&container, Step::Proc, Errno::PERM, "systempaths=unconfined");
    }

    #[test]
    fn only_kernels_before_the_oldest_are_told_to_upgrade() {
        for (release, expected) in
            [("5.15.0-91-generic", "Linux 6.1"), ("6.0.9", "Linux 6.1"), ("6.12+deb", "lsm=")]
        {
            let host = Host { release: release.to_owned(), ..Host::default() };
            assert_remedy(&host, Step::Landlock, Errno::OPNOTSUPP, expected);
        }
    }

    #[test]
    fn failures_that_no_test_host_shows_have_their_remedies() {
        assert_remedy(&Host::default(), Step::Deadline, Errno::TIMEDOUT, "autofs");
        assert_remedy(&Host::default(), Step::Overlay, Errno::NODEV, "modprobe overlay");
        assert_remedy(&Host::default(), Step::Namespaces, Errno::NOSPC, "user.max_*_namespaces");
    }
}

//! Facts about this host that tell apart the causes of one failure.

use std::fs;
use std::path::Path;

/// The oldest supported Linux.
pub(super) const OLDEST_KERNEL: (u32, u32) = (6, 1);

#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub release: String,
    pub in_container: bool,
    /// Ubuntu's restriction on user namespaces is on, and no profile exempts this program.
    pub apparmor_restricts: bool,
    /// The sysctl that switches user namespaces off, if one does.
    pub namespaces_off_by: Option<&'static str>,
}

impl Host {
    pub(super) fn current() -> Self {
        let profile = fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
        Self {
            release: sysctl("kernel.osrelease"),
            in_container: ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()),
            apparmor_restricts: sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1"
                && !profile.starts_with("previewexec "),
            namespaces_off_by: ["user.max_user_namespaces", "kernel.unprivileged_userns_clone"]
                .into_iter()
                .find(|name| sysctl(name) == "0"),
        }
    }

    pub(super) fn kernel_is_too_old(&self) -> bool {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse().ok());
        numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|version| version < OLDEST_KERNEL)
    }
}

/// Empty if this kernel has no such setting.
fn sysctl(name: &str) -> String {
    let path = Path::new("/proc/sys").join(name.replace('.', "/"));
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

//! The Landlock version query, which the landlock crate keeps to itself.

use std::io;

use super::process::checked;

/// The kernel's Landlock ABI.
pub fn landlock_abi() -> io::Result<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with the version flag the kernel reads no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .map(|abi| abi as u32)
}

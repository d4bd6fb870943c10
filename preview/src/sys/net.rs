//! Socket options and resolver settings for the relay.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;

/// Makes a listener drop handshakes, or answer them again, by asking for a hop limit that no packet has.
pub(crate) fn ignore_handshakes(listener: impl AsFd, is_ipv6: bool, ignore: bool) -> io::Result<()> {
    const IPV6_MINHOPCOUNT: c_int = 73;
    let (level, name) =
        if is_ipv6 { (libc::IPPROTO_IPV6, IPV6_MINHOPCOUNT) } else { (libc::IPPROTO_IP, libc::IP_MINTTL) };
    let hops: c_int = if ignore { 255 } else { 0 };
    let (fd, length) = (listener.as_fd().as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the pointer and length describe `hops`, which outlives the call.
    Errno::result(unsafe { libc::setsockopt(fd, level, name, (&raw const hops).cast(), length) })?;
    Ok(())
}

/// Whether a TCP socket holds bytes that it has not sent yet.
pub(crate) fn has_unsent_bytes(stream: impl AsFd) -> bool {
    const SIOCOUTQNSD: libc::Ioctl = 0x894b;
    let mut unsent: c_int = 0;
    // SAFETY: this request writes one int, and the pointer is to one.
    let result = unsafe { libc::ioctl(stream.as_fd().as_raw_fd(), SIOCOUTQNSD, &raw mut unsent) };
    result == 0 && unsent > 0
}

/// Keeps a static glibc to the hosts file and DNS. Any other service in `nsswitch.conf` would be loaded from
/// the host's glibc, and crash if that is another version.
pub(crate) fn use_built_in_name_services() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::c_char;
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both strings are static and end in NUL, and `ONCE` holds back every look-up meanwhile.
        ONCE.call_once(|| _ = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) });
    }
}

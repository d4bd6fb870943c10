//! Tells a file from a later one that was given the same inode number.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsRawFd, BorrowedFd};

/// The kernel's `struct file_handle`, with room for the longest.
#[repr(C)]
struct FileHandle {
    length: u32,
    kind: i32,
    bytes: [u8; 128],
}

/// A digest of the file's handle, which holds its inode's generation. `None` where there are no handles.
pub(crate) fn generation_of(file: BorrowedFd) -> Option<u64> {
    let (mut handle, mut mount) = (FileHandle { length: 128, kind: 0, bytes: [0; 128] }, 0_i32);
    // SAFETY: the path is a C string, and the kernel writes one `int` and at most `length` bytes of the handle.
    let result = unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file.as_raw_fd(),
            c"".as_ptr(),
            &raw mut handle,
            &raw mut mount,
            libc::AT_EMPTY_PATH,
        )
    };
    let mut hasher = DefaultHasher::new();
    handle.bytes.hash(&mut hasher);
    (result == 0).then(|| hasher.finish())
}

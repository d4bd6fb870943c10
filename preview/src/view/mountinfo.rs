//! Where the host has mounts.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub(crate) struct MountPoints(Vec<PathBuf>);

impl MountPoints {
    pub(crate) fn read() -> io::Result<Self> {
        let mut text = Vec::with_capacity(16 * 1024);
        std::fs::File::open("/proc/self/mountinfo")?.read_to_end(&mut text)?;
        Ok(Self::parse(&text))
    }

    /// Only the fifth field matters, so odd roots, sources and options elsewhere in a line do no harm.
    fn parse(text: &[u8]) -> Self {
        let fields =
            text.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
        Self(fields.filter(|field| field.starts_with(b"/")).map(unescape).collect())
    }

    pub(crate) fn contains(&self, path: &Path) -> bool {
        self.0.iter().any(|point| point == path)
    }

    /// Such a directory cannot be a lower layer.
    pub(crate) fn any_beneath(&self, directory: &Path) -> bool {
        self.0.iter().any(|point| point != directory && point.starts_with(directory))
    }

    /// The mount point of the mount that holds `path`.
    pub(crate) fn holding<'a>(&self, path: &'a Path) -> &'a Path {
        path.ancestors().find(|ancestor| self.contains(ancestor)).unwrap_or(Path::new("/"))
    }
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DESKTOP: &[u8] = b"29 1 8:2 / / rw,relatime shared:1 - ext4 /dev/sda2 rw\n\
        800 26 0:4 mnt:[4026532441] /run/snapd/ns/lxd.mnt rw - nsfs nsfs rw\n\
        90 29 0:50 / /home/u/My\\040Drive rw - fuse.rclone remote:\\040x rw\n\
        91 29 0:51 / /net rw shared:9 master:2 - autofs  rw,fd=5\n\
        92 29 8:2 /a//deleted /home/u/caf\xe9 rw - ext4 /dev/sda2 rw\n\
        cut short\n";

    #[test]
    fn lines_from_snap_autofs_and_fuse_are_understood() {
        let points = MountPoints::parse(DESKTOP);
        assert_eq!(points.0.len(), 5);
        assert!(points.contains(Path::new("/run/snapd/ns/lxd.mnt")));
        assert_eq!(points.holding(Path::new("/home/u/My Drive/x")), Path::new("/home/u/My Drive"));
        assert!(points.any_beneath(Path::new("/home/u")));
        assert!(!points.any_beneath(Path::new("/home/u/My")));
        assert!(!points.any_beneath(Path::new("/net")));
    }

    proptest! {
        #[test]
        fn any_mount_point_survives_the_kernels_escaping(name in prop::collection::vec(1u8.., 1..40)) {
            let escape = |&byte: &u8| match byte {
                b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
                _ => vec![byte],
            };
            let line = [b"1 2 3:4 / /".to_vec(), name.iter().flat_map(escape).collect(), b" rw".to_vec()].concat();
            let expected = OsString::from_vec([b"/", &name[..]].concat());
            let points = MountPoints::parse(&line);
            prop_assert_eq!(points.0[0].as_os_str(), expected);
        }

        #[test]
        fn any_text_gives_only_absolute_paths(text in prop::collection::vec(prop::sample::select(&b" \n\\/0479"[..]), 0..200)) {
            prop_assert!(MountPoints::parse(&text).0.iter().all(|point| point.is_absolute()));
        }
    }
}

//! An entry's mode, owner, times and extended attributes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use previewexec_policy::effect::FileType;
use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Handle, Status};
use crate::stage::Timestamp;
use crate::sys::attributes::surely_has_none;
use crate::sys::owner::as_owner;
use crate::view::acls::is_acl;

const OVERLAY_PREFIX: &[u8] = b"user.overlay.";
const OPAQUE: &[u8] = b"user.overlay.opaque";
/// The kernel's limit on one value, and on the list of names.
const ATTRIBUTE_LIMIT: usize = 64 << 10;

/// The extended attributes that a command can set, ACLs among them.
pub type Attributes = BTreeMap<Vec<u8>, Vec<u8>>;

/// Some of an entry's properties. The others stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties {
    pub owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    /// `None` for one that is absent.
    pub attributes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    pub accessed: Option<Timestamp>,
    pub modified: Option<Timestamp>,
}

impl Properties {
    /// What it takes to turn `old` into `new`. The access time comes along with the modification time.
    pub fn between(old: (&Status, &Attributes), new: (&Status, &Attributes)) -> Self {
        let ((old, old_attributes), (new, new_attributes)) = (old, new);
        let names = old_attributes.keys().chain(new_attributes.keys());
        let differing = names.filter(|name| old_attributes.get(*name) != new_attributes.get(*name));
        let modified = (old.modified != new.modified).then_some(new.modified);
        Self {
            owner: ((old.uid, old.gid) != (new.uid, new.gid)).then_some((new.uid, new.gid)),
            mode: (old.mode != new.mode && new.kind != FileType::Symlink).then_some(new.mode),
            attributes: differing.map(|name| (name.clone(), new_attributes.get(name).cloned())).collect(),
            accessed: modified.and(Some(new.accessed)),
            modified,
        }
    }

    /// Nothing but the modification time.
    pub fn modified(at: Timestamp) -> Self {
        Self { modified: Some(at), ..Self::default() }
    }

    /// Nothing but the mode.
    pub fn mode(mode: u32) -> Self {
        Self { mode: Some(mode), ..Self::default() }
    }

    pub fn is_only_times(&self) -> bool {
        self.owner.is_none() && self.mode.is_none() && self.attributes.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_only_times() && self.modified.is_none()
    }
}

impl Handle {
    /// The present values of the properties that `which` has.
    pub fn properties(&self, which: &Properties) -> io::Result<Properties> {
        let status = self.status()?;
        let mut values = if which.attributes.is_empty() { Attributes::new() } else { self.attributes()? };
        Ok(Properties {
            owner: which.owner.and(Some((status.uid, status.gid))),
            mode: which.mode.and(Some(status.mode)),
            attributes: which.attributes.keys().map(|name| (name.clone(), values.remove(name))).collect(),
            accessed: which.accessed.and(Some(status.accessed)),
            modified: which.modified.and(Some(status.modified)),
        })
    }

    /// The order matters: a new owner clears capabilities and set-id bits, and an ACL sets the mode.
    pub fn set(&self, properties: &Properties) -> io::Result<()> {
        if let Some((uid, gid)) = properties.owner {
            fs::chownat(self, c"", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?;
        }
        for (name, value) in &properties.attributes {
            self.set_attribute(name, value.as_deref())?;
        }
        match properties.mode.map(Mode::from_raw_mode) {
            Some(mode) if self.is_open => fs::fchmod(self, mode)?,
            Some(mode) => fs::chmod(self.proc_path(), mode)?,
            None => {}
        }
        if properties.modified.is_some() {
            let time = |time: Option<Timestamp>| match time {
                Some(time) => Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds.into() },
                None => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
            };
            self.set_times(time(properties.accessed), time(properties.modified))?;
        }
        Ok(())
    }

    /// Sets both times to now, as anyone may who can write the entry.
    pub fn touch(&self) -> io::Result<()> {
        let now = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
        self.set_times(now, now)
    }

    fn set_times(&self, last_access: Timespec, last_modification: Timespec) -> io::Result<()> {
        Ok(fs::utimensat(self, c"", &Timestamps { last_access, last_modification }, AtFlags::EMPTY_PATH)?)
    }

    pub fn attributes(&self) -> io::Result<Attributes> {
        let names = self.attribute_names()?.into_iter().filter(|name| is_ordinary(name));
        names.map(|name| self.attribute(&name).map(|value| (name, value))).collect()
    }

    /// Like [`Handle::attributes`]. Someone else's can be unreadable, and then no copy has them either.
    pub fn readable_attributes(&self) -> io::Result<Attributes> {
        match self.attributes() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Attributes::new()),
            attributes => attributes,
        }
    }

    /// Whether a child surely has no attributes. That is quicker to ask than what they are.
    pub fn child_lacks_attributes(&self, name: &OsStr) -> bool {
        surely_has_none(self.as_fd(), name) || lacks_attributes(&Path::new(&self.proc_path()).join(name))
    }

    /// Whether the entry's file system has such attributes, as tmpfs lacks the user's before Linux 6.6.
    pub fn can_hold_attribute(&self, name: &[u8]) -> bool {
        !self.attribute(name).is_err_and(|error| error.raw_os_error() == Some(libc::EOPNOTSUPP))
    }

    /// Makes this upper directory hide what the host has at its path.
    pub(crate) fn make_opaque(&self) -> io::Result<()> {
        self.set_attribute(OPAQUE, Some(b"y"))
    }

    /// Whether an overlay copied this entry up from the host. It marks no file that has several names.
    pub fn is_copied_up(&self) -> bool {
        self.attribute(b"user.overlay.origin").is_ok()
    }

    /// Whether this upper directory hides what the host has at its path.
    pub fn is_opaque(&self) -> io::Result<bool> {
        match self.attribute(OPAQUE) {
            Err(error) if error.raw_os_error() == Some(libc::ENODATA) => Ok(false),
            value => Ok(value? == b"y"),
        }
    }

    /// Removes the attributes that an overlay keeps for itself.
    pub fn strip_overlay_attributes(&self) -> io::Result<()> {
        let mut names = self.attribute_names()?.into_iter().filter(|name| name.starts_with(OVERLAY_PREFIX));
        names.try_for_each(|name| self.set_attribute(&name, None))
    }

    fn attribute_names(&self) -> io::Result<Vec<Vec<u8>>> {
        list_names(|buffer| match self.is_open {
            true => fs::flistxattr(self, spare_capacity(buffer)),
            false => fs::listxattr(self.proc_path(), spare_capacity(buffer)),
        })
    }

    fn attribute(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(read_growing(|buffer| {
            as_owner(|| match self.is_open {
                true => fs::fgetxattr(self, name, spare_capacity(buffer)),
                false => fs::getxattr(self.proc_path(), name, spare_capacity(buffer)),
            })
        })?)
    }

    fn set_attribute(&self, name: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        let path = self.proc_path();
        match as_owner(|| match value {
            Some(value) => fs::setxattr(&path, name, value, XattrFlags::empty()),
            None if self.is_open => fs::fremovexattr(self, name),
            None => fs::removexattr(&path, name),
        }) {
            Err(Errno::NODATA) => Ok(()),
            result => Ok(result?),
        }
    }
}

/// Whether an attribute can be set without privilege, and means nothing to an overlay.
pub fn is_users_attribute(name: &[u8]) -> bool {
    is_acl(name) || (name.starts_with(b"user.") && !name.starts_with(OVERLAY_PREFIX))
}

fn is_ordinary(name: &[u8]) -> bool {
    is_users_attribute(name) || name == b"security.capability"
}

/// Whether the entry at `path` surely has no [`Attributes`].
pub fn lacks_attributes(path: &Path) -> bool {
    let names = list_names(|buffer| fs::llistxattr(path, spare_capacity(buffer)));
    names.is_ok_and(|names| !names.iter().any(|name| is_ordinary(name)))
}

fn list_names(list: impl FnMut(&mut Vec<u8>) -> Result<usize, Errno>) -> io::Result<Vec<Vec<u8>>> {
    let list = match read_growing(list) {
        Err(Errno::OPNOTSUPP) => Vec::new(),
        list => list?,
    };
    Ok(list.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(<[u8]>::to_vec).collect())
}

/// The kernel allocates as much as it is offered, so the first offer is small.
fn read_growing(mut read: impl FnMut(&mut Vec<u8>) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let mut buffer = Vec::with_capacity(256);
    match read(&mut buffer) {
        Err(Errno::RANGE) => {
            buffer.reserve(ATTRIBUTE_LIMIT);
            read(&mut buffer)?
        }
        result => result?,
    };
    buffer.shrink_to_fit();
    Ok(buffer)
}

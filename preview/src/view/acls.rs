//! ACLs that name a user or group with no number in the sandbox. An overlay refuses to set those.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::XattrFlags;
use rustix::io::{Errno, Result};

use super::View;
use super::tree::{Tree, errno_of, path_to};
use crate::stage::files::Handle;

const HEADER: usize = 4;
const NAMED_USER: u16 = 0x02;
const NAMED_GROUP: u16 = 0x08;

pub(crate) fn is_acl(name: &[u8]) -> bool {
    name.starts_with(b"system.posix_acl_")
}

impl View {
    pub(crate) fn is_foreign_acl(&self, name: &[u8], value: &[u8]) -> bool {
        let (entries, _) = value.get(HEADER..).filter(|_| is_acl(name)).unwrap_or_default().as_chunks();
        entries.iter().any(|&[a, b, _, _, id @ ..]: &[u8; 8]| match u16::from_le_bytes([a, b]) {
            NAMED_USER => !self.ids.maps_user(u32::from_le_bytes(id)),
            NAMED_GROUP => !self.ids.maps_group(u32::from_le_bytes(id)),
            _ => false,
        })
    }

    /// Sets it in the upper layer.
    pub(crate) fn set_foreign_acl(&self, path: &Path, name: &[u8], value: &[u8]) -> Result<()> {
        self.copy_up(path)?;
        let upper = Tree::HOST.handle(&self.layer_of(path).ok_or(Errno::ROFS)?.upper_path(path))?;
        rustix::fs::setxattr(path_to(&upper), name, value, XattrFlags::empty())?;
        // An ACL sets the mode, which the overlay learns only by a change of its own.
        self.copy_up(path)
    }

    /// Completes a copy that was made through an overlay.
    pub(super) fn copy_foreign_acls(&self, source: &OwnedFd, copy: &Path) -> Result<()> {
        let attributes =
            Handle::of(source).and_then(|source| source.readable_attributes()).map_err(errno_of)?;
        let mut foreign = attributes.iter().filter(|(name, value)| self.is_foreign_acl(name, value));
        foreign.try_for_each(|(name, value)| self.set_foreign_acl(copy, name, value))
    }
}

//! Takes a directory that the run has not touched out of the view, without a whiteout for each entry.

use std::path::Path;

use rustix::fs::AtFlags;
use rustix::io::{Errno, Result};

use super::copy::without_trace_in;
use super::tree::{Tree, errno_of};
use super::{View, is_within, parent_of};
use crate::sandbox::channel::Request;
use crate::stage::files::Handle;

impl View {
    /// Whether the view shows the host's tree at `top`, through one overlay.
    pub(crate) fn is_untouched(&self, top: &Path) -> bool {
        self.layer_of(top).is_some_and(|layer| layer.mirror.is_none())
            && !self.is_upper(top)
            && !self.layers.iter().any(|layer| is_within(&layer.root, top))
    }

    pub(crate) fn empty_in_bulk(&self, top: &Path) -> Result<()> {
        self.hide_entries(top, || self.tree.list(top)?.is_empty().then_some(()).ok_or(Errno::NOTEMPTY))
    }

    pub(super) fn remove_in_bulk(&self, top: &Path) -> Result<()> {
        let (directory, name) = self.tree.entry(top)?;
        self.hide_entries(top, || rustix::fs::unlinkat(&directory, name, AtFlags::REMOVEDIR))
    }

    /// An opaque directory in the upper layer empties `top`, once the overlay looks it up afresh. It does
    /// not while a process holds anything in there. So `then` must fail unless `top` is empty, which
    /// leaves all as it was.
    fn hide_entries(&self, top: &Path, then: impl FnOnce() -> Result<()>) -> Result<()> {
        let layer = self.layer_of(top).ok_or(Errno::ROFS)?;
        let upper = layer.upper_path(top);
        self.raise_directory(parent_of(top))?;
        let (parent, name) = Tree::HOST.entry(&upper)?;
        let forget = || self.sandbox.ask(&Request::Forget(layer.root.clone().into())).or(Err(Errno::IO));
        self.insert_directory(top, &upper)?;
        let hidden = Handle::directory_at(&upper)
            .and_then(|made| made.make_opaque())
            .map_err(errno_of)
            .and_then(|()| forget())
            .and_then(|()| then());
        hidden.inspect_err(|_| {
            let remove = || rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR);
            let _ = without_trace_in(&parent, remove).and_then(|()| forget());
        })
    }
}

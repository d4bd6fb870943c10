//! Git reuses an object from a pack by renewing the pack's time, which a `git gc` outside cannot see.

use std::path::Path;

use rustix::io::Result;

use super::Supervisor;
use super::caller::Caller;
use crate::Route;
use crate::stage::files::Handle;
use crate::view::parent_of;
use crate::view::tree::errno_of;

impl Supervisor<'_> {
    /// Renews the files that belong to such a pack too. The stage then has all of it, and can bring it back.
    pub(super) fn renew_rest_of_pack(&self, caller: Caller, path: &Path) {
        let is_pack = path.extension().is_some_and(|extension| extension == "pack")
            && parent_of(path).ends_with("objects/pack");
        if !is_pack || self.spec.route != Route::Preview || caller.proc_file("comm") != Ok(b"git\n".into()) {
            return;
        }
        let renew = |path: &Path| -> Result<()> {
            self.view.stand_in_for(path, &self.view.tree.stat(path)?)?;
            Handle::of(self.view.tree.handle(path)?).and_then(|file| file.touch()).map_err(errno_of)
        };
        // Most packs have no `.promisor`. Without its index, a deleted pack is a conflict.
        let _ =
            ["idx", "promisor"].into_iter().try_for_each(|extension| renew(&path.with_extension(extension)));
    }
}

//! Which directories are overlaid: those around the workspace from the start, others on first touch.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode};

use super::tree::Tree;
use super::{View, is_within, parent_of};
use crate::observed::During;
use crate::sandbox::channel::{Overlay, Request};
use crate::{SetupError, Spec, Step, locked, stage};

#[derive(Debug)]
pub(super) struct Layer {
    pub root: PathBuf,
    pub upper: PathBuf,
    /// Landlock lets the command write here itself.
    pub direct: bool,
    /// Set where the lower layer is a mirror of `root`.
    pub mirror: Option<Mirror>,
}

#[derive(Debug)]
pub(super) struct Mirror {
    pub directory: PathBuf,
    /// Entries that still show the host's through a read-only mount, and so are not in this layer.
    pub bound: HashSet<OsString>,
}

impl Layer {
    fn holds(&self, path: &Path) -> bool {
        is_within(path, &self.root)
            && self.mirror.as_ref().is_none_or(|mirror| {
                self.relative(path).iter().next().is_none_or(|name| !mirror.bound.contains(name))
            })
    }

    pub(super) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    pub(super) fn upper_path(&self, path: &Path) -> PathBuf {
        self.upper.join(self.relative(path))
    }
}

impl View {
    pub(super) fn layer_of(&self, path: &Path) -> Option<&Layer> {
        self.layers.iter().filter(|layer| layer.holds(path)).max_by_key(|layer| layer.root.as_os_str().len())
    }

    pub(crate) fn is_staged(&self, path: &Path) -> bool {
        self.layer_of(path).is_some()
    }

    /// Whether the kernel can be left to write at `path`.
    pub(crate) fn is_direct(&self, path: &Path) -> bool {
        !self.is_remounted && self.layer_of(path).is_some_and(|layer| layer.direct)
    }

    pub(crate) fn is_one_layer(&self, from: &Path, to: &Path) -> bool {
        let root = |path| self.layer_of(parent_of(path)).map(|layer| &layer.root);
        root(from) == root(to)
    }

    /// Whether the run has made or copied up `path`.
    pub(crate) fn is_upper(&self, path: &Path) -> bool {
        self.layer_of(path).is_some_and(|layer| Tree::HOST.stat(&layer.upper_path(path)).is_ok())
    }

    /// The workspace's layer, and the working directory's, since the command will hold that.
    pub(super) fn plan_first_layers(&mut self, spec: &Spec) -> Result<Vec<Overlay>, SetupError> {
        let mut overlays = Vec::new();
        for place in [&spec.workspace, &spec.cwd] {
            let is_pointless =
                place.parent().is_none() || self.is_private(place) || place.starts_with("/sys");
            if !self.is_staged(place) && !is_pointless {
                let root = self.root_for(place);
                let (overlay, layer) = self.plan_layer(root, true).during_on(Step::Stage, root)?;
                overlays.push(overlay);
                self.add_layer(layer);
            }
            // Once the command is in there, it is too late for stand-ins.
            self.stand_in_before_mounting(place).during_on(Step::Stage, place)?;
        }
        Ok(overlays)
    }

    /// Makes writes in this directory, which is real and not yet staged, land in the stage.
    pub(crate) fn stage(&mut self, directory: &Path) -> Result<(), SetupError> {
        let root = self.root_for(directory);
        let (overlay, layer) = self.plan_layer(root, false).during_on(Step::Stage, root)?;
        self.sandbox.ask(&Request::Overlay(overlay))?;
        self.add_layer(layer);
        self.follow_root()
    }

    /// Whether staging this directory would take a mount for each of its entries.
    pub(crate) fn needs_mirror(&self, directory: &Path) -> bool {
        directory.parent().is_none()
            || self.mount_points.as_ref().is_some_and(|points| points.any_beneath(directory))
    }

    /// The highest directory above `directory` that the caller may write to and that can be a lower
    /// layer. So caches and the workspace share a file system, and layers seldom nest.
    fn root_for<'a>(&self, directory: &'a Path) -> &'a Path {
        let candidates =
            directory.ancestors().take_while(|above| !self.needs_mirror(above) && !self.is_private(above));
        let highest_first = candidates.collect::<Vec<_>>().into_iter().rev();
        highest_first
            .into_iter()
            .find(|above| Tree::HOST.access(above, Access::WRITE_OK).is_ok())
            .unwrap_or(directory)
    }

    fn plan_layer(&mut self, root: &Path, at_start: bool) -> io::Result<(Overlay, Layer)> {
        let directory = locked(&self.stage).directory.clone();
        let number = self.layers_made;
        self.layers_made += 1;
        let place = |part: &str| directory.join(format!("{part}{number}"));
        let (upper, work) = (place("upper"), place("work"));
        let found = self.make_upper_directory(root, &upper)?;
        locked(&self.stage).directories.entry(root.to_owned()).or_insert(found.into());
        rustix::fs::mkdir(&work, Mode::RWXU)?;
        let mirror = self.needs_mirror(root).then(|| self.make_mirror(root, place("mirror"))).transpose()?;

        let inner: Vec<_> = self
            .layers
            .iter()
            .map(|layer| layer.root.as_path())
            .filter(|inner| is_within(inner, root))
            .collect();
        self.is_remounted |= !inner.is_empty();
        let carried = match &mirror {
            Some(mirror) => mirror.bound.iter().cloned().collect(),
            None => {
                let mounts: Vec<_> = inner.into_iter().chain(self.covers.beneath(root)).collect();
                let is_topmost =
                    |path: &&&Path| !mounts.iter().any(|other| other != *path && is_within(path, other));
                mounts
                    .iter()
                    .filter(is_topmost)
                    .filter_map(|path| Some(path.strip_prefix(root).ok()?.into()))
                    .collect()
            }
        };
        let for_init = |path: &Path| path.strip_prefix(parent_of(&directory)).unwrap_or(path).into();
        let direct = at_start && mirror.is_none();
        let overlay = Overlay {
            root: root.into(),
            mirror: mirror.as_ref().map(|mirror| for_init(&mirror.directory)),
            upper: for_init(&upper),
            work: for_init(&work),
            carried,
            direct,
        };
        Ok((overlay, Layer { root: root.to_owned(), upper, direct, mirror }))
    }

    fn add_layer(&mut self, layer: Layer) {
        locked(&self.stage)
            .layers
            .push(stage::Layer { root: layer.root.clone(), upper: layer.upper.clone() });
        self.layers.push(layer);
    }

    /// The directory is about to be removed, and with it all that was staged inside.
    pub(super) fn drop_layers_within(&mut self, directory: &Path) {
        self.layers.retain(|layer| !is_within(&layer.root, directory));
        locked(&self.stage).layers.retain(|layer| !is_within(&layer.root, directory));
    }
}

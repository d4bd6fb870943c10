//! The command's view of the file system, as the supervisor plans and changes it.

pub(crate) mod acls;
mod bulk_move;
mod bulk_removal;
pub(crate) mod copy;
pub(crate) mod covers;
mod layers;
mod mirror;
mod mountinfo;
mod moves;
pub(crate) mod stage_directory;
mod stand_in;
mod touches;
pub(crate) mod tree;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use self::covers::Covers;
use self::layers::Layer;
use self::mountinfo::MountPoints;
use self::tree::Tree;
use crate::observed::During;
use crate::sandbox::channel::{Arrangement, Request};
use crate::sandbox::ids::Ids;
use crate::sandbox::{Sandbox, dev};
use crate::stage::Stage;
use crate::{Gate, QuickSet, Route, SetupError, Spec, Step, locked};

pub(crate) use self::moves::MoveError;

pub(crate) struct View {
    pub tree: Tree,
    pub ids: Ids,
    pub covers: Covers,
    pub stage: Arc<Mutex<Stage>>,
    sandbox: Arc<Sandbox>,
    /// Empty unless there is a stage.
    mount_points: Option<MountPoints>,
    /// The host's directories beneath the private `/dev`.
    shared_memory: Vec<PathBuf>,
    layers: Vec<Layer>,
    layers_made: usize,
    /// A later mount lies over an earlier one, so the kernel may see two mounts where there is one layer.
    is_remounted: bool,
    /// Directories on the way to a change that the host does not have.
    new_directories: QuickSet<OsString>,
}

impl View {
    /// Plans the first mounts and has init make them.
    pub(crate) fn arrange(
        spec: &Spec,
        gate: &dyn Gate,
        sandbox: Arc<Sandbox>,
        stage: Arc<Mutex<Stage>>,
    ) -> Result<Self, SetupError> {
        let mut view = Self {
            tree: Tree::seen_by(sandbox.init).during(Step::Supervise)?,
            ids: sandbox.ids.clone(),
            covers: Covers::default(),
            stage,
            sandbox,
            mount_points: None,
            shared_memory: dev::shared_memory_in_use(spec),
            layers: Vec::new(),
            layers_made: 0,
            is_remounted: false,
            new_directories: QuickSet::default(),
        };
        let mut arrangement =
            Arrangement { dev: dev::Additions::of(spec, &view.shared_memory), ..Arrangement::default() };
        if spec.route == Route::Preview {
            let directory = locked(&view.stage).directory.clone();
            let started = stage_directory::create(&directory).during_on(Step::Stage, &directory)?;
            locked(&view.stage).started = started;
            view.mount_points = Some(MountPoints::read().during(Step::Stage)?);
            arrangement.stages = Some(parent_of(&directory).into());
            arrangement.overlays = view.plan_first_layers(spec)?;
        }
        arrangement.covers = view.covers.plan(spec, gate, &view.shared_memory);
        view.sandbox.arrange(&arrangement);
        Ok(view)
    }

    /// The command is about to start.
    pub(crate) fn begin(&mut self) -> Result<(), SetupError> {
        if self.mount_points.is_some() {
            let mut stage = locked(&self.stage);
            stage.started = stage_directory::once_distinct(stage.started);
        }
        self.follow_root()
    }

    /// An overlay on `/` gives init a new root.
    fn follow_root(&mut self) -> Result<(), SetupError> {
        if self.layers.iter().any(|layer| layer.root.parent().is_none()) {
            self.tree = Tree::seen_by(self.sandbox.init).during(Step::Supervise)?;
        }
        Ok(())
    }

    /// Whether `path` is in the sandbox's own `/dev` or `/proc`, where nothing is an effect.
    pub(crate) fn is_private(&self, path: &Path) -> bool {
        is_within(path, "/proc".as_ref())
            || (is_within(path, "/dev".as_ref())
                && !self.shared_memory.iter().any(|top| is_within(path, top)))
    }

    pub(crate) fn cover_ssh_configuration(&mut self, gate: &dyn Gate) -> Result<(), SetupError> {
        let covers = self.covers.plan_ssh_configuration(gate);
        covers.into_iter().try_for_each(|cover| self.sandbox.ask(&Request::Cover(cover)))
    }

    /// Whether the host has these on different mounts, so that it would not rename or link between them.
    pub(crate) fn spans_mounts(&self, from: &Path, to: &Path) -> bool {
        let points = self.mount_points.as_ref();
        points.is_some_and(|points| points.holding(parent_of(from)) != points.holding(parent_of(to)))
    }
}

/// `Path::starts_with` for paths that are real, and so need no parsing. It is on every call's path.
pub(crate) fn is_within(path: &Path, directory: &Path) -> bool {
    let (path, directory) = (path.as_os_str().as_bytes(), directory.as_os_str().as_bytes());
    path.strip_prefix(directory).is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || directory == b"/")
}

/// What comes before and after the last slash, with no parsing.
pub(crate) fn split_last(path: &Path) -> (&OsStr, &OsStr) {
    let mut parts = path.as_os_str().as_bytes().rsplitn(2, |&byte| byte == b'/').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    (parts.next().unwrap_or_default(), name)
}

pub(crate) fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

//! Makes staged entries what they would have been on the host. It changes the stage alone.

use std::io::{self, Write};
use std::path::PathBuf;

use previewexec_policy::effect::FileType;
use previewexec_preview::stage::files::{At, Handle, Properties, if_present, same_content};
use previewexec_preview::stage::{Change, Changes, EntryId, Notice, PathError};

use super::Options;
use super::places::{Places, Spot};
use super::plan::{Source, Within};
use super::planner::{Planned, Regroup};

/// What is done to a new tree once it is ready to be moved in.
pub struct Amendment {
    pub at: Within,
    /// The host's file to link there, with its inode. `None` leaves the path out.
    pub link_to: Option<(PathBuf, u64)>,
}

struct Preparer<'a> {
    changes: &'a Changes,
    options: Options<'a>,
    planned: &'a mut Planned,
    /// The run touched some host file, so a new name may belong to a copied-up one.
    has_copies: bool,
    amendments: Vec<Amendment>,
}

/// The tree that one step moves in.
#[derive(Clone, Copy)]
struct Tree {
    top: EntryId,
    step: usize,
    regroup: Option<Regroup>,
}

pub fn prepare(
    changes: &Changes,
    planned: &mut Planned,
    options: Options,
) -> Result<Vec<Amendment>, PathError> {
    let has_copies = changes.ids().any(|id| {
        changes[id].is_linked
            || changes[id].is_stale
            || changes[id].before.is_some_and(|kind| kind != FileType::Directory)
    });
    let tops = changes
        .ids()
        .zip(std::mem::take(&mut planned.steps))
        .filter_map(|(id, step)| Some((id, step? as usize)));
    let mut preparer = Preparer { changes, options, planned, has_copies, amendments: Vec::new() };
    let mut places = Places::default();
    for (top, step) in tops.filter(|(top, _)| changes[*top].after.is_some()) {
        let planned = &preparer.planned;
        let tree =
            Tree { top, step, regroup: planned.groups.get(&planned.plan.steps[step].directory).copied() };
        places
            .source(&planned.plan, step, Source::Staged)
            .and_then(|staged| {
                preparer.entry(top, &staged.directory, tree)?;
                let Planned { plan, merged, .. } = &*preparer.planned;
                let Some(content) = merged.get(&top) else { return Ok(()) };
                write_like(&staged.open()?, content, &places.source(plan, step, Source::Merged)?)
            })
            .or_else(|error| Err(error).at("prepare", &changes.path(top)))?;
    }
    Ok(preparer.amendments)
}

fn write_like(model: &Handle, content: &[u8], spot: &Spot) -> io::Result<()> {
    spot.remove()?;
    let (entry, mut file) = spot.directory.create_file(&spot.name)?;
    file.write_all(content)?;
    entry.copy_properties(model, &model.status()?)
}

/// A staged file that has landed must not stay linked to a name that has not.
pub fn unlink_leftovers(changes: &Changes) {
    for id in changes.ids().filter(|id| changes[*id].is_linked) {
        let path = changes.staged_path(id);
        let _ = Handle::directory_at(path.parent().unwrap_or(&path))
            .and_then(|staged| staged.unlink(changes.name(id)));
    }
}

impl Preparer<'_> {
    fn entry(&mut self, id: EntryId, parent: &Handle, tree: Tree) -> io::Result<()> {
        let changes = self.changes;
        let (entry, name) = (&changes[id], changes.name(id));
        let at = || Within { step: tree.step, path: changes.path_beneath(tree.top, id) };
        let Some(kind) = entry.after else {
            let is_whiteout = entry.inode != 0;
            return if is_whiteout { if_present(parent.unlink(name)).map(drop) } else { Ok(()) };
        };
        if self.planned.exclusions.has(id) {
            self.amendments.push(Amendment { at: at(), link_to: None });
            return Ok(());
        }
        let is_directory = kind == FileType::Directory;
        if !(is_directory || self.has_copies || tree.regroup.is_some() || changes.stand_in(id).is_some()) {
            return Ok(());
        }

        let staged = parent.known_entry(name, kind)?;
        staged.strip_overlay_attributes()?;
        self.give_true_owner(id, &staged, tree.regroup)?;
        if let Some(source) = changes.link_source(id) {
            match self.linkable(source, &staged)? {
                None => self.planned.notices.add(Notice::CopiedLink, &changes.path(id)),
                link_to => self.amendments.push(Amendment { at: at(), link_to }),
            }
        }
        let mut children = entry.children.clone().filter(|_| is_directory);
        children.try_for_each(|child| self.entry(child, &staged, tree))
    }

    /// Undoes what stand-ins did to owners, groups and modes.
    fn give_true_owner(&mut self, id: EntryId, staged: &Handle, regroup: Option<Regroup>) -> io::Result<()> {
        let stand_in = self.changes.stand_in(id);
        if stand_in.is_none() && regroup.is_none() {
            return Ok(());
        }
        let status = staged.status()?;
        let is_created = self.changes[id].origin.is_none() && !staged.is_copied_up();
        let (owner, mut mode) = match (stand_in, regroup) {
            (Some(stand_in), _) => ((stand_in.host_uid, stand_in.host_gid), stand_in.true_mode(status.mode)),
            (_, Some(regroup)) if regroup.staged == status.gid && is_created => {
                ((status.uid, regroup.host), status.mode)
            }
            _ => return Ok(()),
        };
        if !staged.give_away(&status, owner)? && stand_in.is_some() {
            mode &= if status.is_directory() { !0 } else { 0o777 };
            if !self.changes[id].is_intact() {
                self.planned.notices.add(Notice::NewOwner, &self.changes.path(id));
            }
        }
        staged.set(&Properties {
            mode: (status.kind != FileType::Symlink).then_some(mode),
            ..Properties::default()
        })
    }

    /// A link gives the right to write, so it is made only to a file that the agent may write anyway.
    fn linkable(&self, source: EntryId, staged: &Handle) -> io::Result<Option<(PathBuf, u64)>> {
        let path = self.changes.path(source);
        if self.changes[source].change != Change::None || !(self.options.may_write)(&path) {
            return Ok(None);
        }
        let Some(host) = if_present(Handle::at(&path))? else { return Ok(None) };
        let (found, wanted) = (host.status()?, staged.status()?);
        let is_same = (found.kind, found.size, found.modified) == (wanted.kind, wanted.size, wanted.modified)
            && (!found.changed_since(self.changes.started())
                || (found.mode == wanted.mode && same_content((&host, &found), (staged, &wanted))?));
        Ok(is_same.then_some((path, found.inode)))
    }
}

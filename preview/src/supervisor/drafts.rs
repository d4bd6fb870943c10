//! New files of a live run that are judged by their content, and that the command writes in place.
//!
//! The command gets a file with no name, and the real one is empty until it closes that. What it wrote is
//! then judged and put in place before its next call is answered, so it reads back what it wrote.

use std::os::fd::OwnedFd;

use previewexec_policy::effect::{FileType as Kind, Write};
use rustix::fs::{FlockOperation, Mode, OFlags, RenameFlags, Stat};
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::call::Open;
use super::caller::Caller;
use super::held::Reply;
use super::resolve::{Ending, Target};
use super::writes::{Intent, write_for};
use crate::Route;
use crate::sandbox::passed::is_same_file;
use crate::view::parent_of;
use crate::view::tree::{Tree, path_to};

const CREATE: Intent = Intent::Create(Kind::File);

pub(super) struct Draft {
    write: Write,
    /// The real file.
    empty: Stat,
    /// It can be locked once the command has closed its own descriptor, which holds a lock.
    file: OwnedFd,
}

impl Supervisor<'_> {
    pub(super) fn needs_draft(&self, target: &Target, open: &Open) -> bool {
        self.spec.route == Route::Live
            && open.flags.contains(OFlags::CREATE)
            && !open.is_extended
            && (target.stat.err(), target.ending) == (Some(Errno::NOENT), Ending::Name)
            && !self.is_own_business(target)
            && self.gate.judges_content(&target.path)
            && !self.gate.may_write(&write_for(target, &CREATE))
    }

    pub(super) fn open_draft(&mut self, caller: Caller, target: &Target, open: &Open) -> Result<Reply> {
        self.refuse_the_hopeless(caller, target, &CREATE)?;
        let _as_caller = self.as_caller(caller, true)?;
        let flags = OFlags::TMPFILE | OFlags::RDWR | (open.flags & OFlags::APPEND);
        let given = Tree::HOST.open(parent_of(&target.path), flags, open.mode)?;
        rustix::fs::flock(&given, FlockOperation::LockShared)?;
        let file = rustix::fs::open(path_to(&given), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let write = write_for(target, &CREATE);
        self.put_judged_copy(&file, write.clone(), RenameFlags::NOREPLACE)?;
        self.drafts.push(Draft { write, empty: Tree::HOST.stat(&target.path)?, file });
        Ok(Reply::Opened { file: given, close_on_exec: open.flags.contains(OFlags::CLOEXEC) })
    }

    pub(super) fn land_closed_drafts(&mut self) {
        let is_closed = |draft: &mut Draft| {
            rustix::fs::flock(&draft.file, FlockOperation::NonBlockingLockExclusive).is_ok()
        };
        for draft in self.drafts.extract_if(.., is_closed).collect::<Vec<_>>() {
            if self.land(&draft).is_err() {
                let detail = format!("what was written to {} was not kept", draft.write.path.display());
                self.record.distort("judged-file", detail);
            }
        }
    }

    fn land(&self, Draft { write, empty, file }: &Draft) -> Result<()> {
        if !is_same_file(&Tree::HOST.stat(&write.path)?, empty) {
            return Err(Errno::STALE);
        }
        self.put_judged_copy(file, write.clone(), RenameFlags::empty())
            .or_else(|refusal| Tree::HOST.unlink(&write.path).and(Err(refusal)))
    }
}

//! Files of a live run that are judged by their content, and that the command writes in place.
//!
//! The command gets a file with no name. The real one stays as it was, or empty if it is new, until the
//! command closes that. What it wrote is then judged and put in place before its next call is answered, so
//! it reads back what it wrote.

use std::fs::File;
use std::io::{Seek, Write as _};
use std::os::fd::OwnedFd;

use previewexec_policy::effect::{Content, FileType as Kind, Write};
use rustix::fs::{FileType, FlockOperation, Mode, OFlags, RenameFlags, Stat};
use rustix::io::{Errno, Result};

use super::call::Open;
use super::caller::Caller;
use super::held::Reply;
use super::live::{open_regular, read_judged};
use super::resolve::{Ending, Target};
use super::writes::{Intent, write_for};
use super::{Supervisor, perform};
use crate::Route;
use crate::sandbox::passed::is_same_file;
use crate::stage::files::has_writer;
use crate::view::copy::copy_metadata;
use crate::view::parent_of;
use crate::view::tree::{Tree, errno_of, path_to, permissions};

pub(super) struct Draft {
    write: Write,
    /// The real file, wherever it is moved, and its state when the draft was begun.
    real: OwnedFd,
    stat: Stat,
    before: Vec<u8>,
    file: File,
}

impl Draft {
    /// The command's descriptor holds a lock, which it could let go. A lease knows better, but not every
    /// file system has those.
    fn is_closed(&self) -> bool {
        !has_writer(&self.file)
            && rustix::fs::flock(&self.file, FlockOperation::NonBlockingLockExclusive).is_ok()
    }
}

fn intent_of(target: &Target) -> Intent {
    if target.stat.is_ok() { Intent::Modify { truncates: true } } else { Intent::Create(Kind::File) }
}

impl Supervisor<'_> {
    pub(super) fn needs_draft(&self, target: &Target, open: &Open) -> bool {
        let changes = match target.kind() {
            None => target.stat.err() == Some(Errno::NOENT) && open.flags.contains(OFlags::CREATE),
            Some(FileType::RegularFile) => {
                open.flags.intersects(OFlags::WRONLY | OFlags::RDWR)
                    && !open.flags.intersects(OFlags::EXCL | OFlags::DIRECTORY)
            }
            Some(_) => false,
        };
        self.spec.route == Route::Live
            && changes
            && target.ending == Ending::Name
            && !self.is_own_business(target)
            && self.needs_content(&write_for(target, &intent_of(target)))
            // A draft holds the old content.
            && self.gate.may_read(&target.path)
    }

    pub(super) fn open_draft(&mut self, caller: Caller, target: &Target, open: &Open) -> Result<Reply> {
        if open.is_extended {
            return Err(Errno::NOSYS);
        }
        let (path, intent) = (&target.path, intent_of(target));
        self.refuse_the_hopeless(caller, target, &intent)?;
        let _as_caller = self.as_caller(caller, true)?;
        let close_on_exec = open.flags.contains(OFlags::CLOEXEC);
        let is_of_target = |draft: &&Draft| target.stat.is_ok_and(|stat| is_same_file(&stat, &draft.stat));
        if let Some(draft) = self.drafts.iter().find(is_of_target) {
            let file = perform::reopen(&draft.file, open)?;
            rustix::fs::flock(&file, FlockOperation::LockShared)?;
            return Ok(Reply::Opened { file, close_on_exec });
        }
        let write = write_for(target, &intent);
        let old = target.stat.is_ok().then(|| Tree::HOST.handle(path)).transpose()?;
        let before = old.as_ref().map_or(Ok(Vec::new()), read_judged);
        // Where not even the present content may be written, the command learns so at once.
        let unchanged = before.clone().map(|before| Box::new(Content { after: before.clone(), before }));
        let unchanged = Write { content: unchanged.ok(), ..write.clone() };
        if !self.gate.may_write(&unchanged) {
            self.record_write(unchanged, true);
            return Err(Errno::ACCESS);
        }
        let before = before?;

        let flags = OFlags::TMPFILE | OFlags::RDWR | (open.flags & OFlags::APPEND);
        let given = Tree::HOST.open(parent_of(path), flags, Mode::RUSR | Mode::WUSR)?;
        rustix::fs::flock(&given, FlockOperation::LockShared)?;
        let file = open_regular(&given)?;
        let mut given = File::from(given);
        if !open.flags.contains(OFlags::TRUNC) {
            given.write_all(&before).and_then(|()| given.rewind()).map_err(errno_of)?;
        }
        let real = match old {
            Some(old) => old,
            None => {
                let empty = Tree::HOST.open(path, OFlags::CREATE | OFlags::EXCL, open.mode)?;
                self.record_write(unchanged, false);
                empty
            }
        };
        let (given, stat) = (OwnedFd::from(given), rustix::fs::fstat(&real)?);
        copy_metadata(&real, &given)?;
        self.drafts.push(Draft { write, real, stat, before, file });
        Ok(Reply::Opened { file: given, close_on_exec })
    }

    pub(super) fn land_closed_drafts(&mut self) {
        let closed: Vec<_> = self.drafts.extract_if(.., |draft| draft.is_closed()).collect();
        closed.into_iter().for_each(|draft| self.land_or_tell(draft));
    }

    /// The run is over, though a process that is being killed may still hold one.
    pub(super) fn land_all_drafts(&mut self) {
        std::mem::take(&mut self.drafts).into_iter().for_each(|draft| self.land_or_tell(draft));
    }

    fn land_or_tell(&self, draft: Draft) {
        let detail = format!("what was written to {} was not kept", draft.write.path.display());
        if self.land(draft).is_err() {
            self.record.distort("judged-file", detail);
        }
    }

    fn land(&self, Draft { write, real, stat, before, file }: Draft) -> Result<()> {
        let now = rustix::fs::fstat(&real)?;
        if now.st_nlink == 0 && Tree::HOST.stat(&write.path).is_err() {
            return Ok(());
        }
        let path = std::fs::read_link(path_to(&real)).map_err(errno_of)?;
        // Someone else has written or replaced it meanwhile.
        if !is_same_file(&Tree::HOST.stat(&path)?, &now) || read_judged(&real)? != before {
            return Err(Errno::STALE);
        }
        if now.st_mode != stat.st_mode {
            rustix::fs::fchmod(&file, permissions(&now))?;
        }
        let (is_new, write) = (write.before.is_none(), Write { path: path.clone(), ..write });
        let put = self.put_judged_copy(&file.into(), before, write, RenameFlags::empty());
        if put.is_err() && is_new {
            Tree::HOST.unlink(&path)?;
        }
        put
    }
}

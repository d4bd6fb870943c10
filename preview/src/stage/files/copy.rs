//! Copies of single entries, with what their file system can hold and the caller may give.

use std::ffi::OsStr;
use std::io;

use previewexec_policy::effect::FileType;
use rustix::io::Errno;

use super::{Handle, Properties, Status, copy_sparsely};

const SET_ID_BITS: u32 = 0o6000;

impl Handle {
    /// Makes `name` like `model`, but for its properties and a directory's entries. `progress` gets the
    /// length of each piece that was copied.
    pub fn create_like(
        &self,
        name: &OsStr,
        (model, status): (&Self, &Status),
        progress: impl FnMut(u64),
    ) -> io::Result<Self> {
        match status.kind {
            FileType::File => {
                let source = (status.size > 0).then(|| model.read()).transpose()?;
                let (copy, file) = self.create_file(name)?;
                let copied =
                    source.map_or(Ok(()), |source| copy_sparsely(&source, &file, status.size, progress));
                copied.inspect_err(|_| drop(self.unlink(name))).map(|()| copy)
            }
            FileType::Directory => self.create_directory(name),
            FileType::Symlink => self.create_symlink(name, &model.target()?),
            _ => self.create_special(name, model),
        }
    }

    /// Gives this entry the attributes of `model`, and the rest of its properties as `status` has them.
    pub fn copy_properties(&self, model: &Self, status: &Status) -> io::Result<()> {
        let fresh = self.status()?;
        let mut wanted =
            Properties::between((&fresh, &self.attributes()?), (status, &model.readable_attributes()?));
        wanted.mode = (status.kind != FileType::Symlink).then_some(status.mode);
        (wanted.accessed, wanted.modified) = (Some(status.accessed), Some(status.modified));
        if let Some(owner) = wanted.owner.take()
            && !self.give_away(&fresh, owner)?
            && !status.is_directory()
        {
            wanted.mode = wanted.mode.map(|mode| mode & !SET_ID_BITS);
        }
        self.set_what_is_possible(wanted)
    }

    /// Like [`Handle::set`], but leaves out what is refused, as `cp -a` does.
    pub fn set_what_is_possible(&self, mut properties: Properties) -> io::Result<()> {
        if let Some(owner) = properties.owner.take() {
            self.give_away(&self.status()?, owner)?;
        }
        for attribute in std::mem::take(&mut properties.attributes) {
            self.try_to_set(&Properties { attributes: [attribute].into(), ..Properties::default() })?;
        }
        self.try_to_set(&properties).map(drop)
    }

    /// Sets the owner, or else the group alone. Returns whether it set both.
    pub fn give_away(&self, status: &Status, (uid, gid): (u32, u32)) -> io::Result<bool> {
        let set = |owner| self.try_to_set(&Properties { owner: Some(owner), ..Properties::default() });
        Ok(set((uid, gid))? || set((status.uid, gid)).map(|_| false)?)
    }

    fn try_to_set(&self, properties: &Properties) -> io::Result<bool> {
        let refusals = [Errno::PERM, Errno::OPNOTSUPP, Errno::INVAL, Errno::OVERFLOW];
        match self.set(properties) {
            Err(error) if Errno::from_io_error(&error).is_some_and(|errno| refusals.contains(&errno)) => {
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }
}

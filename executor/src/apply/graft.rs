//! Gives renamed entries their inodes back, once their copies have landed.
//!
//! Each original changes places with its copy. A directory that was also changed inside does so with all
//! that it holds, and then the entries that differ change places again.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io::{self, ErrorKind};

use previewexec_preview::stage::files::{Handle, Properties, Status, if_present};
use serde::{Deserialize, Serialize};

use super::conflict::{Conflict, find_in_use};
use super::fingerprint::mark;
use super::places::{Places, Spot};
use super::plan::{Graft, Plan, Within};

/// What the grafts come to. The journal has it before the first trade is made.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Grafting {
    trades: Vec<Trade>,
    shells: Vec<Shell>,
}

/// Two names swap what they hold, which for one of them may be nothing.
#[derive(Debug, Serialize, Deserialize)]
struct Trade {
    removed: Within,
    landed: Within,
    /// For an entry of a traded directory, that directory's copy.
    inside: Option<u64>,
    /// The inode that it leaves on the removed side. Nobody else can reach that, so it shows the trade's state.
    leaves: Option<u64>,
    /// The mark of what was on the removed side at first.
    old_mark: Option<u64>,
}

/// A directory and its copy, which swap their properties too.
#[derive(Debug, Serialize, Deserialize)]
struct Shell {
    graft: Graft,
    original: u64,
    copy: u64,
    old: Properties,
    new: Properties,
}

/// Turns grafts into trades.
struct Designer<'a> {
    /// The grafts that are not dealt with yet, by where their copies landed.
    waiting: HashMap<&'a Within, &'a Graft>,
    result: Grafting,
}

fn spots(
    plan: &Plan,
    places: &mut Places,
    removed: &Within,
    landed: &Within,
) -> io::Result<Option<[Spot; 2]>> {
    let removed = places.outgoing(plan, removed.step).and_then(|top| top.beneath(&removed.path));
    let landed = places.target(plan, landed.step).and_then(|top| top.beneath(&landed.path));
    Ok(if_present(removed)?.zip(if_present(landed)?).map(Into::into))
}

fn removed_entry(
    plan: &Plan,
    places: &mut Places,
    Graft { removed, .. }: &Graft,
) -> io::Result<Option<Handle>> {
    if_present(places.outgoing(plan, removed.step).and_then(|top| top.beneath(&removed.path)?.open()))
}

impl Graft {
    fn fits(&self, original: &Status, copy: &Status) -> bool {
        if self.is_whole {
            mark(original) == mark(copy)
        } else {
            original.is_directory() && copy.is_directory()
        }
    }
}

impl Designer<'_> {
    fn top(&mut self, graft: &Graft, [removed, landed]: [Spot; 2]) -> io::Result<()> {
        let found = removed.status()?.zip(landed.status()?);
        let Some((original, copy)) = found.filter(|(original, copy)| graft.fits(original, copy)) else {
            return Ok(());
        };
        self.result.trades.push(Trade {
            removed: graft.removed.clone(),
            landed: graft.landed.clone(),
            inside: None,
            leaves: Some(copy.inode),
            old_mark: Some(mark(&original)),
        });
        if graft.is_whole { Ok(()) } else { self.shell(graft, &removed.open()?, &landed.open()?) }
    }

    /// The two directories have changed places.
    fn shell(&mut self, graft: &Graft, original: &Handle, copy: &Handle) -> io::Result<()> {
        let (old, new) = (original.status()?, copy.status()?);
        let (old_attributes, new_attributes) = (original.readable_attributes()?, copy.readable_attributes()?);
        let differing = Properties::between((&old, &old_attributes), (&new, &new_attributes));
        // Trading entries moves the time, and a new owner or ACL can change the mode.
        let wanted = Properties { mode: Some(new.mode), modified: Some(new.modified), ..differing };
        self.result.shells.push(Shell {
            graft: graft.clone(),
            original: old.inode,
            copy: new.inode,
            old: original.properties(&wanted)?,
            new: wanted,
        });

        let names: BTreeSet<OsString> =
            original.list()?.into_iter().chain(copy.list()?).map(|entry| entry.name).collect();
        for name in names {
            let (removed, landed) = (graft.removed.join(&name), graft.landed.join(&name));
            let (before, after) = (original.status_of(&name)?, copy.status_of(&name)?);
            let carried = self.waiting.get(&landed).copied().filter(|child| {
                child.removed == removed && before.zip(after).is_some_and(|(old, new)| child.fits(&old, &new))
            });
            let Some(child) = carried else {
                let (leaves, old_mark) = (before.map(|old| old.inode), before.as_ref().map(mark));
                self.result.trades.push(Trade { removed, landed, inside: Some(new.inode), leaves, old_mark });
                continue;
            };
            self.waiting.remove(&landed);
            if !child.is_whole {
                self.shell(child, &original.entry(&name)?, &copy.entry(&name)?)?;
            }
        }
        Ok(())
    }
}

impl Trade {
    /// `None` if its directories are gone, or have not changed places.
    fn spots(&self, plan: &Plan, places: &mut Places) -> io::Result<Option<[Spot; 2]>> {
        let Some([removed, landed]) = spots(plan, places, &self.removed, &self.landed)? else {
            return Ok(None);
        };
        let directory = removed.directory.status()?.inode;
        Ok(self.inside.is_none_or(|copy| copy == directory).then_some([removed, landed]))
    }

    /// Making it twice takes it back.
    fn make(&self, [removed, landed]: &[Spot; 2]) -> io::Result<()> {
        let trade = || match (removed.status()?, landed.status()?) {
            (Some(_), Some(_)) if removed.exchange(landed)? => Ok(()),
            (Some(_), Some(_)) => Err(ErrorKind::Unsupported.into()),
            (Some(_), None) => removed.move_to(landed),
            (None, Some(_)) => landed.move_to(removed),
            (None, None) => Ok(()),
        };
        match self.inside {
            Some(_) => trade(),
            None if self.removed.path.as_os_str().is_empty() => landed.unnoticed(trade),
            // An undo puts the removed side back, so its directory's time must stay too.
            None => removed.unnoticed(|| landed.unnoticed(trade)),
        }
    }
}

impl Grafting {
    /// All steps have been taken. Changes nothing.
    pub fn design(plan: &Plan, places: &mut Places) -> io::Result<Self> {
        let waiting = plan.grafts.iter().map(|graft| (&graft.landed, graft)).collect();
        let mut designer = Designer { waiting, result: Self::default() };
        // A directory goes before the entries that it held, so that each trade finds the inode that it expects.
        let mut grafts: Vec<_> = plan.grafts.iter().collect();
        grafts.sort_by_key(|graft| graft.removed.path.iter().count());
        for graft in grafts {
            if designer.waiting.remove(&graft.landed).is_some()
                && let Some(spots) = spots(plan, places, &graft.removed, &graft.landed)?
            {
                designer.top(graft, spots)?;
            }
        }
        Ok(designer.result)
    }

    /// Returns a conflict if a file that is in use had to stay behind.
    pub fn carry_out(&self, plan: &Plan, places: &mut Places) -> io::Result<Option<Conflict>> {
        let mut originals = Vec::new();
        for graft in plan.grafts.iter().filter(|graft| graft.is_whole) {
            if let Some(original) = removed_entry(plan, places, graft)? {
                originals.push((graft, original.status()?.inode));
            }
        }
        for trade in &self.trades {
            match trade.spots(plan, places)?.map_or(Ok(()), |spots| trade.make(&spots)) {
                // Then the copy stays.
                Err(error)
                    if trade.inside.is_none()
                        && matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied) => {}
                made => made?,
            }
        }
        self.dress(plan, places, |shell| [shell.copy, shell.original])?;
        for (graft, inode) in originals {
            if let Some(left) = removed_entry(plan, places, graft)?
                && left.status()?.inode == inode
                && let Some(conflict) = find_in_use(&left, &plan.path_within(&graft.removed), &|_| false)?
            {
                return Ok(Some(conflict));
            }
        }
        Ok(None)
    }

    /// Takes back the trades that were made. Returns the old entries that they may have disturbed.
    pub fn take_back(&self, plan: &Plan, places: &mut Places) -> io::Result<Vec<Status>> {
        for trade in self.trades.iter().rev() {
            if let Some(spots) = trade.spots(plan, places)?
                && spots[0].status()?.map(|found| found.inode) == trade.leaves
            {
                trade.make(&spots)?;
            }
        }
        self.dress(plan, places, |shell| [shell.original, shell.copy])?;

        let traded = self.trades.iter().map(|trade| (&trade.removed, &trade.landed, trade.old_mark));
        let dressed = self.shells.iter().map(|shell| (&shell.graft.removed, &shell.graft.landed, None));
        let mut restored = Vec::new();
        for (removed, landed, old_mark) in traded.chain(dressed) {
            if let Some([old, _]) = spots(plan, places, removed, landed)? {
                let is_as_it_was = |found: &Status| found.is_directory() || Some(mark(found)) == old_mark;
                restored.extend(old.status()?.filter(is_as_it_was));
                restored.extend(
                    (!removed.path.as_os_str().is_empty()).then(|| old.directory.status()).transpose()?,
                );
            }
        }
        Ok(restored)
    }

    /// Gives the removed side its old properties and the landed side its new ones, where they hold these inodes.
    fn dress(&self, plan: &Plan, places: &mut Places, inodes: fn(&Shell) -> [u64; 2]) -> io::Result<()> {
        for shell in &self.shells {
            let sides = spots(plan, places, &shell.graft.removed, &shell.graft.landed)?.into_iter().flatten();
            for ((side, inode), properties) in sides.zip(inodes(shell)).zip([&shell.old, &shell.new]) {
                if let Some(directory) = if_present(side.open())?
                    && directory.status()?.inode == inode
                {
                    directory.set_what_is_possible(properties.clone())?;
                }
            }
        }
        Ok(())
    }
}

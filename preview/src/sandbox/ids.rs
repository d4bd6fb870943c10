//! Which users and groups exist inside the sandbox.

use std::fs;
use std::io;
use std::ops::Range;

use rustix::fs::Stat;
use rustix::process::Pid;

/// The caller's ids, and those that are mapped to themselves: the caller's own, or for root all of them.
#[derive(Clone, Debug)]
pub(crate) struct Ids {
    pub uid: u32,
    pub gid: u32,
    users: Vec<Range<u32>>,
    groups: Vec<Range<u32>>,
}

impl Ids {
    pub(crate) fn map_into(init: Pid) -> io::Result<Self> {
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let groups = write_map(init, "gid_map", gid, uid == 0)?;
        let users = write_map(init, "uid_map", uid, uid == 0)?;
        Ok(Self { uid, gid, users, groups })
    }

    pub(crate) fn is_root(&self) -> bool {
        self.uid == 0
    }

    pub(crate) fn maps_user(&self, uid: u32) -> bool {
        self.users.iter().any(|range| range.contains(&uid))
    }

    pub(crate) fn maps_group(&self, gid: u32) -> bool {
        self.groups.iter().any(|range| range.contains(&gid))
    }

    /// An overlay cannot copy such a file up.
    pub(crate) fn is_foreign(&self, stat: &Stat) -> bool {
        !self.maps_user(stat.st_uid) || !self.maps_group(stat.st_gid)
    }
}

fn write_map(init: Pid, map: &str, own: u32, is_root: bool) -> io::Result<Vec<Range<u32>>> {
    let write = |ranges: Vec<Range<u32>>| {
        let lines = ranges.iter().map(|range| format!("{0} {0} {1}\n", range.start, range.len()));
        fs::write(format!("/proc/{init}/{map}"), lines.collect::<String>()).map(|()| ranges)
    };
    if is_root {
        // In a container root has only some ids, or no right to map any but its own.
        let all = write(Vec::from_iter(Some(0..u32::MAX)))
            .or_else(|_| write(ranges_of(&fs::read_to_string(format!("/proc/self/{map}"))?)));
        if all.is_ok() {
            return all;
        }
    }
    if map == "gid_map" {
        fs::write(format!("/proc/{init}/setgroups"), "deny")?;
    }
    write(Vec::from_iter(Some(own..own + 1)))
}

fn ranges_of(map: &str) -> Vec<Range<u32>> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(str::parse::<u32>);
        let (first, count) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
        Some(first..first.saturating_add(count))
    };
    map.lines().filter_map(range).collect()
}

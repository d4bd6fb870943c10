//! Tells a refresh of git's index, which only renews cached file times, from a change to it.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use previewexec_preview::stage::Timestamp;
use previewexec_preview::stage::files::Handle;

use super::fingerprint::shorten;

const SIZE_LIMIT: u64 = 256 << 20;
const HELD_LIMIT: usize = 64;
pub const PACKED_REFS: &str = "packed-refs";
/// Times, device and inode come before an entry's mode. Owner and size follow it.
const MODE: std::ops::Range<usize> = 24..28;
const STAT_BYTES: usize = 40;

pub fn is_in_git_directory(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.iter().any(|name| name.as_encoded_bytes().ends_with(b".git")))
}

pub fn is_index(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/index") && is_in_git_directory(path)
}

/// An object's name is its content, however that is compressed.
pub fn is_loose_object(path: &Path) -> bool {
    is_hex(path) && path.parent().is_some_and(is_fan_directory)
}

/// A loose object, a directory of them, or a file of a pack.
pub fn holds_objects(path: &Path) -> bool {
    let is_named_pack = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pack-"));
    (is_named_pack && is_among_packs(path)) || is_loose_object(path) || is_fan_directory(path)
}

pub fn is_among_packs(path: &Path) -> bool {
    path.parent().is_some_and(|parent| parent.ends_with("objects/pack")) && is_in_git_directory(path)
}

pub fn is_fan_directory(path: &Path) -> bool {
    is_hex(path)
        && path.file_name().is_some_and(|name| name.len() == 2)
        && path.parent().is_some_and(|parent| parent.ends_with("objects"))
        && is_in_git_directory(path)
}

fn is_hex(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit))
}

/// Sums up what an index has staged. `None` if the file is no index.
pub fn digest_of(file: &Handle) -> Option<u64> {
    let mut bytes = Vec::new();
    file.read().ok()?.take(SIZE_LIMIT).read_to_end(&mut bytes).ok()?;
    // Only the repository's configuration says which hash it uses.
    [20, 32].into_iter().find_map(|hash_bytes| digest(&bytes, hash_bytes))
}

fn digest(mut rest: &[u8], hash_bytes: usize) -> Option<u64> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte));
    let header = rest.split_off(..12).filter(|header| header.starts_with(b"DIRC"))?;
    let (version, count) = (number(&header[4..8]), number(&header[8..]));
    let mut hasher = blake3::Hasher::new();
    for _ in 0..count {
        let fixed = STAT_BYTES + hash_bytes + 2;
        let is_extended = rest.get(fixed - 2)? & 0x40 != 0;
        let mut name = fixed + if is_extended { 2 } else { 0 };
        if version == 4 {
            name += rest.get(name..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
        }
        let end = name + rest.get(name..)?.iter().position(|byte| *byte == 0)? + 1;
        let entry = rest.split_off(..if version == 4 { end } else { end.next_multiple_of(8) })?;
        hasher.update(&entry[MODE]).update(&entry[STAT_BYTES..end]);
    }
    while rest.len() > hash_bytes {
        let header = rest.split_off(..8)?;
        let extension = rest.split_off(..number(&header[4..]))?;
        // Those named in capitals are caches, but for the record of resolved conflicts.
        if !header[0].is_ascii_uppercase() || header.starts_with(b"REUC") {
            hasher.update(extension);
        }
    }
    (rest.len() == hash_bytes && (2..=4).contains(&version)).then(|| shorten(hasher.finalize()))
}

/// Each index and `packed-refs` as a run found it. git replaces them by renaming, so a descriptor keeps the old one.
#[derive(Debug, Default)]
pub struct HeldIndexes(Mutex<HashMap<PathBuf, Handle>>);

impl HeldIndexes {
    pub fn hold(&self, path: &Path) {
        if !is_index(path) && !path.ends_with(PACKED_REFS) {
            return;
        }
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if held.len() < HELD_LIMIT && !held.contains_key(path) {
            held.extend(Handle::at(path).ok().map(|index| (path.to_owned(), index)));
        }
    }

    pub fn digest(&self, path: &Path, started: Timestamp) -> Option<u64> {
        is_index(path).then(|| self.first(path, started, digest_of))?
    }

    /// `None` unless the file is known to be the one that was there when the run `started`.
    pub fn first<T>(
        &self,
        path: &Path,
        started: Timestamp,
        read: impl FnOnce(&Handle) -> Option<T>,
    ) -> Option<T> {
        let held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.get(path)
            .filter(|index| index.status().is_ok_and(|found| found.modified < started))
            .and_then(read)
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn index(stat: u8, object: u8) -> Vec<u8> {
        let mut entry = [[stat; STAT_BYTES].as_slice(), &[object; 20], b"\0\x01f\0"].concat();
        entry[MODE].copy_from_slice(&0o100644_u32.to_be_bytes());
        [b"DIRC\0\0\0\x02\0\0\0\x01".as_slice(), &entry, &[stat; 20]].concat()
    }

    #[test]
    fn only_what_is_staged_counts() {
        let first = digest(&index(1, 1), 20).unwrap();
        assert_eq!(digest(&index(2, 1), 20), Some(first));
        assert_ne!(digest(&index(1, 2), 20).unwrap(), first);
    }

    proptest! {
        #[test]
        fn a_damaged_index_is_read_safely_and_a_short_one_is_refused(at in 0..96_usize, byte: u8) {
            let mut bytes = index(1, 1);
            prop_assert_eq!(digest(&bytes[..at], 20), None);
            bytes[at] = byte;
            let _ = [20, 32].map(|hash_bytes| digest(&bytes, hash_bytes));
        }
    }
}

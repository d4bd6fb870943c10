//! The files that the store keeps: a series of frames, each whole or ignored.
//!
//! A frame is a format version, a length, a checksum, and a value in postcard's encoding.

use std::fs::File;
use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fingerprint::shorten;

const MAGIC: [u8; 7] = *b"pxstore";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = 24;

pub fn write_frame(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(value, vec![0; HEADER_BYTES]).map_err(io::Error::other)?;
    let (header, body) = frame.split_at_mut(HEADER_BYTES);
    let (length, checksum) = (body.len() as u64, shorten(blake3::hash(body)));
    header
        .copy_from_slice(&[&MAGIC[..], &[VERSION], &length.to_le_bytes(), &checksum.to_le_bytes()].concat());
    file.write_all(&frame)
}

/// The next frame. `None` at the end, and where a writer was cut short.
pub fn read_frame<T: DeserializeOwned>(file: &File) -> io::Result<Option<T>> {
    let read = |length| {
        let mut bytes = Vec::new();
        file.take(length).read_to_end(&mut bytes).map(|_| bytes)
    };
    let header = read(HEADER_BYTES as u64)?;
    let ([[magic @ .., version], length, checksum], []) = header.as_chunks::<8>() else { return Ok(None) };
    if *magic != MAGIC {
        return Ok(None);
    }
    if *version != VERSION {
        return Err(io::Error::other(format!("it has format {version}, so it needs a later previewexec")));
    }
    let body = read(u64::from_le_bytes(*length))?;
    if shorten(blake3::hash(&body)) != u64::from_le_bytes(*checksum) {
        return Ok(None);
    }
    postcard::from_bytes(&body).map(Some).map_err(io::Error::other)
}

/// The last whole frame.
pub fn read_last_frame<T: DeserializeOwned>(file: &File) -> io::Result<Option<T>> {
    std::iter::from_fn(|| read_frame(file).transpose()).try_fold(None, |_, frame| frame.map(Some))
}

#[cfg(test)]
mod tests {
    use std::io::Seek;
    use std::os::unix::fs::FileExt;

    use super::*;

    fn two_frames() -> File {
        let mut file = tempfile::tempfile().unwrap();
        ["first", "second"].iter().for_each(|value| write_frame(&file, value).unwrap());
        file.rewind().unwrap();
        file
    }

    #[test]
    fn a_frame_cut_short_anywhere_is_ignored() {
        let whole = two_frames().metadata().unwrap().len();
        for length in 0..=whole {
            let file = two_frames();
            file.set_len(length).unwrap();
            let expected = if length == whole { Some("second") } else { (length >= 30).then_some("first") };
            assert_eq!(read_last_frame::<String>(&file).unwrap().as_deref(), expected, "at {length}");
        }
    }

    #[test]
    fn a_later_format_is_an_error() {
        let file = two_frames();
        file.write_all_at(&[VERSION + 1], 7).unwrap();
        assert!(read_frame::<String>(&file).unwrap_err().to_string().contains("later previewexec"));
    }
}

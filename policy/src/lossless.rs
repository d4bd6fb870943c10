//! Paths, arguments and other bytes as strings, without loss: `#[serde(with = "lossless")]`.
//!
//! Valid UTF-8 stays as it is. Any other byte becomes U+0000 and two hex digits. No path or
//! argument holds a NUL, so a reader that ignores this gets an error, never another file.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::Write as _;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn encode<T: AsRef<OsStr> + ?Sized>(value: &T) -> Cow<'_, str> {
    let value = value.as_ref();
    if let Some(text) = value.to_str().filter(|text| !text.contains('\0')) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in value.as_bytes().utf8_chunks() {
        text.push_str(&chunk.valid().replace('\0', concat!('\0', "00")));
        for byte in chunk.invalid() {
            let _ = write!(text, "\0{byte:02x}");
        }
    }
    text.into()
}

/// Reverses [`encode`]. `None` if a NUL lacks its two digits.
pub fn decode(text: &str) -> Option<OsString> {
    let mut parts = text.split('\0');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend_from_slice(rest.as_bytes());
    }
    Some(OsString::from_vec(bytes))
}

/// A path, an OS string or bytes, or an option, list or pair of those.
pub trait Lossless: Sized {
    type Text: Serialize + for<'de> Deserialize<'de>;

    fn to_text(&self) -> Self::Text;
    fn from_text(text: Self::Text) -> Option<Self>;
}

pub fn serialize<T: Lossless, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_text().serialize(serializer)
}

pub fn deserialize<'de, T: Lossless, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::from_text(T::Text::deserialize(deserializer)?)
        .ok_or_else(|| D::Error::custom("U+0000 must be followed by two hex digits"))
}

impl Lossless for OsString {
    type Text = String;

    fn to_text(&self) -> String {
        encode(self).into_owned()
    }

    fn from_text(text: String) -> Option<Self> {
        decode(&text)
    }
}

impl Lossless for PathBuf {
    type Text = String;

    fn to_text(&self) -> String {
        encode(self).into_owned()
    }

    fn from_text(text: String) -> Option<Self> {
        decode(&text).map(Self::from)
    }
}

impl Lossless for Vec<u8> {
    type Text = String;

    fn to_text(&self) -> String {
        encode(OsStr::from_bytes(self)).into_owned()
    }

    fn from_text(text: String) -> Option<Self> {
        decode(&text).map(OsString::into_vec)
    }
}

impl<T: Lossless> Lossless for Option<T> {
    type Text = Option<T::Text>;

    fn to_text(&self) -> Self::Text {
        self.as_ref().map(T::to_text)
    }

    fn from_text(text: Self::Text) -> Option<Self> {
        text.map_or(Some(None), |text| T::from_text(text).map(Some))
    }
}

impl<T: Lossless> Lossless for Vec<T> {
    type Text = Vec<T::Text>;

    fn to_text(&self) -> Self::Text {
        self.iter().map(T::to_text).collect()
    }

    fn from_text(text: Self::Text) -> Option<Self> {
        text.into_iter().map(T::from_text).collect()
    }
}

impl<A: Lossless, B: Lossless> Lossless for (A, B) {
    type Text = (A::Text, B::Text);

    fn to_text(&self) -> Self::Text {
        (self.0.to_text(), self.1.to_text())
    }

    fn from_text((a, b): Self::Text) -> Option<Self> {
        Some((A::from_text(a)?, B::from_text(b)?))
    }
}

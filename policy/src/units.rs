//! Durations and sizes as people type them, on the command line and in the policy.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer};

use crate::BadValue;

/// Reads `90`, `1.5s`, `15m`, `15min`, `1h 30m` or `7 days`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, BadValue> {
    /// Far beyond any use, and small enough to add to any clock.
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
    let lower = text.trim().to_ascii_lowercase();
    let seconds = lower.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let spelled = || {
        let span: jiff::Span = lower.parse().ok()?;
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    match seconds.or_else(spelled) {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err(BadValue::new(text, "is longer than 100 years; use a shorter time")),
        None => Err(BadValue::new(text, "is not a duration; write it like 30s, 15m, 2h or 7d")),
    }
}

/// Reads `4096`, `512M`, `1.5 GiB` or `2GB`. `KB` to `TB` count in thousands; `K` and `KiB` in 1024s.
pub(crate) fn parse_size(text: &str) -> Result<u64, BadValue> {
    let bad = || BadValue::new(text, "is not a size; write it like 500MB or 2GiB");
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = |letter: &u8| (1..).zip(b"kmgt").find(|(_, known)| *known == letter).map(|(power, _)| power);
    let factor = match unit.as_bytes() {
        b"" | b"b" | b"bytes" => 1,
        [letter, b'b'] => 1000_u64.pow(power(letter).ok_or_else(bad)?),
        [letter] | [letter, b'i'] | [letter, b'i', b'b'] => 1024_u64.pow(power(letter).ok_or_else(bad)?),
        _ => return Err(bad()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| bad())? * factor as f64;
    (0.0..i64::MAX as f64).contains(&bytes).then_some(bytes as u64).ok_or_else(bad)
}

/// A duration in a policy file: a number of seconds, or text for [`parse_duration`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Duration);

/// A size in a policy file: a number of bytes, or text for [`parse_size`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A number of things in a policy file, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Count(pub(crate) u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &str| {
            let count = text.trim().parse().ok().filter(|count| *count != 0);
            count.ok_or_else(|| BadValue::new(text, "is not a count; use a whole number from 1"))
        };
        deserializer.deserialize_any(NumberOrText(parse, "a whole number")).map(Self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrText(parse_duration, "a duration such as \"15m\"")).map(Self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrText(parse_size, "a size such as \"2GiB\"")).map(Self)
    }
}

struct NumberOrText<T>(fn(&str) -> Result<T, BadValue>, &'static str);

impl<T> de::Visitor<'_> for NumberOrText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.1)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

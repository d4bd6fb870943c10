//! The hash chain: extending it, and checking it.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, params};
use serde::Serialize;

use super::{Ledger, View, Writer};
use crate::error::{Error, Result};

/// A chain that is whole.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verified {
    /// How many entries it has.
    pub entries: i64,
    /// The hash of the last, which depends on all.
    pub head: String,
}

fn link(previous: &str, seq: i64, at: i64, fields: [&str; 4]) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&seq.to_le_bytes()).update(&at.to_le_bytes());
    for field in [previous].into_iter().chain(fields) {
        hasher.update(&(field.len() as u64).to_le_bytes()).update(field.as_bytes());
    }
    hasher.finalize().to_string()
}

impl View<'_> {
    /// How many entries were ever appended. SQLite's count survives the removal of the last ones.
    fn appended(&self) -> Result<i64> {
        let mut statement = self.0.prepare_cached("SELECT seq FROM sqlite_sequence")?;
        Ok(statement.query_row([], |row| row.get(0)).optional()?.unwrap_or(0))
    }
}

impl Writer<'_> {
    pub(super) fn append_raw(&self, kind: &str, key: &str, topic: &str, body: &str) -> Result<()> {
        let connection = self.0.0;
        let mut last = connection.prepare_cached("SELECT hash FROM entries ORDER BY seq DESC LIMIT 1")?;
        let previous: String = last.query_row([], |row| row.get(0)).optional()?.unwrap_or_default();
        let (seq, at) = (self.appended()? + 1, Timestamp::now().as_millisecond());
        let hash = link(&previous, seq, at, [kind, key, topic, body]);
        let mut insert =
            connection.prepare_cached("INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?;
        insert.execute(params![seq, at, kind, key, topic, body, hash])?;
        Ok(())
    }
}

impl Ledger {
    /// Recomputes every hash. `anchor` is one noted earlier, which must still be in the chain.
    pub fn verify(&self, anchor: Option<&str>) -> Result<Verified> {
        let broken = |what: String| {
            Error::new(format!("the ledger has been altered: {what}"))
                .hint("restore the state directory from a backup, or move it aside to start a new ledger")
        };
        self.fold()?;
        let (mut whole, mut has_anchor) = (Verified::default(), anchor.is_none());
        let appended = self.read(|view| view.appended())?;
        let mut check_page = |view: &View| {
            let sql = "SELECT seq, at, kind, key, topic, body, hash FROM entries WHERE seq > ?1 ORDER BY seq LIMIT 2000";
            let (mut statement, start) = (view.0.prepare_cached(sql)?, whole.entries);
            let mut rows = statement.query([if start == 0 { i64::MIN } else { start }])?;
            while let Some(row) = rows.next()? {
                let seq = whole.entries + 1;
                if row.get::<_, i64>(0)? != seq {
                    return Err(broken(format!("entry {seq} is missing")));
                }
                let [kind, key, topic, body, hash] =
                    [2, 3, 4, 5, 6].map(|column| row.get_ref_unwrap(column).as_str().unwrap_or_default());
                if link(&whole.head, seq, row.get(1)?, [kind, key, topic, body]) != hash {
                    return Err(broken(format!("entry {seq} does not match its hash")));
                }
                has_anchor |= anchor == Some(hash);
                whole = Verified { entries: seq, head: hash.to_owned() };
            }
            Ok(whole.entries > start)
        };
        while self.read(&mut check_page)? {}
        if whole.entries < appended {
            return Err(broken(format!("entry {} is missing", whole.entries + 1)));
        }
        if !has_anchor {
            return Err(broken("no entry has the given hash".to_owned()));
        }
        Ok(whole)
    }
}

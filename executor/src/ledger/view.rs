//! Reading entries, and appending them, within one transaction.

use std::ops::Deref;

use jiff::Timestamp;
use rusqlite::{Connection, Params, params};

use super::{Record, body_of};
use crate::error::{Error, Result};

/// A record, with its place in the chain.
#[derive(Clone, Debug)]
pub struct Entry<R> {
    pub seq: i64,
    pub hash: String,
    pub record: R,
}

/// Which entries of a kind to list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Select<'a> {
    pub topic: Option<&'a str>,
    /// Only those with a greater `seq`.
    pub after: i64,

    /// Only those appended since.
    pub since: Option<Timestamp>,
}

impl<'a> Select<'a> {
    pub fn topic(topic: &'a str) -> Self {
        Self { topic: Some(topic), ..Self::default() }
    }
}

/// One consistent state of the ledger.
pub struct View<'a>(pub(super) &'a Connection);

impl View<'_> {
    /// The latest entry with this key.
    pub fn entry<R: Record>(&self, key: &str) -> Result<Option<Entry<R>>> {
        Ok(self.query("key = ?2 ORDER BY seq DESC LIMIT 1", params![R::KIND, key])?.pop())
    }

    /// The latest record with this key.
    pub fn get<R: Record>(&self, key: &str) -> Result<Option<R>> {
        Ok(self.entry(key)?.map(|entry| entry.record))
    }

    /// The latest record of the one key that starts like this.
    pub fn find<R: Record>(&self, start: &str) -> Result<Option<R>> {
        let sql = "SELECT DISTINCT key FROM entries WHERE kind = ?1 AND key >= ?2 AND key < ?3 LIMIT 2";
        let mut statement = self.0.prepare_cached(sql)?;
        let keys = statement
            .query_map(params![R::KIND, start, format!("{start}{}", char::MAX)], |row| row.get(0))?;
        match keys.collect::<Result<Vec<String>, _>>()?.as_slice() {
            [first, _] if first != start => {
                Err(Error::new(format!("more than one id starts with {}", crate::text::word(start)))
                    .hint("give more of the id"))
            }
            [key, ..] if !start.is_empty() => self.get(key),
            _ => Ok(None),
        }
    }

    /// Oldest first.
    pub fn entries<R: Record>(&self, select: Select) -> Result<Vec<Entry<R>>> {
        let Select { topic, after, since } = select;
        let by_topic = if topic.is_some() { "topic = ?2" } else { "?2 IS NULL" };
        let since = since.map_or(i64::MIN, |at| at.as_millisecond());
        self.query(
            &format!("{by_topic} AND seq > ?3 AND at >= ?4 ORDER BY seq"),
            params![R::KIND, topic, after, since],
        )
    }

    /// The topics that start like this. It costs one step for each, however many entries they have.
    pub fn topics<R: Record>(&self, start: &str) -> Result<Vec<String>> {
        let mut statement =
            self.0.prepare_cached("SELECT min(topic) FROM entries WHERE kind = ?1 AND topic > ?2")?;
        let mut topics: Vec<String> = Vec::new();
        loop {
            let last = topics.last().map_or(start, String::as_str);
            match statement.query_row([R::KIND, last], |row| row.get::<_, Option<String>>(0))? {
                Some(topic) if topic.starts_with(start) => topics.push(topic),
                _ => return Ok(topics),
            }
        }
    }

    /// The newest entries under any of these topics with a `seq` below `before`, newest first.
    pub fn newest<R: Record>(&self, topics: &[String], before: i64, limit: u32) -> Result<Vec<Entry<R>>> {
        let rest = "seq IN (SELECT seq FROM entries INDEXED BY by_topic
                WHERE kind = ?1 AND topic IN (SELECT value FROM json_each(?2)) AND seq < ?3 ORDER BY seq DESC LIMIT ?4)
            ORDER BY seq DESC";
        self.query(rest, params![R::KIND, serde_json::json!(topics).to_string(), before, limit])
    }

    /// Oldest first.
    pub fn list<R: Record>(&self, select: Select) -> Result<Vec<R>> {
        Ok(self.entries(select)?.into_iter().map(|entry| entry.record).collect())
    }

    /// How many entries were listed under a topic since then.
    pub fn count<R: Record>(&self, topic: &str, since: Timestamp) -> Result<u32> {
        let mut statement = self
            .0
            .prepare_cached("SELECT count(*) FROM entries WHERE kind = ?1 AND topic = ?2 AND at >= ?3")?;
        Ok(statement.query_row(params![R::KIND, topic, since.as_millisecond()], |row| row.get(0))?)
    }

    /// The records whose key no `A` and no `B` has, oldest first.
    pub fn unanswered<R: Record, A: Record, B: Record>(&self) -> Result<Vec<R>> {
        let rest = "NOT EXISTS (SELECT 1 FROM entries answer WHERE answer.kind IN (?2, ?3) AND answer.key = entries.key)
            ORDER BY seq";
        let found = self.query(rest, params![R::KIND, A::KIND, B::KIND])?;
        Ok(found.into_iter().map(|entry| entry.record).collect())
    }

    fn query<R: Record>(&self, rest: &str, values: impl Params) -> Result<Vec<Entry<R>>> {
        let sql = format!("SELECT seq, hash, body FROM entries WHERE kind = ?1 AND {rest}");
        let mut statement = self.0.prepare_cached(&sql)?;
        let rows =
            statement.query_map(values, |row| Ok((row.get(0)?, row.get(1)?, row.get::<_, String>(2)?)))?;
        rows.map(|row| {
            let (seq, hash, body) = row?;
            let record = serde_json::from_str(&body).map_err(|reason| {
                Error::new(format!("entry {seq} of the ledger is no valid {}: {reason}", R::KIND))
                    .hint("run `previewexec ledger verify`")
            })?;
            Ok(Entry { seq, hash, record })
        })
        .collect()
    }
}

/// A [`View`] that can also append.
pub struct Writer<'a>(pub(super) View<'a>);

impl Writer<'_> {
    pub fn append<R: Record>(&self, record: &R) -> Result<()> {
        self.append_raw(R::KIND, &record.key(), &record.topic(), &body_of(record))
    }
}

impl<'a> Deref for Writer<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.0
    }
}

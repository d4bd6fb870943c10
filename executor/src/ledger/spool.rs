//! The quick way into the ledger: one appended line, which is folded into the chain later.
//!
//! A writer holds a shared lock while it appends. A folder renames the spool, takes the exclusive
//! lock, and unlinks the file before it lets go. So a line is either folded, or its writer sees that
//! the file is gone and starts over.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use rusqlite::params;

use super::{Ledger, Locked, Record, Writer, body_of};
use crate::error::{OrCannot, Result};

const SPOOL: &str = "spool";
const FOLDING: &str = "spool.folding";
/// Several hundred small receipts.
const FOLD_AT_BYTES: u64 = 256 << 10;

impl Ledger {
    /// Appends without opening the database or waiting for the disk. Readers see it after [`Ledger::fold`].
    pub fn spool<R: Record>(&self, record: &R) -> Result<()> {
        let heading = serde_json::json!([R::KIND, record.key(), record.topic()]);
        // The leading newline parts this line from one that a full disk cut short.
        let line = format!("\n{heading}\t{}\n", body_of(record));
        if self.append_line(&line).or_cannot(|| "write the receipt")? > FOLD_AT_BYTES {
            let turn = self.turn_file()?;
            if turn.try_lock().is_ok() {
                // The line is safe in the spool, and the next reader reports whatever is wrong.
                let _ = self.fold_in_turn(&Locked(turn));
            }
        }
        Ok(())
    }

    fn append_line(&self, line: &str) -> io::Result<u64> {
        loop {
            let mut spool =
                Locked(File::options().append(true).create(true).open(self.directory.join(SPOOL))?);
            spool.0.lock_shared()?;
            let found = spool.0.metadata()?;
            if found.nlink() > 0 {
                return spool.0.write_all(line.as_bytes()).map(|()| found.len());
            }
        }
    }

    /// Moves every spooled line into the chain.
    pub fn fold(&self) -> Result<()> {
        if [SPOOL, FOLDING].iter().any(|name| self.directory.join(name).exists()) {
            self.fold_in_turn(&self.wait_for_turn()?)?;
        }
        Ok(())
    }

    fn fold_in_turn(&self, _turn: &Locked) -> Result<()> {
        // A folder that was killed leaves its file behind.
        if self.directory.join(FOLDING).exists() {
            self.fold_renamed(true)?;
        }
        match fs::rename(self.directory.join(SPOOL), self.directory.join(FOLDING)) {
            Err(reason) if reason.kind() == io::ErrorKind::NotFound => Ok(()),
            renamed => renamed.or_cannot(|| "take up the receipts").and_then(|()| self.fold_renamed(false)),
        }
    }

    fn fold_renamed(&self, may_be_folded: bool) -> Result<()> {
        let path = self.directory.join(FOLDING);
        let mut lines = Vec::new();
        let mut spool = Locked(File::open(&path).or_cannot(|| "open the receipts")?);
        spool.0.lock().and_then(|()| spool.0.read_to_end(&mut lines)).or_cannot(|| "read the receipts")?;
        self.transact(|writer| {
            let lines = String::from_utf8_lossy(&lines);
            let mut lines = lines.lines().filter(|line| !line.is_empty());
            lines.try_for_each(|line| fold_line(writer, line, may_be_folded))
        })?;
        fs::remove_file(path).or_cannot(|| "clear the receipts")
    }
}

/// A line that was cut short is kept as it is, under a kind of its own.
fn fold_line(writer: &Writer, line: &str, may_be_folded: bool) -> Result<()> {
    let whole = line.split_once('\t').and_then(|(heading, body)| {
        serde_json::from_str::<serde::de::IgnoredAny>(body).ok()?;
        Some((serde_json::from_str::<[String; 3]>(heading).ok()?, body))
    });
    let ([kind, key, topic], body) = whole.unwrap_or_else(|| (["torn", "", ""].map(String::from), line));
    let sql = "SELECT 1 FROM entries WHERE kind = ?1 AND key = ?2 AND body = ?3";
    if may_be_folded && writer.0.0.prepare_cached(sql)?.exists(params![kind, key, body])? {
        return Ok(());
    }
    writer.append_raw(&kind, &key, &topic, body)
}

//! The one append-only, hash-chained ledger.
//!
//! It is a single SQLite table. Nothing is kept beside it: every lease, grant and request is read
//! from the entries that the chain covers. A committed write is on disk.

mod chain;
mod spool;
mod view;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use previewexec_preview::locked;
use rusqlite::{Connection, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use view::{Entry, Select, View, Writer};

use crate::error::{Error, OrCannot, Result};
use crate::state::{Area, State};
use crate::text;

const SCHEMA_VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE entries (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER NOT NULL, kind TEXT NOT NULL,
        key TEXT NOT NULL, topic TEXT NOT NULL, body TEXT NOT NULL, hash TEXT NOT NULL);
    CREATE INDEX by_kind ON entries (kind);
    CREATE INDEX by_key ON entries (kind, key);
    CREATE INDEX by_topic ON entries (kind, topic);
    CREATE TRIGGER no_update BEFORE UPDATE ON entries BEGIN SELECT RAISE(ABORT, 'append-only'); END;
    CREATE TRIGGER no_delete BEFORE DELETE ON entries BEGIN SELECT RAISE(ABORT, 'append-only'); END;";
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What every lease handle starts with. No text that does is stored.
pub const HANDLE_PREFIX: &str = "pxlease_";

/// A kind of entry.
pub trait Record: Serialize + DeserializeOwned {
    /// Its name in the table, which never changes.
    const KIND: &'static str;

    /// What it is about. Of several entries with one key, the latest holds.
    fn key(&self) -> String;

    /// What it is listed under.
    fn topic(&self) -> String {
        String::new()
    }
}

/// The ledger of one state directory. The database is opened on first use.
#[derive(Debug)]
pub struct Ledger {
    directory: PathBuf,
    connection: Mutex<Option<Connection>>,
}

impl From<rusqlite::Error> for Error {
    fn from(reason: rusqlite::Error) -> Self {
        Self::new(format!("cannot use the ledger: {reason}"))
            .hint("check the free space and the permissions of the state directory, then run `previewexec ledger verify`")
    }
}

impl Ledger {
    pub fn new(state: &State) -> Self {
        Self { directory: state.area(Area::Ledger), connection: Mutex::new(None) }
    }

    /// Reads one consistent state. Writers wait meanwhile, so a long read goes page by page.
    pub fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.connected(|connection| look(&View(&*connection.transaction()?)))
    }

    /// Reads and appends with no other writer in between. An error appends nothing.
    pub fn write<T>(&self, change: impl FnOnce(&Writer) -> Result<T>) -> Result<T> {
        let _turn = self.wait_for_turn()?;
        self.transact(change)
    }

    fn transact<T>(&self, change: impl FnOnce(&Writer) -> Result<T>) -> Result<T> {
        self.connected(|connection| {
            // A rollback journal that stays in place: unlike a write-ahead log, it costs a reader nothing.
            connection.execute_batch("PRAGMA journal_mode = TRUNCATE")?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = change(&Writer(View(&transaction)))?;
            transaction.commit()?;
            Ok(outcome)
        })
    }

    /// SQLite's own lock is polled, which starves some of a hundred writers. This one queues them.
    fn wait_for_turn(&self) -> Result<Locked> {
        let file = self.turn_file()?;
        file.lock().or_cannot(|| "lock the ledger")?;
        Ok(Locked(file))
    }

    fn turn_file(&self) -> Result<File> {
        let path = self.directory.join("turn");
        File::options()
            .append(true)
            .create(true)
            .open(&path)
            .or_cannot(|| format!("open {}", text::path(&path)))
    }

    fn connected<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut slot = locked(&self.connection);
        match &mut *slot {
            Some(connection) => work(connection),
            None => work(slot.insert(self.connect()?)),
        }
    }

    fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::open(self.directory.join("ledger.db"))?;
        connection.busy_timeout(LONGEST_WAIT)?;
        connection.set_prepared_statement_cache_capacity(32);
        let version =
            |connection: &Connection| connection.query_row("PRAGMA user_version", [], |row| row.get(0));
        match version(&connection)? {
            SCHEMA_VERSION => {}
            0 => {
                let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                if version(&transaction)? == 0 {
                    transaction
                        .execute_batch(&format!("{SCHEMA} PRAGMA user_version = {SCHEMA_VERSION};"))?;
                }
                transaction.commit()?;
            }
            newer => {
                return Err(Error::new(format!(
                    "the ledger has version {newer}, and this release knows {SCHEMA_VERSION}"
                ))
                .hint("upgrade previewexec, or set XDG_STATE_HOME to another directory"));
            }
        }
        Ok(connection)
    }
}

/// Unlocks by hand, since a process forked meanwhile would keep a lock that was only closed.
struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A record as it is stored. A handle that turns up in a command line or a message is cut out.
fn body_of(record: &impl Record) -> String {
    let json = serde_json::to_string(record).expect("records are plain data");
    let mut pieces = json.split(HANDLE_PREFIX);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |body, piece| {
        match piece.trim_start_matches(|digit: char| digit.is_ascii_hexdigit()) {
            rest if rest.len() == piece.len() => body + HANDLE_PREFIX + rest,
            rest => body + "[lease handle]" + rest,
        }
    })
}

#[cfg(test)]
mod tests;

//! `note`.

use super::{Format, author, moment, quoted, table, typed_or_piped};
use crate::cli::Console;
use crate::fleet::notes::no_note;
use crate::fleet::{Fleet, Note};
use crate::{Context, Result};

/// Keep notes in your lease's own namespace, and promote them to the shared one
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a note of your own
    Write {
        /// Its name
        key: String,
        /// The note, or - for standard input
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Read a note
    Read {
        /// Its name
        key: String,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// List notes
    List(Namespace),
    /// Copy a note to the shared namespace; this takes a capability of its own
    Promote {
        /// Its name
        key: String,
        /// Take it from this lease beneath your own, by id
        #[arg(long, value_name = "LEASE")]
        from: Option<String>,
    },
}

#[derive(clap::Args)]
struct Namespace {
    /// In the shared namespace
    #[arg(long)]
    shared: bool,
    /// In the namespace of this lease beneath your own, by id
    #[arg(long, value_name = "LEASE", conflicts_with = "shared")]
    from: Option<String>,
}

impl Namespace {
    fn notes(&self, fleet: &Fleet) -> Result<Vec<Note>> {
        self.from.as_deref().map_or_else(|| fleet.notes(self.shared), |lease| fleet.notes_of(lease))
    }
}

pub fn run(context: &Context, Arguments { action, format }: Arguments, console: &mut Console) -> Result<u8> {
    let fleet = Fleet::open(context)?;
    let writer = |note: &Note| author(&note.agent, note.lease.as_deref());
    match action {
        Action::Write { key, text } => {
            let note = fleet.write_note(&key, &typed_or_piped(console, text)?)?;
            format.show(console, &note, None::<&str>)
        }
        Action::Read { key, namespace } => {
            let note = namespace
                .notes(&fleet)?
                .into_iter()
                .find(|note| note.key == key)
                .ok_or_else(|| no_note(&key))?;
            let origin = format!("note {key} by {} at {}", writer(&note), moment(note.written_at));
            format.show(console, &note, [quoted(origin, &note.text)])
        }
        Action::List(namespace) => {
            let notes = namespace.notes(&fleet)?;
            let rows = notes.iter().map(|note| [note.key.clone(), moment(note.written_at), writer(note)]);
            format.show(console, &notes, table(["NOTE", "AT", "BY"], rows))
        }
        Action::Promote { key, from } => {
            let note = fleet.promote_note(&key, from.as_deref())?;
            format.show(console, &note, [format!("promoted {key}")])
        }
    }
}

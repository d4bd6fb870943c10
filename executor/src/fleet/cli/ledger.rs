//! `ledger`.

use std::path::PathBuf;

use super::Format;
use crate::cli::{Console, output_failed};
use crate::fleet::Fleet;
use crate::{Context, Result, exit};

/// Verify the ledger, export its decisions, or void one
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check the hash chain
    Verify {
        /// A hash from an earlier verify or export, which must still be in the chain
        #[arg(long, value_name = "HASH")]
        anchor: Option<String>,
    },
    /// Write this workspace's decisions as JSON lines, to keep in the repository
    Export {
        /// Where to [default: standard output]
        file: Option<PathBuf>,
    },
    /// Take a decision back, and the runtime grant that it made
    Void {
        /// The request, or the start of its id
        id: String,
        /// Why, for the record
        #[arg(long, value_name = "TEXT", default_value = "no reason given")]
        reason: String,
    },
}

pub fn run(context: &Context, Arguments { action, format }: Arguments, console: &mut Console) -> Result<u8> {
    let fleet = Fleet::open(context)?;
    match action {
        Action::Verify { anchor } => {
            let whole = fleet.ledger.verify(anchor.as_deref().map(str::trim))?;
            format.show(
                console,
                &whole,
                [format!("the ledger is whole: {} entries, head {}", whole.entries, whole.head)],
            )
        }
        Action::Export { file: Some(file) } => {
            console.write_file(&file, &fleet.export()?).map(|()| exit::SUCCESS)
        }
        Action::Export { file: None } => {
            console.out.write_all(&fleet.export()?).map(|()| exit::SUCCESS).map_err(output_failed)
        }
        Action::Void { id, reason } => {
            let case = fleet.void(&id, &reason)?;
            let (id, option) = (&case.request.id, case.decision.as_ref().map(|decision| decision.option));
            let lines = [
                Some(format!("voided the decision on request {id}")),
                option
                    .filter(|option| option.approves() && case.request.staged)
                    .map(|_| format!("what it applied stays until `previewexec undo {id}`")),
                option
                    .filter(|option| option.is_always())
                    .map(|_| "the rule that it saved stays until you remove it from the policy".to_owned()),
            ];
            format.show(console, &case, lines.into_iter().flatten())
        }
    }
}

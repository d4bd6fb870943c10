//! `show` and `log`.

use super::Console;
use crate::fleet::Fleet;
use crate::pipeline::listing;
use crate::requests::Entry;
use crate::{Context, Result, exit, report, text};

/// Show one run or request
#[derive(clap::Args)]
pub struct Show {
    /// The run or request, or the start of its id [default: the latest run]
    id: Option<String>,
    /// Also show the changes of a kept stage, line by line
    #[arg(long)]
    diff: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "diff")]
    json: bool,
}

pub fn show(context: &Context, arguments: Show, console: &mut Console) -> Result<u8> {
    let entry = Entry::find(context, arguments.id.as_deref())?;
    if arguments.json {
        console.json(&entry.json()?)?;
    } else {
        console.print(entry.describe()?)?;
    }
    if arguments.diff {
        console.print("")?;
        entry.diff(console.out)?;
    }
    Ok(exit::SUCCESS)
}

/// List the latest runs, newest first
#[derive(clap::Args)]
pub struct Log {
    /// How many to list
    #[arg(short = 'n', long, default_value_t = 20, value_name = "COUNT")]
    limit: usize,
    /// List the runs of every workspace
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn log(context: &Context, arguments: Log, console: &mut Console) -> Result<u8> {
    let receipts = Fleet::open(context)?.receipts(arguments.limit, arguments.all)?;
    if arguments.json {
        return console.json(&receipts).map(|()| exit::SUCCESS);
    }
    for receipt in &receipts {
        let run = &receipt.report;
        let (outcome, command) = (report::name(run.outcome), text::clip(listing::command(&run.command), 100));
        let status = run.exit.map_or_else(|| "-".to_owned(), |code| code.to_string());
        let agent = text::line(&run.agent);
        console
            .print(format!("{}  {:.0}  {outcome:<9} {status:>3}  {agent}  {command}", run.id, receipt.at))?;
    }
    Ok(exit::SUCCESS)
}

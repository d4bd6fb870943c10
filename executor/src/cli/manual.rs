//! Shell completions and the man page, both from the CLI definition.

use clap::CommandFactory;

use super::{Cli, Console, output_failed};
use crate::{Options, Result, exit};

/// Print the completion script for a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(_: Options, arguments: Completions, console: &mut Console) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "previewexec", &mut script);
    console.out.write_all(&script).map_err(output_failed)?;
    Ok(exit::SUCCESS)
}

/// Print the man page, in roff
#[derive(clap::Args)]
pub struct Man {}

pub fn man(_: Options, _: Man, console: &mut Console) -> Result<u8> {
    clap_mangen::Man::new(Cli::command()).render(console.out).map_err(output_failed)?;
    Ok(exit::SUCCESS)
}

//! The command line. It is public for the binary's sake, and no part of the library's interface.

mod commands;
mod console;
mod decide;
mod flags;
mod manual;

use std::io::{self, BufWriter, Write};
use std::process::{self, ExitCode};

use clap::Parser;

pub use console::{Console, INPUT_LIMIT, output_failed};
pub use flags::duration;

use crate::{Context, exit, text};

/// Run a command in a copy-on-write sandbox, check what it did, then apply it or ask
#[derive(Parser)]
#[command(name = "previewexec", version)]
struct Cli {
    #[command(flatten)]
    common: flags::Common,
    #[command(subcommand)]
    command: commands::Command,
}

/// Runs the binary.
pub fn main() -> ExitCode {
    exit_on_panic(exit::FAILED);
    let cli = Cli::parse();
    let (out, err) = (&mut BufWriter::new(io::stdout()), &mut io::stderr());
    let mut console = Console { out, err, files: &console::OwnFiles };
    let _ = cli.command.is_served();
    let result = cli.command.run(cli.common.into_options(), Context::open, &mut console);
    console.finish(result).into()
}

/// From now on a panic on any thread says why and exits with `code`.
pub fn exit_on_panic(code: u8) {
    std::panic::set_hook(Box::new(move |panic| {
        let cause = text::line(panic.to_string());
        let _ =
            writeln!(io::stderr(), "previewexec: internal error: {cause}\n  hint: please report this bug");
        process::exit(code.into());
    }));
}

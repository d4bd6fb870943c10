//! Shell completions and the man page, both from the CLI definition.

use std::io::{self, Write};

use clap::builder::Resettable;
use clap::{Args, CommandFactory};

use super::flags::Common;
use super::{Cli, Console, EXIT_CODES, output_failed};
use crate::{Options, Result, exit};

/// Print the completion script for a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(_: Options, arguments: Completions, console: &mut Console) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut completable(), "previewexec", &mut script);
    console.out.write_all(&script).map_err(output_failed)?;
    Ok(exit::SUCCESS)
}

/// Without hidden commands, and without `CMD`, for which zsh would take a subcommand's name.
fn completable() -> clap::Command {
    let whole = Cli::command();
    let flags = whole.get_arguments().filter(|flag| !flag.is_positional());
    clap::Command::new("previewexec")
        .version(env!("CARGO_PKG_VERSION"))
        .args(flags.map(|flag| flag.clone().conflicts_with(Resettable::Reset)))
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

/// Print the man page, in roff
#[derive(clap::Args)]
pub struct Man {}

pub fn man(_: Options, _: Man, console: &mut Console) -> Result<u8> {
    write_page(console.out).map_err(output_failed)?;
    Ok(exit::SUCCESS)
}

/// One page for all: each command has a subsection, in place of a reference to a page of its own.
fn write_page(out: &mut dyn Write) -> io::Result<()> {
    let page = clap_mangen::Man::new(Cli::command());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    writeln!(out, ".SH COMMANDS")?;
    let mut whole = Cli::command();
    whole.build();
    write_commands(&whole, &Common::augment_args(clap::Command::new("")), "", out)?;
    writeln!(out, ".SH \"EXIT STATUS\"\n.nf\n{}\n.fi", EXIT_CODES.split_once('\n').unwrap_or_default().1)
}

/// The `common` flags are described once, above.
fn write_commands(
    parent: &clap::Command,
    common: &clap::Command,
    prefix: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let is_common = |flag: &clap::Arg| {
        flag.get_id() == "help" || common.get_arguments().any(|other| other.get_id() == flag.get_id())
    };
    for command in
        parent.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help")
    {
        let name = format!("{prefix}{}", command.get_name());
        let plain = command.clone().mut_args(|flag| if is_common(&flag) { flag.hide(true) } else { flag });
        let (page, mut sections) = (clap_mangen::Man::new(plain), Vec::new());
        page.render_synopsis_section(&mut sections)?;
        page.render_description_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        writeln!(out, ".SS {name}")?;
        for line in String::from_utf8_lossy(&sections).lines() {
            writeln!(out, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
        write_commands(command, common, &format!("{name} "), out)?;
    }
    Ok(())
}

//! The command line. It is public for the binary's sake, and no part of the library's interface.

mod capture;
mod commands;
mod console;
mod decide;
mod flags;
mod history;
mod manual;
pub(crate) mod nested;
mod report_file;
mod run;
mod undo;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::process::{self, ExitCode};

pub(crate) use capture::capture;
use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
pub use console::{Console, INPUT_LIMIT, output_failed};
pub use previewexec_policy::units::parse_duration as duration;

use crate::context::is_inside_sandbox;
use crate::{Context, Error, Result, exit, text};

const USAGE: &str = "\
previewexec [OPTIONS] -- CMD [ARG...]
       previewexec [OPTIONS] -c 'LINE'
       previewexec [OPTIONS] <COMMAND>";

const EXIT_CODES: &str = "\
Exit status:
  the command's own   within bounds: its changes were applied, also if it failed
  121                 denied: nothing was applied
  122                 escalated: a request waits, and nothing was applied
  123                 conflict: someone else changed the same file, and nothing was applied
  124                 --timeout ran out: nothing was applied
  125                 previewexec could not do its job: the command never runs unconfined
  126, 127            not executable, not found";

/// Run a command in a copy-on-write sandbox, check what it did, then apply it or ask
#[derive(Parser)]
#[command(name = "previewexec", version, override_usage = USAGE, after_help = EXIT_CODES)]
#[command(arg_required_else_help = true)]
struct Cli {
    #[command(flatten)]
    run: run::Run,
    #[command(flatten)]
    common: flags::Common,
    #[command(subcommand)]
    command: Option<commands::Command>,
}

/// The same without the subcommands, whose definitions a plain run has no time for.
#[derive(Default, Parser)]
#[command(disable_help_flag = true)]
struct PlainRun {
    #[command(flatten)]
    run: run::Run,
    #[command(flatten)]
    common: flags::Common,
}

impl PlainRun {
    /// `None` for anything else, mistakes included: the full definition explains those.
    fn recognise(arguments: &[OsString]) -> Option<Self> {
        let without_flags = |run| Some(Self { run, ..Self::default() });
        match arguments.get(1..)? {
            [dashes, argv @ ..] if dashes == "--" => without_flags(run::Run::of_argv(argv)),
            [flag, line] if flag == "-c" => without_flags(run::Run::of_line(line)),
            [first, ..] if first.as_encoded_bytes().starts_with(b"-") => Self::try_parse_from(arguments).ok(),
            _ => None,
        }
    }
}

/// Runs the binary.
pub fn main() -> ExitCode {
    exit_on_panic(exit::FAILED);
    let (out, err) = (&mut BufWriter::new(io::stdout()), &mut io::stderr());
    let mut console = Console { out, err, files: &console::OwnFiles };
    let result = dispatch(std::env::args_os().collect(), &mut console);
    console.finish(result).into()
}

fn dispatch(arguments: Vec<OsString>, console: &mut Console) -> Result<u8> {
    if let Some(plain) = PlainRun::recognise(&arguments) {
        return plain.run.carry_out(plain.common.into_options(), console);
    }
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(asked_for) if !asked_for.use_stderr() => {
            return asked_for.print().map(|()| exit::SUCCESS).map_err(output_failed);
        }
        Err(mistake) => return Err(usage_error(mistake)),
    };
    match cli.command {
        None => cli.run.carry_out(cli.common.into_options(), console),
        // Ignoring one could do what its user meant to prevent: `--dry-run undo`.
        Some(_) if cli.run != run::Run::default() => {
            Err(Error::new("the options for running a command do not apply to a subcommand")
                .hint("to run a program of that name, put -- before it"))
        }
        Some(command) if command.is_served() && is_inside_sandbox() => nested::forward(arguments, console),
        Some(command) => command.run(cli.common.into_options(), Context::open, console),
    }
}

fn usage_error(mut mistake: clap::Error) -> Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(typed)) = mistake.get(kind)
            && text::line(typed) != *typed
        {
            mistake.insert(kind, ContextValue::String(text::line(typed)));
            // A tip would quote it as it was typed.
            mistake.remove(ContextKind::Suggested);
        }
    }

    let rendered = mistake.render().to_string();
    let cause = rendered.trim_start_matches("error: ");
    let cause = cause.split("\n\nFor more information").next().unwrap_or(cause).replace("\n\n", "\n");
    let is_word = mistake.get(ContextKind::InvalidArg).is_none_or(|what| !what.to_string().starts_with('-'));
    match mistake.kind() {
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            Error::new(format!("a command is missing\n\n{rendered}"))
        }
        ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument if is_word => {
            Error::new(cause).hint("to run a program, put -- before it; --help lists the rest")
        }
        _ => Error::new(cause).hint("add --help to see what is accepted"),
    }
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_shortcuts_parse_as_the_full_definition_does() {
        Cli::command().debug_assert();
        for line in
            ["-- ls -l -- x", "-c -x", "-n --agent api --timeout 1m -- show", "--live -c show --by me"]
        {
            let arguments: Vec<OsString> =
                ["previewexec"].into_iter().chain(line.split(' ')).map(Into::into).collect();
            let (plain, full) = (PlainRun::recognise(&arguments).unwrap(), Cli::parse_from(&arguments));
            assert_eq!(
                (plain.run, plain.common, full.command.is_none()),
                (full.run, full.common, true),
                "{line}"
            );
        }
    }

    /// Runs itself in a second process, which does the panicking.
    #[test]
    fn a_panic_on_any_thread_exits_125() {
        const MARK: &str = "PREVIEWEXEC_TEST_PANIC";
        let thread = std::thread::current();
        if std::env::var_os(MARK).is_some() {
            exit_on_panic(exit::FAILED);
            let _ = std::thread::spawn(|| panic!("on purpose\x1b")).join();
            return;
        }
        let mut itself = process::Command::new(std::env::current_exe().unwrap());
        let output = itself.args(["--exact", thread.name().unwrap()]).env(MARK, "").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(125));
        assert!(
            message.starts_with("previewexec: internal error") && message.contains(r"on purpose\x1b"),
            "{message}"
        );
    }
}

//! The table of subcommands.

use super::Console;
use crate::config::commands as config;
use crate::{Context, Options, Result};

/// How a command is carried out. It returns the exit code.
enum Handler<A> {
    /// With the caller established. From inside a sandbox, its supervisor runs the command.
    Served(fn(&Context, A, &mut Console) -> Result<u8>),
    /// Always in the caller's own process. It opens a [`Context`] itself if it needs one.
    Local(fn(Options, A, &mut Console) -> Result<u8>),
}

/// Each line is `Name(arguments) => Handler(function)`. The arguments derive `clap::Args`, and their
/// doc comment is the command's help.
macro_rules! commands {
    ($($name:ident($arguments:ty) => $handler:ident($function:path),)*) => {
        #[derive(clap::Subcommand)]
        pub(super) enum Command {
            $($name($arguments),)*
        }

        impl Command {
            pub(super) fn is_served(&self) -> bool {
                match self {
                    $(Self::$name(_) => matches!(Handler::$handler($function), Handler::Served(_)),)*
                }
            }

            pub(super) fn run(
                self,
                options: Options,
                open: impl FnOnce(&Options) -> Result<Context>,
                console: &mut Console,
            ) -> Result<u8> {
                match self {
                    $(Self::$name(arguments) => match Handler::$handler($function) {
                        Handler::Served(run) => {
                            let context = open(&options)?;
                            context.recovered.iter().for_each(|message| console.notice(message));
                            run(&context, arguments, console)
                        }
                        Handler::Local(run) => run(options, arguments, console),
                    },)*
                }
            }
        }
    };
}

commands! {
    Show(super::history::Show) => Served(super::history::show),
    Log(super::history::Log) => Served(super::history::log),
    Pending(super::decide::Pending) => Served(super::decide::pending),
    Approve(super::decide::Approve) => Served(super::decide::approve),
    Deny(super::decide::Deny) => Served(super::decide::deny),
    Undo(super::undo::Arguments) => Served(super::undo::run),

    // Policy and host.
    Doctor(crate::doctor::Doctor) => Local(crate::doctor::doctor),
    Check(config::check::Check) => Served(config::check::check),
    Init(config::init::Init) => Local(config::init::init),
    Trust(config::trust::Trust) => Served(config::trust::trust),

    // Fleets.
    Lease(crate::fleet::cli::lease::Arguments) => Served(crate::fleet::cli::lease::run),
    Grant(crate::fleet::cli::grant::Arguments) => Served(crate::fleet::cli::grant::run),
    Send(crate::fleet::cli::mail::Send) => Served(crate::fleet::cli::mail::send),
    Inbox(crate::fleet::cli::mail::Inbox) => Served(crate::fleet::cli::mail::inbox),
    Note(crate::fleet::cli::note::Arguments) => Served(crate::fleet::cli::note::run),
    Request(crate::fleet::cli::request::Arguments) => Served(crate::fleet::cli::request::run),
    Ledger(crate::fleet::cli::ledger::Arguments) => Served(crate::fleet::cli::ledger::run),
    Watch(crate::fleet::watch::Arguments) => Local(crate::fleet::watch::run),
    Overview(crate::fleet::watch::overview::Arguments) => Served(crate::fleet::watch::overview::run),

    // Harnesses.
    Mcp(crate::mcp::Mcp) => Local(crate::mcp::serve),
    Install(crate::harness::install::Install) => Local(crate::harness::install::install),
    Hook(crate::harness::hook::Hook) => Local(crate::harness::hook::hook),

    Completions(super::manual::Completions) => Local(super::manual::completions),
    Man(super::manual::Man) => Local(super::manual::man),
}

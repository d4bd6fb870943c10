//! `lease`.

use std::time::Duration;

use jiff::SignedDuration;
use previewexec_policy::Places;

use super::{Format, moment, show_revoked, table};
use crate::cli::Console;
use crate::fleet::{Fleet, LeaseTerms, LeaseView, Usage};
use crate::{Context, Result, text};

/// Issue, inspect, charge and revoke leases
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Issue a lease beneath your own, or as a person a root lease, and print its handle
    Issue(Issue),
    /// Show a lease, with each cap used against allowed
    Inspect {
        /// A handle or an id [default: your own lease]
        handle: Option<String>,
    },
    /// List the live leases
    List {
        /// Also those that have ended
        #[arg(long)]
        all: bool,
    },
    /// End a lease and all beneath it, with their running commands
    Revoke {
        /// A handle or an id
        handle: String,
    },
    /// Charge tokens to a lease and to all above it
    Charge {
        /// A handle or an id [default: your own lease]
        handle: Option<String>,
        /// How many
        #[arg(long, value_name = "N")]
        tokens: u64,
    },
}

#[derive(clap::Args)]
struct Issue {
    /// The agent that is to hold it
    name: String,
    /// What it may write, in place of what the policy gives the agent
    #[arg(long, value_name = "GLOB")]
    write: Vec<String>,
    /// A domain that it may connect to
    #[arg(long, value_name = "HOST")]
    domain: Vec<String>,
    /// How long it lasts [default: as long as its parent, or 8h]
    #[arg(long, value_name = "DUR")]
    ttl: Option<String>,
    /// A token budget for it and all beneath it
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    /// The greatest depth of any lease beneath it
    #[arg(long, value_name = "N")]
    max_depth: Option<u32>,
    /// How many live children it may have
    #[arg(long, value_name = "N")]
    max_fan_out: Option<u32>,
    /// Let it promote notes to the shared namespace
    #[arg(long)]
    promote_notes: bool,
    /// Mark it as reading untrusted input, so that it can neither dispatch nor delegate
    #[arg(long)]
    untrusted_input: bool,
    /// The depth that you believe it has; recorded, and never used
    #[arg(long, value_name = "N")]
    depth: Option<u32>,
}

pub fn run(context: &Context, Arguments { action, format }: Arguments, console: &mut Console) -> Result<u8> {
    let places = context.config.places();
    match action {
        Action::Issue(issue) => {
            let issued = Fleet::open(context)?.issue_lease(LeaseTerms {
                agent: issue.name,
                write: issue.write,
                domains: issue.domain,
                ttl: issue.ttl,
                tokens: issue.tokens,
                max_depth: issue.max_depth,
                max_fan_out: issue.max_fan_out,
                promote_notes: issue.promote_notes,
                untrusted_input: issue.untrusted_input,
                depth: issue.depth,
            })?;
            format.show(console, &issued, [&issued.handle])
        }
        // A holder may still learn why its lease ended, and its last tokens still count.
        Action::Inspect { handle } => {
            let lease = Fleet::identify(context)?.inspect_lease(handle.as_deref())?;
            format.show(console, &lease, describe(&lease))
        }
        Action::Charge { handle, tokens } => {
            let lease = Fleet::identify(context)?.charge(handle.as_deref(), tokens)?;
            let line = format!("lease {}: {} tokens; {}", lease.id, usage(lease.tokens), state(&lease));
            format.show(console, &lease, [line])
        }
        Action::List { all } => {
            let leases = Fleet::open(context)?.leases(all)?;
            let rows = leases.iter().map(|lease| {
                let agent = format!("{}{}", "  ".repeat(lease.depth.used as usize), lease.agent);
                let (tokens, expiry) = (usage(lease.tokens), moment(lease.expires_at));
                [lease.id.clone(), agent, state(lease).to_owned(), tokens, expiry, scope(lease, places)]
            });
            format.show(
                console,
                &leases,
                table(["LEASE", "AGENT", "STATE", "TOKENS", "EXPIRES", "MAY"], rows),
            )
        }
        Action::Revoke { handle } => {
            show_revoked(console, format, &Fleet::open(context)?.revoke_lease(&handle)?)
        }
    }
}

fn state(lease: &LeaseView) -> &'static str {
    lease.ended.map_or("live", |ended| ended.name())
}

pub(in crate::fleet) fn usage(Usage { used, allowed }: Usage) -> String {
    format!("{used} of {}", allowed.map_or("unlimited".to_owned(), |allowed| allowed.to_string()))
}

pub(in crate::fleet) fn span(seconds: u64) -> String {
    format!("{:#}", SignedDuration::try_from(Duration::from_secs(seconds)).unwrap_or(SignedDuration::MAX))
}

fn capabilities(lease: &LeaseView) -> Vec<&str> {
    let marks = [
        (lease.capabilities.is_empty(), "no write scope"),
        (lease.promote_notes, "promotes notes"),
        (lease.untrusted_input, "reads untrusted input"),
    ];
    let marks = marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark));
    lease.capabilities.iter().map(String::as_str).chain(marks).collect()
}

/// On one line, and briefly.
pub(in crate::fleet) fn scope(lease: &LeaseView, places: &Places) -> String {
    let own = match lease.scope.write.is_empty() {
        true => text::clip(capabilities(lease).join("; "), 100),
        false => lease.scope.shortened(places).in_words(3),
    };
    if lease.issuer.is_person() { own } else { format!("{own} (within what {} may)", lease.issuer.name()) }
}

fn describe(lease: &LeaseView) -> Vec<String> {
    let Usage { used, allowed } = lease.wall_clock;
    let fields = [
        ("lease", format!("{} ({})", lease.id, state(lease))),
        ("agent", lease.agent.clone()),
        ("issuer", lease.issuer.to_string()),
        ("parent", lease.parent.clone().unwrap_or_else(|| "none".to_owned())),
        ("workspace", lease.workspace.clone()),
        ("depth", usage(lease.depth)),
        ("fan-out", usage(lease.fan_out)),
        ("tokens", usage(lease.tokens)),
        ("wall clock", format!("{} of {}", span(used), span(allowed.unwrap_or(used)))),
        ("expiry", moment(lease.expires_at)),
    ];
    let labels = ["capabilities"].into_iter().chain(std::iter::repeat(""));
    let listed = labels.zip(capabilities(lease).into_iter().map(str::to_owned));
    fields.into_iter().chain(listed).map(|(name, value)| format!("{name:13} {}", text::line(value))).collect()
}

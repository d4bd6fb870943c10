//! `request`.

use std::path::PathBuf;
use std::time::Duration;

use previewexec_policy::authority::{Draft, Scope, request_schema};

use super::Format;
use crate::cli::{self, Console};
use crate::error::OrCannot;
use crate::fleet::{Case, Fleet, Status};
use crate::{Context, Error, Result, exit, requests, text};

/// Ask ahead of time for a capability, and print the request's id
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    typed: Typed,
    /// Take the request from this JSON file, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "Typed")]
    file: Option<PathBuf>,
    /// Print the JSON Schema of requests
    #[arg(long, conflicts_with_all = ["Typed", "file"])]
    schema: bool,
    /// Wait this long for the decision, and exit by it
    #[arg(long, value_name = "DUR", value_parser = cli::duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Typed {
    /// Paths to read
    #[arg(long, value_name = "GLOB")]
    read: Vec<String>,
    /// Paths to write
    #[arg(long, value_name = "GLOB")]
    write: Vec<String>,
    /// A host to connect to
    #[arg(long, visible_alias = "connect", value_name = "HOST")]
    domain: Vec<String>,
    /// One of the host's Unix sockets
    #[arg(long, value_name = "PATH")]
    socket: Vec<String>,
    /// A protected command, in full
    #[arg(long, value_name = "LINE")]
    command: Vec<String>,
    /// A harness's tool
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// Paths within those that are not needed
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Why it is needed
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Where the work is: a ticket, a branch, a URL or a path
    #[arg(long, value_name = "POINTER")]
    work: Option<String>,
}

impl From<Typed> for Draft {
    fn from(Typed { read, write, domain, socket, command, tool, exclude, reason, work }: Typed) -> Self {
        Self {
            capability: Scope {
                read,
                write,
                domains: domain,
                sockets: socket,
                commands: command,
                tools: tool,
            },
            exclusions: exclude,
            reason: reason.unwrap_or_default(),
            work: work.unwrap_or_default(),
        }
    }
}

pub fn run(context: &Context, arguments: Arguments, console: &mut Console) -> Result<u8> {
    if arguments.schema {
        console.print(serde_json::to_string_pretty(&request_schema()).or_cannot(|| "print the schema")?)?;
        return Ok(exit::SUCCESS);
    }
    let draft = match &arguments.file {
        Some(file) => parse(&console.read_file(file)?)?,
        None => arguments.typed.into(),
    };
    let fleet = Fleet::open(context)?;
    let mut case = fleet.request(draft)?;
    case.remarks.iter().for_each(|remark| console.notice(remark));
    if let Some(timeout) = arguments.wait {
        case = fleet.wait(&case.request.id, timeout, || false)?;
    }
    arguments.format.show(console, &case, [&case.request.id])?;
    console.notice(standing(&case));
    Ok(match case.status {
        Status::Approved => exit::SUCCESS,
        Status::Pending if arguments.wait.is_none() => exit::SUCCESS,
        Status::Pending => exit::ESCALATED,
        Status::Denied | Status::Voided | Status::Withdrawn => exit::DENIED,
    })
}

fn parse(file: &[u8]) -> Result<Draft> {
    text::read_json(file).map_err(|reason| {
        Error::refused(format!(
            "that is not a typed request: {}",
            text::clip(text::line(reason.to_string()), 300)
        ))
        .hint("it is JSON in UTF-8, and `previewexec request --schema` prints the form")
    })
}

fn standing(Case { request, status, decision, .. }: &Case) -> String {
    let standing = match (status, decision) {
        (Status::Pending, _) => format!("waits for {}", requests::approver(&request.approver)),
        (Status::Approved | Status::Denied, Some(decision)) => {
            format!("was {} by {}", status.name(), decision.by)
        }
        _ => format!("was {}", status.name()),
    };
    let flag = request.wrong_template.as_ref().map(|flag| format!("\n  {}", flag.headline()));
    format!("request {} {}{}", request.id, text::line(standing), flag.unwrap_or_default())
}

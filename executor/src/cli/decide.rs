//! `pending`, `approve` and `deny`.

use super::Console;
use crate::requests::{self, Approval};
use crate::{Context, Result, exit, text};

/// List the requests that wait
#[derive(clap::Args)]
pub struct Pending {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn pending(context: &Context, arguments: Pending, console: &mut Console) -> Result<u8> {
    let waiting = requests::pending(context)?;
    if arguments.json {
        return console.json(&waiting).map(|()| exit::SUCCESS);
    }
    for request in &waiting {
        let approver = requests::approver(&request.approver);
        let line = format!("{}  {} asks {}: {}", request.id, request.agent, approver, request.question);
        console.print(text::line(line))?;
    }
    Ok(exit::SUCCESS)
}

/// Approve a request: apply its stage, or grant what it lacked for 15 minutes
#[derive(clap::Args)]
pub struct Approve {
    /// The request, or the start of its id
    id: String,
    /// Also save the narrowest rule that allows this to the policy
    #[arg(long)]
    always: bool,
    /// Leave out the paths that match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

pub fn approve(context: &Context, arguments: Approve, console: &mut Console) -> Result<u8> {
    let approval = Approval { always: arguments.always, exclude: arguments.exclude };
    let is_local = context.inside.is_none();
    console.print(requests::approve_with_progress(context, &arguments.id, &approval, is_local)?)?;
    Ok(exit::SUCCESS)
}

/// Refuse a request and drop its stage
#[derive(clap::Args)]
pub struct Deny {
    /// The request, or the start of its id
    id: String,
    /// Also save the narrowest rule that denies this to the policy
    #[arg(long)]
    always: bool,
}

pub fn deny(context: &Context, arguments: Deny, console: &mut Console) -> Result<u8> {
    console.print(requests::deny(context, &arguments.id, arguments.always)?)?;
    Ok(exit::SUCCESS)
}

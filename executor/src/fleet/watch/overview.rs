//! All that `watch` shows, at one moment.

use std::collections::BTreeSet;

use previewexec_policy::authority::Grant;
use serde::{Deserialize, Serialize};

use crate::cli::Console;
use crate::fleet::cli::lease::{scope, span, usage};
use crate::fleet::{Case, Fleet, LeaseView};
use crate::{Context, Result, exit, text};

/// Print what `watch` shows
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Overview {
    pub caller: String,
    pub workspace: String,
    pub rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub item: Item,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Item {
    Heading,
    Request(String),
    Lease(String),
    Agent(String),
    Grant(Grant),
}

pub fn run(context: &Context, arguments: Arguments, console: &mut Console) -> Result<u8> {
    let fleet = Fleet::open(context)?;
    let (requests, leases, grants) = (fleet.pending()?, fleet.leases(false)?, fleet.grants()?);
    let row = |item, text: String| Row { item, text: text::line(text) };

    let mut rows = vec![row(Item::Heading, format!("Waiting requests ({})", requests.len()))];
    rows.extend(requests.iter().map(|Case { request, .. }| {
        let flag = if request.wrong_template.is_some() { "[wrong template] " } else { "" };
        let text = format!("{}  for {}  {flag}{}", request.id, request.approver, request.question);
        row(Item::Request(request.id.clone()), text)
    }));

    rows.push(row(Item::Heading, format!("Agents and leases ({} live)", leases.len())));
    rows.extend(leases.iter().map(|lease| row(Item::Lease(lease.id.clone()), lease_text(lease, context))));
    let granted = grants.iter().flat_map(|grant| [grant.from.as_str(), &grant.to]);
    let mut agents: BTreeSet<_> = fleet.policy().agents().map(|(agent, _)| agent).chain(granted).collect();
    agents.retain(|agent| leases.iter().all(|lease| lease.agent != *agent));
    rows.extend(
        agents.iter().map(|&agent| row(Item::Agent(agent.into()), format!("{:12}  {agent}", "no lease"))),
    );

    rows.push(row(Item::Heading, format!("Grants ({})", grants.len())));
    rows.extend(grants.into_iter().map(|grant| {
        let text = format!("{} --{}--> {}  (by {})", grant.from, grant.verb, grant.to, grant.created_by);
        row(Item::Grant(grant), text)
    }));

    if arguments.json {
        let (caller, workspace) =
            (text::line(fleet.principal().to_string()), text::path(context.workspace()));
        console.json(&Overview { caller, workspace, rows })?;
    } else {
        let indent = |row: &Row| if row.item == Item::Heading { "" } else { "  " };
        rows.iter().try_for_each(|row| console.print(format!("{}{}", indent(row), row.text)))?;
    }
    Ok(exit::SUCCESS)
}

fn lease_text(lease: &LeaseView, context: &Context) -> String {
    let name = format!("{}{}", "  ".repeat(lease.depth.used as usize), lease.agent);
    let left = lease.wall_clock.allowed.unwrap_or(0).saturating_sub(lease.wall_clock.used);
    let left = span(if left < 60 { left } else { left - left % 60 });
    let tokens = lease.tokens.allowed.map_or_else(|| lease.tokens.used.to_string(), |_| usage(lease.tokens));
    format!(
        "{}  {name:12}  {left} left  {tokens} tokens  {}",
        lease.id,
        scope(lease, context.config.places())
    )
}

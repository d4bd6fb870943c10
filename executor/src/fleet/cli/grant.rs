//! `grant`.

use std::collections::BTreeSet;

use previewexec_policy::authority::{Grant, Verb};

use super::{Format, moment, show_revoked, table};
use crate::cli::Console;
use crate::fleet::{Fleet, Server};
use crate::{Context, Result, exit, text};

/// Say which agent may dispatch, share or report to which
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a grant, or renew it; for a person
    Add(Edge),
    /// Revoke a grant, with the messages and leases along it; for a person
    Revoke(Edge),
    /// List the grants in force
    List {
        /// Print a Mermaid flowchart
        #[arg(long, conflicts_with = "json")]
        mermaid: bool,
    },
    /// Register MCP servers
    #[command(subcommand)]
    Server(ServerAction),
}

#[derive(clap::Args)]
struct Edge {
    /// The agent that acts
    from: String,
    /// The agent that it acts on
    to: String,
    /// dispatch, share or report
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum ServerAction {
    /// Record a server's origin and tools; for a person
    Add {
        /// Its name in the harness
        name: String,
        /// The command or URL that it comes from
        #[arg(long)]
        origin: String,
        /// A tool that may be called
        #[arg(long, required = true, value_delimiter = ',', value_name = "NAME")]
        tool: Vec<String>,
    },
    /// Take a registration back; for a person
    Remove {
        /// Its name in the harness
        name: String,
    },
    /// List the registered servers
    List,
}

pub fn run(context: &Context, Arguments { action, format }: Arguments, console: &mut Console) -> Result<u8> {
    let fleet = Fleet::open(context)?;
    match action {
        Action::Add(Edge { from, to, verb }) => {
            let grant = fleet.add_grant(&from, &to, verb)?;
            format.show(console, &grant, [format!("granted: \"{from}\" may {verb} to \"{to}\"")])
        }
        Action::Revoke(Edge { from, to, verb }) => {
            show_revoked(console, format, &fleet.revoke_grant(&from, &to, verb)?)
        }
        Action::List { mermaid } => {
            let grants = fleet.grants()?;
            format.show(console, &grants, if mermaid { flowchart(&grants) } else { grant_table(&grants) })
        }
        Action::Server(ServerAction::Add { name, origin, tool }) => {
            let server = fleet.register_server(&name, &origin, tool)?;
            format.show(
                console,
                &server,
                [format!("registered {name} with {}", text::count(server.tools.len(), "tool"))],
            )
        }
        Action::Server(ServerAction::Remove { name }) => fleet.remove_server(&name).map(|()| exit::SUCCESS),
        Action::Server(ServerAction::List) => {
            let servers = fleet.servers()?;
            let rows =
                servers.iter().cloned().map(|Server { name, origin, tools, created_by, created_at }| {
                    [name, origin, tools.join(","), created_by, moment(created_at)]
                });
            format.show(console, &servers, table(["SERVER", "ORIGIN", "TOOLS", "BY", "AT"], rows))
        }
    }
}

fn grant_table(grants: &[Grant]) -> Vec<String> {
    let rows = grants.iter().cloned().map(|Grant { from, to, verb, created_by, created_at }| {
        [from, to, verb.to_string(), created_by, created_at.map(moment).unwrap_or_default()]
    });
    table(["FROM", "TO", "VERB", "BY", "AT"], rows)
}

/// Names appear only inside labels, and there as entities unless plain, so none is read as syntax.
fn flowchart(grants: &[Grant]) -> Vec<String> {
    let agents =
        Vec::from_iter(grants.iter().flat_map(|grant| [&grant.from, &grant.to]).collect::<BTreeSet<_>>());
    let spell = |character: char| match character.is_alphanumeric() || character == '-' {
        true => character.to_string(),
        false => format!("#{};", u32::from(character)),
    };
    let nodes = agents.iter().enumerate().map(|(number, agent)| {
        format!("    n{number}[\"{}\"]", text::line(agent).chars().map(spell).collect::<String>())
    });
    let number = |agent: &String| agents.partition_point(|other| *other < agent);
    let edges = grants.iter().map(|Grant { from, to, verb, .. }| {
        let arrow = if *verb == Verb::Dispatch { "-->" } else { "-.->" };
        format!("    n{} {arrow}|{verb}| n{}", number(from), number(to))
    });
    ["flowchart LR".to_owned()].into_iter().chain(nodes).chain(edges).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_mermaid_syntax() {
        let (from, to) = ("end".to_owned(), "a\"]-->b\n<i>".to_owned());
        let grant = Grant { from, to, verb: Verb::Share, created_by: "operator".into(), created_at: None };
        let expected = [
            "flowchart LR",
            "    n0[\"a#34;#93;--#62;b#92;n#60;i#62;\"]",
            "    n1[\"end\"]",
            "    n1 -.->|share| n0",
        ];
        assert_eq!(flowchart(&[grant]), expected);
    }

    proptest::proptest! {
        #[test]
        fn any_name_stays_inside_its_label(name: Vec<char>) {
            let (from, to) = (String::from_iter(&name), String::from_iter(&name));
            let grant = Grant { from, to, verb: Verb::Share, created_by: "operator".into(), created_at: None };
            let node = &flowchart(&[grant])[1];
            let label = node.strip_prefix("    n0[\"").and_then(|rest| rest.strip_suffix("\"]")).unwrap();
            assert!(label.chars().all(|c| c.is_alphanumeric() || "-#;".contains(c)), "{label}");
        }
    }
}

//! What only a person writes down: grants between agents, and MCP servers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use previewexec_policy::Policy;
use previewexec_policy::authority::{Grant, Graph, Verb, check_agent_name, check_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fleet, Revoked, bad_value, compound};
use crate::ledger::{Record, Select, View};
use crate::{Error, Result, text};

/// An MCP server that a person has registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Server {
    /// Its name in the harness.
    pub name: String,
    /// The command or URL that it comes from.
    pub origin: String,
    /// The tools that may be called.
    pub tools: Vec<String>,
    /// Who registered it.
    pub created_by: String,
    /// When.
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

/// A revocation is the same record with `in_force` unset, so it says who and when too.
#[derive(Serialize, Deserialize)]
struct Change<T> {
    workspace: String,
    in_force: bool,
    of: T,
}

impl Record for Change<Grant> {
    const KIND: &'static str = "grant";

    fn key(&self) -> String {
        compound(&[&self.workspace, &self.of.from, &self.of.to, self.of.verb.name()])
    }

    fn topic(&self) -> String {
        self.workspace.clone()
    }
}

impl Record for Change<Server> {
    const KIND: &'static str = "server";

    fn key(&self) -> String {
        compound(&[&self.workspace, &self.of.name])
    }

    fn topic(&self) -> String {
        self.workspace.clone()
    }
}

impl View<'_> {
    /// The policy's grants, with those added and revoked since.
    pub(super) fn graph(&self, policy: &Policy, workspace: &str) -> Result<Graph> {
        let mut graph = Graph::of(policy);
        for Change { in_force, of, .. } in self.list::<Change<Grant>>(Select::topic(workspace))? {
            match in_force {
                true => graph.add(of),
                false => graph.remove(&of.from, &of.to, of.verb),
            }
        }
        Ok(graph)
    }
}

impl Fleet {
    pub(super) fn graph(&self, view: &View) -> Result<Graph> {
        view.graph(self.policy(), &self.workspace)
    }

    /// The grants in force in this workspace.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        Ok(self.ledger.read(|view| self.graph(view))?.grants().cloned().collect())
    }

    /// Adds a grant, or renews it. For a person.
    pub fn add_grant(&self, from: &str, to: &str, verb: Verb) -> Result<Grant> {
        let grant = self.signed_grant("add a grant", from, to, verb)?;
        [from, to].into_iter().try_for_each(check_agent_name).map_err(bad_value)?;
        self.ledger.write(|writer| {
            let graph = self.graph(writer)?;
            graph.admit(from, to, verb)?;
            if verb == Verb::Dispatch {
                let holders = writer.holders(&self.workspace, false)?;
                let mut its_own = holders.iter().filter(|holder| holder.agent == from);
                its_own.try_for_each(|holder| holder.require_trusted_input(&graph))?;
            }
            writer.append(&self.change(true, grant.clone()))
        })?;
        Ok(grant)
    }

    /// Revokes a grant, drops the messages queued along it and ends the leases issued along it. For a person.
    pub fn revoke_grant(&self, from: &str, to: &str, verb: Verb) -> Result<Revoked> {
        let grant = self.signed_grant("revoke a grant", from, to, verb)?;
        self.ledger.write(|writer| {
            if self.graph(writer)?.get(from, to, verb).is_none() {
                let (from, to) = (text::word(from), text::word(to));
                return Err(Error::new(format!("there is no {verb} grant from {from} to {to}"))
                    .hint("`previewexec grant list` shows those in force"));
            }
            writer.append(&self.change(false, grant))?;
            let leases = self.revoke_where(writer, &self.workspace, |lease| {
                verb == Verb::Dispatch
                    && !lease.issuer.is_person()
                    && lease.issuer.name() == from
                    && lease.agent == to
            })?;
            Ok(Revoked { leases, dropped: self.drop_undeliverable(writer, Some(to))? })
        })
    }

    fn signed_grant(&self, act: &str, from: &str, to: &str, verb: Verb) -> Result<Grant> {
        let (created_by, created_at) = (self.context.person(act)?.to_owned(), Some(Timestamp::now()));
        Ok(Grant { from: from.to_owned(), to: to.to_owned(), verb, created_by, created_at })
    }

    fn change<T>(&self, in_force: bool, of: T) -> Change<T> {
        Change { workspace: self.workspace.clone(), in_force, of }
    }

    /// The MCP servers that a person has registered in this workspace.
    pub fn servers(&self) -> Result<Vec<Server>> {
        let changes = self.ledger.read(|view| view.list::<Change<Server>>(Select::topic(&self.workspace)))?;
        let latest: BTreeMap<_, _> = changes.into_iter().map(|change| (change.key(), change)).collect();
        Ok(latest.into_values().filter(|change| change.in_force).map(|change| change.of).collect())
    }

    /// Records an MCP server's origin and tools, in place of any earlier record. For a person.
    pub fn register_server(&self, name: &str, origin: &str, tools: Vec<String>) -> Result<Server> {
        let created_by = self.context.person("register an MCP server")?.to_owned();
        tools.iter().map(String::as_str).chain([name]).try_for_each(check_name).map_err(bad_value)?;
        if origin.trim().is_empty() {
            return Err(Error::new("the server's origin is empty").hint("give its command line or its URL"));
        }
        let (name, origin) = (name.to_owned(), origin.to_owned());
        let server = Server { name, origin, tools, created_by, created_at: Timestamp::now() };
        self.ledger.write(|writer| writer.append(&self.change(true, server.clone())))?;
        Ok(server)
    }

    /// Takes a registration back. For a person.
    pub fn remove_server(&self, name: &str) -> Result<()> {
        let created_by = self.context.person("remove an MCP server")?.to_owned();
        let server = self.servers()?.into_iter().find(|server| server.name == name).ok_or_else(|| {
            Error::new(format!("no MCP server {} is registered", text::word(name)))
                .hint("`previewexec grant server list` shows those that are")
        })?;
        let removal = self.change(false, Server { created_by, created_at: Timestamp::now(), ..server });
        self.ledger.write(|writer| writer.append(&removal))
    }
}

//! Who may send what along the grants.

use jiff::Timestamp;

use super::{Actor, Grant, Graph, Refusal, Verb};

impl Actor {
    pub fn require_trusted_input(&self, graph: &Graph) -> Result<(), Refusal> {
        if !self.reads_untrusted_input(graph) {
            return Ok(());
        }
        Err(Refusal::new(
            format!(
                "agent \"{}\" reads untrusted input, so it can neither dispatch nor delegate",
                self.agent
            ),
            "report what you found, and let another agent decide what to do",
        ))
    }

    /// The grant that a message from this agent travels along. Asked at sending, and again at reading.
    pub fn grant_to<'a>(&self, to: &str, verb: Verb, graph: &'a Graph) -> Result<&'a Grant, Refusal> {
        if verb == Verb::Dispatch {
            self.require_trusted_input(graph)?;
        }
        graph.require(&self.agent, to, verb)
    }
}

/// The hop of a new dispatch along `grant`: one more than the highest that has reached its sender.
///
/// `received` holds the time and hop of each dispatch to the sender's [`Actor::lineage`]. Those from
/// before a person wrote the grant do not count, so only a person can start the count again.
pub fn next_hop(
    grant: &Grant,
    received: impl IntoIterator<Item = (Timestamp, u32)>,
    cap: u32,
) -> Result<u32, Refusal> {
    let counted = received.into_iter().filter(|(at, _)| Some(*at) >= grant.created_at);
    let hop = counted.map(|(_, hop)| hop).max().unwrap_or(0) + 1;
    if hop > cap {
        return Err(Refusal::new(
            format!("this dispatch would be hop {hop} of its chain, and the hop cap is {cap}"),
            "do the work or report back; the count starts again when a person renews the grant",
        ));
    }
    Ok(hop)
}

//! `send` and `inbox`.

use previewexec_policy::authority::Verb;

use super::{Format, author, moment, quoted, tell_of_drops, typed_or_piped};
use crate::cli::Console;
use crate::fleet::{Fleet, Message};
use crate::{Context, Result, text};

/// Send a message along a grant, and print its id
#[derive(clap::Args)]
pub struct Send {
    /// The agent that is to read it
    to: String,
    /// dispatch, share or report
    verb: Verb,
    /// The message, or - for standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
    #[command(flatten)]
    format: Format,
}

pub fn send(context: &Context, Send { to, verb, text, format }: Send, console: &mut Console) -> Result<u8> {
    let text = typed_or_piped(console, text)?;
    let message = Fleet::open(context)?.send(&to, verb, &text)?;
    format.show(console, &message, [&message.id])
}

/// Read the messages that arrived since the last look
#[derive(clap::Args)]
pub struct Inbox {
    /// Leave them unread
    #[arg(long)]
    peek: bool,
    #[command(flatten)]
    format: Format,
}

pub fn inbox(context: &Context, Inbox { peek, format }: Inbox, console: &mut Console) -> Result<u8> {
    let inbox = Fleet::open(context)?.inbox(peek)?;
    let lines = inbox.messages.iter().map(|Message { id, from, lease, verb, hop, sent_at, text, .. }| {
        let (sender, hop) = (author(from, lease.as_deref()), hop.map(|hop| format!(", hop {hop}")));
        quoted(format!("{verb} {id} from {sender} at {}{}", moment(*sent_at), hop.unwrap_or_default()), text)
    });
    let code = format.show(console, &inbox, lines)?;
    tell_of_drops(console, &inbox.dropped);
    if inbox.more > 0 {
        console.notice(format!("run inbox again for {}", text::count(inbox.more, "more message")));
    }
    Ok(code)
}

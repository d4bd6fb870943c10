//! `watch`: a live view of the fleet.
//!
//! It learns and does everything by previewexec's own commands, carried out in this process. So it
//! has exactly its caller's authority, and works inside a sandbox as they do.

pub mod overview;
mod screen;

use std::ffi::OsString;
use std::io::{IsTerminal, stdout};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use self::overview::{Item, Overview};
use crate::cli::{self, Console};
use crate::error::OrCannot;
use crate::{Error, Options, Result, exit};

const REFRESH: Duration = Duration::from_millis(500);
const LONGEST_DETAIL: usize = 256 << 10;
const SCROLL: u16 = 5;

/// Watch agents, leases, grants and waiting requests; one key approves, denies or revokes
#[derive(clap::Args)]
pub struct Arguments {
    /// Print the view once, with no terminal
    #[arg(long)]
    once: bool,
    /// Print the view once, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Watch {
    /// The flags that say who is calling, and where.
    flags: Vec<OsString>,
    overview: Overview,
    /// Moves only by a key, so that no key acts on a row that slid under the cursor.
    selected: Option<Item>,
    detail: String,
    scroll: u16,
    /// What the last key came to.
    status: String,
}

pub fn run(options: Options, arguments: Arguments, console: &mut Console) -> Result<u8> {
    let mut watch = Watch { flags: flags(options.clone()), ..Watch::default() };
    if arguments.once || arguments.json {
        let words: &[&str] = if arguments.json { &["overview", "--json"] } else { &["overview"] };
        return console.print(watch.command(words, usize::MAX)?.trim_end()).map(|()| exit::SUCCESS);
    }
    if !options.at_terminal || !stdout().is_terminal() {
        return Err(Error::new("watch needs a terminal").hint("add --once or --json to print the view once"));
    }
    watch.refresh()?;
    watch.step(true);
    let mut terminal = ratatui::try_init().or_cannot(|| "set up the terminal")?;
    let outcome = watch.serve(&mut terminal);
    ratatui::restore();
    outcome.map(|()| exit::SUCCESS)
}

fn flags(Options { policy, workspace, agent, lease, by, .. }: Options) -> Vec<OsString> {
    let paths = [("--policy=", policy), ("--workspace=", workspace)]
        .map(|(flag, path)| (flag, path.map(OsString::from)));
    let names = [("--agent=", agent), ("--lease=", lease), ("--by=", by)]
        .map(|(flag, name)| (flag, name.map(OsString::from)));
    paths
        .into_iter()
        .chain(names)
        .filter_map(|(flag, value)| Some([flag.into(), value?].into_iter().collect()))
        .collect()
}

impl Watch {
    fn command(&self, words: &[&str], limit: usize) -> Result<String> {
        cli::capture(self.flags.iter().cloned().chain(words.iter().map(OsString::from)), limit)
    }

    fn serve(&mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        let next_event = || event::poll(REFRESH).and_then(|is_ready| is_ready.then(event::read).transpose());
        loop {
            terminal.draw(|frame| screen::draw(frame, self)).or_cannot(|| "draw on the terminal")?;
            if let Some(Event::Key(key)) = next_event().or_cannot(|| "read the terminal")? {
                if is_quit(key) {
                    return Ok(());
                }
                if self.press(key) {
                    // A long apply shows its progress on the same terminal.
                    terminal.clear().or_cannot(|| "draw on the terminal")?;
                }
            }
            if let Err(error) = self.refresh() {
                self.status = error.cause().to_owned();
            }
        }
    }

    fn refresh(&mut self) -> Result<()> {
        let json = self.command(&["overview", "--json"], usize::MAX)?;
        self.overview = serde_json::from_str(&json).or_cannot(|| "read the overview")?;
        match self.position() {
            None => self.select(None),
            Some(_) if matches!(self.selected, Some(Item::Lease(_))) => self.detail = self.describe(),
            Some(_) => {}
        }
        Ok(())
    }

    fn position(&self) -> Option<usize> {
        self.overview.rows.iter().position(|row| Some(&row.item) == self.selected.as_ref())
    }

    fn step(&mut self, down: bool) {
        let rows = &self.overview.rows;
        let is_item = |row: &&overview::Row| row.item != Item::Heading;
        let next = match self.position() {
            None => rows.iter().find(is_item),
            Some(at) if down => rows[at + 1..].iter().find(is_item),
            Some(at) => rows[..at].iter().rfind(is_item),
        };
        if let Some(row) = next {
            self.select(Some(row.item.clone()));
        }
    }

    fn select(&mut self, item: Option<Item>) {
        (self.selected, self.scroll) = (item, 0);
        self.detail = self.describe();
    }

    fn describe(&self) -> String {
        let described = match &self.selected {
            Some(Item::Request(id)) => self.command(&["show", id, "--diff"], LONGEST_DETAIL).map(diff_first),
            Some(Item::Lease(id)) => self.command(&["lease", "inspect", id], LONGEST_DETAIL),
            Some(Item::Agent(name)) => {
                Ok(format!("Agent {name:?} holds no lease, and acts under the policy alone."))
            }
            Some(Item::Grant(grant)) => {
                let when = grant.created_at.map(|at| format!(" at {at:.0}")).unwrap_or_default();
                Ok(format!(
                    "{:?} may {} to {:?}.\nGranted by {}{when}.",
                    grant.from, grant.verb, grant.to, grant.created_by
                ))
            }
            Some(Item::Heading) | None => Ok("Select a row with the arrow keys.".to_owned()),
        };
        described.unwrap_or_else(|error| error.to_string())
    }

    /// Returns whether the key made something happen.
    fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            return false;
        }
        let selected = self.selected.clone();
        let words = match (key.code, &selected) {
            (KeyCode::Char('a'), Some(Item::Request(id))) => vec!["approve", id],
            (KeyCode::Char('d'), Some(Item::Request(id))) => vec!["deny", id],
            (KeyCode::Char('r'), Some(Item::Lease(id))) => vec!["lease", "revoke", id],
            (KeyCode::Char('r'), Some(Item::Grant(grant))) => {
                vec!["grant", "revoke", "--", &grant.from, &grant.to, grant.verb.name()]
            }
            (code, _) => {
                self.navigate(code);
                return false;
            }
        };
        self.status = self.command(&words, LONGEST_DETAIL).unwrap_or_else(|error| error.cause().to_owned());
        true
    }

    fn navigate(&mut self, code: KeyCode) {
        match code {
            KeyCode::Down | KeyCode::Char('j') => self.step(true),
            KeyCode::Up | KeyCode::Char('k') => self.step(false),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll = self.scroll.saturating_add(SCROLL),
            KeyCode::PageUp | KeyCode::Char('b') => self.scroll = self.scroll.saturating_sub(SCROLL),
            KeyCode::Char('a' | 'd') => self.status = "select a request first".to_owned(),
            KeyCode::Char('r') => self.status = "select a lease or a grant first".to_owned(),
            _ => {}
        }
    }
}

/// A small window has room for only one of the two.
fn diff_first(shown: String) -> String {
    match shown.split_once("\n\n") {
        Some((summary, diff)) => format!("{diff}\n{summary}"),
        None => shown,
    }
}

fn is_quit(key: KeyEvent) -> bool {
    let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
    is_interrupt || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
}

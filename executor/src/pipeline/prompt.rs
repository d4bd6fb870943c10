//! Asks the person at the terminal, which the command has just had the use of.
//!
//! A command can make a terminal type: it prints a query, and the terminal answers on the input. So
//! input is dropped until the line falls quiet. An answer that comes later still begins with a control
//! character, and once one has been seen, approving takes a number that the command never saw.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use previewexec_policy::authority::Choice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

/// Undoes what would hide or redraw the question: an open control string, the printer, held updates,
/// colours and concealment, other character sets, no wrapping, a scroll region, text below.
const PLAIN_SCREEN: &str =
    "\x18\x1b\\\x1b[4i\x1b[?2026l\x1b[0m\x0f\x1b(B\x1b[?7h\x1b[?25h\x1b7\x1b[r\x1b8\r\n\x1b[J";
/// Input is dropped until there has been none for this long.
const QUIET: Duration = Duration::from_millis(200);
/// Input that never falls quiet is not a person's.
const NOISE_LIMIT: Duration = Duration::from_secs(5);
const ATTEMPTS: usize = 5;
const LINE_LIMIT: usize = 64;

pub(super) struct Question<'a> {
    /// What is asked. It must be safe for a terminal.
    pub text: &'a str,
    pub offers_always: bool,
    /// Prints the diff, if there is one.
    pub diff: Option<&'a dyn Fn()>,
    /// Polled. The question is withdrawn once this is false.
    pub is_open: &'a dyn Fn() -> bool,
}

/// Whether this process is in the foreground of a terminal.
pub(super) fn is_possible() -> bool {
    keyboard().is_some()
}

/// `None` leaves the request waiting.
pub(super) fn ask(question: &Question) -> Option<Choice> {
    Terminal::take()?.ask(question).ok()?
}

fn keyboard() -> Option<File> {
    let input = match io::stdin() {
        _ if !io::stderr().is_terminal() => return None,
        stdin if stdin.is_terminal() => stdin.as_fd().try_clone_to_owned().ok()?.into(),
        _ => File::open("/dev/tty").ok()?,
    };
    let in_background = termios::tcgetpgrp(&input).is_ok_and(|foreground| foreground != getpgrp());
    (!in_background).then_some(input)
}

/// The terminal in a known mode, whatever the command left. Dropping it puts the old mode back.
struct Terminal {
    input: File,
    found: Termios,
    /// Input has held something that no answer holds.
    tainted: bool,
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.input, OptionalActions::Flush, &self.found);
    }
}

impl Terminal {
    fn take() -> Option<Self> {
        let input = keyboard()?;
        let found = termios::tcgetattr(&input).ok()?;
        let mut mode = found.clone();
        mode.make_raw();
        mode.output_modes = OutputModes::OPOST | OutputModes::ONLCR;
        let _ = termios::tcflow(&input, termios::Action::OOn);
        termios::tcsetattr(&input, OptionalActions::Flush, &mode).ok()?;
        Some(Self { input, found, tainted: false })
    }

    fn ask(&mut self, question: &Question) -> io::Result<Option<Choice>> {
        let mut screen = io::stderr();
        self.drop_input()?;
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        writeln!(screen, "{}previewexec: {}", if is_dumb { "\n" } else { PLAIN_SCREEN }, question.text)?;
        let mut attempts = 0;
        while attempts < ATTEMPTS {
            let code = self.tainted.then(random_code);
            write!(screen, "{}", choices(question, code.as_deref()))?;
            let line = self.read_line(question.is_open);
            writeln!(screen)?;
            let Some(line) = line? else { break };
            let word = match &code {
                Some(code) if line == *code => "y",
                None if self.tainted => "?",
                Some(_) if matches!(&*line, "y" | "yes" | "a" | "always") => "?",
                _ => &line,
            };
            match (word, question.diff) {
                ("y" | "yes", _) => return Ok(Some(Choice::Approve)),
                ("a" | "always", _) if question.offers_always => return Ok(Some(Choice::ApproveAlways)),
                ("n" | "no", _) => return Ok(Some(Choice::Deny)),
                ("d" | "diff", Some(diff)) => diff(),
                ("", _) => break,
                _ => attempts += 1,
            }
            self.drop_input()?;
        }
        Ok(None)
    }

    fn drop_input(&mut self) -> io::Result<()> {
        let start = Instant::now();
        while self.next_byte(QUIET)?.is_some() {
            if start.elapsed() > NOISE_LIMIT {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        Ok(())
    }

    /// `None` if the person backs out or the question is withdrawn.
    fn read_line(&mut self, is_open: &dyn Fn() -> bool) -> io::Result<Option<String>> {
        let mut line = String::new();
        loop {
            match self.next_byte(QUIET)? {
                None if is_open() => {}
                None | Some(b'\x03' | b'\x04' | b'\x1a') => return Ok(None),
                Some(b'\r' | b'\n') => return Ok(Some(line.trim().to_ascii_lowercase())),
                Some(b'\x7f' | b'\x08') if line.pop().is_some() => io::stderr().write_all(b"\x08 \x08")?,
                Some(byte @ b' '..=b'~') if line.len() < LINE_LIMIT => {
                    line.push(byte.into());
                    io::stderr().write_all(&[byte])?;
                }
                Some(_) => {}
            }
        }
    }

    fn next_byte(&mut self, patience: Duration) -> io::Result<Option<u8>> {
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        let wait = || poll(&mut [PollFd::new(&self.input, PollFlags::IN)], Some(&patience));
        if rustix::io::retry_on_intr(wait)? == 0 {
            return Ok(None);
        }
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        self.tainted |= !matches!(byte[0], b' '..=b'\x7f' | b'\r' | b'\n' | b'\x08');
        Ok(Some(byte[0]))
    }
}

fn choices(question: &Question, code: Option<&str>) -> String {
    let approve = match code {
        Some(code) => format!("The terminal sent control codes, so type {code} to approve"),
        None if question.offers_always => "Approve? [y]es, [a]lways".to_owned(),
        None => "Approve? [y]es".to_owned(),
    };
    format!("  {approve}, [n]o{}, or Enter to decide later: ", question.diff.map_or("", |_| ", [d]iff"))
}

fn random_code() -> String {
    let number = u64::from_str_radix(&crate::state::new_id(), 16).expect("an id is hexadecimal");
    format!("{:05}", number % 100_000)
}

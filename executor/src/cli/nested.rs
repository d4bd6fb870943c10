//! The channel from a `previewexec` inside a sandbox to that sandbox's supervisor.
//!
//! The inside cannot see the state directory, so it sends its arguments out. The supervisor runs the
//! command as the sandbox's own agent, and trusts nothing that it was sent.

use std::ffi::OsString;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches};
use previewexec_preview::SUPERVISOR_SOCKET;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::console::{Console, Files, INPUT_LIMIT, output_failed};
use super::{Cli, usage_error};
use crate::context::LEASE_VARIABLE;
use crate::error::{Error, OrCannot, Result, exit};
use crate::{Context, Options};

/// The most that the supervisor reads in one message.
const REQUEST_LIMIT: u64 = 2 * INPUT_LIMIT;
/// How long the supervisor waits for the request of a caller that has connected.
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
/// The commands that change nothing, and so may be served during a dry run.
const VIEWS: [&str; 9] = [
    "show",
    "log",
    "pending",
    "check",
    "lease inspect",
    "lease list",
    "grant list",
    "ledger verify",
    "ledger export",
];

#[derive(Serialize, Deserialize)]
struct Request {
    arguments: Vec<OsString>,
    cwd: OsString,
    lease: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Out(Vec<u8>),
    Err(Vec<u8>),
    /// Answered with a [`FileResult`], as is `WriteFile`.
    ReadFile(OsString),
    WriteFile(OsString, Vec<u8>),
    Exit(u8),
}

type FileResult = Result<Vec<u8>, String>;

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    stream.write_all(&(body.len() as u64).to_le_bytes())?;
    stream.write_all(&body)
}

fn receive<T: DeserializeOwned>(mut stream: impl Read, limit: u64) -> io::Result<T> {
    let mut length = [0; 8];
    stream.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > limit {
        return Err(io::Error::other("it is larger than the limit of 2 MiB"));
    }
    let mut body = Vec::new();
    stream.take(length).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// Has the enclosing supervisor run this command line, and does what it asks on this side.
pub(super) fn forward(arguments: Vec<OsString>, console: &mut Console) -> Result<u8> {
    let step = || "talk to the enclosing previewexec";
    let cwd = std::env::current_dir().or_cannot(|| "find the working directory")?.into();
    let stream = UnixStream::connect(SUPERVISOR_SOCKET).or_cannot(step)?;
    // A supervisor that stops reading has said why, and that is read next.
    let _ = send(&stream, &Request { arguments, cwd, lease: std::env::var(LEASE_VARIABLE).ok() });
    loop {
        let answer = match receive(&stream, u64::MAX).or_cannot(step)? {
            Reply::Out(bytes) => {
                console.out.write_all(&bytes).and_then(|()| console.out.flush()).map_err(output_failed)?;
                continue;
            }
            Reply::Err(bytes) => {
                let _ = console.err.write_all(&bytes);
                continue;
            }
            Reply::ReadFile(path) => console.files.read(path.as_ref()),
            Reply::WriteFile(path, bytes) => console.files.write(path.as_ref(), &bytes).map(|()| Vec::new()),
            Reply::Exit(code) => return Ok(code),
        };
        send(&stream, &answer.map_err(|reason| reason.to_string())).or_cannot(step)?;
    }
}

/// The sandbox that a nested caller is in.
pub(crate) struct Enclosure<'a> {
    /// The context of the call that made the sandbox.
    pub context: &'a Context,
    pub run: &'a str,
    /// Nothing that the command does may take effect.
    pub rehearsal: bool,
}

/// Serves one nested caller.
pub(crate) fn serve(stream: &UnixStream, enclosure: &Enclosure) {
    let out = &mut BufWriter::new(Relay(stream, Reply::Out));
    let mut console = Console { out, err: &mut Relay(stream, Reply::Err), files: &NestedFiles(stream) };
    let result = read_request(stream).and_then(|request| carry_out(request, enclosure, &mut console));
    let _ = send(stream, &Reply::Exit(console.finish(result)));
}

fn read_request(stream: &UnixStream) -> Result<Request> {
    let request =
        stream.set_read_timeout(Some(REQUEST_PATIENCE)).and_then(|()| receive(stream, REQUEST_LIMIT));
    let _ = stream.set_read_timeout(None);
    request.or_cannot(|| "read the nested request")
}

fn carry_out(request: Request, enclosure: &Enclosure, console: &mut Console) -> Result<u8> {
    let matches = Cli::command().try_get_matches_from(request.arguments).map_err(usage_error)?;
    if enclosure.rehearsal && !is_view(&matches) {
        return Err(Error::refused("this is a preview only, and that command would take effect at once")
            .hint("run it without --dry-run")
            .with_exit(exit::FAILED));
    }
    let cli = Cli::from_arg_matches(&matches).map_err(usage_error)?;
    let Some(command) = cli.command.filter(|command| command.is_served()) else {
        return Err(Error::new("that command is not available inside a sandbox"));
    };
    let mut options = Options { cwd: Some(PathBuf::from(request.cwd)), ..cli.common.into_options() };
    options.lease = options.lease.or(request.lease.filter(|handle| !handle.is_empty()));
    command.run(options, |options| enclosure.context.narrow(options, enclosure.run), console)
}

fn is_view(matches: &clap::ArgMatches) -> bool {
    let names = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    VIEWS.contains(&names.map(|(name, _)| name).collect::<Vec<_>>().join(" ").as_str())
}

/// One of the nested caller's output streams.
struct Relay<'a>(&'a UnixStream, fn(Vec<u8>) -> Reply);

impl Write for Relay<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        send(self.0, &self.1(bytes.to_vec())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Files that the nested caller names are opened on its side, within its sandbox.
struct NestedFiles<'a>(&'a UnixStream);

impl NestedFiles<'_> {
    fn ask(&self, question: &Reply) -> io::Result<Vec<u8>> {
        send(self.0, question)?;
        receive::<FileResult>(self.0, REQUEST_LIMIT)?.map_err(io::Error::other)
    }
}

impl Files for NestedFiles<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.ask(&Reply::ReadFile(path.into()))
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.ask(&Reply::WriteFile(path.into(), bytes.to_vec())).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_oversized_request_is_refused_unread() {
        let refusal = receive::<Request>(&u64::MAX.to_le_bytes()[..], REQUEST_LIMIT).err().unwrap();
        assert!(refusal.to_string().contains("larger than the limit"));
    }

    #[test]
    fn every_view_is_a_command() {
        for view in VIEWS {
            let found =
                view.split(' ').try_fold(Cli::command(), |outer, name| outer.find_subcommand(name).cloned());
            assert!(found.is_some(), "{view}");
        }
    }

    proptest! {
        #[test]
        fn a_request_never_holds_more_than_was_sent(body: Vec<u8>) {
            let frame = [&(body.len() as u64).to_le_bytes()[..], &body].concat();
            if let Ok(request) = receive::<Request>(&frame[..], REQUEST_LIMIT) {
                prop_assert!(request.arguments.len() + request.cwd.len() <= body.len());
            }
        }
    }
}

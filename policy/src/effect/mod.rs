//! What a command was seen to do.

mod record;

use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{BadValue, host, lossless};

/// One observed effect. Every path is real and absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Write(Write),
    /// A file or directory opened for reading, or a hidden path that was asked for.
    Read {
        path: PathBuf,
        via: Vec<Hop>,
    },
    Exec {
        path: PathBuf,
        argv: Vec<OsString>,
        /// The program relies on a set-user-id bit, which a preview cannot honour.
        needs_privilege: bool,
    },
    /// A name that was looked up.
    Resolve {
        host: String,
    },
    Connect(Destination),
    /// A connection to one of the host's Unix sockets.
    ConnectSocket {
        path: PathBuf,
        via: Vec<Hop>,
    },
    Listen {
        address: IpAddr,
        port: u16,
    },
}

/// A change to one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub kind: WriteKind,
    pub path: PathBuf,
    /// The symbolic links that the command went through to get there, in order.
    pub via: Vec<Hop>,
    /// What the path held before the run.
    pub before: Option<FileType>,
    /// What it holds afterwards. `None` for a deletion.
    pub after: Option<FileType>,
    /// Both versions of a file that is judged by what changed in it, such as git's config.
    pub content: Option<Box<Content>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteKind {
    Create,
    Modify,
    Delete,
    Metadata,
    Rename { from: PathBuf },
    Symlink(Box<NewLink>),
}

/// A symbolic link that the run made or redirected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewLink {
    /// The link's text.
    pub target: PathBuf,
    /// Where it leads once the stage is applied, through any further links.
    pub resolved: PathBuf,
    /// What is there, if anything.
    pub resolved_type: Option<FileType>,
    pub resolved_is_executable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileType {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    Device,
}

/// A file's bytes before and after. A missing file is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    #[serde(with = "lossless")]
    pub before: Vec<u8>,
    #[serde(with = "lossless")]
    pub after: Vec<u8>,
}

/// One symbolic link on the way to a real path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hop {
    #[serde(with = "lossless")]
    pub link: PathBuf,
    #[serde(with = "lossless")]
    pub target: PathBuf,
}

/// Where a TCP connection is meant to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// A normalised name. `localhost` is the host's loopback.
    Name(String),
    Address(IpAddr),
}

impl Effect {
    /// The report's name for this kind of effect.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Write(write) => write.kind.name(),
            Self::Read { .. } => "read",
            Self::Exec { .. } => "exec",
            Self::Resolve { .. } => "resolve",
            Self::Connect(_) | Self::ConnectSocket { .. } => "connect",
            Self::Listen { .. } => "listen",
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Write(Write { path, .. })
            | Self::Read { path, .. }
            | Self::Exec { path, .. }
            | Self::ConnectSocket { path, .. } => Some(path),
            Self::Resolve { .. } | Self::Connect(_) | Self::Listen { .. } => None,
        }
    }

    /// The symbolic links on the way to [`Effect::path`].
    pub fn via(&self) -> &[Hop] {
        match self {
            Self::Write(Write { via, .. }) | Self::Read { via, .. } | Self::ConnectSocket { via, .. } => via,
            _ => &[],
        }
    }
}

impl Write {
    /// Writing a regular file at `path`, which now holds `before`.
    pub fn file(path: impl Into<PathBuf>, before: Option<FileType>) -> Self {
        let kind = if before.is_some() { WriteKind::Modify } else { WriteKind::Create };
        Self { kind, path: path.into(), via: Vec::new(), before, after: Some(FileType::File), content: None }
    }
}

impl WriteKind {
    /// The report's name for this kind of write.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Modify => "modify",
            Self::Delete => "delete",
            Self::Metadata => "metadata",
            Self::Rename { .. } => "rename",
            Self::Symlink(_) => "symlink",
        }
    }
}

impl FromStr for Host {
    type Err = BadValue;

    /// Reads an address in any numeric form that a C library accepts, or else a name.
    fn from_str(text: &str) -> Result<Self, BadValue> {
        host::parse(text)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl FromStr for Destination {
    type Err = BadValue;

    /// Reads `host:port`, `[v6]:port` or a URL. Without a port or a scheme, the port is 443.
    fn from_str(text: &str) -> Result<Self, BadValue> {
        let (host, port) = host::split_port(text)?;
        Ok(Self { host: host.parse()?, port: port.map_or(Ok(443), host::parse_port)? })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

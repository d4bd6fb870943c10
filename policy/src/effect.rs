//! What a command was seen to do.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

/// One symbolic link on the way to a real path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub link: PathBuf,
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

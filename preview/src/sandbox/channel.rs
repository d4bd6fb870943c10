//! Typed messages between the supervisor and the processes that build the sandbox.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{EndedProcess, Exit, SetupError, Step};

/// In one message: the first two overlays, `/dev` and `/proc`.
const MOST_DESCRIPTORS: usize = 4;

/// What the command's process is to become. It comes with the standard streams that are given.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Command {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub transparent: bool,
    pub given_streams: [bool; 3],
    /// See [`Passed`](super::passed::Passed).
    pub outputs: Vec<RawFd>,
    pub exposes_host: bool,
    pub landlock_abi: u32,
    /// The fields of each of seccomp's instructions.
    pub filter: Vec<(u16, u8, u8, u32)>,
}

/// The mounts to make before the command starts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Arrangement {
    /// The directory that holds the stage.
    pub stages: Option<OsString>,
    pub dev: super::dev::Additions,
    pub overlays: Vec<Overlay>,
    pub covers: Vec<CoverMount>,
}

/// Paths other than `root` are relative to the directory that holds the stage.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Overlay {
    pub root: OsString,
    /// The lower layer, where `root` itself cannot be one.
    pub mirror: Option<OsString>,
    pub upper: OsString,
    pub work: OsString,
    /// What must look the same afterwards, relative to `root`.
    pub carried: Vec<OsString>,
    /// The kernel may write here directly. Elsewhere the supervisor does it for the command.
    pub direct: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CoverMount {
    pub path: OsString,
    pub shows: Shown,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Shown {
    Nothing,
    File(Vec<u8>),
    Directory(Vec<(OsString, Vec<u8>)>),
}

/// What the supervisor asks of init while the command runs. Each is answered with an [`Answer`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Overlay(Overlay),
    Cover(CoverMount),
    Detach(OsString),
    /// Drop what the overlay at this root has cached, since its upper layer was changed directly.
    Forget(OsString),
    /// Comes with the network namespace.
    BringUpLoopback,
    /// Comes with the network namespace, and is answered with the socket.
    Socket {
        family: u16,
        kind: u32,
        protocol: u32,
    },
    /// Comes with the network namespace, and is answered with the file, open for reading.
    OpenInside(OsString),
    Signal {
        signal: i32,
        whom: Whom,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Whom {
    /// The command, unless the signal was sent to its whole process group and so reached it already.
    Command,
    /// Those still in the caller's process group.
    CallersGroup,
    Everyone,
}

pub(crate) type Answer = Result<(), Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// Comes with the seccomp listener and the network namespace.
    Confined,
    Failed(Failure),
    NotStarted(i32),
    Suspended,
    Finished {
        exit: Exit,
        ended: Vec<EndedProcess>,
    },
}

/// A [`SetupError`] on its way out of the sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    step: Step,
    object: Option<OsString>,
    errno: Option<i32>,
    text: String,
}

impl From<SetupError> for Failure {
    fn from(SetupError { step, object, source }: SetupError) -> Self {
        Self { step, object: object.map(Into::into), errno: source.raw_os_error(), text: source.to_string() }
    }
}

impl From<Failure> for SetupError {
    fn from(Failure { step, object, errno, text }: Failure) -> Self {
        let source = errno.map_or_else(|| io::Error::other(text), io::Error::from_raw_os_error);
        Self { step, object: object.map(PathBuf::from), source }
    }
}

#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(near, far)| (Self(near), Self(far)))
    }

    pub(crate) fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    pub(crate) fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
        let length = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&length.to_ne_bytes());
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(fds));
        }
        let mut rest = frame.as_slice();
        while !rest.is_empty() {
            let sent = rustix::io::retry_on_intr(|| {
                rustix::net::sendmsg(&self.0, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL)
            })?;
            control.clear();
            rest = &rest[sent..];
        }
        Ok(())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut length)];
            rustix::net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        (&self.0).read_exact(&mut length[received.bytes..])?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, fds))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

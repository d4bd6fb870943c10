//! The ways in which a call can end.

use crate::apply::Conflict;
use crate::fleet::Case;
use crate::report::Disposition;
use crate::{Error, exit};

#[derive(Debug)]
pub(super) enum Conclusion {
    /// The changes landed.
    Applied,
    /// It was a dry run.
    Previewed,
    /// It did what nobody may approve.
    Denied,
    /// Its request waits.
    Pending(Box<Case>),
    /// Its request was approved too late for this run to make use of it.
    Granted(Box<Case>),
    /// Its request was refused, or closed.
    Refused(Box<Case>),
    Conflict(Vec<Conflict>),
    TimedOut,
    Failed(Error),
}

impl From<Error> for Conclusion {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Conclusion {
    pub fn cancelled() -> Self {
        Error::new("the call was cancelled").into()
    }

    pub fn disposition(&self) -> Disposition {
        match self {
            Self::Applied => Disposition::Applied,
            Self::Previewed => Disposition::Previewed,
            Self::Pending(_) | Self::Granted(_) => Disposition::Pending,
            Self::Denied | Self::Refused(_) => Disposition::Denied,
            Self::Failed(error) if error.exit_code() == exit::DENIED => Disposition::Denied,
            Self::Conflict(_) => Disposition::Conflict,
            Self::TimedOut => Disposition::Timeout,
            Self::Failed(_) => Disposition::Error,
        }
    }

    /// `None` leaves the exit code to the verdict and the command.
    pub fn exit_code(&self) -> Option<u8> {
        match self {
            Self::Applied | Self::Previewed => None,
            Self::Pending(_) | Self::Granted(_) => Some(exit::ESCALATED),
            Self::Denied | Self::Refused(_) => Some(exit::DENIED),
            Self::Conflict(_) => Some(exit::CONFLICT),
            Self::TimedOut => Some(exit::TIMEOUT),
            Self::Failed(error) => Some(error.exit_code()),
        }
    }
}

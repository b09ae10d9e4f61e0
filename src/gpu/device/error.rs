//! The one error type of devices, pinned buffers and copy tests.

use std::fmt;

use crate::allocator::admission::internal;
use crate::{Refusal, os};

/// Why a device, a pinned buffer or a copy could not be had.
#[derive(Clone)]
pub struct Error(Box<Cause>);

#[derive(Clone)]
enum Cause {
    Refusal(Refusal),
    Other(ErrorKind, String),
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Host memory was not admitted. [`Error::refusal`] has the figures.
    Refused,
    /// The device or the system ran out of memory.
    OutOfMemory,
    /// The back end's library is not installed, or it has no device.
    Absent,
    /// An argument was wrong, such as an ordinal or a length.
    InvalidInput,
    /// The vendor's library is broken, or one of its calls failed.
    Driver,
    /// A file or a thread could not be created or used.
    System,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Cause::Other(kind, message.into())))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn system(action: impl fmt::Display, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::System, format!("cannot {action}: {cause}"))
    }

    pub(crate) fn no_device() -> Self {
        Self::new(ErrorKind::Absent, "no device")
    }

    /// Puts `action`, which failed, before the message. A refusal says enough as it is.
    pub(crate) fn context(self, action: impl fmt::Display) -> Self {
        match self.kind() {
            ErrorKind::Refused => self,
            kind => Self::new(kind, format!("{action}: {self}")),
        }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        match *self.0 {
            Cause::Refusal(_) => ErrorKind::Refused,
            Cause::Other(kind, _) => kind,
        }
    }

    /// The refusal behind an [`ErrorKind::Refused`]. It is also the error's `source()`.
    pub fn refusal(&self) -> Option<&Refusal> {
        match &*self.0 {
            Cause::Refusal(refusal) => Some(refusal),
            Cause::Other(..) => None,
        }
    }

    /// Prints an error that a destructor cannot return, past libtest's capture.
    pub(crate) fn warn(&self, consequence: &str) {
        os::say(format_args!("{consequence}: {self}"));
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        // The bound that was hit may have no room for the box either.
        Self(internal(|| Box::new(Cause::Refusal(refusal))))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Cause::Refusal(refusal) => refusal.fmt(f),
            Cause::Other(_, message) => f.write_str(message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Error({:?}, \"{self}\")", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.refusal().map(|refusal| refusal as _)
    }
}

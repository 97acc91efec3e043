//! The one error type.

use std::fmt;

use fusee_runtime as runtime;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause. Cloning is cheap.
#[derive(Clone)]
pub struct Error(runtime::Error);

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A program, an argument, a file or a setting is wrong.
    Invalid,
    /// The request is valid, but Fusee cannot serve it.
    Unsupported,
    /// The device, or the cap set on it, has too little memory left. Later calls may succeed.
    OutOfMemory,
    /// A device, a driver, a library or a tool is missing.
    Unavailable,
    /// The work was stopped, as by the closing of a feed.
    Cancelled,
    /// A fault in Fusee, in a driver or in a library.
    Internal,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        match self.0.kind() {
            runtime::ErrorKind::Invalid => ErrorKind::Invalid,
            runtime::ErrorKind::Unsupported => ErrorKind::Unsupported,
            runtime::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            runtime::ErrorKind::Unavailable => ErrorKind::Unavailable,
            runtime::ErrorKind::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Internal,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self(runtime::Error::invalid(message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The message is left as it is, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<runtime::Error> for Error {
    fn from(error: runtime::Error) -> Self {
        Self(error)
    }
}

#[doc(hidden)]
impl From<fusee_graph::Error> for Error {
    fn from(error: fusee_graph::Error) -> Self {
        Self(error.into())
    }
}

#[doc(hidden)]
impl From<Error> for runtime::Error {
    fn from(error: Error) -> Self {
        error.0
    }
}

//! The error that devices, events and the executor report.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A program, an argument or a setting is wrong.
    Invalid,
    /// The request is valid, but Fusee cannot serve it.
    Unsupported,
    /// The device, or the cap set on it, has too little memory left.
    OutOfMemory,
    /// A device, a driver or a library is missing.
    Unavailable,
    /// A function that the program called on the host failed.
    Callback,
    /// An interrupt, or the closing of a feed, stopped the work.
    Cancelled,
    /// A fault in Fusee, in a driver or in a library.
    Internal,
}

/// A failure, with a message for the user. Cloning is cheap.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Arc<(ErrorKind, String)>);

/// The result of anything that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of the given kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new((kind, message.into())))
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An error of kind [`ErrorKind::Internal`].
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// The same error, pointing to the user's line if that is known.
    #[must_use]
    pub fn at(self, location: &fusee_graph::Location) -> Self {
        let Some(line) = location.as_str() else { return self };
        Self::new(self.kind(), format!("{self} (at {line})"))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.0.1
    }
}

/// Runs `work`, and turns a panic in it into an internal error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(from_panic(&*payload)))
}

fn from_panic(payload: &(dyn Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    Error::internal(format!("a fault in Fusee: {}", text.unwrap_or("a panic with no message")))
}

impl From<fusee_graph::Error> for Error {
    fn from(error: fusee_graph::Error) -> Self {
        let kind = match error.kind {
            fusee_graph::ErrorKind::Invalid => ErrorKind::Invalid,
            fusee_graph::ErrorKind::Unsupported | fusee_graph::ErrorKind::Limit => {
                ErrorKind::Unsupported
            }
        };
        Self::new(kind, error.to_string())
    }
}

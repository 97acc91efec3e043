//! Errors of the compiler, and the source lines that they point to.

use std::fmt;
use std::sync::Arc;

/// The line of the user's program that an operation came from, when it is known.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Location(Option<Arc<str>>);

impl Clone for Location {
    #[inline]
    fn clone(&self) -> Location {
        Location(self.0.clone())
    }

    // Neighbouring nodes mostly share a line, and counting references is atomic.
    #[inline]
    fn clone_from(&mut self, other: &Location) {
        if self.as_str().map(str::as_ptr) != other.as_str().map(str::as_ptr) {
            *self = other.clone();
        }
    }
}

impl Location {
    /// A line of a file.
    pub fn new(file: &str, line: u64) -> Location {
        Location(Some(format!("{file}:{line}").into()))
    }

    /// `file:line`, when known.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

/// Why a program was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The program is malformed.
    Invalid,
    /// The program is valid, but uses something that Fusee lacks.
    Unsupported,
    /// The program is past a stated limit.
    Limit,
}

/// A refusal, with its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The kind of refusal.
    pub kind: ErrorKind,
    /// The cause, in words.
    pub message: String,
    /// Where in the user's program it arose.
    pub location: Location,
}

/// A result of the compiler.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// The program is malformed.
    pub fn invalid(message: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Invalid, message: message.into(), location: Location::default() }
    }

    /// `feature` is valid but not supported.
    pub fn unsupported(feature: impl fmt::Display) -> Error {
        let message = format!("Fusee does not support {feature}");
        Error { kind: ErrorKind::Unsupported, ..Error::invalid(message) }
    }

    /// The program is past a stated limit.
    pub fn limit(message: impl Into<String>) -> Error {
        Error { kind: ErrorKind::Limit, ..Error::invalid(message) }
    }

    /// Points the error to `location`, unless it points somewhere already.
    #[must_use]
    pub fn at(mut self, location: &Location) -> Error {
        if self.location.0.is_none() {
            self.location = location.clone();
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location.as_str() {
            Some(line) => write!(f, "{} (at {line})", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error::invalid`] with a formatted message unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid(format!($($message)+)));
        }
    };
}

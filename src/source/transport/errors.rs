//! The constructor for a transport's errors.

use std::io;

/// An error whose `reason` is worded to follow "cannot fetch URL:".
pub fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::other(reason.into())
}

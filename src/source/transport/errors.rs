//! How a transport fails.

use std::io;

/// The end of a sentence that begins "cannot fetch URL:".
pub fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::other(reason.into())
}

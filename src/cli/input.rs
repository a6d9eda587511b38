//! A file named on the command line, or standard input for `-`.

use super::errors::usage;
use crate::model::{SyncError, limits};
use std::io::{IsTerminal as _, Read};
use std::path::Path;

/// Returns the name to show in messages, and the content.
pub fn read(path: &Path) -> Result<(String, Vec<u8>), SyncError> {
    let is_stdin = path == Path::new("-");
    if is_stdin && std::io::stdin().is_terminal() {
        return Err(usage("there is nothing to read; name a file, or pipe objects in"));
    }
    let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut read = |reader: &mut dyn Read| reader.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes);
    let result =
        if is_stdin { read(&mut std::io::stdin()) } else { std::fs::File::open(path).and_then(|mut it| read(&mut it)) };
    match result.map_err(|error| usage(format!("cannot read {name}: {error}")))? as u64 {
        0..=limits::FILE_BYTES => Ok((name, bytes)),
        _ => Err(limits::exceeded(name, limits::mebibytes(limits::FILE_BYTES))),
    }
}

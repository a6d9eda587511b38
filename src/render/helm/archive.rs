//! Unpacks chart archives into the copy, so that Helm sees only files that have been checked.

use crate::model::{SyncError, limits};
use crate::render::copy::Copy;
use crate::render::{failure, paths};
use flate2::read::MultiGzDecoder;
use std::io::{self, Read};

/// Unpacks every archive in a `charts/` folder, and those within them.
pub fn unpack_all(copy: &mut Copy, root: &str) -> Result<(), SyncError> {
    let is_archive = |place: &&String| {
        let inner = paths::within(root, place).unwrap_or_default();
        inner.ends_with(".tgz")
            && super::within_subcharts(inner).strip_prefix("charts/").is_some_and(|name| !name.contains('/'))
    };
    let mut left = limits::DECOMPRESSED_BYTES;
    for _ in 0..limits::FOLDER_DEPTH {
        let places: Vec<String> = copy.files.keys().filter(is_archive).cloned().collect();
        if places.is_empty() {
            return Ok(());
        }
        for place in places {
            if let Some(file) = copy.files.remove(&place) {
                unpack(copy, &format!("{place}.d"), &file.origin, file.content(), &mut left)?;
            }
        }
    }
    Err(limits::exceeded("the chart", format!("{} nested archives", limits::FOLDER_DEPTH)))
}

/// Puts the chart in `archive` at `place`. `left` is how much may still be decompressed.
pub fn unpack(copy: &mut Copy, place: &str, origin: &str, archive: &[u8], left: &mut u64) -> Result<(), SyncError> {
    // Measure first, so that an oversized archive is refused before any of it is held in memory.
    let damaged = |_: io::Error| failure(format!("{origin} is not a chart archive, or is damaged"));
    let size = io::copy(&mut MultiGzDecoder::new(archive).take(*left + 1), &mut io::sink()).map_err(damaged)?;
    *left = left.checked_sub(size).ok_or_else(|| {
        limits::exceeded(format!("decompressed, {origin}"), limits::mebibytes(limits::DECOMPRESSED_BYTES))
    })?;
    for entry in tar::Archive::new(MultiGzDecoder::new(archive)).entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let inner =
            name.split_once('/').and_then(|(_, inner)| paths::follow("", inner)).filter(|inner| !inner.is_empty());
        let inner = inner.ok_or_else(|| failure(format!("{origin} holds {name:?}, which is outside its chart")))?;
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        // Helm ignores the `.helmignore` of an archive.
        if inner == ".helmignore" {
            content.clear();
        }
        copy.put(paths::join(place, &inner), origin.into(), content)?;
    }
    Ok(())
}

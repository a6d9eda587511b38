//! A private temporary folder for one run of a program, removed however the run ends.

use super::failure;
use crate::model::{SyncError, limits};
use crate::network::locked;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const PREFIX: &str = "espalier-render-";
const IN_MEMORY: &str = "/dev/shm";
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub struct Scratch {
    _folder: TempDir,
    /// The path with symlinks resolved, as programs print it.
    path: PathBuf,
    /// The kernel drops this lock when the process dies, which is how leftovers are told from folders in use.
    _lock: File,
    written: AtomicUsize,
}

impl Scratch {
    /// Prefers a tmpfs if `holds_secrets`, and otherwise the disk, since containers have little room in /dev/shm.
    pub fn new(holds_secrets: bool) -> Result<Self, SyncError> {
        let memory = PathBuf::from(IN_MEMORY);
        let disk = std::env::temp_dir();
        let (first, second) = if holds_secrets { (&memory, &disk) } else { (&disk, &memory) };
        if is_sweep_due() {
            sweep(first);
            sweep(second);
        }
        Self::within(first).or_else(|_| Self::within(second)).map_err(|error| {
            failure(format!(
                "cannot make a temporary folder in {}: {error}; set TMPDIR to a writable one",
                disk.display()
            ))
        })
    }

    fn within(parent: &Path) -> io::Result<Self> {
        loop {
            let folder = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)?;
            let lock = File::open(folder.path()).and_then(|lock| lock.lock().map(|()| lock));
            match lock.and_then(|lock| Ok((lock, folder.path().canonicalize()?))) {
                Ok((lock, path)) => {
                    return Ok(Self { _folder: folder, path, _lock: lock, written: AtomicUsize::new(0) });
                }
                // Another run's `sweep` removed the folder before it was locked.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes_written(&self) -> usize {
        self.written.load(Ordering::Relaxed)
    }

    /// `place` is relative to the folder.
    pub fn write(&self, place: &str, content: &[u8]) -> Result<PathBuf, SyncError> {
        if place.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(failure(format!("{place:?} is not a path that a file can have")));
        }
        let file = self.path.join(place);
        self.written.fetch_add(content.len(), Ordering::Relaxed);
        fs::create_dir_all(file.parent().unwrap_or(&self.path))
            .and_then(|()| fs::write(&file, content))
            .map_err(|error| failure(format!("cannot write {place} in {}: {error}", self.path.display())))?;
        Ok(file)
    }

    /// Removes the folder at `place`, and returns the files that a program wrote there for `subject`, by their paths.
    pub fn take(&self, place: &str, subject: &str) -> Result<Vec<(String, Vec<u8>)>, SyncError> {
        let root = self.path.join(place);
        let unreadable =
            |error: &dyn std::fmt::Display| failure(format!("cannot read the output for {subject}: {error}"));
        if !root.exists() {
            return Ok(Vec::new());
        }
        let mut files = Vec::new();
        let mut bytes = 0;
        for entry in ignore::WalkBuilder::new(&root).standard_filters(false).build() {
            let entry = entry.map_err(|error| unreadable(&error))?;
            let about = entry.metadata().map_err(|error| unreadable(&error))?;
            bytes += about.len();
            if bytes > limits::RENDERER_OUTPUT_BYTES {
                let limit = limits::mebibytes(limits::RENDERER_OUTPUT_BYTES);
                return Err(limits::exceeded(format!("the output for {subject}"), limit));
            }
            if let Some(path) = entry.path().strip_prefix(&root).ok().filter(|_| about.is_file()) {
                files
                    .push((path.to_string_lossy().into(), fs::read(entry.path()).map_err(|error| unreadable(&error))?));
            }
        }
        fs::remove_dir_all(&root).map_err(|error| unreadable(&error))?;
        files.sort();
        Ok(files)
    }
}

/// A sweep reads all of /tmp, so the many renders of one push share one.
fn is_sweep_due() -> bool {
    static SWEPT_AT: Mutex<Option<Instant>> = Mutex::new(None);
    let mut swept_at = locked(&SWEPT_AT);
    let is_due = swept_at.is_none_or(|at| at.elapsed() > SWEEP_INTERVAL);
    if is_due {
        *swept_at = Some(Instant::now());
    }
    is_due
}

/// Removes what killed runs of this user left in `parent`.
fn sweep(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|about| about.is_dir() && about.uid() == user)
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leftovers_are_swept_and_folders_in_use_are_not() {
        let parent = tempfile::tempdir().unwrap();
        let in_use = Scratch::within(parent.path()).unwrap();
        let file = in_use.write("a/b", b"x").unwrap();
        let left = parent.path().join(format!("{PREFIX}killed"));
        let other = parent.path().join("other");
        fs::create_dir_all(left.join("source")).unwrap();
        fs::create_dir(&other).unwrap();
        sweep(parent.path());
        assert!(file.exists() && other.exists() && !left.exists());
        assert_eq!(fs::metadata(in_use.path()).unwrap().mode() & 0o777, 0o700);
        assert!(in_use.write("a/../../b", b"x").is_err());
        drop(in_use);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
    }
}

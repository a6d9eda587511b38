//! Reads a folder with a file for each key: a mounted Secret, or systemd's credentials.

use crate::model::{Code, SecretData, SyncError};
use std::path::Path;
use std::{fs, io};

/// Kubernetes' size limit for a Secret.
const LARGEST_KEY: u64 = 1 << 20;

pub fn read_keys(dir: &Path) -> Result<SecretData, SyncError> {
    // The kubelet swaps `..data` atomically. Resolving it once keeps a user name and its password consistent.
    let snapshot = fs::canonicalize(dir.join("..data")).ok().and_then(|snapshot| read_folder(&snapshot).ok());
    snapshot.map_or_else(|| read_folder(dir), Ok)
}

fn read_folder(dir: &Path) -> Result<SecretData, SyncError> {
    let unreadable = |path: &Path, error: io::Error| {
        SyncError::new(Code::Reference, format!("cannot read {}: {error}", path.display()))
    };
    let mut keys = Vec::new();
    for entry in fs::read_dir(dir).map_err(|error| unreadable(dir, error))? {
        let entry = entry.map_err(|error| unreadable(dir, error))?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let file = entry.path();
        if name.starts_with("..") {
            continue;
        }
        let metadata = fs::metadata(&file).map_err(|error| unreadable(&file, error))?;
        if metadata.len() > LARGEST_KEY && metadata.is_file() {
            return Err(unreadable(&file, io::Error::other("a key may be 1 MiB at most")));
        } else if metadata.is_file() {
            keys.push((name, fs::read(&file).map_err(|error| unreadable(&file, error))?));
        }
    }
    Ok(keys.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_mounted_secret_gives_its_keys_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("..2026_01_01")).unwrap();
        fs::write(dir.path().join("..2026_01_01/password"), "word\n").unwrap();
        symlink("..2026_01_01", dir.path().join("..data")).unwrap();
        symlink("..data/password", dir.path().join("password")).unwrap();
        let keys = read_keys(dir.path()).unwrap();
        assert_eq!(keys.iter().collect::<Vec<_>>(), [("password", b"word\n".as_slice())]);
        assert_eq!(read_keys(&dir.path().join("absent")).unwrap_err().code, Code::Reference);
    }
}

//! The cache of charts and artifacts, by digest. Several processes may share it, and none fails for want of it.

use super::failure::Failure;
use crate::model::Digest;
use oci_spec::image::Sha256Digest;
use sha2::{Digest as _, Sha256};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const KEPT_FOR: Duration = Duration::from_hours(30 * 24);
const MAX_BYTES: u64 = 1 << 30;

/// A SHA-256 digest, shown as `sha256:…`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContentId(String);

impl ContentId {
    pub fn of(content: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(content)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(text.strip_prefix("sha256:")?.parse::<Sha256Digest>().ok()?.digest().into()))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }

    pub fn check(&self, content: Vec<u8>) -> Result<Vec<u8>, Failure> {
        let is_same = Self::of(&content) == *self;
        is_same
            .then_some(content)
            .ok_or_else(|| Failure::invalid(format!("the download does not match its digest {self}")))
    }
}

impl std::fmt::Display for ContentId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// The downloads of the operator's Syncs, or of one tenant's. The default keeps nothing.
#[derive(Clone, Debug, Default)]
pub struct Downloads(Option<PathBuf>);

impl Downloads {
    /// Tenants share nothing: any registry can name a digest, and so would get what another's login has fetched.
    pub fn new(cache_dir: &Path, tenant: Option<&str>) -> Self {
        let name = tenant.map_or("own".into(), |namespace| Digest::of([namespace]).to_string());
        Self(Some(cache_dir.join("downloads").join(name)))
    }

    /// Returns `None` for content that is absent or damaged.
    pub fn get(&self, id: &ContentId) -> Option<Vec<u8>> {
        id.check(self.read(id.hex())?).ok()
    }

    pub fn put(&self, id: &ContentId, content: &[u8]) {
        self.write(id.hex(), content);
        self.evict();
    }

    /// The content that was last recorded under `key`, which must cover the credentials that gave access to it.
    pub fn recorded(&self, key: Digest) -> Option<ContentId> {
        ContentId::parse(str::from_utf8(&self.read(&format!("record-{key}"))?).ok()?)
    }

    pub fn record(&self, key: Digest, id: &ContentId) {
        if self.recorded(key).as_ref() != Some(id) {
            self.write(&format!("record-{key}"), id.to_string().as_bytes());
        }
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.0.as_ref()?.join(name);
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        fs::read(path).ok()
    }

    fn write(&self, name: &str, content: &[u8]) {
        let Some(folder) = &self.0 else { return };
        let write = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(content)?;
            Ok(file.persist(folder.join(name))?)
        };
        if let Err(error) = write() {
            tracing::warn!("cannot cache a download in {}: {error}", folder.display());
        }
    }

    /// Removes what has long been unused, and the least recently used files beyond the size limit.
    fn evict(&self) {
        let entries = self.0.iter().flat_map(fs::read_dir).flatten().flatten();
        let described = |entry: fs::DirEntry| {
            let about = entry.metadata().ok()?;
            Some((about.modified().ok()?.elapsed().unwrap_or_default(), about.len(), entry.path()))
        };
        let mut files: Vec<_> = entries.filter_map(described).collect();
        files.sort();
        let mut total = 0;
        for (age, size, path) in files {
            total += size;
            if age > KEPT_FOR || total > MAX_BYTES {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_old_and_other_tenants_content_is_not_served() {
        let folder = tempfile::tempdir().unwrap();
        let own = Downloads::new(folder.path(), None);
        let [kept, damaged, old] = ["kept", "damaged", "old"].map(|text| ContentId::of(text.as_bytes()));
        let path = |id: &ContentId| folder.path().join("downloads/own").join(id.hex());
        own.put(&damaged, b"something else");
        own.put(&old, b"old");
        File::open(path(&old)).unwrap().set_modified(SystemTime::now() - 2 * KEPT_FOR).unwrap();
        own.put(&kept, b"kept");
        assert_eq!([&kept, &damaged, &old].map(|id| own.get(id).is_some()), [true, false, false]);
        assert!(Downloads::new(folder.path(), Some("own")).get(&kept).is_none());
    }
}

//! Files in memory, packed so that the same files always give the same bytes.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use crate::process::{files_under, read_bytes};

/// Every file's time: the start of the year 2000. Some programs take zero to mean that it is unknown.
pub const TIME: u64 = 946_684_800;

/// Paths are relative. Folders that lead to one are added, and belong to root.
#[derive(Default)]
pub struct Tree(BTreeMap<String, Entry>);

struct Entry {
    mode: u32,
    owner: u64,
    /// None for a folder.
    content: Option<Vec<u8>>,
}

impl Tree {
    pub fn file(&mut self, path: &str, content: impl Into<Vec<u8>>) -> &mut Self {
        self.insert(path, Entry { mode: 0o644, owner: 0, content: Some(content.into()) })
    }

    pub fn program(&mut self, path: &str, content: impl Into<Vec<u8>>) -> &mut Self {
        self.insert(path, Entry { mode: 0o755, owner: 0, content: Some(content.into()) })
    }

    pub fn folder(&mut self, path: &str, mode: u32, owner: u64) -> &mut Self {
        self.insert(path, Entry { mode, owner, content: None })
    }

    /// Adds the files below `source` on disk to the folder `path`.
    pub fn copy(&mut self, path: &str, source: &Path) -> &mut Self {
        for file in files_under(source) {
            let name = file.strip_prefix(source).expect("a file below its folder");
            self.file(&format!("{path}/{}", name.display()), read_bytes(&file));
        }
        self
    }

    fn insert(&mut self, path: &str, entry: Entry) -> &mut Self {
        for (end, _) in path.match_indices('/') {
            self.0.entry(path[..end].into()).or_insert(Entry { mode: 0o755, owner: 0, content: None });
        }
        self.0.insert(path.into(), entry);
        self
    }

    /// The bytes in all its files.
    pub fn size(&self) -> usize {
        self.0.values().filter_map(|entry| entry.content.as_ref()).map(Vec::len).sum()
    }

    pub fn tar(&self) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, entry) in &self.0 {
            let content = entry.content.as_deref().unwrap_or_default();
            let mut header = Header::new_ustar();
            header.set_entry_type(if entry.content.is_some() { EntryType::Regular } else { EntryType::Directory });
            header.set_size(content.len() as u64);
            header.set_mode(entry.mode);
            header.set_uid(entry.owner);
            header.set_gid(entry.owner);
            header.set_mtime(TIME);
            archive
                .append_data(&mut header, path, content)
                .unwrap_or_else(|error| panic!("cannot pack {path}: {error}"));
        }
        archive.into_inner().expect("an archive in memory")
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("compression in memory")
}

//! Unpacks an artifact's layers in memory. Nothing is written to disk, so no name can lead anywhere.

use crate::model::limits;
use crate::model::text::one_line;
use crate::network::{Failure, FailureKind};
use flate2::read::MultiGzDecoder;
use oci_spec::image::{ANNOTATION_TITLE, Descriptor};
use std::collections::BTreeMap;
use std::io::{self, Read};
use tar::EntryType;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const UNPACK: &str = "io.deis.oras.content.unpack";
/// Only a tar can be read, plain or gzipped. The others are refused, since their objects would be pruned if they were skipped.
const ARCHIVES: [&str; 9] = [".tar", ".tgz", ".gz", ".xz", ".txz", ".bz2", ".zst", ".tzst", ".zip"];
const WHITEOUT: &str = ".wh.";
/// What a file or folder takes in memory beside its content. A deep name makes many folders from few bytes.
const NODE_BYTES: u64 = 1024;
/// As on Linux.
const MAX_PATH: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum File {
    Content(Vec<u8>),
    Link(String),
    Folder(BTreeMap<String, File>),
}

pub struct Files {
    root: File,
    /// What may still be added.
    bytes: u64,
}

impl Default for Files {
    fn default() -> Self {
        Self { root: File::Folder(BTreeMap::new()), bytes: limits::DECOMPRESSED_BYTES }
    }
}

impl Files {
    pub fn get(&self, path: &str) -> Option<&File> {
        path.split('/').filter(|name| !name.is_empty()).try_fold(&self.root, |file, name| match file {
            File::Folder(entries) => entries.get(name),
            _ => None,
        })
    }

    /// Lays one layer over those before it.
    pub fn add_layer(&mut self, layer: &Descriptor, content: Vec<u8>) -> Result<(), Failure> {
        let annotation = |name: &str| layer.annotations().as_ref()?.get(name);
        // `oras push` gives every file a tar's media type, so only the name tells them apart.
        let is_archive = |title: &&String| {
            let title = title.to_lowercase();
            let is_dependency = title.rsplit('/').nth(1) == Some("charts");
            annotation(UNPACK).is_some()
                || ["zip", "zstd", "xz", "bzip2"].iter().any(|ending| layer.media_type().as_ref().ends_with(ending))
                || ARCHIVES.iter().any(|ending| title.ends_with(ending)) && !is_dependency
        };
        if let Some(title) = annotation(ANNOTATION_TITLE).filter(|title| !is_archive(title)) {
            self.spend(content.len() as u64)?;
            return self.put(title, File::Content(content));
        }
        let stream = || -> Box<dyn Read> {
            if content.starts_with(&GZIP) {
                Box::new(MultiGzDecoder::new(&content[..]))
            } else {
                Box::new(&content[..])
            }
        };
        let name = one_line(annotation(ANNOTATION_TITLE).map_or(layer.media_type().as_ref(), String::as_str), 100);
        let damaged =
            |_: io::Error| Failure::invalid(format!("its layer {name} is damaged, or not a plain or gzipped tar"));
        // Measured first, so that an oversized archive is refused before any of it is held in memory.
        self.spend(io::copy(&mut stream().take(self.bytes + 1), &mut io::sink()).map_err(damaged)?)?;
        for entry in tar::Archive::new(stream()).entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            let file = match entry.header().entry_type() {
                EntryType::Directory => File::Folder(BTreeMap::new()),
                EntryType::Symlink => File::Link(target),
                EntryType::Link => self.copy_of(&name, &target)?,
                EntryType::Regular | EntryType::Continuous => {
                    let mut content = Vec::new();
                    if entry.read_to_end(&mut content).map_err(damaged)? as u64 != entry.size() {
                        return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
                    }
                    File::Content(content)
                }
                EntryType::XGlobalHeader => continue,
                _ => return Err(refusal(&name, "is not a file, a folder or a link")),
            };
            self.put(&name, file)?;
        }
        Ok(())
    }

    fn copy_of(&mut self, name: &str, target: &str) -> Result<File, Failure> {
        let Some(File::Content(content)) = self.get(&parts(target)?.join("/")) else {
            return Err(refusal(name, "is a hard link to no file"));
        };
        let content = content.clone();
        self.spend(content.len() as u64).map(|()| File::Content(content))
    }

    fn spend(&mut self, bytes: u64) -> Result<(), Failure> {
        let limit = || too_large(limits::mebibytes(limits::DECOMPRESSED_BYTES));
        self.bytes = self.bytes.checked_sub(bytes).ok_or_else(limit)?;
        Ok(())
    }

    fn put(&mut self, path: &str, file: File) -> Result<(), Failure> {
        let names = parts(path)?;
        let known = (1..=names.len()).rev().find(|count| self.get(&names[..*count].join("/")).is_some());
        self.spend(NODE_BYTES * (names.len() - known.unwrap_or(0)) as u64)?;
        let mut current = &mut self.root;
        for name in &names {
            let File::Folder(entries) = current else { return Err(refusal(path, "is inside a link or a file")) };
            // An image's later layer deletes a file by naming it so.
            if let Some(deleted) = name.strip_prefix(WHITEOUT) {
                entries.retain(|name, _| name != deleted && deleted != ".wh..opq");
                return Ok(());
            } else if *name == ".git" {
                return Ok(());
            }
            current = entries.entry((*name).into()).or_insert(File::Folder(BTreeMap::new()));
        }
        match (current, file) {
            (File::Folder(_), File::Folder(_)) => {}
            _ if names.is_empty() => return Err(refusal(path, "has no name")),
            (current, file) => *current = file,
        }
        Ok(())
    }
}

fn parts(path: &str) -> Result<Vec<&str>, Failure> {
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if path.starts_with('/') || names.contains(&"..") {
        return Err(refusal(path, "is outside its folder"));
    } else if names.len() > limits::FOLDER_DEPTH || path.len() > MAX_PATH {
        return Err(too_large(format!("{} nested folders, or {MAX_PATH} bytes in a path", limits::FOLDER_DEPTH)));
    }
    Ok(names)
}

fn refusal(path: &str, why: &str) -> Failure {
    Failure::invalid(format!("it holds {:?}, which {why}", one_line(path, 200)))
}

fn too_large(limit: String) -> Failure {
    Failure::new(FailureKind::TooLarge, format!("unpacked, it is past the limit of {limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// Each entry is a name, a type, and the content or the link's target.
    fn tar(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, kind, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            let content = if kind.is_file() { text.as_bytes() } else { b"" };
            header.set_link_name_literal(if kind.is_file() { "" } else { text }).unwrap();
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content).unwrap();
        }
        archive.into_inner().unwrap()
    }

    fn unpack(layers: Vec<Vec<u8>>) -> Result<Files, Failure> {
        let layer = json!({"mediaType": "application/x-tar", "size": 0, "digest": format!("sha256:{:064}", 0)});
        let layer = serde_json::from_value(layer).unwrap();
        let mut files = Files::default();
        layers.into_iter().try_for_each(|content| files.add_layer(&layer, content)).map(|()| files)
    }

    #[test]
    fn later_layers_replace_and_delete() {
        let file = |name, text| (name, EntryType::Regular, text);
        let first = tar(&[file("./a/x", "1"), file("a/y", "1"), file("b/z", "1"), ("c", EntryType::Link, "./a/x")]);
        let second =
            tar(&[("a/", EntryType::Directory, ""), file("a/x", "2"), file("a/.wh.y", ""), file("b/.wh..wh..opq", "")]);
        let files = unpack(vec![first, second]).unwrap();
        let content = |text: &str| Some(File::Content(text.into()));
        assert_eq!(
            ["a/x", "a/y", "b/z", "c"].map(|path| files.get(path).cloned()),
            [content("2"), None, None, content("1")]
        );
    }

    #[test]
    fn nothing_leaves_the_folder() {
        for (entries, words) in [
            (vec![("../x", EntryType::Regular, "")], "outside its folder"),
            (vec![("/etc/x", EntryType::Regular, "")], "outside its folder"),
            (vec![("x", EntryType::Link, "../y")], "outside its folder"),
            (vec![("x", EntryType::Symlink, "/etc"), ("x/y", EntryType::Regular, "")], "inside a link"),
            (vec![("x", EntryType::Fifo, "")], "not a file"),
        ] {
            assert!(unpack(vec![tar(&entries)]).is_err_and(|failure| failure.message.contains(words)), "{entries:?}");
        }
    }

    #[test]
    fn a_cut_file_and_a_bomb_are_refused() {
        let mut cut = tar(&[("x", EntryType::Regular, "more than this")]);
        cut.truncate(520);
        assert!(unpack(vec![cut]).is_err_and(|failure| failure.message.contains("damaged")));
        let deep: Vec<_> = (0..4000).map(|number| format!("{number}{}", "/a".repeat(45))).collect();
        let deep = tar(&deep.iter().map(|name| (&**name, EntryType::Regular, "")).collect::<Vec<_>>());
        assert!(unpack(vec![deep]).is_err_and(|failure| failure.kind == FailureKind::TooLarge));
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        io::copy(&mut io::repeat(0).take(1 << 20), &mut packed).unwrap();
        let bomb = packed.finish().unwrap().repeat(1000);
        assert!(unpack(vec![bomb]).is_err_and(|failure| failure.kind == FailureKind::TooLarge));
    }

    #[test]
    fn a_mutated_archive_never_panics() {
        let whole =
            tar(&[("a/x", EntryType::Regular, "1"), ("l", EntryType::Symlink, "a"), ("h", EntryType::Link, "a/x")]);
        let mut random = fastrand::Rng::with_seed(1);
        let mutated = |_| {
            let mut archive = whole.clone();
            archive[random.usize(..2048)] = random.u8(..);
            unpack(vec![archive]).is_err()
        };
        assert!((0..2000).map(mutated).filter(|is_refused| *is_refused).count() > 1000);
    }
}

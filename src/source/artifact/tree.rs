//! The files of one artifact, fetched and unpacked when they are first read.

use super::files::{File, Files};
use crate::model::tree::{Node, Tree};
use crate::model::{Code, Digest, SyncError, limits};
use crate::network::oci::Repository;
use crate::network::{Deadline, Failure, FailureKind};
use crate::source::errors::too_large;
use oci_spec::image::Descriptor;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

/// An artifact's files for as long as any Sync reads them, so that all its Syncs unpack it once.
pub type Unpacked = Mutex<Weak<Files>>;

pub struct ArtifactTree {
    name: String,
    repository: Arc<Repository>,
    layers: Vec<Descriptor>,
    shared: Arc<Unpacked>,
    deadline: Instant,
    files: OnceLock<Result<Arc<Files>, SyncError>>,
}

impl ArtifactTree {
    pub fn new(
        name: String,
        repository: Arc<Repository>,
        layers: Vec<Descriptor>,
        shared: Arc<Unpacked>,
        deadline: Instant,
    ) -> Self {
        Self { name, repository, layers, shared, deadline, files: OnceLock::new() }
    }

    fn get(&self, path: &str) -> Result<Option<&File>, SyncError> {
        let files = self.files.get_or_init(|| self.unpack().map_err(|failure| failure.about(&self.name)));
        Ok(files.as_ref().map_err(SyncError::clone)?.get(path))
    }

    fn unpack(&self) -> Result<Arc<Files>, Failure> {
        let deadline = Deadline::or_late(self.deadline);
        let mut shared = deadline.lock(&self.shared)?;
        if let Some(files) = shared.upgrade() {
            return Ok(files);
        } else if self.layers.iter().fold(0, |sum, layer| layer.size().saturating_add(sum)) > limits::DECOMPRESSED_BYTES
        {
            let limit = limits::mebibytes(limits::DECOMPRESSED_BYTES);
            return Err(Failure::new(FailureKind::TooLarge, format!("its layers are past the limit of {limit}")));
        } else if self.layers.is_empty() {
            return Err(Failure::invalid("it has no layer with files"));
        }
        let mut files = Files::default();
        for layer in &self.layers {
            deadline.remaining()?;
            files.add_layer(layer, self.repository.blob(layer, limits::DECOMPRESSED_BYTES, &deadline)?)?;
        }
        let files = Arc::new(files);
        *shared = Arc::downgrade(&files);
        Ok(files)
    }

    fn absent(&self, what: &str, path: &str) -> SyncError {
        SyncError::new(Code::PathNotFound, format!("there is no {what} {path} in {}", self.name))
    }
}

fn describe(file: &File) -> Node {
    match file {
        File::Content(_) => Node::File,
        File::Link(target) => Node::Link(target.clone()),
        File::Folder(_) => Node::Folder,
    }
}

impl Tree for ArtifactTree {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        Ok(self.get(path)?.map(describe))
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let Some(File::Folder(entries)) = self.get(folder)? else { return Err(self.absent("folder", folder)) };
        Ok(entries.iter().map(|(name, file)| (name.clone(), describe(file))).collect())
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        match self.get(path)? {
            Some(File::Content(content)) if content.len() as u64 > limit => {
                Err(too_large(path, content.len() as u64, limit))
            }
            Some(File::Content(content)) => Ok(content.clone()),
            _ => Err(self.absent("file", path)),
        }
    }

    fn content_id(&self, path: &str) -> Option<Digest> {
        let Some(File::Content(content)) = self.get(path).ok()? else { return None };
        Some(Digest::of([content]))
    }
}

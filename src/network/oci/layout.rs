//! A mirror on disk, in the OCI image layout that `oras cp --to-oci-layout` writes.

use super::remote::{JSON_BYTES, json};
use crate::network::downloads::ContentId;
use crate::network::failure::Failure;
use crate::network::read_file;
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, ImageIndex};
use std::path::PathBuf;

pub struct Layout(pub PathBuf);

impl Layout {
    pub fn content(&self, id: &ContentId, limit: u64) -> Result<Vec<u8>, Failure> {
        read_file(&self.0.join("blobs/sha256").join(id.hex()), limit)
    }

    /// Every manifest at the top, with its tag if it has one.
    pub fn manifests(&self) -> Result<Vec<(Option<String>, Descriptor)>, Failure> {
        let not_one = |_| Failure::invalid(format!("its mirror {} is not an OCI image layout", self.0.display()));
        let index: ImageIndex = json(&read_file(&self.0.join("index.json"), JSON_BYTES).map_err(not_one)?)?;
        let tag = |entry: &Descriptor| entry.annotations().as_ref()?.get(ANNOTATION_REF_NAME).cloned();
        Ok(index.manifests().iter().map(|entry| (tag(entry), entry.clone())).collect())
    }
}

//! The files to copy into a scratch folder for kustomize or Helm. The program sees no others, and no symlinks.

use super::scratch::Scratch;
use super::{RenderContext, paths};
use crate::model::{Digest, SyncError, limits};
use std::collections::BTreeMap;

/// Files by their path ("place") in the scratch folder.
#[derive(Default)]
pub struct Copy {
    pub files: BTreeMap<String, File>,
    bytes: u64,
}

pub struct File {
    /// The file's path in the source, or else its name in messages.
    pub origin: String,
    /// Whether the file was downloaded, unpacked or made, or is another repository's, and so is not as a committer
    /// wrote it. Known once it is loaded.
    pub is_foreign: bool,
    /// `None` until the file has been read from the source.
    content: Option<Vec<u8>>,
    /// The original content, set once the file has been decrypted.
    ciphertext: Option<Vec<u8>>,
}

impl File {
    pub fn content(&self) -> &[u8] {
        self.content.as_deref().unwrap_or_default()
    }

    /// The content as it is in the source, before any decryption.
    pub fn as_committed(&self) -> &[u8] {
        self.ciphertext.as_deref().unwrap_or(self.content())
    }

    pub fn set_plaintext(&mut self, plaintext: Vec<u8>) {
        self.ciphertext = self.content.replace(plaintext);
    }
}

impl Copy {
    /// Adds the file `path` of the source, to be read only if the program has to run.
    pub fn refer(&mut self, place: String, path: String) {
        self.files.entry(place).or_insert(File { origin: path, is_foreign: false, content: None, ciphertext: None });
    }

    pub fn put(&mut self, place: String, origin: String, content: Vec<u8>) -> Result<(), SyncError> {
        charge(&mut self.bytes, &origin, &content)?;
        if self.files.len() >= limits::FILES {
            return Err(limits::exceeded(format!("with {origin}, the copy"), format!("{} files", limits::FILES)));
        }
        self.files.insert(place, File { origin, is_foreign: true, content: Some(content), ciphertext: None });
        Ok(())
    }

    /// A digest of every file's path and content.
    pub fn digest(&mut self, ctx: &RenderContext) -> Result<Digest, SyncError> {
        let mut digests = Vec::with_capacity(self.files.len());
        for (place, file) in &mut self.files {
            let content = match file.content.is_none().then(|| ctx.tree.content_id(&file.origin)).flatten() {
                Some(id) => id,
                None => Digest::of([load(ctx, file, &mut self.bytes)?]),
            };
            digests.push(Digest::of([place.as_bytes(), file.origin.as_bytes(), content.as_ref()]));
        }
        Ok(Digest::of(digests))
    }

    pub fn load(&mut self, ctx: &RenderContext) -> Result<(), SyncError> {
        self.files.values_mut().try_for_each(|file| load(ctx, file, &mut self.bytes).map(drop))
    }

    pub fn write(&self, scratch: &Scratch) -> Result<(), SyncError> {
        self.files.iter().try_for_each(|(place, file)| scratch.write(place, file.content()).map(drop))
    }
}

fn load<'a>(ctx: &RenderContext, file: &'a mut File, total: &mut u64) -> Result<&'a [u8], SyncError> {
    if file.content.is_none() {
        ctx.check_deadline(&file.origin)?;
        let content = paths::read(ctx.tree, &file.origin)?;
        charge(total, &file.origin, &content)?;
        file.content = Some(content);
        file.is_foreign = ctx.tree.is_foreign(&file.origin);
    }
    Ok(file.content())
}

fn charge(total: &mut u64, origin: &str, content: &[u8]) -> Result<(), SyncError> {
    *total += content.len() as u64;
    if *total > limits::RENDERER_INPUT_BYTES {
        let what = format!("with {origin}, the input of the kustomization or chart");
        return Err(limits::exceeded(what, limits::mebibytes(limits::RENDERER_INPUT_BYTES)));
    }
    Ok(())
}

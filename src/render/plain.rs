//! Renders one manifest file, decrypting it first if SOPS has encrypted it.

use super::argocd::OVERRIDE_FILE;
use super::objects::{self, Stop};
use super::{Layout, Part, RenderContext, failure, lines_of, paths, sops};
use crate::model::yaml;
use crate::model::{Digest, SyncError};
use std::collections::HashMap;
use std::sync::Arc;

pub fn render(ctx: &RenderContext, file: &str) -> Result<Arc<Part>, SyncError> {
    ctx.check_deadline(file)?;
    let (id, content) = match ctx.tree.content_id(file) {
        Some(id) => (id, None),
        None => paths::read(ctx.tree, file).map(|content| (Digest::of([&content]), Some(content)))?,
    };
    ctx.part(Digest::of([b"file", file.as_bytes(), id.as_ref()]), || {
        let content = content.map_or_else(|| paths::read(ctx.tree, file), Ok)?;
        let mut secrets = Vec::new();
        let mut unread = Vec::new();
        let mut encrypted = Vec::new();
        let is_foreign = || ctx.tree.is_foreign(file);
        let decrypt = || sops::decrypt(ctx, file, &content, is_foreign(), &mut secrets, &mut unread, &mut encrypted);
        let layout = ctx.options.layout;
        let mut part = read(file, &content, decrypt, layout)?;
        part.manifests.retain(|manifest| !layout.skips_object(manifest));
        if layout.is_argo() && paths::split(file).1.starts_with(OVERRIDE_FILE) {
            part.skipped.clear();
        }
        Ok(Part { secrets, unread, encrypted, ..part })
    })
}

/// The objects that `file` adds to a plain folder. `decrypt` is called only if `content` is encrypted.
pub fn read(
    file: &str,
    content: &[u8],
    decrypt: impl FnOnce() -> Result<Option<Vec<u8>>, SyncError>,
    layout: Layout,
) -> Result<Part, SyncError> {
    if layout.skips_file(content) {
        return Ok(Part::default());
    }
    let locate = lines_of(file);
    let part = match objects::read(content, &locate) {
        Err(Stop::Encrypted(_)) => read_decrypted(file, content, decrypt()?)?,
        outcome => outcome.map_err(|stop| stop.into_problem(&locate))?,
    };
    refuse_kustomizations(&part, layout)?;
    Ok(part)
}

fn read_decrypted(file: &str, sealed: &[u8], plain: Option<Vec<u8>>) -> Result<Part, SyncError> {
    let plain = plain.ok_or_else(|| failure(format!("{file} has SOPS metadata that is damaged; encrypt it again")))?;
    // SOPS metadata shifts the lines, so map each object back to its line in the encrypted file.
    let lines: HashMap<u32, u32> = first_lines(&plain).into_iter().zip(first_lines(sealed)).collect();
    let in_file = lines_of(file);
    let locate = |line| in_file(lines.get(&line).copied().unwrap_or(0));
    objects::read(&plain, &locate).map_err(|stop| stop.into_problem(locate))
}

/// The first line of every readable document and list item.
fn first_lines(content: &[u8]) -> Vec<u32> {
    let mut lines = Vec::new();
    _ = yaml::each_document::<yaml::Fault>(content, |document| {
        lines.push(document.line);
        lines.extend(document.item_lines);
        Ok(())
    });
    lines
}

/// Rejects a kustomization found as a manifest: it would be applied as an object, and its folder left unbuilt.
fn refuse_kustomizations(part: &Part, layout: Layout) -> Result<(), SyncError> {
    match part
        .manifests
        .iter()
        .find(|manifest| manifest.json().starts_with(r#"{"apiVersion":"kustomize.config.k8s.io/"#))
    {
        Some(found) if layout.builds_nothing() => Err(failure(format!(
            "{}: this is a kustomization, which Argo CD does not build in a plain folder; remove source.recurse, \
             include and exclude",
            found.position
        ))),
        Some(found) => {
            Err(failure(format!("{}: this is a kustomization; rename its file to kustomization.yaml", found.position)))
        }
        None => Ok(()),
    }
}

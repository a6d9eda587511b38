//! The context that all renderers share.

use super::cache::Cache;
use super::options::Options;
use super::part::Part;
use super::{common_metadata, paths, substitute};
use crate::model::tree::Tree;
use crate::model::{Code, Digest, SyncError};
use std::sync::Arc;
use std::time::Instant;

/// The inputs, cache and deadline of one call of `render`.
pub struct RenderContext<'a> {
    pub(super) tree: &'a dyn Tree,
    /// The folder that the Sync's path names, with symlinks resolved.
    pub(super) folder: &'a str,
    pub(super) options: &'a Options,
    /// The digest of `options`.
    pub(super) settings: Digest,
    pub(super) cache: &'a Cache,
    pub(super) deadline: Instant,
}

impl RenderContext<'_> {
    /// Returns the part for the digest `input`, with variables substituted. Calls `render` only on a cache miss.
    pub(super) fn part(
        &self,
        input: Digest,
        render: impl FnOnce() -> Result<Part, SyncError>,
    ) -> Result<Arc<Part>, SyncError> {
        self.part_if(input, |_| true, render)
    }

    /// Like `part`, but uses a cached part only if `stands` returns true for it.
    pub(super) fn part_if<E: From<SyncError>>(
        &self,
        input: Digest,
        stands: impl FnOnce(&Part) -> bool,
        render: impl FnOnce() -> Result<Part, E>,
    ) -> Result<Arc<Part>, E> {
        self.cache.get_or_render(Digest::of([input, self.settings]), stands, || {
            let mut part = render()?;
            if let Some(variables) = &self.options.variables {
                part.unsubstituted = Some(part.basis());
                substitute::apply(&mut part, variables, self.options.layout, self.tree)?;
            }
            // As in Flux, this comes last, so no variable is substituted in it.
            if let Some(common) = self.options.common_metadata() {
                common_metadata::add_to_part(&mut part, common, self.options.helm.as_ref());
            }
            Ok(part)
        })
    }

    pub(super) fn check_deadline(&self, path: &str) -> Result<(), SyncError> {
        if Instant::now() < self.deadline {
            return Ok(());
        }
        Err(SyncError::new(Code::Timeout, format!("timed out while reading {}", paths::shown(path))))
    }
}

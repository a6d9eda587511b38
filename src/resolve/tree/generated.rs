//! What the Syncs of a SyncSet have from it.

use super::node::Node;
use crate::api::generation::{Generation, text_of};
use crate::api::member::Stage;
use crate::api::sync::SourceSpec;
use crate::model::ObjectId;
use crate::model::document::Document;
use crate::model::placement::{self, STAGE};
use crate::plan::stage::Limit;

impl Node {
    /// The id of its document, if it is a SyncSet.
    pub fn set_id(&self) -> Option<ObjectId> {
        let sync = &self.sync;
        sync.spec.set.as_ref().map(|_| ObjectId::new("espalier.dev", "SyncSet", &sync.namespace, &sync.name))
    }

    /// Its stage's `maxParallel`.
    pub fn limit(&self) -> Option<Limit> {
        let member = self.sync.spec.member.as_ref()?;
        let set = self.parent().cloned()?;
        Some(Limit { set, stage: member.stage.as_ref()?.number, max_parallel: member.max_parallel? })
    }
}

/// The stage of a generated document, and its `maxParallel`.
pub fn stage_of(document: &Document, set: &Generation) -> Option<(Stage, Option<usize>)> {
    let number: usize = document.body["metadata"]["annotations"][STAGE].as_str()?.parse().ok()?;
    let stage = set.stages.get(number.checked_sub(1)?)?;
    let name =
        placement::listed(stage.variables.iter().map(|(name, value)| (name, text_of(value).unwrap_or_default())));
    let name = if name.is_empty() { "the rest".into() } else { name };
    Some((Stage { number, name }, stage.max_parallel.map(|most| most.get() as usize)))
}

/// Fills in a source that names no place from the set's. Returns true if it is then at the set's revision.
pub fn inherit(source: &mut SourceSpec, set: &SourceSpec) -> bool {
    if source.repo.is_some() || source.dir.is_some() {
        return false;
    }
    let own = std::mem::take(source);
    let set = set.clone();
    let has_own_ref = own.reference.is_some() || own.semver.is_some();
    let (reference, semver) = if has_own_ref { (own.reference, own.semver) } else { (set.reference, set.semver) };
    *source = SourceSpec {
        repo: set.repo,
        dir: set.dir,
        reference,
        semver,
        credentials: own.credentials.or(set.credentials),
        verify: set.verify.or(own.verify),
        path: own.path.or(set.path),
        allow_remote_bases: set.allow_remote_bases.or(own.allow_remote_bases),
        read_as: own.read_as.or(set.read_as),
        recurse: own.recurse.or(set.recurse),
        recurse_submodules: own.recurse_submodules.or(set.recurse_submodules),
        ignore: own.ignore.or(set.ignore),
        include: own.include.or(set.include),
        exclude: own.exclude.or(set.exclude),
    };
    !has_own_ref
}

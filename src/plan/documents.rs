//! What `expand` does to a manifest: it is run, applied or skipped.

use super::body;
use super::directives::{Directive, Directives};
use super::hook::{ARGO_HOOK, HELM_HOOK};
use super::order;
use crate::model::document::{Document, Treatment};
use crate::model::id::split_api_version;
use crate::model::{Discovery, GroupKind, Manifest, ObjectId, Policy};
use serde_json::Value;

/// Far from any wave.
const PHASE: i64 = 1 << 40;

/// The manifest as a document, if the policy runs it.
pub fn document(manifest: &Manifest, policy: &Policy) -> Option<Result<Document, String>> {
    // Most manifests are told apart without being parsed.
    let may_be_one = ["fluxcd.io/", "argoproj.io/v", "espalier.dev/v"].iter().any(|it| manifest.json().contains(it));
    let body = (policy.expands && may_be_one).then(|| manifest.value())?;
    let kind = GroupKind::new(split_api_version(body["apiVersion"].as_str()?).0, body["kind"].as_str()?);
    (Treatment::of(&kind) == Treatment::Run).then(|| read(body, &kind, manifest, policy))
}

fn read(mut body: Value, kind: &GroupKind, manifest: &Manifest, policy: &Policy) -> Result<Document, String> {
    let meta = body::metadata(&body)?;
    if meta.name.is_empty() {
        return Err("it has no metadata.name; add one".into());
    }
    let namespace = if meta.namespace.is_empty() { &policy.default_namespace } else { &meta.namespace };
    body["metadata"]["namespace"] = namespace.as_str().into();
    let hooks = meta.annotation(ARGO_HOOK).or(meta.annotation(HELM_HOOK)).unwrap_or("Sync");
    let phase = |hook: &str| match hook.trim() {
        "PreSync" | "pre-install" | "pre-upgrade" => Some(-PHASE),
        "Sync" | "Skip" => Some(0),
        "PostSync" | "post-install" | "post-upgrade" => Some(PHASE),
        _ => None,
    };
    let phase = hooks.split(',').filter_map(phase).min();
    let phase = phase.ok_or("a child can be a hook only before, in or after the sync; change its hook annotation")?;
    let directives = Directives::of(&meta);
    Ok(Document {
        id: ObjectId::new(&kind.group, &kind.kind, namespace, &meta.name),
        position: manifest.position.clone(),
        order: phase + i64::from(order::wave(&meta)?),
        is_ignored: directives.has(Directive::Skip),
        is_kept: directives.has(Directive::KeepOnPrune) || directives.has(Directive::ConfirmPrune),
        outlives_parent: directives.has(Directive::KeepOnDelete) || directives.has(Directive::ConfirmDelete),
        body,
    })
}

/// The order that the children of a parent's PostSync hooks start at.
pub const AFTER_THE_WAVES: i64 = PHASE / 2;

/// Why `expand` skips an object of this kind. `defined` has the kinds that the same source defines.
pub fn skipped(kind: &GroupKind, discovery: &Discovery, defined: &Discovery) -> Option<Directive> {
    // With no cluster to ask, the object counts as applied.
    let is_served = || {
        discovery.all().next().is_none()
            || discovery.is_unavailable(&kind.group)
            || [discovery, defined].iter().any(|it| !it.versions(kind).is_empty())
    };
    match Treatment::of(kind) {
        Treatment::Apply => None,
        Treatment::Run => Some(Directive::Run),
        Treatment::ApplyIfServed => (!is_served()).then_some(Directive::Unserved),
        Treatment::Skip => Some(Directive::MakesDocuments),
    }
}

//! `createNamespace`: creating the default namespace. It gets no mark and no ledger entry, so nothing deletes it.

use super::operation::OperationContext;
use crate::api::kustomize::CommonMetadata;
use crate::cluster::Write;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Meta, ObjectId, Partial, SyncError};
use crate::plan::{Item, Step, diff, namespace};
use serde_json::{Value, json};

pub enum Presence {
    Present,
    /// It is missing, and the server would create it.
    Creatable,
    /// The account may neither read nor create it. The error applies if it turns out to be missing.
    Unknown(SyncError),
    /// It exists, and its labels or annotations are not those of `namespaceMetadata`.
    Outdated(Relabelling),
}

pub struct Relabelling {
    patch: Value,
    pub diff: String,
}

/// Like `presence`, for a namespace that has metadata to keep, or `earlier` metadata to lose.
pub async fn compare(op: &OperationContext<'_>, earlier: &CommonMetadata) -> Result<Presence, SyncError> {
    let policy = &op.ctx.policy;
    let name = &policy.default_namespace;
    let live = op.cluster.get::<Partial>(&ApiResource::namespaces(), "", name).await;
    let Some(Partial { metadata: live }) = live.map_err(|refusal| unlabelled(op, &refusal))? else {
        return presence(op).await;
    };
    let Some(patch) = namespace::patch(&live, &policy.namespace_metadata, earlier) else {
        return Ok(Presence::Present);
    };
    let shown =
        |meta: &Meta| json!({"metadata": {"name": name, "labels": meta.labels, "annotations": meta.annotations}});
    let after = send_patch(op, &patch, true).await?;
    let diff = diff::unified(&ObjectId::of_namespace(name), shown(&live), shown(&after), &op.redactor);
    Ok(Presence::Outdated(Relabelling { patch, diff }))
}

pub async fn relabel(op: &OperationContext<'_>, relabelling: &Relabelling) -> Result<(), SyncError> {
    send_patch(op, &relabelling.patch, false).await.map(drop)
}

async fn send_patch(op: &OperationContext<'_>, patch: &Value, is_dry_run: bool) -> Result<Meta, SyncError> {
    let name = &op.ctx.policy.default_namespace;
    let sent =
        op.cluster.submit::<Partial>(&ApiResource::namespaces(), "", name, Write::MergePatch(patch), is_dry_run).await;
    sent.map(|written| written.object.metadata).map_err(|refusal| unlabelled(op, &refusal))
}

fn unlabelled(op: &OperationContext<'_>, refusal: &ApiError) -> SyncError {
    let what = format!("namespaceMetadata cannot be put on Namespace/{}", op.ctx.policy.default_namespace);
    match refusal.is_transient() {
        true => refusal.problem(what),
        false => SyncError::new(Code::Rejected, format!("{what}: {refusal}; allow that, or change the setting")),
    }
}

pub async fn presence(op: &OperationContext<'_>) -> Result<Presence, SyncError> {
    let name = &op.ctx.policy.default_namespace;
    let is_known_missing = match op.cluster.get::<Partial>(&ApiResource::namespaces(), "", name).await {
        Ok(Some(_)) => return Ok(Presence::Present),
        Ok(None) => true,
        Err(refusal) if refusal.why == ApiErrorKind::Forbidden => false,
        Err(refusal) => return Err(refusal.problem(format!("cannot read Namespace/{name}"))),
    };
    match submit(op, true).await {
        Ok(true) => Ok(Presence::Creatable),
        Ok(false) => Ok(Presence::Present),
        Err(refusal) if refusal.why == ApiErrorKind::NoDryRun => Ok(Presence::Creatable),
        Err(refusal) if is_known_missing => Err(refused(op, &refusal)),
        Err(refusal) => Ok(Presence::Unknown(refused(op, &refusal))),
    }
}

/// For a namespace whose presence is unknown: fails with `problem` if a dry run has shown it to be missing.
pub fn explain_refusals(op: &OperationContext<'_>, items: &mut [Item], problem: SyncError) -> Result<(), SyncError> {
    let name = &op.ctx.policy.default_namespace;
    let inside = items.iter_mut().filter(|item| item.desired.id.namespace == *name);
    let refusals = inside.filter_map(|item| if let Step::Refused(it) = &mut item.step { Some(it) } else { None });
    let mut refusals: Vec<_> = refusals.collect();
    if refusals.iter().any(|refusal| refusal.why == ApiErrorKind::MissingNamespace) {
        return Err(problem);
    }
    // The server checks rights first, so this refusal hides whether the namespace exists.
    if let Some(refusal) = refusals.iter_mut().find(|refusal| refusal.why == ApiErrorKind::Forbidden) {
        refusal.message +=
            &format!("; createNamespace could neither check nor create Namespace/{name}, which may be missing");
    }
    Ok(())
}

pub async fn create(op: &OperationContext<'_>) -> Result<(), SyncError> {
    submit(op, false).await.map(drop).map_err(|refusal| refused(op, &refusal))
}

/// Returns false if the namespace exists already.
async fn submit(op: &OperationContext<'_>, is_dry_run: bool) -> Result<bool, ApiError> {
    let name = &op.ctx.policy.default_namespace;
    let mut body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    namespace::add_metadata(&mut body, &ObjectId::of_namespace(name), &op.ctx.policy);
    match op.cluster.submit::<Partial>(&ApiResource::namespaces(), "", name, Write::Create(&body), is_dry_run).await {
        Ok(_) => Ok(true),
        Err(refusal) if refusal.why == ApiErrorKind::AlreadyExists => Ok(false),
        Err(refusal) => Err(refusal),
    }
}

fn refused(op: &OperationContext<'_>, refusal: &ApiError) -> SyncError {
    let what = format!("createNamespace cannot create Namespace/{}", op.ctx.policy.default_namespace);
    match refusal.is_transient() {
        true => refusal.problem(what),
        false => SyncError::new(Code::Rejected, format!("{what}: {refusal}; allow that, or create it yourself")),
    }
}

//! Takes out of what is shown of one Sync whatever its viewer may not learn: other Syncs, and live objects.

use super::backend::Backend;
use super::login::Viewer;
use crate::model::ledger::Wait;
use crate::model::report::{Status, Summary};
use crate::model::{Action, Owner, SyncError, SyncReport, mention};
use crate::plan::diff;
use std::collections::HashSet;

const HIDDEN: &str = "a Sync that you may not see";

/// The places in a value that may name another Sync.
#[derive(Default)]
pub struct Mentions<'a> {
    /// That of the Sync which they are about.
    namespace: String,
    texts: Vec<&'a mut String>,
    parent: Option<&'a mut Option<String>>,
}

impl<'a> Mentions<'a> {
    pub fn of_report(report: &'a mut SyncReport) -> Self {
        let mut texts = vec![&mut report.message];
        texts.extend(report.errors.iter_mut().map(|error| &mut error.message).chain(&mut report.warnings));
        texts.extend(report.waiting.iter_mut().map(|waiting| &mut waiting.message));
        let remarks = report.objects.iter_mut().flat_map(|it| [&mut it.message, &mut it.health_reason]);
        texts.extend(remarks.filter(|text| !text.is_empty()));
        Self { namespace: report.namespace.clone(), texts, parent: Some(&mut report.parent) }
    }

    pub fn of_summary(summary: &'a mut Summary) -> Self {
        let texts = summary.synopsis.remarks.iter_mut().chain(&mut summary.waiting).collect();
        Self { namespace: summary.owner.namespace.clone(), texts, parent: Some(&mut summary.parent) }
    }

    pub fn of_text(text: &'a mut String, about: &Owner) -> Self {
        Self { namespace: about.namespace.clone(), texts: vec![text], parent: None }
    }
}

/// Ends the text where it names a hidden Sync, since the rest is about that one.
fn cut(text: &mut String, at: usize) {
    let kept = text[..at].trim_end_matches("the ").len();
    text.replace_range(kept.., HIDDEN);
}

pub async fn hide_syncs(all: Vec<Mentions<'_>>, viewer: &Viewer<'_>, backend: &Backend) -> Result<(), SyncError> {
    if !viewer.is_reviewed() {
        return Ok(());
    }
    let named = |text: &str, namespace: &str| mention::all_in(text, namespace, &|owner| backend.has(owner));
    let mut owners = HashSet::new();
    for Mentions { namespace, texts, parent } in &all {
        owners.extend(texts.iter().flat_map(|text| named(text, namespace)).map(|it| it.owner));
        owners.extend(parent.iter().filter_map(|parent| Owner::of_written(parent.as_deref()?)));
    }
    let visible = viewer.visible(owners.into_iter().collect()).await?;
    for Mentions { namespace, texts, parent } in all {
        for text in texts {
            if let Some(hidden) = named(text, &namespace).into_iter().find(|it| !visible.contains(&it.owner)) {
                cut(text, hidden.start);
            }
        }
        let is_hidden = |name: &mut String| Owner::of_written(name).is_none_or(|owner| !visible.contains(&owner));
        parent.into_iter().for_each(|parent| _ = parent.take_if(is_hidden));
    }
    Ok(())
}

pub async fn status(
    Status { report, root, synopsis, .. }: &mut Status,
    viewer: &Viewer<'_>,
    backend: &Backend,
) -> Result<(), SyncError> {
    let settings = &mut root.settings;
    let awaited = if let Some(Wait::Dependency(other)) = &root.waiting { Some(other.clone()) } else { None };
    let ancestors = settings.lineage.iter().flat_map(|it| [it.root.clone(), it.parent.clone()]);
    let related = settings.depends_on.iter().map(|it| it.owner.clone()).chain(ancestors).chain(awaited.clone());
    let visible = viewer.visible(related.collect()).await?;
    settings.depends_on.retain(|it| visible.contains(&it.owner));
    settings.lineage.take_if(|it| !visible.contains(&it.root) || !visible.contains(&it.parent));
    root.waiting.take_if(|_| awaited.is_some_and(|other| !visible.contains(&other)));

    let mut mentions = Mentions::of_report(report);
    let errors = root.attempt.iter_mut().flat_map(|attempt| &mut attempt.errors);
    mentions.texts.extend(errors.map(|error| &mut error.message).chain(&mut synopsis.remarks));
    mentions.texts.extend(root.notice.iter_mut().map(|it| &mut it.message));
    mentions.texts.extend(root.fallback.iter_mut().map(|it| &mut it.reason));
    mentions.texts.extend(root.gate.waiting.iter_mut().map(|it| &mut it.message));
    mentions.texts.extend(root.drift.reasons_mut());
    hide_syncs(vec![mentions], viewer, backend).await?;
    hide_in_last_pass(report, &root.owner, viewer, backend).await;
    Ok(())
}

/// With no login, the differences that a pass has found, as under `mode: observe`, are shown whole.
pub async fn hide_in_last_pass(report: &mut SyncReport, owner: &Owner, viewer: &Viewer<'_>, backend: &Backend) {
    if viewer.is_reviewed() {
        hide_live_sides(report, owner, viewer, backend).await;
    }
}

/// A diff quotes the live object. Without the right to that, only what the source would add is left.
pub async fn hide_live_sides(report: &mut SyncReport, owner: &Owner, viewer: &Viewer<'_>, backend: &Backend) {
    let quoting = report.objects.iter_mut().filter(|it| !it.diff.is_empty() && it.action != Action::Create);
    let quoting: Vec<_> = quoting.filter(|_| !viewer.is_owner()).collect();
    if quoting.is_empty() {
        return;
    }
    let access = async {
        let [_, cluster] = backend.clusters(owner).await.ok()?;
        Some((cluster.discovery().await.ok()?, viewer.reader(cluster).await.ok()?))
    };
    let access = access.await;
    for object in quoting {
        let id = object.id();
        let is_allowed = match access
            .as_ref()
            .and_then(|(discovery, it)| Some((discovery.nearest(&id.group_kind(), "")?, it)))
        {
            Some((resource, reader)) => reader.require("get", (resource, ""), &id.namespace, &id.name).await.is_ok(),
            None => false,
        };
        if !is_allowed {
            object.diff = diff::without_live_side(&object.diff);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_ends_where_it_names_a_hidden_sync() {
        let hidden = |text: &str| {
            let is_sync = |it: &Owner| ["pay", "helmrelease.a.pay"].contains(&&*it.name);
            let mut text = text.to_owned();
            mention::all_in(&text, "ops", &is_sync).first().into_iter().for_each(|it| cut(&mut text, it.start));
            text.replace(HIDDEN, "*")
        };
        assert_eq!(hidden("waiting for the Sync far/db: Deployment/far/db is degraded"), "waiting for *");
        assert_eq!(hidden("é belongs to the tree of Sync far/db."), "é belongs to the tree of *");
        assert_eq!(hidden("SyncSet/ops/pay no longer generates it"), "*");
        assert_eq!(hidden("Sync ops/pay releases them with `espalier approve pay`"), "*");
        assert_eq!(hidden("its child helmrelease.a.pay has failed"), "its child *");
        assert_eq!(hidden("a cycle, ops/shop -> ops/pay -> ops/shop"), "a cycle, ops/shop -> *");
        for plain in ["ConfigMap/ops/pay (ops/pay.yaml:3): container pay is down", ""] {
            assert_eq!(hidden(plain), plain);
        }
    }
}

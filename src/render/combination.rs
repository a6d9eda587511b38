//! Several renders as one, and the rule that the last of several namesakes wins.

use super::errors::at_most;
use crate::model::{ChartPart, Digest, Manifest, Rendered, SyncError, limits};
use crate::plan::chart::id_as_written;
use std::collections::HashMap;

/// The objects of each source of a Sync, in order. `namespace` is that of the objects which name none.
pub fn combine(each: Vec<Rendered>, namespace: &str) -> Result<Rendered, SyncError> {
    let mut all = Rendered::default();
    if each.iter().any(|one| one.basis.is_some()) {
        all.basis = Some(Digest::of(each.iter().map(|one| one.basis.unwrap_or_else(|| one.identity()))));
    }
    let mut sources = Vec::new();
    for (source, mut one) in each.into_iter().enumerate() {
        renumber(&mut one.manifests, all.charts.len());
        all.manifests.extend(one.manifests);
        sources.resize(all.manifests.len(), source);
        all.charts.extend(one.charts);
        all.skipped.extend(one.skipped);
        all.warnings.extend(one.warnings);
        all.unread.extend(one.unread);
        all.encrypted.extend(one.encrypted);
        all.lacks_a_chart |= one.lacks_a_chart;
        all.redactor.merge(&one.redactor);
    }
    if all.manifests.len() > limits::OBJECTS {
        return Err(limits::exceeded("with its other sources, the Sync", format!("{} objects", limits::OBJECTS)));
    }
    keep_the_last(&mut all, namespace, |earlier, later| sources[earlier] != sources[later]);
    Ok(all)
}

/// Makes manifests refer to their charts in a list that has `before` other charts first.
pub fn renumber(manifests: &mut [Manifest], before: usize) {
    for manifest in manifests {
        if let Some(ChartPart::Templates(index)) = &mut manifest.chart {
            *index += before as u32;
        }
    }
}

/// Drops each object that is declared again later, if `may_replace` allows it for the indexes of the two.
pub fn keep_the_last(rendered: &mut Rendered, namespace: &str, may_replace: impl Fn(usize, usize) -> bool) {
    let manifests = &rendered.manifests;
    let mut last = HashMap::new();
    let mut is_kept = vec![true; manifests.len()];
    let mut warnings = Vec::new();
    for (index, manifest) in manifests.iter().enumerate().rev() {
        let written = id_as_written(&manifest.value());
        let mut id = written.clone();
        if id.namespace.is_empty() {
            id.namespace = namespace.into();
        }
        let winner = *last.entry(id).or_insert(index);
        // The plan itself gives an object of crds/ the later body, and must still know never to delete it.
        let stays_a_crd = manifest.chart == Some(ChartPart::Crds) && manifests[winner].chart != manifest.chart;
        if winner != index && !written.name.is_empty() && !stays_a_crd && may_replace(index, winner) {
            is_kept[index] = false;
            let place = &manifest.position;
            let later = &manifests[winner].position;
            warnings.push(rendered.redactor.mask(&format!("{place}: {written} gives way to the one at {later}")));
        }
    }
    let mut is_kept = is_kept.into_iter();
    rendered.manifests.retain(|_| is_kept.next().unwrap_or(true));
    rendered.warnings.extend(at_most(warnings.into_iter().rev(), "objects give way"));
}

//! Which of a chart's rendered manifests are applied, and when. It works on the stored output, and so generates nothing.

use crate::api::helm::{ChartSection, Crds, Helm, HelmAction};
use crate::model::chart::{ChartRelease, Operation};
use crate::model::{ChartPart, Manifest};
use crate::plan::hook::HELM_HOOK;

const WEIGHT: &str = "helm.sh/hook-weight";
/// Added to a test's weight, so that it follows the post hooks.
const LAST: i32 = 1_000_000;

/// What becomes of the chart's `crds/` in this release.
pub fn crds(helm: &Helm, release: &ChartRelease) -> Crds {
    let installs = matches!(release.operation, Operation::Install | Operation::Retry);
    helm.crds_on_install.filter(|_| installs).unwrap_or(helm.crds)
}

/// `manifests` without what the Sync skips. Tests become post hooks, or are left out if there is no cluster to test.
pub fn select(manifests: Vec<Manifest>, helm: &Helm, crds: Crds, has_cluster: bool) -> Vec<Manifest> {
    let selected = manifests.into_iter().filter_map(|manifest| match manifest.chart {
        Some(ChartPart::Crds) => (crds != Crds::Skip).then_some(manifest),
        _ if helm.skip_hooks.is_empty() && !helm.run_tests => Some(manifest),
        _ => rescheduled(manifest, helm, has_cluster),
    });
    selected.collect()
}

fn rescheduled(manifest: Manifest, helm: &Helm, has_cluster: bool) -> Option<Manifest> {
    let mut object = manifest.value();
    let Some(written) = object["metadata"]["annotations"][HELM_HOOK].as_str().map(str::to_ascii_lowercase) else {
        return Some(manifest);
    };
    let written: Vec<_> = written.split(',').map(str::trim).collect();
    let is_test = |event: &&str| matches!(*event, "test" | "test-success");
    let is_skipped = |event: &&str| {
        helm.skip_hooks.iter().any(|action| {
            event.ends_with(match action {
                HelmAction::Install => "-install",
                HelmAction::Upgrade => "-upgrade",
                HelmAction::Rollback => "-rollback",
                HelmAction::Delete => "-delete",
            })
        })
    };
    let mut events: Vec<_> = written.iter().copied().filter(|event| !is_test(event) && !is_skipped(event)).collect();
    if events == written {
        return Some(manifest);
    }
    let annotations = &mut object["metadata"]["annotations"];
    if helm.run_tests && has_cluster && written.iter().any(is_test) {
        if events.is_empty() {
            let weight = annotations[WEIGHT].as_str().and_then(|weight| weight.trim().parse::<i32>().ok());
            annotations[WEIGHT] = weight.unwrap_or(0).saturating_add(LAST).to_string().into();
        }
        events.extend(["post-install", "post-upgrade"]);
    }
    annotations[HELM_HOOK] = events.join(",").into();
    (!events.is_empty()).then(|| manifest.with_body(&object))
}

/// Whether `spec.kustomize` leaves this manifest alone.
pub fn is_kept_from_overlay(helm: Option<&Helm>, manifest: &Manifest) -> bool {
    helm.iter().flat_map(|helm| &helm.keep_from_overlay).any(|section| match section {
        ChartSection::Crds => manifest.chart == Some(ChartPart::Crds),
        ChartSection::Hooks => {
            manifest.chart.is_some() && manifest.value()["metadata"]["annotations"][HELM_HOOK].is_string()
        }
    })
}

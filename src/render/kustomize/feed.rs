//! Passes the output of charts through kustomize, and finds each manifest again in what comes out.

use super::origins;
use super::run::{Workspace, stream};
use crate::model::{ChartPart, Manifest, ObjectId, SyncError};
use crate::plan::chart::id_as_written;
use crate::plan::chart::selection::is_kept_from_overlay;
use crate::render::{Part, common_metadata, paths};
use serde_json::Value;
use std::collections::{HashMap, HashSet};

/// Holds an index into the fed manifests. kustomize restores annotations of this prefix after a JSON patch.
const TRACE: &str = "internal.config.kubernetes.io/espalier-manifest";
/// What kustomize puts on the objects of `helmCharts`. From version 5.8, `namespace` leaves those alone.
const INFLATED: &str = "internal.config.kubernetes.io/helm-generated";

/// How a chart's output enters the build.
pub struct Slot {
    /// The resource's path in the copy.
    pub place: String,
    /// The release's namespace.
    pub namespace: String,
    /// Whether it is an entry of `helmCharts`.
    pub is_inflated: bool,
}

/// One manifest of one chart, by their indexes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trace {
    pub chart: usize,
    pub manifest: usize,
}

pub struct Built {
    /// Its manifests are empty.
    pub notes: Part,
    pub objects: Vec<(Option<Trace>, Manifest)>,
}

struct Fed<'a> {
    trace: Trace,
    manifest: &'a Manifest,
    /// With a name, even if the manifest has only a `generateName`.
    id: ObjectId,
    is_nameless: bool,
    /// How many earlier manifests have the same identity.
    round: usize,
    has_later_namesake: bool,
}

/// Builds with the manifests of each slot. Hooks may share a name, which kustomize refuses, so namesakes take turns in
/// further runs. Each then meets the same patches and references.
pub fn build(
    workspace: &Workspace,
    slots: &[Slot],
    outputs: &[&[Manifest]],
    secrets: &[String],
) -> Result<Built, SyncError> {
    let helm = workspace.ctx.options.helm.as_ref();
    let is_kept = |it: &Fed| !slots[it.trace.chart].is_inflated && is_kept_from_overlay(helm, it.manifest);
    let (kept, fed): (Vec<_>, Vec<_>) = survey(slots, outputs).into_iter().partition(is_kept);
    let options = workspace.ctx.options;
    // Argo CD only writes the namespace into the kustomization.
    let moves_all =
        !options.layout.is_argo() && options.kustomize.iter().flat_map(|it| &it.namespace).any(|it| !it.is_empty());
    let objects = kept.iter().map(|it| (Some(it.trace), it.restore(it.manifest))).collect();
    let mut built = Built { notes: Part::default(), objects };
    for round in 0..=fed.iter().map(|it| it.round).max().unwrap_or_default() {
        let takes_part = |(_, it): &(usize, &Fed)| it.round == round || it.round < round && !it.has_later_namesake;
        let present: Vec<_> = fed.iter().enumerate().filter(takes_part).collect();
        let files = slots.iter().enumerate().map(|(chart, slot)| {
            let own = present.iter().filter(|(_, it)| it.trace.chart == chart);
            (slot.place.as_str(), stream(own.map(|(index, it)| it.marked(*index, slot.is_inflated && !moves_all))))
        });
        let mut part = workspace.run(&files.collect::<Vec<_>>(), secrets)?;
        let manifests = std::mem::take(&mut part.manifests);
        let sources = sources(&manifests, &present);
        for (mut manifest, source) in manifests.into_iter().zip(sources) {
            workspace.place(&mut manifest);
            match source {
                Some(source) if source.round == round => {
                    built.objects.push((Some(source.trace), source.restore(&manifest)))
                }
                None if round == 0 => built.objects.push((None, manifest)),
                _ => {}
            }
        }
        if round == 0 {
            built.notes = part;
        }
    }
    Ok(built)
}

fn survey<'a>(slots: &[Slot], outputs: &[&'a [Manifest]]) -> Vec<Fed<'a>> {
    let mut fed: Vec<Fed> = Vec::new();
    let mut latest = HashMap::new();
    for (chart, (slot, manifests)) in slots.iter().zip(outputs).enumerate() {
        for (index, manifest) in manifests.iter().enumerate() {
            let object = manifest.value();
            let mut id = id_as_written(&object);
            let stem = object["metadata"]["generateName"].as_str().filter(|_| id.name.is_empty());
            id.name.extend(stem);
            if id.namespace == "default" || id.namespace == slot.namespace {
                id.namespace.clear();
            }
            // Charts in different kustomizations may be renamed apart before they meet.
            let key = (paths::split(&slot.place).0, &slot.namespace, id.clone());
            let earlier = latest.insert(key, fed.len()).and_then(|at| fed.get_mut(at));
            let round = earlier.map_or(0, |earlier| {
                earlier.has_later_namesake = true;
                earlier.round + 1
            });
            let trace = Trace { chart, manifest: index };
            fed.push(Fed { trace, manifest, id, is_nameless: stem.is_some(), round, has_later_namesake: false });
        }
    }
    fed
}

/// For each built object, the manifest that it was made from, if that is a chart's.
fn sources<'a, 'b>(built: &[Manifest], present: &[(usize, &'a Fed<'b>)]) -> Vec<Option<&'a Fed<'b>>> {
    let by_index: HashMap<_, _> = present.iter().copied().collect();
    let head = |manifest: &Manifest| {
        let object = manifest.value();
        let index = object["metadata"]["annotations"][TRACE].as_str().and_then(|index| index.parse::<usize>().ok());
        (index, origins::of(&object).is_none().then(|| id_as_written(&object)))
    };
    let heads: Vec<_> = built.iter().map(head).collect();
    let traced: HashSet<_> = heads.iter().filter_map(|(index, _)| *index).collect();
    let source = |head: (Option<usize>, Option<ObjectId>)| match head {
        (Some(index), _) => by_index.get(&index).copied(),
        // A merge patch has replaced all its annotations. Prefixes and suffixes leave the chart's name within its own.
        (None, Some(id)) => (present.iter().filter(|(index, _)| !traced.contains(index)).map(|(_, it)| *it))
            .filter(|it| it.id.kind == id.kind && id.name.contains(&it.id.name))
            .max_by_key(|it| it.id.name.len()),
        (None, None) => None,
    };
    heads.into_iter().map(source).collect()
}

impl Fed<'_> {
    fn marked(&self, index: usize, keeps_namespace: bool) -> Value {
        let mut object = self.manifest.value();
        common_metadata::set(&mut object, "annotations", TRACE, &index.to_string());
        if keeps_namespace {
            common_metadata::set(&mut object, "annotations", INFLATED, "true");
        }
        if self.is_nameless {
            object["metadata"]["name"] = self.id.name.clone().into();
        }
        object
    }

    /// `built` without what `marked` added, and with the template that it came from.
    fn restore(&self, built: &Manifest) -> Manifest {
        let mut object = built.value();
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
                annotations.retain(|key, _| key != TRACE && key != INFLATED);
                if annotations.is_empty() {
                    metadata.remove("annotations");
                }
            }
            if self.is_nameless
                && let Some(stem) = metadata.remove("name")
            {
                metadata.insert("generateName".into(), stem);
            }
        }
        let mut manifest = self.manifest.with_body(&object);
        if let Some(ChartPart::Templates(chart)) = &mut manifest.chart {
            *chart = self.trace.chart as u32;
        }
        manifest
    }
}

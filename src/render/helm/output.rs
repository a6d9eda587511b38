//! Reads the files that `helm template` writes.

use super::metadata::{dependencies, text};
use super::within_subcharts;
use super::workspace::{ROOT, depth};
use crate::model::yaml;
use crate::model::{ChartPart, Manifest, SyncError};
use crate::plan::hook::HELM_HOOK;
use crate::plan::order;
use crate::render::copy::Copy;
use crate::render::layout::CHART_FILE;
use crate::render::{Part, failure, lines_of, objects, paths};
use serde_json::Value;
use std::collections::HashMap;

/// `files` are keyed by Helm's template names. Each manifest's position is its template's path in the copy.
pub fn read(files: &[(String, Vec<u8>)], copy: &Copy) -> Result<Part, SyncError> {
    let names = Names::of(copy);
    let mut all = Part::default();
    for (name, content) in files {
        let place = names.place(name).unwrap_or_else(|| paths::join(ROOT, CHART_FILE));
        let whole = lines_of(origin(copy, &place))(0);
        let locate = |_| whole.clone();
        let part = objects::read_as_helm(content, &locate).map_err(|stop| stop.into_problem(locate))?;
        let is_crds = name.split_once('/').is_some_and(|(_, inner)| within_subcharts(inner).starts_with("crds/"));
        let position = lines_of(&place)(0);
        for mut manifest in part.manifests {
            manifest.chart = Some(if is_crds { ChartPart::Crds } else { ChartPart::Templates(0) });
            manifest.position = position.clone();
            all.manifests.push(manifest);
        }
        all.warnings.extend(part.warnings);
    }
    // Of two copies of a CRD the first counts, and as under Helm 3 that is the chart's own before a subchart's.
    all.manifests.sort_by_key(|it| if it.chart == Some(ChartPart::Crds) { depth(&it.position.file) } else { 0 });
    Ok(all)
}

/// The manifests in the order in which Helm prints them, each with its template's file in the source.
pub fn located(manifests: &[Manifest], copy: &Copy) -> Vec<Manifest> {
    let mut manifests = manifests.to_vec();
    manifests.iter_mut().for_each(|it| it.position.file = origin(copy, &it.position.file).into());
    manifests.sort_by_cached_key(|manifest| {
        let object = Some(manifest).filter(|it| it.chart != Some(ChartPart::Crds))?.value();
        let is_hook = object["metadata"]["annotations"].get(HELM_HOOK).is_some();
        Some((is_hook, order::helm_rank(object["kind"].as_str().unwrap_or_default())))
    });
    manifests
}

pub fn origin<'a>(copy: &'a Copy, place: &str) -> &'a str {
    copy.files.get(place).map_or(CHART_FILE, |file| &file.origin)
}

/// Maps Helm's names to paths in the copy. Helm calls a subchart by its name or alias, not by its folder.
pub struct Names<'a> {
    copy: &'a Copy,
    /// Each chart's `Chart.yaml`, by its folder in the copy.
    charts: HashMap<&'a str, Value>,
}

impl<'a> Names<'a> {
    pub fn of(copy: &'a Copy) -> Self {
        let charts = copy.files.iter().filter_map(|(place, file)| {
            let folder = place.strip_suffix(CHART_FILE)?.strip_suffix('/')?;
            // A `Chart.yaml` elsewhere is an ordinary file, not a chart.
            let is_chart = folder == ROOT || paths::split(paths::split(folder).0).1 == "charts";
            is_chart.then_some(())?;
            Some((folder, yaml::values(file.content()).ok()?.into_iter().next()?.1))
        });
        Self { copy, charts: charts.collect() }
    }

    /// The top chart's name and version. Fails if any chart's name is a path, since Helm makes a folder of each name.
    pub fn chart(&self) -> Result<(String, String), SyncError> {
        let leads_away = |name: String| name.contains('/') || name == "..";
        match self.charts.iter().find(|(_, about)| leads_away(text(&about["name"]))) {
            Some((folder, _)) => {
                let file = origin(self.copy, &paths::join(folder, CHART_FILE));
                Err(failure(format!("{file}: a chart's name may not be a path; rename it")))
            }
            None => Ok(self.charts.get(ROOT).map(|it| (text(&it["name"]), text(&it["version"]))).unwrap_or_default()),
        }
    }

    /// The path in the copy of the file that Helm calls `source`, such as `shop/charts/redis/templates/service.yaml`.
    pub fn place(&self, source: &str) -> Option<String> {
        let mut folder = ROOT;
        let mut rest = source.split_once('/')?.1;
        while let Some((called, inner)) = rest.strip_prefix("charts/").and_then(|rest| rest.split_once('/')) {
            let aliased = dependencies(self.charts.get(folder)?).find(|dependency| dependency["alias"] == called);
            let name = aliased.map_or(called.to_owned(), |dependency| text(&dependency["name"]));
            let parent = format!("{folder}/charts");
            let candidates =
                self.charts.iter().filter(|(place, about)| paths::split(place).0 == parent && about["name"] == name);
            folder = candidates.map(|(place, _)| *place).min()?;
            rest = inner;
        }
        Some(paths::join(folder, rest)).filter(|place| self.copy.files.contains_key(place))
    }
}

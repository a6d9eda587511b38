//! Puts the Sync's values, and the files that its `helm` settings name, into a chart's copy.

use super::chart::{Chart, OwnFile};
use super::workspace::{DEFAULTS, ROOT, parameter_place, values_place};
use crate::api::helm::{Helm, in_chart};
use crate::model::SyncError;
use crate::model::yaml::to_yaml;
use crate::render::copy::Copy;
use crate::render::{RenderContext, failure, paths, secrets};

const ADVICE: &str = "add it, or set helm.ignoreMissingValuesFiles";

/// The real paths of the files of the source that the Sync's values come from.
pub fn values_files(ctx: &RenderContext) -> Result<Vec<String>, SyncError> {
    let named = ctx.options.helm.iter().flat_map(named).filter(|(name, _)| in_chart(name).is_none());
    named.filter_map(|(name, is_optional)| find(ctx, name, is_optional).transpose()).collect()
}

/// Each file of the settings, and whether it may be missing.
fn named(helm: &Helm) -> impl Iterator<Item = (&String, bool)> {
    helm.files().enumerate().map(|(at, name)| (name, helm.ignore_missing_values_files && at < helm.values_files.len()))
}

fn find(ctx: &RenderContext, name: &str, is_optional: bool) -> Result<Option<String>, SyncError> {
    let refuse = |why: &str| failure(format!("the values file {} {why}", secrets::without_password(name)));
    let path = match name.split_once('/').filter(|_| name.starts_with('$')) {
        // Another source's files are in a folder of this name at the root.
        Some((source, path)) => paths::follow("", path).map(|path| paths::join(source, &path)),
        None => paths::follow(ctx.folder, name),
    };
    let path = path.filter(|_| !name.contains("://")).ok_or_else(|| refuse("is outside the repository"))?;
    match paths::resolve(ctx.tree, &path)? {
        Some(real) if real.is_folder => Err(refuse(&format!("is a folder, at {}", paths::shown(&path)))),
        None if !is_optional => Err(refuse(&format!("is not in the source, at {path}; {ADVICE}"))),
        found => Ok(found.map(|real| real.path)),
    }
}

/// Adds the Sync's values to a chart that the Sync itself names.
pub fn add_values(ctx: &RenderContext, chart: &mut Chart) -> Result<(), SyncError> {
    let options = ctx.options;
    let mut taken = 0;
    if let Some(helm) = &options.helm {
        for name in &helm.values_files {
            let place = match helm.values_files_replace_defaults {
                true => format!("{DEFAULTS}/{taken:06}.yaml"),
                false => values_place(taken),
            };
            taken += usize::from(add_file(ctx, chart, place, name, helm.ignore_missing_values_files)?);
        }
        for (index, name) in helm.parameters.iter().enumerate().filter_map(|(at, it)| Some((at, it.file.as_ref()?))) {
            add_file(ctx, chart, parameter_place(index), name, false)?;
        }
    }
    let mut places = (taken..).map(values_place);
    for (values, place) in options.helm_values_from.iter().zip(&mut places) {
        let referred = &mut chart.referred;
        referred.all.push(place.clone());
        referred.secret.extend(values.secret.then(|| place.clone()));
        referred.targeted.extend(values.from.target_path.is_some().then(|| (place.clone(), values.from.clone())));
        chart.copy.put(place, values.origin.clone(), values.text.clone())?;
    }
    for (helm, place) in options.helm.iter().filter(|helm| !helm.values.is_empty()).zip(places) {
        chart.copy.put(place, "helm.values".into(), to_yaml(&helm.values.clone().into()).into())?;
    }
    Ok(())
}

/// Returns false if the source lacks the file.
fn add_file(
    ctx: &RenderContext,
    chart: &mut Chart,
    place: String,
    name: &str,
    is_optional: bool,
) -> Result<bool, SyncError> {
    let Some(path) = in_chart(name) else {
        return Ok(find(ctx, name, is_optional)?.map(|file| chart.copy.refer(place, file)).is_some());
    };
    let path =
        paths::follow("", path).ok_or_else(|| failure(format!("the values file {name} is outside the chart")))?;
    chart.own_files.push(OwnFile { place, path, is_optional });
    Ok(true)
}

/// Copies `files` out of the chart, once it is unpacked.
pub fn add_own(copy: &mut Copy, files: &[OwnFile]) -> Result<(), SyncError> {
    for OwnFile { place, path, is_optional } in files {
        match copy.files.get(&paths::join(ROOT, path)) {
            Some(file) => copy.put(place.clone(), format!("$chart/{path}"), file.content().into())?,
            None if *is_optional => {}
            None => return Err(failure(format!("the values file $chart/{path} is not in the chart; {ADVICE}"))),
        }
    }
    Ok(())
}

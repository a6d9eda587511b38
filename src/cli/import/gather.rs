//! Finds the objects of Flux and Argo CD, in files or in a cluster.

use crate::cli::errors::{failed, usage};
use crate::cli::{Context, input};
use crate::cluster::Query;
use crate::compat::{Found, Note, is_of_interest, objects, settle_namespaces};
use crate::model::live::Live;
use crate::model::{GroupKind, SyncError};
use std::path::{Path, PathBuf};

/// The objects, and notes on what could not be read.
type Gathered = (Vec<Found>, Vec<Note>);

/// `namespace` is the default for objects that name none.
pub fn from_paths(paths: &[PathBuf], namespace: Option<&str>) -> Result<Gathered, SyncError> {
    let (mut found, mut unread) = Gathered::default();
    for path in paths {
        for file in files(path)? {
            let (name, bytes) = input::read(&file)?;
            match objects(&name, &bytes, namespace) {
                Ok(objects) => found.extend(objects),
                Err(problem) if file == *path => return Err(problem),
                // A repository holds templates and much else that is not YAML.
                Err(problem) => {
                    let text = String::from_utf8_lossy(&bytes);
                    let note = Note { object: name, message: format!("not read: {problem}"), ..Note::default() };
                    unread.extend((text.contains("fluxcd.") || text.contains("argoproj.io/")).then_some(note));
                }
            }
        }
    }
    settle_namespaces(&mut found);
    Ok((found, unread))
}

fn files(path: &Path) -> Result<Vec<PathBuf>, SyncError> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let walk = ignore::WalkBuilder::new(path).standard_filters(false).hidden(true).sort_by_file_name(Ord::cmp).build();
    let entries = walk.collect::<Result<Vec<_>, _>>().map_err(|error| usage(format!("cannot read {error}")))?;
    let is_manifest = |file: &PathBuf| {
        let ending = file.extension().unwrap_or_default();
        let is_known = ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known));
        (is_known || file.ends_with("Kustomization")) && file.is_file()
    };
    Ok(entries.into_iter().map(ignore::DirEntry::into_path).filter(is_manifest).collect())
}

pub async fn from_cluster(context: &Context) -> Result<Gathered, SyncError> {
    let (cluster, _) = context.connect().await?;
    let discovery = cluster.discovery().await?;
    let mut unavailable =
        discovery.unavailable_versions().map(|version| crate::model::id::split_api_version(version).0);
    if let Some(group) = unavailable.find(|group| is_of_interest(&GroupKind::new(group, "Application"))) {
        return Err(failed(format!("the cluster does not say what {group} serves; try again")));
    }
    let mut resources: Vec<_> =
        discovery.preferred().filter(|it| it.stored && is_of_interest(&it.group_kind())).collect();
    resources.sort();
    let namespace = context.given_namespace.as_deref().unwrap_or_default();
    let (mut found, mut unread) = Gathered::default();
    for resource in resources.into_iter().filter(|resource| resource.namespaced) {
        let kind = resource.group_kind();
        match cluster.list::<Live>(resource, &Query::within(namespace)).await {
            Ok(objects) => found.extend(objects.iter().map(|object| Found::new(object.value(), None, None))),
            Err(refusal)
                if matches!(kind.kind.as_str(), "Kustomization" | "HelmRelease" | "GitRepository" | "Application") =>
            {
                return Err(refusal.problem(format_args!("cannot list {kind}")));
            }
            Err(refusal) => {
                unread.push(Note {
                    object: kind.to_string(),
                    message: format!("not read: {refusal}"),
                    ..Note::default()
                });
            }
        }
    }
    Ok((found, unread))
}

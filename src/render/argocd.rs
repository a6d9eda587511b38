//! What Argo CD does before it renders a folder: its override files, its variables and its patterns for files.

use super::glob::{Glob, PatternError, alternatives, size_limit};
use super::paths::{self, Real};
use super::{Layout, Options, failure};
use crate::api::source::{OtherSource, SourceSpec};
use crate::compat::overrides::{self, Environment};
use crate::model::tree::{Node, Tree};
use crate::model::{SyncError, yaml};

/// How the name of a file starts that holds settings, and no manifest.
pub const OVERRIDE_FILE: &str = ".argocd-source";

/// `options` as the folder's `.argocd-source` files change them, and with the revision filled in.
pub fn options(tree: &dyn Tree, start: &Real, options: &Options) -> Result<Options, SyncError> {
    let mut own = OtherSource {
        source: options.source.spec.clone(),
        helm: options.helm.clone(),
        kustomize: options.kustomize.clone(),
        ..OtherSource::default()
    };
    let chart = options.helm.as_ref().and_then(|helm| helm.chart.as_ref());
    if chart.is_none() && start.is_folder {
        let environment = Environment::of_sync(&options.release_name, &options.namespace, &options.source.spec);
        let is_mounted = |name: &str| tree.node(&format!("${name}")) == Ok(Some(Node::Folder));
        for file in override_files(tree, &start.path, options)? {
            let documents = yaml::values(&paths::read(tree, &file)?).map_err(|fault| fault.in_file(&file))?;
            if let Some((_, settings)) = documents.into_iter().next() {
                overrides::apply(&mut own, settings, &environment, &is_mounted)
                    .map_err(|why| failure(format!("{file}: {why}")))?;
            }
        }
    }
    let version = chart.and_then(|chart| chart.version.split('@').next());
    overrides::fill_in_revision(&mut own, version.unwrap_or(&options.source.revision));
    let mut options =
        Options { layout: Layout::of(&own.source), helm: own.helm, kustomize: own.kustomize, ..options.clone() };
    options.source.spec = own.source;
    Ok(options)
}

/// The file for every Application, and then the one for this.
fn override_files(tree: &dyn Tree, folder: &str, options: &Options) -> Result<Vec<String>, SyncError> {
    let find = |end: &str| {
        let found = paths::resolve(tree, &paths::join(folder, &format!("{OVERRIDE_FILE}{end}.yaml")));
        found.map(|found| found.filter(|real| !real.is_folder).map(|real| real.path))
    };
    let name = &options.release_name;
    // An Application outside Argo CD's own namespace is named `namespace_name`.
    let own = find(&format!("-{}_{name}", options.source.home_namespace))?.or(find(&format!("-{name}"))?);
    Ok(find("")?.into_iter().chain(own).collect())
}

/// `source.include` and `source.exclude`.
#[derive(Default)]
pub struct Filter {
    folder: String,
    include: Option<Vec<Glob>>,
    exclude: Vec<Glob>,
}

impl Filter {
    pub fn of(source: &SourceSpec, folder: &str) -> Result<Self, SyncError> {
        let read = |field: &str, pattern: &Option<String>| {
            let invalid = |error| match error {
                PatternError::Malformed => {
                    failure(format!("source.{field} is not a valid pattern; close each [ and {{"))
                }
                PatternError::TooLarge => crate::model::limits::exceeded(format!("source.{field}"), size_limit()),
            };
            let pattern = pattern.as_deref().filter(|pattern| !pattern.is_empty());
            pattern.map(|pattern| alternatives(pattern, Glob::new).map_err(invalid)).transpose()
        };
        let exclude = read("exclude", &source.exclude)?.unwrap_or_default();
        Ok(Self { folder: folder.into(), include: read("include", &source.include)?, exclude })
    }

    pub fn admits(&self, file: &str) -> bool {
        let inner = paths::within(&self.folder, file).unwrap_or(file);
        let fits = |globs: &Vec<Glob>| globs.iter().any(|glob| glob.matches(inner));
        self.include.as_ref().is_none_or(fits) && !fits(&self.exclude)
    }
}

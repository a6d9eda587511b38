//! Which files of a folder are rendered. Flux, Argo CD and espalier each have rules of their own.

use crate::api::sync::{Deployer, SourceSpec};
use crate::model::Manifest;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    read_as: Option<Deployer>,
    pub recurses: bool,
    pub reads_submodules: bool,
    has_patterns: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self::of(&SourceSpec::default())
    }
}

impl Layout {
    pub fn of(source: &SourceSpec) -> Self {
        Self {
            read_as: source.read_as,
            recurses: source.recurse.unwrap_or(source.read_as != Some(Deployer::ArgoCd)),
            reads_submodules: source.recurse_submodules.unwrap_or(source.read_as != Some(Deployer::Flux)),
            has_patterns: source.include.is_some() || source.exclude.is_some(),
        }
    }

    pub fn is_flux(self) -> bool {
        self.read_as == Some(Deployer::Flux)
    }

    pub fn is_argo(self) -> bool {
        self.read_as == Some(Deployer::ArgoCd)
    }

    /// Whether Argo CD takes the path for a plain folder, whatever it holds.
    pub fn builds_nothing(self) -> bool {
        self.is_argo() && (self.recurses || self.has_patterns)
    }

    pub fn hides(self, name: &str) -> bool {
        // A mounted volume keeps a second copy of its files under `..data`.
        name.starts_with(if self.read_as.is_some() { ".." } else { "." })
    }

    pub fn is_manifest(self, name: &str) -> bool {
        match self.read_as {
            None => is_manifest(name),
            Some(_) => name.ends_with(".yaml") || name.ends_with(".yml") || self.is_argo() && name.ends_with(".json"),
        }
    }

    /// The file names that make a folder a kustomization or chart. The first one present wins.
    pub fn builders(self, has_helm_settings: bool) -> Vec<&'static str> {
        let kustomizations = KUSTOMIZATION_FILES.as_slice();
        match self.read_as {
            Some(Deployer::Flux) if !has_helm_settings => kustomizations.into(),
            // To Argo CD, Helm settings mean that the folder is a chart.
            Some(Deployer::ArgoCd) if has_helm_settings => vec![CHART_FILE],
            _ if self.builds_nothing() => Vec::new(),
            _ => [kustomizations, &[CHART_FILE]].concat(),
        }
    }

    pub fn skips_file(self, content: &[u8]) -> bool {
        self.is_argo() && String::from_utf8_lossy(content).contains("+argocd:skip-file-rendering")
    }

    /// Whether to drop a `local-config` object. Flux does, because it runs kustomize even on a plain folder.
    pub fn skips_object(self, manifest: &Manifest) -> bool {
        const LOCAL: &str = "config.kubernetes.io/local-config";
        let is_local = || manifest.value()["metadata"]["annotations"].get(LOCAL).is_some_and(|mark| mark != "false");
        self.is_flux() && manifest.json().contains(LOCAL) && is_local()
    }
}

pub const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub const CHART_FILE: &str = "Chart.yaml";

pub fn is_manifest(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, end)| ["yaml", "yml", "json"].iter().any(|e| end.eq_ignore_ascii_case(e)))
}

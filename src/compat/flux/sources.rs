//! Finds the sources that a Kustomization or HelmRelease refers to.

use super::artifact::{artifact, trace};
use super::{alerts, git, registry};
use crate::api::sync::SyncSpec;
use crate::compat::converted::{Choices, Converted, without_login};
use crate::compat::settings::{Found, Settings};
use std::fmt;
use std::path::Path;

/// A `sourceRef` or `chartRef`, with its namespace filled in.
#[derive(Clone, Copy, PartialEq)]
pub struct Reference<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Reference<'a> {
    pub fn read(settings: &mut Settings<'a>, path: &str) -> Result<Self, String> {
        let own_namespace = &settings.found.id.namespace;
        let [kind, namespace, name, _] =
            ["kind", "namespace", "name", "apiVersion"].map(|field| settings.text(&format!("{path}.{field}")));
        let name = name.ok_or_else(|| format!("it has no spec.{path}, so it may be only a patch"))?;
        Ok(Self { kind: kind.unwrap_or_default(), namespace: namespace.unwrap_or(own_namespace), name })
    }

    fn names(self, found: &Found) -> bool {
        found.id.kind == self.kind && found.id.namespace == self.namespace && found.id.name == self.name
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.kind, self.namespace, self.name)
    }
}

/// The sources of one Sync.
pub struct Sources<'a, 'c> {
    all: &'a [Found],
    choices: &'c Choices,
    /// The document that becomes the Sync.
    user: &'a Found,
    /// The settings of the sources that went into the Sync, which hold the notes on them.
    read: Vec<Settings<'a>>,
}

impl<'a, 'c> Sources<'a, 'c> {
    pub fn new(user: &'a Found, all: &'a [Found], choices: &'c Choices) -> Self {
        Self { all, choices, user, read: Vec::new() }
    }

    pub(super) fn sync_namespace(&self) -> &'a str {
        &self.user.id.namespace
    }

    pub(super) fn settings(&self, found: &'a Found) -> Settings<'a> {
        Settings::new(found, self.choices.is_run)
    }

    pub(super) fn finish(self, own: Settings<'a>, mut spec: SyncSpec) -> Converted<'a> {
        let alerts = alerts::read(self.user, self.all, self.choices.is_run, &mut spec);
        let mut converted = Converted::new(own, self.read, spec);
        converted.uses.extend(alerts);
        converted
    }

    /// Lets `read` cross off the settings of the source that `reference` names.
    pub(super) fn with<T>(
        &mut self,
        reference: Reference,
        read: impl FnOnce(&mut Self, &mut Settings<'a>) -> Result<T, String>,
    ) -> Result<T, String> {
        let found = self.nearest(|found| reference.names(found));
        let advice =
            if self.choices.is_run { "declare it in the tree" } else { "pass its file, or read every namespace" };
        let mut settings = self.settings(found.ok_or_else(|| format!("{reference} was not found; {advice}"))?);
        let result = read(self, &mut settings)?;
        self.read.push(settings);
        Ok(result)
    }

    /// Makes the folder `path` of a repository or artifact the Sync's source. `flux` holds the reference to it.
    pub(super) fn folder(
        &mut self,
        flux: &mut Settings,
        reference: Reference<'a>,
        path: &str,
        spec: &mut SyncSpec,
    ) -> Result<(), String> {
        let (reference, path) = match reference.kind {
            "ExternalArtifact" => self.original(flux, reference, path)?,
            _ => (reference, path.into()),
        };
        let read = match reference.kind {
            "GitRepository" => git::repository,
            "OCIRepository" => registry::source,
            kind => return Err(format!("its sourceRef.kind is {kind:?}; use a GitRepository or an OCIRepository")),
        };
        spec.source.path = Some(path).filter(|path| !path.is_empty());
        if self.choices.is_run || self.all.iter().any(|found| reference.names(found)) {
            return self.with(reference, |sources, source| read(source, sources.sync_namespace(), spec));
        }
        self.stand_in(flux, reference, spec);
        Ok(())
    }

    /// The source and folder that a folder of a generated artifact is a copy of.
    fn original(
        &mut self,
        flux: &mut Settings,
        copy: Reference<'a>,
        path: &str,
    ) -> Result<(Reference<'a>, String), String> {
        let makes = |it: &Found| it.id.namespace == copy.namespace && artifact(it, copy.name).is_some();
        let generator = self
            .nearest(makes)
            .ok_or_else(|| format!("no ArtifactGenerator here makes {copy}; name the repository in sourceRef"))?;
        let mut settings = self.settings(generator);
        // Flux builds such a folder as a base, and these would then add to its own settings instead of replacing them.
        let may_descend = !["namePrefix", "nameSuffix", "components", "images"].iter().any(|it| flux.has(it));
        let (origin, folder) = trace(&mut settings, copy.name, path, may_descend).map_err(|(field, why)| {
            format!("{} spec.{field}: {why}; name the repository itself in sourceRef", generator.id)
        })?;
        flux.remark("sourceRef", &format!("reads the repository itself, not the copy made by {}", generator.id));
        self.read.push(settings);
        let text = |field: &str| origin[field].as_str();
        let kind = text("kind").unwrap_or_default();
        let name = text("name").unwrap_or_default();
        Ok((Reference { kind, namespace: text("namespace").unwrap_or(copy.namespace), name }, folder))
    }

    /// Takes `--repo` for a source that is not in the input.
    fn stand_in(&self, flux: &mut Settings, missing: Reference, spec: &mut SyncSpec) {
        let path = if flux.found.is_helm_release() { "chart.spec.sourceRef" } else { "sourceRef" };
        let is_of_its_kind = |repo: &&String| repo.starts_with("oci://") == (missing.kind == "OCIRepository");
        let Some(repo) = self.choices.repo.as_ref().filter(is_of_its_kind) else {
            spec.source.dir = Some(".".into());
            let advice = "so the source is a local folder; pass its file, or --repo";
            return flux.block(path, &format!("{missing} was not found, {advice}"));
        };
        if missing.name != "flux-system" && self.lacks_another(missing) {
            flux.block(path, &format!("--repo cannot stand for several sources; pass the file of {}", missing.name));
        }
        spec.source.repo = Some(without_login(repo, flux, path));
        spec.source.reference.clone_from(&self.choices.reference);
    }

    fn lacks_another(&self, missing: Reference) -> bool {
        self.all.iter().any(|user| {
            let spec = &user.body["spec"];
            let source = if user.is_helm_release() { &spec["chart"]["spec"]["sourceRef"] } else { &spec["sourceRef"] };
            let namespace = source["namespace"].as_str().unwrap_or(&user.id.namespace);
            let other = Reference { namespace, name: source["name"].as_str().unwrap_or_default(), ..missing };
            source["kind"] == missing.kind && other != missing && !self.all.iter().any(|found| other.names(found))
        })
    }

    /// Finds the match whose file is nearest to the user's, since the folders of several clusters repeat names.
    fn nearest(&self, is_wanted: impl Fn(&Found) -> bool) -> Option<&'a Found> {
        let file = |found: &'a Found| Path::new(found.position.as_ref().map_or("", |it| &*it.file));
        let shared = |found: &&'a Found| file(found).iter().zip(file(self.user)).take_while(|(a, b)| a == b).count();
        self.all.iter().rev().filter(|found| is_wanted(found)).max_by_key(shared)
    }
}

//! An OCI artifact as a source.

mod files;
mod tree;

use super::address::join;
use super::blocking;
use super::errors::invalid;
use crate::api::sync::{Deployer, SourceSpec};
use crate::model::range::Range;
use crate::model::text::one_line;
use crate::model::tree::{Checkout, Tree as _};
use crate::model::{Revision, SecretData, SyncError};
use crate::network::oci::{self, Repository, cosign};
use crate::network::{ContentId, Deadline, Failure, FetchPolicy, SharedMap, Upstream};
use oci_spec::image::{ANNOTATION_CREATED, ANNOTATION_REVISION, ImageManifest};
use std::sync::Arc;
use std::time::Instant;
use tree::ArtifactTree;
pub use tree::Unpacked;
use url::Url;

/// Layers that hold no manifests: a chart's provenance, and the placeholder of an artifact without files.
const IGNORED: [&str; 2] = ["application/vnd.cncf.helm.chart.provenance.v1.prov", "application/vnd.oci.empty.v1+json"];

#[derive(Clone)]
pub struct Artifact {
    /// The address as written, without any login.
    pub name: String,
    /// The name for messages, which says if a mirror is asked.
    shown: String,
    repository: Arc<Repository>,
    choice: Choice,
    signers: Option<SecretData>,
    read_as: Option<Deployer>,
    unpacked: SharedMap<Unpacked>,
}

#[derive(Clone)]
pub enum Choice {
    Tag(String),
    Digest(ContentId),
    Range(Range),
}

pub fn is_artifact(address: &str) -> bool {
    address.trim().get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("oci://"))
}

/// Errors never quote the address, which may hold a password.
pub fn address(text: &str) -> Result<Url, SyncError> {
    let url = Url::parse(text.trim().trim_end_matches('/')).ok().filter(Url::has_host);
    let url = url.ok_or_else(|| invalid("the artifact's address is not oci://HOST/NAME"))?;
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-'));
    if url.path().contains([':', '@']) || url.query().is_some() || url.fragment().is_some() {
        return Err(invalid("the artifact's address must end with its name; give the tag or digest as source.ref"));
    } else if !url.path().strip_prefix('/').is_some_and(|name| name.split('/').all(is_name)) {
        return Err(invalid(
            "the artifact's address needs a name after its host, of lower-case letters, digits and . _ - /",
        ));
    }
    Ok(url)
}

/// A name that is equal for every way of writing the address.
pub fn key(url: &Url) -> String {
    format!("oci://{}", &url[url::Position::BeforeHost..url::Position::AfterPath]).to_lowercase()
}

impl Choice {
    pub fn of(spec: &SourceSpec) -> Result<Self, SyncError> {
        match (&spec.reference, &spec.semver) {
            (Some(_), Some(_)) => Err(invalid("the source has both ref and semver; keep one")),
            (None, Some(text)) => super::selector::range(text, spec.read_as).map(Self::Range),
            (name, None) => Self::named(name.as_deref().unwrap_or("latest")),
        }
    }

    /// Beside a digest, as in `v1@sha256:…`, the tag is only a remark.
    fn named(text: &str) -> Result<Self, SyncError> {
        let name = text.trim().rsplit('@').next().unwrap_or_default().replace('+', "_");
        let tag = || oci::is_tag(&name).then(|| Self::Tag(name.clone()));
        let choice = ContentId::parse(&name).map(Self::Digest).or_else(tag);
        choice.ok_or_else(|| invalid(format!("source.ref {text:?} is neither a tag nor a whole sha256: digest")))
    }
}

impl Artifact {
    pub fn open(
        spec: &SourceSpec,
        credentials: Option<&SecretData>,
        signers: Option<SecretData>,
        policy: &FetchPolicy,
        unpacked: SharedMap<Unpacked>,
    ) -> Result<Self, SyncError> {
        let url = address(spec.repo.as_deref().unwrap_or_default())?;
        let name = key(&url);
        let shown =
            if policy.mirrors.of(url.as_str()).is_some() { format!("the mirror of {name}") } else { name.clone() };
        let repository = Upstream::new(&url, credentials, policy).and_then(Repository::open);
        let repository = repository.map_err(|failure| failure.about(&name))?;
        Ok(Self { name, shown, repository, choice: Choice::of(spec)?, signers, read_as: spec.read_as, unpacked })
    }

    /// The artifact that `revision` names, or else the one that the Sync follows. Its layers are fetched when first read.
    pub async fn find(
        &self,
        revision: Option<&str>,
        path: &str,
        since: Instant,
        end: Instant,
    ) -> Result<Checkout, SyncError> {
        let choice = revision.map_or(Ok(self.choice.clone()), Choice::named)?;
        let artifact = self.clone();
        let find = move |deadline: &Deadline| {
            artifact.resolve(choice, since, deadline).map_err(|it| it.about(&artifact.shown))
        };
        let (revision, manifest) = blocking::run(&self.shown, end, find).await?;
        let mut layers = manifest.layers().clone();
        layers.retain(|layer| !IGNORED.contains(&layer.media_type().as_ref()));
        layers.truncate(if self.read_as == Some(Deployer::Flux) { 1 } else { usize::MAX });
        let name = format!("{}@{}", self.shown, revision.id);
        let unpacked =
            self.unpacked.get(self.repository.record_key(&format!("{name} {}", layers.len())), Unpacked::default);
        let is_chart = layers.iter().any(|layer| layer.media_type().as_ref() == oci::CHART_LAYER);
        let tree = Arc::new(ArtifactTree::new(name, self.repository.clone(), layers, unpacked, end));
        if !is_chart || self.read_as != Some(Deployer::ArgoCd) {
            return Ok(Checkout { revision, tree, path: path.into() });
        }
        // Argo CD starts a path inside the chart's folder.
        let files = tree.clone();
        let top = blocking::run(&self.shown, end, move |_| files.list("")).await?;
        let path = join(top.first().map_or("", |(name, _)| name), path);
        Ok(Checkout { revision, tree, path })
    }

    fn resolve(
        &self,
        choice: Choice,
        since: Instant,
        deadline: &Deadline,
    ) -> Result<(Revision, ImageManifest), Failure> {
        let tagged = |tag: String| self.repository.digest_of(&tag, since, deadline).map(|id| (id, Some(tag)));
        let (id, tag) = match choice {
            Choice::Digest(id) => (id, None),
            Choice::Tag(tag) => tagged(tag)?,
            Choice::Range(range) => tagged(self.repository.highest_tag(&range, since, deadline)?)?,
        };
        let manifest = self.repository.manifest(&id, deadline)?;
        self.signers.iter().try_for_each(|signers| cosign::verify(&self.repository, &id, signers, deadline))?;
        let annotation = |name: &str| manifest.annotations().as_ref()?.get(name).cloned();
        let revision = Revision {
            id: id.to_string(),
            committed_at: annotation(ANNOTATION_CREATED).and_then(|time| time.parse().ok()),
            subject: one_line(&[tag, annotation(ANNOTATION_REVISION)].map(Option::unwrap_or_default).join(" "), 200),
            ..Revision::default()
        };
        Ok((revision, manifest))
    }
}

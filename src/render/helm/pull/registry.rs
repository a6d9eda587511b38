//! A chart in an OCI registry.

use crate::model::range::{Range, is_range};
use crate::model::{SecretData, limits};
use crate::network::oci::{self, Repository, cosign};
use crate::network::{ContentId, Deadline, Failure, FailureKind, Upstream};
use std::sync::Arc;
use std::time::Instant;

/// Helm's media type for a chart's archive, and the one that it used before 3.7.
const CHART_LAYERS: [&str; 2] = [oci::CHART_LAYER, "application/tar+gzip"];

pub struct Registry<'a> {
    repository: Arc<Repository>,
    signers: Option<&'a SecretData>,
}

impl<'a> Registry<'a> {
    pub fn open(upstream: Upstream, signers: Option<&'a SecretData>) -> Result<Self, Failure> {
        Ok(Self { repository: Repository::open(upstream)?, signers })
    }

    /// The version and digest of the tag `version`, or else of the highest tag in that range. As in Helm, a tag is in a
    /// range only if it has three numbers.
    pub fn find(&self, version: &str, since: Instant, deadline: &Deadline) -> Result<(String, ContentId), Failure> {
        let version = if version.is_empty() { "*" } else { version };
        let tagged = |tag: &str| Ok((tag.replace('_', "+"), self.repository.digest_of(tag, since, deadline)?));
        let highest = |range: &Range| tagged(&self.repository.highest_tag(range, since, deadline)?);
        let tag = version.replace('+', "_");
        match Range::parse(version, None) {
            Some(range) if is_range(version) => highest(&range),
            _ if !oci::is_tag(&tag) => {
                Err(Failure::invalid("its version is not a version, a range, a tag or a digest"))
            }
            // The tag may differ by a `v`, or have build metadata.
            range => {
                tagged(&tag).or_else(|failure: Failure| match range.filter(|_| failure.kind == FailureKind::Absent) {
                    Some(range) => highest(&range).map_err(|other| other.naming(|| failure.message)),
                    None => Err(failure),
                })
            }
        }
    }

    pub fn archive(&self, id: &ContentId, deadline: &Deadline) -> Result<Vec<u8>, Failure> {
        let manifest = self.repository.manifest(id, deadline)?;
        self.signers.iter().try_for_each(|signers| cosign::verify(&self.repository, id, signers, deadline))?;
        let layer = manifest.layers().iter().find(|layer| CHART_LAYERS.contains(&layer.media_type().as_ref()));
        self.repository.blob(
            layer.ok_or_else(|| Failure::invalid("the artifact is not a chart"))?,
            limits::FILE_BYTES,
            deadline,
        )
    }
}

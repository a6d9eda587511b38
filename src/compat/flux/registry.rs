//! An OCIRepository, as a Sync's source or as its chart.

use super::fetching;
use crate::api::sync::{KeysRef, RemoteChart, SyncSpec, Verify};
use crate::compat::converted::{chart_at, is_open_range, public_url};
use crate::compat::settings::Settings;
use std::net::IpAddr;

const FLUX_LAYER: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

enum Wanted<'a> {
    Digest(&'a str),
    Range(&'a str),
    Tag(&'a str),
}

struct Artifact<'a> {
    url: String,
    wanted: Wanted<'a>,
    credentials: Option<KeysRef>,
    verify: Option<Verify>,
}

pub fn source(oci: &mut Settings, sync_namespace: &str, spec: &mut SyncSpec) -> Result<(), String> {
    let Artifact { url, wanted, credentials, verify } = artifact(oci, sync_namespace, spec)?;
    let source = &mut spec.source;
    (source.repo, source.credentials, source.verify) = (Some(url), credentials, verify);
    match wanted {
        Wanted::Range(range) => source.semver = Some(range.into()),
        Wanted::Digest(name) | Wanted::Tag(name) => source.reference = Some(name.into()),
    }
    oci.choice("layerSelector.mediaType", &[FLUX_LAYER, CHART_LAYER]);
    oci.refuse("layerSelector.mediaType", "a Sync reads the first layer; remove this if that is the one");
    oci.accept("layerSelector.operation", "extract");
    oci.refuse("layerSelector.operation", "a Sync obeys an artifact's .sourceignore; use extract");
    source.ignore = oci.text("ignore").map(String::from);
    Ok(())
}

pub fn chart(oci: &mut Settings, sync_namespace: &str, spec: &mut SyncSpec) -> Result<RemoteChart, String> {
    let Artifact { url, wanted, credentials, verify } = artifact(oci, sync_namespace, spec)?;
    if matches!(wanted, Wanted::Tag(tag) if is_open_range(tag)) {
        oci.block("ref.tag", "would be read as a range of versions; give the whole version or the digest");
    }
    oci.accept("layerSelector.mediaType", CHART_LAYER);
    oci.refuse("layerSelector.mediaType", "a chart must be as `helm push` writes it; push it that way");
    if oci.choice("layerSelector.operation", &["copy", "extract"]) == Some("copy") {
        oci.discard("ignore");
    }
    oci.refuse("ignore", "a chart is used with all its files; remove it");
    let (Wanted::Digest(version) | Wanted::Range(version) | Wanted::Tag(version)) = wanted;
    Ok(RemoteChart { credentials, verify, ..chart_at(&url, version)? })
}

fn artifact<'a>(oci: &mut Settings<'a>, sync_namespace: &str, spec: &mut SyncSpec) -> Result<Artifact<'a>, String> {
    let url = public_url(oci, "url")?;
    // In Flux's order of precedence.
    let [digest, range, tag] = ["ref.digest", "ref.semver", "ref.tag"].map(|path| oci.text(path));
    let wanted =
        digest.map(Wanted::Digest).or(range.map(Wanted::Range)).unwrap_or(Wanted::Tag(tag.unwrap_or("latest")));
    match wanted {
        Wanted::Range(_) => oci.refuse("ref.semverFilter", "every tag in the range counts; narrow the range"),
        _ => oci.discard("ref.semverFilter"),
    }
    let credentials = fetching::credentials(oci, sync_namespace);
    let verify = signers(oci, "verify", &oci.found.id.namespace, sync_namespace);
    access(oci, &url);
    let advice = "an account's pull Secrets and cloud identity are not used; name a Secret in secretRef";
    oci.about_access(|oci| oci.refuse("serviceAccountName", advice));
    fetching::polling(oci, spec);
    Ok(Artifact { url, wanted, credentials, verify })
}

/// How the registry of an OCIRepository or HelmRepository is reached.
pub fn access(source: &mut Settings, url: &str) {
    // Flux asks the cloud only if no Secret holds a login.
    let provider = source.choice("provider", &["generic", "aws", "azure", "gcp"]);
    if provider.is_some_and(|name| name != "generic") && !source.has("secretRef") {
        let advice = "run the agent with --cloud-identity and that cloud's Docker credential helper";
        source.remark("provider", &format!("{advice}; a tenant's Sync needs a login in its credentials instead"));
    }
    if is_on_loopback(url) {
        source.flag("insecure");
    }
    source.about_access(|it| it.refuse_if_on("insecure", "only a registry on loopback may speak plain HTTP; use TLS"));
}

fn is_on_loopback(url: &str) -> bool {
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    };
    url::Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_loopback))
}

/// The cosign keys that the verification at `path` names.
pub fn signers(settings: &mut Settings, path: &str, secret_namespace: &str, sync_namespace: &str) -> Option<Verify> {
    let written = settings.peek(path);
    written.as_object()?;
    let is_cosign = written["provider"].is_null() || written["provider"] == "cosign";
    let Some(name) = written["secretRef"]["name"].as_str().filter(|_| is_cosign) else {
        settings.discard(path);
        let advice =
            "keyless cosign and Notation are not checked; name cosign keys in secretRef, or pin a digest instead";
        settings.about_access(|it| it.block(path, advice));
        return None;
    };
    // Identities and trust roots count only without keys.
    for field in ["provider", "secretRef.name", "matchOIDCIdentity", "trustedRootSecretRef"] {
        settings.discard(&format!("{path}.{field}"));
    }
    let path = format!("{path}.secretRef");
    Some(Verify { allowed_signers: fetching::secret(settings, &path, (secret_namespace, name), sync_namespace) })
}

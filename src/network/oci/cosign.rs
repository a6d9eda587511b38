//! Verifies cosign's signatures by key: those under a `.sig` tag, and bundles. No transparency log is asked.

use super::repository::{Repository, id_of};
use crate::model::SecretData;
use crate::network::Deadline;
use crate::network::downloads::ContentId;
use crate::network::failure::{Failure, FailureKind};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use oci_spec::image::{Descriptor, ImageManifest};
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Public};
use openssl::sign::Verifier;
use serde_json::Value;

const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
/// Other predicates are attestations, such as a scan's result, which do not say that the artifact is approved.
const SIGNED: &str = "https://sigstore.dev/cosign/sign/v1";
const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
const MAX_SIGNATURES: usize = 100;
const SIGNATURE_BYTES: u64 = 1 << 20;

/// Fails as `Untrusted` unless a key under `*.pub` has signed the artifact `id`. A success is cached.
pub fn verify(
    repository: &Repository,
    id: &ContentId,
    signers: &SecretData,
    deadline: &Deadline,
) -> Result<(), Failure> {
    let keys = keys(signers)?;
    let record = repository.record_key(&format!("{id} signed by {}", signers.digest()));
    if repository.downloads.recorded(record).is_some() {
        return Ok(());
    }
    let mut seen = 0;
    let mut is_signed_in = |manifest: &ContentId| -> Result<bool, Failure> {
        let content = repository.manifest_bytes(manifest, deadline)?;
        let Ok(manifest) = serde_json::from_slice::<ImageManifest>(&content) else { return Ok(false) };
        // The newest signature is the last.
        for layer in manifest.layers().iter().rev().filter(|layer| is_signature(layer)).take(MAX_SIGNATURES - seen) {
            seen += 1;
            if signs(layer, &repository.blob(layer, SIGNATURE_BYTES, deadline)?, id, &keys) == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    };
    // One damaged signature must not hide a good one.
    let mut counts = |manifest: &ContentId| match is_signed_in(manifest) {
        Err(failure) if !matches!(failure.kind, FailureKind::Outage | FailureKind::Denied) => Ok(false),
        verdict => verdict,
    };
    let tagged = repository.tagged(&format!("sha256-{}.sig", id.hex()), deadline)?;
    let mut is_signed = tagged.map_or(Ok(false), |manifest| counts(&manifest))?;
    if !is_signed {
        for referrer in repository.referrers(id, deadline)?.iter().flat_map(id_of).take(10 * MAX_SIGNATURES) {
            is_signed = is_signed || counts(&referrer)?;
        }
    }
    if !is_signed {
        let lack = if seen == 0 { "no cosign signature" } else { "no cosign signature by an allowed key" };
        return Err(Failure::new(FailureKind::Untrusted, format!("{id} has {lack}")));
    }
    repository.downloads.record(record, id);
    Ok(())
}

fn keys<'a>(signers: &'a SecretData) -> Result<Vec<PKey<Public>>, Failure> {
    let untrusted = |message: String| Failure::new(FailureKind::Untrusted, message);
    // A file may hold several keys.
    let blocks = |(name, pem): (&'a str, &'a [u8])| {
        let text = String::from_utf8_lossy(pem);
        let blocks: Vec<_> = text.split(BEGIN).skip(1).map(|rest| format!("{BEGIN}{rest}")).collect();
        let blocks = if blocks.is_empty() { vec![String::new()] } else { blocks };
        blocks.into_iter().map(move |block| (name, block))
    };
    let parse = |(name, pem): (&str, String)| {
        PKey::public_key_from_pem(pem.as_bytes())
            .map_err(|_| untrusted(format!("{name} of the allowed signers is not a PEM public key")))
    };
    let keys: Vec<_> = signers
        .iter()
        .filter(|(name, _)| name.to_lowercase().ends_with(".pub"))
        .flat_map(blocks)
        .map(parse)
        .collect::<Result<_, _>>()?;
    if keys.is_empty() { Err(untrusted("the allowed signers have no cosign key under *.pub".into())) } else { Ok(keys) }
}

fn is_signature(layer: &Descriptor) -> bool {
    layer.size() <= SIGNATURE_BYTES
        && (signature_of(layer).is_some() || layer.media_type().as_ref().starts_with(BUNDLE))
}

fn signature_of(layer: &Descriptor) -> Option<&String> {
    layer.annotations().as_ref()?.get(SIGNATURE)
}

/// Whether the layer is a signature of `id` by one of the keys. Returns `None` if it is malformed.
fn signs(layer: &Descriptor, content: &[u8], id: &ContentId, keys: &[PKey<Public>]) -> Option<bool> {
    let document: Value = serde_json::from_slice(content).ok()?;
    if let Some(signature) = signature_of(layer) {
        let claim = &document["critical"];
        let is_about_it = claim["image"]["docker-manifest-digest"] == id.to_string();
        return Some(
            is_about_it && claim["type"] == "cosign container image signature" && is_valid(content, signature, keys),
        );
    }
    let envelope = &document["dsseEnvelope"];
    let kind = envelope["payloadType"].as_str()?;
    let payload = BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?;
    let statement: Value = serde_json::from_slice(&payload).ok()?;
    let is_about_it = statement["subject"].as_array()?.iter().any(|subject| subject["digest"]["sha256"] == id.hex());
    let signed = [format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).as_bytes(), &payload].concat();
    let mut signatures =
        envelope["signatures"].as_array()?.iter().take(MAX_SIGNATURES).filter_map(|it| it["sig"].as_str());
    Some(is_about_it && statement["predicateType"] == SIGNED && signatures.any(|it| is_valid(&signed, it, keys)))
}

fn is_valid(message: &[u8], signature: &str, keys: &[PKey<Public>]) -> bool {
    let Ok(signature) = BASE64_STANDARD.decode(signature) else { return false };
    let accepts = |verifier: Result<Verifier, _>| {
        verifier.and_then(|mut it| it.verify_oneshot(&signature, message)).unwrap_or(false)
    };
    keys.iter().any(|key| match key.id() {
        Id::ED25519 => accepts(Verifier::new_without_digest(key)),
        _ => [MessageDigest::sha256(), MessageDigest::sha384(), MessageDigest::sha512()]
            .into_iter()
            .any(|digest| accepts(Verifier::new(digest, key))),
    })
}

//! OpenPGP signatures. The crate checks the cryptography; revocation, expiry and key flags are checked here.

use super::Signed;
use crate::model::SecretData;
use pgp::composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Signature, SignatureType};
use pgp::types::{ExpirationDuration, KeyDetails, Tag, Timestamp};

const BLOCK: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

pub fn check(signers: &SecretData, signed: &Signed) -> Result<(), String> {
    let (DetachedSignature { signature }, _) = DetachedSignature::from_string(&signed.signature)
        .map_err(|_| "has an OpenPGP signature that cannot be read")?;
    if !matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text))
        || matches!(signature.hash_alg(), Some(HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160))
    {
        return Err("has an OpenPGP signature of an unsafe kind".into());
    }
    if has_passed(signature.created(), signature.signature_expiration_time()) {
        return Err("has an OpenPGP signature that has expired".into());
    }
    let (keys, unreadable) = read_keys(signers);
    let mut verdicts = Vec::new();
    for key in &keys {
        if signature.verify(&key.primary_key, signed.payload.as_slice()).is_ok() {
            let may_sign =
                |binding: &Signature| binding.key_flags().sign().then_some(()).ok_or(KeyFault::NotForSigning);
            verdicts.push((key, primary_binding(key).and_then(may_sign)));
        }
        let signing =
            key.public_subkeys.iter().filter(|sub| signature.verify(&sub.key, signed.payload.as_slice()).is_ok());
        verdicts.extend(signing.map(|subkey| (key, primary_binding(key).and_then(|_| check_subkey(key, subkey)))));
    }
    // A key may be listed twice. A renewed copy overrides an expired one, but a revocation always wins.
    verdicts.sort_by_key(|(_, verdict)| (*verdict != Err(KeyFault::Revoked), verdict.is_err()));
    let Some((key, verdict)) = verdicts.first() else {
        let issuer = signature.issuer_key_id().first().map(|id| format!(" {id}")).unwrap_or_default();
        let hint = unreadable.map(|name| format!(" ({name} cannot be read)")).unwrap_or_default();
        return Err(format!("has a signature by the OpenPGP key{issuer} that no trusted *.asc key verifies{hint}"));
    };
    verdict.map_err(|fault| format!("is signed by the OpenPGP key {}, which {fault}", key.fingerprint()))
}

/// Why a key that has made a signature does not count.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum KeyFault {
    #[error("is revoked")]
    Revoked,
    #[error("has expired")]
    Expired,
    #[error("is not meant for signing")]
    NotForSigning,
    #[error("has no valid self-signature")]
    Unbound,
}

/// Returns the keys in every `*.asc` file, and the name of the first such file that holds no key.
fn read_keys(signers: &SecretData) -> (Vec<SignedPublicKey>, Option<&str>) {
    let mut keys = Vec::new();
    let mut unreadable = None;
    for (name, content) in signers.iter().filter(|(name, _)| name.to_ascii_lowercase().ends_with(".asc")) {
        let count = keys.len();
        // Exports are often joined with `cat`, and the parser stops after one block.
        for block in String::from_utf8_lossy(content).split(BLOCK).skip(1) {
            if let Ok((found, _)) = SignedPublicKey::from_string_many(&format!("{BLOCK}{block}")) {
                keys.extend(found.map_while(Result::ok));
            }
        }
        unreadable = unreadable.or((keys.len() == count).then_some(name));
    }
    (keys, unreadable)
}

/// Returns the key's newest self-signature. Fails if the key is revoked or expired.
fn primary_binding(key: &SignedPublicKey) -> Result<&Signature, KeyFault> {
    let primary = &key.primary_key;
    let details = &key.details;
    if details.revocation_signatures.iter().any(|revocation| revocation.verify_key(primary).is_ok()) {
        return Err(KeyFault::Revoked);
    }
    let certifications = details.users.iter().filter_map(|user| {
        let own = user.signatures.iter().filter(|it| it.verify_certification(primary, Tag::UserId, &user.id).is_ok());
        newest(own).filter(|it| it.typ() != Some(SignatureType::CertRevocation))
    });
    let direct = newest(details.direct_signatures.iter().filter(|it| it.verify_key(primary).is_ok()));
    // Version 6 keys state their flags and expiry on the key itself, older ones on a user id.
    let binding = direct.filter(|it| it.key_flags().certify()).or(newest(certifications));
    let binding = binding.ok_or(KeyFault::Unbound)?;
    if has_passed(Some(primary.created_at()), binding.key_expiration_time()) {
        return Err(KeyFault::Expired);
    }
    Ok(binding)
}

fn check_subkey(key: &SignedPublicKey, subkey: &SignedPublicSubKey) -> Result<(), KeyFault> {
    let own = subkey.signatures.iter().filter(|it| it.verify_subkey_binding(&key.primary_key, &subkey.key).is_ok());
    let own: Vec<&Signature> = own.collect();
    if own.iter().any(|it| it.typ() == Some(SignatureType::SubkeyRevocation)) {
        return Err(KeyFault::Revoked);
    }
    let binding = newest(own.into_iter()).filter(|it| it.key_flags().sign()).ok_or(KeyFault::NotForSigning)?;
    // Without the subkey's back-signature, anyone could attach a stranger's key to their own.
    let consent = binding.embedded_signature().ok_or(KeyFault::NotForSigning)?;
    consent.verify_primary_key_binding(&subkey.key, &key.primary_key).map_err(|_| KeyFault::NotForSigning)?;
    let has_expired = has_passed(Some(subkey.key.created_at()), binding.key_expiration_time());
    if has_expired { Err(KeyFault::Expired) } else { Ok(()) }
}

fn newest<'a>(signatures: impl Iterator<Item = &'a Signature>) -> Option<&'a Signature> {
    signatures.max_by_key(|signature| signature.created().map(Timestamp::as_secs))
}

fn has_passed(start: Option<Timestamp>, lifetime: Option<ExpirationDuration>) -> bool {
    let end = |seconds| start.map_or(0, Timestamp::as_secs).saturating_add(seconds);
    lifetime.and_then(ExpirationDuration::as_secs).is_some_and(|seconds| end(seconds) <= Timestamp::now().as_secs())
}

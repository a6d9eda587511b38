//! Unwraps a data key with the Sync's `*.asc` keys. No gpg runs, so there is no keyring and no agent.

use super::fault::Fault;
use super::keys::text;
use crate::model::SecretData;
use crate::model::text::one_line;
use pgp::composed::{DecryptionOptions, Deserializable as _, Message, SignedSecretKey, TheRing};
use pgp::types::{KeyDetails as _, Password};
use serde_json::Value;
use std::io::Read as _;

const BLOCK: &str = "-----BEGIN PGP PRIVATE KEY BLOCK-----";
/// A data key has 32 bytes. The bound keeps a compressed message from filling the memory.
const MAX_BYTES: u64 = 1024;
/// A key that cannot be parsed is passed over. The bound ends a parser that keeps failing at one place.
const MAX_KEYS: usize = 1024;
/// The `pgp` crate decrypts with no other curve, such as Brainpool or secp256k1.
const SUPPORTED: &str = "RSA, Curve25519 or NIST P-256, P-384 or P-521";

/// The private keys of each file.
pub fn files(credentials: &SecretData) -> Vec<(&str, Vec<SignedSecretKey>)> {
    let files = credentials.iter().filter(|(name, _)| name.ends_with(".asc"));
    files.map(|(name, content)| (name, read_keys(content))).collect()
}

pub fn unwrap(credentials: &SecretData, entry: &Value) -> Result<Vec<u8>, Fault> {
    let files = files(credentials);
    let keys = || files.iter().flat_map(|(name, keys)| keys.iter().map(move |key| (name, key)));
    if let Some(data_key) = keys().find_map(|(_, key)| decrypt(key, text(entry, "enc"))) {
        return Ok(data_key);
    }
    let wanted = one_line(text(entry, "fp"), 80).replace([' ', '!'], "").to_uppercase();
    let Some((name, key)) = keys().find(|(_, key)| has_fingerprint(key, &wanted)) else {
        return Err(match files.iter().find(|(_, keys)| keys.is_empty()) {
            Some((name, _)) => Fault::in_credentials(
                name,
                &format!("holds no private key that is {SUPPORTED}; export one with gpg --export-secret-keys --armor"),
            ),
            // A key that cannot be parsed has no fingerprint to be recognised by.
            None => Fault::NoCredentials(format!(
                "its PGP key {wanted} is in no *.asc of decryption.credentials, or is not {SUPPORTED}"
            )),
        });
    };
    let is_locked = match key.secret_subkeys.last() {
        Some(subkey) => subkey.key.secret_params().is_encrypted(),
        None => key.primary_key.secret_params().is_encrypted(),
    };
    let complaint = match is_locked {
        true => "is protected by a passphrase; export the key without one".into(),
        false => format!("does not open it; the export must have the subkey for encryption, which must be {SUPPORTED}"),
    };
    Err(Fault::in_credentials(name, &complaint))
}

fn read_keys(content: &[u8]) -> Vec<SignedSecretKey> {
    let Ok(armored) = str::from_utf8(content) else {
        return SignedSecretKey::from_bytes_many(content).into_iter().flatten().take(MAX_KEYS).flatten().collect();
    };
    let mut keys = Vec::new();
    // Exports are often joined with `cat`, and the parser stops after one block.
    for block in armored.split(BLOCK).skip(1) {
        if let Ok((found, _)) = SignedSecretKey::from_string_many(&format!("{BLOCK}{block}")) {
            keys.extend(found.take(MAX_KEYS).flatten());
        }
    }
    keys
}

fn has_fingerprint(key: &SignedSecretKey, wanted: &str) -> bool {
    let subkeys = key.secret_subkeys.iter().map(|subkey| subkey.key.fingerprint());
    let mut all = subkeys.chain([key.primary_key.fingerprint()]);
    !wanted.is_empty() && all.any(|it| it.to_string().to_uppercase().ends_with(wanted))
}

fn decrypt(key: &SignedSecretKey, armored: &str) -> Option<Vec<u8>> {
    let (message, _) = Message::from_string(armored).ok()?;
    let no_password = Password::empty();
    let ring = TheRing {
        secret_keys: vec![key],
        key_passwords: vec![&no_password],
        // GnuPG 2.3 and later encrypt in a mode of their own.
        decrypt_options: DecryptionOptions::new().enable_gnupg_aead(),
        ..TheRing::default()
    };
    let (message, _) = message.decrypt_the_ring(ring, true).ok()?;
    let mut data_key = Vec::new();
    message.decompress().ok()?.take(MAX_BYTES).read_to_end(&mut data_key).ok()?;
    Some(data_key)
}

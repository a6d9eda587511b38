//! age keys: the Sync's own, and one-time keys that carry a data key to sops.

use crate::model::SecretData;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine as _};
use openssl::derive::Deriver;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use openssl::symm::{Cipher, encrypt_aead};
use serde_json::{Value, json};

/// Keeps only plain age keys, because a plugin identity would make sops run that plugin.
pub fn identities(credentials: &SecretData) -> Vec<String> {
    let files = credentials.iter().filter(|(name, _)| name.ends_with(".agekey"));
    let text = files.map(|(_, content)| String::from_utf8_lossy(content)).collect::<Vec<_>>().join("\n");
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    lines.filter(|line| line.starts_with("AGE-SECRET-KEY-")).map(String::from).collect()
}

/// sops takes no bare data key. So one that espalier has unwrapped is wrapped again, for a key that only sops gets.
pub struct Rewrapped {
    pub identity: String,
    /// An item of the metadata's `age` list.
    pub entry: Value,
}

pub fn rewrap(data_key: &[u8]) -> Result<Rewrapped, ErrorStack> {
    let key = PKey::generate_x25519()?;
    let encoded = BASE64_STANDARD.encode(encrypt(&key, data_key)?);
    let lines: Vec<_> = encoded.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    let armored =
        format!("-----BEGIN AGE ENCRYPTED FILE-----\n{}\n-----END AGE ENCRYPTED FILE-----\n", lines.join("\n"));
    Ok(Rewrapped {
        identity: bech32("age-secret-key-", &key.raw_private_key()?).to_uppercase(),
        entry: json!({"recipient": bech32("age", &key.raw_public_key()?), "enc": armored}),
    })
}

/// An age file with one X25519 recipient and one chunk.
fn encrypt(recipient: &PKey<Private>, content: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let mut random = [0; 32];
    openssl::rand::rand_bytes(&mut random)?;
    let (file_key, nonce) = random.split_at(16);
    let ephemeral = PKey::generate_x25519()?;
    let share = ephemeral.raw_public_key()?;
    let mut exchange = Deriver::new(&ephemeral)?;
    exchange.set_peer(recipient)?;
    let salt = [share.clone(), recipient.raw_public_key()?].concat();
    let wrapping_key = hkdf(&exchange.derive_to_vec()?, &salt, "age-encryption.org/v1/X25519")?;
    let [share, wrapped] = [share, seal(&wrapping_key, false, file_key)?].map(|it| BASE64_STANDARD_NO_PAD.encode(it));
    let header = format!("age-encryption.org/v1\n-> X25519 {share}\n{wrapped}\n---");
    let mac = BASE64_STANDARD_NO_PAD.encode(hmac(&hkdf(file_key, &[0; 32], "header")?, header.as_bytes())?);
    let payload = seal(&hkdf(file_key, nonce, "payload")?, true, content)?;
    Ok([format!("{header} {mac}\n").as_bytes(), nonce, &payload].concat())
}

fn seal(key: &[u8], is_last_chunk: bool, content: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let mut nonce = [0; 12];
    let mut tag = [0; 16];
    nonce[11] = is_last_chunk.into();
    let sealed = encrypt_aead(Cipher::chacha20_poly1305(), key, Some(&nonce), &[], content, &mut tag)?;
    Ok([&sealed[..], &tag].concat())
}

/// The first block of HKDF-SHA-256.
fn hkdf(secret: &[u8], salt: &[u8], label: &str) -> Result<Vec<u8>, ErrorStack> {
    hmac(&hmac(salt, secret)?, &[label.as_bytes(), &[1]].concat())
}

fn hmac(key: &[u8], content: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let key = PKey::hmac(key)?;
    Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(content)
}

/// The encoding of BIP 173.
fn bech32(prefix: &str, bytes: &[u8]) -> String {
    const ALPHABET: &[u8; 32] = b"qpzry9x8gf2tvdw0s3jn54khce6mua7l";
    const GENERATOR: [u32; 5] = [0x3b6a_57b2, 0x2650_8e6d, 0x1ea1_19fa, 0x3d42_33dd, 0x2a14_62b3];
    let bit = |at: usize| bytes.get(at / 8).map_or(0, |byte| byte >> (7 - at % 8) & 1);
    let word = |first: usize| (first..first + 5).fold(0, |word, at| word << 1 | bit(at));
    let words: Vec<u8> = (0..bytes.len() * 8).step_by(5).map(word).collect();
    let expanded = prefix.bytes().map(|it| it >> 5).chain([0]).chain(prefix.bytes().map(|it| it & 31));
    let step = |sum: u32, word: u8| {
        let terms = (0..5).filter(|at| sum >> (25 + at) & 1 == 1).map(|at| GENERATOR[at]);
        terms.fold((sum & 0x1ff_ffff) << 5 ^ u32::from(word), |sum, term| sum ^ term)
    };
    let sum = expanded.chain(words.iter().copied()).chain([0; 6]).fold(1, step) ^ 1;
    let checksum = (0..6).rev().map(|at| (sum >> (5 * at) & 31) as u8);
    let text: String = words.iter().copied().chain(checksum).map(|it| char::from(ALPHABET[usize::from(it)])).collect();
    format!("{prefix}1{text}")
}

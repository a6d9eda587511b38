//! Random secrets, and values that only the holder of a secret can read or make.

use crate::model::{Code, SyncError};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom as _, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

fn failed<E>(_: E) -> SyncError {
    SyncError::new(Code::Other, "the system gives no random numbers, or a value cannot be encrypted")
}

fn random<const N: usize>() -> Result<[u8; N], SyncError> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

pub fn new_secret() -> Result<String, SyncError> {
    random::<32>().map(hex::encode)
}

/// Each `purpose` has a key of its own, so that a value which was sealed for one does not open for another.
fn key(secret: &str, purpose: &str) -> Result<LessSafeKey, SyncError> {
    let bytes = Sha256::new().chain_update(Sha256::digest(purpose)).chain_update(secret).finalize();
    UnboundKey::new(&CHACHA20_POLY1305, &bytes).map(LessSafeKey::new).map_err(failed)
}

pub fn seal(secret: &str, purpose: &str, value: &impl Serialize) -> Result<Vec<u8>, SyncError> {
    let nonce = random::<NONCE_LEN>()?;
    let mut sealed = serde_json::to_vec(value).map_err(failed)?;
    let key = key(secret, purpose)?;
    key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).map_err(failed)?;
    sealed.extend(nonce);
    Ok(sealed)
}

pub fn open<T: DeserializeOwned>(secret: &str, purpose: &str, mut sealed: Vec<u8>) -> Option<T> {
    let (content, nonce) = sealed.split_last_chunk_mut::<NONCE_LEN>()?;
    let opened = key(secret, purpose).ok()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), content);
    serde_json::from_slice(opened.ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_whole_with_its_secret_and_for_its_purpose() {
        let sealed = seal("secret", "session", &"hush-hush").unwrap();
        let opened = |secret, purpose, sealed: &[u8]| open::<String>(secret, purpose, sealed.into());
        assert_eq!(opened("secret", "session", &sealed).unwrap(), "hush-hush");
        assert!(!String::from_utf8_lossy(&sealed).contains("hush"));
        assert_eq!([opened("other", "session", &sealed), opened("secret", "other", &sealed)], [None, None]);
        assert!((0..sealed.len()).all(|cut| opened("secret", "session", &sealed[..cut]).is_none()));
    }
}

//! Remembers decrypted files and logins, so that a change to one file of a build asks no key service about the others.

use crate::model::Digest;
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use url::Origin;

/// Nothing tells when a file has left the source, so all are forgotten once they take this much memory.
const MAX_BYTES: usize = 16 << 20;
/// Well below the 15 minutes that the shortest cloud token lasts.
const LOGIN_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Plaintexts(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    /// The latest version of each file, with a digest of its ciphertext and of the keys that opened it.
    files: HashMap<String, (Digest, Vec<u8>)>,
    bytes: usize,
    logins: HashMap<Digest, (Instant, String)>,
    /// The services that have timed out, each with the deadline of the render in which it did.
    timeouts: Vec<(Origin, Instant)>,
}

impl Plaintexts {
    pub fn file<E>(
        &self,
        name: &str,
        input: Digest,
        decrypt: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        if let Some((_, plain)) = self.remembered().files.get(name).filter(|(known, _)| *known == input) {
            return Ok(plain.clone());
        }
        let plain = decrypt()?;
        let mut remembered = self.remembered();
        remembered.bytes -= remembered.files.remove(name).map_or(0, |(_, old)| old.len());
        if remembered.bytes + plain.len() > MAX_BYTES {
            *remembered = Remembered::default();
        }
        remembered.bytes += plain.len();
        remembered.files.insert(name.into(), (input, plain.clone()));
        Ok(plain)
    }

    /// A recent token for the credentials and audience that `input` is a digest of.
    pub fn login<E>(&self, input: Digest, log_in: impl FnOnce() -> Result<String, E>) -> Result<String, E> {
        self.remembered().logins.retain(|_, (at, _)| at.elapsed() < LOGIN_LIFETIME);
        if let Some((_, token)) = self.remembered().logins.get(&input) {
            return Ok(token.clone());
        }
        let token = log_in()?;
        self.remembered().logins.insert(input, (Instant::now(), token.clone()));
        Ok(token)
    }

    /// A silent service is waited for once in a render, and not once for each file.
    pub fn has_timed_out(&self, service: Origin, render: Instant) -> bool {
        self.remembered().timeouts.contains(&(service, render))
    }

    pub fn note_timeout(&self, service: Origin, render: Instant) {
        let timeouts = &mut self.remembered().timeouts;
        timeouts.retain(|(other, its_render)| *its_render == render && *other != service);
        timeouts.push((service, render));
    }

    pub fn clear(&self) {
        *self.remembered() = Remembered::default();
    }

    fn remembered(&self) -> MutexGuard<'_, Remembered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

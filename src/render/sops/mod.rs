//! Decrypts whole files with the real `sops`.
//!
//! A file's metadata says where its data key is to be unwrapped, and sops would follow that with any identity that the
//! machine has. So espalier unwraps the key itself, with the Sync's credentials, and sops sees only age keys. The one
//! exception is the agent's own cloud identity, if the operator has allowed it.

mod age;
mod ambient;
mod aws;
mod azure;
mod fault;
mod flat;
mod format;
mod gcp;
mod keys;
#[cfg(feature = "openpgp")]
mod openpgp;
mod placeholders;
mod service;
mod unwrapping;
mod values;
mod vault;

use super::program::Program;
use super::scratch::Scratch;
use super::{RenderContext, ciphertext, failure};
use crate::model::placeholder::{EncryptedFile, Unread};
use crate::model::{Code, Digest, SecretData, SyncError};
use format::Format;
use keys::Keys;
use unwrapping::Offer;

/// Whether `credentials` have a private key, or a setting for a key service.
pub fn can_decrypt_with(credentials: &SecretData) -> bool {
    let settings = [aws::NAME, azure::NAME, gcp::NAME, vault::TOKEN, vault::ADDRESSES, service::AUTHORITIES];
    #[cfg(feature = "openpgp")]
    if openpgp::files(credentials).iter().any(|(_, keys)| !keys.is_empty()) {
        return true;
    }
    !age::identities(credentials).is_empty() || credentials.iter().any(|(name, _)| settings.contains(&name))
}

/// Returns the plaintext, or `None` if `file` is not encrypted with SOPS. Adds the decrypted values to `found`.
/// Where placeholders are allowed, the file is added to `encrypted`. If no key opens it, it gets those, and is added
/// to `unread` too.
/// A file that `is_foreign` comes from a third party, such as a chart's publisher.
pub fn decrypt(
    ctx: &RenderContext,
    file: &str,
    content: &[u8],
    is_foreign: bool,
    found: &mut Vec<String>,
    unread: &mut Vec<Unread>,
    encrypted: &mut Vec<EncryptedFile>,
) -> Result<Option<Vec<u8>>, SyncError> {
    let Ok(text) = str::from_utf8(content).map(|text| text.trim_start_matches('\u{feff}')) else { return Ok(None) };
    let Some(format) = Format::of(file, text) else { return Ok(None) };
    if ctx.options.has_placeholders {
        encrypted.push(EncryptedFile { name: file.into(), recipients: Keys::of(&format.metadata(text)).recipients() });
    }
    let mut stand_in = || {
        let (plain, listed) = placeholders::stand_in(file, format, text);
        unread.push(listed);
        Ok(Some(plain))
    };
    let may_open = |keys: &SecretData| ctx.options.has_cloud_identity || keys.iter().next().is_some();
    if ctx.options.has_placeholders && !ctx.options.decryption.iter().flatten().any(may_open) {
        return stand_in();
    }
    let credentials = ctx.options.decryption.as_ref().ok_or_else(|| ciphertext::needs_keys(file))?;
    let credentials = credentials
        .as_ref()
        .map_err(|problem| SyncError::new(problem.code, format!("{file} is encrypted with SOPS, but {problem}")))?;
    let input = Digest::of([credentials.digest().as_ref(), content]);
    let open = || Sealed { ctx, file, is_foreign, format, text: &text.replace("\r\n", "\n") }.open(credentials);
    let plain = match ctx.cache.plaintexts.file(file, input, open) {
        Ok(plain) => plain,
        Err(Shut::NoKey(problem)) if ctx.options.has_placeholders && problem.code == Code::Render => return stand_in(),
        Err(Shut::NoKey(problem) | Shut::Other(problem)) => return Err(problem),
    };
    values::note(format, text, &plain, found);
    Ok(Some(plain))
}

/// Why a file was not opened.
enum Shut {
    NoKey(SyncError),
    Other(SyncError),
}

impl From<SyncError> for Shut {
    fn from(problem: SyncError) -> Self {
        Self::Other(problem)
    }
}

struct Sealed<'a> {
    ctx: &'a RenderContext<'a>,
    file: &'a str,
    is_foreign: bool,
    format: Format,
    text: &'a str,
}

impl Sealed<'_> {
    fn open(&self, credentials: &SecretData) -> Result<Vec<u8>, Shut> {
        // sops reads the keys from the first document.
        if let Some((0, line)) = self.format.plain_document(self.text) {
            return Err(self.mixed(line).into());
        }
        let keys = Keys::of(&self.format.metadata(self.text));
        let mut offer = Offer::of_age(&keys, credentials);
        // No key service is asked about a file that age opens.
        if offer.may_suffice(&keys)
            && let Some(plain) = self.run(&offer)?
        {
            return Ok(plain);
        }
        let runs = offer.widen(self.ctx, self.file, self.is_foreign, &keys, credentials)? && offer.may_suffice(&keys);
        let plain = if runs { self.run(&offer)? } else { None };
        plain.ok_or_else(|| Shut::NoKey(offer.into_problem(self.file, &keys, runs)))
    }

    fn mixed(&self, line: u32) -> SyncError {
        let advice = "move the plain ones to a file of their own";
        failure(format!("{}:{line}: the file mixes plain and encrypted documents; {advice}", self.file))
    }

    /// Returns `None` if the offered keys do not give the data key.
    fn run(&self, offer: &Offer) -> Result<Option<Vec<u8>>, SyncError> {
        let Self { ctx, file, format, text, .. } = *self;
        let sealed = format
            .with_keys(text, &keys::fields(&offer.groups))
            .ok_or_else(|| failure(format!("{file} is not laid out as sops writes it; encrypt it again")))?;
        let scratch = Scratch::new(false)?;
        let input = scratch.write("sealed", sealed.as_bytes())?;
        let mut sops = Program::find("sops", &scratch)
            .ok_or_else(|| Program::missing("sops", file))?
            .args(["--config", "/dev/null", "--decrypt", "--input-type", format.name(), "--output-type", format.name()])
            .args([input])
            .env("SOPS_AGE_KEY", offer.identities.join("\n"))
            .env("SOPS_DISABLE_VERSION_CHECK", "true");
        if let Some(variables) = &offer.ambient {
            sops = ambient::lend(sops, &scratch, variables);
        }
        // sops quotes values and keys when it fails, so none of its message is passed on.
        let said = match sops.run(file, ctx.deadline)? {
            Ok(plain) => return Ok(Some(plain)),
            Err(said) => said,
        };
        let cause =
            if ["MAC mismatch", "Could not decrypt value", "Cannot decrypt MAC"].iter().any(|it| said.contains(it)) {
                "it was changed after it was encrypted; edit it with sops, or encrypt it again"
            } else if said.contains("data key") {
                return Ok(None);
            } else {
                "it is damaged; run sops decrypt on it to see why"
            };
        Err(match format.plain_document(text) {
            Some((_, line)) => self.mixed(line),
            None => failure(format!("sops cannot decrypt {file}: {cause}")),
        })
    }
}

//! Decrypts whole files with the real `sops`, using the Sync's age keys and no others.

mod format;

use super::program::Program;
use super::scratch::Scratch;
use super::{RenderContext, ciphertext, failure, secrets};
use crate::model::yaml;
use crate::model::{SecretData, SyncError};
use format::Format;
use serde_json::Value;

/// Returns the plaintext, or `None` if `file` is not encrypted with SOPS. Adds the decrypted values to `found`.
pub fn decrypt(
    ctx: &RenderContext,
    file: &str,
    content: &[u8],
    found: &mut Vec<String>,
) -> Result<Option<Vec<u8>>, SyncError> {
    let Ok(text) = str::from_utf8(content).map(|text| text.trim_start_matches('\u{feff}')) else { return Ok(None) };
    let Some(format) = Format::of(file, text) else { return Ok(None) };
    let keys = age_keys(ctx.options.decryption.as_ref().ok_or_else(|| ciphertext::needs_keys(file))?);
    if keys.is_empty() {
        return Err(failure(format!(
            "{file} is encrypted with SOPS, but decryption.credentials has no age key in a *.agekey"
        )));
    }
    let sealed = format
        .with_age_only(&text.replace("\r\n", "\n"))
        .ok_or_else(|| failure(format!("{file} is not laid out as sops writes it; encrypt it again")))?;
    let scratch = Scratch::new(false)?;
    let input = scratch.write("sealed", sealed.as_bytes())?;
    let plain = Program::find("sops", &scratch)
        .ok_or_else(|| Program::missing("sops", file, "https://getsops.io"))?
        .args(["--config", "/dev/null", "--decrypt", "--input-type", format.name(), "--output-type", format.name()])
        .args([input])
        .env("SOPS_AGE_KEY", keys)
        .env("SOPS_DISABLE_VERSION_CHECK", "true")
        .run(file, ctx.deadline)?
        .map_err(|said| failure(format!("sops cannot decrypt {file}: {}", cause(&said))))?;
    note_secrets(format, text, &plain, found);
    Ok(Some(plain))
}

/// Keeps only plain age keys, because a plugin identity would make sops run that plugin.
fn age_keys(keys: &SecretData) -> String {
    let files = keys.iter().filter(|(name, _)| name.ends_with(".agekey"));
    let text = files.map(|(_, content)| String::from_utf8_lossy(content)).collect::<Vec<_>>().join("\n");
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    lines.filter(|line| line.starts_with("AGE-SECRET-KEY-")).collect::<Vec<_>>().join("\n")
}

/// Maps a sops error to a fixed message, because sops quotes values and keys when it fails.
fn cause(said: &str) -> &'static str {
    if said.contains("MAC mismatch") || said.contains("Could not decrypt value") || said.contains("Cannot decrypt MAC")
    {
        "it was changed after it was encrypted; edit it with sops, or encrypt it again"
    } else if said.contains("data key") || said.contains("No keys found") {
        "it is not encrypted for any age key in decryption.credentials; add its key there, or run sops updatekeys"
    } else {
        "it is damaged; run sops decrypt on it to see why"
    }
}

fn note_secrets(format: Format, sealed: &str, plain: &[u8], found: &mut Vec<String>) {
    if let (Format::Yaml | Format::Json, Ok(sealed), Ok(plain)) =
        (format, yaml::values(sealed.as_bytes()), yaml::values(plain))
    {
        for ((_, sealed), (_, mut plain)) in sealed.into_iter().zip(plain) {
            // Even if the whole file is encrypted, reports have to name the object.
            for identity in ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"] {
                plain.pointer_mut(identity).map(Value::take);
            }
            note_encrypted(&sealed, &plain, found);
        }
        return;
    }
    let plain = String::from_utf8_lossy(plain);
    secrets::add(found, &plain);
    if format != Format::Binary {
        plain.lines().filter_map(|line| line.split_once('=')).for_each(|(_, value)| secrets::add(found, value.trim()));
    }
}

fn note_encrypted(sealed: &Value, plain: &Value, found: &mut Vec<String>) {
    match (sealed, plain) {
        (Value::Object(sealed), Value::Object(plain)) => {
            plain.iter().for_each(|(key, plain)| note_encrypted(sealed.get(key).unwrap_or(&Value::Null), plain, found));
        }
        (Value::Array(sealed), Value::Array(plain)) if sealed.len() == plain.len() => {
            sealed.iter().zip(plain).for_each(|(sealed, plain)| note_encrypted(sealed, plain, found));
        }
        _ if sealed == plain => {}
        _ => secrets::add_all(found, plain),
    }
}

//! Decides whether a commit, or the tag that leads to it, is signed by someone who is trusted.

mod allowed_signers;
#[cfg(feature = "openpgp")]
mod openpgp;
mod signed;

use super::failure;
use super::objects::{Objects, reason};
use crate::model::text::one_line;
use crate::model::{Code, SecretData, SyncError};
use git2::{ObjectType, Oid};
use signed::{Signed, header};

/// `id` is a commit or a tag; a tag passes if it or its commit is signed. `name` is the name that the tag must have.
pub fn verify(objects: &Objects, id: Oid, name: Option<&str>, signers: &SecretData) -> Result<(), SyncError> {
    let unreadable = |error| failure(format!("cannot read {id}: {}", reason(&error)));
    let commit = objects.commit(id).map_err(unreadable)?.id;
    let signed = objects.with(|repository| Ok(repository.extract_signature(&commit, None).ok())).map_err(unreadable)?;
    let signed = signed.map(|(signature, payload)| Signed {
        signature: String::from_utf8_lossy(&signature).into_owned(),
        payload: payload.to_vec(),
    });
    let Err(fault) = check(signed, signers) else { return Ok(()) };
    let mut message = format!("commit {commit:.7} {fault}");
    if let (ObjectType::Tag, tag) = objects.raw(id).map_err(unreadable)? {
        let own_name = one_line(&header(&tag, "tag").unwrap_or_default(), 250);
        let fault = match name {
            // Without this check, an old release's signed tag could be pushed again under a higher version.
            Some(name) if name != own_name => format!("was pushed under another name, {name}"),
            _ => match check(split_tag(&tag), signers) {
                Ok(()) => return Ok(()),
                Err(fault) => fault,
            },
        };
        message = format!("{message}, and its tag {own_name} {fault}");
    }
    Err(SyncError::new(Code::Untrusted, format!("{message}; only a trusted signature is accepted under source.verify")))
}

/// Checks one signature. An error is worded to follow the name of the commit or tag: "is not signed".
fn check(signed: Option<Signed>, signers: &SecretData) -> Result<(), String> {
    let signed = signed.ok_or("is not signed")?;
    match signed.signature.lines().next() {
        Some("-----BEGIN SSH SIGNATURE-----") => {
            let file = signers.get("allowed_signers").ok_or("has an SSH signature, but there is no allowed_signers")?;
            allowed_signers::check(&String::from_utf8_lossy(file), &signed)
        }
        #[cfg(feature = "openpgp")]
        Some("-----BEGIN PGP SIGNATURE-----") => openpgp::check(signers, &signed),
        #[cfg(not(feature = "openpgp"))]
        Some("-----BEGIN PGP SIGNATURE-----") => Err("has an OpenPGP signature, which this build cannot check".into()),
        _ => Err("has a signature that is neither SSH nor OpenPGP".into()),
    }
}

/// A tag's signature is the end of its message, from the last line that begins one.
fn split_tag(tag: &[u8]) -> Option<Signed> {
    const START: &[u8] = b"\n-----BEGIN ";
    let (payload, signature) = tag.split_at(tag.windows(START.len()).rposition(|window| window == START)? + 1);
    Some(Signed { signature: String::from_utf8_lossy(signature).into_owned(), payload: payload.to_vec() })
}

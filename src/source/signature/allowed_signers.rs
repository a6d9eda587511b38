//! SSH signatures, checked against OpenSSH's `allowed_signers`.

use super::Signed;
use crate::source::pattern::list_matches;
use chrono::NaiveDateTime;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_2048_8192_SHA512, RsaPublicKeyComponents};
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, HashAlg, PublicKey, SshSig};

const NAMESPACE: &str = "git";

#[derive(Debug)]
struct Signer {
    key: KeyData,
    /// False for a key that is limited to other uses, or that only certifies other keys.
    signs_for_git: bool,
    valid_after: Option<i64>,
    valid_before: Option<i64>,
}

/// As in Git, a key's validity is checked against the date of the commit or tag, so that old releases stay valid.
pub fn check(file: &str, signed: &Signed) -> Result<(), String> {
    let signature =
        SshSig::from_pem(signed.signature.trim()).map_err(|_| "has an SSH signature that cannot be read")?;
    let key = signature.public_key();
    let print = key.fingerprint(HashAlg::Sha256);
    let (signers, unreadable) = parse(file);
    let listed: Vec<&Signer> = signers.iter().filter(|signer| signer.signs_for_git && signer.key == *key).collect();
    if listed.is_empty() {
        let hint = unreadable.map(|line| format!(" (whose line {line} cannot be read)")).unwrap_or_default();
        return Err(format!("is signed by {print}, which is not trusted for Git in allowed_signers{hint}"));
    }
    if !listed.iter().any(|signer| signer.is_valid_at(signed.made_at())) {
        return Err(format!("is signed by {print} outside the dates that allowed_signers gives it"));
    }
    verifies(&signature, &signed.payload)
        .then_some(())
        .ok_or_else(|| format!("does not match its signature by {print}"))
}

/// ring checks RSA, since ssh-key refuses keys of more than 4096 bits.
fn verifies(signature: &SshSig, payload: &[u8]) -> bool {
    let (KeyData::Rsa(key), Algorithm::Rsa { hash: Some(hash) }) = (signature.public_key(), signature.algorithm())
    else {
        return PublicKey::from(signature.public_key().clone()).verify(NAMESPACE, payload, signature).is_ok();
    };
    let scheme = if hash == HashAlg::Sha256 { &RSA_PKCS1_2048_8192_SHA256 } else { &RSA_PKCS1_2048_8192_SHA512 };
    let [n, e] = [&key.n, &key.e].map(|number| number.as_positive_bytes().unwrap_or_default());
    SshSig::signed_data(NAMESPACE, signature.hash_alg(), payload)
        .is_ok_and(|data| RsaPublicKeyComponents { n, e }.verify(scheme, &data, signature.signature_bytes()).is_ok())
}

impl Signer {
    fn is_valid_at(&self, time: Option<i64>) -> bool {
        self.valid_after.is_none_or(|start| time.is_some_and(|time| time >= start))
            && self.valid_before.is_none_or(|end| time.is_some_and(|time| time <= end))
    }
}

/// The signers, and the number of the first line that cannot be read. Such a line trusts nobody.
fn parse(file: &str) -> (Vec<Signer>, Option<usize>) {
    let mut signers = Vec::new();
    let mut unreadable = None;
    for (index, line) in file.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
        if !line.is_empty() && !line.starts_with('#') {
            match signer(line) {
                Some(signer) => signers.push(signer),
                None => unreadable = unreadable.or(Some(index + 1)),
            }
        }
    }
    (signers, unreadable)
}

/// Parses a line of the form `principals [options] kind key [comment]`.
fn signer(line: &str) -> Option<Signer> {
    let words = split_outside_quotes(line, char::is_whitespace);
    let key_at = |at: usize| PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok();
    let (options, key) = key_at(1).map(|key| ("", key)).or_else(|| Some((*words.get(1)?, key_at(2)?)))?;
    let mut signer = Signer { key: key.key_data().clone(), signs_for_git: true, valid_after: None, valid_before: None };
    for option in split_outside_quotes(options, |c| c == ',') {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_ascii_lowercase().as_str() {
            "cert-authority" => signer.signs_for_git = false,
            "namespaces" => signer.signs_for_git &= list_matches(value, NAMESPACE),
            "valid-after" => signer.valid_after = Some(time(value)?),
            "valid-before" => signer.valid_before = Some(time(value)?),
            _ => return None,
        }
    }
    Some(signer)
}

fn split_outside_quotes(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let parts = text.split(move |c| {
        is_quoted ^= c == '"';
        !is_quoted && is_separator(c)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// Parses `YYYYMMDD[HHMM[SS]][Z]`, always as UTC, so that agents in different time zones agree.
fn time(text: &str) -> Option<i64> {
    let digits = Some(text.trim_end_matches(['Z', 'z'])).filter(|digits| [8, 12, 14].contains(&digits.len()))?;
    Some(NaiveDateTime::parse_from_str(&format!("{digits:0<14}"), "%Y%m%d%H%M%S").ok()?.and_utc().timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::mutation::for_each_mutation;
    use ssh_key::private::Ed25519Keypair;
    use ssh_key::{LineEnding, PrivateKey};

    /// A public key, and a commit of 1 June 2026 that it signed.
    fn signed_by(seed: u8, namespace: &str) -> (String, Signed) {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32]));
        let payload = b"tree 0\ncommitter A <a@example.com> 1780272000 +0200\n\nChange\n".to_vec();
        let signature = key.sign(namespace, HashAlg::Sha512, &payload).unwrap().to_pem(LineEnding::LF).unwrap();
        (key.public_key().to_openssh().unwrap(), Signed { signature, payload })
    }

    #[test]
    fn a_key_is_trusted_only_within_its_options() {
        let (key, signed) = signed_by(1, "git");
        for (line, words) in [
            ("\u{feff}# the team\r\n\r\na@example.com KEY a comment\r\n", "accepted"),
            ("\"a b\",c NAMESPACES=\"file,git\",valid-after=\"20260101\",valid-before=202607011200Z KEY", "accepted"),
            ("a valid-before=\"20260101\" KEY\na KEY", "accepted"),
            ("a valid-before=\"20260531\" KEY", "outside the dates"),
            ("a valid-after=\"20260602\" KEY", "outside the dates"),
            ("a namespaces=\"file\" KEY", "not trusted"),
            ("a cert-authority KEY", "not trusted"),
            ("# a KEY", "not trusted"),
            ("\na valid-before=soon KEY", "line 2 cannot be read"),
            ("a novel-option KEY", "line 1 cannot be read"),
            ("KEY", "line 1 cannot be read"),
        ] {
            let verdict = check(&line.replace("KEY", &key), &signed).err().unwrap_or("accepted".into());
            assert!(verdict.contains(words), "{line}: {verdict}");
        }
    }

    #[test]
    fn a_signature_over_other_bytes_or_for_another_use_is_refused() {
        let (key, signed) = signed_by(1, "git");
        for signed in [Signed { payload: b"other".to_vec(), ..signed }, signed_by(1, "file").1] {
            assert!(check(&format!("a {key}"), &signed).unwrap_err().contains("does not match"));
        }
    }

    #[test]
    fn a_mangled_file_or_signature_never_trusts_a_stranger() {
        let (key, _) = signed_by(1, "git");
        let (_, stranger) = signed_by(2, "git");
        let file = format!("\"a b\" namespaces=\"git\",valid-after=\"20260101Z\" {key} note\nb {key}\n");
        for_each_mutation(&file, |file| assert!(check(file, &stranger).is_err(), "{file}"));
        for_each_mutation(&stranger.signature, |signature| {
            assert!(check(&file, &Signed { signature: signature.into(), payload: stranger.payload.clone() }).is_err());
        });
    }
}

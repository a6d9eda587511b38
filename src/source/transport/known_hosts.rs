//! OpenSSH's `known_hosts`: which keys one host may have.

use crate::source::pattern::list_matches;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

pub struct KnownHost {
    /// The host as the file spells it: `host`, or `[host]:port`.
    name: String,
    /// Each key's type name and bytes.
    keys: Vec<(String, Vec<u8>)>,
    revoked: Vec<Vec<u8>>,
}

impl KnownHost {
    /// Skips unreadable lines, as OpenSSH does. At worst, that leaves a host unknown.
    pub fn find(file: &str, host: &str, port: u16) -> Self {
        let name = if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") };
        let mut known = Self { name, keys: Vec::new(), revoked: Vec::new() };
        for line in file.trim_start_matches('\u{feff}').lines() {
            match line.split_whitespace().collect::<Vec<_>>().as_slice() {
                ["@revoked", hosts, _, key, ..] if known.is_among(hosts) => known.revoked.extend(decode(key)),
                [hosts, kind, key, ..] if !hosts.starts_with(['#', '@']) => {
                    let is_ours = known.is_among(hosts) || hosts.eq_ignore_ascii_case(&format!("[{host}]:{port}"));
                    known.keys.extend(is_ours.then(|| Some(((*kind).to_owned(), decode(key)?))).flatten());
                }
                _ => {}
            }
        }
        known
    }

    fn is_among(&self, hosts: &str) -> bool {
        let Some(hashed) = hosts.strip_prefix("|1|") else { return list_matches(&hosts.to_lowercase(), &self.name) };
        let is_match = || {
            let (salt, hash) = hashed.split_once('|')?;
            let keyed = Hmac::<sha1::Sha1>::new_from_slice(&decode(salt)?).ok()?;
            keyed.chain_update(&self.name).verify_slice(&decode(hash)?).ok()
        };
        is_match().is_some()
    }

    /// Sorts the `supported` algorithms so that those with a known key come first. Host certificates are left out.
    pub fn preference<'a>(&self, supported: &[&'a str]) -> Vec<&'a str> {
        let mut algorithms: Vec<&str> = supported.iter().copied().filter(|name| !name.contains("-cert-")).collect();
        algorithms.sort_by_key(|algorithm| {
            let kind = if algorithm.starts_with("rsa-sha2-") { "ssh-rsa" } else { algorithm };
            !self.keys.iter().any(|(known, _)| known == kind)
        });
        algorithms
    }

    /// The host's keys that are not revoked, as a file would have them.
    pub fn lines(&self) -> String {
        let keys = self.keys.iter().filter(|(_, key)| !self.revoked.contains(key));
        keys.map(|(kind, key)| format!("{} {kind} {}\n", self.name, BASE64_STANDARD.encode(key))).collect()
    }

    /// Adds a key that the host has shown, unless it is revoked, and returns its fingerprint.
    pub fn trust(&mut self, shown: &[u8]) -> Result<String, String> {
        let key =
            ssh_key::PublicKey::from_bytes(shown).map_err(|error| format!("its host key is unusable: {error}"))?;
        self.keys.push((key.algorithm().to_string(), shown.into()));
        self.check(shown).map(|()| key.fingerprint(ssh_key::HashAlg::Sha256).to_string())
    }

    pub fn check(&self, shown: &[u8]) -> Result<(), String> {
        let name = &self.name;
        let print = BASE64_STANDARD_NO_PAD.encode(Sha256::digest(shown));
        if self.revoked.iter().any(|key| key == shown) {
            Err(format!("the host key of {name} (SHA256:{print}) is revoked in known_hosts"))
        } else if self.keys.iter().any(|(_, key)| key == shown) {
            Ok(())
        } else if self.keys.is_empty() {
            Err(format!(
                "{name} is an unknown host; check that its host key is SHA256:{print}, and add it to known_hosts"
            ))
        } else {
            Err(format!(
                "the host key of {name} has changed: SHA256:{print} does not match known_hosts; find out why before you update that"
            ))
        }
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::mutation::for_each_mutation;

    /// The hashed name is `[hashed.example]:2222`, and the keys are the words that they encode.
    const FILE: &str = "\u{feff}git.example,192.0.2.1 ssh-rsa b25l comment\r\n\
        # other.example ssh-rsa b25l\n\n\
        [git.example]:2222 ssh-ed25519 dHdv\n\
        |1|pLe5OYiH6SP3SY8PeXjZHrVnmR8=|YQkxAHUqx3be6DHWSWizY/hSjv8= ssh-ed25519 b25l\n\
        *.Corp.example,!old.corp.example ssh-ed25519 dHdv\n\
        @cert-authority * ssh-ed25519 b25l\n\
        @revoked a.corp.example ssh-ed25519 dHdv\n";

    fn verdict(file: &str, host: &str, port: u16, key: &str) -> String {
        KnownHost::find(file, host, port).check(key.as_bytes()).err().unwrap_or("accepted".into())
    }

    #[test]
    fn a_key_counts_only_for_the_host_and_port_of_its_line() {
        for (host, port, key, words) in [
            ("git.example", 22, "one", "accepted"),
            ("192.0.2.1", 22, "one", "accepted"),
            ("git.example", 2222, "two", "accepted"),
            ("hashed.example", 2222, "one", "accepted"),
            ("b.corp.example", 22, "two", "accepted"),
            ("git.example", 22, "two", "has changed"),
            ("git.example", 2223, "one", "unknown host"),
            ("hashed.example", 22, "one", "unknown host"),
            ("old.corp.example", 22, "two", "unknown host"),
            ("other.example", 22, "one", "unknown host"),
            ("a.corp.example", 22, "two", "revoked"),
        ] {
            assert!(verdict(FILE, host, port, key).contains(words), "{host}:{port}");
        }
    }

    #[test]
    fn the_kinds_on_file_are_asked_for_first() {
        let supported = ["ssh-ed25519", "ssh-ed25519-cert-v01@openssh.com", "rsa-sha2-512", "ssh-rsa"];
        let asked = KnownHost::find(FILE, "git.example", 22).preference(&supported);
        assert_eq!(asked, ["rsa-sha2-512", "ssh-rsa", "ssh-ed25519"]);
    }

    #[test]
    fn a_mangled_file_accepts_no_key_that_it_does_not_hold() {
        for_each_mutation(FILE, |file| {
            for (host, port) in [("git.example", 22), ("hashed.example", 2222), ("a.corp.example", 22)] {
                assert_ne!(verdict(file, host, port, "a stranger's key"), "accepted", "{file}");
                assert!(verdict(file, host, port, "one") != "accepted" || file.contains("b25l"), "{file}");
            }
        });
    }
}

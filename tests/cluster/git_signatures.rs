//! Commits and tags signed by the real `ssh-keygen` and `gpg`.

use crate::git::{SshKey, keys, render, ssh_key, world_with_a_commit};
use espalier_lab::{Run, Value, World, config_map, json};

fn signing(w: &World, key: &SshKey, arguments: &[&str]) {
    w.repo.git(&[&["-c", "gpg.format=ssh", "-c", &format!("user.signingkey={}", key.file)], arguments].concat());
}

const SIGN_HEAD: &[&str] = &["commit", "-qS", "--amend", "--no-edit"];

fn render_trusting(w: &World, signers: &[(&str, &str)], mut source: Value) -> Run {
    source["verify"] = json!({"allowedSigners": keys(w, "signers", signers)});
    render(w, source)
}

#[test]
fn a_commit_needs_an_ssh_signature_by_a_listed_key_of_any_kind() {
    let w = world_with_a_commit();
    let kinds = [("ed25519", "256"), ("ecdsa", "256"), ("ecdsa", "521"), ("rsa", "4608")];
    let keys = kinds.map(|(kind, bits)| ssh_key(&w, &format!("{kind}{bits}"), &["-t", kind, "-b", bits]));
    let listed: String = keys.iter().map(|key| format!("team@example.com {}", key.public)).collect();
    let check = || render_trusting(&w, &[("allowed_signers", &listed)], json!({}));
    check().failed().says("is not signed").never_says("from-git");
    signing(&w, &ssh_key(&w, "stranger", &[]), SIGN_HEAD);
    check().failed().says("not trusted");
    for key in &keys {
        signing(&w, key, SIGN_HEAD);
        check().ok().says("from-git");
    }
    let altered = w.repo.git(&["cat-file", "commit", "HEAD"]).replace("Change manifests", "Something else");
    let altered = w.repo.git(&["hash-object", "-t", "commit", "-w", &w.write("altered", altered + "\n")]);
    w.repo.git(&["update-ref", "HEAD", &altered]);
    check().failed().says("does not match its signature");
}

#[test]
fn a_signed_tag_vouches_for_its_commit_under_its_own_name_only() {
    let w = world_with_a_commit();
    let (key, commit) = (ssh_key(&w, "key", &[]), w.repo.head());
    let listed = format!("team@example.com {}", key.public);
    let check = |source| render_trusting(&w, &[("allowed_signers", &listed)], source);
    signing(&w, &key, &["tag", "-sm", "Release", "v1.0.0"]);
    check(json!({"ref": commit})).ok().says("from-git");
    let mut server = w.repo.serve();
    check(json!({})).failed().says("is not signed");
    check(json!({"ref": commit})).ok().says("from-git");
    check(json!({"semver": "1.x"})).ok().says("from-git");

    w.repo.git(&["update-ref", "refs/tags/v1.1.0", "refs/tags/v1.0.0"]);
    check(json!({"semver": "1.x"})).failed().says("under another name");
    w.commit("a.yaml", config_map("a", "unsigned"));
    w.repo.git(&["tag", "-am", "Release", "v1.2.0"]);
    check(json!({"semver": "1.x"})).failed().says("its tag v1.2.0 is not signed");
    check(json!({"ref": w.repo.head()})).failed().says("is not signed");
    server.stop();
    check(json!({"ref": commit})).ok().says("from-git");
}

#[cfg(feature = "openpgp")]
mod openpgp {
    use super::*;
    use espalier_lab::output_of;

    /// A keyring whose clock stands in 2020, and whose agent ends with it.
    struct Keyring<'a>(&'a World);

    impl<'a> Keyring<'a> {
        fn new(w: &'a World) -> Self {
            let keyring = Self(w);
            keyring.set_day(1);
            keyring
        }

        fn set_day(&self, day: u8) {
            self.0.write(
                ".gnupg/gpg.conf",
                format!("faked-system-time 202001{day:02}T000000!\npinentry-mode loopback\nno-tty\n"),
            );
        }

        fn gpg(&self, arguments: &[&str]) -> String {
            output_of(self.0.command("gpg").args(["--batch", "--passphrase", ""]).args(arguments))
        }

        /// The fingerprint of the key that `name` got last, subkeys included.
        fn newest(&self, name: &str) -> String {
            let listing = self.gpg(&["--with-colons", "--list-keys", name]);
            listing.lines().rev().find_map(|line| line.strip_prefix("fpr:")).unwrap().trim_matches(':').to_owned()
        }

        fn generate(&self, name: &str, [kind, usage, expiry]: [&str; 3]) -> String {
            self.gpg(&["--quick-generate-key", name, kind, usage, expiry]);
            self.newest(name)
        }

        fn export(&self, key: &str) -> String {
            self.gpg(&["--armor", "--export", key])
        }

        fn signing(&self, key: &str, arguments: &[&str]) {
            let key = format!("user.signingkey={key}!");
            output_of(self.0.repo.command().env("HOME", &self.0.home).args(["-c", &key]).args(arguments));
        }
    }

    impl Drop for Keyring<'_> {
        fn drop(&mut self) {
            let _ = self.0.command("gpgconf").args(["--kill", "gpg-agent"]).status();
        }
    }

    #[test]
    fn a_commit_or_tag_needs_a_signature_by_a_key_on_file() {
        let w = world_with_a_commit();
        let ring = Keyring::new(&w);
        let [one, two] =
            [("one", "ed25519"), ("two", "rsa2048")].map(|(name, kind)| ring.generate(name, [kind, "sign", "never"]));
        let both = (ring.export(&one) + &ring.export(&two)).replace('\n', "\r\n");
        ring.signing(&one, &["tag", "-sm", "Release", "v1"]);
        render_trusting(&w, &[("team.asc", &both)], json!({"ref": "v1"})).ok().says("from-git");
        ring.signing(&two, SIGN_HEAD);
        render_trusting(&w, &[("team.asc", &both)], json!({})).ok().says("from-git");
        let others = [("one.asc", ring.export(&one)), ("two.txt", ring.export(&two)), ("x.asc", "junk".into())];
        let others = others.each_ref().map(|(name, text)| (*name, text.as_str()));
        render_trusting(&w, &others, json!({})).failed().says("no trusted").says("x.asc cannot be read");
    }

    #[test]
    fn an_expired_or_revoked_key_or_subkey_is_not_trusted() {
        let w = world_with_a_commit();
        let ring = Keyring::new(&w);
        let check = |copies: &[&str]| render_trusting(&w, &[("team.asc", &copies.concat())], json!({}));
        let primary = ring.generate("team", ["ed25519", "sign", "1y"]);
        ring.gpg(&["--quick-add-key", &primary, "ed25519", "sign", "1y"]);
        let subkey = ring.newest("team");
        ring.signing(&subkey, SIGN_HEAD);
        let expired = ring.export(&primary);
        check(&[&expired]).failed().says("has expired");
        ring.set_day(2);
        ring.gpg(&["--quick-set-expire", &primary, "never"]);
        check(&[&ring.export(&primary)]).failed().says("has expired");
        ring.gpg(&["--quick-set-expire", &primary, "never", &subkey]);
        let valid = ring.export(&primary);
        check(&[&expired, &valid]).ok().says("from-git");

        ring.set_day(3);
        w.tool("gpg", &["--command-fd=0", "--edit-key", &primary]).stdin("key 1\nrevkey\ny\n0\n\ny\nsave\n").run().ok();
        check(&[&valid, &ring.export(&primary)]).failed().says("is revoked");
        ring.signing(&primary, SIGN_HEAD);
        check(&[&ring.export(&primary)]).ok();
        let revocation =
            std::fs::read_to_string(w.home.join(format!(".gnupg/openpgp-revocs.d/{primary}.rev"))).unwrap();
        ring.gpg(&["--import", &w.write("revocation", revocation.replace(":-----BEGIN", "-----BEGIN"))]);
        check(&[&ring.export(&primary)]).failed().says("is revoked");
    }
}

//! Files that are encrypted for PGP keys, which the real gpg makes.

use super::*;

/// The keyring of whoever runs the agent. gpg's own agent ends with it.
pub struct Keyring<'a> {
    w: &'a World,
    /// A short path, for the agent's socket.
    _folder: tempfile::TempDir,
}

impl<'a> Keyring<'a> {
    pub fn new(w: &'a World) -> Self {
        let folder = tempfile::tempdir().unwrap();
        w.set_env("GNUPGHOME", folder.path());
        Self { w, _folder: folder }
    }

    fn gpg(&self, passphrase: &str, arguments: &[&str]) -> String {
        let quiet = ["--batch", "--armor", "--pinentry-mode=loopback", "--passphrase", passphrase];
        self.w.tool("gpg", &quiet).args(arguments).run().ok().out
    }

    /// Makes a key with a subkey for encryption. Returns its fingerprint and its export.
    pub fn generate(&self, name: &str, algorithm: &str, passphrase: &str) -> (String, String) {
        self.gpg(passphrase, &["--quick-generate-key", name, "ed25519", "cert"]);
        let listing = self.gpg("", &["--with-colons", "--list-keys", &format!("={name}")]);
        let fingerprint = listing.lines().find_map(|line| line.strip_prefix("fpr")).unwrap().replace(':', "");
        self.gpg(passphrase, &["--quick-add-key", &fingerprint, algorithm, "encr"]);
        let export = self.gpg(passphrase, &["--export-secret-keys", &fingerprint]);
        (fingerprint, export)
    }
}

impl Drop for Keyring<'_> {
    fn drop(&mut self) {
        _ = self.w.command("gpgconf").args(["--kill", "gpg-agent"]).status();
    }
}

#[test]
fn only_the_syncs_own_pgp_key_opens_a_file_and_no_gpg_is_needed() {
    let w = world();
    let ring = Keyring::new(&w);
    let (team, key) = ring.generate("team", "rsa2048", "");
    let (_, stranger) = ring.generate("stranger", "cv25519", "");
    seal_with(&w, "c.yaml", config_map("c", "marker-plain"), &["--pgp", &team]);
    for flags in [&[][..], &["--cloud-identity"]] {
        rendering(&w, keyed(&w, &[("sops.asc", &stranger)])).args(flags).run().failed().says("c.yaml").says(&team);
    }
    let subkeys = ring.gpg("", &["--export-secret-subkeys", &team]);
    only_on_path(&w, "sops");
    for file in [&key, &subkeys, &format!("\u{feff}{}", key.replace('\n', "\r\n")), &format!("{stranger}{key}")] {
        assert_eq!(value(render(&w, keyed(&w, &[("a.asc", "junk"), ("b.asc", file)]))), "marker-plain");
    }
    w.set_env("PATH", espalier_lab::tools::search_path());
    w.tool("grep", &["-rl", "marker-plain", "."]).run().exits(1);
}

#[test]
fn a_pgp_key_that_cannot_be_used_says_why() {
    let w = world();
    let ring = Keyring::new(&w);
    let (locked, key) = ring.generate("locked", "cv25519", "a long passphrase");
    seal_with(&w, "c.yaml", config_map("c", "marker"), &["--pgp", &locked]);
    let public = ring.gpg("", &["--export", &locked]);
    for (file, complaint) in [(&*key, "a passphrase"), (&public, "no private key"), (&key[..200], "no private key")] {
        let run = render(&w, keyed(&w, &[("team.asc", file)])).failed();
        run.says("team.asc in decryption.credentials").says(complaint).never_says(&key[50..70]);
    }
}

#[test]
fn a_threshold_of_key_groups_is_met_by_keys_of_different_kinds_in_every_format() {
    let w = world();
    let ring = Keyring::new(&w);
    let [(one, first), (two, second)] = ["one", "two"].map(|name| ring.generate(name, "cv25519", ""));
    new_key(&w, "keys");
    let age = fs::read_to_string(w.home.join("keys/main.agekey")).unwrap();
    let groups = json!([{"pgp": [one]}, {"age": [w.age_recipient("keys")]}, {"pgp": [two]}]);
    w.write(".sops.yaml", json!({"creation_rules": [{"shamir_threshold": 2, "key_groups": groups}]}));
    let files = [("a.ini", "[a]\nb = c\n"), ("a.txt", "text\n"), ("a.yaml", "a: b\n"), ("a.env", "A=b\n")];
    files.iter().for_each(|(file, content)| drop(seal_with(&w, file, *content, &[])));
    w.repo.write("kustomization.yaml", "secretGenerator: [{name: s, files: [a.ini, a.txt, a.yaml, a.env]}]\n");
    let keys = [("1.asc", &*first), ("age.agekey", &age), ("2.asc", &second)];
    for pair in [[keys[0], keys[1]], [keys[0], keys[2]], [keys[1], keys[2]]] {
        let data = &items(render(&w, keyed(&w, &pair)))[0]["data"];
        files.iter().for_each(|(file, content)| assert_eq!(unbase64(&data[file]), content.as_bytes()));
    }
    for key in keys {
        render(&w, keyed(&w, &[key])).failed().says("needs 2 of its 3 key groups");
    }
}

#[test]
fn a_key_on_another_curve_is_told_the_supported_ones_and_hides_no_other_key() {
    let w = world();
    let ring = Keyring::new(&w);
    for curve in ["brainpoolP256r1", "secp256k1"] {
        let (fingerprint, key) = ring.generate(curve, curve, "");
        seal_with(&w, "c.yaml", config_map("c", "word"), &["--pgp", &fingerprint]);
        render(&w, keyed(&w, &[("team.asc", &key)])).failed().says("Curve25519 or NIST P-256");
    }
    for curve in ["nistp256", "nistp384", "nistp521"] {
        let (fingerprint, _) = ring.generate(curve, curve, "");
        seal_with(&w, "c.yaml", config_map("c", "word"), &["--pgp", &fingerprint]);
        let all = ring.gpg("", &["--export-secret-keys"]);
        assert_eq!(value(render(&w, keyed(&w, &[("all.asc", &all)]))), "word");
    }
}

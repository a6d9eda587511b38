//! Files that SOPS has encrypted.

mod clouds;
#[cfg(feature = "openpgp")]
mod pgp;
mod vault;

use super::*;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use espalier_lab::{Content, Reply, Server, config_map, secret, unbase64};
use std::io::Read as _;

/// Makes an age key in the folder `name`, and returns the Sync's setting for it.
fn new_key(w: &World, name: &str) -> Value {
    w.age_key(name);
    json!({"credentials": {"dir": w.home.join(name)}})
}

/// A spec whose credentials are exactly these files.
fn keyed(w: &World, files: &[(&str, &str)]) -> Value {
    let folder = w.home.join("credentials");
    _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    files.iter().for_each(|(name, content)| fs::write(folder.join(name), content).unwrap());
    json!({"decryption": {"credentials": {"dir": folder}}})
}

/// What the first rendered ConfigMap holds.
#[track_caller]
fn value(run: Run) -> Value {
    items(run)[0]["data"]["value"].clone()
}

/// Writes `file` to the repository, encrypted for the key in `keys`, and returns the ciphertext.
fn seal(w: &World, file: &str, content: impl Content, flags: &[&str]) -> String {
    seal_with(w, file, content, &[&["--age", &w.age_recipient("keys")], flags].concat())
}

/// Like `seal`, for the keys that `flags` or `.sops.yaml` name.
fn seal_with(w: &World, file: &str, content: impl Content, flags: &[&str]) -> String {
    let plain = w.write(&format!("plain/{file}"), content);
    let sealed = w.tool("sops", &["encrypt"]).args(flags).args([&plain]).run().ok().out;
    fs::remove_file(plain).unwrap();
    w.repo.write(file, sealed.as_str());
    sealed
}

#[test]
fn manifests_are_decrypted_only_with_the_syncs_own_key() {
    let w = world();
    let (right, wrong) = (new_key(&w, "keys"), new_key(&w, "other"));
    let objects = [secret("s", json!({"word": "marker-one"})), config_map("c", "marker-two")];
    let sealed = seal(&w, "s.yaml", objects, &["--encrypted-regex", "^(data|stringData)$"]);
    seal(&w, "whole.json", config_map("whole", "marker-three").to_string(), &[]);
    w.repo.write("s.yaml", format!("\u{feff}{}", sealed.replace('\n', "\r\n"))).commit();
    w.set_env("SOPS_AGE_KEY_FILE", w.home.join("keys/main.agekey"));
    w.sync(&[]).failed().says("s.yaml").says("decryption.credentials");
    w.sync_with(json!({"decryption": wrong})).failed().says("not encrypted for any age key");
    assert!(!w.exists("secrets", "s"));
    w.run(&["diff", "--config", &w.config(w.document("shop", json!({"decryption": right})))])
        .exits(1)
        .says("whole")
        .never_says("marker");
    let run = w.sync_with(json!({"decryption": right})).ok();
    assert_eq!(unbase64(&w.get("secrets", "s")["data"]["word"]), b"marker-one");
    assert_eq!([w.value("c"), w.value("whole")], ["marker-two", "marker-three"]);
    assert_eq!(run.object("c")["source"]["line"], sealed.lines().position(|line| line == "---").unwrap() + 2);
}

#[test]
fn a_file_changed_after_it_was_encrypted_is_refused() {
    let w = world();
    let decryption = new_key(&w, "keys");
    let sealed = seal(&w, "s.yaml", secret("first", json!({"word": "marker"})), &["--encrypted-regex", "^stringData$"]);
    w.repo.write("s.yaml", sealed.replace("first", "second"));
    render(&w, json!({"decryption": decryption})).failed().says("s.yaml: it was changed").never_says("marker");
}

#[test]
fn generator_inputs_are_decrypted_and_no_plaintext_is_left() {
    let w = world();
    let decryption = new_key(&w, "keys");
    let inputs = [("a.ini", "[a]\nb = marker-ini\n"), ("a.txt", "marker-text\n"), ("a.yaml", "a: marker-yaml\n")];
    for (file, content) in inputs.into_iter().chain([("a.env", "WORD=marker-env\n")]) {
        seal(&w, file, content, &[]);
    }
    let generator = "secretGenerator: [{name: s, envs: [a.env], files: [a.ini, a.txt, a.yaml]}]\n";
    w.repo.write("kustomization.yaml", generator);
    render(&w, json!({})).failed().says("a.env is encrypted");
    only_on_path(&w, "sops");
    let folders = only_on_path(&w, "kustomize");
    let data = &items(render(&w, json!({"decryption": decryption})))[0]["data"];
    for (key, content) in inputs.into_iter().chain([("WORD", "marker-env")]) {
        assert_eq!(String::from_utf8(unbase64(&data[key])).unwrap(), content);
    }
    w.repo.write("kustomization.yaml", format!("{generator}patches: [{{path: a.yaml}}]"));
    render(&w, json!({"decryption": decryption})).failed().never_says("marker");
    let folders = fs::read_to_string(folders).unwrap();
    assert!(folders.lines().count() == 10 && folders.lines().all(|folder| !Path::new(folder).exists()), "{folders}");
    w.set_env("PATH", espalier_lab::tools::search_path());
    w.tool("grep", &["-rl", "marker-", "."]).run().exits(1);
}

#[test]
fn values_files_are_decrypted_and_other_keys_files_do_not_get_in_the_way() {
    let w = world();
    let decryption = new_key(&w, "keys");
    helm::chart(&w, "web", "", "{{ .Values.word | default \"none\" }}");
    seal(&w, "web/secrets.yaml", "word: marker-word\n", &[]);
    assert_eq!(items(render(&w, json!({})))[0]["data"]["value"], "none");
    let mut spec = json!({"source": {"path": "web"}, "helm": {"valuesFiles": ["secrets.yaml"]}});
    render(&w, spec.clone()).failed().says("web/secrets.yaml is encrypted");
    spec["decryption"] = decryption;
    assert_eq!(items(render(&w, spec))[0]["data"]["value"], "marker-word");
    helm::chart(&w, "web", "", "{{ .Files.Get \"secrets.yaml\" | quote }}");
    render(&w, json!({})).failed().says("web/secrets.yaml is encrypted");
}

#[test]
fn sops_asks_no_key_service_that_a_file_lists() {
    let w = world();
    let (right, wrong) = (new_key(&w, "keys"), new_key(&w, "other"));
    let vault = Server::http(|_| Reply::new(403, ""));
    let sealed = seal(&w, "s.yaml", config_map("c", "word"), &[]);
    let entry = json!([{"vault_address": vault.url, "engine_path": "sops", "key_name": "k", "created_at": "2026-01-01T00:00:00Z", "enc": "x"}]);
    w.repo.write("s.yaml", sealed.replace("\nsops:\n", &format!("\nsops:\n    hc_vault: {entry}\n")));
    assert_eq!(names(render(&w, json!({"decryption": right}))), ["c"]);
    render(&w, json!({"decryption": wrong})).failed();
    assert!(vault.requests().is_empty());
    // sops on its own does ask.
    w.tool("sops", &["decrypt", "repo/s.yaml"]).run().exits(128);
    assert!(!vault.requests().is_empty());
}

#[test]
fn a_charts_encrypted_files_are_stored_as_they_are_committed() {
    let w = world();
    let spec = json!({"source": {"path": "web"}, "decryption": new_key(&w, "keys")});
    helm::chart(&w, "web", "", "{{ .Files.Get \"read.yaml\" | sha256sum }}-{{ randAlphaNum 20 }}");
    seal(&w, "web/read.yaml", "word: marker-read\n", &[]);
    let sealed = seal(&w, "web/prod.yaml", "word: marker-prod\n", &[]);
    w.repo.commit();
    w.sync_with(spec.clone()).ok();
    let pieces = w.list("secrets").into_iter().flat_map(|it| it["data"].as_object().cloned().unwrap_or_default());
    let mut stored = String::new();
    for (_, piece) in pieces {
        _ = flate2::read::GzDecoder::new(&unbase64(&piece)[..]).read_to_string(&mut stored);
    }
    assert!(stored.contains(&BASE64_STANDARD.encode(sealed)));
    assert!(!stored.contains(&BASE64_STANDARD.encode("word: marker-prod\n")));
    w.commit("web/README.md", "Words.\n");
    let mark = w.mark();
    w.sync_with(spec).ok();
    assert!(w.object_writes(mark).is_empty());
}

#[test]
fn credentials_are_needed_only_once_a_file_is_encrypted() {
    let w = world();
    new_key(&w, "keys");
    let absent = |credentials: Value| json!({"decryption": {"credentials": credentials}});
    let cases = [
        (absent(json!({"secretRef": {"name": "absent"}})), "there is no Secret \"absent\""),
        (absent(json!({"dir": w.home.join("absent")})), "cannot read"),
        (keyed(&w, &[("a.agekey", "junk"), ("sops.aws-kms", "["), ("ca.crt", "junk")]), "any age key"),
        (json!({"decryption": {}}), "any age key"),
    ];
    w.repo.write("a.yaml", config_map("a", "1"));
    cases.iter().for_each(|(spec, _)| assert_eq!(names(render(&w, spec.clone())), ["a"]));
    seal(&w, "c.yaml", config_map("c", "word"), &[]);
    for (spec, complaint) in cases {
        let said = render(&w, spec).failed().says("c.yaml").text().replace('\\', "");
        assert!(said.contains(complaint), "{said}");
    }
}

#[test]
fn a_file_of_plain_and_encrypted_documents_is_named_as_such() {
    let w = world();
    let spec = json!({"decryption": new_key(&w, "keys")});
    let (sealed, plain) = (seal(&w, "c.yaml", config_map("c", "word"), &[]), config_map("plain", "1"));
    for mixed in [format!("---\n{plain}\n---\n{sealed}"), format!("{sealed}---\n{plain}\n")] {
        w.repo.write("c.yaml", mixed);
        render(&w, spec.clone()).failed().says("c.yaml:").says("mixes plain and encrypted documents");
    }
}

/// What `render` and `diff` print for the repository.
fn shown(w: &World, spec: &Value) -> [Run; 2] {
    w.repo.commit();
    let config = w.config(w.document("app", spec.clone()));
    [w.run(&["render", "--config", &config]).ok(), w.run(&["diff", "--config", &config]).exits(1)]
}

#[test]
fn the_values_that_are_parsed_from_a_file_in_the_binary_format_are_masked() {
    let w = world();
    let mut spec = json!({"decryption": new_key(&w, "keys")});
    let map = |key: &str| {
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: whole\n  labels:\n    {key}\ndata:\n  a: marker-map\n"
        )
    };
    seal(&w, "a.env.enc", "WORD=marker-env\n", &[]);
    seal(&w, "c.yaml.enc", map("tier: one"), &[]);
    let generators =
        ["configMapGenerator", "secretGenerator"].map(|it| format!("{it}: [{{name: g, envs: [a.env.enc]}}]\n"));
    w.repo.write("kustomization.yaml", format!("resources: [c.yaml.enc]\n{}", generators.concat()));
    for run in shown(&w, &spec) {
        run.says("name: whole").says("WORD").never_says("marker").never_says(&BASE64_STANDARD.encode("marker-env"));
    }
    seal(&w, "c.yaml.enc", map("app: whole\n    tier: marker label"), &[]);
    w.repo.commit();
    let run = w.sync_with(spec.clone()).failed().says("Invalid value").never_says("marker");
    assert!(run.report()["errors"][0]["message"].as_str().unwrap().contains("/whole ("), "{run:?}");

    helm::chart(&w, "web", "", "{{ .Values.db.word }}");
    seal(&w, "web/values.enc", "db:\n  word: marker-values\n", &[]);
    spec["source"] = json!({"path": "web"});
    spec["helm"] = json!({"valuesFiles": ["values.enc"]});
    for run in shown(&w, &spec) {
        run.says("***").never_says("marker");
    }
}

#[test]
fn decrypted_content_that_is_not_text_is_masked() {
    let w = world();
    let mut spec = json!({"decryption": new_key(&w, "keys")});
    let key: Vec<u8> = (0..=255).rev().collect();
    let encoded = BASE64_STANDARD.encode(&key);
    let assert_masked = |spec: &Value| {
        for text in shown(&w, spec).map(|run| run.says("***").text()) {
            assert!((0..encoded.len() - 12).all(|at| !text.contains(&encoded[at..at + 12])), "{text}");
        }
    };
    seal(&w, "key.der", key.clone(), &[]);
    let generators =
        ["configMapGenerator", "secretGenerator"].map(|it| format!("{it}: [{{name: g, files: [key.der]}}]\n"));
    w.repo.write("kustomization.yaml", generators.concat());
    assert_masked(&spec);

    helm::chart(&w, "web", "", "{{ .Files.Get \"ks.p12\" | b64enc | quote }}");
    seal(&w, "web/ks.p12", key, &[]);
    spec["source"] = json!({"path": "web"});
    assert_eq!(value(render(&w, spec.clone())), encoded);
    assert_masked(&spec);
}

//! Encrypted and cluster-only values, with no key and no cluster.

use super::*;

const VALUES: [&str; 2] = ["--encrypted-regex", "^(data|stringData)$"];

/// A checkout, and beside it the folder `keys` with an age key.
fn keyed() -> World {
    let w = checkout();
    w.age_key("keys");
    w
}

fn seal(w: &World, file: &str, content: impl Content, flags: &[&str]) {
    let recipient = w.age_recipient("keys");
    let plain = w.write(&format!("plain/{file}"), content);
    w.repo.write(file, w.tool("sops", &["encrypt", "--age", &recipient]).args(flags).args([&plain]).run().ok().out);
}

/// Edits one value as people do, which leaves the others' ciphertext as it is.
fn set(w: &World, file: &str, key: &str, value: &str) {
    let edit = w.tool("sops", &["set", &w.repo.path.join(file).to_string_lossy(), key, value]);
    edit.env("SOPS_AGE_KEY_FILE", w.home.join("keys/main.agekey")).run().ok();
}

fn discreet(run: Run) -> Run {
    run.never_says("marker").never_says("ENC[").never_says(&base64("marker"))
}

fn rendered(w: &World, flags: &[&str]) -> (Run, impl Fn(&str) -> Value + use<>) {
    let run = w.espalier(&["render", "--placeholders", "-o", "json"]).args(flags).current_dir(&w.repo.path).run().ok();
    let items = run.json()["items"].as_array().unwrap().clone();
    (discreet(run), move |name: &str| {
        items.iter().find(|it| it["metadata"]["name"] == name).cloned().unwrap_or_default()
    })
}

#[test]
fn a_changed_ciphertext_shows_as_a_change_of_its_key_and_an_unchanged_one_is_only_listed() {
    let w = keyed();
    seal(&w, "apps/s.yaml", secret("login", json!({"user": "marker-user", "word": "marker-one"})), &VALUES);
    w.repo.write("cluster/all.yaml", plain(&w, "apps")).write("apps/a.yaml", config_map("a", "1")).commit();
    w.repo.write("README.md", "Words.\n");
    propose(&w).ok().says("apps/s.yaml is encrypted").says("Secret/login");
    again(&w, "text").ok().never_says("login");
    w.repo.write("apps/a.yaml", config_map("a", "2"));
    assert_eq!(changes(&propose(&w).exits(1)), ["update a"]);
    again(&w, "text").exits(1).says("Secret/login");

    set(&w, "apps/s.yaml", r#"["stringData"]["word"]"#, r#""marker-two""#);
    assert_eq!(changes(&discreet(propose(&w).exits(1))), ["update login"]);
    let run = discreet(again(&w, "text").exits(1)).says("changes for Secret/login stringData.word\n");
    run.says("+  word: ").never_says("+  user: ");
}

#[test]
fn a_key_that_is_at_hand_is_used() {
    let w = keyed();
    let content = secret("login", json!({"word": "marker"}));
    for _ in 0..2 {
        seal(&w, "s.yaml", &content, &VALUES);
        w.repo.commit();
    }
    against(&w, "HEAD~1", &["--dir", "."]).exits(1);
    against(&w, "HEAD~1", &["--dir", ".", "--decryption-dir", "../keys"]).ok().never_says("placeholder");
    w.age_key("other");
    against(&w, "HEAD~1", &["--dir", ".", "--decryption-dir", "../other"]).exits(1).says("placeholder");
    w.sync(&[]).failed().says("s.yaml is encrypted");
}

#[test]
fn every_format_gives_placeholders_of_the_right_type() {
    let w = keyed();
    let encoded = manifest("v1", "Secret", "encoded").with(json!({"data": {"word": base64("marker")}}));
    seal(&w, "secret.json", encoded.to_string(), &VALUES);
    seal(&w, "web.yaml", deployment("web", 3, "marker"), &["--encrypted-regex", "^(replicas|image)$"]);
    seal(&w, "whole.yaml", secret("whole", json!({"word": "marker"})).within("shop"), &[]);
    seal(&w, "vars.env", "# marker\nWORD=marker\n", &[]);
    seal(&w, "app.ini", "[db]\nword = marker\n", &[]);
    seal(&w, "key.bin", "marker", &[]);
    let generator = json!({"name": "files", "envs": ["vars.env"], "files": ["app.ini", "key.bin"], "options": {"disableNameSuffixHash": true}});
    let kustomization =
        json!({"resources": ["secret.json", "web.yaml", "whole.yaml"], "configMapGenerator": [generator]});
    w.repo.write("kustomization.yaml", kustomization.to_string()).commit();
    let (run, object) = rendered(&w, &["--dir", "."]);
    for file in ["secret.json", "web.yaml", "whole.yaml", "vars.env", "app.ini", "key.bin"] {
        assert!(run.err.contains(&format!("{file} is encrypted")), "{run:?}");
    }
    assert!(unbase64(&object("encoded")["data"]["word"]).starts_with(b"placeholder"));
    assert!(object("web")["spec"]["replicas"].is_u64());
    let files = object("files")["data"].take();
    assert_eq!(files.as_object().unwrap().keys().collect::<Vec<_>>(), ["WORD", "app.ini", "key.bin"]);
    assert!(files["app.ini"].as_str().unwrap().starts_with("[db]\nword = placeholder"), "{files}");
    w.kubectl_with(&["apply", "--dry-run=server", "-f", "-"], run.out.as_str());

    seal(&w, "key.bin", "marker-two", &[]);
    set(&w, "whole.yaml", r#"["stringData"]["word"]"#, r#""marker-two""#);
    let run = discreet(against(&w, "HEAD", &["--dir", ".", "-o", "json"]).exits(1));
    assert_eq!(run.tally(), "unchanged 2, update 2");
}

#[test]
fn a_chart_renders_with_encrypted_values_and_a_change_that_no_object_shows_is_named() {
    let w = keyed();
    let from = json!({"valuesFrom": [{"kind": "Secret", "name": "values"}]});
    let files = json!({"chart": {"spec": {"valuesFiles": ["chart/values.yaml", "secret-values.yaml"]}}});
    w.repo.write_all(CHART).write("cluster/all.yaml", [release(&w, "from", from), release(&w, "file", files)]);
    w.repo.write("chart/values.schema.json", r#"{"required": ["enabled"]}"#);
    seal(&w, "cluster/values.yaml", secret("values", json!({"values.yaml": "enabled: true\nvalue: marker"})), &VALUES);
    seal(&w, "secret-values.yaml", "enabled: true\nvalue: marker\n", &[]);
    w.repo.commit();
    set(&w, "secret-values.yaml", r#"["enabled"]"#, "false");
    set(&w, "cluster/values.yaml", r#"["stringData"]["values.yaml"]"#, r#""value: marker-two""#);
    let run = discreet(propose(&w).exits(1));
    assert_eq!(changes(&run), ["update values"]);
    assert_eq!(entry(&run, "file")["differences"], json!(["the ciphertext in secret-values.yaml changes for enabled"]));
    assert!(entry(&run, "from")["differences"].to_string().contains("values changes for values.yaml"), "{run:?}");
    set(&w, "secret-values.yaml", r#"["value"]"#, r#""marker-two""#);
    assert_eq!(changes(&discreet(propose(&w).exits(1))), ["update file-note"]);
}

#[test]
fn what_only_the_cluster_has_is_listed_and_never_read() {
    let w = checkout();
    w.create("secrets", secret("vars", json!({"TEAM": "marker"})));
    let other = Repo::init(&w.home.join("other"));
    other.write("a.yaml", config_map("fetched", "1")).commit();
    let values = json!([{"secretRef": {"name": "values"}}, {"secretRef": {"name": "one"}, "key": "word", "targetPath": "value"}]);
    let login = json!({"repo": other.url(), "path": ".", "credentials": {"secretRef": {"name": "login"}}});
    w.repo.write_all(CHART).write("names/a.yaml", config_map("${TEAM}-app", "${SIZE:=small}"));
    w.repo.write("espalier.yaml", [
        w.document("names", json!({"source": {"repo": null, "dir": "names"}, "substitute": {"from": [{"secretRef": {"name": "vars"}}]}})),
        w.document("chart", json!({"source": {"repo": null, "dir": "chart"}, "helm": {"valuesFrom": values}})),
        of_origin(&w, "private", json!({"source": login})),
    ]);
    w.repo.commit();
    let mark = w.mark();
    let (run, object) = rendered(&w, &["--config", "espalier.yaml"]);
    let compared = against(&w, "HEAD", &["--config", "espalier.yaml", "-o", "json"]).ok();
    assert_eq!(w.requests(mark).len(), 0);
    for name in ["vars", "values", "one", "login"].map(|name| format!("Secret/{}/{name} ", w.ns)) {
        assert!(run.err.contains(&name) && compared.out.contains(&name), "{name}: {run:?} {compared:?}");
    }
    assert!(object("chart-note")["data"]["value"].as_str().unwrap().starts_with("placeholder"));
    assert!(object("fetched").is_object() && run.out.contains("small"));
    w.kubectl_with(&["apply", "--dry-run=server", "-f", "-"], run.out.as_str());
}

#[test]
fn a_root_that_was_drafted_with_placeholders_applies_the_real_values() {
    let w = keyed();
    let key =
        secret("sops-age", json!({"main.agekey": std::fs::read_to_string(w.home.join("keys/main.agekey")).unwrap()}));
    w.create("secrets", key.clone());
    seal(&w, "cluster/secrets.yaml", [key, secret("vars", json!({"WORD": "real"}))], &VALUES);
    let own = kustomization(
        &w,
        "flux-system",
        json!({
            "path": "cluster", "decryption": {"provider": "sops", "secretRef": {"name": "sops-age"}},
            "postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]},
        }),
    );
    w.repo.write("cluster/own.yaml", own).write("cluster/a.yaml", config_map("a", "${WORD}"));
    expand(&w, &["--adopt"]).ok().never_says("placeholder");
    assert_eq!(w.value("a"), "real");
}

#[test]
fn a_render_with_placeholders_masks_every_secret_and_one_without_says_which_it_does_not() {
    use std::os::unix::fs::PermissionsExt as _;
    let w = keyed();
    let encoded = manifest("v1", "Secret", "encoded").with(json!({"data": {"word": base64("marker")}}));
    w.repo.write("open/a.yaml", [secret("bare", json!({"word": "marker", "pin": "x7"})), encoded]);
    seal(&w, "sealed.yaml", secret("sealed", json!({"word": "marker"})), &VALUES);
    let render = |flags: &[&str]| {
        w.espalier(&["render", "--name", "app", "--dir", "."]).args(flags).current_dir(&w.repo.path).run().ok()
    };
    let out = w.home.join("out");
    let to_folder = ["--output-dir", out.to_str().unwrap()];
    let written = || std::fs::read_to_string(out.join("app.yaml")).unwrap();

    let run = discreet(render(&["--placeholders"])).says("masked in 2 objects").never_says("x7");
    let run = run.says("word: placeholder").never_says("not masked");
    render(&[&["--placeholders"][..], &to_folder].concat()).says("masked in 2 objects");
    assert_eq!(written(), run.out);
    render(&["--placeholders", "--show-secrets"]).says("word: marker").never_says("masked");

    render(&["--path", "open"]).says("word: marker").says("values are not masked in 2 Secrets");
    render(&[&["--path", "open"][..], &to_folder].concat()).says("values are not masked in 2 Secrets");
    assert_eq!(std::fs::metadata(out.join("app.yaml")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_change_of_recipients_alone_is_shown_with_or_without_a_key() {
    let w = keyed();
    seal(&w, "plain/s.yaml", secret("login", json!({"word": "marker"})), &VALUES);
    seal(&w, "built/vars.env", "WORD=marker\n", &[]);
    w.repo.write("built/kustomization.yaml", "secretGenerator: [{name: vars, envs: [vars.env]}]\n").commit();
    let own = w.age_recipient("keys");
    let other = w.age_key("other");
    let update_keys = |recipients: &str| {
        let rules = w.write("rules.yaml", format!("creation_rules: [{{age: '{recipients}'}}]\n"));
        for file in ["plain/s.yaml", "built/vars.env"] {
            let update = w.tool("sops", &["--config", &rules, "updatekeys", "--yes", file]).current_dir(&w.repo.path);
            update.env("SOPS_AGE_KEY_FILE", w.home.join("keys/main.agekey")).run().ok();
        }
        w.repo.commit();
    };
    let change = "the recipients of built/vars.env, plain/s.yaml change: this";
    update_keys(&format!("{own},{other}"));
    for flags in [&["--dir", "."][..], &["--dir", ".", "--decryption-dir", "../keys"]] {
        discreet(against(&w, "HEAD~1", flags).exits(1)).says(&format!("{change} adds age {other}\n"));
    }
    update_keys(&other);
    against(&w, "HEAD~1", &["--dir", ".", "-o", "markdown"]).exits(1).says(&format!("removes age {own}"));
}

#[test]
fn encrypted_files_that_a_change_leaves_without_decryption_are_named() {
    let w = keyed();
    let decrypting = |name: &str| {
        kustomization(&w, "apps", json!({"decryption": {"provider": "sops", "secretRef": {"name": name}}}))
    };
    let differences = || entry(&propose(&w).exits(1), "apps")["differences"].to_string();
    seal(&w, "apps/s.yaml", secret("login", json!({"word": "marker"})), &VALUES);
    w.repo.write("cluster/all.yaml", decrypting("old-key")).commit();
    w.repo.write("cluster/all.yaml", decrypting("new-key"));
    assert!(differences().contains(r#"secretRef.name changes from \"old-key\" to \"new-key\""#));
    w.repo.write("cluster/all.yaml", plain(&w, "apps"));
    assert!(differences().contains("decryption is removed, so the agent cannot read the encrypted apps/s.yaml"));
    seal(&w, "apps/t.yaml", secret("other", json!({"word": "marker"})), &VALUES);
    assert_eq!(differences(), r#"["decryption is not set, so the agent cannot read the encrypted apps/t.yaml"]"#);
}

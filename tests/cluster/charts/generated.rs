//! Nothing is generated twice.

use super::*;

fn installed() -> (World, (Value, Value)) {
    let w = chart();
    w.commit("templates/login.yaml", LOGIN);
    w.sync(&[]).ok();
    let passwords = login(&w);
    (w, passwords)
}

/// The names of the ledger's Secrets that hold output.
fn pieces(w: &World) -> Vec<String> {
    w.names("secrets").into_iter().filter(|name| name.contains(".chart-")).collect()
}

#[test]
fn nothing_but_a_change_to_the_chart_or_its_values_writes_anything() {
    let (w, passwords) = installed();
    assert_at_rest(&w);
    for (file, content) in [
        ("README.md", "Words.\n"),
        ("values-staging.yaml", "value: other\n"),
        ("values.yaml", "# A comment.\r\n{\"value\": one}\r\n"),
        ("templates/NOTES.txt", "Thanks.\n"),
    ] {
        w.commit(file, content);
        assert_at_rest(&w);
    }
    w.kubectl_with(&["apply", "-f", "-"], widget_crd(&w.group(), &["v1"]));
    assert_at_rest(&w);
    assert_eq!(login(&w), passwords);
}

#[test]
fn an_upgrade_keeps_what_lookup_keeps_and_diff_marks_the_rest() {
    let (w, (kept, random)) = installed();
    w.diff(&[]).ok();
    w.commit("values.yaml", "value: two\n");
    w.diff(&[]).exits(1).says(r#"random: "*** (generated anew)""#).says(r#"kept: "***""#);
    assert_eq!(login(&w).1, random);
    w.sync(&[]).ok();
    assert!(login(&w).0 == kept && login(&w).1 != random);
    assert_eq!(pieces(&w).len(), 1);
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
    assert_eq!(w.names("secrets"), [""; 0]);
}

#[test]
fn a_diff_of_two_commits_shows_no_generated_value() {
    let w = chart();
    let first = w.commit("templates/stamp.yaml", printing("stamp", "randAlphaNum 20"));
    w.commit("values.yaml", "value: two\n");
    w.diff(&["--against", &first, "-o", "json"]).exits(1).did("update", "app").did("unchanged", "stamp");
}

#[test]
fn a_deleted_secret_comes_back_the_same_by_a_pass_and_by_a_daemon_that_never_rendered_it() {
    let (w, passwords) = installed();
    w.delete("secrets", "login");
    w.sync(&[]).ok();
    assert_eq!(login(&w), passwords);
    // With the newest commit broken, only a repair can bring it back.
    w.commit("templates/broken.yaml", "{{");
    let daemon = w.daemon(&["--config", &w.config(w.document("app", json!({})))]);
    daemon.settle("app", "failed");
    w.delete("secrets", "login");
    until("the repair", || w.exists("secrets", "login"));
    assert_eq!(login(&w), passwords);
}

#[test]
fn a_chart_is_rendered_once_for_a_release_and_never_at_rest() {
    let w = chart();
    let (log, helm) = (w.home.join("runs"), tools::path("helm"));
    put_first_on_path(
        &w,
        &format!("#!/bin/sh\necho \"$1\" >> '{}'\nexec '{}' \"$@\"\n", log.display(), helm.display()),
    );
    let renders = || std::fs::read_to_string(&log).unwrap().matches("template").count();
    w.repo.commit();
    w.diff(&[]).exits(1);
    assert_eq!(renders(), 1);
    w.commit("templates/login.yaml", LOGIN);
    for expected in [2, 2] {
        w.sync(&[]).ok();
        assert_eq!(renders(), expected);
    }
    w.commit("values.yaml", "value: two\n");
    w.sync(&[]).ok();
    assert_eq!(renders(), 3);
}

#[test]
fn a_file_counts_only_if_a_template_reads_it_whatever_has_changed_in_the_cluster() {
    let w = chart();
    w.create("configmaps", config_map("source", "first"));
    let looked_up = r#"(lookup "v1" "ConfigMap" .Release.Namespace "source").data.value"#;
    let line = r#"printf "word=%s %s" (randAlphaNum 20) (.Files.Get "files/a.txt")"#;
    w.repo.write("templates/app.yaml", printing("app", looked_up)).write("templates/file.yaml", printing("file", line));
    w.repo.write("files/a.txt", "one").write("templates/login.yaml", LOGIN).commit();
    w.sync(&[]).ok();
    let (kept, random) = login(&w);
    w.edit("configmaps", "source", json!({"data": {"value": "second"}}));
    w.commit("files/unread.txt", "anything");
    assert_at_rest(&w);
    w.commit("files/a.txt", "two");
    w.sync(&[]).ok();
    assert!(w.value("file").ends_with(" two") && w.value("app") == "second");
    assert!(login(&w).0 == kept && login(&w).1 != random);
    w.repo.remove("files/unread.txt").commit();
    assert_at_rest(&w);
}

#[test]
fn an_upgrade_that_is_killed_after_its_writes_is_not_taken_back_without_hooks() {
    let w = chart();
    let seen = hook(config_map("seen", "r{{ .Release.Revision }}"), "pre-upgrade", "before-hook-creation");
    w.commit("templates/seen.yaml", seen);
    w.sync(&[]).ok();
    w.repo.write("templates/seed.yaml", hook(job("seed", "seed"), "post-upgrade", "before-hook-creation"));
    w.commit("values.yaml", "value: two\n");
    let pass = w.pass("app").spawn();
    until("the hook", || w.exists("jobs", "seed"));
    w.run(&["status", "app", "-n", &w.ns]).never_says("not applied yet");
    drop(pass);
    w.kubectl(&["delete", "lease", "--all"]);
    w.finish_job("seed", true);
    w.repo.remove("templates/seed.yaml").write("values.yaml", "value: one\n").commit();
    w.sync(&[]).ok();
    assert_eq!((w.value("app"), w.value("seen")), ("one".into(), "r3".into()));
}

#[test]
fn passwords_outlast_a_move_of_the_chart_new_variables_and_the_loss_of_the_ledger() {
    let w = world();
    let write_chart = |folder: &str| {
        w.repo.write(&format!("{folder}/Chart.yaml"), "apiVersion: v2\nname: db\nversion: 1.0.0\n");
        w.repo.write(&format!("{folder}/templates/login.yaml"), LOGIN);
        w.repo.write(&format!("{folder}/templates/app.yaml"), config_map("app", "in ${region}")).commit();
    };
    let sync = |region: &str| w.sync_with(json!({"substitute": {"vars": {"region": region}}})).ok();
    write_chart("old");
    sync("east");
    let passwords = login(&w);
    w.repo.remove("old");
    write_chart("new");
    assert_eq!(sync("west").object("app")["source"]["file"], "new/templates/app.yaml");
    assert_eq!((w.value("app"), login(&w)), ("in west".into(), passwords.clone()));
    for selector in ["espalier.dev/ledger-part=piece", "espalier.dev/ledger"] {
        w.kubectl(&["delete", "secret", "-l", selector]);
        sync("west").did("unchanged", "login");
        assert_eq!((login(&w), pieces(&w).len()), (passwords.clone(), 1));
    }
}

#[test]
fn an_install_that_is_killed_goes_on_with_the_same_passwords() {
    let w = chart();
    w.repo.write("templates/seed.yaml", hook(job("seed", "seed"), "post-install", "before-hook-creation"));
    w.commit("templates/login.yaml", LOGIN);
    let pass = w.pass("app").spawn();
    until("the hook", || w.exists("jobs", "seed"));
    drop(pass);
    let passwords = login(&w);
    w.kubectl(&["delete", "lease", "--all"]);
    w.finish_job("seed", true);
    w.sync(&[]).ok();
    assert_eq!(login(&w), passwords);
}

#[test]
fn taking_back_an_upgrade_that_wrote_nothing_changes_nothing() {
    let (w, passwords) = installed();
    w.commit("templates/migrate.yaml", hook(job("migrate", "migrate"), "pre-upgrade", "before-hook-creation"));
    let mut pass = w.pass("app").spawn();
    until("the hook", || w.exists("jobs", "migrate"));
    w.finish_job("migrate", false);
    pass.finish().failed();
    w.repo.remove("templates/migrate.yaml").commit();
    w.sync(&[]).ok();
    assert_eq!(login(&w), passwords);
}

#[test]
fn the_cluster_is_looked_at_again_only_on_request() {
    let w = chart();
    w.create("configmaps", config_map("source", "first"));
    w.commit(
        "templates/app.yaml",
        printing("app", r#"(lookup "v1" "ConfigMap" .Release.Namespace "source").data.value"#),
    );
    let daemon = w.daemon(&["--config", &w.config(w.document("app", json!({})))]);
    daemon.settle("app", "succeeded");
    w.edit("configmaps", "source", json!({"data": {"value": "second"}}));
    for (flags, value) in [(&["--wait"][..], "first"), (&["--wait", "--upgrade"], "second")] {
        w.espalier(&["reconcile", "app", "-n", &w.ns]).args(flags).run().ok();
        assert_eq!(w.value("app"), value);
    }
}

#[test]
fn output_that_fills_more_than_one_secret_is_kept_whole() {
    let w = chart();
    w.repo.write_all(
        (0..3).map(|at| (format!("templates/{at}.yaml"), printing(&format!("big-{at}"), "randBytes 400000"))),
    );
    w.repo.commit();
    w.sync(&[]).ok();
    let value = w.value("big-1");
    w.delete("configmaps", "big-1");
    w.sync(&[]).ok().did("unchanged", "big-2");
    assert!(pieces(&w).len() > 1 && w.value("big-1") == value);
}

#[test]
fn a_secret_that_is_rendered_only_while_absent_outlasts_other_files_a_new_crd_and_a_lost_ledger() {
    let w = chart();
    let once = documents(&[secret("once", json!({"word": "w{{ randAlphaNum 20 }}"}))]);
    w.repo.write(
        "templates/once.yaml",
        format!("{{{{ if not (lookup \"v1\" \"Secret\" .Release.Namespace \"once\") }}}}\n{once}{{{{ end }}}}"),
    );
    let has = format!(".Capabilities.APIVersions.Has \"{}/v1\"", w.group());
    w.repo.write("templates/file.yaml", printing("file", ".Files.Get \"a.txt\"")).commit();
    w.sync(&[]).ok();
    for selector in ["espalier.dev/ledger-part=piece", "espalier.dev/ledger"] {
        w.kubectl(&["delete", "secret", "-l", selector]);
        w.sync(&[]).ok().did("unchanged", "once");
    }
    w.edit("configmaps", "app", json!({"data": {"value": "edited"}}));
    w.kubectl(&["delete", "secret", "-l", "espalier.dev/ledger-part=piece"]);
    w.sync(&[]).ok().did("unchanged", "once").did("update", "app");
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
    w.commit("templates/has.yaml", printing("has", &has));
    w.sync(&[]).ok();
    w.kubectl_with(&["apply", "-f", "-"], widget_crd(&w.group(), &["v1"]));
    w.kubectl(&["wait", "--for=condition=Established", &format!("crd/widgets.{}", w.group())]);
    w.commit("README.md", "Words.\n");
    assert_at_rest(&w);
}

#[test]
fn after_an_install_that_wrote_and_failed_the_chart_sees_an_upgrade_and_still_owes_its_hooks() {
    let w = chart();
    let seed = |image| hook(job("seed", image), "post-install", "before-hook-creation");
    w.repo.write(
        "templates/early.yaml",
        hook(config_map("early", "e{{ randAlphaNum 9 }}"), "pre-install", "before-hook-creation"),
    );
    let mut early = None;
    for (image, succeeds) in [("broken", false), ("fixed", true)] {
        w.repo
            .write("templates/seen.yaml", printing("seen", ".Release.IsUpgrade"))
            .write("templates/seed.yaml", seed(image))
            .commit();
        let mut pass = w.pass("app").spawn();
        until("the hook", || {
            w.list("jobs").iter().any(|job| job["spec"]["template"]["spec"]["containers"][0]["image"] == image)
        });
        w.finish_job("seed", succeeds);
        pass.finish().exits(i32::from(!succeeds));
        assert_eq!(
            (w.value("seen"), w.value("early")),
            (succeeds.to_string(), early.get_or_insert(w.value("early")).clone())
        );
    }
}

#[test]
fn a_looked_up_password_passes_the_variables_unchanged_and_a_generated_one_is_masked_where_it_is_quoted() {
    let w = chart();
    w.create("secrets", secret("outer", json!({"word": "a$$b${c}"})));
    let copy =
        secret("copy", json!({"word": "{{ (lookup `v1` `Secret` .Release.Namespace `outer`).data.word | b64dec }}"}));
    let pair =
        documents(&[secret("own", json!({"word": "{{ $word }}"})), config_map("url", "db://app:{{ $word }}@db")]);
    w.repo
        .write("templates/copy.yaml", copy)
        .write("templates/own.yaml", format!("{{{{ $word := randAlphaNum 30 }}}}\n{pair}"))
        .commit();
    let spec = json!({"substitute": {"vars": {"unused": "1"}}});
    w.sync_with(spec.clone()).ok();
    assert_eq!(w.get("secrets", "copy")["data"], w.get("secrets", "outer")["data"]);
    w.delete("configmaps", "url");
    w.run(&["diff", "--config", &w.config(w.document("app", spec))]).exits(1).says("db://app:***@db");
}

#[test]
fn a_file_that_goes_only_into_a_hash_starts_an_upgrade() {
    let w = chart();
    w.repo.write("templates/hash.yaml", printing("hash", r#"htpasswd "admin" (.Files.Get (print "pass" "word.txt"))"#));
    w.commit("password.txt", "first");
    w.sync(&[]).ok();
    let first = w.value("hash");
    w.repo.write("docs/README.md", "Words.\n").write("README.md", "Words.\n").commit();
    assert_at_rest(&w);
    w.commit("password.txt", "second");
    w.sync(&[]).ok();
    assert_ne!(w.value("hash"), first);
}

#[test]
fn an_unread_file_changes_nothing_for_a_chart_that_refuses_upgrades() {
    let w = chart();
    w.repo.write("templates/guard.yaml", "{{ if .Release.IsUpgrade }}{{ fail \"give the password\" }}{{ end }}");
    w.repo.write("templates/file.yaml", printing("file", ".Files.Get \"a.txt\"")).write("a.txt", "one").commit();
    w.sync(&[]).ok();
    w.commit("README.md", "Words.\n");
    assert_at_rest(&w);
    w.commit("a.txt", "two");
    w.sync(&[]).failed().says("give the password");
}

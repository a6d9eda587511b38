//! What a child's retirement runs, and what it leaves behind.

use super::*;
use crate::world;

const LOGIN: &str = r#"{{- $old := (lookup "v1" "Secret" .Release.Namespace "login").data | default dict }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {password: {{ $old.password | default (randAlphaNum 24 | b64enc) }}}
"#;

fn of_chart(w: &World, name: &str, release: &str) -> Value {
    application(w, name, json!({"source": {"path": "chart", "helm": {"releaseName": release}}}))
}

/// No claim is ever bound here, and no Pod runs.
fn unawaited(w: &World, name: &str, spec: Value) -> Value {
    release(w, name, json!({"install": {"disableWait": true}, "upgrade": {"disableWait": true}}).with(spec))
}

fn password(w: &World) -> Value {
    w.get("secrets", "login")["data"]["password"].clone()
}

/// A tree whose HelmRelease `db` has `volume`, a generated Secret and a given one.
fn database(volume: Value) -> World {
    let w = world();
    w.repo.write_all(CHART).write("chart/templates/login.yaml", LOGIN).write("chart/templates/volume.yaml", volume);
    w.repo.write("chart/templates/given.yaml", secret("given", json!({"user": "{{ .Values.value }}"})));
    w.repo.write("cluster/a.yaml", config_map("a", "1")).write("cluster/db.yaml", unawaited(&w, "db", json!({})));
    expand(&w, &[]).ok();
    assert!(password(&w).is_string());
    w
}

#[test]
fn delete_hooks_run_only_when_the_release_ends() {
    let w = world();
    for when in ["pre-delete", "post-delete"] {
        let hook = config_map(&format!("{{{{ .Release.Name }}}}-{when}"), "1").annotated("helm.sh/hook", when);
        w.repo.write(&format!("chart/templates/{when}.yaml"), hook);
    }
    let have_run = || {
        let is_hook = |it: &Audited| it.uri.contains("configmaps/db-p");
        let mark = w.mark();
        let run = expand(&w, &[]);
        (w.object_writes(mark).iter().any(is_hook), run)
    };
    w.repo.write_all(CHART).write("chart/templates/data.yaml", claim("data"));
    w.repo.write("cluster/a.yaml", config_map("a", "1")).write("cluster/db.yaml", of_chart(&w, "first", "db"));
    expand(&w, &[]).ok();
    w.repo.write("cluster/db.yaml", of_chart(&w, "second", "db"));
    let (ran, run) = have_run();
    assert!(!ran && entry(&run.ok(), "first").is_object());

    // The release goes on, though it loses an object on the way.
    w.repo.write("cluster/db.yaml", of_chart(&w, "third", "db")).remove("chart/templates/data.yaml");
    let (ran, run) = have_run();
    run.held();
    assert!(!ran);
    w.edit("persistentvolumeclaims", "data", json!({"metadata": {"finalizers": null}}));
    command(&w, &["approve", "second"]).ok();
    assert!(!have_run().0 && !stands(&w, "data") && has_map(&w, "db-note"));

    w.repo.remove("cluster/db.yaml");
    assert!(have_run().0 && !has_map(&w, "db-note"));
}

#[test]
fn a_held_retirement_runs_no_hook_until_it_is_approved() {
    let w = world();
    let set = |folders| [set_of(&w, "apps", folders), config_map("a", "1")];
    let hook = config_map("farewell", "1").annotated("argocd.argoproj.io/hook", "PreDelete");
    w.repo.write("cluster/set.yaml", set(&["shop"]));
    w.repo.write("shop/all.yaml", [config_map("shop", "1"), hook]);
    expand(&w, &[]).ok();
    w.repo.write("cluster/set.yaml", set(&[]));
    let mark = w.mark();
    let has_run = || w.object_writes(mark).iter().any(|it| it.uri.contains("farewell"));
    expand(&w, &[]).held();
    assert!(!has_run());
    command(&w, &["approve", "application/shop"]).ok();
    expand(&w, &[]).ok();
    assert!(has_run() && !has_map(&w, "shop"));
}

#[test]
fn a_generated_secret_is_held_with_its_releases_claim() {
    let w = database(claim("data"));
    let before = password(&w);
    w.repo.remove("cluster/db.yaml");
    expand(&w, &["--allow-prune"]).held().says("its chart generated it");
    assert!(password(&w) == before && !w.exists("secrets", "given"));
    w.repo.write("cluster/db.yaml", unawaited(&w, "store", json!({"releaseName": "db", "values": {"value": "two"}})));
    expand(&w, &[]).ok();
    assert_eq!((password(&w), w.value("db-note")), (before, "two".into()));
    w.repo.remove("cluster/db.yaml");
    expand(&w, &[]).held();
    w.edit("persistentvolumeclaims", "data", json!({"metadata": {"finalizers": null}}));
    command(&w, &["approve", "store"]).ok();
    expand(&w, &[]).ok();
    assert!(!w.exists("secrets", "login") && !stands(&w, "data"));
}

#[test]
fn a_generated_secret_is_held_for_as_long_as_a_statefulsets_claims_stay() {
    for is_retired in [true, false] {
        let w = database(stateful_set("db", "db:1"));
        w.create("persistentvolumeclaims", claim("data-db-7"));
        match is_retired {
            true => w.repo.remove("cluster/db.yaml"),
            false => w.repo.remove("chart/templates/login.yaml").remove("chart/templates/volume.yaml"),
        };
        for _ in 0..2 {
            expand(&w, &[]).held().says("data-db-");
            assert!(w.exists("secrets", "login") && !w.exists("statefulsets", "db"));
        }
        w.names("persistentvolumeclaims").iter().for_each(|name| w.delete("persistentvolumeclaims", name));
        expand(&w, &[]).ok();
        assert!(!w.exists("secrets", "login"));
    }
}

#[test]
fn a_crd_outlasts_an_application_and_not_a_kustomization() {
    for is_application in [true, false] {
        let w = world();
        let child = if is_application { application(&w, "shop", json!({})) } else { plain(&w, "shop") };
        w.repo.write("cluster/a.yaml", config_map("a", "1")).write("cluster/shop.yaml", child);
        w.repo.write("shop/all.yaml", [widget_crd(&w.group(), &["v1"]), config_map("shop", "1")]);
        expand(&w, &[]).ok();
        w.repo.remove("cluster/shop.yaml");
        let crd = format!("widgets.{}", w.group());
        expand(&w, &[]).ok();
        assert!(!has_map(&w, "shop"));
        let live = w.kubectl(&["get", "crd", &crd, "--ignore-not-found", "-o", "yaml"]);
        assert_eq!(live.contains(&crd) && !live.contains("deletionTimestamp"), is_application);
        assert!(!is_application || !live.contains("espalier.dev/origin: "));
    }
}

#[test]
fn a_held_retirement_with_nothing_to_approve_runs_no_hook() {
    let w = world();
    let hook = config_map("farewell", "1").annotated("argocd.argoproj.io/hook", "PreDelete");
    let kept = config_map("shop", "1").annotated("argocd.argoproj.io/sync-options", "Delete=false");
    w.repo.write("cluster/set.yaml", set_of(&w, "apps", &["shop"])).write("cluster/a.yaml", config_map("a", "1"));
    w.repo.write("shop/all.yaml", [kept, hook]);
    expand(&w, &[]).ok();
    w.repo.write("cluster/set.yaml", set_of(&w, "apps", &[]));
    let mark = w.mark();
    expand(&w, &[]).ok().says("its delete hooks were not run");
    assert!(has_map(&w, "shop") && !w.object_writes(mark).iter().any(|it| it.uri.contains("farewell")));
}

#[test]
fn a_renamed_release_that_keeps_its_claim_holds_its_generated_secret() {
    for (name, spec) in [("db", json!({"releaseName": "store"})), ("store", json!({}))] {
        let w = world();
        let login = LOGIN.replace("{name: login}", "{name: {{ .Release.Name }}-login}");
        w.repo.write_all(CHART).write("chart/templates/login.yaml", login);
        w.repo.write("chart/templates/volume.yaml", claim("data")).write("cluster/a.yaml", config_maps("a", 0..8));
        w.repo.write("cluster/db.yaml", unawaited(&w, "db", json!({})));
        expand(&w, &[]).ok();
        w.repo.write("cluster/db.yaml", unawaited(&w, name, spec));
        for _ in 0..2 {
            expand(&w, &[]).held().says("its chart generated it");
            assert!(w.exists("secrets", "db-login") && w.exists("secrets", "store-login") && stands(&w, "data"));
        }
    }
}

//! `recreate`, `ignoreFields[].onlyDrift` and `namespaceMetadata`.

use super::*;

#[test]
fn recreate_replaces_any_object_but_a_claim_or_a_kept_one() {
    let w = world();
    let spec = json!({"recreate": true});
    w.repo.write("claim.yaml", claim("data"));
    w.commit("job.yaml", job("migrate", "job:1"));
    w.sync(&[]).ok();
    quiet_pass(&w, &spec).ok();
    w.commit("job.yaml", job("migrate", "job:2"));
    diff_with(&w, &spec).exits(1).did("recreate", "migrate");
    w.sync_with(spec.clone()).ok().did("recreate", "migrate");
    w.commit("claim.yaml", claim("data").with(json!({"spec": {"accessModes": ["ReadWriteMany"]}})));
    quiet_pass(&w, &spec).failed().says("immutable");
    w.repo.write("claim.yaml", claim("data"));
    w.edit("jobs", "migrate", json!({"metadata": {"annotations": {"espalier.dev/keep": "true"}}}));
    w.commit("job.yaml", job("migrate", "job:3"));
    quiet_pass(&w, &spec).failed().says("it is marked espalier.dev/keep");
}

#[test]
fn only_drift_keeps_a_field_until_its_own_manifest_changes() {
    let w = world();
    let object = |other: &str| config_map("a", "1").with(json!({"data": {"other": other}}));
    w.commit("a.yaml", object("1"));
    w.sync(&[]).ok();
    for rule in [json!({"paths": ["/data/value"]}), json!({"managers": ["tuner"]})] {
        let spec = json!({"ignoreFields": [rule.clone().with(json!({"onlyDrift": true}))]});
        w.edit_as("tuner", "configmaps", "a", json!({"data": {"value": "tuned"}}));
        quiet_pass(&w, &spec).ok();
        w.commit("b.yaml", config_map("b", &rule.to_string()));
        w.sync_with(spec.clone()).ok().did("unchanged", "a");
        w.commit("a.yaml", object(&rule.to_string()));
        diff_with(&w, &spec).exits(1).says("-  value: tuned");
        let agent = serving(&w, spec.clone());
        assert_eq!(w.value("a"), "1");

        w.edit_as("tuner", "configmaps", "a", json!({"data": {"value": "tuned"}}));
        w.edit("configmaps", "a", json!({"data": {"other": "edited"}}));
        until("the repair", || w.get("configmaps", "a")["data"]["other"] != "edited");
        agent.stop();
        quiet_pass(&w, &spec).ok();
        assert_eq!(w.value("a"), "tuned");
        w.sync(&[]).ok().did("update", "a");
    }
}

#[test]
fn namespace_metadata_is_kept_beside_that_of_others() {
    let w = world();
    let name = format!("{}-made", w.ns);
    let with = |metadata| json!({"defaultNamespace": name, "createNamespace": true, "namespaceMetadata": metadata});
    let live = || w.get("namespaces", &name)["metadata"].take();
    let spec = with(json!({"labels": {"team": "a", "tier": "1"}, "annotations": {"note": "x"}}));
    w.commit("a.yaml", config_map("a", "1"));
    w.sync_with(spec.clone().with(json!({"createNamespace": false}))).exits(2).says("needs createNamespace");
    w.sync_with(spec.clone()).ok().did("create", &name);
    assert_eq!([&live()["labels"]["team"], &live()["annotations"]["note"]], ["a", "x"]);
    quiet_pass(&w, &spec).ok();

    w.edit("namespaces", &name, json!({"metadata": {"labels": {"team": "edited", "theirs": "1"}}}));
    diff_with(&w, &spec).exits(1).did("update", &name).says("-    team: edited");
    quiet_pass(&w, &spec.clone().with(json!({"apply": "onChange"}))).ok().did("skip", &name);
    w.sync_with(spec).ok().did("update", &name);
    let spec = with(json!({"labels": {"team": "a"}})).with(json!({"apply": "onChange"}));
    w.sync_with(spec.clone()).ok().did("update", &name);
    let labels = json!({"team": "a", "theirs": "1", "kubernetes.io/metadata.name": name});
    assert_eq!((&live()["labels"], &live()["annotations"]), (&labels, &Value::Null));

    w.commit("namespace.yaml", namespace(&name).with(json!({"metadata": {"labels": {"tier": "own"}}})));
    let spec = with(json!({"labels": {"team": "b", "tier": "1"}}));
    w.sync_with(spec.clone()).ok();
    assert_eq!([&live()["labels"]["team"], &live()["labels"]["tier"]], ["b", "own"]);
    quiet_pass(&w, &spec).ok();
    command(&w, "delete", &["--yes"]).ok();
    assert!(w.exists("namespaces", &name));
}

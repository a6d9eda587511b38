//! The documents that a SyncSet generates.

use super::*;
use crate::api::set::SyncSetSpec;
use crate::api::sync::SyncSpec;
use serde_json::json;

const FLEET: [(&str, &str); 6] = [
    ("clusters/oslo.yaml", "cluster: oslo\nenv: staging\n"),
    ("clusters/lima.YML", "\u{feff}---\r\ncluster: lima\r\nenv: prod\r\n---\r\n"),
    ("clusters/.draft.yaml", "["),
    ("apps/cart/a.yaml", ""),
    ("apps/till/a.yaml", ""),
    ("apps/README.md", ""),
];

fn generate(
    files: &[(&str, &str)],
    for_each: Value,
    name: &str,
    spec: Value,
    stages: Value,
) -> Result<Vec<Value>, String> {
    let template = json!({"metadata": {"name": name}, "spec": spec});
    let set = json!({"source": {}, "forEach": for_each, "template": template, "stages": stages});
    let set = SyncSpec::from(serde_json::from_value::<SyncSetSpec>(set).unwrap()).set.unwrap();
    let rendered = set::render(&set, &Files::of(files), "", "team").map_err(|it| it.to_string())?;
    Ok(rendered.manifests.iter().map(|it| it.value()).collect())
}

fn fleet(more: &[(&str, &str)], stages: Value) -> Result<Vec<Value>, String> {
    let for_each = json!([{"files": "clusters/*.yaml"}, {"folders": "apps/*"}]);
    let spec = json!({"source": {"path": "${folder}/${env}"}});
    generate(&[&FLEET, more].concat(), for_each, "${folderName}-${cluster}", spec, stages)
}

fn one(variables: Value, spec: Value) -> Result<Value, String> {
    Ok(generate(&FLEET, json!([{"list": [variables]}]), "a", spec, json!([]))?[0]["spec"].take())
}

#[test]
fn each_combination_is_a_sync_with_its_variables_as_labels() {
    let syncs = fleet(&[], json!([])).unwrap();
    let names: Vec<_> = syncs.iter().map(|it| &it["metadata"]["name"]).collect();
    assert_eq!(names, ["cart-lima", "till-lima", "cart-oslo", "till-oslo"]);
    let labels = json!({"cluster": "lima", "env": "prod", "folder": "apps/cart", "folderName": "cart"});
    assert_eq!(syncs[0]["metadata"], json!({"name": "cart-lima", "namespace": "team", "labels": labels}));
    assert_eq!(syncs[0]["spec"], json!({"source": {"path": "apps/cart/prod"}}));
}

#[test]
fn later_variables_win_and_a_pattern_may_hold_an_earlier_one() {
    let for_each = json!([{"list": [{"env": "unset", "site": "oslo"}]}, {"files": "clusters/${site}.yaml"}]);
    let syncs = generate(&FLEET, for_each, "${env}", json!({}), json!([])).unwrap();
    assert_eq!((syncs.len(), &syncs[0]["metadata"]["name"]), (1, &json!("staging")));
}

#[test]
fn a_variable_stays_one_value_of_the_type_that_its_field_takes() {
    let variables = json!({"n": 3, "on": true, "text": "a: [b] ${n}"});
    let spec = json!({
        "adopt": "${on}",
        "helm": {"values": {"replicas": "${n}", "note": "${text}", "later": "$${n}"}},
        "substitute": {"vars": {"n": "${n}"}},
    });
    let values = json!({"replicas": 3, "note": "a: [b] ${n}", "later": "${n}"});
    let expected = json!({"adopt": true, "helm": {"values": values}, "substitute": {"vars": {"n": "3"}}});
    assert_eq!(one(variables, spec).unwrap(), expected);
}

#[test]
fn one_bad_file_fails_the_whole_set_and_is_named() {
    for (content, words) in [
        ("cluster: [", "clusters/pune.yaml"),
        ("", "clusters/pune.yaml is empty"),
        ("- a\n", "must be a flat map"),
        ("cluster: pune\n---\ncluster: agra\n", "has one document"),
        ("cluster: pune\n", "env is not set"),
        ("cluster: pune\nenv: {name: prod}\n", "env must be one line of text"),
        ("cluster: pune\nenv: 1.10\n", "put a version in quotes"),
        ("cluster: oslo\nenv: prod\n", "both give the Sync team/cart-oslo"),
    ] {
        assert_says(&fleet(&[("clusters/pune.yaml", content)], json!([])).unwrap_err(), words);
    }
}

#[test]
fn no_pattern_or_variable_leads_to_the_agents_own_files() {
    let outside = generate(&FLEET, json!([{"files": "../*.yaml"}]), "a", json!({}), json!([]));
    assert_says(&outside.unwrap_err(), "is no pattern for paths in the source");
    let keys = |dir: &str| one(json!({"v": "../other"}), json!({"source": {"credentials": {"dir": dir}}}));
    assert_says(&keys("keys/${v}").unwrap_err(), "may not choose any folder");
    assert_says(&keys("${v}").unwrap_err(), "may not choose any folder");
}

#[test]
fn a_stage_comes_after_the_syncs_of_its_folder_in_the_one_before() {
    let stages = json!([{"match": {"env": "staging"}, "soak": "30m"}, {"match": {}, "approve": true}]);
    let syncs = fleet(&[("clusters/pune.yaml", "cluster: pune\nenv: staging\n")], stages).unwrap();
    let upstream = ["till-oslo", "till-pune"].map(|name| json!({"name": name, "namespace": "team"}));
    assert_eq!(syncs[1]["spec"]["promoteAfter"], json!({"syncs": upstream, "soak": "30m", "approve": true}));
    assert!(syncs[2]["spec"]["promoteAfter"].is_null());
}

#[test]
fn a_sync_that_no_stage_would_hold_back_is_refused() {
    let stages = |envs: &[&str]| envs.iter().map(|env| json!({"match": {"env": env}})).collect();
    assert_says(&fleet(&[], stages(&["staging", "production"])).unwrap_err(), "matches no stage");
    assert_says(&fleet(&[], stages(&["staging", "qa", "prod"])).unwrap_err(), "stages[1] has no Sync");
}

#[test]
fn too_many_combinations_are_refused() {
    let rows: Vec<_> = (0..100).map(|number| json!({"n": number})).collect();
    let refusal = generate(&FLEET, json!(vec![json!({"list": rows}); 5]), "a", json!({}), json!([])).unwrap_err();
    assert_says(&refusal, "Syncs");
}

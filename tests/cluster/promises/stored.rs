//! Ledgers as released versions wrote them. Never edit a fixture: add one for a new format.

use super::*;
use crate::world;

/// Stores the Secrets of a fixture, which holds each one's content as plain JSON, and returns the contents.
fn store(w: &World, space: &str, fixture: &str) -> Vec<Value> {
    w.create("namespaces", namespace(space));
    let store_one = |secret: Value| {
        let content = secret["data"][LEDGER_KEY].clone();
        w.create(
            "secrets",
            secret.with(json!({"data": {LEDGER_KEY: null}})).with(json!({"data": {LEDGER_KEY: pack(&content)}})),
        );
        content
    };
    serde_json::from_str::<Vec<Value>>(fixture).unwrap().into_iter().map(store_one).collect()
}

/// Whether `new` says all that `old` does. It may have more fields.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (_, Value::Object(old)) => old.iter().all(|(key, old)| covers(&new[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

/// Creates the ConfigMaps that `rows` name, and one more with the same mark: `delete` must take exactly the former.
#[track_caller]
fn assert_owns(w: &World, space: &str, rows: &[Value]) {
    for name in rows.iter().map(|row| text(&row[0]["name"])).chain(["stranger"]) {
        w.create("configmaps", config_map(name, "1").within(space).annotated(ORIGIN, &format!("{space}/shop")));
    }
    w.run(&["delete", "shop", "-n", space, "--yes", "--allow-prune"]).ok();
    let left = w.get_in(space, "configmaps", "");
    assert_eq!(left["items"].as_array().unwrap().iter().map(name_of).collect::<Vec<_>>(), ["stranger"]);
    assert_eq!(w.get_in(space, "secrets", "")["items"], json!([]));
}

#[test]
fn a_stored_ledger_of_format_1_opens_whole() {
    let (w, space) = (world(), "stored-inline");
    let old = store(&w, space, include_str!("../../fixtures/ledger-1-inline.json")).remove(0);
    let status = w.run(&["status", "shop", "-n", space, "-o", "json"]);
    status.did("hold", "c2").says("stocktaking").says(text(&old["controls"]["pin"]["revision"]));
    w.run(&["history", "shop", "-n", space]).ok().says("Open the shop").says("Drop most maps");
    let releases = w.run(&["history", "shop", "-n", space, "-o", "json"]).json()["history"].clone();
    let count = old["history"].as_array().unwrap().len();
    assert_eq!(
        releases.as_array().unwrap().iter().map(|it| it["number"].clone()).collect::<Value>(),
        (1..=count).rev().collect::<Value>()
    );

    // Editing one control writes all the rest again, from what was read.
    w.run(&["resume", "shop", "-n", space]).ok();
    let new = unpack(&w.get_in(space, "secrets", "")["items"][0]);
    let rest = json!({"format": null, "controls": {"pause": null, "reconcile": null}});
    assert!(new["controls"]["pause"].is_null() && covers(&new, &old.clone().with(rest)), "{new:#}");
    assert_owns(&w, space, old["entries"].as_array().unwrap());
}

#[test]
fn a_stored_ledger_of_format_1_in_pieces_opens_whole() {
    let (w, space) = (world(), "stored-pieces");
    let contents = store(&w, space, include_str!("../../fixtures/ledger-1-pieces.json"));
    let rows: Vec<_> = contents.iter().filter_map(Value::as_array).flatten().cloned().collect();
    assert_eq!(rows.len(), 6);
    assert_owns(&w, space, &rows);
}

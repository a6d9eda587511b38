//! A Sync resource that writes only on request.

use super::*;

#[test]
fn a_sync_resource_says_that_it_waits_for_a_request() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({"apply": "onRequest"}));
    assert!(w.sync_shows(&w.ns, "app", "False AwaitsRequest").contains("ConfigMap/"));
    assert!(!w.exists("configmaps", "a"));
    w.run(&["reconcile", "app", "-n", &w.ns, "--wait"]).ok();
    w.sync_shows(&w.ns, "app", READY);
    assert_eq!(w.value("a"), "1");
}

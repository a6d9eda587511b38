//! Clusters that are dead, and stages that other agents serve.

use super::*;
use std::sync::atomic::{AtomicBool, Ordering};

/// The way to a world's cluster, which hangs while the switch is on.
fn unreliable(w: &World) -> (Proxy, Arc<AtomicBool>) {
    let hangs = Arc::new(AtomicBool::new(false));
    let switch = hangs.clone();
    (w.proxy(move |_| if hangs.load(Ordering::SeqCst) { Answer::Stall } else { Answer::Forward }), switch)
}

#[test]
fn a_cluster_that_hangs_delays_no_other() {
    let (w, far) = two_worlds();
    let (proxy, hangs) = unreliable(&far);
    hangs.store(true, Ordering::SeqCst);
    w.set_contexts([("near", w.kubeconfig()), ("far", proxy.kubeconfig.clone())]);
    let commit = |value| {
        w.repo.write_all((0..20).map(|n| (format!("apps/a{n}/a.yaml"), config_map(&format!("a{n}"), value)))).commit()
    };
    commit("1");
    let for_each = json!([{"list": [{"site": "far"}, {"site": "near"}]}, {"folders": "apps/*"}]);
    // Whatever waited for the far cluster would outlast the test's patience.
    let template = json!({"source": {"path": "${folder}"}, "cluster": {"context": "${site}"}, "timeout": "1h"});
    let _agent = w.daemon(&["--config", &w.config(set(&w, for_each, "${site}-${folderName}", template, json!({})))]);
    for value in ["1", "2"] {
        commit(value);
        until("the near cluster", || {
            w.list("configmaps").iter().filter(|it| it["data"]["value"] == value).count() == 20
        });
    }
}

#[test]
fn a_stage_that_is_out_of_reach_proves_nothing_until_it_is_back() {
    let (w, far) = two_worlds();
    let is_cut = Arc::new(AtomicBool::new(false));
    let switch = is_cut.clone();
    let proxy = w.proxy(move |_| if switch.load(Ordering::SeqCst) { Answer::Cut } else { Answer::Forward });
    w.set_contexts([("far", far.kubeconfig()), ("near", proxy.kubeconfig.clone())]);
    release(&w, 1);
    let agent = w.daemon(&["--config", &w.config(staged(&w, json!({}), json!({})))]);
    await_wait(&w, &agent, "prod", "it is not healthy");
    command(&w, &["suspend", "prod"]).ok();
    w.roll_out("web", true);
    until("the proof", || command(&w, &["history", "staging", "-o", "json"]).ok().out.contains("\"soak\""));

    is_cut.store(true, Ordering::SeqCst);
    proxy.cut_watches();
    // The freeze of a fleet goes on past a cluster that it cannot reach, and says so.
    command(&w, &["resume", "-l", "env=prod"]).ok();
    await_wait(&w, &agent, "prod", "cannot be read");
    command(&w, &["suspend", "-l", "env=staging"]).failed().says("staging");
    assert_eq!(version(&far), 0);
    is_cut.store(false, Ordering::SeqCst);
    await_version(&far, 1);
}

#[test]
fn the_ledger_of_another_agents_sync_is_all_that_is_needed() {
    let (w, far) = two_worlds();
    w.grant(&w.tenant, &w.ns, json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"]}]));
    far.set_contexts([("far", far.kubeconfig()), ("near", w.tenant_kubeconfig())]);
    release(&w, 1);
    let _staging = w.daemon(&["--config", &w.config(w.document("shop", json!({"source": {"path": "staging"}})))]);
    let gate = json!({"syncs": [{"name": "shop", "cluster": {"context": "near"}}]});
    let config = far.config(w.document("shop", json!({"source": {"path": "prod"}, "promoteAfter": gate})));
    let prod = far.daemon(&["--config", &config]);
    for wanted in [1, 2] {
        release(&w, wanted);
        await_wait(&w, &prod, "shop", "shop on near: it is not healthy");
        assert_eq!((version(&w), version(&far)), (wanted, wanted - 1));
        w.roll_out("web", true);
        await_version(&far, wanted);
    }
}

#[test]
fn a_notification_names_the_cluster_and_the_labels() {
    let ((w, _far), chat) = (two_worlds(), Server::http(|_| Reply::new(200, "")));
    w.commit("app/web.yaml", deployment("web", -1, "app:1"));
    let template = json!({"source": {"path": "app"}, "cluster": {"context": "far"}});
    let notify = json!({"notify": [{"webhook": {"url": chat.url}}]});
    once(&w, &w.config(set(&w, json!([{"list": [{"env": "prod"}]}]), "shop", template, notify))).failed();
    let message = chat.requests().iter().map(Request::json).find(|it| it["name"] == "shop").unwrap();
    assert_eq!((&message["cluster"], &message["labels"]), (&json!("far"), &json!({"env": "prod"})));
}

//! The routes of a running agent: the page in a real browser, and the metrics with their alert rules.

use crate::world;
use espalier_lab::*;
use std::collections::BTreeSet;
use std::path::Path;

/// Its console goes to standard error.
fn browser(w: &World) -> Invocation {
    let flags = [
        "--headless",
        // Tests often run as root, where the sandbox does not start.
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--enable-logging=stderr",
    ];
    w.tool(tools::path("chromium"), &flags)
}

#[test]
fn a_browser_shows_the_page_behind_a_prefix_refreshes_it_and_loads_nothing_else() {
    let w = world();
    w.repo.write("<img src=x onerror=alert(1)>.yaml", config_map("a", "1")).write("many.yaml", config_maps("m", 0..8));
    let first = w.repo.commit_as("Open the <b>shop</b>");
    let agent = w.daemon(&["--config", &w.config([w.document("storefront", json!({}))])]);
    agent.settle("storefront", "succeeded");
    w.edit_as("night-shift", "configmaps", "a", json!({"data": {"value": "edited"}}));
    until("the repair", || agent.metric("espalier_drift_repairs_total") == 1.0);
    w.repo.remove("many.yaml").commit();
    agent.settle("storefront", "held");

    let behind = agent.url.clone();
    let proxy = Server::http(move |request| {
        let mut reply = http_send("GET", &format!("{behind}{}", request.path.replace("/proxy", "")), &[], b"").unwrap();
        reply.body = reply.text().replace("\"refresh\" content=\"10\"", "\"refresh\" content=\"2\"").into();
        reply
    });
    let front = agent.get("/").1;
    let link = front.split("href=\"").find(|rest| rest.contains("name=storefront")).unwrap().split('"').next().unwrap();
    let route = format!("/proxy/{}", link.replace("&amp;", "&"));
    let shown = browser(&w).args(["--dump-dom", &format!("{}/{}", agent.url, link.replace("&amp;", "&"))]).run().ok();
    let shown = shown.never_says("Content Security Policy");
    let shown = shown.says("8 deletions").says(&first[..7]).says("Open the &lt;b&gt;shop").says("night-shift");
    shown.says("&lt;img src=x onerror=alert(1)&gt;.yaml:2").never_says("<img").never_says("<script");

    let mut open = browser(&w).args([format!("{}{route}", proxy.url)]).spawn();
    until("the page to refresh itself", || proxy.requests().len() >= 2);
    open.signal(Signal::TERM);
    open.finish();
    let asked: Vec<_> = proxy.requests().into_iter().map(|request| request.path).collect();
    assert!(asked.iter().all(|path| *path == route), "{asked:?}");
}

#[test]
fn the_page_shows_an_observed_difference_and_no_secret_value() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "in-git"), secret("s", json!({"password": "hush-hush"}))]);
    let agent = w.daemon(&["--config", &w.config([w.document("app", json!({"mode": "observe"}))])]);
    until("the differences", || agent.metric("espalier_pending_changes") == 2.0);
    let page = agent.get(&format!("/?namespace={}&name=app", w.ns)).1;
    assert!(page.contains("2 pending differences") && page.contains("would create") && page.contains("in-git"));
    for text in [page, agent.get("/api/v1/syncs").1] {
        assert!(!text.contains("hush-hush") && !text.contains(&base64("hush-hush")), "{text}");
    }
    let answer = |method, route| http_send(method, &format!("{}{route}", agent.url), &[], b"").unwrap().status;
    assert_eq!([answer("GET", "/healthz"), answer("POST", "/"), answer("POST", "/hooks/git")], [200, 405, 404]);
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("espalier_") && *word != "espalier_").collect()
}

#[test]
fn metrics_follow_the_syncs_and_are_those_that_the_alerts_and_the_manual_name() {
    let w = world();
    w.repo.write("good/a.yaml", config_map("a", "1")).write("bad/a.yaml", "kind: [").commit();
    let [good, bad] = ["good", "bad"].map(|name| w.document(name, json!({"source": {"path": name}})));
    let gated = w.document("gated", json!({"source": {"path": "good"}, "promoteAfter": {"approve": true}}));
    let agent = w.daemon(&["--config", &w.config([good.clone(), bad, gated.labelled("env", "prod")])]);
    until("the gate", || agent.metric("espalier_promotion_waiting") == 1.0);
    agent.settle("good", "succeeded");
    agent.settle("bad", "failed");
    let of = |metric: &str, name: &str, more: &str| {
        agent.metric(&format!("espalier_{metric}{{kind=\"Sync\",sync_namespace=\"{}\",name=\"{name}\"{more}}}", w.ns))
    };
    assert_eq!(
        [of("objects", "good", ",health=\"healthy\""), of("sync_outcome", "bad", ",outcome=\"failed\"")],
        [1.0; 2]
    );
    assert!(
        of("last_success_timestamp_seconds", "good", "") > 1e9 && agent.metric("espalier_api_requests_total") > 0.0
    );

    let scraped = agent.get("/metrics").1;
    let samples: String = scraped.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
    let real = metric_names(&samples);
    let unknown: Vec<_> = metric_names(include_str!("../../config/alerts.yaml")).difference(&real).copied().collect();
    assert!(unknown.is_empty(), "the alerts use {unknown:?}");
    let families = real
        .iter()
        .map(|name| ["_bucket", "_sum", "_count"].iter().fold(*name, |name, end| name.trim_end_matches(end)));
    assert_eq!(families.collect::<BTreeSet<_>>(), metric_names(include_str!("../../docs/monitoring.md")));

    w.config([good]);
    until("the series to leave", || !agent.get("/metrics").1.contains("name=\"bad\""));
    w.config("kind: [");
    until("the refusal", || agent.metric("espalier_config_valid") == 0.0);
    assert!(agent.get("/").1.contains("config was refused"));
}

#[test]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    let promtool = || std::process::Command::new(tools::path("promtool"));
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    output_of(promtool().args(["check", "rules"]).arg(project.join("config/alerts.yaml")));
    output_of(promtool().args(["test", "rules"]).arg(project.join("tests/cluster/alerts_test.yaml")));
}

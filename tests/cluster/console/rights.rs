//! Who sees which Syncs, on one replica and on several.

use super::*;
use crate::in_cluster::{Resources, with_crds};

#[test]
fn a_sync_that_a_user_may_not_see_appears_nowhere() {
    let w = world();
    w.repo
        .write("payroll/web.yaml", deployment("salaries", 1, "salaries:1"))
        .write("shop/a.yaml", config_map("shop", "1"))
        .commit();
    allow(&w, "get", &["shop"]);
    let syncs = [
        sync(&w, "payroll", json!({})),
        sync(&w, "shop", json!({"dependsOn": [{"name": "payroll"}], "timeout": "1h"})),
    ];
    let agent = serving(&w, syncs);
    let api = format!("/api/v1/syncs/{}", w.ns);
    await_words(&w, &agent, &page_of(&w, "shop", ""), "waiting for a Sync that you may not see");
    until("the wait to be recorded", || w.run(&["status", "shop", "-n", &w.ns]).out.contains("payroll"));
    w.config("kind: Sync\nmetadata: {name: payroll}\npayroll: 1");
    assert!(await_words(&w, &agent, "/", "config was refused").contains("1 Sync with 0 objects"));
    let of_shop = ["", "&tab=diff"].map(|more| page_of(&w, "shop", more));
    let lists = ["/", "/?tab=grid", "/?find=deploy/", "/api/v1/syncs", "/api/v1/summaries", &format!("{api}/shop")];
    for route in lists.into_iter().chain(of_shop.iter().map(String::as_str)) {
        let reply = get(&w, &agent, route);
        assert!(
            reply.status == 200 && !reply.text().contains("payroll") && !reply.text().contains("salaries"),
            "{route}: {}",
            content(&reply.text())
        );
    }
    let told = |name: &str| {
        let replies = [get(&w, &agent, &format!("{api}/{name}")), get(&w, &agent, &page_of(&w, name, "&do=suspend"))];
        replies.map(|reply| (reply.status, content(&reply.text()).replace(name, "NAME")))
    };
    assert_eq!((told("payroll"), told("payroll")[0].0), (told("nothing"), 404));
    assert_eq!(
        ["/", "/api/v1/syncs", &format!("{api}/shop"), "/healthz", "/metrics"].map(|it| agent.get(it).0),
        [401, 401, 401, 200, 200]
    );

    allow(&w, "get", &["payroll"]);
    await_words(&w, &agent, &page_of(&w, "shop", ""), &format!("name=payroll\">{}/payroll</a>", w.ns));
    assert!(!agent.log().contains(&token(&w)));
}

#[test]
fn with_no_login_it_only_reads_and_only_for_loopback_unless_it_is_opened() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    let config = w.config([sync(&w, "app", json!({}))]);
    let statuses = |agent: &Daemon, header| {
        ["/", "/api/v1/syncs", "/metrics"]
            .map(|route| http_send("GET", &format!("{}{route}", agent.url), &[header], b"").unwrap().status)
    };
    let (rebound, proxied) = (("host", "rebound.example"), ("x-forwarded-for", "192.0.2.1"));
    let agent = w.daemon(&["--config", &config]);
    assert_eq!(
        [("host", "localhost:1"), rebound, proxied].map(|it| statuses(&agent, it)),
        [[200; 3], [403, 403, 200], [403, 403, 200]]
    );
    drop(agent);
    let agent = w.daemon(&["--config", &config, "--open-page"]);
    assert_eq!([rebound, proxied].map(|it| statuses(&agent, it)), [[200; 3]; 2]);
    agent.settle("app", "succeeded");
    w.run(&["suspend", "app", "-n", &w.ns, "--server", &agent.url]).failed().says("has no login");
    let object =
        await_words(&w, &agent, &page_of(&w, "app", &format!("&object=/ConfigMap/{}/a", w.ns)), "has no login");
    assert!(!object.contains(&w.uid("configmaps", "a")));
    command(&w, &["suspend", "app"]);
    w.edit("configmaps", "a", json!({"data": {"value": "private"}}));
    assert!(!await_words(&w, &agent, &page_of(&w, "app", "&tab=diff"), "live side is hidden").contains("private"));
    w.run(&["sync", "--config", &config, "--token-login"]).exits(2).says("--listen");
}

#[test]
fn each_replica_shows_and_steers_the_syncs_of_all_and_says_when_one_is_silent() {
    let w = with_crds(world());
    let names: Vec<_> = (0..16).map(|n| format!("s{n}")).collect();
    w.repo.write_all(names.iter().map(|name| (format!("{name}/a.yaml"), config_map(name, "1")))).commit();
    let shown = &names.iter().map(String::as_str).collect::<Vec<_>>()[1..];
    allow(&w, "get suspend", shown);
    let replica =
        |cache: &str| w.controller(&["--token-login", "--cache-dir", &w.home.join(cache).display().to_string()]);
    let (first, mut second) = (replica("first"), replica("second"));
    [&first, &second].iter().for_each(|agent| agent.await_log("one of 2 replicas"));
    names.iter().for_each(|name| w.declare(&w.ns, name, json!({})));
    names.iter().for_each(|name| await_value(&w, name, "1"));
    for agent in [&first, &second] {
        await_words(&w, agent, "/", "15 Syncs with 15 objects");
        assert_eq!(get(&w, agent, "/api/v1/syncs").json()["syncs"].as_array().unwrap().len(), 15);
    }
    let theirs = get(&w, &second, "/api/v1/syncs?replica=own").json()["syncs"][0]["name"].as_str().unwrap().to_owned();
    await_words(&w, &first, &format!("/?find=configmap/{theirs}"), &format!("{theirs}/a.yaml"));

    let login =
        http_send("POST", &format!("{}/login", first.url), &[], format!("token={}", token(&w)).as_bytes()).unwrap();
    let (form, cookie) = (format!("{}{}", first.url, page_of(&w, &theirs, "&do=suspend")), cookie_of(&login));
    let page = http_send("GET", &form, &[("cookie", &cookie)], b"").unwrap().text();
    let fields = format!("form={}&seen={}", hidden(&page, "form"), hidden(&page, "seen"));
    assert_eq!(http_send("POST", &form, &[("cookie", &cookie)], fields.as_bytes()).unwrap().status, 303);
    assert_eq!(actions(&w, &theirs), [format!("suspend {}", w.tenant)]);
    let stored: Vec<_> = w.list("secrets").iter().flat_map(|it| it["data"].get("session")).map(unbase64).collect();
    assert!(stored.len() == 1 && !String::from_utf8_lossy(&stored[0]).contains(&w.tenant));
    assert_eq!(http_send("POST", &format!("{}/replica/listing", first.url), &[], b"{}").unwrap().status, 403);

    second.signal(Signal::KILL);
    await_words(&w, &first, "/", "Some Syncs may be missing");
    assert_eq!(get(&w, &first, &page_of(&w, &theirs, "")).status, 503);
}

#[test]
fn an_account_of_the_agents_cluster_has_no_rights_on_another() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    // Another address makes it another cluster, on which an account of the same name may read everything.
    let far = w.proxy(|_| Answer::Forward);
    w.set_contexts([("near", w.kubeconfig()), ("far", far.kubeconfig.clone())]);
    w.kubectl(&["create", "serviceaccount", "dev"]);
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
    w.grant(&format!("system:serviceaccount:{}:dev", w.ns), &w.ns, everything.clone());
    w.grant(&w.tenant, &w.ns, everything);
    let agent = serving(&w, [sync(&w, "app", json!({"cluster": {"context": "far"}}))]);
    await_value(&w, "a", "1");
    let (route, uid) = (page_of(&w, "app", &format!("&object=/ConfigMap/{}/a", w.ns)), w.uid("configmaps", "a"));
    await_words(&w, &agent, &route, &uid);
    let bearer = format!("Bearer {}", w.kubectl(&["create", "token", "dev"]).trim());
    let page = http_send("GET", &format!("{}{route}", agent.url), &[("authorization", &bearer)], b"").unwrap().text();
    assert!(page.contains("is an account of the agent's cluster") && !page.contains(&uid), "{}", content(&page));
}

//! `espalier ui`, with no agent running.

use super::*;

/// The process, its address and its link.
fn start(invocation: Invocation) -> (Running, String, String) {
    let ui = invocation.spawn();
    until("the link", || ui.out().ends_with('\n'));
    let link = ui.out().trim().to_owned();
    (ui, link.split("/login").next().unwrap().into(), link)
}

#[test]
fn it_is_behind_a_link_that_works_once_and_acts_as_the_kubeconfigs_user() {
    let w = world();
    w.commit("app/web.yaml", deployment("web", 1, "registry.example/front:1"));
    let config = w.config([sync(&w, "app", json!({}))]);
    w.run(&["sync", "--once", "--config", &config]).ok();
    w.commit("app/web.yaml", deployment("web", 1, "registry.example/front:2"));
    let (_ui, url, link) = start(w.espalier(&["ui", "-n", &w.ns]));
    let send = |method: &str, address: &str, headers: &[(&str, &str)], body: &str| {
        http_send(method, address, headers, body.as_bytes()).unwrap()
    };
    for route in ["/", "/api/v1/syncs", "/login?code=guess", "/login"] {
        assert_eq!(send("GET", &format!("{url}{route}"), &[], "").status, 401, "{route}");
    }
    assert_eq!(send("GET", &link, &[("host", "rebound.example")], "").status, 403);
    let cookie = cookie_of(&send("GET", &link, &[], ""));
    assert_eq!(send("GET", &link, &[], "").status, 401);
    let origin = url.rsplit_once('/').unwrap().0;
    assert_eq!(send("GET", origin, &[("cookie", &cookie)], "").status, 401);
    let page = |route: &str| send("GET", &format!("{url}{route}"), &[("cookie", &cookie)], "").text();
    assert!(page("/").contains(">progressing<") && page("/?find=front:1").contains("app/web.yaml"));
    assert!(
        page(&page_of(&w, "app", &format!("&object=apps/Deployment/{}/web", w.ns)))
            .contains(&w.uid("deployments", "web"))
    );
    assert!(page(&page_of(&w, "app", "&tab=diff")).contains("--config"));

    let route = page_of(&w, "app", "&do=suspend");
    let form = page(&route);
    let fields = format!("form={}&seen={}&reason=why", hidden(&form, "form"), hidden(&form, "seen"));
    let submit = |header| send("POST", &format!("{url}{route}"), &[("cookie", &cookie), header], &fields).status;
    assert_eq!([submit(("origin", "http://127.0.0.1:1")), submit(("origin", origin))], [403, 303]);
    assert!(page(&page_of(&w, "app", "")).contains(&format!("Suspended by {}", w.user)));
    let by_cookie =
        send("POST", &format!("{url}/api/v1/syncs/{}/app", w.ns), &[("cookie", &cookie)], r#"{"action":"resume"}"#);
    assert_eq!((by_cookie.status, actions(&w, "app").len()), (403, 1));

    let (_ui, url, link) = start(w.espalier(&["ui", "--config", &config]));
    let cookie = cookie_of(&send("GET", &link, &[], ""));
    let page =
        |more: &str| send("GET", &format!("{url}{}", page_of(&w, "app", more)), &[("cookie", &cookie)], "").text();
    until("the diff", || page("&tab=diff").contains("front:2"));
    until("the manifest", || {
        page(&format!("&object=apps/Deployment/{}/web", w.ns)).matches("image: registry.example/front:1").count() == 2
    });

    let (_ui, url, link) = start(w.espalier(&["ui", "-n", &w.ns]).env("KUBECONFIG", w.tenant_kubeconfig()));
    let denied = send("GET", &format!("{url}/"), &[("cookie", &cookie_of(&send("GET", &link, &[], "")))], "").text();
    assert!(denied.contains("may not list Secrets") && !denied.contains("name=app"), "{}", content(&denied));
    w.run(&["ui", "--listen", "192.0.2.1:80"]).exits(2).says("loopback");
}

#[test]
fn a_secret_value_that_has_been_replaced_but_still_runs_is_not_shown() {
    let w = world();
    w.create("secrets", secret("vars", json!({"word": "first-hush"})));
    w.commit("app/a.yaml", config_map("a", "${word}"));
    let config = w.config([sync(&w, "app", json!({"substitute": {"from": [{"secretRef": {"name": "vars"}}]}}))]);
    w.run(&["sync", "--once", "--config", &config]).ok();
    w.edit("secrets", "vars", json!({"stringData": {"word": "second-hush"}}));
    assert_eq!(w.value("a"), "first-hush");
    for (flags, words) in
        [(["--config", &config], w.uid("configmaps", "a")), (["-n", &w.ns], "cannot be masked".into())]
    {
        let (_ui, url, link) = start(w.espalier(&["ui"]).args(flags));
        let cookie = cookie_of(&http_send("GET", &link, &[], b"").unwrap());
        let address = format!("{url}{}", page_of(&w, "app", &format!("&object=/ConfigMap/{}/a", w.ns)));
        until(&words, || {
            let page = http_send("GET", &address, &[("cookie", &cookie)], b"").unwrap().text();
            assert!(!page.contains("hush"), "{}", content(&page));
            page.contains(&words)
        });
    }
}

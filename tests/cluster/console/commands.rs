//! The commands with `--server`, for a user with no right to Secrets.

use super::*;

#[test]
fn every_command_that_reads_or_steers_a_sync_works_through_the_console() {
    let w = world();
    let release = |value: &str| {
        w.repo.write_all(["app", "prod"].map(|name| (format!("{name}/a.yaml"), config_map(name, value)))).commit()
    };
    w.repo.write("app/data.yaml", claim("data"));
    release("1");
    allow(&w, EVERY_VERB, &[]);
    let app = sync(&w, "app", json!({"substitute": {"vars": {"inline": "not-for-viewers"}}})).labelled("env", "test");
    let agent = serving(&w, [app, sync(&w, "prod", json!({"promoteAfter": {"approve": true}}))]);
    let as_user = |words: &[&str]| w.espalier(words).args(["-n", &w.ns]).env("KUBECONFIG", w.tenant_kubeconfig());
    let run = |words: &[&str]| as_user(words).args(["--server", &agent.url]).run();
    await_words(&w, &agent, &page_of(&w, "prod", ""), "do=promote");
    as_user(&["status", "app"]).run().failed().says("may not get Secrets");
    run(&["promote", "prod", "--revision", "ffff"]).failed().says("and not ffff");
    run(&["promote", "prod"]).ok().says("is approved");
    await_value(&w, "prod", "1");

    release("2");
    run(&["reconcile", "app", "--wait"]).ok().says("succeeded");
    let resume = format!("espalier resume app -n {} --server {}", w.ns, agent.url);
    run(&["suspend", "-l", "env=test", "--reason", "incident"]).ok().says(&resume);
    run(&["status", "app"]).ok().says(&resume).says("incident").says(&w.tenant);
    run(&["rollback", "app"]).failed().says("is suspended by");
    run(&["resume", "app", "-o", "json"]).ok().says("\"syncs\"");
    run(&["rollback", "app"]).ok().says("Undoes").says("pinned to release 1");
    await_value(&w, "app", "1");
    run(&["rollback", "app", "--clear"]).ok();
    w.repo.remove("app/data.yaml").commit();
    await_words(&w, &agent, &page_of(&w, "app", ""), "held for approval");
    run(&["approve", "app", "--holds", "0123456789"]).failed().says("other deletions");
    let status = run(&["status", "app"]).ok().out;
    let printed = status.lines().find_map(|line| line.split_once("$ espalier approve")).unwrap().1;
    w.espalier(&["approve"])
        .args(printed.split_whitespace())
        .env("KUBECONFIG", w.tenant_kubeconfig())
        .run()
        .ok()
        .says("approved 1 deletion");
    until("the deletion", || !w.exists("persistentvolumeclaims", "data"));
    let by_user =
        ["reconcile", "suspend", "resume", "rollback", "unpin", "approve"].map(|it| format!("{it} {}", w.tenant));
    assert_eq!(actions(&w, "app"), by_user);
    run(&["history", "app", "--actions"]).ok().says("incident");
    run(&["history", "app"]).ok().says("(rollback to 1)");
    assert!(!get(&w, &agent, &format!("/api/v1/syncs/{}/app", w.ns)).text().contains("not-for-viewers"));
    assert_eq!(run(&["status", "-o", "json"]).ok().json()["syncs"].as_array().unwrap().len(), 2);

    let bare = |words: &[&str]| w.espalier(words).env("KUBECONFIG", "/nowhere").env("ESPALIER_SERVER", &agent.url);
    bare(&["status", "-A"]).run().failed().says("ESPALIER_TOKEN");
    bare(&["status", "-A"]).env("ESPALIER_TOKEN", "made-up").run().failed().says("not accepted");
    let proxy = Server::http(|_| Reply::new(502, ""));
    bare(&["status", "-A"]).env("ESPALIER_TOKEN", token(&w)).env("http_proxy", &proxy.url).run().ok().says("prod");
    w.run(&["status", "--server", "http://console.example"]).exits(2).says("https://");
    w.run(&["status", "--server", &proxy.url]).failed().says("is not espalier's console");
}

#[test]
fn a_child_is_found_by_its_short_name_and_a_departed_one_is_approved_through_its_set() {
    let w = world();
    w.repo.write_all(["a", "b"].map(|name| (format!("apps/{name}/a.yaml"), config_map(name, "1")))).commit();
    allow(&w, EVERY_VERB, &[]);
    let template =
        json!({"metadata": {"name": "application.x.${folderName}"}, "spec": {"source": {"path": "${folder}"}}});
    let spec = json!({"source": {"repo": w.repo.url()}, "interval": "1s", "forEach": [{"folders": "apps/*"}], "template": template});
    let agent =
        serving(&w, [manifest("espalier.dev/v1alpha1", "SyncSet", "fleet").within(&w.ns).with(json!({"spec": spec}))]);
    let run = |words: &[&str]| {
        w.espalier(words).args(["-n", &w.ns, "--server", &agent.url]).env("ESPALIER_TOKEN", token(&w)).run()
    };
    await_words(&w, &agent, "/", "3 Syncs with 2 objects");
    run(&["status", "b"]).ok().says("application.x.b");
    run(&["status", "fleet"]).ok().says("apps/a").says("apps/b");
    assert!(await_words(&w, &agent, "/?tab=grid", "apps/b").contains("name=application.x.a"));
    w.repo.remove("apps/b").commit();
    await_words(&w, &agent, &page_of(&w, "application.x.b", ""), "do=approve");
    run(&["approve", "fleet"]).ok().says("approved 1 deletion");
    until("the deletion", || !w.exists("configmaps", "b"));
    assert!(w.exists("configmaps", "a"));
}

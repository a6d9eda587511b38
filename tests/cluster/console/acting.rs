//! Each action in a browser: what it shows, how it is refused once that has changed, and what it does.

use super::*;

const OUTDATED: &str = "The Sync has changed since this was shown, so nothing was done.";

fn by_user(w: &World, name: &str) -> Vec<String> {
    actions(w, name).iter().filter_map(|line| Some(line.strip_suffix(&format!(" {}", w.tenant))?.into())).collect()
}

#[test]
fn suspend_resume_reconcile_and_rollback_confirm_what_they_change_and_are_refused_once_that_differs() {
    let w = world();
    let commit = |value: &str| w.commit("app/a.yaml", config_map("a", value));
    commit("one");
    allow(&w, EVERY_VERB, &[]);
    allow_reading(&w, &["configmaps"]);
    let agent = serving(&w, [sync(&w, "app", json!({}))]);
    let (browser, page) = (signed_in(&w, &agent.url), page_of(&w, "app", ""));
    browser.click("app").click("Suspend").fill("reason", "<b>incident</b>").click("2 hours");
    command(&w, &["suspend", "app"]);
    browser.click("Suspend").shows(OUTDATED).shows(&format!("This replaces the suspension by {}", w.user));
    browser.click("Suspend").shows("Recorded: suspend").shows("<b>incident</b>").shows(", until ");

    let second = commit("two");
    browser.shows("behind Git").shows(&second[..7]).click("Resume").shows("-  value: one").shows("+  value: two");
    let third = commit("three");
    await_words(&w, &agent, &page, &third);
    browser.click("Resume").shows(OUTDATED).shows("+  value: three");
    assert_eq!(w.value("a"), "one");
    browser.click("Resume").shows("Recorded: resume");
    await_value(&w, "a", "three");

    browser
        .shows("#2")
        .click("Roll back")
        .shows("Roll back to release 1")
        .shows("-  value: three")
        .shows("+  value: one");
    commit("four");
    await_words(&w, &agent, &page, "#3");
    browser.click("Roll back to release 1").shows(OUTDATED).shows("-  value: four");
    browser.click("Roll back to release 1").shows("pinned");
    await_value(&w, "a", "one");

    browser.shows("#4").click("Follow the source again").shows("+  value: four");
    await_words(&w, &agent, &page, &commit("five"));
    browser.click("Follow the source again").shows(OUTDATED).click("Follow the source again").shows("Recorded: unpin");
    await_value(&w, "a", "five");

    browser.shows("#5").click("Reconcile").shows("No object would change");
    command(&w, &["suspend", "app"]);
    browser.click("Reconcile").shows(OUTDATED).shows("cannot run yet").click("Reconcile").shows("Recorded: reconcile");
    browser.click("Roll back").shows("This cannot be done now").shows("is suspended by").never_shows("<form");
    assert_eq!(by_user(&w, "app"), ["suspend", "resume", "rollback", "unpin", "reconcile"]);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn a_commit_that_no_poll_has_seen_is_shown_before_it_is_applied_and_no_search_hides_it() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "one"));
    allow(&w, EVERY_VERB, &[]);
    let agent = serving(&w, [sync(&w, "app", json!({"interval": "1h"}))]);
    let route = page_of(&w, "app", "&do=reconcile&find=nothing");
    await_words(&w, &agent, &page_of(&w, "app", ""), ">synced<");
    let form = await_words(&w, &agent, &route, "No object would change");
    let submit = |form: &str| {
        let fields = format!("form={}&seen={}", hidden(form, "form"), hidden(form, "seen"));
        let login = [("authorization", &*format!("Bearer {}", token(&w)))];
        http_send("POST", &format!("{}{route}", agent.url), &login, fields.as_bytes()).unwrap()
    };
    w.commit("app/a.yaml", config_map("a", "two"));
    let refusal = submit(&form).text();
    assert!(refusal.contains(OUTDATED) && refusal.contains("+  value: two"), "{}", content(&refusal));
    assert_eq!((w.value("a"), submit(&refusal).status), ("one".into(), 303));
    await_value(&w, "a", "two");

    let form = await_words(&w, &agent, &route, "No object would change");
    let folder = w.repo.url().replace("file://", "");
    std::fs::rename(&folder, format!("{folder}.away")).unwrap();
    let refusal = submit(&form).text();
    assert!(refusal.contains(OUTDATED) && refusal.contains("cannot be read from here"), "{}", content(&refusal));
}

#[test]
fn only_the_deletions_and_the_revision_on_show_are_approved_and_promoted() {
    let w = world();
    let release = |value: &str| {
        w.repo.write_all(["staging", "prod"].map(|name| (format!("{name}/a.yaml"), config_map(name, value)))).commit()
    };
    w.repo
        .write("app/a.yaml", config_map("a", "1"))
        .write("app/old.yaml", claim("old"))
        .write("app/new.yaml", claim("new"));
    release("one");
    allow(&w, EVERY_VERB, &[]);
    let gate = json!({"promoteAfter": {"syncs": [{"name": "staging"}], "approve": true}});
    let agent = serving(&w, [sync(&w, "app", json!({})), sync(&w, "staging", json!({})), sync(&w, "prod", gate)]);
    let browser = signed_in(&w, &format!("{}{}", agent.url, page_of(&w, "app", "")));
    browser.shows("#1");
    w.repo.remove("app/old.yaml").commit();
    browser.click("Approve").shows("PersistentVolumeClaim").never_shows(">new<");
    w.repo.remove("app/new.yaml").commit();
    await_words(&w, &agent, &page_of(&w, "app", ""), "2 deletions");
    browser.click("Approve 1 deletion").shows(OUTDATED).shows("/new");
    assert!(w.exists("persistentvolumeclaims", "old") && by_user(&w, "app").is_empty());
    browser.click("Approve 2 deletions").shows("Recorded: approve");
    until("the deletions", || ["old", "new"].iter().all(|name| !w.exists("persistentvolumeclaims", name)));
    browser.open(&format!("{}{}", agent.url, page_of(&w, "app", "&do=approve"))).shows("No deletion is held");

    let prod = page_of(&w, "prod", "");
    let await_proof = |commit: &str| {
        until("the proof", || {
            get(&w, &agent, &format!("/api/v1/syncs/{}/prod", w.ns)).json()["report"]["waiting"]["proved"]["revision"]
                == commit
        });
    };
    await_proof(&w.repo.head());
    browser.open(&format!("{}{prod}", agent.url)).click("Promote").shows("+  value: one");
    await_proof(&release("two"));
    browser.click("Promote").shows(OUTDATED).shows("+  value: two").click("Promote").shows("Recorded: promote");
    await_value(&w, "prod", "two");

    command(&w, &["suspend", "staging"]);
    release("three");
    browser.click("Skip the gates").shows("has not been proved").fill("reason", "hotfix");
    await_words(&w, &agent, &prod, &release("four"));
    until("the gate to see it", || command(&w, &["status", "prod"]).out.contains(&w.repo.head()[..7]));
    browser.click("Skip the gates").shows(OUTDATED).click("Skip the gates").shows("past the gates: hotfix");
    await_value(&w, "prod", "four");
    assert_eq!([by_user(&w, "app"), by_user(&w, "prod")].concat(), ["approve", "promote", "promote"]);
}

#[test]
fn an_action_is_refused_without_its_verb_from_another_site_after_the_session_and_with_no_login() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    allow(&w, "get", &[]);
    let agent = serving(&w, [sync(&w, "app", json!({}))]);
    let address = |url: &str, more: &str| format!("{url}{}", page_of(&w, "app", more));
    let browser = signed_in(&w, &address(&agent.url, ""));
    browser.shows("#1").never_shows("do=");
    for action in ["reconcile", "suspend", "resume", "rollback&to=1", "unpin", "promote", "skip-gates", "approve"] {
        browser.open(&address(&agent.url, &format!("&do={action}"))).shows("Not allowed").shows("that takes the verb");
    }

    let before = w.names("rolebindings");
    allow(&w, "suspend", &[]);
    let form = address(&agent.url, "&do=suspend");
    let fields = browser
        .open(&form)
        .run("return [...document.querySelectorAll('main [type=hidden]')].map(it => it.outerHTML).join('')");
    // Another port is the same site to a cookie, so the browser sends it. The form is even a perfect copy.
    let copy = format!("<form method=post action='{form}'>{}<button>Win</button></form>", fields.as_str().unwrap());
    let other = Server::http(move |_| Reply::new(200, copy.clone()).with_header("content-type", "text/html"));
    browser.open(&other.url).click("Win").shows("came from another site");
    browser.open(&form).run("document.querySelector('main [name=form]').value = 'guess'");
    browser.click("Suspend").shows("The form is not from this login");

    browser.open(&form).shows("For how long");
    w.names("rolebindings")
        .iter()
        .filter(|name| !before.contains(name))
        .for_each(|name| w.delete("rolebindings", name));
    let right = json!({"namespace": w.ns, "group": "espalier.dev", "resource": "syncs", "verb": "suspend"});
    until("the right to go", || !w.api.allows(&w.tenant, &right));
    browser.click("Suspend").shows("may not suspend");

    allow(&w, "suspend", &[]);
    browser.open(&form).run("return fetch('logout', {method: 'POST', body: new URLSearchParams(new FormData(document.querySelector('header [method=post]')))})");
    browser.click("Suspend").shows("Sign in with the token");
    assert_eq!(actions(&w, "app"), [""; 0]);

    drop(agent);
    let agent = w.daemon(&["--config", &w.config([sync(&w, "app", json!({}))])]);
    browser.open(&address(&agent.url, "")).shows("#1").never_shows("do=");
    browser.open(&address(&agent.url, "&do=suspend")).shows("has no login");
}

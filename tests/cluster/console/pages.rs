//! How the pages behave in a browser.

use super::*;

#[test]
fn a_page_behind_a_prefix_updates_in_place_and_loads_nothing_else() {
    let w = world();
    w.repo
        .write("app/<img src=x onerror=alert(1)>.yaml", config_map("a", "1"))
        .write("app/many.yaml", config_maps("m", 0..40));
    w.repo.write("app/web.yaml", deployment("web", 1, "app:1")).commit_as("Open the <b>shop</b>");
    let agent = w.daemon(&["--config", &w.config([sync(&w, "app", json!({}))]), "--open-page"]);
    let behind = agent.url.clone();
    let proxy = Server::http(move |request| {
        let route = request.path.strip_prefix("/proxy").unwrap_or("/outside");
        http_send("GET", &format!("{behind}{route}"), &[("x-forwarded-for", "192.0.2.1")], b"")
            .unwrap_or(Reply::new(502, ""))
    });
    let browser = Browser::start(&w);
    browser
        .open(&format!("{}/proxy/", proxy.url))
        .click("app")
        .shows("Open the <b>shop</b>")
        .shows("<img src=x onerror");
    browser.shows("progressing").run(
        "window.kept = true; document.querySelector('#find').value = 'half a wo';
         const name = [...document.querySelectorAll('.name')].find(it => it.textContent == 'm7');
         document.querySelector('[data-key$=web] a').focus(); getSelection().selectAllChildren(name); scrollTo(0, 400);
         document.documentElement.style.overflowAnchor = 'none'",
    );
    let first_row = || browser.run("return document.querySelector('#objects .name').textContent");
    assert_eq!(first_row(), "web");
    w.roll_out("web", true);
    w.edit_as("night-shift", "configmaps", "a", json!({"data": {"value": "edited"}}));
    browser.shows("night-shift");
    until("the rows to change places", || first_row() != "web");
    let state = "return [window.kept, scrollY, String(getSelection()), document.activeElement.querySelector('.name').textContent,
        document.querySelector('#find').value, document.querySelectorAll('#objects tbody tr').length]";
    assert_eq!(browser.run(state), json!([true, 400, "m7", "web", "half a wo", 42]));

    drop(agent);
    browser.shows("may be out of date");
    assert!(proxy.requests().iter().all(|request| request.path.starts_with("/proxy/?") || request.path == "/proxy/"));
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn every_page_fits_a_phone_and_an_app_is_found_and_suspended_by_keyboard_without_a_script() {
    let w = world();
    let (long, name) = ("x".repeat(600), format!("a-{}", "long".repeat(15)));
    w.repo
        .write("app/web.yaml", deployment("web", 1, "registry.example/front:1"))
        .write("other/a.yaml", config_map("other", "1"));
    w.commit("app/a.yaml", config_map(&name, "1"));
    allow(&w, EVERY_VERB, &[]);
    allow_reading(&w, &["*"]);
    let agent = serving(&w, [sync(&w, "app", json!({})), sync(&w, "other", json!({}))]);
    await_value(&w, &name, "1");
    let _logs = w.crash_loop("web", &long);
    let browser = Browser::start(&w);
    browser.devtools("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    let tab_to = |label: &str| {
        let has_focus = || {
            browser.press(Browser::TAB).run("return document.activeElement.innerText || document.activeElement.id")
                == label
        };
        assert!((0..40).any(|_| has_focus()), "the keyboard does not reach {label}");
    };
    browser.open(&agent.url).fill("token", &(token(&w) + Browser::ENTER)).shows("2 Syncs");
    tab_to("search");
    browser.press("front:1").press(Browser::ENTER).shows("1 object").never_shows(">other<");
    tab_to("app");
    browser.press(Browser::ENTER).shows("Releases");
    tab_to("Suspend");
    browser
        .press(Browser::ENTER)
        .shows("For how long")
        .fill("reason", &format!("{long}{}", Browser::ENTER))
        .shows("Recorded: suspend");

    w.commit("app/a.yaml", config_map(&name, &format!("{long}-end")));
    await_words(&w, &agent, &page_of(&w, "app", ""), &w.repo.head());
    let object = format!("&object=apps/Deployment/{}/web", w.ns);
    let of_app = ["", "&tab=diff", "&do=resume", &object, &format!("{object}&pod=web-1-x&container=app")]
        .map(|more| page_of(&w, "app", more));
    for route in ["/".into(), "/?find=a-long".into()].iter().chain(&of_app) {
        let page = browser.emulate(390, 800, "dark").open(&format!("{}{route}", agent.url));
        assert_eq!(page.run("return document.documentElement.scrollWidth <= innerWidth"), true, "{route}");
    }
    browser.open(&format!("{}{}", agent.url, of_app[1])).shows(&format!("{long}-end"));
    browser.devtools("Emulation.setScriptExecutionDisabled", json!({"value": false}));
    assert_eq!(browser.open(&agent.url).press("/").run("return document.activeElement.id"), "search");
}

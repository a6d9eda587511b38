//! A console with something of everything in it, for its screenshots.

use std::path::Path;

use serde_json::json;

use crate::browser::Browser;
use crate::manifests::{Edit, claim, config_map, deployment, manifest, secret, service};
use crate::wait::until;
use crate::world::World;

const LOG: &str = "reading /etc/checkout/settings.yaml\nconnecting to orders-db:5432\n\
    fatal: relation \"orders_v2\" does not exist\n";
const APPS: [&str; 2] = ["cart", "search"];
const SITES: [[&str; 2]; 3] = [["oslo", "staging"], ["lima", "prod"], ["kobe", "prod"]];

/// Writes each page, wide and at 390 px, light and dark, as `PAGE-WIDTH-THEME.png`.
pub fn screenshots(w: &World, folder: &Path) {
    let commit = |message: &str, version: &str| {
        let checkout =
            [deployment("checkout", 2, &format!("registry.example/checkout:{version}")), service("checkout")];
        w.repo
            .write("checkout/web.yaml", checkout)
            .write("checkout/settings.yaml", config_map("checkout-settings", "eu-west"));
        for (app, [site, _]) in APPS.into_iter().flat_map(|app| SITES.map(|site| (app, site))) {
            let value = if app == "cart" { version } else { "1" };
            w.repo.write(&format!("apps/{app}/{site}/a.yaml"), config_map(&format!("{app}-{site}"), value));
        }
        w.repo.commit_as(message)
    };
    w.repo.write("checkout/token.yaml", secret("checkout-token", json!({"token": "example"})));
    w.repo.write("checkout/uploads.yaml", claim("uploads")).write("mail/a.yaml", config_map("mail", "1"));
    w.repo.write("billing/a.yaml", config_map("billing", "1"));
    commit("Open the shop", "1.8.2");
    let _git = w.repo.serve();
    w.set_contexts(SITES.map(|[site, _]| (site, w.kubeconfig())));
    let sites: Vec<_> = SITES.iter().map(|[site, env]| json!({"site": site, "env": env})).collect();
    let template = json!({"source": {"path": "${folder}/${site}"}, "cluster": {"context": "${site}"}});
    let fleet = manifest("espalier.dev/v1alpha1", "SyncSet", "fleet").within(&w.ns).with(json!({"spec": {
        "source": {"repo": w.repo.url()}, "interval": "1s", "forEach": [{"list": sites}, {"folders": "apps/*"}],
        "template": {"metadata": {"name": "${folderName}-${site}"}, "spec": template},
        "stages": [{"match": {"env": "staging"}}, {"match": {"env": "prod"}, "approve": true}],
    }}));
    let plain = ["checkout", "mail", "billing"].map(|name| w.document(name, json!({"source": {"path": name}})));
    let config = w.config([&plain[..], &[fleet]].concat());
    let agent = w.daemon(&["--config", &config, "--token-login"]);
    let command = |words: &[&str]| w.espalier(words).args(["-n", &w.ns]).run();
    until("the first releases", || {
        command(&["promote", "-l", "env=prod"]);
        w.names("configmaps").iter().filter(|name| APPS.iter().any(|app| name.starts_with(app))).count() == 6
    });
    w.roll_out("checkout", true);
    w.edit("configmaps", "checkout-settings", json!({"data": {"value": "us-east"}}));
    until("the repair", || w.value("checkout-settings") == "eu-west");
    command(&["suspend", "billing", "--reason", "month-end close", "--for", "8h"]).ok();
    w.repo.remove("checkout/uploads.yaml").write("billing/a.yaml", config_map("billing", "2"));
    commit("Move orders to the new table", "1.9.0");
    until("the hold and the gate", || {
        command(&["status"]).out.matches("held for approval").count() == 1 && w.value("cart-oslo") == "1.9.0"
    });
    let _logs = w.crash_loop("checkout", LOG);

    let browser = Browser::start(w);
    browser.open(&agent.url).screenshot(&folder.join("login.png"));
    browser.fill("token", &format!("{}-token", w.user)).click("Sign in with the token").shows("degraded");
    let sync = |name: &str, more: &str| format!("namespace={}&name={name}{more}", w.ns);
    let object = format!("&object=apps/Deployment/{}/checkout", w.ns);
    let pages = [
        ("list", String::new()),
        ("grid", "tab=grid".into()),
        ("search", "find=checkout".into()),
        ("sync", sync("checkout", "")),
        ("set", sync("fleet", "")),
        ("diff", sync("checkout", "&tab=diff")),
        ("object", sync("checkout", &object)),
        ("logs", sync("checkout", &format!("{object}&pod=checkout-1-x&container=app"))),
        ("rollback", sync("checkout", "&do=rollback&to=1")),
        ("approve", sync("checkout", "&do=approve")),
        ("suspend", sync("checkout", "&do=suspend")),
        ("promote", sync("cart-lima", "&do=promote")),
    ];
    for (page, query) in pages {
        browser.open(&format!("{}/?{query}", agent.url));
        for (width, theme) in [(1280, "light"), (1280, "dark"), (390, "light"), (390, "dark")] {
            browser.emulate(width, 600, theme).screenshot(&folder.join(format!("{page}-{width}-{theme}.png")));
        }
    }
}

//! Logging in at a real OpenID Connect provider, and how a session ends.

use super::*;
use crate::in_cluster::{Resources, with_crds};
use ::base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const PASSWORD: &str = "a-password-for-a-test";

/// Gitea, with the user `dev` in the organization `shop`.
struct Provider {
    url: String,
    _process: Running,
}

impl Provider {
    fn start(w: &World) -> Self {
        let (port, folder) = (free_port(), w.home.join("gitea").display().to_string());
        let settings = format!(
            "WORK_PATH = {folder}\nRUN_MODE = prod\nI_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\nDISABLE_SSH = true\n\
             OFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = OFF\nPATH = {folder}/gitea.db\n\
             [security]\nINSTALL_LOCK = true\n[oauth2]\nJWT_SIGNING_ALGORITHM = ES256\n[indexer]\nISSUE_INDEXER_TYPE = db\n\
             [cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Warn\n"
        );
        let (program, settings) = (tools::require("gitea", "gitea=1.25.5"), w.write("gitea/app.ini", settings));
        let gitea = |words: &[&str]| w.tool(&program, words).args(["--config", &settings]);
        let (url, process) = (format!("http://127.0.0.1:{port}"), gitea(&["web"]).spawn());
        until("Gitea", || http_get(&format!("{url}/api/healthz")).0 == 200);
        let user =
            ["--username", "dev", "--email", "dev@example.com", "--password", PASSWORD, "--must-change-password=false"];
        gitea(&["admin", "user", "create"]).args(user).run().ok();
        let provider = Self { url, _process: process };
        provider.create("orgs", json!({"username": "shop"}));
        provider
    }

    fn create(&self, route: &str, body: Value) -> Value {
        let headers = [
            ("authorization", &*format!("Basic {}", base64(format!("dev:{PASSWORD}")))),
            ("content-type", "application/json"),
        ];
        let reply =
            http_send("POST", &format!("{}/api/v1/{route}", self.url), &headers, body.to_string().as_bytes()).unwrap();
        assert_eq!(reply.status, 201, "{}", reply.text());
        reply.json()
    }
}

#[test]
fn a_group_of_the_provider_gives_rights_and_the_session_holds_on_every_replica_until_its_user_signs_out() {
    let w = with_crds(world());
    let provider = Provider::start(&w);
    w.repo.write("shop/a.yaml", config_map("shop", "1")).write("payroll/a.yaml", config_map("payroll", "1")).commit();
    let role = json!({"rules": [{"apiGroups": ["espalier.dev"], "resources": ["syncs"], "verbs": ["get", "suspend"], "resourceNames": ["shop"]}]});
    w.create("roles", manifest("rbac.authorization.k8s.io/v1", "Role", "shop").with(role));
    w.kubectl(&["create", "rolebinding", "shop", "--role=shop", "--group=sso:shop"]);

    // Each request goes to the other replica, so a login begins on one and ends on the other.
    let (replicas, turn) = (Arc::new(std::sync::OnceLock::<[String; 2]>::new()), AtomicUsize::new(0));
    let behind = replicas.clone();
    let balancer = Server::http(move |request| {
        let replica = &behind.wait()[turn.fetch_add(1, Ordering::Relaxed) % 2];
        let headers = request
            .headers
            .iter()
            .filter(|(name, _)| name != "content-length")
            .map(|(name, value)| (&**name, &**value));
        http_send(&request.method, &format!("{replica}{}", request.path), &headers.collect::<Vec<_>>(), &request.body)
            .unwrap()
    });
    let url = &balancer.url;
    let client = json!({"name": "espalier", "redirect_uris": [format!("{url}/callback")], "confidential_client": true});
    let client = provider.create("user/applications/oauth2", client);
    let secret = w.write("client-secret", format!("{}\r\n", client["client_secret"].as_str().unwrap()));
    let (id, issuer) = (
        client["client_id"].as_str().unwrap(),
        http_get(&format!("{}/.well-known/openid-configuration", provider.url)).1,
    );
    let issuer = serde_json::from_str::<Value>(&issuer).unwrap()["issuer"].as_str().unwrap().to_owned();
    let flags =
        ["--console-url", url, "--oidc-issuer", &issuer, "--oidc-client-id", id, "--oidc-client-secret-file", &secret];
    let agents = ["first", "second"].map(|cache| {
        w.controller(
            &[&flags[..], &["--oidc-groups-prefix", "sso:", "--cache-dir", &w.home.join(cache).display().to_string()]]
                .concat(),
        )
    });
    replicas.set(agents.each_ref().map(|agent| agent.url.clone())).unwrap();
    agents.iter().for_each(|agent| agent.await_log("one of 2 replicas"));
    ["shop", "payroll"].into_iter().for_each(|name| w.declare(&w.ns, name, json!({})));

    let browser = Browser::start(&w);
    browser
        .open(&format!("{url}{}", page_of(&w, "shop", "")))
        .never_shows("token")
        .click("Sign in with single sign-on");
    browser.fill("user_name", "dev").fill("password", &format!("{PASSWORD}{}", Browser::ENTER)).shows("Authorize");
    let asked = browser.run("return location.search").to_string();
    assert!(asked.contains("code_challenge_method=S256") && asked.contains("nonce="), "{asked}");
    browser.click("Authorize Application").shows("dev@example.com").click("Suspend").shows("For how long");
    browser.click("Suspend").shows("Recorded: suspend").click("Syncs").shows("1 Sync with").never_shows("payroll");
    assert_eq!(actions(&w, "shop"), ["suspend dev@example.com"]);

    let cookies = browser.devtools("Network.getCookies", json!({}));
    let cookie = cookies["cookies"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"].as_str().unwrap().starts_with("espalier-session"));
    let cookie =
        cookie.map(|it| format!("{}={}", it["name"].as_str().unwrap(), it["value"].as_str().unwrap())).unwrap();
    let with_cookie = || {
        agents.each_ref().map(|it| {
            http_send("GET", &format!("{}/api/v1/syncs", it.url), &[("cookie", &cookie)], b"").unwrap().status
        })
    };
    assert_eq!(with_cookie(), [200; 2]);
    browser.click("Sign out").shows("Sign in with single sign-on");
    assert_eq!(with_cookie(), [401; 2]);
    let callback = balancer.requests().into_iter().find(|request| request.path.starts_with("/callback")).unwrap();
    browser.open(&format!("{url}{}", callback.path)).shows("was not begun in this browser");

    // The provider's answer counts only with the state and the nonce of the login that this cookie has begun.
    let finish = |altered: &str| {
        let begun = http_send("GET", &format!("{url}/login"), &[], b"").unwrap();
        let answer = browser.open(begun.header("location").unwrap()).shows("was not begun").run("return location.href");
        let cookie = cookie_of(&begun);
        let (name, attempt) = cookie.split_once('=').unwrap();
        let mut attempt: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(attempt).unwrap()).unwrap();
        attempt[altered] = "another".into();
        let cookie = format!("{name}={}", BASE64_URL_SAFE_NO_PAD.encode(attempt.to_string()));
        http_send("GET", answer.as_str().unwrap(), &[("cookie", &cookie)], b"").unwrap().status
    };
    assert_eq!(["state", "nonce", "verifier", "back"].map(|field| finish(field) == 303), [false, false, false, true]);

    // The same provider's ID token serves a command; a token of the cluster does not, and neither does a forged one.
    browser.open(&format!("{}/login/oauth/authorize?client_id={id}&response_type=code&scope=openid+profile+email+groups&redirect_uri={url}/callback", provider.url));
    let code = browser.shows("was not begun").run("return new URLSearchParams(location.search).get('code')");
    let grant = json!({"grant_type": "authorization_code", "code": code, "client_id": id, "client_secret": client["client_secret"], "redirect_uri": format!("{url}/callback")});
    let granted = http_send(
        "POST",
        &format!("{}/login/oauth/access_token", provider.url),
        &[("content-type", "application/json")],
        grant.to_string().as_bytes(),
    );
    let id_token = granted.unwrap().json()["id_token"].as_str().unwrap().to_owned();
    let status = |token: &str| w.espalier(&["status", "-A", "--server", url]).env("ESPALIER_TOKEN", token).run();
    status(&id_token).ok().says("shop").never_says("payroll");
    status(&format!("{}.{}", id_token.rsplit_once('.').unwrap().0, "A".repeat(86))).failed().says("not valid");
    status(&format!("{}-token", w.user)).failed().says("not accepted");
    assert!(
        agents.iter().all(|agent| !agent.log().contains(&id_token)
            && !agent.log().contains(client["client_secret"].as_str().unwrap()))
    );
}

#[test]
fn a_session_ends_when_its_time_is_up_or_its_token_is_revoked() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    let config = w.config([sync(&w, "app", json!({}))]);
    let log_in = |agent: &Daemon, token: &str, query: &str| {
        http_send("POST", &format!("{}/login{query}", agent.url), &[], format!("token={token}").as_bytes()).unwrap()
    };
    let status =
        |agent: &Daemon, cookie: &str| http_send("GET", &agent.url, &[("cookie", cookie)], b"").unwrap().status;
    let brief = w.daemon(&["--config", &config, "--token-login", "--session-length", "4s"]);
    let agent = w.daemon(&["--config", &config, "--token-login"]);
    w.kubectl(&["create", "serviceaccount", "dev"]);
    let lasting = cookie_of(&log_in(&agent, w.kubectl(&["create", "token", "dev"]).trim(), ""));
    let login = log_in(&brief, &token(&w), "?find=a&next=//other.example");
    assert_eq!(
        (login.header("location"), status(&brief, &cookie_of(&login)), status(&agent, &lasting)),
        (Some("./?find=a"), 200, 200)
    );
    assert!(!cookie_of(&login).contains(&token(&w)) && log_in(&agent, "made-up", "").status == 401);
    w.delete("serviceaccounts", "dev");
    until("both to end", || [status(&brief, &cookie_of(&login)), status(&agent, &lasting)] == [401; 2]);
}

//! Notifications and commit statuses, as loopback stand-ins for a chat and the forges receive them.

use crate::world;
use espalier_lab::*;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

fn receiver() -> Server {
    Server::http(|_| Reply::new(201, ""))
}

/// A `notify` entry. The address's path stands for the secret in a real one.
fn webhook(w: &World, folder: &str, url: &str) -> Value {
    w.write(&format!("{folder}/url"), format!("{url}/services/hush-hush\r\n"));
    json!({"webhook": {"urlFrom": {"dir": w.home.join(folder)}}})
}

fn events(chat: &Server) -> Vec<String> {
    chat.requests().iter().map(|request| request.json()["event"].as_str().unwrap().to_owned()).collect()
}

fn last_text(chat: &Server) -> String {
    chat.requests().last().unwrap().json()["text"].as_str().unwrap().to_owned()
}

#[test]
fn single_passes_announce_each_change_of_state_once() {
    let (w, chat) = (world(), receiver());
    let pass = || w.sync_with(json!({"notify": [webhook(&w, "chat", &chat.url)]}));
    w.repo.write("a.yaml", config_map("a", "1")).write("many.yaml", config_maps("m", 0..8)).commit();
    pass().ok();

    let bad = w.commit("<!channel>.yaml", deployment("web", -1, "app:1"));
    pass().failed();
    pass().failed();
    assert_eq!(events(&chat), ["failed"]);
    assert!(last_text(&chat).contains(&bad[..7]) && last_text(&chat).contains("&lt;!channel&gt;.yaml"));

    w.repo.remove("<!channel>.yaml").commit();
    pass().ok();
    pass().ok();
    w.repo.remove("many.yaml").commit();
    pass().held();
    pass().held();
    assert_eq!(events(&chat), ["failed", "recovered", "held"]);
    assert!(last_text(&chat).contains(&format!("`espalier approve app -n {} --revision ", w.ns)));
}

#[test]
fn the_daemon_announces_failure_recovery_drift_and_health_past_a_dead_receiver() {
    let (w, chat) = (world(), receiver());
    let dead = Server::http(|_| {
        std::thread::sleep(Duration::from_secs(600));
        Reply::new(200, "")
    });
    w.create("secrets", secret("chat", json!({"url": chat.url})));
    let notify = json!([webhook(&w, "dead", &dead.url), {"webhook": {"urlFrom": {"secretRef": {"name": "chat"}}}}]);
    let heard = |count| until("the next message", || chat.requests().len() >= count);
    w.repo.write("a.yaml", config_map("a", "1")).write("web.yaml", deployment("web", -1, "app:1")).commit();
    let agent = w.daemon(&["--config", &w.config([w.document("app", json!({"notify": notify}))])]);
    until("a retry", || agent.metric("espalier_passes_total") >= 2.0);

    let good = w.commit("web.yaml", deployment("web", 1, "app:1"));
    heard(2);
    assert!(last_text(&chat).contains(&good[..7]));
    w.edit_as("night-shift", "configmaps", "a", json!({"data": {"value": "edited"}}));
    heard(3);
    assert!(last_text(&chat).contains("/data/value edited by night-shift; repaired"), "{}", last_text(&chat));
    w.roll_out("web", false);
    heard(4);
    w.roll_out("web", true);
    heard(5);
    assert_eq!(events(&chat), ["failed", "recovered", "drift", "degraded", "recovered"]);
    agent.stop().ok().says("notify[0]").never_says("hush-hush");
}

#[test]
fn each_forge_gets_commit_statuses_in_its_own_dialect() {
    let (w, forge) = (world(), receiver());
    w.write("forge/token", "t0ken\n");
    let notify = ["github", "gitlab", "gitea"].map(|provider| {
        let (api, token) = (format!("{}/{provider}", forge.url), json!({"dir": w.home.join("forge")}));
        json!({"commitStatus": {"provider": provider, "tokenFrom": token, "apiUrl": api, "repository": "acme/shop"}})
    });
    let pass = || w.sync_with(json!({"notify": notify})).never_says("t0ken");
    let bad = w.commit("a.yaml", deployment("web", -1, "app:1"));
    pass().failed();
    let good = w.commit("a.yaml", config_map("a", "1"));
    pass().ok();
    pass().ok();

    for (route, (header, credential), name, failure) in [
        ("/github/repos/acme/shop", ("authorization", "Bearer t0ken"), "context", "failure"),
        ("/gitlab/projects/acme%2Fshop", ("private-token", "t0ken"), "name", "failed"),
        ("/gitea/repos/acme/shop", ("authorization", "token t0ken"), "context", "failure"),
    ] {
        let posts: Vec<_> = forge.requests().into_iter().filter(|post| post.path.starts_with(route)).collect();
        assert_eq!(posts.len(), 2, "{route}");
        for (post, (commit, state)) in posts.iter().zip([(&bad, failure), (&good, "success")]) {
            assert_eq!((&*post.method, &post.path), ("POST", &format!("{route}/statuses/{commit}")));
            assert_eq!((post.header(header), post.json()["state"].as_str()), (Some(credential), Some(state)));
            assert!(post.json()[name].as_str().unwrap().ends_with(&format!("/{}/app", w.ns)));
            assert!(post.header("user-agent").unwrap().starts_with("espalier/"));
        }
    }
}

#[test]
fn a_busy_receiver_is_tried_again_a_redirect_is_not_followed_and_no_address_is_logged() {
    let (w, elsewhere, tries) = (world(), receiver(), AtomicUsize::new(0));
    let busy = Server::http(move |_| Reply::new(if tries.fetch_add(1, Ordering::SeqCst) == 0 { 503 } else { 200 }, ""));
    let target = elsewhere.url.clone();
    let moved = Server::http(move |request| Reply::new(307, request.path.clone()).with_header("location", &target));
    let urls = [busy.url.clone(), moved.url.clone(), format!("http://127.0.0.1:{}", free_port()), "file://".into()];
    let notify: Vec<_> = urls.iter().enumerate().map(|(at, url)| webhook(&w, &format!("chat{at}"), url)).collect();
    w.commit("a.yaml", "kind: [");
    w.set_env("ESPALIER_LOG_LEVEL", "trace");
    let run = w.sync_with(json!({"notify": notify})).failed().never_says("hush-hush").never_says("notify[0]");
    run.says("notify[1]: it answered 307").says("notify[2]: the connection failed").says("notify[3]: its address");
    assert_eq!((events(&busy).len(), elsewhere.requests().len()), (2, 0));
}

#[test]
fn alertmanager_holds_an_alert_while_the_trouble_lasts_and_every_receiver_links_to_the_console() {
    let (w, teams, discord) = (world(), receiver(), receiver());
    let address = format!("127.0.0.1:{}", free_port());
    let settings = w.write("alertmanager.yaml", "route: {receiver: none}\nreceivers: [{name: none}]\n");
    let flags = [
        "--config.file",
        &settings,
        "--storage.path",
        "alerts",
        "--cluster.listen-address=",
        "--web.listen-address",
        &address,
    ];
    let _alertmanager = w.tool(tools::path("prometheus-alertmanager"), &flags).spawn();
    until("Alertmanager", || http_get(&format!("http://{address}/-/ready")).0 == 200);
    let firing =
        || serde_json::from_str::<Vec<Value>>(&http_get(&format!("http://{address}/api/v2/alerts")).1).unwrap();
    let names = || firing().iter().map(|alert| alert["labels"]["alertname"].clone()).collect::<Vec<_>>();
    let receivers = [
        ("alertmanager", format!("http://{address}/")),
        ("teams", teams.url.clone()),
        ("discord", discord.url.clone()),
    ];
    let notify = receivers.map(|(format, url)| json!({"webhook": {"format": format, "url": url}}));
    let config = w.config([w.document("app", json!({"notify": notify})).labelled("example.com/team", "shop")]);
    let pass = || w.run(&["sync", "--once", "--config", &config, "--console-url", "https://console.example/gitops"]);
    w.repo.write("a.yaml", config_map("a", "1")).write("data.yaml", claim("data")).commit();
    pass().ok();

    w.commit("web.yaml", deployment("web", -1, "app:1"));
    pass().failed();
    pass().failed();
    let link = format!("https://console.example/gitops/?namespace={}&name=app", w.ns);
    let [alert] = &firing()[..] else { panic!("{:?}", firing()) };
    assert!(alert["startsAt"].as_str() <= alert["updatedAt"].as_str(), "{alert}");
    assert_eq!([&alert["generatorURL"], &alert["labels"]["label_example_com_team"]], [&*link, "shop"]);
    assert!(
        alert["annotations"]["description"].as_str().unwrap().contains("replicas") && names() == ["EspalierFailed"]
    );
    let ([card], [embed]) = (&teams.requests()[..], &discord.requests()[..]) else {
        panic!("a chat has heard it twice")
    };
    assert_eq!(
        [&card.json()["attachments"][0]["content"]["actions"][0]["url"], &embed.json()["embeds"][0]["url"]],
        [&*link; 2]
    );

    w.repo.remove("web.yaml").remove("data.yaml").commit();
    pass().held();
    assert_eq!(names(), ["EspalierHeld"]);
    w.commit("data.yaml", claim("data"));
    pass().ok();
    assert_eq!(names(), [""; 0]);
}

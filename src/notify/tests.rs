//! What counts as news, and how it is worded. Delivery is tested through the binary.

use super::message::Message;
use super::news::{Announcement, CommitResult, CommitState, Drifts, Event, NotifiedState};
use super::{chat, forge};
use crate::api::sync::{CommitStatus, Forge, KeysRef};
use crate::engine::{Drift, Unrepaired};
use crate::model::*;
use std::time::{Duration, Instant};

fn owner() -> Owner {
    Owner::sync("espalier", "shop")
}

fn about(console: Option<&str>) -> Message {
    Message::about(owner(), Placement::default(), console.map(|url| url.parse().unwrap()).as_ref())
}

fn id(name: &str) -> ObjectId {
    ObjectId::new("apps", "Deployment", "shop", name)
}

fn passed(digit: &str, outcome: Outcome, objects: &[(&str, Action, Health)]) -> SyncReport {
    let objects = objects.iter().map(|&(name, action, health)| ObjectReport {
        health: Some(health),
        ..ObjectReport::new(&id(name), "v1", &Position::default(), action)
    });
    SyncReport { revision: digit.repeat(40), outcome, objects: objects.collect(), ..SyncReport::new(&owner()) }
}

fn applied(digit: &str, health: Health) -> SyncReport {
    passed(digit, Outcome::Succeeded, &[("web", Action::Unchanged, health)])
}

fn failed(digit: &str, code: Code, message: &str) -> SyncReport {
    SyncReport { errors: SyncError::new(code, message).into(), ..passed(digit, Outcome::Failed, &[]) }
}

fn holding(digit: &str, name: &str) -> SyncReport {
    passed(digit, Outcome::Held, &[(name, Action::Hold, Health::Healthy)])
}

/// For each report in turn, the event and the commit status that it causes.
fn news(follows_health: bool, reports: &[SyncReport]) -> Vec<String> {
    let mut told = NotifiedState::default();
    let tell = |report| {
        let event = told.change(report, follows_health).map_or("-".into(), |change| format!("{:?}", change.event));
        let mark = told.mark(report, follows_health).map_or("-".into(), |mark| format!("{:?}", mark.state));
        format!("{event} {mark}")
    };
    reports.iter().map(tell).collect()
}

#[test]
fn retries_of_a_failure_are_no_news_however_they_are_worded() {
    let reports = [
        applied("a", Health::Progressing),
        failed("b", Code::Unhealthy, "1 of 3 ready"),
        failed("b", Code::Timeout, "2 of 3 ready"),
        failed("", Code::Source, "the remote is down"),
        passed("", Outcome::Skipped, &[]),
        failed("b", Code::Unhealthy, "1 of 3 ready"),
        failed("c", Code::Rejected, "no"),
        applied("d", Health::Progressing),
        applied("d", Health::Healthy),
    ];
    let expected =
        ["- Success", "Failed Failure", "- -", "- -", "- -", "- -", "Failed Failure", "Recovered Success", "- -"];
    assert_eq!(news(true, &reports), expected);
}

#[test]
fn an_outage_is_announced_but_does_not_blame_the_live_commit() {
    let reports = [applied("a", Health::Healthy), failed("a", Code::Cluster, "down"), applied("a", Health::Healthy)];
    assert_eq!(news(true, &reports), ["- Success", "Failed -", "Recovered -"]);
}

#[test]
fn a_hold_is_news_when_it_holds_other_objects() {
    let reports =
        [holding("a", "x"), holding("a", "x"), holding("b", "x"), holding("c", "y"), applied("c", Health::Healthy)];
    assert_eq!(news(true, &reports), ["Held Pending", "- -", "- Pending", "Held Pending", "Recovered Success"]);
}

#[test]
fn a_crash_loop_is_announced_once_and_only_by_the_daemon() {
    let reports = [Health::Degraded, Health::Progressing, Health::Degraded, Health::Healthy].map(|it| applied("a", it));
    assert_eq!(news(true, &reports), ["Degraded Failure", "- -", "- -", "Recovered Success"]);
    assert_eq!(news(false, &reports), ["- Success", "- -", "- -", "- -"]);
}

#[test]
fn a_folder_that_is_no_commit_gets_no_status() {
    let report = SyncReport { revision: "sha256:0123456789abcdef".into(), ..applied("a", Health::Healthy) };
    assert_eq!(news(true, &[report]), ["- -"]);
}

fn drift(name: &str, manager: &str) -> Drift {
    Drift {
        id: id(name),
        api_version: "apps/v1".into(),
        uid: String::new(),
        source: Position::default(),
        was_deleted: false,
        edits: vec![crate::model::drift::Edit { manager: Some(manager.into()), fields: vec!["/spec/replicas".into()] }],
        repaired: Ok(()),
    }
}

#[test]
fn a_fight_is_announced_once_until_it_has_paused() {
    let mut told = NotifiedState::default();
    let start = Instant::now();
    let mut is_new = |drift: Drift, minute: u64| told.is_new_drift(&drift, start + Duration::from_secs(60 * minute));
    let announced: Vec<_> = (0..30).chain([45]).filter(|minute| is_new(drift("web", "rival"), *minute)).collect();
    assert_eq!(announced, [0, 45]);
    assert!(is_new(drift("web", "kubectl"), 45) && is_new(drift("cart", "rival"), 45));
    assert!(is_new(Drift { repaired: Err(Unrepaired::Withheld("suspended".into())), ..drift("web", "rival") }, 45));
}

#[test]
fn an_alert_is_resolved_when_another_trouble_or_none_takes_its_place() {
    let mut told = NotifiedState::default();
    let mut tell = |report: SyncReport| {
        let has_changed = told.change(&report, true).is_some();
        let name = |alert: Option<Announcement>| alert.map_or("-", |it| it.event.name());
        told.alerts(has_changed).map(|it| [name(it.firing), name(it.ended)])
    };
    assert_eq!(tell(applied("a", Health::Healthy)), None);
    assert_eq!(tell(failed("b", Code::Rejected, "no")), Some(["failed", "-"]));
    assert_eq!(tell(failed("b", Code::Rejected, "no")), None);
    assert_eq!(tell(failed("c", Code::Rejected, "no")), Some(["failed", "-"]));
    assert_eq!(tell(applied("d", Health::Degraded)), Some(["degraded", "failed"]));
    assert_eq!(tell(applied("d", Health::Healthy)), Some(["-", "degraded"]));
}

#[test]
fn a_burst_of_drift_is_one_short_message() {
    let mut drifts = Drifts::of(&drift("web-0", "kubectl"));
    (1..40).for_each(|number| drifts.absorb(&Drifts::of(&drift(&format!("web-{number}"), "kubectl"))));
    let message = chat::slack(&about(None).of_drifts(&drifts));
    let lines: Vec<_> = message["text"].as_str().unwrap().lines().collect();
    assert_eq!(lines[0], "Sync `espalier/shop` repaired drift in 40 objects.");
    assert_eq!(lines[2], "Deployment/shop/web-0: /spec/replicas edited by kubectl; repaired");
    assert_eq!(lines[7..], ["and 35 more", "```"]);
}

#[test]
fn markup_and_mentions_in_an_error_stay_text() {
    let hostile = "```\n<!channel> @here <@U123> <https://example.com|click> &lt;\r\n~~~\n``` [a](https://example.com)";
    let details = [hostile.to_owned(), "é".repeat(10_000)].into_iter().collect();
    let change = Announcement { event: Event::Failed, revision: "a".repeat(40), details, approval: None };
    let linked = about(Some("https://console.example/x/")).of_change(&change);
    let page = "https://console.example/x/?namespace=espalier&name=shop";
    let discord = chat::discord(&linked);
    let teams = chat::teams(&linked);
    let description = discord["embeds"][0]["description"].as_str().unwrap();
    assert_eq!((description.matches("```").count(), description.lines().count()), (2, 5));
    assert!(description.contains("<!channel>") && discord["allowed_mentions"]["parse"] == serde_json::json!([]));
    let card = &teams["attachments"][0]["content"];
    assert!(!card.to_string().contains("\"TextBlock\"") && card["body"].as_array().unwrap().len() == 3);
    assert_eq!(card["body"][0]["inlines"][0]["text"], "Sync espalier/shop failed at aaaaaaa.");
    assert_eq!([&discord["embeds"][0]["url"], &card["actions"][0]["url"], &chat::slack(&linked)["url"]], [page; 3]);

    let message = chat::slack(&about(None).of_change(&change));
    let text = message["text"].as_str().unwrap();
    let [headline, "```", first, second, "```"] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert_eq!(headline, "Sync `espalier/shop` failed at `aaaaaaa`.");
    assert!(!first.contains(['`', '<', '>']) && !first.contains("@here"), "{first}");
    assert!(first.contains("&lt;!channel&gt;") && first.contains("&amp;lt;"), "{first}");
    assert_eq!(second.chars().count(), 500);
}

fn status(provider: Forge) -> CommitStatus {
    CommitStatus { provider, token_from: KeysRef::default(), api_url: None, repository: None, context: None }
}

fn status_url(settings: &CommitStatus, repo: Option<&str>) -> Result<String, String> {
    let mark = CommitState { commit: "abc".into(), state: CommitResult::Success, description: String::new() };
    forge::request(settings, repo, "token", "context", &mark).map(|post| post.url.into())
}

#[test]
fn the_forges_api_is_derived_from_the_repository() {
    for (provider, repo, api) in [
        (Forge::Github, "https://me:secret@github.com/Acme/shop.git", "https://api.github.com/repos/Acme/shop"),
        (Forge::Github, "git@github.com:acme/shop.git", "https://api.github.com/repos/acme/shop"),
        (Forge::Github, "ssh://git@ssh.github.com:443/acme/shop", "https://api.github.com/repos/acme/shop"),
        (Forge::Github, "https://acme.ghe.com/acme/shop/", "https://api.acme.ghe.com/repos/acme/shop"),
        (Forge::Github, "https://git.example:8443/acme/shop", "https://git.example:8443/api/v3/repos/acme/shop"),
        (Forge::Gitlab, "ssh://git@git.example:2222/a/b/c.git", "https://git.example/api/v4/projects/a%2Fb%2Fc"),
        (Forge::Gitea, "http://git.example/forge/acme/shop.git", "http://git.example/forge/api/v1/repos/acme/shop"),
    ] {
        assert_eq!(status_url(&status(provider), Some(repo)), Ok(format!("{api}/statuses/abc")));
    }
}

#[test]
fn a_local_source_needs_the_forge_spelt_out_and_its_name_stays_a_path() {
    let mut settings = status(Forge::Gitea);
    assert!(status_url(&settings, Some("/srv/shop")).unwrap_err().contains("commitStatus.apiUrl"));
    settings.api_url = Some("https://git.example/api/v1/".into());
    assert!(status_url(&settings, None).unwrap_err().contains("commitStatus.repository"));
    settings.repository = Some("../a?b#c".into());
    assert_eq!(status_url(&settings, None).unwrap(), "https://git.example/api/v1/repos/a%3Fb%23c/statuses/abc");
}

#[test]
fn a_description_is_one_that_github_accepts() {
    let mark = CommitState { commit: "abc".into(), state: CommitResult::Failure, description: "🐛\né".repeat(100) };
    let post = forge::request(&status(Forge::Github), Some("https://git.example/a/b"), "t", "c", &mark).unwrap();
    let description = post.body["description"].as_str().unwrap();
    assert!(description.starts_with("? é") && description.chars().count() == 140, "{description}");
}

//! The pages over made-up reports. A browser reads the real ones in the cluster tests.

use super::{Frame, Page, View, list};
use crate::daemon::StatusStore;
use crate::daemon::status_store::StatusWriter;
use crate::engine::{Drift, Unrepaired};
use crate::model::drift::Edit;
use crate::model::ledger::{Pin, Suspension};
use crate::model::*;
use crate::web::console::Console;
use crate::web::login::Credential;
use crate::web::questions::Question as _;
use crate::web::{Backend, Login};
use http_body_util::BodyExt;
use std::sync::Arc;
use std::time::Duration;

async fn page(status_store: &StatusStore, view: &View) -> String {
    let console =
        &Arc::new(Console::new(Backend::Agent(status_store.clone()), Login::Nobody { is_open: false }, None, None));
    let viewer = &console.login.viewer(Credential::None).await.unwrap();
    let content = match view.owner {
        None => list(view, console, viewer).await,
        Some(_) => Page { view: view.clone(), form: None }.answer(console, viewer).await,
    };
    let content = content.unwrap_or_else(|problem| super::failure(&problem, view, true));
    let body = Frame { view, viewer: Some(viewer) }.around(content).into_body().collect().await.unwrap();
    String::from_utf8(body.to_bytes().into()).unwrap()
}

fn object(name: &str, action: Action, health: Health) -> ObjectReport {
    let source = Position { file: "all.yaml".into(), line: 7 };
    let object = ObjectReport::new(&ObjectId::new("", "ConfigMap", "shop", name), "v1", &source, action);
    ObjectReport { health: Some(health), ..object }
}

/// The Sync is on show until the result is dropped.
fn publish(status_store: &StatusStore, name: &str, report: SyncReport) -> StatusWriter {
    let writer = status_store.register(&Owner::sync("espalier", name), Default::default());
    writer.publish(SyncReport { name: name.into(), namespace: "espalier".into(), ..report }, Duration::ZERO, false);
    writer
}

async fn names(status_store: &StatusStore, query: &str) -> Vec<String> {
    let page = page(status_store, &View::parse(query)).await;
    page.split("class=\"name\"").skip(1).map(|rest| rest.split(['>', '<']).nth(1).unwrap().into()).collect()
}

#[tokio::test]
async fn a_thousand_syncs_come_in_pages_with_the_troubled_first() {
    let store = &StatusStore::default();
    for number in 0..1000 {
        let outcome = if number == 777 { Outcome::Failed } else { Outcome::Succeeded };
        std::mem::forget(publish(store, &format!("app-{number:03}"), SyncReport { outcome, ..SyncReport::default() }));
    }
    let first = names(store, "").await;
    let html = page(store, &View::default()).await;
    assert!(first[..2] == ["app-777", "app-000"] && first.len() == 100, "{first:?}");
    assert!(html.contains("1 to 100 of 1,000") && html.contains("href=\"?page=10\"") && html.len() < 80_000);
    assert_eq!(names(store, "page=18446744073709551615").await.last().unwrap(), "app-999");
    assert_eq!(names(store, "show=failed&page=x").await, ["app-777"]);
    assert_eq!(names(store, "find=espalier+APP-123").await, ["app-123"]);
    assert!(page(store, &View::parse("find=nothing")).await.contains("Nothing matches"));
}

#[tokio::test]
async fn a_child_stands_below_its_parent_and_a_troubled_one_brings_its_family_to_the_top() {
    let store = &StatusStore::default();
    let child = |parent: &str, outcome| SyncReport {
        parent: Some(format!("espalier/{parent}")),
        outcome,
        ..SyncReport::default()
    };
    let _all = [
        publish(store, "a", SyncReport::default()),
        publish(store, "z", SyncReport::default()),
        publish(store, "b", child("z", Outcome::Succeeded)),
        publish(store, "y", child("z", Outcome::Succeeded)),
        publish(store, "c", child("y", Outcome::Failed)),
    ];
    assert_eq!(names(store, "").await, ["z", "y", "c", "b", "a"]);
    assert_eq!(names(store, "namespace=espalier&name=z").await, ["y", "c", "b"]);
}

#[tokio::test]
async fn twenty_thousand_objects_come_in_pages_with_the_troubled_first() {
    let mut objects: Vec<_> =
        (0..20_000).map(|n| object(&format!("m{n}"), Action::Unchanged, Health::Healthy)).collect();
    objects[15_000].health = Some(Health::Progressing);
    objects[19_000].action = Action::Hold;
    (objects[7].kind, objects[8].namespace) = ("Service".into(), "other".into());
    let store = &StatusStore::default();
    let _big = publish(store, "big", SyncReport { objects, ..SyncReport::default() });
    let of_big = |more: &str| format!("namespace=espalier&name=big&{more}");
    assert_eq!(names(store, &of_big("")).await[..3], ["m19000", "m15000", "m0"]);
    let first = page(store, &View::parse(&of_big(""))).await;
    assert!(first.contains("all.yaml:7") && first.contains("espalier approve big -n espalier") && first.len() < 80_000);
    for (filter, found) in [("find=configmap/shop/m12345", "m12345"), ("of=Service", "m7"), ("in=other", "m8")] {
        assert_eq!(names(store, &of_big(filter)).await, [found]);
    }
    assert_eq!(names(store, "find=service/m7").await, ["m7"]);
}

#[tokio::test]
async fn no_text_becomes_markup() {
    let text = || "\"'><img src=x>&".to_owned();
    let now = chrono::Utc::now();
    let id = ObjectId::new(&text(), &text(), &text(), &text());
    let source = Position { file: text().into(), line: 1 };
    let object = ObjectReport::new(&id, &text(), &source, Action::Hold);
    let stage = Some(crate::api::member::Stage { number: 1, name: text() });
    let report = SyncReport {
        revision: text(),
        errors: SyncError::new(Code::Render, format!("Sync a/b {}", text())).into(),
        objects: vec![ObjectReport { message: text(), health_reason: text(), diff: text(), ..object }],
        warnings: vec![text()],
        placement: Placement { cluster: Some(text()), labels: Arc::new([(text(), text())].into()), stage },
        suspended: Some(Suspension { by: text(), reason: text(), since: now, until: None }),
        pinned: Some(Pin { revision: text(), release: None, by: text(), since: now }),
        ..SyncReport::default()
    };
    let store = &StatusStore::default();
    let writer = publish(store, &text(), report);
    let owner = Owner::sync("espalier", &text());
    store.set_config_error(Some(text()));
    let edits = vec![Edit { manager: Some(text()), fields: vec![text()] }];
    let repaired = Err(Unrepaired::Withheld(text()));
    let drift = Drift { id: id.clone(), api_version: text(), uid: text(), source, was_deleted: false, edits, repaired };
    writer.record_drift(&drift, true);
    let of_object = View::of_object(&owner, id);
    let views = [
        View::default(),
        View { tab: "grid".into(), ..View::default() },
        View::of(&owner),
        View::of_diff(&owner),
        View { pod: text(), container: text(), ..of_object.clone() },
        of_object,
        View::of(&Owner::sync(&text(), "absent")),
    ];
    for view in views.into_iter().flat_map(|it| [View { show: text(), find: text(), kind: text(), ..it.clone() }, it]) {
        assert_eq!(View::parse(&view.href()[1..]), view);
        let page = page(store, &view).await;
        assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img") && !page.contains("\"'"), "{page}");
    }
}

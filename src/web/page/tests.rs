//! The page over made-up reports. A browser reads the real one in the cluster tests.

use super::{View, *};
use crate::daemon::status_store::StatusWriter;
use crate::engine::{Drift, Unrepaired};
use crate::model::ledger::{Pin, Suspension};
use crate::model::*;
use crate::plan::editors::Edit;
use http_body_util::BodyExt;
use std::time::Duration;

fn page(status_store: &StatusStore, query: &str) -> String {
    let body = futures::executor::block_on(answer(status_store, query).into_body().collect()).unwrap();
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

fn names(page: &str) -> Vec<&str> {
    page.split("class=\"name\"").skip(1).map(|rest| rest.split(['>', '<']).nth(1).unwrap()).collect()
}

#[test]
fn a_thousand_syncs_come_in_pages_with_the_troubled_first() {
    let status_store = StatusStore::default();
    for number in 0..1000 {
        let outcome = if number == 777 { Outcome::Failed } else { Outcome::Succeeded };
        std::mem::forget(publish(
            &status_store,
            &format!("app-{number:03}"),
            SyncReport { outcome, ..SyncReport::default() },
        ));
    }
    let first = page(&status_store, "");
    assert_eq!((&names(&first)[..2], names(&first).len()), (&["app-777", "app-000"][..], 100));
    assert!(first.contains("1 to 100 of 1,000") && first.contains("href=\"?page=10\"") && first.len() < 60_000);
    assert_eq!(names(&page(&status_store, "page=18446744073709551615")).last(), Some(&"app-999"));
    assert_eq!(names(&page(&status_store, "show=failed&page=x")), ["app-777"]);
    assert_eq!(names(&page(&status_store, "find=espalier+APP-123")), ["app-123"]);
    assert!(page(&status_store, "find=nothing").contains("No Syncs match"));
}

#[test]
fn twenty_thousand_objects_come_in_pages_with_the_troubled_first() {
    let mut objects: Vec<_> =
        (0..20_000).map(|n| object(&format!("m{n}"), Action::Unchanged, Health::Healthy)).collect();
    objects[15_000].health = Some(Health::Degraded);
    objects[19_000].action = Action::Hold;
    let status_store = StatusStore::default();
    let _big = publish(&status_store, "big", SyncReport { objects, ..SyncReport::default() });
    let link = View::of(&Owner::sync("espalier", "big")).href();
    let first = page(&status_store, &link[1..]);
    assert_eq!(names(&first)[..3], ["m15000", "m19000", "m0"]);
    assert!(first.contains("all.yaml:7") && first.contains("espalier approve big -n espalier") && first.len() < 60_000);
    assert_eq!(names(&page(&status_store, &format!("{}&find=configmap/shop/m12345", &link[1..]))), ["m12345"]);
}

#[test]
fn no_text_becomes_markup() {
    let (text, now) = (|| "\"'><img src=x>&".to_owned(), chrono::Utc::now());
    let (id, source) = (ObjectId::new(&text(), &text(), &text(), &text()), Position { file: text().into(), line: 1 });
    let object = ObjectReport::new(&id, &text(), &source, Action::Hold);
    let report = SyncReport {
        revision: text(),
        errors: SyncError::new(Code::Render, text()).into(),
        objects: vec![ObjectReport { message: text(), health_reason: text(), diff: text(), ..object }],
        warnings: vec![text()],
        suspended: Some(Suspension { by: text(), reason: text(), since: now, until: None }),
        pinned: Some(Pin { revision: text(), release: None, by: text(), since: now }),
        ..SyncReport::default()
    };
    let status_store = StatusStore::default();
    let writer = publish(&status_store, &text(), report);
    let owner = Owner::sync("espalier", &text());
    status_store.set_config_error(Some(text()));
    let (edits, repaired) =
        (vec![Edit { manager: Some(text()), fields: vec![text()] }], Err(Unrepaired::Withheld(text())));
    let drift = Drift { id, api_version: text(), uid: text(), source, was_deleted: false, edits, repaired };
    writer.record_drift(&drift, true);
    for owner in [None, Some(owner), Some(Owner::sync(&text(), "absent"))] {
        for (show, paused) in [(String::new(), false), (text(), true)] {
            let view = View { owner: owner.clone(), show, find: text(), page: 0, paused };
            assert_eq!(View::parse(&view.href()[1..]), view);
            let page = page(&status_store, &view.href()[1..]);
            assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img") && !page.contains("\"'"), "{page}");
        }
    }
}

#[test]
fn it_refreshes_except_while_someone_types() {
    let status_store = StatusStore::default();
    let _shop = publish(&status_store, "shop", SyncReport::default());
    let has = |query| ["http-equiv=\"refresh\"", "<input"].map(|part| page(&status_store, query).contains(part));
    assert_eq!([has(""), has("paused=1")], [[true, false], [false, true]]);
    assert_eq!(answer(&status_store, "name=absent").status(), StatusCode::NOT_FOUND);
}

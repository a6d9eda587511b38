use super::*;
use crate::model::ledger::{Attempt, Entry, Hold, HoldKind, Ledger, Notice, Role, Wait};
use crate::model::{Code, Digest, Revision};

fn owner() -> Owner {
    Owner::sync("espalier", "shop")
}

fn id(name: &str) -> ObjectId {
    ObjectId::new("", "ConfigMap", "shop", name)
}

fn attempt(revision: &str, outcome: Option<Outcome>) -> Option<Attempt> {
    let revision = Revision { id: revision.into(), ..Revision::default() };
    Some(Attempt { revision, outcome, errors: Vec::new(), at: Time::default(), by: "ci".into() })
}

fn applied() -> Entry {
    Entry { version: "v1".into(), body: Some(Digest::default()), ..Entry::default() }
}

fn held(reason: &str) -> Entry {
    let hold = Hold { kind: HoldKind::Data, reason: reason.into(), since: 2 };
    Entry { role: Role::Leaving, hold: Some(hold), ..applied() }
}

/// At serial 2, with the applied objects `good` and `sick` and the held `orders`.
fn ledger() -> Ledger {
    let mut ledger = Ledger::empty(&owner());
    (ledger.root.serial, ledger.root.attempt) = (2, attempt("aaaaaaaaaa", Some(Outcome::Held)));
    ledger.entries =
        [(id("good"), applied()), (id("sick"), applied()), (id("orders"), held("data"))].into_iter().collect();
    ledger
}

fn pass(outcome: Outcome, objects: &[(&str, Action)]) -> SyncReport {
    let object = |(name, action): &(&str, Action)| ObjectReport::new(&id(name), "v1", &Position::default(), *action);
    let objects = objects.iter().map(object).collect();
    SyncReport { revision: "aaaaaaaaaa".into(), outcome, objects, ..SyncReport::new(&owner()) }
}

fn shown(ledger: &Ledger, pass: Option<&SyncReport>, waiting: Option<&str>, outage: Option<&SyncError>) -> SyncReport {
    let verdict = |id: &ObjectId| match &*id.name {
        "good" => Some(Verdict::new(Health::Healthy, "")),
        "sick" => Some(Verdict::new(Health::Degraded, "it crashes")),
        _ => None,
    };
    let last_pass = pass.map(|report| LastPass { report, serial: 2, only_observed: false });
    let owner = &owner();
    let now = Time::default();
    Known { owner, ledger: Some(ledger), verdict: &verdict, last_pass, waiting, outage, now }.report()
}

fn lines(report: &SyncReport) -> Vec<String> {
    let line =
        |it: &ObjectReport| format!("{} {} {}", it.name, it.action, it.health.map_or("-".into(), |h| h.to_string()));
    report.objects.iter().map(line).collect()
}

#[test]
fn a_pass_that_never_knew_its_objects_shows_the_same_ones_as_the_ledger_alone() {
    let recorded = shown(&ledger(), None, None, None);
    assert_eq!(lines(&recorded), ["good unchanged healthy", "orders hold -", "sick unchanged degraded"]);
    for last in [None, Some(pass(Outcome::Failed, &[])), Some(pass(Outcome::Skipped, &[]))] {
        for waiting in [None, Some("waiting for operators")] {
            let report = shown(&ledger(), last.as_ref(), waiting, None);
            assert_eq!((&report.objects, report.approval()), (&recorded.objects, recorded.approval()));
        }
    }
}

#[test]
fn a_wait_shows_the_revision_and_the_objects_that_it_waits_for() {
    let mut ledger = ledger();
    (ledger.root.serial, ledger.root.attempt) = (3, attempt("bbbbbbbbbb", None));
    ledger.entries = [(id("sick"), applied())].into_iter().collect();
    let report = shown(&ledger, Some(&pass(Outcome::Succeeded, &[("good", Action::Create)])), Some("waiting"), None);
    assert_eq!((&*report.revision, report.outcome), ("bbbbbbbbbb", Outcome::Skipped));
    assert_eq!(lines(&report), ["sick unchanged degraded"]);

    let failed = SyncReport { revision: "bbbbbbbbbb".into(), ..pass(Outcome::Failed, &[]) };
    assert_eq!(shown(&ledger, Some(&failed), Some("waiting"), None).outcome, Outcome::Failed);
}

#[test]
fn an_overdue_wait_stays_a_failure_after_a_restart() {
    for (code, outcome) in [(Code::Dependency, Outcome::Failed), (Code::Source, Outcome::Skipped)] {
        let mut ledger = ledger();
        let errors = vec![SyncError::new(code, "it is late")];
        ledger.root.attempt = attempt("aaaaaaaaaa", Some(Outcome::Failed)).map(|it| Attempt { errors, ..it });
        assert_eq!(shown(&ledger, None, Some("waiting for db"), None).outcome, outcome);
    }
}

#[test]
fn a_recorded_wait_for_health_counts_only_until_its_deadline() {
    let message = |seconds_left| {
        let mut ledger = ledger();
        ledger.root.attempt = attempt("bbbbbbbbbb", None);
        ledger.root.waiting = Some(Wait::Health { until: Time::default() + chrono::TimeDelta::seconds(seconds_left) });
        shown(&ledger, None, None, None).message
    };
    assert_eq!(message(1), "waiting for the objects to be healthy");
    assert!(message(-1).contains("interrupted"));
}

#[test]
fn the_wait_of_a_killed_process_ends_with_its_notice() {
    let after = |seconds| Time::default() + chrono::TimeDelta::seconds(seconds);
    for wait in [None, Some(Wait::Dependency(owner())), Some(Wait::Health { until: after(3600) })] {
        let message = |seconds_left| {
            let mut ledger = ledger();
            let notice = Notice { message: "waiting for it".into(), expires: after(seconds_left), is_unchecked: false };
            (ledger.root.attempt, ledger.root.notice) = (attempt("bbbbbbbbbb", None), Some(notice));
            ledger.root.waiting.clone_from(&wait);
            shown(&ledger, None, None, None).message
        };
        assert_eq!(message(1), "waiting for it");
        assert!(message(-1).contains("interrupted"));
    }
}

#[test]
fn a_window_shows_as_closed_before_any_pass_has_met_it_but_the_agent_still_acts_on_the_last_pass() {
    let mut ledger = ledger();
    let last = pass(Outcome::Held, &[]);
    let owner = &owner();
    let windows = serde_json::json!([{"kind": "deny", "schedule": "0 0 * * *", "duration": "1h"}]);
    ledger.root.settings.windows = serde_json::from_value(windows).unwrap();
    for last_pass in [None, Some(LastPass { report: &last, serial: 2, only_observed: false })] {
        for (minutes, outcome) in [(30, Outcome::Skipped), (90, Outcome::Held)] {
            let ledger = Some(&ledger);
            let now = Time::default() + chrono::TimeDelta::minutes(minutes);
            let known = Known { owner, ledger, verdict: &|_| None, last_pass, waiting: None, outage: None, now };
            assert_eq!((known.shown().outcome, known.report().outcome), (outcome, Outcome::Held));
            assert_eq!(known.shown().message.contains("opens at"), outcome == Outcome::Skipped);
        }
    }
}

#[test]
fn only_a_recorded_hold_that_nobody_has_approved_is_shown_as_held() {
    let last = pass(Outcome::Failed, &[("good", Action::Hold), ("orders", Action::Hold), ("sick", Action::Update)]);
    let mut ledger = ledger();
    let report = shown(&ledger, Some(&last), None, None);
    assert_eq!(lines(&report), ["good unchanged healthy", "orders hold -", "sick update degraded"]);
    ledger.root.controls.approved_through = 2;
    let report = shown(&ledger, Some(&last), None, None);
    assert_eq!((report.approval(), report.objects[1].action), (None, Action::Prune));
    assert_eq!(report.changes().map(|object| &*object.name).collect::<Vec<_>>(), ["sick"]);
}

#[test]
fn nothing_is_healthy_during_an_outage_and_bad_news_stays() {
    let outage = SyncError::new(Code::Cluster, "no answer");
    let report = shown(&ledger(), Some(&pass(Outcome::Succeeded, &[])), None, Some(&outage));
    assert_eq!(lines(&report), ["good unchanged unknown", "orders hold -", "sick unchanged degraded"]);
    assert_eq!((report.outcome, report.errors), (Outcome::Failed, vec![outage]));
}

#[test]
fn the_approve_command_changes_with_any_hold_at_the_same_revision() {
    let command = |holds: &[(&str, &str)]| {
        let entries = holds.iter().map(|(name, reason)| (id(name), held(reason))).collect();
        shown(&Ledger { entries, ..ledger() }, None, None, None).approval().unwrap().command()
    };
    let first = command(&[("logs", "data")]);
    assert!(first.starts_with("espalier approve shop -n espalier --revision aaaaaaa --holds "), "{first}");
    for other in [&[("orders", "data")][..], &[("logs", "too many")], &[("logs", "data"), ("orders", "data")]] {
        assert_ne!(command(other), first);
    }
}

//! One Sync: what is live, why it is stuck, and the command to run next.

use super::table;
use crate::cli::Context;
use crate::cli::terminal::safe;
use crate::cli::view::{self, Facts, counted, health_style, short_id};
use crate::model::ledger::{LedgerRoot, Wait};
use crate::model::report::{Status, Synopsis};
use crate::model::revision::short;
use crate::model::schedule::Windows;
use crate::model::{Action, Health, ObjectReport, Placement, SyncReport, placement};
use chrono::Utc;
use console::style;
use std::collections::BTreeMap;

/// The most objects listed in each section. The JSON report has all of them.
const MAX_LISTED: usize = 20;

struct Page<'a> {
    facts: Facts,
    root: &'a LedgerRoot,
    context: &'a Context,
}

pub fn describe(Status { report, root, synopsis, activity }: &Status, context: &Context) -> String {
    let mut page = Page { facts: Facts::default(), root, context };
    page.overview(report, synopsis);
    match root.awaited(Utc::now()) {
        Some(awaited) => page.waiting(&awaited.message),
        None if root.controls.retiring => {}
        None if root.is_unfinished() => page.unfinished(activity.is_running),
        None => {}
    }
    page.gate();
    page.controls();
    page.errors(report);
    page.request(report);
    page.holds(report);
    page.unwell(report);
    page.group("Pending", "object", report, Action::Skip);
    page.group("Kept", "object", report, Action::Keep);
    page.facts.to_string()
}

impl Page<'_> {
    fn next(&mut self, verb: &str, flags: &[&str]) {
        self.facts.next(&self.context.command_for(verb, &self.root.owner, flags));
    }

    fn section(&mut self, label: &str, text: impl std::fmt::Display) {
        self.facts.gap();
        self.facts.add(label, text);
    }

    fn more(&mut self, count: usize) {
        if count > 0 {
            self.facts.add("", format_args!("  and {count} more; -o json lists them all"));
        }
    }

    fn overview(&mut self, report: &SyncReport, synopsis: &Synopsis) {
        let root = self.root;
        let facts = &mut self.facts;
        let kind = if root.settings.is_set { "SyncSet" } else { root.owner.kind_name() };
        facts.add("Name", safe(format_args!("{kind} {}", root.owner)));
        report.parent.iter().for_each(|parent| facts.add("Parent", safe(parent)));
        let Placement { cluster, labels, stage } = &report.placement;
        cluster.iter().for_each(|cluster| facts.add("Cluster", safe(cluster)));
        stage.iter().for_each(|stage| facts.add("Stage", safe(format_args!("{} ({})", stage.number, stage.name))));
        if !labels.is_empty() {
            facts.add("Labels", safe(placement::listed(labels.iter())));
        }
        facts.add("State", table::state(synopsis));
        root.settings.location.iter().for_each(|location| facts.add("Source", view::location(location)));
        let tried = root.attempt.as_ref().map(|attempt| &attempt.revision).filter(|revision| !revision.id.is_empty());
        tried.iter().for_each(|revision| facts.add("Revision", view::revision(revision)));
        if root.applied.as_ref().map(|it| &it.id) != tried.map(|it| &it.id) {
            facts.add("Applied", root.applied.as_ref().map_or("no revision in full yet".into(), view::revision));
        }
        if let Some(attempt) = &root.attempt {
            facts.add("Changed", format_args!("{} by {}", view::moment(attempt.at), safe(&attempt.by)));
        }
        if root.settings.is_set {
            return;
        }
        let mut counts = BTreeMap::<Health, usize>::new();
        report.objects.iter().filter_map(|object| object.health).for_each(|it| *counts.entry(it).or_default() += 1);
        let counts =
            counts.iter().rev().map(|(health, count)| format!("{count} {}", health_style(*health).apply_to(health)));
        let counts = counts.collect::<Vec<_>>().join(", ");
        facts.add("Objects", if counts.is_empty() { report.objects.len().to_string() } else { counts });
        let leaving = if root.settings.prunes() { "prunes" } else { "keeps" };
        let deleting = if root.settings.keeps_on_delete() { "leaves" } else { "deletes" };
        facts.add("Policy", format_args!("{leaving} what leaves the source; deleting the Sync {deleting} its objects"));
    }

    fn waiting(&mut self, awaited: &str) {
        let awaited = safe(awaited);
        match self.root.wait_at(Utc::now()) {
            None => self.section("Pass", format_args!("under way, {awaited}")),
            Some(Wait::Health { until }) => {
                self.section("Pass", format_args!("{awaited}; it times out {}", view::relative(*until)));
            }
            Some(Wait::Deletion) => {
                self.section("Deleting", "its resource is deleted; that goes ahead once the Sync may write again");
            }
            Some(Wait::Dependency(other)) => {
                self.section("Pass", awaited);
                self.facts.next(&self.context.command_for("status", other, &[]));
            }
        }
    }

    fn gate(&mut self) {
        let root = self.root;
        let Some(waiting) = &root.gate.waiting else { return };
        self.section("Waiting", safe(&waiting.message));
        if let Some(approval) = root.promotion() {
            let revision = short_id(&approval.ticket.revision);
            let by = safe(&approval.promotion.by);
            self.facts.add("Promoted", format_args!("{revision}, by {by}"));
        }
        if let Some(proved) = root.promotable() {
            self.next("promote", &["--revision", short(&proved.revision)]);
        }
    }

    fn unfinished(&mut self, is_leased: Option<bool>) {
        if is_leased == Some(true) {
            return self.section("Pass", "under way");
        }
        let state = if is_leased.is_some() { "interrupted" } else { "under way or interrupted" };
        self.section("Pass", format_args!("{state}; nothing is lost, and the next pass completes it"));
        self.next("reconcile", &["--wait"]);
    }

    fn controls(&mut self) {
        let root = self.root;
        let now = Utc::now();
        if root.controls.retiring {
            self.section("Deleting", "begun and not finished; no agent syncs it any more");
            self.next("delete", &[]);
        }
        if let Some(pause) = root.controls.pause_at(now) {
            self.section("Suspended", safe(view::pause(pause)));
            self.next("resume", &[]);
        }
        if root.settings.suspend {
            self.section("Suspended", "by its `suspend` field");
        }
        if let Some(pin) = &root.controls.pin {
            let to = safe(pin.label());
            let by = safe(&pin.by);
            let since = view::relative(pin.since);
            self.section("Pinned", format_args!("to {to} by {by}, {since}; new commits are not applied"));
            self.next("rollback", &["--clear"]);
        }
        if let Some(fallback) = &root.fallback {
            let to = short_id(&fallback.to);
            let failed = short_id(&fallback.failed);
            let reason = safe(&fallback.reason);
            self.section(
                "Fallback",
                format_args!("to {to} until the manifests change, because {failed} failed: {reason}"),
            );
            self.next("history", &[]);
        }
        if let Some(closed) = Windows::new(&root.settings.windows).ok().and_then(|windows| windows.closed(now)) {
            let soon = closed.opens_at.map(|time| format!(" ({})", view::relative(time))).unwrap_or_default();
            self.section("Window", safe(format_args!("{closed}{soon}")));
            self.facts.add("", "to write sooner, pass --ignore-windows to `espalier sync --once`");
        }
    }

    fn errors(&mut self, report: &SyncReport) {
        let Some((first, rest)) = report.errors.split_first() else { return };
        self.section("Errors", style(safe(first)).red());
        rest.iter().for_each(|problem| self.facts.add("", style(safe(problem)).red()));
        if !self.root.controls.retiring {
            self.facts.add("", "once the cause is fixed, sync again, or ask the daemon to:");
            self.next("reconcile", &["--wait"]);
        }
    }

    fn request(&mut self, report: &SyncReport) {
        if report.awaits_request {
            self.group("Create", "object", report, Action::Create);
            self.group("Update", "object", report, Action::Update);
            self.group("Recreate", "object", report, Action::Recreate);
            self.section("Waiting", "for a request; nothing is written until then");
            self.next("reconcile", &["--wait"]);
        }
    }

    fn holds(&mut self, report: &SyncReport) {
        self.group("Pruning", "deletion", report, Action::Prune);
        self.group("Held", "deletion", report, Action::Hold);
        if let Some(approval) = report.approval() {
            self.next("approve", &approval.flags());
        }
    }

    fn unwell(&mut self, report: &SyncReport) {
        let mut unwell: Vec<_> = report.objects.iter().filter(|it| it.health >= Some(Health::Unknown)).collect();
        unwell.sort_by_key(|object| std::cmp::Reverse(object.health));
        for (index, object) in unwell.iter().take(MAX_LISTED).enumerate() {
            let health = object.health.unwrap_or(Health::Unknown);
            let about = safe(format_args!("{} ({}): {}", object.id(), object.source, object.health_reason));
            let line = format!("{} {about}", health_style(health).apply_to(health));
            if index == 0 {
                self.section("Attention", line)
            } else {
                self.facts.add("", line)
            }
            if !object.is_absent {
                let describe = ["kubectl", "describe", &for_kubectl(object)];
                self.facts.next(&self.context.suggestion(&describe, &object.namespace));
            }
        }
        self.more(unwell.len().saturating_sub(MAX_LISTED));
    }

    /// Lists the objects that have `action`, under the reason for it.
    fn group(&mut self, label: &str, noun: &str, report: &SyncReport, action: Action) {
        let mut by_reason = BTreeMap::<&str, Vec<_>>::new();
        for object in report.objects.iter().filter(|object| object.action == action) {
            by_reason.entry(&object.message).or_default().push(object.id().to_string());
        }
        if by_reason.is_empty() {
            return;
        }
        self.section(label, counted(report.count(action), noun));
        let mut room = MAX_LISTED;
        for (reason, ids) in by_reason.iter().take(MAX_LISTED) {
            if !reason.is_empty() {
                self.facts.add("", format_args!("{}:", style(safe(reason)).yellow()));
            }
            // A long list must not hide another reason, such as that data would go.
            let shown = ids.len().min(room.max(1));
            ids.iter().take(shown).for_each(|id| self.facts.add("", format_args!("  {}", safe(id))));
            self.more(ids.len() - shown);
            room = room.saturating_sub(shown);
        }
        self.more(by_reason.values().skip(MAX_LISTED).map(Vec::len).sum());
    }
}

fn for_kubectl(object: &ObjectReport) -> String {
    format!("{}/{}", object.id().group_kind().to_string().to_ascii_lowercase(), object.name)
}

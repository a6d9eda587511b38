//! From manifests to desired objects, their order and their hooks.

use super::*;
use crate::model::Digest;
use crate::model::ledger::{HookState, Ledger};
use crate::plan::directives::{Directive, Directives};
use crate::plan::hook::Phase;
use crate::plan::hooks::{self, HookContext};
use crate::plan::{diff, order};

fn refusal(objects: &[Value]) -> String {
    try_prepare(objects, &policy()).err().expect("it was accepted")[0].message.clone()
}

#[test]
fn marks_stay_out_of_templates_and_injected_labels_out_of_selectors() {
    let mut web = object("apps/v1", "Deployment", "web");
    web["spec"] =
        json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}}});
    let policy = Policy { inject_labels: [("team".into(), "blue".into())].into(), ..policy() };
    let body = prepare(&[web], &policy).objects[0].value();
    assert_eq!(body["spec"]["template"]["metadata"], json!({"labels": {"app": "web", "team": "blue"}}));
    assert_eq!(body["spec"]["selector"], json!({"matchLabels": {"app": "web"}}));
    assert_eq!(body["metadata"]["annotations"], json!({"espalier.dev/origin": "shop/app"}));
}

#[test]
fn the_stored_names_of_an_owner_never_change() {
    assert_eq!(policy().owner.record_name(), "espalier.app-ae05a135f150d58e38da");
    let long = |end: &str| Owner::sync("shop", &format!("{}{end}", "a.".repeat(120))).record_name();
    assert!(long("x") != long("y") && long("x").len() <= 63);
}

#[test]
fn a_mistyped_annotation_of_ours_is_an_error() {
    assert!(refusal(&[annotated(config_map("a"), "espalier.dev/kepe", "true")]).contains("kepe is unknown"));
    assert!(refusal(&[annotated(config_map("a"), "espalier.dev/keep", "yes")]).contains("must be \"true\""));
    assert!(refusal(&[annotated(config_map("a"), "espalier.dev/wave", "1.5")]).contains("whole number"));
    assert!(refusal(&[annotated(config_map("a"), "argocd.argoproj.io/hook", "PreSink")]).contains("all.yaml:1"));
}

#[test]
fn the_source_cannot_declare_its_own_ledger() {
    assert!(refusal(&[object("v1", "Secret", &policy().owner.record_name())]).contains("belongs to the ledger"));
}

#[test]
fn argo_cd_keeps_on_prune_and_on_delete_separately() {
    let of =
        |options| Directives::of(&applied(&annotated(config_map("a"), "argocd.argoproj.io/sync-options", options), ""));
    assert!(
        of("Validate=true, Prune=false").has(Directive::KeepOnPrune) && !of("Prune=false").has(Directive::KeepOnDelete)
    );
    assert!(of("Delete=false").has(Directive::KeepOnDelete) && !of("Delete=false").has(Directive::KeepOnPrune));
    assert!(!of("Replace=true").has(Directive::Recreate) && of("Force=true,Replace=true").has(Directive::Recreate));
}

#[test]
fn a_dependant_follows_what_it_needs_into_a_later_wave() {
    let needs = |name, other: &str| {
        annotated(config_map(name), "config.kubernetes.io/depends-on", &format!("/namespaces/shop/ConfigMap/{other}"))
    };
    let set =
        prepare(&[needs("c", "b"), needs("b", "a"), annotated(config_map("a"), "espalier.dev/wave", "2")], &policy());
    let (levels, _) = order::levels_of(set.objects.iter().map(|desired| &**desired));
    assert_eq!(levels.iter().map(|level| (level.wave, level.depth)).collect::<Vec<_>>(), [(2, 2), (2, 1), (2, 0)]);
    assert!(refusal(&[needs("a", "b"), needs("b", "a")]).contains("cycle among ConfigMap/shop/a (all.yaml:1)"));
}

#[test]
fn hooks_run_for_a_change_of_the_source_and_for_nothing_else() {
    let mut root = Ledger::empty(&policy().owner).root;
    let change = |rendered: &str| HookContext {
        rendered: Digest::of([rendered]),
        changes_objects: true,
        adopts: false,
        is_rollback: false,
        releases_a_chart: false,
    };
    assert!(hooks::rollout(&root, &change("one")).unwrap().install);
    assert!(!hooks::rollout(&root, &HookContext { adopts: true, ..change("one") }).unwrap().install);
    (root.applied, root.rendered) = (Some(Default::default()), Some(Digest::of(["one"])));
    assert_eq!(hooks::rollout(&root, &change("one")), None);
    assert_eq!(hooks::rollout(&root, &HookContext { changes_objects: false, ..change("two") }), None);
    assert_eq!(hooks::rollout(&root, &HookContext { is_rollback: true, ..change("two") }), None);
    assert!(!hooks::rollout(&root, &change("two")).unwrap().install);
}

#[test]
fn an_install_hook_that_succeeded_is_not_owed_by_the_next_revision() {
    let jobs = [("once", "pre-install"), ("each", "pre-install,pre-upgrade")];
    let set =
        prepare(&jobs.map(|(name, when)| annotated(object("batch/v1", "Job", name), "helm.sh/hook", when)), &policy());
    let keys: Vec<_> =
        set.hooks.iter().map(|desired| desired.hook.as_ref().unwrap().key(Phase::PreSync, &desired.id)).collect();
    let change = |rendered: &str| HookContext {
        rendered: Digest::of([rendered]),
        changes_objects: true,
        adopts: false,
        is_rollback: false,
        releases_a_chart: false,
    };
    let mut root = Ledger::empty(&policy().owner).root;
    let mut first = hooks::rollout(&root, &change("one")).unwrap();
    first.hooks.extend(keys.iter().map(|key| (key.clone(), HookState::Succeeded)));
    root.rollout = Some(first);
    let second = hooks::rollout(&root, &change("two")).unwrap();
    assert!(second.install && second.hooks.keys().eq([&keys[0]]));
}

#[test]
fn a_diff_shows_that_a_secret_changed_and_not_how() {
    let secret =
        |word: &str| json!({"metadata": {"annotations": {"copy": word}}, "data": {"same": "c2FtZQ==", "word": word}});
    let id = crate::model::ObjectId::new("", "Secret", "shop", "s");
    let shown = diff::unified(&id, secret("b2xk"), secret("bmV3"), &Default::default());
    assert!(shown.contains("(before)") && shown.contains("(after)"), "{shown}");
    assert!(["b2xk", "bmV3", "c2FtZQ"].iter().all(|value| !shown.contains(value)), "{shown}");
}

#[test]
fn a_diff_hides_the_value_that_a_substituted_secret_replaces() {
    let mut redactor = crate::model::Redactor::default();
    redactor.extend(["new-password"]);
    let with = |word: &str| json!({"data": {"url": format!("db://app:{word}@db")}});
    let id = crate::model::ObjectId::new("", "ConfigMap", "shop", "c");
    let shown = diff::unified(&id, with("old-password"), with("new-password"), &redactor);
    assert!(shown.contains("url") && !shown.contains("password"), "{shown}");
}

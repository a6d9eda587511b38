//! Holds, and what a Namespace would take along.

use super::*;
use crate::model::ledger::{Entry, HoldKind, Ledger, Settings};
use crate::model::units::MaxPrune;
use crate::model::{Location, ObjectId};
use crate::plan::contents::Contents;
use crate::plan::guard::{self, DeleteReason};
use crate::plan::prune::{self, AllowPrune, PruneAction, PruneContext};
use crate::plan::record;
use std::collections::{BTreeMap, HashMap, HashSet};

struct Scenario {
    policy: Policy,
    ledger: Ledger,
    live: BTreeMap<ObjectId, Meta>,
    path: &'static str,
    allow: AllowPrune,
}

fn many(prefix: &str, count: usize) -> Vec<Value> {
    (0..count).map(|n| config_map(&format!("{prefix}{n}"))).collect()
}

fn inside(mut object: Value, namespace: &str) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

impl Scenario {
    fn owning(objects: &[Value]) -> Self {
        let ledger = Ledger::empty(&policy().owner);
        let policy = policy();
        let mut scenario = Self { policy, ledger, live: BTreeMap::new(), path: "prod", allow: AllowPrune::No };
        scenario.sync(objects);
        scenario
    }

    fn plant(&mut self, kind: &str, namespace: &str, name: &str, owners: &[&str]) {
        let mut meta = Meta { uid: name.into(), ..Meta::default() };
        meta.owner_references = owners
            .iter()
            .map(|uid| crate::model::live::OwnerReference { uid: uid.to_string(), ..Default::default() })
            .collect();
        self.live.insert(ObjectId::new("", kind, namespace, name), meta);
    }

    /// A pass over `objects`; returns what becomes of the others, by name.
    fn sync(&mut self, objects: &[Value]) -> BTreeMap<String, String> {
        let set = prepare(objects, &self.policy);
        let location = Location { repository: "example.com/shop".into(), path: self.path.into() };
        let settings: Settings = self.policy.settings(&self.ledger.root.settings, Some(location));
        let prune_context = PruneContext {
            tree: Default::default(),
            policy: &self.policy,
            delete_reason: DeleteReason::Prune,
            ledger: &self.ledger,
            settings: &settings,
            allow: self.allow,
            declared: set.objects.iter().map(|desired| (&desired.id, false)).collect(),
            desired_uids: HashSet::new(),
            chart_claims: Vec::new(),
            moved: &HashMap::new(),
            caution: None,
            agent_namespace: Some("agents"),
        };
        let mut candidates = prune::candidates(&prune_context);
        for candidate in &mut candidates {
            let objects = self.live.iter().filter(|(id, _)| id.namespace == candidate.id.name);
            let objects = objects.map(|(id, meta)| (id.clone(), meta.clone())).collect();
            candidate.contents = candidate.id.is_namespace().then(|| Contents { objects, ..Contents::default() });
            candidate.live = self.live.get(&candidate.id).cloned();
        }
        prune::decide(&mut candidates, &prune_context);
        let describe = |action: &PruneAction| match action {
            PruneAction::Hold(hold) => format!("{:?}", hold.kind),
            action => format!("{action:?}").split('(').next().unwrap().to_owned(),
        };
        let fates = candidates.iter().map(|it| (it.id.name.clone(), describe(&it.action))).collect();
        for candidate in candidates.iter_mut().filter(|it| matches!(it.action, PruneAction::Delete(_))) {
            self.live.remove(&candidate.id);
            candidate.action = PruneAction::Deleted;
        }
        self.ledger.entries = record::entries(&self.ledger.entries, &[], &candidates);
        for desired in &set.objects {
            self.ledger
                .entries
                .insert(desired.id.clone(), Entry { body: Some(desired.digest), ..record::entry_for(desired) });
            self.live.insert(desired.id.clone(), applied(&desired.value(), &desired.id.name));
        }
        (self.ledger.root.settings, self.ledger.root.serial) = (settings, self.ledger.root.serial + 1);
        fates
    }

    fn approve(&mut self) {
        self.ledger.root.controls.approved_through = self.ledger.root.serial;
    }
}

#[test]
fn later_commits_do_not_dilute_a_hold_but_a_higher_limit_ends_it() {
    let mut scenario = Scenario::owning(&[many("a", 2), many("x", 8)].concat());
    assert_eq!(scenario.sync(&many("a", 2))["x0"], "TooMany");
    scenario.sync(&many("a", 100));
    assert_eq!(scenario.sync(&many("a", 100))["x0"], "TooMany");
    scenario.policy.max_prune = MaxPrune::Count(8);
    assert_eq!(scenario.sync(&many("a", 100))["x0"], "Delete");
}

#[test]
fn an_approval_is_spent_once_the_object_has_returned() {
    let all = [many("a", 1), many("x", 8)].concat();
    let mut scenario = Scenario::owning(&all);
    scenario.sync(&many("a", 1));
    scenario.approve();
    scenario.sync(&all);
    assert_eq!(scenario.sync(&many("a", 1))["x0"], "TooMany");
    scenario.approve();
    assert_eq!(scenario.sync(&many("a", 1))["x0"], "Delete");
}

#[test]
fn what_another_path_left_is_held_when_pruning_is_turned_on() {
    let mut scenario = Scenario::owning(&many("a", 2));
    (scenario.path, scenario.policy.prune) = ("staging", Some(false));
    assert_eq!(scenario.sync(&many("a", 1))["a1"], "Keep");
    scenario.policy.prune = Some(true);
    assert_eq!(scenario.sync(&many("a", 1))["a1"], "SourceChanged");
}

#[test]
fn a_namespace_goes_with_its_auto_created_objects_and_the_dependants_of_what_is_pruned() {
    let orchard = [object("v1", "Namespace", "orchard"), inside(config_map("pears"), "orchard"), config_map("a")];
    let mut scenario = Scenario::owning(&orchard);
    scenario.plant("ServiceAccount", "orchard", "default", &[]);
    scenario.plant("ReplicaSet", "orchard", "child", &["pears"]);
    scenario.plant("Pod", "orchard", "grandchild", &["child"]);
    assert_eq!(scenario.sync(&orchard[2..])["orchard"], "Delete");
}

#[test]
fn a_namespace_is_held_for_a_stranger_and_for_a_claim_that_a_pruned_object_made() {
    for (kind, owners) in [("ConfigMap", &[][..]), ("PersistentVolumeClaim", &["pears"][..])] {
        let orchard = [object("v1", "Namespace", "orchard"), inside(config_map("pears"), "orchard"), config_map("a")];
        let mut scenario = Scenario::owning(&orchard);
        scenario.plant(kind, "orchard", "theirs", owners);
        scenario.allow = AllowPrune::Size;
        assert_eq!(scenario.sync(&orchard[2..])["orchard"], "Data");
        scenario.allow = AllowPrune::Data;
        assert_eq!(scenario.sync(&orchard[2..])["orchard"], "Delete");
    }
}

#[test]
fn no_flag_deletes_a_namespace_that_is_still_needed() {
    let namespaces = ["used", "kept", "agents", "kube-system"].map(|name| object("v1", "Namespace", name));
    let used = inside(config_map("a"), "used");
    let kept = annotated(inside(config_map("b"), "kept"), "helm.sh/resource-policy", "keep");
    let mut scenario = Scenario::owning(&[&namespaces[..], &[used.clone(), kept]].concat());
    scenario.allow = AllowPrune::Data;
    assert_eq!(
        scenario.sync(&[used]).into_values().collect::<Vec<_>>(),
        ["Keep", "Release", "Keep", "Release", "Keep"]
    );
}

#[test]
fn only_a_stateful_sets_own_claims_go_with_it() {
    let set = json!({"metadata": {"name": "db"}, "spec": {
        "selector": {"matchExpressions": []}, "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
    }});
    let policy = Policy {
        delete_persistent_volume_claims: true,
        profile: crate::model::profile::Profile::gardener(Default::default()),
        ..policy()
    };
    let goes = |name: &str| {
        guard::permit_claim(&Meta { name: name.into(), ..Meta::default() }, &set, DeleteReason::Prune, &policy)
            .is_some()
    };
    assert!(goes("data-db-0") && !goes("data-db-replica-0") && !goes("unrelated"));
}

#[test]
fn each_new_hash_excuses_one_old_object_and_a_word_is_no_hash() {
    let mut scenario = Scenario::owning(&["a", "env-0000000001", "env-0000000002", "db-accounts"].map(config_map));
    scenario.policy.max_prune = MaxPrune::Count(1);
    let fates = scenario.sync(&["a", "env-0000000003", "db-payments"].map(config_map));
    assert_eq!(fates.into_values().collect::<Vec<_>>(), ["TooMany", "Delete", "TooMany"]);
}

#[test]
fn a_confirmation_is_a_hold() {
    let mut scenario = Scenario::owning(&[
        config_map("a"),
        annotated(config_map("b"), "argocd.argoproj.io/sync-options", "Prune=confirm"),
    ]);
    assert_eq!(scenario.sync(&[config_map("a")])["b"], format!("{:?}", HoldKind::Confirm));
}

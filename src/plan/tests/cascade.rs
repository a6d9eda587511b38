//! The guard against the garbage collector, beside a model of that collector.

use super::*;
use crate::model::ObjectId;
use crate::model::ledger::{Entry, Ledger};
use crate::model::live::OwnerReference;
use crate::model::units::MaxPrune;
use crate::plan::cascade::{Dependant, Lineage};
use crate::plan::guard::DeleteReason;
use crate::plan::prune::{self, AllowPrune, PruneAction, PruneContext};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Declared,
    Removed,
    RemovedClaim,
    RemovedAndKept,
    ForeignClaim,
    Generated,
}

const PARTS: [Part; 8] = {
    use Part::*;
    [Declared, Removed, Removed, Removed, RemovedClaim, RemovedAndKept, ForeignClaim, Generated]
};

/// Objects whose UIDs are their numbers, each owned by up to two others. Owners may form a cycle.
fn random_web(rng: &mut fastrand::Rng) -> Vec<(Part, ObjectId, Meta)> {
    let object = |at: usize| {
        let part = rng.choice(PARTS).unwrap();
        let kind =
            if matches!(part, Part::RemovedClaim | Part::ForeignClaim) { "PersistentVolumeClaim" } else { "Secret" };
        let mut manifest = object("v1", kind, &at.to_string());
        if part == Part::RemovedAndKept {
            manifest = annotated(manifest, "espalier.dev/keep", "true");
        }
        let desired = prepare(&[manifest], &policy()).objects.remove(0);
        let owners =
            (0..rng.usize(..3)).map(|_| OwnerReference { uid: rng.usize(..8).to_string(), ..Default::default() });
        (
            part,
            desired.id.clone(),
            Meta { owner_references: owners.collect(), ..applied(&desired.value(), &at.to_string()) },
        )
    };
    (0..8).map(object).collect()
}

#[test]
fn no_random_web_of_owners_loses_an_object_that_is_not_deleted_itself() {
    let policy = Policy { max_prune: MaxPrune::Count(99), ..policy() };
    let mut deletions = 0;
    let mut spared = 0;
    for seed in 0..500 {
        let web = random_web(&mut fastrand::Rng::with_seed(seed));
        let is_ours = |part: &Part| !matches!(part, Part::ForeignClaim | Part::Generated);
        let mut ledger = Ledger::empty(&policy.owner);
        let entry = Entry { body: Some(Default::default()), ..Entry::default() };
        ledger.entries.extend(web.iter().filter(|it| is_ours(&it.0)).map(|it| (it.1.clone(), entry.clone())));
        let prune_context = PruneContext {
            tree: Default::default(),
            policy: &policy,
            delete_reason: DeleteReason::Prune,
            ledger: &ledger,
            settings: &policy.settings(&ledger.root.settings, None),
            allow: AllowPrune::Size,
            declared: web.iter().filter(|it| it.0 == Part::Declared).map(|it| (&it.1, false)).collect(),
            desired_uids: HashSet::new(),
            chart_claims: Vec::new(),
            moved: &HashMap::new(),
            caution: None,
            agent_namespace: None,
        };
        let owners = |meta: &Meta| meta.owner_references.iter().map(|it| it.uid.clone()).collect::<Vec<_>>();
        let dependant =
            |(part, id, meta): &(_, _, _)| Dependant::of(id, meta, is_ours(part), DeleteReason::Prune, &policy);
        let lineage = Lineage {
            dependants: web.iter().filter_map(dependant).collect(),
            owners: web.iter().map(|(_, _, meta)| (meta.uid.clone(), owners(meta))).collect(),
        };
        let mut candidates = prune::candidates(&prune_context);
        candidates.iter_mut().for_each(|it| it.live = Some(web[it.id.name.parse::<usize>().unwrap()].2.clone()));
        let going: Vec<_> =
            candidates.iter().filter(|it| prune_context.permits(it)).map(|it| it.id.name.clone()).collect();
        let taken = lineage.taken_along(&going.iter().map(String::as_str).collect());
        for candidate in &mut candidates {
            candidate.dependants = taken.get(&*candidate.id.name).into_iter().flatten().copied().cloned().collect();
        }
        prune::decide(&mut candidates, &prune_context);

        let deleted = candidates.iter().filter(|it| matches!(it.action, PruneAction::Delete(_)));
        let mut gone: HashSet<_> = deleted.map(|it| it.id.name.clone()).collect();
        (deletions, spared) = (deletions + gone.len(), spared + going.len() - gone.len());
        let is_collected = |meta: &Meta, gone: &HashSet<String>| {
            !gone.contains(&meta.uid) && !owners(meta).is_empty() && owners(meta).iter().all(|it| gone.contains(it))
        };
        while let Some((part, id, meta)) = web.iter().find(|(_, _, meta)| is_collected(meta, &gone)) {
            assert_eq!(*part, Part::Generated, "seed {seed} loses {id}");
            gone.insert(meta.uid.clone());
        }
    }
    assert!(deletions > 500 && spared > 100, "{deletions} deletions, {spared} spared");
}

//! Decides the action for each prune candidate: an object that is in the ledger and no longer desired.

pub use super::candidate::{PruneAction, PruneCandidate, moving_to};
use super::cascade;
use super::contents::{self, Contents, Impact, OtherCandidates};
use super::guard::{self, DeleteReason, GuardDecision};
use super::{deployers, generated, kinds, passwords};
use crate::model::ledger::{Entry, Hold, HoldKind, Ledger, Role, Rollout, Settings};
use crate::model::owner::MOVING_TO;
use crate::model::{ObjectId, Owner, Policy};
use std::collections::{HashMap, HashSet};

/// The longest chain of deletions that affect each other. Owners know all their dependants, so chains stay short.
const MAX_CHAIN: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum AllowPrune {
    #[default]
    No,
    /// Releases held deletions, except those held to protect data.
    Size,
    /// Also releases deletions held to protect data.
    Data,
}

/// Everything that prune actions depend on, apart from the objects themselves.
pub struct PruneContext<'a> {
    pub policy: &'a Policy,
    pub delete_reason: DeleteReason,
    /// The ledger as it was before this pass.
    pub ledger: &'a Ledger,
    /// The settings of this pass.
    pub settings: &'a Settings,
    pub allow: AllowPrune,
    /// What the source declares; true for those that it asks to leave alone.
    pub declared: HashMap<&'a ObjectId, bool>,
    pub desired_uids: HashSet<&'a str>,
    /// The claims that charts declare, each with its release.
    pub chart_claims: Vec<(&'a ObjectId, &'a String)>,
    /// Objects that other Syncs of the repository declare, each with its new owner.
    pub moved: &'a HashMap<ObjectId, Owner>,
    /// A reason to hold every deletion for as long as it lasts.
    pub caution: Option<(HoldKind, String)>,
    pub agent_namespace: Option<&'a str>,
    pub tree: InTree<'a>,
}

/// What a tree adds to the decisions of its Syncs.
#[derive(Clone, Copy, Default)]
pub struct InTree<'a> {
    /// A source that declares children is not empty.
    pub has_documents: bool,
    /// A descendant that has left the source and is not retired yet.
    pub retiring: Option<&'a Owner>,
}

/// Whether a child may need the object in order to delete its own: for its place, its rights or its target.
pub fn may_serve_a_child(id: &ObjectId) -> bool {
    id.is_namespace() || id.is_crd() || id.is_secret() || id.is("", "ServiceAccount") || id.group == kinds::RBAC
}

/// The ledger's entries that the source no longer desires. With pruning off, their objects need not be read.
pub fn candidates(prune_context: &PruneContext<'_>) -> Vec<PruneCandidate> {
    let keeps = prune_context.delete_reason == DeleteReason::Prune && !prune_context.settings.prunes();
    let source_change = prune_context.source_change().filter(|_| prune_context.delete_reason == DeleteReason::Prune);
    let replaced = generated::replaced(&prune_context.ledger.entries, &prune_context.declared);
    let candidate = |(id, entry): (&ObjectId, &Entry)| {
        let mut candidate = match prune_context.declared.get(id) {
            Some(false) => return None,
            None if keeps && entry.body.is_some() => {
                PruneCandidate::new(id, entry, PruneAction::Keep("pruning is off".into()))
            }
            _ => PruneCandidate::new(id, entry, PruneAction::Open),
        };
        candidate.entry.replaced |= replaced.contains(id);
        // The manifest asks to leave the object alone, and may be removed before a pass has released the object.
        candidate.entry.keep |= prune_context.declared.contains_key(id);
        // Record the hold whatever the action is, since the next pass will not see that the source changed.
        if let Some(why) = &source_change {
            candidate.entry.hold = Some(prune_context.begin(why.clone()));
        }
        Some(candidate)
    };
    prune_context.ledger.entries.iter().filter_map(candidate).collect()
}

/// Decides every `Open` action. Objects with contents come last, since their actions depend on the others'.
pub fn decide(candidates: &mut [PruneCandidate], prune_context: &PruneContext<'_>) {
    passwords::note_claims(candidates);
    passwords::note_inherited_claims(candidates, &prune_context.ledger.entries, &prune_context.chart_claims);
    let rule =
        |candidate: &PruneCandidate| prune_context.rule(candidate).filter(|_| candidate.action == PruneAction::Open);
    let decisions: Vec<_> = candidates.iter().map(rule).collect();
    let would_go = |(candidate, decision): &(&PruneCandidate, &Option<GuardDecision>)| {
        let entry = &candidate.entry;
        let is_routine = entry.role == Role::Hook || entry.replaced;
        matches!(decision, Some(GuardDecision::Permit(..))) && !prune_context.is_approved(entry) && !is_routine
    };
    let approved = candidates.iter().filter(|candidate| prune_context.is_approved(&candidate.entry)).count();
    let mass = prune_context.mass_hold(candidates.iter().zip(&decisions).filter(would_go).count(), approved);
    let mut decisions: Vec<_> =
        decisions.into_iter().enumerate().filter_map(|(at, decision)| Some((at, decision?))).collect();
    decisions.sort_by_key(|(at, _)| {
        let PruneCandidate { id, contents, entry, .. } = &candidates[*at];
        (id.is_namespace(), id.is_crd(), contents.is_some(), passwords::is_generated(id, entry))
    });
    // An owner's action depends on those of its dependants, so repeat until nothing changes.
    let has_dependants = candidates.iter().any(|candidate| !candidate.dependants.is_empty());
    for _ in 0..if has_dependants { MAX_CHAIN } else { 1 } {
        let mut is_changed = false;
        for (at, decision) in &decisions {
            let mass = mass.clone().filter(|(kind, _)| *kind != HoldKind::TooMany || !candidates[*at].entry.replaced);
            let action = prune_context.action(&candidates[*at], decision.clone(), candidates, mass);
            is_changed |= std::mem::replace(&mut candidates[*at].action, action) != candidates[*at].action;
        }
        if !is_changed {
            break;
        }
    }
}

/// Rechecks the deletions after their dependants were read again. This may cancel a deletion, but never adds one.
pub fn spare(candidates: &mut [PruneCandidate], prune_context: &PruneContext<'_>) {
    for _ in 0..MAX_CHAIN {
        for at in 0..candidates.len() {
            let has_more = !candidates[at].dependants.is_empty() || candidates[at].contents.is_some();
            if has_more && matches!(candidates[at].action, PruneAction::Delete(_)) {
                candidates[at].action = reconsider(&candidates[at], candidates, prune_context);
            }
        }
    }
}

/// The action for one object that was read again just before its deletion.
pub fn reconsider(candidate: &PruneCandidate, all: &[PruneCandidate], prune_context: &PruneContext<'_>) -> PruneAction {
    prune_context
        .rule(candidate)
        .map_or(PruneAction::Absent, |decision| prune_context.action(candidate, decision, all, None))
}

impl PruneContext<'_> {
    /// Whether the object would be deleted, were it not for what it holds or the number of deletions.
    pub fn permits(&self, candidate: &PruneCandidate) -> bool {
        matches!(self.rule(candidate), Some(GuardDecision::Permit(..)))
    }

    fn rule(&self, candidate: &PruneCandidate) -> Option<GuardDecision> {
        let id = &candidate.id;
        let live = candidate.live.as_ref()?;
        if self.desired_uids.contains(live.uid.as_str()) {
            return Some(GuardDecision::Foreign("it is now declared under another API group".into()));
        }
        if self.declared.contains_key(id) && deployers::is_ours(live, self.policy) {
            return Some(GuardDecision::Release("its manifest asks to leave it alone".into()));
        }
        let decision = guard::rule(id, &candidate.entry, live, self.delete_reason, self.policy);
        let is_equivalent = |other: &&ObjectId| *other != id && self.declared.contains_key(other);
        Some(match decision {
            GuardDecision::Foreign(_) | GuardDecision::Terminating => decision,
            _ if self.delete_reason == DeleteReason::Finalize && self.settings.keep_objects => {
                match self.policy.profile.releases_kept_objects {
                    false => GuardDecision::Foreign("keepObjects is set".into()),
                    true => GuardDecision::Release("keepObjects is set".into()),
                }
            }
            _ if let Some(owner) = self.moved.get(id) => GuardDecision::HandOver(owner.clone()),
            _ if let Some(other) = kinds::equivalents(id, &self.policy.equivalences).iter().find(is_equivalent) => {
                GuardDecision::Release(format!("it is equivalent to {}", other.group_kind()))
            }
            _ if self.delete_reason == DeleteReason::Prune && !self.settings.prunes() => {
                GuardDecision::Keep("pruning is off".into())
            }
            GuardDecision::Permit(..)
                if self.settings.create_namespace
                    && id.is_namespace()
                    && id.name == self.settings.default_namespace =>
            {
                GuardDecision::Release("under createNamespace, the default namespace is never deleted".into())
            }
            GuardDecision::Permit(..) if let Some(child) = self.tree.retiring.filter(|_| may_serve_a_child(id)) => {
                GuardDecision::Keep(format!("it stays until {child:#} is retired"))
            }
            GuardDecision::Permit(..) if let Some(reason) = self.use_of(candidate) => GuardDecision::Keep(reason),
            _ => decision,
        })
    }

    /// Why the object is still needed, as far as that shows without listing what it holds.
    fn use_of(&self, candidate: &PruneCandidate) -> Option<String> {
        let Some(id) = Some(&candidate.id).filter(|id| id.is_namespace()) else { return candidate.in_use.clone() };
        if self.agent_namespace == Some(&id.name) {
            return Some("the agent runs in it".into());
        }
        // A ManagedResource's ledger may be in another cluster, so only listing the Namespace can find it.
        if !self.policy.profile.has_detached_ledger && self.policy.owner.namespace == id.name {
            return Some("it holds the ledger".into());
        }
        contents::is_in_use(id, self.declared.keys().copied().chain(self.moved.keys()))
    }

    fn action(
        &self,
        candidate: &PruneCandidate,
        decision: GuardDecision,
        all: &[PruneCandidate],
        mass: Option<(HoldKind, String)>,
    ) -> PruneAction {
        let keep = |reason| {
            if self.delete_reason == DeleteReason::Finalize {
                PruneAction::Release(reason)
            } else {
                PruneAction::Keep(reason)
            }
        };
        let (permit, mut own) = match decision {
            GuardDecision::Permit(permit, hold) => (permit, hold),
            GuardDecision::Foreign(reason) => return PruneAction::Left(reason),
            GuardDecision::Release(reason) => return PruneAction::Release(reason),
            GuardDecision::Keep(reason) => return keep(reason),
            GuardDecision::HandOver(new_owner) => {
                let is_marked = candidate
                    .live
                    .as_ref()
                    .is_some_and(|live| live.annotation(MOVING_TO) == Some(&new_owner.to_string()));
                return if is_marked || self.delete_reason == DeleteReason::Finalize {
                    keep(moving_to(&new_owner))
                } else {
                    PruneAction::HandOver(new_owner)
                };
            }
            GuardDecision::Terminating => return PruneAction::Terminating,
        };
        let mut inherited = None;
        for impact in self.impacts(candidate, all).into_iter().chain(passwords::impact(candidate, all)) {
            match impact {
                Impact::Never(reason) => return keep(reason),
                Impact::Hold(kind, reason) => own = Some((kind, reason)),
                Impact::Waits(kind, reason) => inherited = Some((kind, reason)),
                Impact::Harmless => {}
            }
        }
        // Even an approved deletion must not cascade to an object whose own deletion is still held.
        let reason = self.unreleased(&candidate.entry, own, mass).or(inherited);
        match (reason, &candidate.entry.hold) {
            (None, _) => PruneAction::Delete(permit),
            (Some((kind, reason)), Some(earlier)) if earlier.kind == kind && !self.is_approved(&candidate.entry) => {
                PruneAction::Hold(Hold { kind, reason, since: earlier.since })
            }
            (Some(why), _) => PruneAction::Hold(self.begin(why)),
        }
    }

    /// What the deletion would do to the objects inside, and to those that depend on it.
    fn impacts(&self, candidate: &PruneCandidate, all: &[PruneCandidate]) -> Vec<Impact> {
        let has_contents = contents::has_contents(&candidate.id) || candidate.contents.is_some();
        if !has_contents && candidate.dependants.is_empty() {
            return Vec::new();
        }
        let mut around = self.other_candidates(all);
        around.going.extend(candidate.claims.iter().map(|(_, permit)| permit.uid()));
        let mut impacts = cascade::impacts(&candidate.dependants, &around, self.policy);
        if has_contents {
            impacts.extend(contents::is_in_use(&candidate.id, around.staying.iter().copied()).map(Impact::Never));
            let unread = Contents { unlisted: vec!["contents".into()], ..Contents::default() };
            let contents = candidate.contents.as_ref().unwrap_or(&unread);
            impacts.push(contents::impact(contents, &around, self.delete_reason, self.policy));
        }
        impacts
    }

    /// The most important reason to hold that neither a flag nor an approval has released.
    fn unreleased(
        &self,
        entry: &Entry,
        own: Option<(HoldKind, String)>,
        mass: Option<(HoldKind, String)>,
    ) -> Option<(HoldKind, String)> {
        let approved = entry.hold.as_ref().filter(|_| self.is_approved(entry)).map(|hold| hold.kind);
        if own.as_ref().is_some_and(|(kind, _)| *kind == HoldKind::Data) {
            return own.filter(|_| self.allow < AllowPrune::Data && approved != Some(HoldKind::Data));
        }
        // These holds persist: if they were recomputed, a later commit could lift them without an approval.
        let lasts = |hold: &&Hold| match hold.kind {
            HoldKind::TooMany => self.ledger.root.settings.max_prune == self.settings.max_prune,
            kind => matches!(kind, HoldKind::EmptySource | HoldKind::SourceChanged),
        };
        let lasting = entry.hold.as_ref().filter(lasts).filter(|_| self.delete_reason == DeleteReason::Prune);
        // Delete hooks run only once the deletion is allowed, so what they make needs no second approval.
        let has_begun = self.ledger.root.rollout.as_ref().is_some_and(|it| it.rendered == Rollout::retirement());
        let caution = self.caution.clone().filter(|_| !(has_begun && entry.role == Role::Hook));
        let reason = lasting.map(|hold| (hold.kind, hold.reason.clone())).or(mass).or(own).or(caution);
        reason.filter(|_| self.allow == AllowPrune::No && approved.is_none())
    }

    fn is_approved(&self, entry: &Entry) -> bool {
        entry.hold.as_ref().is_some_and(|hold| hold.since <= self.ledger.root.controls.approved_through)
    }

    fn begin(&self, (kind, reason): (HoldKind, String)) -> Hold {
        Hold { kind, reason, since: self.ledger.root.serial.saturating_add(1) }
    }

    fn mass_hold(&self, going: usize, approved: usize) -> Option<(HoldKind, String)> {
        if self.delete_reason == DeleteReason::Finalize || !self.policy.profile.holds_deletions {
            return None;
        }
        let applied = self.ledger.entries.values().filter(|entry| entry.body.is_some() && !entry.replaced).count();
        let owned = applied.saturating_sub(approved).max(going);
        let limit = self.settings.max_prune;
        let is_empty = !self.tree.has_documents && self.declared.values().all(|is_left_alone| *is_left_alone);
        let too_many = || format!("{going} of {owned} objects would go, which is more than maxPrune ({limit})");
        (is_empty.then(|| (HoldKind::EmptySource, "the source is empty".into())))
            .or(limit.is_exceeded(going, owned).then(|| (HoldKind::TooMany, too_many())))
    }

    fn source_change(&self) -> Option<(HoldKind, String)> {
        let before = &self.ledger.root.settings;
        let now = self.settings;
        let (was, is) = before.location.as_ref().zip(now.location.as_ref())?;
        let (old, new) = before.location_digests().zip(now.location_digests())?;
        let (what, was, is) = match () {
            () if old[0] != new[0] => ("repository", &was.repository, &is.repository),
            () if old[1] != new[1] => ("path", &was.path, &is.path),
            () if before.default_namespace != now.default_namespace => {
                ("default namespace", &before.default_namespace, &now.default_namespace)
            }
            () => return None,
        };
        Some((HoldKind::SourceChanged, format!("the {what} was {was:?} and is now {is:?}")))
    }

    fn other_candidates<'a>(&'a self, all: &'a [PruneCandidate]) -> OtherCandidates<'a> {
        let mut around = OtherCandidates::default();
        around.staying.extend(self.declared.keys().copied().chain(self.moved.keys()));
        for candidate in all {
            match &candidate.action {
                PruneAction::Keep(_) | PruneAction::Release(_) | PruneAction::HandOver(_) => {
                    _ = around.staying.insert(&candidate.id)
                }
                PruneAction::Hold(hold) => _ = around.held.insert(&candidate.id, hold.kind),
                PruneAction::Delete(_) | PruneAction::Deleted | PruneAction::Terminating | PruneAction::Absent => {
                    around.going_ids.insert(&candidate.id);
                    around.going.extend(candidate.live.as_ref().map(|live| live.uid.as_str()));
                    around.going.extend(candidate.claims.iter().map(|(_, permit)| permit.uid()));
                }
                PruneAction::Open | PruneAction::Fail(_) | PruneAction::Left(_) => {}
            }
        }
        around
    }
}

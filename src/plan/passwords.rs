//! A chart's generated Secrets last as long as its claims, since nothing could make the passwords to that data again.

use super::candidate::{PruneAction, PruneCandidate};
use super::contents::Impact;
use crate::model::ObjectId;
use crate::model::error::first_few;
use crate::model::ledger::{Entries, Entry, HoldKind};
use std::collections::BTreeSet;

pub fn is_generated(id: &ObjectId, entry: &Entry) -> bool {
    id.is_secret() && entry.data_of.is_some()
}

/// Notes on each generated Secret the claims of its release. A StatefulSet's cannot be found once it is gone.
pub fn note_claims(candidates: &mut [PruneCandidate]) {
    for at in 0..candidates.len() {
        let PruneCandidate { id, entry, .. } = &candidates[at];
        if !is_generated(id, entry) {
            continue;
        }
        let mut claims = BTreeSet::new();
        for other in candidates.iter().filter(|it| it.entry.data_of == entry.data_of && !it.id.is_secret()) {
            let stands = other.live.as_ref().is_some_and(|live| !live.is_terminating());
            claims.extend((other.id.is_storage() && stands).then(|| other.id.clone()));
            claims.extend(other.entry.claims.iter().cloned());
        }
        candidates[at].entry.claims.extend(claims);
    }
}

/// The same for a claim that stays declared while its release is renamed, which generates new passwords.
pub fn note_inherited_claims(candidates: &mut [PruneCandidate], before: &Entries, claims: &[(&ObjectId, &String)]) {
    for &(claim, release) in claims {
        let Some(earlier) = before.get(claim).and_then(|it| it.data_of.as_ref()).filter(|it| *it != release) else {
            continue;
        };
        let is_its =
            |it: &&mut PruneCandidate| is_generated(&it.id, &it.entry) && it.entry.data_of.as_ref() == Some(earlier);
        candidates.iter_mut().filter(is_its).for_each(|secret| _ = secret.entry.claims.insert(claim.clone()));
    }
}

/// The hold of a generated Secret whose deletion a claim would outlast. The claims must be decided already.
pub fn impact(secret: &PruneCandidate, all: &[PruneCandidate]) -> Option<Impact> {
    let goes = |it: &PruneCandidate| {
        matches!(it.action, PruneAction::Delete(_) | PruneAction::Absent) || it.action.is_deleted()
    };
    let claims = secret.entry.claims.iter().filter(|_| is_generated(&secret.id, &secret.entry));
    let staying: Vec<_> = claims.filter(|claim| !all.iter().any(|it| it.id == **claim && goes(it))).collect();
    (!staying.is_empty()).then(|| {
        let claims = first_few(staying, 3);
        Impact::Hold(HoldKind::Data, format!("its chart generated it, and the data in {claims} may need it"))
    })
}

//! The cached ledger, from which the tracked objects follow.

use super::ObjectCache;
use super::state::Tracked;
use crate::cluster::ledger::{Stored, Version};
use crate::cluster::locked;
use crate::model::ledger::Role;
use crate::model::{Discovery, Meta, ObjectId, Policy};
use crate::plan::step::LiveState;
use std::sync::Arc;

impl ObjectCache {
    /// The ledger as last read or written.
    pub fn ledger(&self) -> Option<Stored> {
        locked(&self.state).stored.clone()
    }

    /// Absent if the object is not in the ledger.
    pub fn role_of(&self, id: &ObjectId) -> Option<Role> {
        locked(&self.state).stored.as_ref()?.ledger.entries.get(id).map(|entry| entry.role)
    }

    /// `root` is `None` if the ledger is gone.
    pub fn on_ledger_event(&self, root: Option<&Meta>) {
        locked(&self.state).watched_root = root.map(Version::of);
    }

    /// Like `ledger`, but only if the watch has shown that very version last.
    pub(in crate::engine) fn ledger_as_watched(&self) -> Option<Stored> {
        let state = locked(&self.state);
        state.stored.clone().filter(|stored| stored.exists() && stored.version() == state.watched_root.as_ref())
    }

    pub(in crate::engine) fn is_own_record(&self) -> bool {
        locked(&self.state).is_own_record
    }

    /// Tracks the entries of a ledger that was just read, or just written if `is_own`. What another process has
    /// recorded replaces the cached state.
    pub(in crate::engine) fn load_ledger(
        &self,
        stored: &Stored,
        is_own: bool,
        discovery: &Discovery,
        policy: &Arc<Policy>,
    ) {
        let state = &mut *locked(&self.state);
        let is_known = state.stored.as_ref().is_some_and(|known| known.is_same_record(stored));
        let earlier = state.stored.replace(stored.clone());
        state.policy = Some(policy.clone());
        let entries = &stored.ledger.entries;
        let desired = || entries.iter().filter(|(_, entry)| entry.role.is_desired());
        if is_known && desired().count() == state.tracked.len() {
            return;
        }
        if !is_known {
            state.is_own_record = is_own;
            state.has_rendered_again = false;
        }
        // A pass that did not finish may have written newer bodies than its entries name.
        let is_contested =
            !state.is_own_record && stored.ledger.root.attempt.as_ref().is_some_and(|it| it.outcome.is_none());
        let has_same_ids = |earlier: &Stored| {
            let before = earlier.ledger.entries.iter().filter(|(_, entry)| entry.role.is_desired());
            before.map(|(id, _)| id).eq(desired().map(|(id, _)| id))
        };
        if is_own && desired().count() == state.tracked.len() && earlier.as_ref().is_some_and(has_same_ids) {
            return;
        }
        state.tracked.retain(|id, _| entries.get(id).is_some_and(|entry| entry.role.is_desired()));
        state.tracked.reserve(desired().count().saturating_sub(state.tracked.len()));
        for (id, entry) in desired() {
            let live = || LiveState { fingerprint: entry.seen, autoscaled: entry.autoscaled, ..LiveState::default() };
            match state.tracked.get_mut(id) {
                Some(_) if is_own || is_known => {}
                Some(tracked) => {
                    tracked.desired.take_if(|desired| is_contested || Some(desired.digest) != entry.body);
                    tracked.body = entry.body;
                    tracked.live = LiveState { verdict: tracked.live.verdict.take(), ..live() };
                }
                None => {
                    let Some(resource) = discovery.nearest(&id.group_kind(), &entry.version).cloned() else { continue };
                    let tracked = Tracked {
                        resource,
                        body: entry.body,
                        desired: None,
                        successor: None,
                        live: live(),
                        lacks_label: false,
                        news: None,
                        is_health_stale: false,
                    };
                    state.tracked.insert(id.clone(), Box::new(tracked));
                }
            }
        }
        self.scopes_changed.notify_one();
    }
}

//! The owners that this agent serves, and what their workers share.

use super::files::Folders;
use super::gate::Gates;
use super::seat::{Due, Seat};
use super::watches::Hub;
use super::{Adapter, StatusStore, SyncAdapter};
use crate::api::sync::Sync;
use crate::cluster::locked;
use crate::engine::ObjectCache;
use crate::model::Owner;
use crate::notify::Notifier;
use crate::resolve::SyncResolver;
use crate::source::Tenant;
use futures::future::join_all;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Cheap to clone.
#[derive(Clone)]
pub struct Manager(Arc<Shared>);

pub(super) struct Shared {
    pub resolver: SyncResolver,
    pub status_store: StatusStore,
    pub notifier: Notifier,
    pub hub: Hub,
    pub folders: Folders,
    pub gates: Gates,
    /// Polls are counted from here, so that those of one repository fall together.
    pub epoch: Instant,
    /// Keeps this agent's jitter apart from that of others.
    pub seed: u64,
    /// How long a fingerprint is trusted.
    pub full_interval: Duration,
    /// Signals that an owner has come, gone or got another door.
    pub roll: watch::Sender<()>,
    /// By the owner's label, which is what watch events carry.
    seats: Mutex<HashMap<String, Arc<Seat>>>,
    /// The owners whose workers belong to the config, and so not to a resource of the same name. Locked after `seats`.
    served_from_config: Mutex<BTreeSet<Owner>>,
    /// The Syncs that the config declares, of any class.
    in_config: watch::Sender<BTreeSet<Owner>>,
    stop: CancellationToken,
}

impl Shared {
    pub fn seat(&self, label: &str) -> Option<Arc<Seat>> {
        locked(&self.seats).get(label).cloned()
    }

    fn seats(&self) -> Vec<Arc<Seat>> {
        locked(&self.seats).values().cloned().collect()
    }
}

impl Manager {
    pub fn new(resolver: SyncResolver, status_store: StatusStore, full_interval: Duration) -> Self {
        Self(Arc::new(Shared {
            notifier: Notifier::new(resolver.clone(), status_store.clone()),
            resolver,
            status_store,
            hub: Hub::default(),
            folders: Folders::default(),
            gates: Gates::default(),
            epoch: Instant::now(),
            seed: fastrand::u64(..),
            full_interval,
            roll: watch::Sender::default(),
            seats: Mutex::default(),
            served_from_config: Mutex::default(),
            in_config: watch::Sender::default(),
            stop: CancellationToken::new(),
        }))
    }

    pub fn resolver(&self) -> &SyncResolver {
        &self.0.resolver
    }

    pub fn status_store(&self) -> &StatusStore {
        &self.0.status_store
    }

    /// Cancelled when the agent begins to stop.
    pub fn stopping(&self) -> CancellationToken {
        self.0.stop.child_token()
    }

    /// The config's Sync wins over a resource of the same name.
    pub fn is_in_config(&self, owner: &Owner) -> bool {
        self.0.in_config.borrow().contains(owner)
    }

    /// Signals that `is_in_config` may have another answer.
    pub fn config_changes(&self) -> watch::Receiver<BTreeSet<Owner>> {
        self.0.in_config.subscribe()
    }

    /// The ready-made front door of a Sync, to put as it is or to wrap.
    pub fn sync_adapter(&self, sync: Arc<Sync>, tenant: Option<Tenant>) -> SyncAdapter {
        SyncAdapter::new(self.0.resolver.clone(), self.0.notifier.clone(), sync, tenant)
    }

    /// Starts serving a resource, or replaces its door and pre-empts its pass, keeping its memory. A pass follows either
    /// way, so call it only when something has changed. The old door is told nothing more.
    pub fn put(&self, owner: Owner, adapter: Arc<dyn Adapter>) {
        let mut seats = locked(&self.0.seats);
        if !locked(&self.0.served_from_config).contains(&owner) {
            self.start_or_replace(&mut seats, owner, adapter);
        }
    }

    /// Stops serving a resource, and waits for the write in hand. It deletes nothing, and drops the owner's memory.
    pub async fn remove(&self, owner: &Owner) {
        let ended = {
            let mut seats = locked(&self.0.seats);
            let is_from_config = locked(&self.0.served_from_config).contains(owner);
            if is_from_config { None } else { self.stop_serving(&mut seats, owner) }
        };
        if let Some(ended) = ended {
            ended.cancelled().await;
        }
    }

    /// Takes in a reading of the config: all that it declares, the Syncs to serve, and a door for each of those that
    /// is new or has changed. All start at once, so that none takes another for a dependency that is served elsewhere.
    pub fn configure(&self, roster: Vec<Arc<Sync>>, served: BTreeSet<Owner>, adapters: Vec<(Owner, Arc<dyn Adapter>)>) {
        let declared: BTreeSet<_> = roster.iter().map(|sync| sync.owner()).collect();
        self.0.resolver.set_roster(roster);
        let mut seats = locked(&self.0.seats);
        let before = std::mem::replace(&mut *locked(&self.0.served_from_config), served.clone());
        for owner in before.difference(&served) {
            self.stop_serving(&mut seats, owner);
        }
        for (owner, adapter) in adapters {
            self.start_or_replace(&mut seats, owner, adapter);
        }
        self.0.in_config.send_if_modified(|known| std::mem::replace(known, declared) != *known);
    }

    fn start_or_replace(&self, seats: &mut HashMap<String, Arc<Seat>>, owner: Owner, adapter: Arc<dyn Adapter>) {
        match seats.get(&owner.label()) {
            _ if self.0.stop.is_cancelled() => {}
            Some(seat) => seat.replace(adapter),
            None => {
                let seat = Seat::start(self.0.clone(), owner, adapter, self.0.stop.child_token());
                seats.insert(seat.label.clone(), seat);
            }
        }
        self.0.roll.send_replace(());
    }

    /// The result is cancelled once the owner's last write is done.
    fn stop_serving(&self, seats: &mut HashMap<String, Arc<Seat>>, owner: &Owner) -> Option<CancellationToken> {
        let seat = seats.remove(&owner.label())?;
        seat.stop.cancel();
        self.0.status_store.forget(owner);
        self.0.notifier.forget(owner);
        self.0.roll.send_replace(());
        Some(seat.ended.clone())
    }

    /// Asks for a pass with a new job and a fresh look at the source.
    pub fn cue(&self, owner: &Owner) {
        if let Some(seat) = self.0.seat(&owner.label()) {
            seat.renew(Due::asked_for());
        }
    }

    /// Has every owner look at its source now. Those whose last pass failed try again.
    pub fn nudge(&self) {
        let now = Instant::now();
        for seat in self.0.seats() {
            match seat.read(|state| state.has_failed()) {
                true => seat.renew(Due::routine().looking(now)),
                false => seat.look(now),
            }
        }
    }

    /// Absent if `owner` is not served.
    pub fn cache(&self, owner: &Owner) -> Option<Arc<ObjectCache>> {
        self.0.seat(&owner.label()).map(|seat| seat.cache.clone())
    }

    /// Tells of a push to the repository that has these keys.
    pub fn pushed(&self, keys: &[String]) {
        let now = Instant::now();
        let followed = |seat: Arc<Seat>| Some((seat.triggers().repository.clone()?, seat));
        let followers: Vec<_> = self.0.seats().into_iter().filter_map(followed).collect();
        // A mirror or an alias has another name than the forge sends.
        let is_known = followers.iter().any(|(key, _)| keys.contains(key));
        for (_, seat) in followers.iter().filter(|(key, _)| !is_known || keys.contains(key)) {
            seat.look(now);
        }
    }

    /// An owner whose worker has died, or whose pass has outlived its timeout by far.
    pub fn stuck(&self) -> Option<Owner> {
        let now = Instant::now();
        self.0.seats().into_iter().find(|seat| seat.is_stuck(now)).map(|seat| seat.owner.clone())
    }

    /// Stops serving all, and waits for the writes in hand.
    pub async fn shut_down(&self) {
        self.0.stop.cancel();
        join_all(self.0.seats().iter().map(|seat| seat.ended.cancelled())).await;
        self.0.notifier.flush().await;
    }
}

//! How the rest of the daemon reaches a worker: it sends events to the worker's machine, and reads or awaits its state.

use super::adapter::{Adapter, SyncEvent, Triggers};
use super::machine::{Effect, Event, Lifecycle, Machine, Now, WALL_CLOCK_CHECK};
use crate::cluster::ledger::Stored;
use crate::cluster::locked;
use crate::engine::{ObjectCache, SyncContext};
use crate::model::ledger::Ledger;
use crate::model::{Owner, Time};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

/// The workers, by their owner's label, which is what watch events carry.
pub type Workers = watch::Sender<HashMap<String, Arc<Handle>>>;

pub struct Handle {
    pub owner: Owner,
    pub label: String,
    pub cache: Arc<ObjectCache>,
    pub stop: CancellationToken,
    /// Cancelled once the worker's last write is done.
    pub ended: CancellationToken,
    machine: watch::Sender<Machine>,
    effects: mpsc::UnboundedSender<Effect>,
    spec: Mutex<(Arc<dyn Adapter>, Arc<Triggers>)>,
    /// The last one that was built, perhaps from an earlier spec.
    context: Mutex<Option<Arc<SyncContext>>>,
}

pub fn now() -> Now {
    Now { instant: Instant::now(), wall: chrono::Utc::now() }
}

/// Sleeps until the wall clock shows `time`, even if the clock is set meanwhile.
pub async fn sleep_until(time: Time) {
    while let Ok(left) = (time - chrono::Utc::now()).to_std() {
        tokio::time::sleep(left.min(WALL_CLOCK_CHECK)).await;
    }
}

impl Handle {
    /// Also returns the machine's effects, in the order of its steps.
    pub fn new(
        owner: Owner,
        adapter: Arc<dyn Adapter>,
        stop: CancellationToken,
        machine: impl FnOnce(&Triggers) -> Machine,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Effect>) {
        let triggers = Arc::new(adapter.triggers());
        let (effects, receiver) = mpsc::unbounded_channel();
        let handle = Self {
            label: owner.label(),
            owner,
            cache: adapter.cache(),
            stop,
            ended: CancellationToken::new(),
            machine: watch::Sender::new(machine(&triggers)),
            effects,
            spec: Mutex::new((adapter, triggers)),
            context: Mutex::default(),
        };
        (Arc::new(handle), receiver)
    }

    /// The only way to change the worker's state. The step is over when this returns.
    pub fn send(&self, event: Event) {
        self.machine.send_modify(|machine| self.step(machine, event));
    }

    fn step(&self, machine: &mut Machine, event: Event) {
        // A worker that has ended has no use for effects.
        machine.step(event, now()).into_iter().for_each(|effect| _ = self.effects.send(effect));
    }

    pub fn read<T>(&self, read: impl FnOnce(&Machine) -> T) -> T {
        read(&self.machine.borrow())
    }

    pub fn steps(&self) -> watch::Receiver<Machine> {
        self.machine.subscribe()
    }

    pub async fn until(&self, holds: impl FnMut(&Machine) -> bool) {
        // The sender is this handle's own, so it cannot be gone.
        let _ = self.steps().wait_for(holds).await;
    }

    pub fn reconfigure(&self, adapter: Arc<dyn Adapter>) {
        let triggers = Arc::new(adapter.triggers());
        let timing = triggers.timing();
        self.machine.send_modify(|machine| {
            *locked(&self.spec) = (adapter, triggers);
            self.step(machine, Event::Reconfigured(timing));
        });
    }

    pub fn adapter(&self) -> Arc<dyn Adapter> {
        locked(&self.spec).0.clone()
    }

    pub fn triggers(&self) -> Arc<Triggers> {
        locked(&self.spec).1.clone()
    }

    pub fn announce(&self, event: SyncEvent<'_>) {
        if !self.stop.is_cancelled() {
            self.adapter().on_event(event);
        }
    }

    pub fn set_context(&self, ctx: Option<Arc<SyncContext>>) {
        *locked(&self.context) = ctx;
    }

    pub fn last_context(&self) -> Option<Arc<SyncContext>> {
        locked(&self.context).clone()
    }

    /// The context of the present spec.
    pub fn context(&self) -> Option<Arc<SyncContext>> {
        self.read(Machine::has_context).then(|| self.last_context()).flatten()
    }

    /// Whether the owner has objects in the cluster of this connection.
    pub fn targets(&self, connection: usize) -> bool {
        self.last_context().is_some_and(|ctx| ctx.target.connection() == connection)
            && self.read(Machine::lifecycle) != Lifecycle::Deleted
    }

    /// The ledger as last read or written.
    pub fn ledger(&self) -> Option<Arc<Ledger>> {
        self.cache.ledger().filter(Stored::exists).map(|stored| stored.ledger)
    }

    /// Whether the worker has died, or its pass has outlived its timeout by far.
    pub fn is_stuck(&self, now: Instant) -> bool {
        self.ended.is_cancelled() && !self.stop.is_cancelled() || self.read(|machine| machine.is_overdue(now))
    }
}

//! What a tree's own task and its workers share.

use super::board::Board;
use super::peers;
use crate::api::sync::Mode;
use crate::cluster::ledger::Store;
use crate::cluster::{Cluster, locked};
use crate::daemon::pool::Pool;
use crate::model::roster::Roster;
use crate::model::{Owner, SyncError, SyncReport};
use crate::resolve::ScopedSync;
use crate::resolve::tree::{Expansion, Follows, Node};
use crate::source::Tenant;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::watch;

pub struct Shared {
    pub pool: Pool,
    pub root: Owner,
    pub tenant: Option<Tenant>,
    pub board: watch::Sender<Board>,
    /// The last report of the root's own pass.
    pub report: Mutex<Option<SyncReport>>,
    /// The roster as last read, and the expansion whose children it is known to have.
    pub roster: Mutex<(Arc<Roster>, Option<Arc<Expansion>>)>,
    /// Held while children are enrolled or retired, so that none returns in the middle of its retirement.
    pub enrolling: tokio::sync::Mutex<()>,
    /// How many Syncs wait for a turn in their stage.
    pub line: watch::Sender<u32>,
}

impl Shared {
    pub fn read<T>(&self, read: impl FnOnce(&Board) -> T) -> T {
        read(&self.board.borrow())
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut Board) -> T) -> T {
        let mut result = None;
        self.board.send_modify(|board| {
            result = Some(edit(board));
            board.unblock();
        });
        result.expect("send_modify calls its argument")
    }

    /// Waits until `find` gives something.
    pub async fn until<T>(&self, mut find: impl FnMut(&Board) -> Option<T>) -> T {
        let mut changes = self.board.subscribe();
        loop {
            if let Some(found) = find(&changes.borrow_and_update()) {
                return found;
            }
            // The sender is this value's own, so it cannot be gone.
            let _ = changes.changed().await;
        }
    }

    pub fn node(&self, owner: &Owner) -> Option<Node> {
        self.read(|board| board.node(owner).cloned())
    }

    /// Has the tree read `owner` and its peers again, and waits for that.
    pub async fn refresh(&self, owner: &Owner, since: Instant) {
        let enough = self.edit(|board| {
            // A Sync that follows the root moves only with it.
            if board.node(owner).is_some_and(|node| node.follows != Follows::Itself) {
                board.request(Some(&self.root), since);
            }
            if let Some(expansion) = board.expansion.clone() {
                for peer in peers::of(&expansion, expansion.nodes.get(owner)) {
                    board.request(Some(&peer.owner()), since);
                }
            }
            board.request(Some(owner), since)
        });
        self.until(|board| (board.expansions >= enough).then_some(())).await;
    }

    pub async fn root_cluster(&self, expansion: &Expansion) -> Result<Cluster, SyncError> {
        let sync = expansion.nodes[&self.root].sync.clone();
        self.pool
            .services
            .resolver
            .state_cluster(&ScopedSync { sync, tenant: self.tenant.clone(), cache: Arc::default() })
            .await
    }

    pub async fn store(&self, expansion: &Expansion) -> Result<Store, SyncError> {
        Ok(Store::new(&self.root_cluster(expansion).await?, &self.root))
    }

    /// Makes sure that the roster has the expansion's children. A child that it lacked would never be retired.
    pub async fn enrol(&self, expansion: &Arc<Expansion>) -> Result<Arc<Roster>, SyncError> {
        let known = || {
            let (roster, enrolled) = locked(&self.roster).clone();
            enrolled.is_some_and(|it| Arc::ptr_eq(&it, expansion)).then_some(roster)
        };
        if let Some(roster) = known() {
            return Ok(roster);
        }
        let _turn = self.enrolling.lock().await;
        if let Some(roster) = known() {
            return Ok(roster);
        }
        let store = self.store(expansion).await?;
        let relocated = Mutex::new(BTreeSet::new());
        let enrol = |roster: &mut Roster| {
            locked(&relocated).extend(expansion.relocated(roster));
            expansion.enrol(roster);
        };
        let roster = Arc::new(match expansion.nodes[&self.root].sync.spec.mode {
            Mode::Observe => store.roster().await?,
            Mode::Enforce => store.edit_roster(enrol).await?,
        });
        for Owner { namespace, name, .. } in &*locked(&relocated) {
            tracing::warn!(
                "{name} now goes to another cluster, and its objects stay on the one before; to remove them, run \
                 `espalier delete {name} -n {namespace}` with that cluster's kubeconfig"
            );
        }
        *locked(&self.roster) = (roster.clone(), Some(expansion.clone()));
        Ok(roster)
    }
}

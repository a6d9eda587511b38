//! Keeps the workers equal to the config. A bad config changes nothing, and a Sync that leaves it deletes nothing.

use super::files::Changes;
use super::{Adapter, Manager, systemd};
use crate::api::sync::Sync;
use crate::model::{Code, Owner, SyncError};
use futures::future::OptionFuture;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::Signal;
use tracing::{error, info};

/// Network file systems report no changes.
const POLL: Duration = Duration::from_secs(15);

/// One reading of the config.
#[derive(Default)]
pub struct Configured {
    /// The Syncs that this agent is to serve.
    pub served: Vec<Arc<Sync>>,
    /// All that are declared, of any class.
    pub known_syncs: Vec<Arc<Sync>>,
}

type Load = dyn Fn() -> Result<Configured, Vec<SyncError>> + Send + std::marker::Sync;

pub struct Config {
    manager: Manager,
    served: BTreeMap<Owner, Arc<Sync>>,
    /// Why the last reading was refused.
    refused: Vec<SyncError>,
}

impl Config {
    pub fn start(manager: Manager, first: Configured) -> Self {
        let mut config = Self { manager, served: BTreeMap::new(), refused: Vec::new() };
        config.apply(first);
        config
    }

    /// Never returns. `source` is the file or folder, and how to read it; flags cannot change.
    pub async fn follow(mut self, source: Option<(PathBuf, Arc<Load>)>, mut hangups: Signal) {
        // A pipe can be read only once.
        let source = source.filter(|(path, _)| path.is_file() || path.is_dir());
        let mut changes = source.as_ref().map(|(path, _)| Changes::of(path, POLL));
        loop {
            let was_asked = tokio::select! {
                Some(()) = hangups.recv() => true,
                Some(_) = OptionFuture::from(changes.as_mut().map(Changes::next)) => false,
                else => std::future::pending().await,
            };
            if was_asked {
                systemd::reloading();
                info!("reloading on SIGHUP");
                // Whoever asks is told again what is wrong.
                self.refused.clear();
            }
            if let Some((_, load)) = &source {
                self.reload(load.clone()).await;
            }
            if was_asked {
                self.manager.poll_all();
                systemd::ready();
            }
        }
    }

    async fn reload(&mut self, load: Arc<Load>) {
        let crashed = |_| Err(SyncError::new(Code::Config, "reading the config failed inside espalier").into());
        match tokio::task::spawn_blocking(move || load()).await.unwrap_or_else(crashed) {
            Ok(configured) => {
                if !std::mem::take(&mut self.refused).is_empty() {
                    info!("the config is valid again");
                }
                self.manager.status_store().set_config_error(None);
                self.apply(configured);
            }
            Err(problems) if problems != self.refused => {
                problems.iter().for_each(|problem| error!("the config is refused, and the old one stays: {problem}"));
                self.manager.status_store().set_config_error(problems.first().map(SyncError::to_string));
                self.refused = problems;
            }
            Err(_) => {}
        }
    }

    fn apply(&mut self, Configured { served, known_syncs }: Configured) {
        let mut before = std::mem::take(&mut self.served);
        let mut adapters: Vec<(Owner, Arc<dyn Adapter>)> = Vec::new();
        for sync in served {
            let owner = sync.owner();
            let known = before.remove(&sync.owner());
            if known.as_ref() != Some(&sync) {
                info!(sync = %owner, "{}", if known.is_some() { "its config has changed" } else { "serving it" });
                adapters.push((owner.clone(), Arc::new(self.manager.sync_adapter(sync.clone(), None))));
            }
            self.served.insert(owner, sync);
        }
        for owner in before.keys() {
            info!(sync = %owner, "no longer served; its objects stay until `espalier delete` retires it");
        }
        self.manager.configure(known_syncs, self.served.keys().cloned().collect(), adapters);
    }
}

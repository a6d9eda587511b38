//! The controllers for Sync, SyncSet and ManagedResource, which feed the manager and are sharded among the replicas.

mod collector;
mod config;
mod dispatch;
mod managed;
mod removal;
mod resource;
mod sync;

pub use collector::Collector;
pub use config::{ControllerConfig, ManagedSettings};

use crate::api::managed_resource::{self, Class};
use crate::cluster::{Cluster, Query, Target};
use crate::daemon::Manager;
use crate::daemon::sharding::{Member, Shard};
use crate::model::profile::Gardener;
use crate::model::{ApiErrorKind, ApiResource, Code, Digest, Partial, SyncError};
use dispatch::Dispatcher;
use futures::FutureExt as _;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::sync::watch;

/// Connects, and returns a future that ends once the manager is stopping and this replica has handed over.
/// `console` is where the other replicas reach this one's.
pub async fn serve_cluster(
    manager: &Manager,
    served: ControllerConfig,
    console: Option<SocketAddr>,
) -> Result<impl Future<Output = ()> + use<>, SyncError> {
    let cluster = manager.resolver().cluster(&Target::Own).await?;
    let (sender, shard) = watch::channel(Shard::default());
    manager.status_store().set_shard(shard.clone());
    let mut work = Vec::new();
    let mut identity = vec![served.class.clone()];
    if served.syncs {
        let resource = ApiResource::syncs();
        let namespace = sync_namespace(&cluster, &resource, &served.namespace).await;
        identity.push(format!("syncs in {namespace}"));
        let sets = ApiResource::sync_sets();
        for (controller, resource) in sync::Syncs::of_both_kinds(manager, &served).into_iter().zip([resource, sets]) {
            let manager = manager.clone();
            let cluster = cluster.clone();
            let shard = shard.clone();
            let dispatcher = Dispatcher { controller: Arc::new(controller), manager, cluster, resource, shard };
            work.push(dispatcher.run([namespace.clone()].into()).boxed());
        }
    }
    if let Some(settings) = served.managed {
        let target = match &settings.target {
            Some(access) => Cluster::connect(access, Target::Own).await?,
            None => cluster.clone(),
        };
        let namespaces = if settings.namespaces.contains("*") { [String::new()].into() } else { settings.namespaces };
        identity.extend(namespaces.iter().map(|namespace| format!("managed resources in {namespace}")));
        let own = settings.target.is_none().then(|| served.namespace.clone());
        identity.extend(settings.target.map(|_| target.address()));
        let gardener = Gardener {
            cluster_id: cluster_id(&cluster, &settings.cluster_id).await?,
            managed_by: settings.managed_by,
            collector: settings.collector.is_some(),
        };
        if let Some(collector) = settings.collector {
            let collecting = manager.stopping().run_until_cancelled_owned(collector.run(target.clone(), shard.clone()));
            work.push(collecting.map(drop).boxed());
        }
        let controller =
            Arc::new(managed::ManagedResources::new(manager, Class::new(&served.class), target, gardener, own));
        let resource = ApiResource::known(
            managed_resource::GROUP,
            managed_resource::VERSION,
            "ManagedResource",
            "managedresources",
        );
        let manager = manager.clone();
        let cluster = cluster.clone();
        work.push(Dispatcher { controller, manager, cluster, resource, shard }.run(namespaces).boxed());
    }
    let member = Member::new(&cluster, &served.namespace, Digest::of(identity), &manager.resolver().agent(), console);
    let polling = manager.clone();
    work.push(member.run(sender, manager.pushes(), move |names| polling.poll(names), manager.stopping()).boxed());
    Ok(futures::future::join_all(work.into_iter().map(tokio::spawn)).map(drop))
}

/// Returns the namespace to watch for Syncs: empty for all, or `own` if RBAC allows only that.
async fn sync_namespace(cluster: &Cluster, syncs: &ApiResource, own: &str) -> String {
    let is_refused = async |namespace| {
        let listed = cluster.list::<Partial>(syncs, &Query::named(namespace, "espalier")).await;
        listed.is_err_and(|refusal| refusal.why == ApiErrorKind::Forbidden)
    };
    if is_refused("").await && !is_refused(own).await {
        tracing::warn!("may not list Syncs in all namespaces, so only those in {own} are served until a restart");
        return own.into();
    }
    String::new()
}

async fn cluster_id(source: &Cluster, setting: &str) -> Result<Option<String>, SyncError> {
    const NAME: &str = "cluster-identity";
    if !matches!(setting, "<cluster>" | "<default>") {
        return Ok(Some(setting.to_owned()).filter(|id| !id.is_empty()));
    }
    let keys = source.keys(&ApiResource::config_maps(), "kube-system", NAME).await;
    let keys = keys.map_err(|refusal| refusal.problem(format!("cannot read ConfigMap/kube-system/{NAME}")))?;
    let id = keys.and_then(|keys| keys.line(NAME)).filter(|id| !id.is_empty());
    if id.is_none() && setting == "<cluster>" {
        let message = format!("--cluster-id <cluster> needs the key {NAME} in ConfigMap/kube-system/{NAME}");
        return Err(SyncError::new(Code::Reference, message));
    }
    Ok(id)
}

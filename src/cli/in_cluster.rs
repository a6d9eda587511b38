//! The daemon's flags for serving custom resources.

use super::Context;
use crate::cluster::{Access, Target};
use crate::controllers::{Collector, ControllerConfig, ManagedSettings};
use crate::model::SyncError;
use crate::model::units::DurationSpec;
use crate::resolve::config;
use std::path::PathBuf;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Custom resources (daemon only)")]
pub struct InClusterFlags {
    /// Serve the cluster's Sync resources; those outside the agent's namespace are tenants'
    #[arg(long, env = "ESPALIER_FROM_CLUSTER", conflicts_with = "once")]
    from_cluster: bool,
    /// The only hosts that tenants may name, such as git.example or *.example; * is any with a public address [default: *]
    #[arg(long, env = "ESPALIER_TENANT_HOSTS", value_name = "HOST,...", value_delimiter = ',')]
    #[arg(requires = "from_cluster", value_parser = host)]
    tenant_hosts: Option<Vec<String>>,
    /// Serve Gardener's ManagedResources in these namespaces, or * for all; whoever can create one has the agent's rights
    #[arg(long, env = "ESPALIER_MANAGED_RESOURCES", value_name = "NS,...", value_delimiter = ',')]
    #[arg(conflicts_with = "once", value_parser = namespace_or_all)]
    managed_resources: Vec<String>,
    /// The cluster that ManagedResources' objects go to [default: the agent's own]
    #[arg(long, env = "ESPALIER_TARGET_KUBECONFIG", value_name = "FILE", requires = "managed_resources")]
    target_kubeconfig: Option<PathBuf>,
    /// Goes before the origin of ManagedResources' objects: a name, or <cluster> or <default> for Gardener's ConfigMap
    #[arg(long, env = "ESPALIER_CLUSTER_ID", value_name = "ID", requires = "managed_resources")]
    cluster_id: Option<String>,
    /// The value of the label resources.gardener.cloud/managed-by
    #[arg(long, env = "ESPALIER_MANAGED_BY", value_name = "VALUE", default_value = "gardener")]
    #[arg(requires = "managed_resources")]
    managed_by: String,
    /// Delete ConfigMaps and Secrets that are labelled as collectable, once nothing refers to them
    #[arg(long, env = "ESPALIER_GARBAGE_COLLECTOR", requires = "managed_resources")]
    garbage_collector: bool,
    /// How often the collector runs
    #[arg(long, env = "ESPALIER_GARBAGE_COLLECTOR_PERIOD", value_name = "DURATION", default_value = "1h")]
    #[arg(requires = "garbage_collector")]
    garbage_collector_period: DurationSpec,
    /// How old an object must be to be collected
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "garbage_collector")]
    garbage_collector_min_age: DurationSpec,
}

impl InClusterFlags {
    /// Returns `None` if no custom resource is to be served.
    pub async fn served(self, class: &str, context: &Context) -> Result<Option<ControllerConfig>, SyncError> {
        if !self.from_cluster && self.managed_resources.is_empty() {
            return Ok(None);
        }
        let namespace = match &context.given_namespace {
            Some(namespace) => namespace.clone(),
            None => context.access.default_namespace(&Target::Own).await?,
        };
        let target = |file| Access { kubeconfig: Some(file), context: None, ..context.access.clone() };
        let collector =
            Collector { period: self.garbage_collector_period.0, minimum_age: self.garbage_collector_min_age.0 };
        let managed = (!self.managed_resources.is_empty()).then(|| ManagedSettings {
            namespaces: self.managed_resources.into_iter().collect(),
            target: self.target_kubeconfig.map(target),
            cluster_id: self.cluster_id.unwrap_or_default(),
            managed_by: self.managed_by,
            collector: self.garbage_collector.then_some(collector),
        });
        let class = class.into();
        Ok(Some(ControllerConfig {
            namespace,
            class,
            syncs: self.from_cluster,
            tenant_hosts: self.tenant_hosts,
            managed,
        }))
    }
}

pub fn namespace_or_all(name: &str) -> Result<String, SyncError> {
    if name == "*" { Ok(name.into()) } else { config::validate_namespace(name) }
}

/// Validates a `--tenant-hosts` entry, since one with a scheme or a port would silently match nothing.
fn host(entry: &str) -> Result<String, &'static str> {
    let entry = entry.trim();
    let advice = "give a host name, *.suffix or *, with no scheme, port or path";
    let name = entry.strip_prefix("*.").unwrap_or(entry);
    let is_host = url::Host::parse(name).is_ok() && !name.contains('*') || name.parse::<std::net::Ipv6Addr>().is_ok();
    if is_host || entry == crate::network::ANY_PUBLIC { Ok(entry.into()) } else { Err(advice) }
}

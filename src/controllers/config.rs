//! Which resources this agent serves, and how.

use super::collector::Collector;
use crate::cluster::Access;
use std::collections::BTreeSet;

/// What an agent serves from its cluster.
pub struct ControllerConfig {
    /// The agent's namespace, which holds its replicas' Leases. Syncs in other namespaces belong to tenants.
    pub namespace: String,
    pub class: String,
    pub syncs: bool,
    /// The hosts that tenants may reach. `None` allows any that has a public address.
    pub tenant_hosts: Option<Vec<String>>,
    pub managed: Option<ManagedSettings>,
}

pub struct ManagedSettings {
    /// The namespaces to serve; `*` stands for all.
    pub namespaces: BTreeSet<String>,
    /// `None` means the agent's own cluster.
    pub target: Option<Access>,
    /// As given: empty, a literal, `<cluster>` or `<default>`.
    pub cluster_id: String,
    pub managed_by: String,
    pub collector: Option<Collector>,
}

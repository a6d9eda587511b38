//! Which resources this agent serves, and how.

use super::collector::Collector;
use crate::cluster::Access;
use std::collections::BTreeSet;

/// What an agent serves from its cluster.
pub struct ControllerConfig {
    /// The agent's own, which holds its replicas' Leases. Syncs elsewhere are tenants'.
    pub namespace: String,
    pub class: String,
    pub syncs: bool,
    /// Absent: any.
    pub tenant_hosts: Option<Vec<String>>,
    pub managed: Option<ManagedSettings>,
}

pub struct ManagedSettings {
    /// `*` stands for all.
    pub namespaces: BTreeSet<String>,
    /// Absent: the agent's own cluster.
    pub target: Option<Access>,
    /// As given: empty, a literal, `<cluster>` or `<default>`.
    pub cluster_id: String,
    pub managed_by: String,
    pub collector: Option<Collector>,
}

//! What the operator's own Syncs name, as opposed to a tenant's or one that a commit declares. Only such a kubeconfig
//! may run a program, and only such a Git server is offered the token of the environment.

use crate::api::member::Hop;
use crate::api::sync::{ClusterRef, SourceSpec, Sync};
use crate::cluster::locked;
use serde::Deserialize as _;
use std::collections::HashSet;
use std::sync::{LazyLock, Mutex};

/// Programs and the token belong to the process, and so does the knowledge of who may use them.
static KUBECONFIGS: LazyLock<Mutex<HashSet<Hop>>> = LazyLock::new(Mutex::default);

/// Call only for a Sync of the flags, of the config, or of the agent's own namespace.
pub fn trust(sync: &Sync) {
    let spec = &sync.spec;
    // A variable in a template's name or host makes one that matches nothing.
    let templated = |field: &str| spec.set.as_ref()?.template.spec.get(field);
    let upstreams = sync.upstreams().filter_map(|(_, upstream)| upstream.cluster.clone());
    let clusters = upstreams
        .chain(spec.cluster.clone())
        .chain(templated("cluster").and_then(|it| ClusterRef::deserialize(it).ok()));
    locked(&KUBECONFIGS).extend(clusters.flat_map(|cluster| sync.hops_to(cluster)));

    let of_template = templated("source").and_then(|it| SourceSpec::deserialize(it).ok());
    let others = spec.other_sources.iter().map(|other| &other.source);
    others.chain([&spec.source]).chain(&of_template).for_each(crate::source::offer_token_to);
}

pub fn is_operators(kubeconfig: &Hop) -> bool {
    locked(&KUBECONFIGS).contains(kubeconfig)
}

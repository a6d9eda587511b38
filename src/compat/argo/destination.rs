//! An Application's cluster and namespace.

use super::secrets::Registry;
use crate::api::sync::{ClusterRef, SyncSpec};
use crate::compat::converted::Choices;
use crate::compat::settings::Settings;

pub fn read(argo: &mut Settings, spec: &mut SyncSpec, registry: &Registry, choices: &Choices) {
    // With no namespace, Helm sees `default`, and never that of the Application.
    spec.default_namespace = Some(argo.text("destination.namespace").unwrap_or("default").into());
    let given = ["name", "server"].map(|field| Some((field, argo.text(&format!("destination.{field}"))?)));
    let (field, cluster) = match given {
        [Some(one), None] | [None, Some(one)] => one,
        [None, None] => return argo.block("destination", "names no cluster; give it a name or a server"),
        [Some(_), Some(_)] => return argo.block("destination", "has both a name and a server; keep one"),
    };
    match registry.cluster(field, cluster.trim_end_matches('/')) {
        Ok(secret) => {
            spec.cluster = secret.map(|secret| ClusterRef { secret_ref: Some(secret), ..ClusterRef::default() })
        }
        Err(why) => {
            // With no cluster set, the Sync would target the agent's own.
            spec.cluster = Some(ClusterRef { context: Some(cluster.into()), ..ClusterRef::default() });
            let advice = "set cluster.context to a context of the agent's kubeconfig for that cluster";
            argo.block(&format!("destination.{field}"), if choices.is_run { &why } else { advice });
        }
    }
}

//! What espalier needs of a cluster, and of the user.

use crate::cluster::{Cluster, Permission};
use crate::model::error::first_few;
use crate::model::{ApiResource, Code, SyncError};
use futures::future::try_join_all;

const OLDEST_KUBERNETES: (u64, u64) = (1, 30);

pub fn unmet(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Refused, message)
}

/// The cluster's version, if it is supported.
pub async fn kubernetes(cluster: &Cluster) -> Result<String, SyncError> {
    let version = cluster.version().await.map_err(|refusal| refusal.problem("cannot ask the cluster its version"))?;
    let (major, minor) = OLDEST_KUBERNETES;
    match is_too_old(&version) {
        true => Err(unmet(format!("the cluster runs Kubernetes {version}; upgrade it to {major}.{minor} or later"))),
        false => Ok(version),
    }
}

fn is_too_old(version: &str) -> bool {
    let mut numbers = version.trim_start_matches('v').split(['.', '+', '-']).map(|part| part.parse::<u64>().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|found| found < OLDEST_KUBERNETES)
}

pub fn rights(verbs: &[&'static str], resource: &ApiResource, namespace: &str) -> Vec<Permission> {
    let group = resource.group.clone();
    let resource = resource.plural.clone();
    let namespace = namespace.into();
    let any = Permission { group, resource, namespace, ..Permission::default() };
    verbs.iter().map(|verb| Permission { verb, ..any.clone() }).collect()
}

/// Returns the user's name, or says which of the rights they lack. `purpose` follows "which is needed".
pub async fn demand(cluster: &Cluster, needed: &[Permission], purpose: &str) -> Result<String, SyncError> {
    let asking = async { tokio::try_join!(cluster.user(), try_join_all(needed.iter().map(|it| cluster.may(it)))) };
    let (user, allowed) = asking.await.map_err(|refusal| refusal.problem("cannot ask what the user may do"))?;
    let mut lacking: Vec<_> = needed.iter().zip(allowed).filter(|(_, may)| !may).map(|(it, _)| in_words(it)).collect();
    lacking.dedup();
    match lacking.is_empty() {
        true => Ok(user),
        false => Err(unmet(format!("{user} may not {}, which is needed {purpose}", first_few(lacking, 6)))),
    }
}

pub fn in_words(Permission { verb, resource, subresource, namespace, .. }: &Permission) -> String {
    let slash = if subresource.is_empty() { "" } else { "/" };
    let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
    format!("{verb} {resource}{slash}{subresource}{place}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_counts_by_its_numbers_whatever_the_vendor_adds() {
        for version in ["v1.29.15", "v1.9.0", "v1.28.3-eks-4f4795d", "v1.29+k3s1"] {
            assert!(super::is_too_old(version), "{version}");
        }
        for version in ["v1.30.0-gke.1", "v1.100.0", "v1.34.3+k3s1", "v2.0.0", ""] {
            assert!(!super::is_too_old(version), "{version}");
        }
    }
}

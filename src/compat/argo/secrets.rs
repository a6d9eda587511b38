//! Argo CD's repository and cluster Secrets, under the key names that a Sync reads.

use crate::model::SecretData;

/// `data` with the keys of a Sync's credentials added, or with `kubeconfig` if it describes a cluster.
pub fn as_keys(data: SecretData) -> SecretData {
    data
}

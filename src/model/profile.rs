//! The behaviours in which kinds of owner differ. Code asks for a behaviour, never for the kind.

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// Set if objects carry Gardener's tracking metadata, and are taken over from its resource manager.
    pub gardener_marks: Option<Gardener>,
    pub annotations: Annotations,
    pub deletion: Deletion,
    /// Whether a deletion that is large, or takes data along, waits for approval.
    pub holds_deletions: bool,
    /// Whether a kept object loses the owner's tracking metadata. Otherwise nothing is written to it.
    pub releases_kept_objects: bool,
    /// Whether the claims of a StatefulSet are those that its selector matches, whatever their names.
    pub finds_claims_by_label: bool,
    /// Whether any object of the same name is taken over, also by a repair or by replacing it.
    pub takes_over_by_name: bool,
    /// Whether immutable Secrets and ConfigMaps are recreated unasked, and marked objects on any invalid update.
    pub recreates_eagerly: bool,
    /// Whether claim templates, unnamed replicas and a ServiceAccount's Secrets stay as they are in the cluster.
    pub preserves_live_fields: bool,
    /// Whether the ledger also records each release's health and user, and skipped passes, for people to read.
    pub keeps_history: bool,
    /// Whether the ledger may be in another cluster than the objects, and may go before they do.
    pub has_detached_ledger: bool,
}

/// Whose annotations give the directives for an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Annotations {
    /// espalier's own, and those of Flux, Argo CD and Helm. They include hooks and waves.
    Deployers,
    Gardener,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deletion {
    /// In the reverse of the order of writing. Each stage waits for the operators of the one before.
    Staged,
    /// All at once, and workloads in the foreground.
    AllAtOnce,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gardener {
    /// Prefixes the origin annotation's value, followed by a colon.
    pub cluster_id: Option<String>,
    /// The value of the `managed-by` label.
    pub managed_by: String,
    /// Whether the garbage collector runs, so that what it collects is not pruned.
    pub collector: bool,
}

impl Profile {
    pub const SYNC: Self = Self {
        gardener_marks: None,
        annotations: Annotations::Deployers,
        deletion: Deletion::Staged,
        holds_deletions: true,
        releases_kept_objects: true,
        finds_claims_by_label: false,
        takes_over_by_name: false,
        recreates_eagerly: false,
        preserves_live_fields: false,
        keeps_history: true,
        has_detached_ledger: false,
    };

    /// The profile of a ManagedResource.
    pub fn gardener(marks: Gardener) -> Self {
        Self {
            gardener_marks: Some(marks),
            annotations: Annotations::Gardener,
            deletion: Deletion::AllAtOnce,
            holds_deletions: false,
            releases_kept_objects: false,
            finds_claims_by_label: true,
            takes_over_by_name: true,
            recreates_eagerly: true,
            preserves_live_fields: true,
            keeps_history: false,
            has_detached_ledger: true,
        }
    }
}

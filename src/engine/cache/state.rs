//! What the cache holds: the ledger, and for each object what was applied and what has been heard of it since.

use crate::cluster::ledger::{Stored, Version};
use crate::model::{ApiResource, Code, Digest, ObjectId, Policy, Redactor};
use crate::plan::directives::Directive;
use crate::plan::step::{Change, LiveState};
use crate::plan::{Desired, Item, Step, immutable};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

#[derive(Default)]
pub struct State {
    pub stored: Option<Stored>,
    /// The UID and resourceVersion of the ledger's root, as a watch has last shown it.
    pub watched_root: Option<Version>,
    /// Whether this process wrote `stored`.
    pub is_own_record: bool,
    /// Whether the revisions in `stored` have been rendered again to find missing manifests.
    pub has_rendered_again: bool,
    pub policy: Option<Arc<Policy>>,
    /// Set while all the manifests in `tracked` are known to have been prepared under this policy.
    pub prepared_under: Option<Arc<Policy>>,
    pub redactor: Redactor,
    /// Boxed, since up to half of a map is empty.
    pub tracked: HashMap<ObjectId, Box<Tracked>>,
    /// By namespace, until when an autoscaler that is gone may come back.
    pub autoscaler_graces: HashMap<String, Instant>,
}

pub struct Tracked {
    pub resource: Arc<ApiResource>,
    /// The digest of the body last applied.
    pub body: Option<Digest>,
    /// The manifest last applied, once a pass or a repair has rendered it.
    pub desired: Option<Arc<Desired>>,
    /// A newer manifest that could not be applied over the live object. A user may delete the object to let it in.
    pub successor: Option<Arc<Desired>>,
    pub live: LiveState,
    /// Whether it was last left without the label, as a create-only or frozen object is, or one whose repair is withheld.
    pub lacks_label: bool,
    /// The latest watch event since `live` was read.
    pub news: Option<WatchNews>,
    /// Whether the object has changed since its verdict was reached.
    pub is_health_stale: bool,
}

pub enum WatchNews {
    Changed { fingerprint: Digest, version: Option<u64> },
    Gone { at: Instant },
}

impl WatchNews {
    pub fn version(&self) -> Option<u64> {
        if let Self::Changed { version, .. } = self { *version } else { None }
    }
}

impl Tracked {
    /// Whether the label that watches select by is missing or another's, and stays so.
    pub fn is_unlabelled(&self) -> bool {
        let is_create_only = self.desired.as_ref().is_some_and(|desired| desired.directives.has(Directive::CreateOnly));
        self.lacks_label || is_create_only && !self.live.uid.is_empty() && !self.live.is_ours
    }

    pub fn is_gone(&self) -> bool {
        self.body.is_some() && matches!(self.news, Some(WatchNews::Gone { .. }))
    }

    /// Whether a pass has found that the item's manifest can only be applied by deleting the live object.
    pub fn is_in_the_way_of(&self, item: &Item) -> bool {
        let is_refused =
            matches!(item.step, Step::Waits(..)) || item.problem().is_some_and(|it| it.code == Code::Rejected);
        let is_creatable = matches!(item.step, Step::Waits(..) | Step::Write(Change::Create));
        let needs_deletion =
            || self.successor.is_some() || immutable::needs_deletion(self.desired.as_deref(), &item.desired);
        self.body.is_some_and(|body| body != item.desired.digest)
            && if item.live.is_some() { is_refused } else { is_creatable && needs_deletion() }
    }

    pub fn has_drifted(&self) -> bool {
        match self.news {
            None => false,
            Some(WatchNews::Gone { .. }) => true,
            Some(WatchNews::Changed { fingerprint, .. }) => Some(fingerprint) != self.live.fingerprint,
        }
    }
}

//! Whether a rejected dry run is final, or may succeed after other writes of the same pass.

use super::kinds::{self, ADMISSION, RBAC};
use super::order::{self, Level};
use super::prune::PruneCandidate;
use super::step::{Change, Wait};
use super::{Desired, Item, Step, room};
use crate::model::document::Treatment;
use crate::model::{ApiError, ApiErrorKind, ApiResource, GroupKind, ObjectId, Objector};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// The writes of a pass that could change the result of a dry run.
#[derive(Default)]
pub struct Upcoming {
    prerequisites: HashSet<ObjectId>,
    /// Namespaces and CRDs that wait for their wave.
    later: HashSet<ObjectId>,
    kinds: HashSet<GroupKind>,
    first_level: Option<Level>,
    runs_hooks: bool,
}

pub struct DeferralContext<'a> {
    pub defined: &'a HashMap<GroupKind, ObjectId>,
    /// The Namespaces that will be created: the ledger's, that of `createNamespace`, and in a preview the tree's.
    pub bare_namespaces: &'a [&'a str],
    pub has_hooks: bool,
    /// The order of the first child that the pass waits for between its waves.
    pub first_child: Option<i64>,
    /// The hooks that run before or among the objects.
    pub hooks: Vec<Arc<Desired>>,
    pub candidates: &'a [PruneCandidate],
}

/// Turns every `Refused` into a wait or a failure. `levels` has the level of each item.
pub fn classify_rejections(items: &mut [Item], levels: &[Level], around: &DeferralContext<'_>) {
    let mut upcoming = Upcoming { runs_hooks: around.has_hooks, ..Upcoming::default() };
    let is_written = |item: &Item| item.is_pending() || matches!(item.step, Step::Done(_));
    let may_be_written = |item: &Item| is_written(item) || item.step == Step::Unchecked;
    for (item, level) in items.iter().zip(levels).filter(|(item, _)| may_be_written(item)) {
        let id = &item.desired.id;
        upcoming.kinds.insert(id.group_kind());
        upcoming.first_level = Some(upcoming.first_level.map_or(*level, |first| first.min(*level)));
        if id.is_namespace() || id.is_crd() {
            let is_first = order::is_prerequisite(&item.desired) && matches!(item.step, Step::Write(_));
            if is_first {
                upcoming.prerequisites.insert(id.clone());
            } else if item.is_pending() {
                upcoming.later.insert(id.clone());
            }
        }
    }
    upcoming.later.extend(around.hooks.iter().map(|it| it.id.clone()).filter(|id| id.is_namespace() || id.is_crd()));
    let may_be_held = |item: &Item| {
        item.refused().filter(|_| !around.candidates.is_empty()).is_some_and(|(desired, refusal)| {
            let rivals = room::rivals(desired, items.iter().filter_map(Item::refused));
            !room::holders(desired, refusal, &rivals, around.candidates).is_empty()
        })
    };
    let needs_room: Vec<_> = items.iter().map(may_be_held).collect();
    for ((item, level), needs_room) in items.iter_mut().zip(levels).zip(needs_room) {
        if let Step::Refused(refusal) = &item.step {
            let wait = upcoming.wait_for(&item.desired, *level, refusal, around);
            item.step = match wait.or(needs_room.then_some(Wait::EarlierWrites)) {
                Some(wait) => Step::Waits(wait, refusal.clone()),
                None => Step::refused(&item.desired, refusal, false),
            };
        }
    }
}

impl Upcoming {
    fn wait_for(
        &self,
        desired: &Desired,
        level: Level,
        refusal: &ApiError,
        around: &DeferralContext<'_>,
    ) -> Option<Wait> {
        let is_denied = matches!(refusal.why, ApiErrorKind::Forbidden | ApiErrorKind::OverQuota)
            || matches!(refusal.objector, Some(Objector::Webhook | Objector::Policy));
        let namespace = Some(ObjectId::of_namespace(&desired.id.namespace));
        let namespace = namespace.filter(|_| refusal.why == ApiErrorKind::MissingNamespace || is_denied);
        let needs = || namespace.iter().chain(around.defined.get(&desired.id.group_kind()));
        if needs().any(|id| self.later.contains(id)) {
            return Some(Wait::EarlierWrites);
        }
        // These Namespaces are created without labels, so creating one cannot satisfy an admission policy.
        let awaits_bare =
            refusal.why == ApiErrorKind::MissingNamespace && around.bare_namespaces.contains(&&*desired.id.namespace);
        if awaits_bare || needs().any(|id| self.prerequisites.contains(id)) {
            return Some(Wait::Prerequisites);
        }
        let changes = |group: &str, kind: &str| self.kinds.contains(&GroupKind::new(group, kind));
        let changes_group = |group: &str| self.kinds.iter().any(|kind| kind.group == group);
        let changes_policy = changes_group(ADMISSION)
            || self
                .kinds
                .iter()
                .any(|kind| kind.group.ends_with("kyverno.io") || kind.group.ends_with("gatekeeper.sh"));
        let follows_child = around.first_child.is_some_and(|order| order < level.wave.into());
        let follows_others = follows_child
            || self.runs_hooks
            || !desired.depends_on.is_empty()
            || self.first_level.is_some_and(|it| it < level);
        let depends = match refusal.why {
            ApiErrorKind::WebhookDown => true,
            ApiErrorKind::NotServed if around.defined.contains_key(&desired.id.group_kind()) => {
                !desired.resource.plural.is_empty()
            }
            // Another Service may give the port up.
            ApiErrorKind::Allocated => changes("", "Service"),
            ApiErrorKind::NotServed => {
                !kinds::is_built_in_group(&desired.id.group)
                    && (follows_others || refusal.objector == Some(Objector::AbsentGroup))
            }
            ApiErrorKind::MissingNamespace => follows_others,
            // A binding to a role that does not exist yet.
            ApiErrorKind::NotFound => follows_others || changes_group(RBAC),
            _ if !is_denied => false,
            _ if follows_others => true,
            _ => match refusal.objector {
                Some(Objector::Webhook | Objector::Policy) => changes_policy,
                Some(Objector::ServiceAccount) => changes("", "ServiceAccount"),
                Some(Objector::PriorityClass) => changes("scheduling.k8s.io", "PriorityClass"),
                Some(Objector::RuntimeClass) => changes("node.k8s.io", "RuntimeClass"),
                Some(Objector::Rbac) => changes_group(RBAC),
                _ => changes("", "ResourceQuota") || changes("", "LimitRange"),
            },
        };
        depends.then_some(Wait::EarlierWrites)
    }
}

/// Whether the error is due to a CRD, API or webhook that the same revision installs, which can take minutes.
pub fn is_on_its_way(desired: &Desired, refusal: &ApiError, declared: &[Arc<Desired>]) -> bool {
    let ApiResource { group, version, plural, .. } = &*desired.resource;
    let brings = |it: &Arc<Desired>| match (refusal.why, &*it.id.kind) {
        (ApiErrorKind::NotServed | ApiErrorKind::WebhookDown, "CustomResourceDefinition")
            if it.id.name == format!("{plural}.{group}") =>
        {
            refusal.why == ApiErrorKind::NotServed || it.body.text().contains("\"conversionReviewVersions\"")
        }
        (ApiErrorKind::NotServed | ApiErrorKind::Busy, "APIService") => it.id.name == format!("{version}.{group}"),
        (ApiErrorKind::WebhookDown, kind) => it.id.group == ADMISSION && kind.ends_with("WebhookConfiguration"),
        _ => false,
    };
    declared.iter().any(brings)
}

/// Why a kind cannot be sent to the server.
pub fn not_served(desired: &Desired, discovery: &crate::model::Discovery) -> ApiError {
    let kind = desired.id.group_kind();
    let group = &desired.id.group;
    let served: Vec<_> = discovery.versions(&kind).iter().map(|resource| resource.api_version()).collect();
    let is_group_absent = discovery.is_unavailable(group) || discovery.all().all(|resource| resource.group != *group);
    let or_expand = match Treatment::of(&kind) {
        Treatment::Run => "; with --expand, espalier runs such a document itself",
        _ => "",
    };
    let message = if discovery.is_unavailable(group) {
        format!("the cluster does not serve the API group {group} at the moment; check its APIService")
    } else if !served.is_empty() {
        format!(
            "the cluster does not serve {} as {}; use {}",
            kind.kind,
            desired.resource.api_version(),
            served.join(" or ")
        )
    } else if !is_group_absent {
        format!("the cluster has no kind {kind}; check the spelling, or add its CRD{or_expand}")
    } else {
        format!("the cluster does not serve the API group {group}; check the apiVersion, or add its CRD{or_expand}")
    };
    ApiError {
        objector: is_group_absent.then_some(Objector::AbsentGroup),
        ..ApiError::new(ApiErrorKind::NotServed, message)
    }
}

/// Whether all pending writes create objects in Namespaces that this pass created. Such writes can harm nothing, so
/// they need no dry run.
pub fn only_fills_new_namespaces(items: &[Item]) -> bool {
    let created = |item: &&Item| item.desired.id.is_namespace() && item.step == Step::Done(Change::Create.action());
    let new: HashSet<_> = items.iter().filter(created).map(|item| &item.desired.id.name).collect();
    items.iter().filter(|item| item.is_pending()).all(|item| new.contains(&item.desired.id.namespace))
}

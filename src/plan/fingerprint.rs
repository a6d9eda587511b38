//! Telling from metadata alone that nobody has touched an object.

use super::takeover::is_by_hand;
use crate::model::owner::{FIELD_MANAGER, UPDATE_MANAGER};
use crate::model::{ApiResource, Digest, Meta, Policy};

/// Hashes our field set, which changes when anyone edits or removes a field of ours. Added fields and reordered lists
/// show in the generation or, if there is none, in the other field sets or the resourceVersion.
pub fn of(live: &Meta, resource: &ApiResource, policy: &Policy) -> Digest {
    let generation = live.generation.filter(|generation| *generation > 0);
    let progress = match generation {
        Some(generation) => generation.to_string(),
        None if resource.has_status => String::new(),
        None => live.resource_version.clone(),
    };
    // When an ignored manager gives up a label, the manifest's value is due, and nothing else shows that.
    let is_ignored = |manager: &str| policy.ignore_fields.iter().flat_map(|it| &it.managers).any(|it| it == manager);
    let counts = |manager: &str| {
        generation.is_none()
            || [FIELD_MANAGER, UPDATE_MANAGER].contains(&manager)
            || is_by_hand(manager)
            || is_ignored(manager)
    };
    let mut managed: Vec<_> = (live.managed_fields.iter())
        .filter(|managed| managed.subresource != "status" && counts(&managed.manager))
        .map(|managed| [managed.manager.as_str(), &managed.operation, managed.fields_json()])
        .collect();
    managed.sort_unstable();
    let origin = live.annotation(policy.origin_key()).unwrap_or_default();
    let identity = [live.uid.as_str(), origin, &progress, if live.is_terminating() { "terminating" } else { "" }];
    let labels = live.labels.keys().filter(|_| policy.force_overwrite_labels);
    let annotations = live.annotations.keys().filter(|_| policy.force_overwrite_annotations);
    let added = labels.chain(annotations).map(String::as_str);
    // These rules are no part of a manifest's digest, since a new rule must not count as a new manifest.
    let id = live.id(resource);
    let rules = policy.ignore_fields_of(&id).filter(|rule| rule.only_drift);
    let rules = rules.flat_map(|rule| rule.paths.iter().chain(&rule.managers)).map(String::as_str);
    Digest::of(identity.into_iter().chain(managed.into_iter().flatten()).chain(added).chain(rules))
}

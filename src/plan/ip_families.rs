//! A Service's IP families, which the server derives when it creates the Service and never again.

use super::directives::Directive;
use super::fields::FieldSet;
use super::{Desired, takeover};
use crate::model::Meta;
use crate::model::live::Managed;
use serde_json::{Map, Value};

const POLICY: &str = "ipFamilyPolicy";
const SINGLE: &str = "SingleStack";

/// Sets in `body` the IP family fields that a creation would derive. Returns true if that changes `body`.
pub fn fit(desired: &Desired, body: &mut Value, meta: &Meta, live: &Value) -> bool {
    let (Some(spec), live) = (body.get_mut("spec"), &live["spec"]) else { return false };
    if !desired.id.is("", "Service") || !spec.is_object() || spec["type"] == "ExternalName" {
        return false;
    }
    let policy = new_default(desired, spec, meta, live);
    if let Some(policy) = policy {
        spec[POLICY] = policy.into();
    }
    // The server adds the second family to a list of one, and then refuses that list as an attempt to release it.
    let is_completed = spec.get(POLICY).unwrap_or(&live[POLICY]) != SINGLE
        && matches!((families(spec), families(live)), ([declared], [first, _]) if declared == first);
    if is_completed {
        spec["ipFamilies"] = live["ipFamilies"].clone();
    }
    policy.is_some() || is_completed
}

fn families(spec: &Value) -> &[Value] {
    spec["ipFamilies"].as_array().map_or(&[], Vec::as_slice)
}

/// Such a Service gets both families, whichever the cluster has.
fn is_headless_without_selector(spec: &Value) -> bool {
    spec["clusterIP"] == "None" && spec["selector"].as_object().is_none_or(Map::is_empty)
}

/// The policy to set, if the live one was dropped from the manifest or derived from a selector that comes or goes.
fn new_default(desired: &Desired, spec: &Value, meta: &Meta, live: &Value) -> Option<&'static str> {
    let current = live.get(POLICY).filter(|_| spec.get(POLICY).is_none())?;
    let managers = |name: &'static str| {
        meta.managed_fields.iter().filter(move |it| FieldSet::parse(it.fields_json()).has(&["spec", name]))
    };
    let yields = |it: &Managed| it.is_ours() || takeover::deploys(it) && !desired.directives.has(Directive::Merge);
    let was_bare = is_headless_without_selector(live);
    // Another tool's selector stays.
    let is_bare = is_headless_without_selector(spec)
        && (was_bare || spec.get("selector").is_some() || managers("selector").any(yields));
    let is_outdated = || match (was_bare, is_bare) {
        (true, false) => true,
        (false, true) if *current == SINGLE && managers(POLICY).next().is_none() => true,
        _ => managers(POLICY).any(yields),
    };
    Some(if is_bare { "RequireDualStack" } else { SINGLE }).filter(|default| current != default && is_outdated())
}

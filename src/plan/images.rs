//! The container images that a write changes.

use crate::model::release::ImageChange;
use serde_json::Value;
use std::collections::BTreeSet;

/// These bound an entry of the ledger.
const MAX_NAMED: usize = 8;
const MAX_LENGTH: usize = 256;

/// `before` is null for a new object. Containers are looked for at any depth, so custom workloads count too.
pub fn changes(before: &Value, after: &Value) -> Vec<ImageChange> {
    let mut found = Vec::new();
    collect(&before["spec"], &after["spec"], &mut found);
    found
}

/// The first few images of a manifest.
pub fn named(object: &Value) -> impl Iterator<Item = String> {
    let images: BTreeSet<_> = changes(&Value::Null, object).into_iter().map(|change| change.to).collect();
    images.into_iter().filter(|image| image.len() <= MAX_LENGTH).take(MAX_NAMED)
}

fn collect(before: &Value, after: &Value, found: &mut Vec<ImageChange>) {
    match after {
        Value::Object(fields) => {
            let from = before["image"].as_str();
            if let Some(to) = after["image"].as_str().filter(|to| from != Some(to)) {
                found.push(ImageChange { from: from.map(String::from), to: to.into() });
            }
            fields.iter().for_each(|(name, field)| collect(&before[name], field, found));
        }
        Value::Array(items) => {
            let each = items.iter().enumerate();
            each.for_each(|(at, item)| collect(super::chart::generated::counterpart(item, at, before), item, found));
        }
        _ => {}
    }
}

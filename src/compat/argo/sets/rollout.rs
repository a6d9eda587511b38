//! The strategy RollingSync, as numbered steps.

use super::context::{items, refusal};
use super::parameters::selects;
use crate::model::SyncError;
use serde_json::{Value, json};

/// Sets each Application's automation, and returns the index and number of each that the rollout syncs.
///
/// A step with `maxUpdate` takes a number for each batch. As in Argo CD, the rollout syncs the Applications of its steps
/// whether or not they are automated, and all others are synced by hand.
pub fn plan(strategy: &Value, applications: &mut [Value]) -> Result<Vec<(usize, usize)>, SyncError> {
    let steps = items(&strategy["rollingSync"]["steps"]);
    if strategy["type"] != "RollingSync" || steps.is_empty() {
        return Ok(Vec::new());
    }
    let mut left: Vec<_> = (0..applications.len()).collect();
    let mut numbers = Vec::new();
    let mut first = 1;
    for (index, step) in steps.iter().enumerate() {
        let members: Vec<_> =
            left.extract_if(.., |it| selects(step, &applications[*it]["metadata"]["labels"])).collect();
        let size = batch_size(&step["maxUpdate"], members.len()).ok_or_else(|| {
            refusal(&format!("spec.strategy.rollingSync.steps.{index}.maxUpdate"), "must be a count or a percentage")
        })?;
        for (place, member) in members.iter().enumerate() {
            automate(&mut applications[*member], size > 0);
            numbers.push((*member, first + place.checked_div(size).unwrap_or(0)));
        }
        first += if size == 0 { 1 } else { members.len().div_ceil(size).max(1) };
    }
    left.into_iter().for_each(|index| automate(&mut applications[index], false));
    Ok(numbers)
}

fn batch_size(most: &Value, members: usize) -> Option<usize> {
    match most {
        Value::Null => Some(usize::MAX),
        Value::String(text) => {
            let percent: usize = text.strip_suffix('%')?.parse().ok()?;
            Some((members.saturating_mul(percent) / 100).max(percent.min(1)))
        }
        count => count.as_u64()?.try_into().ok(),
    }
}

fn automate(application: &mut Value, is_on: bool) {
    let policy = &mut application["spec"]["syncPolicy"];
    // Anything else is refused with the Application.
    if policy.is_object() || policy.is_null() {
        let prunes = policy["automated"]["prune"] == true && policy["automated"]["enabled"] != false;
        policy["automated"] = if is_on { json!({"prune": prunes, "selfHeal": true}) } else { Value::Null };
    }
}

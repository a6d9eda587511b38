//! Validation of a SyncSet. Its template is checked in each Sync that it gives.

use super::error::{Checked, each, require};
use crate::api::generation::{Generation, text_of};

pub fn check(Generation { for_each, template, stages, .. }: &Generation) -> Checked {
    require("spec.forEach", !for_each.is_empty(), "is empty")?;
    each("spec.forEach", for_each, |field, it| {
        let given = [it.files.is_some(), it.folders.is_some(), it.list.is_some()];
        let is_one = given.into_iter().filter(|is_given| *is_given).count() == 1;
        require(field, is_one, "needs exactly one of files, folders and list")
    })?;
    let has_own_gate = template.spec.contains_key("promoteAfter");
    require(
        "spec.template.spec.promoteAfter",
        stages.is_empty() || !has_own_gate,
        "is set by stages; keep one of the two",
    )?;
    each("spec.stages", stages, |field, stage| {
        let is_flat = stage.variables.values().all(|value| text_of(value).is_some());
        require(&format!("{field}.match"), is_flat, "must give each variable one text")
    })?;
    let last = format!("spec.stages[{}].soak", stages.len().saturating_sub(1));
    let complaint =
        "is how long this stage runs a release before the next takes it, and there is none; move it up a stage";
    require(&last, stages.last().is_none_or(|it| it.soak.is_none()), complaint)
}

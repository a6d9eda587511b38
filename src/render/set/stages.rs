//! `stages`, written out as each Sync's `promoteAfter`.

use super::combinations::{Combination, mistake};
use crate::api::generation::{Stage, text_of};
use crate::model::placement::{FOLDER, STAGE};
use crate::model::{SyncError, limits};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// One Sync of the set.
pub struct Generated {
    pub combination: Combination,
    pub document: Value,
}

/// A Sync that nothing comes before would go to production unproved, so a gap in the stages is a mistake.
pub fn link(stages: &[Stage], syncs: &mut [Generated]) -> Result<(), SyncError> {
    if stages.is_empty() {
        return Ok(());
    }
    let mut places = Vec::new();
    let mut members = BTreeMap::<_, Vec<Value>>::new();
    for Generated { combination, document } in syncs.iter() {
        let matches = |stage: &Stage| {
            stage.variables.iter().all(|(name, value)| combination.text(name) == text_of(value).as_deref())
        };
        let stage = stages.iter().position(matches).ok_or_else(|| {
            mistake(format!("{combination} matches no stage; fix its variables, or add a stage with `match: {{}}`"))
        })?;
        let place = (stage, combination.text(FOLDER).map(String::from));
        let metadata = &document["metadata"];
        members
            .entry(place.clone())
            .or_default()
            .push(json!({"name": metadata["name"], "namespace": metadata["namespace"]}));
        places.push(place);
    }
    let mut links = 0;
    for (Generated { combination, document }, (stage, folder)) in syncs.iter_mut().zip(places) {
        document["metadata"]["annotations"][STAGE] = (stage + 1).to_string().into();
        if let Some(before) = stage.checked_sub(1) {
            let upstream = members.get(&(before, folder)).ok_or_else(|| {
                mistake(format!("{combination} is in stages[{stage}], and stages[{before}] has no Sync to prove its commits; add one"))
            })?;
            links += upstream.len();
            if links > limits::STAGE_LINKS {
                return Err(limits::exceeded("the number of links between stages", limits::STAGE_LINKS));
            }
            document["spec"]["promoteAfter"] = json!({"syncs": upstream, "soak": stages[before].soak});
        }
        if stages[stage].approve {
            document["spec"]["promoteAfter"]["approve"] = true.into();
        }
    }
    Ok(())
}

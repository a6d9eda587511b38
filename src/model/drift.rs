//! One owner's recent drift: a line for each object and editor. It is stored, so fields are only ever added.

use super::error::first_few;
use super::{ObjectId, Time};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

const MAX_LINES: usize = 20;
const MAX_FIELDS: usize = 10;
const FIELDS_NAMED: usize = 5;

/// The drifted fields of one editor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// `None` for fields that were removed, which `managedFields` does not record.
    pub manager: Option<String>,
    /// JSON pointers.
    pub fields: Vec<String>,
}

impl fmt::Display for Edit {
    /// Formats the words that follow `was changed` in a message.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = self.manager.as_ref().map(|manager| format!("by {manager}"));
        let at = (!self.fields.is_empty()).then(|| format!("at {}", first_few(&self.fields, FIELDS_NAMED)));
        f.write_str(&by.into_iter().chain(at).collect::<Vec<_>>().join(" "))
    }
}

/// How one object was found to differ from what was applied.
#[derive(Clone)]
pub struct DetectedDrift {
    pub was_deleted: bool,
    pub edits: Vec<Edit>,
    pub at: Time,
}

/// Newest first. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriftLog(VecDeque<Arc<SeenDrift>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenDrift {
    pub id: ObjectId,
    pub was_deleted: bool,
    pub edit: Edit,
    pub state: DriftState,
    pub at: Time,
    /// How often this editor has changed the object since the line entered the list.
    pub times: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DriftState {
    Repaired,
    /// Nothing may repair it now, for this reason.
    Withheld(String),
    Failed(String),
    /// It was not repaired when it was seen, and has ended since: by a pass, a later repair or by hand.
    Resolved,
}

impl SeenDrift {
    fn is_open(&self) -> bool {
        matches!(self.state, DriftState::Withheld(_) | DriftState::Failed(_))
    }
}

impl DriftLog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lines(&self) -> impl Iterator<Item = &SeenDrift> {
        self.0.iter().map(Arc::as_ref)
    }

    /// Each look at an object that is still unrepaired finds its earlier edits again. Those are not counted twice.
    pub fn record(&mut self, id: &ObjectId, detected: &DetectedDrift, state: &DriftState) {
        let DetectedDrift { was_deleted, at, .. } = *detected;
        let edits = if detected.edits.is_empty() { &[Edit::default()][..] } else { &detected.edits };
        let is_of = |seen: &SeenDrift, edit: &Edit| {
            seen.id == *id && seen.was_deleted == was_deleted && seen.edit.manager == edit.manager
        };
        self.resolve(|seen| seen.id == *id && !edits.iter().any(|edit| is_of(seen, edit)));
        for edit in edits {
            let fields = edit.fields.iter().take(MAX_FIELDS).cloned().collect();
            let edit = Edit { manager: edit.manager.clone(), fields };
            let state = state.clone();
            let earlier = self.0.iter().position(|seen| is_of(seen, &edit));
            match earlier.and_then(|at| self.0.get_mut(at)) {
                Some(seen) if seen.is_open() && seen.edit == edit => Arc::make_mut(seen).state = state,
                _ => {
                    let times = earlier.and_then(|at| self.0.remove(at)).map_or(0, |seen| seen.times) + 1;
                    self.0.truncate(MAX_LINES - 1);
                    self.0.push_front(Arc::new(SeenDrift { id: id.clone(), was_deleted, edit, state, at, times }));
                }
            }
        }
    }

    /// These lines, and those of `other` that tell of another edit.
    pub fn with(mut self, other: &Self) -> Self {
        let is_new = |line: &&Arc<SeenDrift>| {
            !self.0.iter().any(|it| (&it.id, it.was_deleted, &it.edit) == (&line.id, line.was_deleted, &line.edit))
        };
        let new: Vec<_> = other.0.iter().filter(is_new).cloned().collect();
        self.0.extend(new);
        self.0.make_contiguous().sort_by_key(|line| std::cmp::Reverse(line.at));
        self.0.truncate(MAX_LINES);
        self
    }

    /// Why each open line is not repaired.
    pub fn reasons_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().filter_map(|seen| match &mut Arc::make_mut(seen).state {
            DriftState::Withheld(why) | DriftState::Failed(why) => Some(why),
            DriftState::Repaired | DriftState::Resolved => None,
        })
    }

    pub fn resolve(&mut self, has_ended: impl Fn(&SeenDrift) -> bool) {
        for seen in self.0.iter_mut().filter(|seen| seen.is_open() && has_ended(seen)) {
            Arc::make_mut(seen).state = DriftState::Resolved;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(log: &mut DriftLog, name: &str, managers: &[&str], state: DriftState) {
        let edit = |manager: &&str| Edit { manager: Some((*manager).into()), fields: vec![format!("/{manager}")] };
        let detected =
            DetectedDrift { was_deleted: false, edits: managers.iter().map(edit).collect(), at: Time::default() };
        log.record(&ObjectId::of_namespace(name), &detected, &state);
    }

    fn lines(log: &DriftLog) -> Vec<String> {
        let open = |seen: &SeenDrift| if seen.is_open() { " open" } else { "" };
        log.lines().map(|seen| format!("{} {} x{}{}", seen.id.name, seen.edit, seen.times, open(seen))).collect()
    }

    #[test]
    fn a_fight_takes_one_line_and_another_editor_of_the_object_gets_their_own() {
        let mut log = DriftLog::default();
        (0..100).for_each(|number| record(&mut log, &number.to_string(), &["ann"], DriftState::Repaired));
        (0..100).for_each(|_| record(&mut log, "web", &["hpa"], DriftState::Repaired));
        record(&mut log, "web", &["bob"], DriftState::Repaired);
        assert_eq!(lines(&log)[..3], ["web by bob at /bob x1", "web by hpa at /hpa x100", "99 by ann at /ann x1"]);
        assert_eq!(lines(&log).len(), MAX_LINES);
    }

    #[test]
    fn an_edit_that_stays_is_counted_once_and_closes_when_it_is_no_longer_found() {
        let mut log = DriftLog::default();
        let withheld = || DriftState::Withheld("suspended".into());
        record(&mut log, "web", &["ann"], withheld());
        record(&mut log, "web", &["ann", "bob"], withheld());
        assert_eq!(lines(&log), ["web by bob at /bob x1 open", "web by ann at /ann x1 open"]);
        record(&mut log, "web", &["bob"], withheld());
        assert_eq!(lines(&log), ["web by bob at /bob x1 open", "web by ann at /ann x1"]);
    }
}

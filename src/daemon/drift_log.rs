//! One owner's recent drift, as the page lists it: a line for each object and editor.

use crate::engine::{Drift, Unrepaired};
use crate::model::{ObjectId, Time};
use crate::plan::editors::Edit;
use std::collections::VecDeque;
use std::sync::Arc;

const MAX_LINES: usize = 20;
const MAX_FIELDS: usize = 10;

/// Newest first. Cheap to clone.
#[derive(Clone, Default)]
pub struct DriftLog(VecDeque<Arc<SeenDrift>>);

#[derive(Clone)]
pub struct SeenDrift {
    pub id: ObjectId,
    pub was_deleted: bool,
    pub edit: Edit,
    pub state: DriftState,
    pub at: Time,
    /// How often this editor has changed the object since the line entered the list.
    pub times: u64,
}

#[derive(Clone)]
pub enum DriftState {
    Repaired,
    Open(Unrepaired),
    /// It was not repaired when it was seen, and has ended since: by a pass, a later repair or by hand.
    Resolved,
}

impl SeenDrift {
    fn is_open(&self) -> bool {
        matches!(self.state, DriftState::Open(_))
    }
}

impl DriftLog {
    pub fn lines(&self) -> impl Iterator<Item = &SeenDrift> {
        self.0.iter().map(Arc::as_ref)
    }

    /// Each look at an object that is still unrepaired finds its earlier edits again. Those are not counted twice.
    pub fn record(&mut self, drift: &Drift, now: Time) {
        let edits = if drift.edits.is_empty() { &[Edit::default()][..] } else { &drift.edits };
        let is_of = |seen: &SeenDrift, edit: &Edit| {
            seen.id == drift.id && seen.was_deleted == drift.was_deleted && seen.edit.manager == edit.manager
        };
        self.resolve(|seen| seen.id == drift.id && !edits.iter().any(|edit| is_of(seen, edit)));
        for edit in edits {
            let fields = edit.fields.iter().take(MAX_FIELDS).cloned().collect();
            let edit = Edit { manager: edit.manager.clone(), fields };
            let state = drift.repaired.clone().map_or_else(DriftState::Open, |()| DriftState::Repaired);
            let earlier = self.0.iter().position(|seen| is_of(seen, &edit));
            match earlier.and_then(|at| self.0.get_mut(at)) {
                Some(seen) if seen.is_open() && seen.edit == edit => Arc::make_mut(seen).state = state,
                _ => {
                    let times = earlier.and_then(|at| self.0.remove(at)).map_or(0, |seen| seen.times) + 1;
                    let id = drift.id.clone();
                    let was_deleted = drift.was_deleted;
                    self.0.truncate(MAX_LINES - 1);
                    self.0.push_front(Arc::new(SeenDrift { id, was_deleted, edit, state, at: now, times }));
                }
            }
        }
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
    use crate::model::Position;

    fn record(log: &mut DriftLog, name: &str, managers: &[&str], repaired: Result<(), Unrepaired>) {
        let edit = |manager: &&str| Edit { manager: Some((*manager).into()), fields: vec![format!("/{manager}")] };
        let drift = Drift {
            id: ObjectId::of_namespace(name),
            api_version: "v1".into(),
            uid: String::new(),
            source: Position::default(),
            was_deleted: false,
            edits: managers.iter().map(edit).collect(),
            repaired,
        };
        log.record(&drift, Time::default());
    }

    fn lines(log: &DriftLog) -> Vec<String> {
        let open = |seen: &SeenDrift| if seen.is_open() { " open" } else { "" };
        log.lines().map(|seen| format!("{} {} x{}{}", seen.id.name, seen.edit, seen.times, open(seen))).collect()
    }

    #[test]
    fn a_fight_takes_one_line_and_another_editor_of_the_object_gets_their_own() {
        let mut log = DriftLog::default();
        (0..100).for_each(|number| record(&mut log, &number.to_string(), &["ann"], Ok(())));
        (0..100).for_each(|_| record(&mut log, "web", &["hpa"], Ok(())));
        record(&mut log, "web", &["bob"], Ok(()));
        assert_eq!(lines(&log)[..3], ["web by bob at /bob x1", "web by hpa at /hpa x100", "99 by ann at /ann x1"]);
        assert_eq!(lines(&log).len(), MAX_LINES);
    }

    #[test]
    fn an_edit_that_stays_is_counted_once_and_closes_when_it_is_no_longer_found() {
        let (mut log, withheld) = (DriftLog::default(), || Err(Unrepaired::Withheld("suspended".into())));
        record(&mut log, "web", &["ann"], withheld());
        record(&mut log, "web", &["ann", "bob"], withheld());
        assert_eq!(lines(&log), ["web by bob at /bob x1 open", "web by ann at /ann x1 open"]);
        record(&mut log, "web", &["bob"], withheld());
        assert_eq!(lines(&log), ["web by bob at /bob x1 open", "web by ann at /ann x1"]);
    }
}

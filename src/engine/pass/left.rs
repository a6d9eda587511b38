//! What a pass leaves unwritten under `apply: onChange` and `apply: onRequest`.

use super::values::Plan;
use crate::api::sync::Apply;
use crate::model::{Action, ObjectReport, Policy};
use crate::plan::Step;
use crate::plan::prune::{PruneAction, PruneCandidate};

impl Plan {
    /// Takes all drift out of the plan, whether or not the server would let it be undone.
    pub fn leave_drift(&mut self, policy: &Policy) {
        // A pass that is not waiting for anyone must not report an update that it has not made.
        let shown = |action| if policy.apply == Apply::OnRequest { action } else { Action::Skip };
        let remark = |action| {
            let what = if action == Action::Create { "it is missing" } else { "it has drifted" };
            format!("{what}; `espalier reconcile` restores it")
        };
        for item in &mut self.items {
            let action = match &item.step {
                Step::Write(change) => change.action(),
                Step::Refused(refusal) if refusal.is_transient() => continue,
                Step::Refused(_) | Step::Failed { .. } if item.live.is_none() => Action::Create,
                Step::Refused(_) | Step::Failed { .. } => Action::Update,
                _ => continue,
            };
            (item.step, item.note) = (Step::Left(shown(action)), remark(action));
        }
        self.left_namespace = self.take_namespace(policy).map(|report| ObjectReport {
            action: shown(report.action),
            message: remark(report.action),
            ..report
        });
    }

    /// Takes every write out of the plan of a preview.
    pub fn leave_all(&mut self, policy: &Policy) {
        for item in self.items.iter_mut().filter(|item| item.is_pending()) {
            let ObjectReport { action, message, .. } = item.report(true);
            (item.step, item.note) = (Step::Left(action), message);
        }
        self.left_namespace = self.take_namespace(policy);
    }

    fn take_namespace(&mut self, policy: &Policy) -> Option<ObjectReport> {
        let report = self.namespace_report(policy, true);
        (self.creates_namespace, self.relabelling) = (false, None);
        report.map(|report| ObjectReport { is_left: true, ..report })
    }

    pub fn leaves_something(&self) -> bool {
        self.left_namespace.is_some() || self.items.iter().any(|item| matches!(item.step, Step::Left(_)))
    }
}

/// A deletion that waits for a request. It cannot be approved before that, so it is not shown as held.
pub fn deletion(candidate: &PruneCandidate) -> Option<ObjectReport> {
    let report = candidate.report(true)?;
    Some(match &candidate.action {
        PruneAction::Delete(_) => ObjectReport { is_left: true, ..report },
        PruneAction::Hold(hold) => {
            let message = format!("it would be held: {}", hold.reason);
            ObjectReport { action: Action::Prune, message, is_left: true, ..report }
        }
        _ => ObjectReport { is_left: report.action.is_change(), ..report },
    })
}

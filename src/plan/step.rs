//! What a pass does with one desired object: decided from what is live, and then from the server's dry run.

use super::Desired;
use super::deployers::{self, is_ours};
use super::directives::{self, Directive};
use crate::model::drift::DetectedDrift;
use crate::model::owner::MOVING_TO;
use crate::model::profile::Annotations;
use crate::model::release::ImageChange;
use crate::model::{
    Action, ApiError, ApiErrorKind, ChartPart, Code, Digest, Meta, ObjectReport, Policy, SyncError, Verdict,
};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The fingerprint does not prove the object unchanged, so a dry run is needed.
    Unchecked,
    Unchanged,
    /// Left alone, as an annotation asks.
    Skip,
    Write(Change),
    /// The dry run was rejected, and it is not yet known whether that is final.
    Refused(Box<ApiError>),
    /// The dry run is repeated once this pass has written what the object may depend on.
    Waits(Wait, Box<ApiError>),
    /// `blocks` stops the pass before any write. `was_sent` means that a write may have landed.
    Failed {
        problem: Box<SyncError>,
        blocks: bool,
        was_sent: bool,
    },
    Done(Action),
    /// The object differs, and the Sync's `apply` leaves it so. It is reported with this action.
    Left(Action),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Create,
    /// The body can be sent as it is.
    Update,
    /// The body or a takeover depends on the live object, so that is read again and written at its resourceVersion.
    /// With `is_remedial`, dry runs are repeated to find which fields to remove, or whether an apply is enough.
    UpdateLive {
        is_remedial: bool,
    },
    Recreate,
}

impl Change {
    pub fn action(self) -> Action {
        match self {
            Self::Create => Action::Create,
            Self::Update | Self::UpdateLive { .. } => Action::Update,
            Self::Recreate => Action::Recreate,
        }
    }
}

/// What was last seen of a live object.
#[derive(Clone, Debug, Default)]
pub struct LiveState {
    pub uid: String,
    pub resource_version: String,
    /// `None` if the object may have been edited since it was compared.
    pub fingerprint: Option<Digest>,
    pub is_ours: bool,
    /// Whether it has the label that watches select by.
    pub is_labelled: bool,
    /// The replicas, if an autoscaler in the cluster decides them. The fingerprint holds only for as long as one does.
    pub autoscaled: Option<i64>,
    pub verdict: Option<Verdict>,
}

#[derive(Clone)]
pub struct Item {
    pub desired: Arc<Desired>,
    pub step: Step,
    /// `None` if the object does not exist, or was not read.
    pub live: Option<LiveState>,
    pub note: String,
    pub diff: String,
    /// The container images that an update changes.
    pub images: Vec<ImageChange>,
    /// Whether taking the object from Flux, Helm or Argo CD changes only its marks.
    pub changes_only_marks: bool,
    /// See `ObjectReport::is_claimed`.
    pub is_claimed: bool,
    /// Set if someone has edited or deleted the object since it was applied.
    pub drift: Option<Box<DetectedDrift>>,
}

impl Item {
    pub fn new(desired: Arc<Desired>, step: Step) -> Self {
        Self {
            desired,
            step,
            live: None,
            note: String::new(),
            diff: String::new(),
            images: Vec::new(),
            changes_only_marks: false,
            is_claimed: false,
            drift: None,
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.step, Step::Write(_) | Step::Waits(..))
    }

    pub fn is_applied(&self) -> bool {
        matches!(self.step, Step::Unchanged | Step::Done(_))
    }

    /// The dry run's error, while it is not yet known to be final.
    pub fn refused(&self) -> Option<(&Desired, &ApiError)> {
        if let Step::Refused(refusal) = &self.step { Some((&self.desired, refusal)) } else { None }
    }

    pub fn is_autoscaled(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.autoscaled.is_some())
    }

    pub fn problem(&self) -> Option<&SyncError> {
        match &self.step {
            Step::Failed { problem, .. } => Some(problem),
            _ => None,
        }
    }

    /// A preview reports what is pending as if it were done; a pass reports it as not reached.
    pub fn report(&self, is_preview: bool) -> ObjectReport {
        let (action, message) = match &self.step {
            Step::Unchanged => (Action::Unchanged, self.note.clone()),
            Step::Skip => (Action::Skip, self.note.clone()),
            Step::Done(action) | Step::Left(action) => (*action, self.note.clone()),
            Step::Failed { problem, .. } => (Action::Fail, problem.message.clone()),
            Step::Write(change) if is_preview => (change.action(), self.note.clone()),
            Step::Waits(_, refusal) if is_preview => {
                let action = if self.live.is_some() { Action::Update } else { Action::Create };
                (action, format!("unchecked until earlier objects are applied: {refusal}"))
            }
            _ => (Action::Skip, "not applied, because the pass stopped first".into()),
        };
        let desired = &self.desired;
        let mut report = ObjectReport::new(&desired.id, &desired.resource.version, &desired.source, action);
        if let Some(verdict) = self.live.as_ref().and_then(|live| live.verdict.as_ref()) {
            report.set_verdict(verdict);
        }
        let is_left = matches!(self.step, Step::Left(_));
        ObjectReport { message, diff: self.diff.clone(), is_left, is_claimed: self.is_claimed, ..report }
    }
}

impl Step {
    pub fn rejected(problem: SyncError) -> Self {
        Self::Failed { problem: Box::new(problem), blocks: true, was_sent: false }
    }

    /// The step for an object that the server has definitely rejected.
    pub fn refused(desired: &Desired, refusal: &ApiError, was_sent: bool) -> Self {
        let (code, hint) = match refusal.why {
            ApiErrorKind::Fenced => (Code::Lease, ""),
            ApiErrorKind::Unreachable | ApiErrorKind::Busy | ApiErrorKind::Unauthorized => (Code::Cluster, ""),
            ApiErrorKind::MissingNamespace => (
                Code::Rejected,
                "; add that Namespace to the source, or create it; createNamespace creates only defaultNamespace, \
                 not one that a manifest or kustomize.namespace names",
            ),
            ApiErrorKind::NamespaceTerminating => (Code::Rejected, "; it will be created once the Namespace is back"),
            _ => (Code::Rejected, ""),
        };
        let problem = Box::new(desired.problem(code, format_args!("{refusal}{hint}")));
        Self::Failed { problem, blocks: refusal.why != ApiErrorKind::NamespaceTerminating, was_sent }
    }
}

/// How an object that exists may be treated.
pub enum Ownership {
    /// Ask the server what an apply would change. There is a note if the object is taken from another owner.
    Compare(Option<String>),
    Settled(Step, String),
    /// Another owner manages the object, so taking it requires `adopt` or that owner's consent.
    Claimed(String),
}

/// With `rehearses_adoption`, what only `adopt` would write is compared too.
pub fn ownership(desired: &Desired, live: &Meta, policy: &Policy, rehearses_adoption: bool) -> Ownership {
    if let Some(key) = directives::annotation_for(live, Directive::Freeze)
        .filter(|_| policy.profile.annotations == Annotations::Deployers)
    {
        return Ownership::Settled(Step::Skip, format!("the live object is marked {key}"));
    }
    if live.is_terminating() {
        let waits_for = super::guard::finalizers(live);
        let what = format!("it is terminating{waits_for}; it will be created again once it is gone");
        let problem = Box::new(desired.problem(Code::Rejected, what));
        return Ownership::Settled(Step::Failed { problem, blocks: false, was_sent: false }, String::new());
    }
    if desired.directives.has(Directive::CreateOnly) {
        return Ownership::Settled(Step::Unchanged, String::new());
    }
    match deployers::other_owner(&desired.id, live).filter(|_| !is_ours(live, policy)) {
        None => Ownership::Compare(None),
        Some(other_owner)
            if !policy.profile.takes_over_by_name && live.annotation(MOVING_TO) == Some(&policy.owner.to_string()) =>
        {
            Ownership::Compare(Some(format!("moved from {}", other_owner.name)))
        }
        // Releases of a chart share its CRDs, and another owner may need a newer version than this chart has.
        Some(other_owner)
            if desired.chart == Some(ChartPart::Crds)
                && !((policy.adopt || rehearses_adoption)
                    && deployers::is_only_of_namesake(&desired.id, live, policy)) =>
        {
            Ownership::Settled(
                Step::Skip,
                format!("it is of the chart's crds/, and {} has brought it", other_owner.name),
            )
        }
        Some(other_owner) if policy.adopt => Ownership::Compare(Some(format!("adopted from {}", other_owner.name))),
        Some(other_owner) => {
            let name = other_owner.name;
            let release = other_owner.release;
            Ownership::Claimed(format!("it is managed by {name}; to take it over, {release}, and sync with --adopt"))
        }
    }
}

/// What follows when an update is refused although the manifest could be created as it is.
pub fn after_refused_update(desired: &Desired, live: &Meta, refusal: &ApiError, policy: &Policy) -> Step {
    let is_eager = policy.profile.recreates_eagerly;
    if refusal.why != ApiErrorKind::Immutable && !(is_eager && desired.directives.has(Directive::Recreate)) {
        return Step::Refused(Box::new(refusal.clone()));
    }
    let is_implied = is_eager && (desired.id.is_secret() || desired.id.is("", "ConfigMap"));
    let as_flux_reads_it =
        directives::annotation_for(live, Directive::Recreate).is_some_and(|key| key.starts_with("kustomize."));
    let advice = match super::guard::permit_recreation(&desired.id, live, policy) {
        Ok(_) if desired.directives.has(Directive::Recreate) || is_implied || as_flux_reads_it => {
            return Step::Write(Change::Recreate);
        }
        Ok(_) => "to have it deleted and created again, annotate it espalier.dev/recreate: \"true\"".into(),
        Err(why) => format!("espalier.dev/recreate cannot help, as {why}"),
    };
    Step::rejected(desired.problem(Code::Rejected, format_args!("{refusal}; {advice}")))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Waits for the object's Namespace or CRD, which are written first.
    Prerequisites,
    /// Waits for the other writes of the object's wave.
    EarlierWrites,
}

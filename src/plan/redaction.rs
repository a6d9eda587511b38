//! Redaction of all text that leaves the engine and may hold a secret value.
//!
//! Reports, repairs, verdicts, progress and recorded attempts are handed over as [`Redacted`], which only [`Redacted::new`] makes.
//! Each `Redact` names every field of its type, so that a new field does not compile until it is dealt with.

use super::secret_words::is_object_name;
use crate::model::ledger::Attempt;
use crate::model::{Action, ObjectId, ObjectReport, Redactor, SyncError, SyncReport, Verdict};

pub struct Redacted<T>(T);

pub trait Redact {
    fn redact(&mut self, redactor: &Redactor);
}

impl<T: Redact> Redacted<T> {
    pub fn new(mut value: T, redactor: &Redactor) -> Self {
        value.redact(redactor);
        Self(value)
    }

    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> std::ops::Deref for Redacted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Redacted<SyncReport> {
    /// This report, with the errors of an `earlier` one before its own.
    pub fn after(mut self, earlier: Self) -> Self {
        self.0.errors.splice(0..0, earlier.0.errors);
        self
    }
}

impl Redact for String {
    fn redact(&mut self, redactor: &Redactor) {
        *self = redactor.mask(self);
    }
}

impl<T: Redact> Redact for Vec<T> {
    fn redact(&mut self, redactor: &Redactor) {
        self.iter_mut().for_each(|item| item.redact(redactor));
    }
}

impl<T: Redact, E: Redact> Redact for Result<T, E> {
    fn redact(&mut self, redactor: &Redactor) {
        match self {
            Ok(value) => value.redact(redactor),
            Err(error) => error.redact(redactor),
        }
    }
}

impl Redact for Verdict {
    fn redact(&mut self, redactor: &Redactor) {
        self.reason.redact(redactor);
    }
}

/// An object that is waited for, with the reason.
impl Redact for (ObjectId, String) {
    fn redact(&mut self, redactor: &Redactor) {
        self.1.redact(redactor);
    }
}

impl Redact for SyncError {
    fn redact(&mut self, redactor: &Redactor) {
        let Self { object, message: _, code: _ } = self;
        object.iter_mut().for_each(|id| redact_refused_name([&mut id.namespace, &mut id.name], redactor));
        // The object's name is public, even if an encrypted label repeats it.
        self.rewrite_after_name(|rest| redactor.mask(rest));
    }
}

impl Redact for Attempt {
    fn redact(&mut self, redactor: &Redactor) {
        let Self { errors, revision: _, outcome: _, at: _, by: _ } = self;
        errors.redact(redactor);
    }
}

impl Redact for ObjectReport {
    fn redact(&mut self, redactor: &Redactor) {
        // A diff is made from objects whose values are masked already.
        #[rustfmt::skip]
        let Self {
            namespace, name, action, message, health_reason,
            diff: _, api_version: _, kind: _, health: _, source: _, is_claimed: _,
            is_left: _, is_from_ledger: _, is_unsettled: _, is_unreadable: _, is_absent: _, is_terminating: _,
        } = self;
        message.redact(redactor);
        health_reason.redact(redactor);
        if *action == Action::Fail {
            redact_refused_name([namespace, name], redactor);
        }
    }
}

impl Redact for SyncReport {
    fn redact(&mut self, redactor: &Redactor) {
        // The message says why a pass was skipped, and quotes no manifest.
        #[rustfmt::skip]
        let Self {
            errors, objects, warnings, differences,
            message: _, name: _, namespace: _, parent: _, revision: _, outcome: _, applied_revision: _,
            finished_at: _, suspended: _, pinned: _, awaits_request: _, recorded_revision: _, context: _,
            placement: _, waiting: _,
        } = self;
        errors.redact(redactor);
        objects.redact(redactor);
        warnings.redact(redactor);
        differences.redact(redactor);
    }
}

/// Masks invalid names. No object has such a name, so it is not public and may be a secret value.
fn redact_refused_name(parts: [&mut String; 2], redactor: &Redactor) {
    parts.into_iter().filter(|part| !is_object_name(part)).for_each(|part| part.redact(redactor));
}

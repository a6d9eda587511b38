//! What is known of the source, and when to ask it again. Polls go on while a pass runs.

use super::messages::Head;
use super::request::{Priority, Request};
use crate::model::SyncError;
use std::time::Instant;

#[derive(Default)]
pub struct Poller {
    /// The newest answer.
    pub head: Option<Head>,
    /// How fresh the answer of the next poll must be, if one is asked for.
    wanted: Option<Instant>,
    is_polling: bool,
}

impl Poller {
    pub fn request(&mut self, since: Instant) {
        self.wanted = self.wanted.max(Some(since));
    }

    pub fn start(&mut self) -> Option<Instant> {
        let since = self.wanted.take_if(|_| !self.is_polling)?;
        self.is_polling = true;
        Some(since)
    }

    /// Forgets all that came from an earlier spec.
    pub fn reset(&mut self) {
        *self = Self { wanted: self.wanted, ..Self::default() };
    }

    pub fn is_at_rest(&self) -> bool {
        self.wanted.is_none() && !self.is_polling
    }

    /// Returns a request if the answer has changed.
    pub fn polled(&mut self, head: Head, is_pass_running: bool) -> Option<Request> {
        self.is_polling = false;
        let has_moved = match &self.head {
            Some(known) if known.asked > head.asked => return None,
            Some(known) => known.answer.as_ref().ok() != head.answer.as_ref().ok(),
            // The running pass is about to ask for itself.
            None => !is_pass_running,
        };
        let priority = if head.answer.is_ok() { Priority::Prompt } else { Priority::Routine };
        let request = Request::new(priority).since(head.since);
        self.head = Some(head);
        has_moved.then_some(request)
    }

    /// Takes in the answer that the running pass got. Returns a request if a later poll has got another.
    pub fn offered(&mut self, head: Head) -> Option<Request> {
        let Some(newer) = self.head.as_ref().filter(|known| known.asked > head.asked) else {
            self.head = Some(head);
            return None;
        };
        (newer.answer.is_ok() && newer.answer != head.answer).then(|| Request::new(Priority::Prompt).since(newer.since))
    }

    pub fn known_answer(&self, request: Request, is_scheduled: bool) -> Option<Result<String, SyncError>> {
        let Head { since, answer, .. } = self.head.as_ref()?;
        let stands = match answer {
            // The poll has waited for the remote once already.
            Err(_) => request.since.is_some_and(|wanted| wanted <= *since),
            Ok(_) => is_scheduled && request.since.is_none(),
        };
        stands.then(|| answer.clone())
    }
}

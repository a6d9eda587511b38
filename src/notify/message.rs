//! What a notification says, in no receiver's markup yet. Pure.

use super::news::{Announcement, Details, Drifts, Event};
use crate::model::revision::short;
use crate::model::text::one_line;
use crate::model::units::counted;
use crate::model::{Owner, Placement};
use url::Url;

#[derive(Clone)]
pub struct Message {
    pub owner: Owner,
    pub placement: Placement,
    /// The Sync's page in the console.
    pub link: Option<Url>,
    pub event: &'static str,
    pub revision: Option<String>,
    /// What follows the Sync's name, and the command that ends a hold.
    predicate: String,
    command: Option<String>,
    details: Details,
}

impl Message {
    /// One that says nothing yet.
    pub fn about(owner: Owner, placement: Placement, console: Option<&Url>) -> Self {
        let mut link = console.cloned();
        link.iter_mut().for_each(|link| _ = link.query_pairs_mut().extend_pairs(owner.query()));
        let (predicate, details) = Default::default();
        Self { owner, placement, link, event: "", revision: None, predicate, command: None, details }
    }

    pub fn of_change(self, change: &Announcement) -> Self {
        let predicate = match change.event {
            Event::Failed => "failed".into(),
            Event::Recovered => "recovered".into(),
            Event::Degraded => format!("has {}", counted(change.details.count, "degraded object")),
            Event::Held => format!("holds {}", counted(change.details.count, "deletion")),
        };
        let command = change.approval.as_ref().filter(|_| change.event == Event::Held).map(|it| it.command());
        let revision = Some(change.revision.clone());
        let details = change.details.clone();
        Self { event: change.event.name(), revision, predicate, command, details, ..self }
    }

    pub fn of_drifts(self, drifts: &Drifts) -> Self {
        let objects = counted(drifts.details.count, "object");
        let predicate = match drifts.repaired {
            0 => format!("found drift in {objects}"),
            all if all == drifts.details.count => format!("repaired drift in {objects}"),
            some => format!("found drift in {objects}, and repaired {some}"),
        };
        Self { event: "drift", predicate, details: drifts.details.clone(), ..self }
    }

    /// `code` marks up what is not our own wording.
    pub fn headline(&self, code: &dyn Fn(&str) -> String) -> String {
        let part = |before: &str, text: Option<&str>, after: &str| {
            text.filter(|text| !text.is_empty())
                .map(|text| format!("{before}{}{after}", code(text)))
                .unwrap_or_default()
        };
        let sync = code(&self.owner.to_string());
        let on = part(" on ", self.placement.cluster.as_deref(), "");
        let at = part(" at ", self.revision.as_deref().map(short), "");
        format!("Sync {sync}{on} {}{at}.{}", self.predicate, part(" To go ahead, run ", self.command.as_deref(), "."))
    }

    pub fn plain_headline(&self) -> String {
        self.headline(&|text| one_line(text, 500))
    }

    /// The details, each cut to `most` characters.
    pub fn lines(&self, most: usize) -> Vec<String> {
        let more = self.details.count - self.details.lines.len();
        let lines = self.details.lines.iter().map(|line| one_line(line, most));
        lines.chain((more > 0).then(|| format!("and {more} more"))).collect()
    }
}

//! The commits between a Sync's present release and the head, which it may take if the head is not proved.

use super::upstream::{Upstream, commits_of};
use crate::model::Revision;
use crate::model::gate::Offer;
use crate::model::ledger::LedgerRoot;
use crate::model::release::{Release, Version};

pub enum Candidate<'a> {
    Head,
    /// It has waited here as the head, with its settings.
    Offered(&'a Offer),
    /// Only an upstream Sync has run it, so its settings are not known.
    Passed(&'a Revision),
}

impl<'a> Candidate<'a> {
    pub fn revision(&self, head: &'a Revision) -> &'a Revision {
        match self {
            Self::Head => head,
            Self::Offered(offer) => &offer.version.revision,
            Self::Passed(revision) => revision,
        }
    }

    /// `None` for the head.
    pub fn version(&self) -> Option<Version> {
        match self {
            Self::Head => None,
            Self::Offered(offer) => Some(offer.version.clone()),
            Self::Passed(revision) => Some(Version { revision: Revision::clone(revision), settings: None }),
        }
    }
}

/// Newest first, starting with the head.
pub fn all<'a>(own: &'a LedgerRoot, head: &Revision, upstreams: &'a [Upstream]) -> Vec<Candidate<'a>> {
    let present = own.history.last().map(Release::version).map(|it| it.revision);
    let lead = upstreams.first();
    let trail = lead.map(|lead| lead.trail()).unwrap_or_default();
    let place = |commit: &Revision| trail.iter().rposition(|it| it.id == commit.id);
    // Commit times have only seconds, and an artifact has none, so the upstream's order is asked first.
    let is_after = |commit: &Revision, other: &Revision| match place(commit).zip(place(other)) {
        Some((one, other)) => one > other,
        None => is_later(commit, other),
    };
    // The upstream's order follows a ref that is moved back, and the commits that this drops come before the head in it.
    let is_in_range = |commit: &Revision| {
        commit.is_immutable() && !is_later(commit, head) && present.as_ref().is_none_or(|it| !is_later(it, commit))
    };
    let mut found = Vec::new();
    for (at, offer) in own.gate.offers.iter().enumerate() {
        let has_manifests =
            |release: &Release| lead.and_then(|it| offer.upstream.get(&it.key())) == release.identity.as_ref();
        let release = lead.and_then(|lead| lead.releases().rfind(|it| has_manifests(it)));
        let commit = &offer.version.revision;
        let order = (commit.committed_at, release.map_or(u64::MAX, |it| it.number), 1, at);
        found.extend(is_in_range(commit).then_some((order, Candidate::Offered(offer))));
    }
    for release in lead.filter(|_| upstreams.iter().all(|it| it.is_in_step)).iter().flat_map(|it| it.releases()) {
        for (at, commit) in commits_of(release).enumerate() {
            let is_behind_head = place(head).is_some_and(|_| is_after(head, commit))
                || place(head).is_none() && commit.committed_at.zip(head.committed_at).is_some();
            let is_new = present.as_ref().is_none_or(|present| is_after(commit, present));
            let order = (commit.committed_at, release.number, at * 2, 0);
            found.extend(
                (is_behind_head && is_new && is_in_range(commit)).then_some((order, Candidate::Passed(commit))),
            );
        }
    }
    found.sort_by_key(|(order, _)| std::cmp::Reverse(*order));
    [Candidate::Head].into_iter().chain(found.into_iter().map(|(_, candidate)| candidate)).collect()
}

pub fn is_later(commit: &Revision, other: &Revision) -> bool {
    commit.committed_at.zip(other.committed_at).is_some_and(|(one, other)| one > other)
}

//! Which revision a Sync with `promoteAfter` may run.
//!
//! The decision needs to know what Syncs render at commits. It asks for one render at a time, and is made again with
//! the answer, so that nothing is rendered which does not matter.

mod candidates;
#[cfg(test)]
mod tests;
mod upstream;

pub use upstream::Upstream;

use super::history;
use crate::api::promotion::PromoteAfter;
use crate::model::gate::{Approval, Gate, Offer, Ticket, Waiting};
use crate::model::ledger::LedgerRoot;
use crate::model::release::{Promotion, Release, Version};
use crate::model::revision::short;
use crate::model::{Digest, Revision, Time};
use candidates::Candidate;
use std::collections::BTreeMap;
use upstream::Lack;

const MAX_OFFERS: usize = 10;

pub struct Facts<'a> {
    pub rule: &'a PromoteAfter,
    pub own: &'a LedgerRoot,
    /// The source's newest revision, with the Sync's present settings.
    pub head: &'a Version,
    pub upstreams: &'a [Upstream],
    /// Why the Sync's stage lets no rollout start.
    pub obstacle: Option<&'a str>,
    pub answers: &'a Answers,
    pub now: Time,
}

/// Asks for the identity of some manifests.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// The Sync's own, at the head if there is no version.
    Own(Option<Box<Version>>),
    /// Those of the upstream Sync at this index.
    Upstream(usize, Box<Revision>),
}

/// `None` stands for own manifests that cannot be rendered, and for a commit that is not the upstream's.
pub type Answers = Vec<(Question, Option<Digest>)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Course {
    /// Run the head, which needs no proof or has it.
    Head,
    /// Run an earlier version, which is newer than the present release.
    Advance(Version),
    /// Keep and repair the present release.
    Keep(Version),
    /// There is no release yet, and nothing may be installed.
    Wait,
    /// The head is proved, and cannot be rendered.
    Fail,
}

/// How a pass goes through the gate.
#[derive(Clone, Debug)]
pub struct Passage {
    pub course: Course,
    /// The identity of the manifests that are let through, if they are new.
    pub admitted: Option<Digest>,
    pub promotion: Option<Promotion>,
    /// The number of the newest release that the decision saw.
    pub after: u64,
    /// What the pass is to record.
    pub gate: Gate,
    /// When a soak or a suspension ends that the head waits for.
    pub ends_at: Option<Time>,
}

impl Passage {
    /// Leaves a Sync where it is, with no look at its upstream.
    pub fn resting(own: &LedgerRoot) -> Self {
        let course = own.history.last().map_or(Course::Wait, |last| Course::Keep(last.version()));
        let gate = Gate { waiting: None, ..own.gate.clone() };
        Self { course, admitted: None, promotion: None, after: own.newest_release(), gate, ends_at: None }
    }

    /// Leaves a Sync where it is, since a dependency waits at its gate. No approval would let `head` through.
    pub fn behind(own: &LedgerRoot, head: &Revision, why: &str) -> Self {
        let message = format!("{} waits, since {why}", short(&head.id));
        let waiting = Some(Waiting { revision: head.id.clone(), message, newest: None, proved: None });
        Self { gate: Gate { waiting, ..own.gate.clone() }, ..Self::resting(own) }
    }

    /// Whether a rollout starts that counts towards `maxParallel`. A hotfix waits for no turn.
    pub fn needs_a_turn(&self) -> bool {
        self.admitted.is_some() && self.promotion.as_ref().is_none_or(|it| !it.skips_gates)
    }

    pub fn version(&self) -> Option<&Version> {
        if let Course::Advance(version) | Course::Keep(version) = &self.course { Some(version) } else { None }
    }
}

/// Returns the passage if no upstream need be read: the head changes nothing, or a rollback of the Sync's tree
/// `returns` it to what it has run well.
pub fn without_proof(own: &LedgerRoot, head: Option<Digest>, falls_back: bool, returns: bool) -> Option<Passage> {
    // The pass itself keeps out what `rollbackOnFailure` has left.
    let fallback = history::fallback(own).filter(|_| falls_back).and_then(|it| it.identity);
    let is_known = head.is_some() && [own.history.last().and_then(|last| last.identity), fallback].contains(&head);
    let was_good = |it: &Release| head.is_some() && it.identity == head && it.healthy == Some(true) && !it.bad;
    (is_known || returns && own.history.iter().any(was_good)).then(|| Passage {
        course: Course::Head,
        gate: Gate::default(),
        ..Passage::resting(own)
    })
}

/// The error is the question that must be answered first.
pub fn decide(facts: &Facts) -> Result<Passage, Question> {
    let own = facts.own;
    let identity = facts.ask(Question::Own(None))?;
    let ticket = |revision: &Revision, identity| Ticket { revision: revision.id.clone(), identity };
    let approval = own.promotion();
    let of_head = facts.upstream_identities(&Candidate::Head)?;
    let lack = facts.lack(&of_head);
    let mut passage = Passage { ends_at: lack.as_ref().and_then(|it| it.ends_at), ..Passage::resting(own) };
    let mut proved = None;
    let mut is_stopped = false;
    let mut taken = None;
    for candidate in candidates::all(own, &facts.head.revision, facts.upstreams) {
        let Some((identity, is_proved)) = facts.examine(&candidate, approval, &mut passage.ends_at)? else { continue };
        if own.history.last().is_some_and(|last| last.identity == Some(identity)) {
            break;
        }
        let promotion = approval.filter(|it| it.ticket.identity == identity).map(|it| it.promotion.clone());
        let skips_gates = promotion.as_ref().is_some_and(|it| it.skips_gates);
        if !skips_gates && !is_proved {
            continue;
        }
        if facts.rule.approve && promotion.is_none() {
            proved.get_or_insert(ticket(candidate.revision(&facts.head.revision), identity));
            // An older one may have been approved before this one was proved.
            if approval.is_some() { continue } else { break }
        }
        is_stopped = facts.obstacle.is_some() && !skips_gates;
        if !is_stopped {
            passage.course = candidate.version().map_or(Course::Head, Course::Advance);
            (passage.admitted, passage.promotion, taken) = (Some(identity), promotion, Some(candidate));
        }
        break;
    }
    let revision = &facts.head.revision;
    let why = match (&lack, facts.obstacle) {
        _ if passage.course == Course::Head => return Ok(Passage { gate: Gate::default(), ..passage }),
        (None, _) if identity.is_none() && taken.is_none() => return Ok(Passage { course: Course::Fail, ..passage }),
        (_, Some(obstacle)) if is_stopped => format!("waits, since {obstacle}"),
        (Some(lack), _) => format!("waits for {}", lack.message),
        (None, _) if identity.is_none() => "cannot be rendered".into(),
        (None, _) => "is proved, and waits for `espalier promote`".into(),
    };
    let earlier = proved.as_ref().filter(|it: &&Ticket| Some(it.identity) != identity);
    let earlier = earlier.map(|it| format!("; {} is proved, and waits for `espalier promote`", short(&it.revision)));
    let message = format!("{} {why}{}", short(&revision.id), earlier.unwrap_or_default());
    let offers = facts.offers(identity, &of_head, taken.as_ref(), [proved.as_ref(), approval.map(|it| &it.ticket)]);
    let newest = identity.map(|identity| ticket(revision, identity));
    let waiting = Some(Waiting { revision: revision.id.clone(), message, newest, proved });
    Ok(Passage { gate: Gate { offers, waiting }, ..passage })
}

impl Facts<'_> {
    fn ask(&self, question: Question) -> Result<Option<Digest>, Question> {
        self.answers.iter().find(|(asked, _)| *asked == question).map(|(_, answer)| *answer).ok_or(question)
    }

    /// The identity of the Sync's own manifests at the candidate, and whether that is proved. `None` if it is no choice.
    fn examine(
        &self,
        candidate: &Candidate,
        approval: Option<&Approval>,
        ends_at: &mut Option<Time>,
    ) -> Result<Option<(Digest, bool)>, Question> {
        // Most are ruled out by the first upstream's ledger, with no render.
        if let Candidate::Passed(commit) = candidate
            && self.upstreams.first().is_some_and(|lead| !self.may_prove(lead, lead.identity_at(commit)))
        {
            return Ok(None);
        }
        let theirs = self.upstream_identities(candidate)?;
        let lack = self.lack(&theirs);
        *ends_at = ends_at.take().into_iter().chain(lack.as_ref().and_then(|it| it.ends_at)).min();
        let may_be_taken = match candidate {
            Candidate::Head => true,
            Candidate::Offered(offer) => {
                lack.is_none() || approval.is_some_and(|it| it.ticket.identity == offer.identity)
            }
            Candidate::Passed(_) => lack.is_none() && self.had_todays_settings(&theirs)?,
        };
        let question = Question::Own(candidate.version().map(Box::new));
        let Some(identity) = (if may_be_taken { self.ask(question)? } else { None }) else { return Ok(None) };
        // Only the head brings back what this Sync has rolled back from, since only that is asked for.
        let is_bad = self.own.history.iter().any(|it| it.bad && it.identity == Some(identity));
        let counts = match candidate {
            Candidate::Head => true,
            // A chart's range may have found another version since.
            Candidate::Offered(offer) => !is_bad && offer.identity == identity,
            Candidate::Passed(_) => !is_bad,
        };
        Ok(counts.then_some((identity, lack.is_none())))
    }

    fn may_prove(&self, upstream: &Upstream, identity: Option<Digest>) -> bool {
        upstream.lack(identity, self.soak(), self.now).is_none_or(|lack| lack.ends_at.is_some())
    }

    /// What each upstream Sync has at the candidate, as far as that is known.
    fn upstream_identities(&self, candidate: &Candidate) -> Result<Vec<Option<Digest>>, Question> {
        let commit = candidate.revision(&self.head.revision);
        let of = |(at, upstream): (usize, &Upstream)| {
            let recorded = upstream.identity_at(commit);
            let rendered = || self.ask(Question::Upstream(at, Box::new(commit.clone())));
            Ok(match candidate {
                _ if upstream.root.is_err() && !upstream.is_known => None,
                Candidate::Offered(offer) => offer.upstream.get(&upstream.key()).copied().or(recorded),
                // Its settings may have changed along with ours, and its pass be yet to come.
                Candidate::Head if upstream.is_known => rendered()?.or(recorded),
                _ if recorded.is_some() => recorded,
                _ => rendered()?,
            })
        };
        self.upstreams.iter().enumerate().map(of).collect()
    }

    fn soak(&self) -> std::time::Duration {
        self.rule.soak.map(|it| it.0).unwrap_or_default()
    }

    /// The lack that lasts longest.
    fn lack(&self, identities: &[Option<Digest>]) -> Option<Lack> {
        let lacks = self.upstreams.iter().zip(identities).filter_map(|(it, id)| it.lack(*id, self.soak(), self.now));
        lacks.rev().max_by_key(|lack| (lack.ends_at.is_none(), lack.ends_at))
    }

    /// Whether an earlier commit may be run with the Sync's present settings. A newer image in those would otherwise pass
    /// with that commit's proof.
    fn had_todays_settings(&self, then: &[Option<Digest>]) -> Result<bool, Question> {
        if self.own.history.last().is_some_and(|last| last.version().settings == self.head.settings) {
            return Ok(true);
        }
        let settings = |upstream: &Upstream, identity: Option<Digest>| {
            upstream.release_with(identity?).map(Release::version).map(|it| it.settings)
        };
        let now = self.upstream_identities(&Candidate::Head)?;
        let mut each = self.upstreams.iter().zip(then.iter().zip(now));
        Ok(each.all(|(it, (then, now))| settings(it, now).is_some_and(|now| settings(it, *then) == Some(now))))
    }

    /// The offers after this pass. Those of `wanted` stay however many come.
    fn offers(
        &self,
        identity: Option<Digest>,
        of_head: &[Option<Digest>],
        taken: Option<&Candidate>,
        wanted: [Option<&Ticket>; 2],
    ) -> Vec<Offer> {
        let mut offers = self.own.gate.offers.clone();
        // The one that is taken stays until the next is, since its pass may fail.
        match taken {
            Some(Candidate::Offered(taken)) => {
                _ = offers.drain(..offers.iter().position(|it| it == *taken).unwrap_or(0))
            }
            Some(Candidate::Passed(commit)) => offers.retain(|it| candidates::is_later(&it.version.revision, commit)),
            Some(Candidate::Head) | None => {}
        }
        let known = self.upstreams.iter().zip(of_head).filter_map(|(it, id)| Some((it.key(), (*id)?)));
        let upstream: BTreeMap<_, _> = known.collect();
        if let Some(identity) = identity {
            offers.retain(|it| it.version != *self.head && (it.identity, &it.upstream) != (identity, &upstream));
            offers.push(Offer { version: self.head.clone(), identity, upstream });
        }
        let is_wanted = |offer: &Offer| wanted.iter().flatten().any(|it| it.identity == offer.identity);
        while offers.len() > MAX_OFFERS {
            offers.remove(offers.iter().position(|it| !is_wanted(it)).unwrap_or(0));
        }
        offers
    }
}

//! What the Syncs that an object can move to or from declare, and what follows from that.

use crate::model::ledger::HoldKind;
use crate::model::{ObjectId, Owner};
use std::collections::{BTreeSet, HashMap};

#[derive(Default)]
pub struct Moves {
    /// What the other Syncs desire.
    pub claims: HashMap<ObjectId, Owner>,
    /// Set if a sibling cannot be read, since any object may then have moved to it.
    pub caution: Option<(HoldKind, String)>,
    /// See `Family::retiring`.
    pub retiring: Option<Owner>,
}

/// The Syncs that an object can move to or from, including the asking Sync.
#[derive(Default)]
pub struct Family {
    pub members: Vec<Member>,
    /// Set if the repository holds the agent's config, and that cannot be read.
    pub lacks_the_config: bool,
    /// The other Syncs of the asking Sync's tree.
    pub tree: BTreeSet<Owner>,
    /// A descendant of the asking Sync that has left the source, and is not retired yet.
    pub retiring: Option<Owner>,
}

/// One spec of a Sync. A Sync whose spec the revision changes is a member twice.
pub struct Member {
    pub owner: Owner,
    pub state: SpecState,
    /// The objects that the spec declares in the asking Sync's cluster, or `None` if it cannot be read.
    pub desires: Option<BTreeSet<ObjectId>>,
}

/// Ordered by the strength of the spec's claim on an object, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpecState {
    /// The spec is in force, but the Sync that delivers it has changed or dropped it.
    Outdated,
    Current,
    /// The revision declares the spec, which is not in force yet.
    Upcoming,
}

impl Family {
    pub(super) fn moves(&self, own: &Owner) -> Moves {
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|member| (member.state, &member.owner));
        let in_force = members.iter().find(|it| it.owner == *own && it.state != SpecState::Upcoming);
        let desired_now = in_force.and_then(|member| member.desires.as_ref());
        let mut moves = Moves { retiring: self.retiring.clone(), ..Moves::default() };
        if self.lacks_the_config {
            let reason = "the config cannot be read at this revision, so the object may have moved to a new Sync";
            moves.caution = Some((HoldKind::UnreadSibling, reason.into()));
        }
        for Member { owner, state, desires } in members {
            let reason = match desires {
                None => format!("{owner:#} cannot be read at this revision, so the object may have moved there"),
                Some(ids) if owner != own => {
                    moves.claims.extend(ids.iter().map(|id| (id.clone(), owner.clone())));
                    continue;
                }
                Some(ids) if *state != SpecState::Upcoming || desired_now.is_some_and(|now| ids.is_subset(now)) => {
                    continue;
                }
                Some(_) => format!("this revision changes the spec of {owner:#}, which may then declare the object"),
            };
            moves.caution.get_or_insert((HoldKind::UnreadSibling, reason));
        }
        moves
    }

    /// Whether `holder` no longer desires the object once the revision is in force, so that `own` may take it.
    pub(super) fn is_given_up(&self, id: &ObjectId, holder: &Owner, own: &Owner) -> bool {
        let newest = |owner: &Owner| self.members.iter().filter(|it| it.owner == *owner).max_by_key(|it| it.state);
        let desires = |member: &Member| member.desires.as_ref().map(|ids| ids.contains(id));
        // Otherwise a renamed Sync and its successor would take the object from each other.
        let stays = newest(own).is_none_or(|own| own.state != SpecState::Outdated && desires(own) != Some(false));
        newest(holder).is_some_and(|it| desires(it) == Some(false) || it.state == SpecState::Outdated && stays)
    }
}

#[cfg(test)]
mod tests {
    use super::SpecState::*;
    use super::*;

    fn sync(name: &str) -> Owner {
        Owner::sync("ops", name)
    }

    fn object(name: &str) -> ObjectId {
        ObjectId::new("", "ConfigMap", "shop", name)
    }

    /// Each letter names an object, and `?` stands for a Sync that cannot be read.
    fn family(members: &[(&str, SpecState, &str)]) -> Family {
        let member = |&(name, state, letters): &(&str, SpecState, &str)| {
            let desires = (letters != "?").then(|| letters.chars().map(|it| object(&it.to_string())).collect());
            Member { owner: sync(name), state, desires }
        };
        Family { members: members.iter().map(member).collect(), ..Family::default() }
    }

    #[test]
    fn an_object_goes_to_the_newest_spec_that_desires_it() {
        let moves =
            family(&[("new", Upcoming, "a"), ("old", Outdated, "ab"), ("root", Current, "c")]).moves(&sync("root"));
        assert_eq!(moves.claims, [(object("a"), sync("new")), (object("b"), sync("old"))].into());
        assert!(moves.caution.is_none());
    }

    #[test]
    fn deletions_are_held_for_an_unreadable_sync_and_for_an_own_spec_that_will_desire_more() {
        let is_held = |members| family(members).moves(&sync("app")).caution.is_some();
        assert!(is_held(&[("app", Current, "a"), ("new", Upcoming, "?")]));
        assert!(is_held(&[("app", Outdated, "a"), ("app", Upcoming, "ab")]));
        assert!(!is_held(&[("app", Outdated, "ab"), ("app", Upcoming, "a")]));
    }

    #[test]
    fn a_renamed_sync_gives_its_objects_up_and_does_not_take_them_back() {
        let renamed = family(&[("old", Outdated, "a"), ("new", Current, "a"), ("broken", Current, "?")]);
        let may_take = |own, holder| renamed.is_given_up(&object("a"), &sync(holder), &sync(own));
        assert!(may_take("new", "old"));
        assert!(!may_take("old", "new") && !may_take("new", "broken") && !may_take("new", "stranger"));
    }
}

//! Objects that move between two Syncs.

use super::context::Asker;
use super::family::{Family, Moves};
use super::run::OperationContext;
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{Meta, ObjectId, Owner};
use std::time::{Duration, Instant};

impl OperationContext<'_> {
    /// A Sync that takes longer than `patience` to read counts as unreadable.
    pub async fn moves(&self, patience: Duration) -> Moves {
        self.family(patience).await.moves(&self.ctx.policy.owner)
    }

    /// Whether the object is another Sync's, and that Sync no longer desires it.
    pub async fn is_given_up(&self, id: &ObjectId, live: &Meta) -> bool {
        let Some((namespace, name)) = live.annotation(SYNC_ORIGIN).and_then(|it| it.split_once('/')) else {
            return false;
        };
        let policy = &self.ctx.policy;
        self.family(policy.timeout / 2).await.is_given_up(id, &Owner::sync(namespace, name), &policy.owner)
    }

    async fn family(&self, patience: Duration) -> &Family {
        let read = || async {
            let deadline = self.deadline.min(Instant::now() + patience);
            match &self.ctx.siblings {
                Some(siblings) => {
                    let Self { ctx, catalog, judge, revision, desired, .. } = self;
                    siblings
                        .family(Asker { ctx, catalog, judge, revision, desired: desired.as_deref() }, deadline)
                        .await
                }
                None => Family::default(),
            }
        };
        self.claims.get_or_init(read).await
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
        Family { members: members.iter().map(member).collect(), lacks_the_config: false }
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

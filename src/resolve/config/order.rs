//! The order that `dependsOn` puts Syncs in.

use crate::api::sync::Sync;
use crate::model::Owner;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Syncs that each wait for the next, and the last for the first.
pub fn cycle(syncs: &[Arc<Sync>]) -> Option<Vec<Owner>> {
    // A Sync leaves this map once it is known to lead to no cycle.
    let mut unexplored: BTreeMap<_, Vec<_>> =
        syncs.iter().map(|sync| (sync.owner(), sync.dependencies().map(|it| it.owner).collect())).collect();
    while let Some(start) = unexplored.keys().next().cloned() {
        let (mut on_path, mut path) = (BTreeSet::from([start.clone()]), vec![start]);
        while let Some(current) = path.last() {
            match unexplored.get_mut(current).and_then(Vec::pop) {
                Some(next) if on_path.contains(&next) => {
                    return Some(path.into_iter().skip_while(|owner| *owner != next).collect());
                }
                Some(next) => {
                    on_path.insert(next.clone());
                    path.push(next);
                }
                None => {
                    unexplored.remove(current);
                    on_path.remove(current);
                    path.pop();
                }
            }
        }
    }
    None
}

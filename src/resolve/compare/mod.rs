//! Two revisions of a config and of all that descends from it, side by side, with no cluster.

mod differences;
mod reports;
mod trees;

pub use trees::Compared;

use super::resolver::{ScopedSync, SyncResolver};
use super::several;
use super::side::Subjects;
use super::source::SyncSource;
use crate::api::sync::{Sync, SyncSpec};
use crate::cluster::locked;
use crate::model::error::first_few;
use crate::model::{Action, Code, Owner, SyncError, SyncReport};
use crate::source::checkout_around;
use futures::stream::{self, StreamExt as _};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use trees::{Sides, Trees};

const ROOTS_AT_ONCE: usize = 8;

pub struct Comparison {
    resolver: SyncResolver,
    against: String,
    subjects: Subjects,
    old: Vec<Arc<Sync>>,
    new: Vec<Arc<Sync>>,
    /// Whether the config is in a checkout, so that `against` is a revision of that.
    has_own_checkout: bool,
    warning: Option<String>,
}

impl Comparison {
    /// `new` are the Syncs as they are defined now. If the resolver's config is in a checkout, it is read at `against` too.
    pub async fn open(resolver: &SyncResolver, against: &str, new: Vec<Arc<Sync>>) -> Result<Self, SyncError> {
        let config = locked(&resolver.0.known_syncs).config.clone();
        let mut subjects = Subjects::new(resolver.0.sources.clone());
        let mut old = new.clone();
        let mut warning = None;
        let checkout = config.as_ref().and_then(|config| checkout_around(&config.path));
        let has_own_checkout = checkout.is_some();
        if let Some((config, (top, inside))) = config.zip(checkout) {
            let timeout = new.iter().map(|sync| sync.spec.timeout()).max().unwrap_or(SyncSpec::default().timeout());
            let files = subjects.add_checkout(&top, against, Instant::now() + timeout).await?;
            old = config.read(Some((files, inside))).await.unwrap_or_else(|problems| {
                let problems = first_few(&problems, 3);
                warning =
                    Some(format!("the config cannot be read at {against}, so every Sync is shown as new: {problems}"));
                Vec::new()
            });
        }
        let resolver = resolver.without_cluster();
        Ok(Self { resolver, against: against.into(), subjects, old, new, has_own_checkout, warning })
    }

    /// The Syncs of the new side, and then those that only the old one has.
    pub fn syncs(&self) -> Vec<Arc<Sync>> {
        let removed = self.old.iter().filter(|old| self.new.iter().all(|new| new.owner() != old.owner()));
        self.new.iter().chain(removed).cloned().collect()
    }

    /// A report for each of the `chosen` Syncs, and for all that descend from them on either side.
    pub async fn run(mut self, chosen: &[Owner]) -> Vec<Compared> {
        let mut roots = Vec::new();
        let mut unreadable = Vec::new();
        for sync in self.syncs() {
            let owner = sync.owner();
            let find = |all: &[Arc<Sync>]| all.iter().find(|it| it.owner() == owner).cloned();
            let both = [find(&self.old), find(&self.new)];
            let mut found = Ok(());
            for sync in both.iter().flatten().take(if self.has_own_checkout { 2 } else { 1 }) {
                found = found.and(self.find_subject(sync).await);
            }
            match found {
                Ok(()) => roots.push((owner, both)),
                Err(problem) if chosen.contains(&owner) => unreadable.push(SyncReport::failed(&owner, problem)),
                Err(_) => {}
            }
        }
        let sides = Sides::new(&self.resolver, self.subjects);
        let all = roots.into_iter().map(|(root, both)| Trees::new(&sides, root, both));
        let (mut trees, mut others): (Vec<_>, Vec<_>) = all.partition(|trees| chosen.contains(&trees.root));
        let mut compared = loop {
            stream::iter(&mut trees).for_each_concurrent(ROOTS_AT_ONCE, |trees| trees.read()).await;
            let compared = reports::all(&trees, &self.against, chosen);
            let deletes = |it: &Compared| it.report.count(Action::Prune) + it.report.count(Action::Hold) > 0;
            // An object may have moved to a Sync that was not chosen.
            if !others.is_empty() && compared.iter().any(deletes) {
                trees.append(&mut others);
            } else if trees.iter_mut().map(|trees| trees.want_charts_for(&compared)).sum::<usize>() == 0 {
                break compared;
            }
        };
        compared.extend(unreadable.into_iter().map(|report| Compared { report, is_quiet: false }));
        if let Some((first, warning)) = compared.first_mut().zip(self.warning) {
            first.report.warnings.insert(0, warning);
        }
        compared
    }

    /// Finds the repository of which `against` is a revision for this Sync.
    async fn find_subject(&mut self, sync: &Sync) -> Result<(), SyncError> {
        let Self { resolver, against, subjects, has_own_checkout, .. } = self;
        let deadline = Instant::now() + sync.spec.timeout();
        let first = Sync { spec: SyncSpec { other_sources: Vec::new(), ..sync.spec.clone() }, ..sync.clone() };
        let each: Vec<_> =
            [first].into_iter().chain(several::others(sync)).filter(|it| !it.spec.source.is_absent()).collect();
        let sources = || each.iter().map(|alone| &alone.spec.source);
        for (top, _) in sources().filter_map(|source| checkout_around(source.dir.as_ref()?)) {
            subjects.add_checkout(&top, against, deadline).await?;
        }
        if *has_own_checkout {
            return Ok(());
        }
        if let Some((top, _)) = checkout_around(Path::new(".")) {
            let here = subjects.describe(&top, against)?;
            if sources().any(|source| here.stands_for(source)) {
                subjects.add_checkout(&top, against, deadline).await?;
            }
        }
        let is_local = sources().any(|source| subjects.checkout_of(source).is_some());
        let Some(alone) = each.first().filter(|_| !is_local) else { return Ok(()) };
        let source = &alone.spec.source;
        if let Some(dir) = &source.dir {
            let message = format!("{} is not a Git checkout, so it has no revision {against}", dir.display());
            return Err(SyncError::new(Code::Source, message));
        }
        let scoped = ScopedSync { sync: Arc::new(alone.clone()), tenant: None, cache: Arc::default() };
        let old = SyncSource::offline(resolver, &scoped, true).checkout(against, deadline).await?;
        // The signature may be on a tag, which the commit does not lead to.
        subjects.add_remote(source, if source.verify.is_some() { against.clone() } else { old.revision.id });
        Ok(())
    }
}

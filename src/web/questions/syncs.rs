//! The lists, one Sync's status, and the actions.

use super::routing::Question;
use super::search::{Hit, Search};
use crate::cluster::ledger::Store;
use crate::model::report::{Status, Summary};
use crate::model::{Code, Digest, ObjectReport, Owner, SyncError, SyncReport, shell};
use crate::ops::reading::Reading;
use crate::ops::{self, Actor, Done, Request};
use crate::web::backend::absent;
use crate::web::console::Console;
use crate::web::disclosure::{self, Mentions};
use crate::web::glance::{self, Counts, Glance};
use crate::web::login::Viewer;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Of the objects that a search finds in one Sync, this many are listed, the troubled first.
const MAX_HITS: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub find: String,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub rows: Vec<Row>,
    /// Why the newest config was refused.
    pub config_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub summary: Summary,
    pub objects: Counts,
    /// The first few objects that the search has found, and their number.
    pub hits: (Vec<Hit>, usize),
}

impl Question for Listing {
    type Answer = Listed;
    const NAME: &str = "listing";

    async fn answer(&self, console: &Arc<Console>, viewer: &Viewer<'_>) -> Result<Listed, SyncError> {
        let owners = console.backend.owners().await?.into_iter().map(|(owner, _)| owner).collect();
        // The error may quote any Sync of the config.
        let config_error = match console.backend.config_error() {
            Some(error) if viewer.may("get", &Owner::sync("", "")).await? => Some(error),
            error => error.map(|_| "The agent's log says why.".into()),
        };
        Ok(Listed { rows: rows(owners, Search::new(&self.find), console, viewer).await?, config_error })
    }
}

/// Of those `owners` that the viewer may see.
pub async fn rows(
    owners: Vec<Owner>,
    search: Search,
    console: &Console,
    viewer: &Viewer<'_>,
) -> Result<Vec<Row>, SyncError> {
    let row = move |sync: &Reading| {
        let mut found: Vec<_> = if search.is_empty() { Vec::new() } else { search.objects(sync).collect() };
        found.sort_by_key(|(object, _)| Glance::of_object(object));
        let hit = |&(object, images): &(&ObjectReport, &[String])| Hit {
            owner: sync.status.root.owner.clone(),
            id: object.id(),
            source: object.source.clone(),
            images: images.into(),
            glance: Glance::of_object(object),
        };
        let objects = glance::count_objects(&sync.status.report.objects);
        Row {
            summary: sync.status.summary(),
            objects,
            hits: (found.iter().take(MAX_HITS).map(hit).collect(), found.len()),
        }
    };
    let mut rows = console.backend.each(viewer.visible(owners).await?, row).await?;
    let mentions = rows.iter_mut().map(|row| Mentions::of_summary(&mut row.summary)).collect();
    disclosure::hide_syncs(mentions, viewer, &console.backend).await?;
    Ok(rows)
}

#[derive(Serialize, Deserialize)]
pub struct Reports;

impl Question for Reports {
    type Answer = Vec<(Owner, SyncReport)>;
    const NAME: &str = "reports";

    async fn answer(&self, console: &Arc<Console>, viewer: &Viewer<'_>) -> Result<Self::Answer, SyncError> {
        let backend = &console.backend;
        let visible = viewer.visible(backend.owners().await?.into_iter().map(|(owner, _)| owner).collect()).await?;
        let mut reports = backend.each(visible, |it| (it.status.root.owner.clone(), it.status.report.clone())).await?;
        disclosure::hide_syncs(reports.iter_mut().map(|(_, it)| Mentions::of_report(it)).collect(), viewer, backend)
            .await?;
        for (owner, report) in &mut reports {
            disclosure::hide_in_last_pass(report, owner, viewer, backend).await;
        }
        Ok(reports)
    }
}

#[derive(Serialize, Deserialize)]
pub struct StatusOf(pub Owner);

impl Question for StatusOf {
    type Answer = Status;
    const NAME: &str = "status";

    async fn answer(&self, console: &Arc<Console>, viewer: &Viewer<'_>) -> Result<Status, SyncError> {
        Ok(shown(&self.0, console, viewer).await?.status)
    }
}

/// One Sync, with its status as the viewer may see it. Its ledger is whole.
pub async fn shown(owner: &Owner, console: &Console, viewer: &Viewer<'_>) -> Result<Reading, SyncError> {
    let found = if viewer.may("get", owner).await? { console.backend.one(owner).await? } else { None };
    let mut sync = found.ok_or_else(|| absent(owner))?;
    disclosure::status(&mut sync.status, viewer, &console.backend).await?;
    Ok(sync)
}

#[derive(Serialize, Deserialize)]
pub struct Perform {
    pub owner: Owner,
    pub request: Request,
    /// The address at which the user has reached the console, for the commands in the answer.
    pub server: String,
}

impl Question for Perform {
    type Answer = Done;
    const NAME: &str = "perform";

    async fn answer(&self, console: &Arc<Console>, viewer: &Viewer<'_>) -> Result<Done, SyncError> {
        perform(&self.owner, &self.request, None, Some(&self.server), console, viewer).await
    }
}

/// With `seen`, it refuses unless that is still the request's basis.
pub async fn perform(
    owner: &Owner,
    request: &Request,
    seen: Option<Digest>,
    server: Option<&str>,
    console: &Console,
    viewer: &Viewer<'_>,
) -> Result<Done, SyncError> {
    viewer.require(request.verb(), owner).await?;
    let [cluster, _] = console.backend.clusters(owner).await?;
    let command = &|verb: &str, flags: &[&str]| {
        let server = server.into_iter().flat_map(|server| ["--server", server]);
        let words = ["espalier", verb, &owner.name].into_iter().chain(flags.iter().copied());
        shell::line(words.chain(["-n", &owner.namespace]).chain(server))
    };
    let actor = Actor { user: viewer.name_at(&cluster).await, command };
    let done = ops::perform(&Store::new(&cluster, owner), request, &actor, seen).await;
    console.backend.note_action(owner);
    match done {
        Ok(done) => {
            tracing::info!(sync = %owner, user = actor.user, verb = request.verb(), "asked in the console: {}", done.message);
            Ok(done)
        }
        Err(problem) if problem.code == Code::NotFound => Err(SyncError::new(
            Code::Refused,
            format!("{owner} has no ledger, since it has written nothing, so it cannot be steered"),
        )),
        Err(mut problem) => {
            disclosure::hide_syncs(vec![Mentions::of_text(&mut problem.message, owner)], viewer, &console.backend)
                .await?;
            Err(problem)
        }
    }
}

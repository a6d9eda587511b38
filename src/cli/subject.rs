//! The Sync that a command reads or steers: through its ledger, or with `--server` through its agent.

use super::errors::usage;
use super::named::Named;
use super::recorded::Recorded;
use super::server::Server;
use super::terminal::{print, print_json, safe};
use super::{Context, Exit, Failure, Format, logging};
use crate::engine;
use crate::model::error::first_few;
use crate::model::ledger::LedgerRoot;
use crate::model::report::Status;
use crate::model::{Code, Owner, Report, SyncError};
use crate::ops::{self, Actor, Done, Request, reading};

#[derive(Clone)]
pub enum Subject {
    Recorded(Recorded),
    Served(Server, Owner),
}

impl Subject {
    pub async fn open(named: Named, context: &Context) -> Result<Self, SyncError> {
        match &context.server {
            Some(server) => Ok(Self::Served(server.clone(), find(server, &named, &context.namespace().await).await?)),
            None => Recorded::open(named, context).await.map(Self::Recorded),
        }
    }

    pub fn owner(&self) -> &Owner {
        let (Self::Recorded(Recorded { owner, .. }) | Self::Served(_, owner)) = self;
        owner
    }

    pub async fn root(&self) -> Result<LedgerRoot, SyncError> {
        match self {
            Self::Recorded(sync) => sync.store.root().await?.ok_or_else(|| sync.store.absent()),
            Self::Served(server, owner) => Ok(server.status(owner).await?.root),
        }
    }

    /// No object is read for it, so it may lack their health.
    pub async fn status(&self) -> Result<Status, SyncError> {
        match self {
            Self::Recorded(sync) => Ok(reading::recorded(&sync.cluster, &sync.owner).await?.status),
            Self::Served(server, owner) => server.status(owner).await,
        }
    }

    pub async fn perform(&self, request: &Request, context: &Context) -> Result<Done, SyncError> {
        match self {
            Self::Recorded(sync) => {
                let user = engine::user_name(&sync.cluster, &context.resolver().agent()).await;
                let command = &|verb: &str, flags: &[&str]| self.command(verb, flags, context);
                ops::perform(&sync.store, request, &Actor { user, command }, None).await
            }
            Self::Served(server, owner) => server.perform(owner, request).await,
        }
    }

    /// `espalier VERB NAME`, with the flags that reach this Sync.
    pub fn command(&self, verb: &str, flags: &[&str], context: &Context) -> String {
        let own = if let Self::Recorded(sync) = self { sync.cluster.context() } else { None };
        let name = Named::shown(self.owner());
        context.suggestion_in(own.as_deref(), &[&["espalier", verb, &name], flags].concat(), &self.owner().namespace)
    }

    /// Ends a command that has edited the controls: with `sentence`, or with the Sync's report as JSON.
    pub async fn confirm(&self, sentence: &str, context: &Context) -> Result<Exit, Failure> {
        let line = format!("{}: {sentence}", self.owner().name);
        if context.output == Format::Json {
            logging::note(line);
            print_json(&Report { syncs: vec![self.status().await?.report] })?;
        } else {
            print(&(safe(line) + "\n"))?;
        }
        Ok(Exit::Succeeded)
    }
}

/// The name may be short for a child's.
async fn find(server: &Server, named: &Named, namespace: &str) -> Result<Owner, SyncError> {
    let exact = named.exact(namespace);
    if let Some(exact) = &exact {
        match server.status(exact).await {
            Err(problem) if problem.code == Code::NotFound => {}
            status => return status.map(|_| exact.clone()),
        }
    }
    let mut owners: Vec<_> = server.summaries().await?.into_iter().map(|it| it.owner).collect();
    owners.retain(|owner| owner.namespace == namespace && named.is_short_for(owner));
    if owners.len() > 1 {
        let names = first_few(owners.iter().map(|owner| &owner.name), 10);
        return Err(usage(format!("{} may be any of {names}; give more of its name", named.name)));
    }
    // A user may have a verb on a Sync without the right to see it.
    owners.pop().or(exact).ok_or_else(|| named.no_such_child(namespace))
}

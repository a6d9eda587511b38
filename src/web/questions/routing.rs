//! Takes a question to the replicas that can answer it.

use crate::model::{Code, Owner, SyncError};
use crate::web::console::Console;
use crate::web::login::{Credential, Viewer};
use axum::extract::State;
use bytes::Bytes;
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt as _};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// A list is shown without a replica that takes longer. That one may first spend 4 s on an API server that hangs.
const FOR_A_LIST: Duration = Duration::from_secs(8);
const FOR_ONE_SYNC: Duration = Duration::from_secs(45);

pub trait Question: Serialize + DeserializeOwned + Send + Sync + 'static {
    type Answer: Serialize + DeserializeOwned + Send;
    const NAME: &str;

    /// For this replica's Syncs.
    fn answer(
        &self,
        console: &Arc<Console>,
        viewer: &Viewer<'_>,
    ) -> impl Future<Output = Result<Self::Answer, SyncError>> + Send;
}

/// Whether the replica has the Sync. Only replicas ask it, so it needs no right.
#[derive(Serialize, Deserialize)]
pub struct Serves(Owner);

impl Question for Serves {
    type Answer = bool;
    const NAME: &str = "serves";

    async fn answer(&self, console: &Arc<Console>, _: &Viewer<'_>) -> Result<bool, SyncError> {
        Ok(console.backend.has(&self.0))
    }
}

async fn ask<Q: Question>(
    question: &Q,
    address: Option<SocketAddr>,
    console: &Console,
    viewer: &Viewer<'_>,
    timeout: Duration,
) -> Result<Q::Answer, SyncError> {
    let replicas =
        console.replicas.as_ref().ok_or_else(|| SyncError::new(Code::Other, "this agent has no replicas"))?;
    replicas.ask(address, Q::NAME, &(&viewer.credential, question), timeout).await?
}

fn others(console: &Console) -> Vec<Option<SocketAddr>> {
    console.replicas.iter().flat_map(|replicas| replicas.addresses()).collect()
}

/// This replica's answer and then the others', with a warning for each that is missing.
pub async fn everywhere<Q: Question>(
    question: &Q,
    console: &Arc<Console>,
    viewer: &Viewer<'_>,
) -> Result<(Vec<Q::Answer>, Vec<String>), SyncError> {
    let asked = others(console).into_iter().map(|address| ask(question, address, console, viewer, FOR_A_LIST));
    let (own, theirs) = tokio::join!(question.answer(console, viewer), join_all(asked));
    let mut answers = vec![own?];
    let mut warnings = Vec::new();
    for answer in theirs {
        match answer {
            Ok(answer) => answers.push(answer),
            Err(problem) => warnings.push(format!("some Syncs may be missing; {problem}")),
        }
    }
    Ok((answers, warnings))
}

/// Only one replica is asked, so that an action happens once even while the Sync moves between two.
pub async fn where_served<Q: Question>(
    question: &Q,
    owner: &Owner,
    console: &Arc<Console>,
    viewer: &Viewer<'_>,
) -> Result<Q::Answer, SyncError> {
    let serves = &Serves(owner.clone());
    let probe = |address| async move { (address, ask(serves, address, console, viewer, FOR_A_LIST).await) };
    let candidates = if console.backend.has(owner) { Vec::new() } else { others(console) };
    let mut probes: FuturesUnordered<_> = candidates.into_iter().map(probe).collect();
    let mut silence = None;
    while let Some((address, serves)) = probes.next().await {
        match serves {
            Ok(true) => return ask(question, address, console, viewer, FOR_ONE_SYNC).await,
            Ok(false) => {}
            Err(problem) => silence = Some(problem),
        }
    }
    match (question.answer(console, viewer).await, silence) {
        (Err(problem), Some(silence)) if problem.code == Code::NotFound && viewer.may("get", owner).await? => {
            Err(silence)
        }
        (answer, _) => answer,
    }
}

pub async fn for_replica<Q: Question>(
    State(console): State<Arc<Console>>,
    sealed: Bytes,
) -> Result<Vec<u8>, StatusCode> {
    let console = &console;
    let answer = |(credential, question): (Credential, Q)| async move {
        question.answer(console, &console.login.viewer(credential).await?).await
    };
    let replicas = console.replicas.as_ref().ok_or(StatusCode::NOT_FOUND)?;
    replicas.answer(Q::NAME, sealed.into(), answer).await.ok_or(StatusCode::FORBIDDEN)
}

//! What all answers have in common.

use crate::model::{Code, SyncError};
use axum::response::Response;
use http::header::{CACHE_CONTROL, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use tokio::sync::Semaphore;

/// Large answers are built one at a time, so that readers cannot multiply the agent's memory or take its cores.
static BUILDING: Semaphore = Semaphore::const_new(1);

/// Builds a large value off the threads that run passes and answer probes.
pub async fn built<T: Send + 'static>(build: impl FnOnce() -> T + Send + 'static) -> Result<T, SyncError> {
    let turn = BUILDING.acquire().await;
    blocking(move || (build(), turn).0).await
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, SyncError> {
    tokio::task::spawn_blocking(work).await.map_err(internal)
}

pub fn internal<E>(_: E) -> SyncError {
    SyncError::new(Code::Other, "espalier hit an internal error, which is in its log; please report it")
}

pub fn status_of(problem: &SyncError) -> StatusCode {
    match problem.code {
        Code::Config => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Refused => StatusCode::CONFLICT,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

pub async fn secured(mut response: Response) -> Response {
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
    for (name, value) in [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")].into_iter().chain(challenge)
    {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

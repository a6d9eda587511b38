//! The pages of one Sync, which the replica that serves it draws.

use super::frame::Content;
use super::parts::Visit;
use super::view::{Fields, View};
use super::{confirm, detail, diff, object};
use crate::model::{Code, SyncError};
use crate::web::console::Console;
use crate::web::login::Viewer;
use crate::web::questions::{Question, shown};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub view: View,
    /// Set if a form was submitted.
    pub form: Option<Fields>,
}

impl Question for Page {
    type Answer = Content;
    const NAME: &str = "page";

    async fn answer(&self, console: &Arc<Console>, viewer: &Viewer<'_>) -> Result<Content, SyncError> {
        let view = &self.view;
        let owner = view.owner.as_ref().ok_or_else(|| SyncError::new(Code::Config, "the address names no Sync"))?;
        let visit = &Visit { console, viewer, view, sync: &shown(owner, console, viewer).await? };
        match (&self.form, &view.object) {
            (Some(form), _) => Box::pin(confirm::submit(visit, form)).await,
            _ if !view.action.is_empty() => Box::pin(confirm::of(visit, &Fields::default(), None)).await,
            (None, Some(id)) => Box::pin(object::of(visit, id)).await,
            (None, None) if view.tab == "diff" => Ok(Box::pin(diff::of(visit)).await),
            (None, None) => Box::pin(detail::of(visit)).await,
        }
    }
}

//! A tree's roster, in a Secret beside the root's ledger. It changes at other times than the ledger does.

use super::read::content;
use super::write::{MAX_CONFLICT_RETRIES, encoded};
use super::{Part, ROSTER, Store, Version, format};
use crate::model::roster::Roster;
use crate::model::{ApiErrorKind, Code, Meta, SyncError};

impl Store {
    /// Empty if there is none.
    pub async fn roster(&self) -> Result<Roster, SyncError> {
        Ok(self.read_roster().await?.0)
    }

    /// Returns the roster as it is stored afterwards. `edit` may be called again, also on its own result.
    pub async fn edit_roster(&self, edit: impl Fn(&mut Roster)) -> Result<Roster, SyncError> {
        for _ in 0..MAX_CONFLICT_RETRIES {
            let (before, meta) = self.read_roster().await?;
            let mut roster = before.clone();
            edit(&mut roster);
            let written = match meta {
                _ if roster == before => Ok(()),
                Some(meta) if roster.children.is_empty() => self.delete(&meta).await,
                meta => {
                    let replaces = meta.as_ref().map(Version::of);
                    self.put(&self.roster_name(), Part::Roster, &encoded(&roster)?, replaces.as_ref()).await.map(drop)
                }
            };
            match written {
                Err(refusal) if matches!(refusal.why, ApiErrorKind::Conflict | ApiErrorKind::AlreadyExists) => {}
                written => return written.map(|()| roster).map_err(|refusal| self.cannot_write(&refusal)),
            }
        }
        Err(self.superseded())
    }

    async fn read_roster(&self) -> Result<(Roster, Option<Meta>), SyncError> {
        let name = self.roster_name();
        let Some(secret) = self.secret(&name).await? else { return Ok(Default::default()) };
        let damaged = |_| {
            let owner = &self.owner;
            let namespace = &self.owner.namespace;
            let advice = format!("run `kubectl -n {namespace} delete secret {name}`, and the next pass writes it anew");
            SyncError::new(Code::Ledger, format!("the list of the children of {owner} is damaged; {advice}"))
        };
        Ok((format::decode_roster(&content(&secret)).map_err(damaged)?, Some(secret.metadata)))
    }

    fn roster_name(&self) -> String {
        self.owner.record_name() + ROSTER
    }
}

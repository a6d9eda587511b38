//! What people ask of a Sync: suspend, resume, reconcile, approve, promote, roll back and migrate.
//!
//! Each but the last is an edit of the ledger's controls, for any front end. It is recorded under the user `actor`.

pub mod migration;
pub mod rollback;

use crate::cluster::ledger::Store;
use crate::model::gate::Approval;
use crate::model::ledger::{LedgerRoot, Suspension};
use crate::model::release::Promotion;
use crate::model::revision;
use crate::model::{Code, SyncError};
use crate::plan::permission::WriteBlock;
use chrono::Utc;
use std::time::Duration;

/// Returns the new suspension, and the one that it replaces.
pub async fn suspend(
    store: &Store,
    actor: String,
    reason: String,
    length: Option<Duration>,
) -> Result<(Suspension, Option<Suspension>), SyncError> {
    let since = Utc::now();
    let new = Suspension { by: actor, reason, since, until: length.map(|length| since + length) };
    let earlier = store.edit(|root| Ok(root.controls.pause.replace(new.clone()))).await?;
    let earlier = earlier.filter(|it| *it != new && it.until.is_none_or(|until| since < until));
    Ok((new, earlier))
}

/// Ends a suspension, and calls off a deletion. Returns false if there was neither.
pub async fn resume(store: &Store) -> Result<bool, SyncError> {
    // The edit is made again after a lost reply, and then finds no suspension.
    let mut was_stopped = false;
    let clear = |root: &mut LedgerRoot| {
        was_stopped |= root.controls.pause.take().is_some() | std::mem::take(&mut root.controls.retiring);
        Ok(())
    };
    store.edit(clear).await?;
    Ok(was_stopped)
}

/// Requests a pass. Returns the request's number, and why no pass can run yet.
pub async fn reconcile(store: &Store, actor: String, upgrade: bool) -> Result<(u64, Option<WriteBlock>), SyncError> {
    let raise = |root: &mut LedgerRoot| {
        if upgrade && root.charts.is_empty() {
            let message = format!("{} has released no chart, so there is nothing to upgrade", root.owner);
            return Err(SyncError::new(Code::Config, message));
        }
        root.controls.requested_by = Some(actor.clone());
        root.controls.upgrades = root.controls.upgrades.saturating_add(upgrade.into());
        root.controls.reconcile = root.controls.reconcile.max(root.reconciled).saturating_add(1);
        Ok((root.controls.reconcile, WriteBlock::recorded(root, Utc::now())))
    };
    store.edit(raise).await
}

/// Releases the holds of the record with the serial `shown`, which the actor has seen. What a later pass has held stays
/// held. Returns false, and approves nothing, if the ledger has been replaced since.
pub async fn approve(store: &Store, actor: String, shown: u64) -> Result<bool, SyncError> {
    let approve = |root: &mut LedgerRoot| {
        if root.serial >= shown {
            root.controls.approved_through = root.controls.approved_through.max(shown);
            root.controls.approved_by = Some(actor.clone());
        }
        Ok(root.serial >= shown)
    };
    store.edit(approve).await
}

/// Lets through what waits at the gate: the newest proved revision, or with `skips_gates` the newest of all. `expected` is
/// how that revision must start. The inner error says why there is none.
pub async fn promote(
    store: &Store,
    promotion: Promotion,
    expected: Option<&str>,
) -> Result<Result<Approval, String>, SyncError> {
    let choose = |root: &LedgerRoot| {
        if let Some(block) = WriteBlock::by_hand(root.settings.suspend, Some(&root.controls), Utc::now()) {
            return Err(block.explain(&format!("{} -n {}", root.owner.name, root.owner.namespace)));
        }
        if let Some(pin) = &root.controls.pin {
            return Err(format!("it is pinned to {}, until `espalier rollback --clear`", pin.label()));
        }
        let waiting = root.gate.waiting.as_ref().ok_or("its last pass found nothing that waits")?;
        let ticket = if promotion.skips_gates { &waiting.newest } else { &waiting.proved };
        let ticket = ticket.clone().ok_or_else(|| waiting.message.clone())?;
        if let Some(expected) = expected.filter(|expected| !revision::is_named(&ticket.revision, expected)) {
            return Err(format!("it is {} that waits, and not {expected}", revision::short(&ticket.revision)));
        }
        Ok(Approval { ticket, after: root.newest_release(), promotion: promotion.clone() })
    };
    store.edit(|root| Ok(choose(root).inspect(|approval| root.controls.promotion = Some(approval.clone())))).await
}

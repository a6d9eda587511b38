//! Writing one object.

use super::operation::{MAX_CONFLICT_RETRIES, OperationContext};
use super::prediction::{How, Prediction, Update, predict};
use crate::cluster::{Write, Written};
use crate::model::owner::MOVING_TO;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Live, ObjectId, Partial, View};
use crate::plan::step::{self, Change, LiveState, Ownership};
use crate::plan::takeover::{self, Rules, Takeover};
use crate::plan::{Desired, Item, Step, contents, guard};
use serde_json::Value;
use std::time::{Duration, Instant};

const DELETION_TIME: Duration = Duration::from_secs(60);
const PROPAGATION: &str = "resources.gardener.cloud/deletion-propagation-on-invalid-update";

/// Carries out an item's change.
pub async fn write(op: &OperationContext<'_>, item: Item) -> Item {
    let mut item = try_write(op, item, false).await;
    if let Some((desired, refusal)) = item.refused() {
        item.step = Step::refused(desired, refusal, true);
    }
    item
}

/// Leaves the item `Refused` if the error may be temporary. With `is_kind_new`, retries while the schema loads.
pub async fn try_write(op: &OperationContext<'_>, mut item: Item, is_kind_new: bool) -> Item {
    let (Step::Write(change), desired) = (item.step.clone(), item.desired.clone()) else { return item };
    let _room = op.room_for(&desired).await;
    op.ctx.cache.invalidate(&desired.id);
    let started = Instant::now();
    let written = loop {
        let written = match change {
            Change::Create => create(op, &desired).await,
            Change::Update => update(op, &item).await,
            Change::UpdateLive { is_remedial } => Box::pin(update_live(op, &item, is_remedial)).await,
            Change::Recreate => Box::pin(recreate(op, &desired)).await,
        };
        let may_pass = written
            .as_ref()
            .is_err_and(|refusal| matches!(refusal.why, ApiErrorKind::NotServed | ApiErrorKind::Invalid));
        if !(is_kind_new && may_pass && started.elapsed() < Duration::from_secs(3)) {
            break written;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    match written {
        Ok(live) => (item.step, item.live) = (Step::Done(change.action()), Some(live)),
        Err(refusal)
            if matches!(
                refusal.why,
                ApiErrorKind::NotServed | ApiErrorKind::WebhookDown | ApiErrorKind::Allocated | ApiErrorKind::OverQuota
            ) =>
        {
            item.step = Step::Refused(Box::new(refusal));
        }
        Err(refusal) => item.step = Step::refused(&desired, &refusal, true),
    }
    item
}

impl OperationContext<'_> {
    /// Applies `body`. What server-side apply cannot express is created as `kubectl create` would, unless it exists.
    pub async fn create<T: View>(
        &self,
        desired: &Desired,
        body: &str,
        is_dry_run: bool,
    ) -> Result<Written<T>, ApiError> {
        let Desired { id, resource, .. } = desired;
        let send = |write| self.cluster.submit::<T>(resource, &id.namespace, &id.name, write, is_dry_run);
        match send(Write::Apply(body)).await {
            Err(refusal) if refusal.why == ApiErrorKind::Unmergeable => {
                let object = serde_json::from_str(body).unwrap_or_default();
                self.cluster.submit(resource, &id.namespace, &id.name, Write::Post(&object), is_dry_run).await
            }
            applied => applied,
        }
    }

    async fn send<T: View>(&self, desired: &Desired, write: Write<'_>) -> Result<T, ApiError> {
        Ok(self.cluster.write(&desired.resource, &desired.id.namespace, &desired.id.name, write).await?.object)
    }
}

async fn create(op: &OperationContext<'_>, desired: &Desired) -> Result<LiveState, ApiError> {
    let (mut live_state, is_alone) = if desired.has_health_check {
        let live = op.create::<Live>(desired, &desired.body.text(), false).await?.object;
        (op.live_state(desired, &live.metadata, Some(&live)), !takeover::has_hand_edits(&live.metadata))
    } else {
        let meta = op.create::<Partial>(desired, &desired.body.text(), false).await?.object.metadata;
        (op.live_state(desired, &meta, None), !takeover::has_hand_edits(&meta))
    };
    // Someone else created it first, so the next pass must look at what they put in.
    live_state.fingerprint.take_if(|_| !is_alone);
    Ok(live_state)
}

async fn update(op: &OperationContext<'_>, item: &Item) -> Result<LiveState, ApiError> {
    let desired = &*item.desired;
    let live = op.send::<Live>(desired, Write::Apply(&desired.body.text())).await?;
    // An edit since the dry run must not slip into the fingerprint.
    if takeover::has_hand_edits(&live.metadata) || is_handed_over(&live) {
        let rules = Rules { desired, body: &desired.value(), policy: &op.ctx.policy, is_new_to_us: false };
        if Takeover::of(&live.metadata, &live.value(), &rules, &[]).is_needed() {
            return Box::pin(update_live(op, item, false)).await;
        }
    }
    Ok(op.live_state(desired, &live.metadata, Some(&live)))
}

async fn update_live(op: &OperationContext<'_>, item: &Item, is_remedial: bool) -> Result<LiveState, ApiError> {
    let desired = &*item.desired;
    let id = &item.desired.id;
    let policy = &*op.ctx.policy;
    let was_ours = item.live.as_ref().is_some_and(|live| live.is_ours);
    for _ in 0..MAX_CONFLICT_RETRIES {
        let Some(live) = op.cluster.get::<Live>(&desired.resource, &id.namespace, &id.name).await? else {
            return create(op, desired).await;
        };
        if was_ours && matches!(step::ownership(desired, &live.metadata, policy, false), Ownership::Claimed(_)) {
            return Err(ApiError::new(ApiErrorKind::Conflict, "another owner took it during this pass"));
        }
        let prediction = match is_remedial {
            true => predict(op, desired, &live, true, None).await?,
            false => {
                let fitted = op.fit(desired, &live, &live.value()).await?;
                Prediction { fitted, after: Value::Null, how: How::Apply, manager: None, refusal: None }
            }
        };
        let unblocks = prediction.refusal.is_some() && matches!(prediction.how, How::TakeOver(_));
        let written = match carry_out(op, desired, &live, &prediction).await {
            Err(refusal) if refusal.why == ApiErrorKind::Conflict => continue,
            // The takeover was not enough, so the next attempt sends a patch.
            Err(refusal) if unblocks && matches!(refusal.why, ApiErrorKind::Invalid | ApiErrorKind::Unmergeable) => {
                continue;
            }
            written => written?,
        };
        let rules = Rules { desired, body: &prediction.fitted.body, policy, is_new_to_us: false };
        let is_edited = takeover::is_edited(&written, &rules);
        // An object without managedFields gets them only by this first apply.
        if is_edited && live.metadata.managed_fields.is_empty() {
            continue;
        }
        // The owner before has marked it since it was read, and only a takeover removes the mark.
        if is_handed_over(&written) && !is_handed_over(&live) {
            continue;
        }
        let mut live_state = op.live_state(desired, &written.metadata, Some(&written));
        live_state.fingerprint.take_if(|_| is_edited);
        return Ok(LiveState { autoscaled: prediction.fitted.autoscaled, ..live_state });
    }
    Err(ApiError::new(ApiErrorKind::Conflict, "something else keeps changing it"))
}

fn is_handed_over(live: &Live) -> bool {
    live.metadata.annotation(MOVING_TO).is_some()
}

/// Fails with a conflict if the object is no longer `live`, where that matters.
async fn carry_out(
    op: &OperationContext<'_>,
    desired: &Desired,
    live: &Live,
    prediction: &Prediction,
) -> Result<Live, ApiError> {
    let Prediction { fitted, how, refusal, .. } = prediction;
    let stale = match (how, refusal) {
        (How::Patch(patch), _) => return op.send(desired, Write::JsonPatch(patch)).await,
        (How::Never, Some(refusal)) => return Err(refusal.clone()),
        (How::TakeOver(stale), _) => &stale[..],
        _ => &[],
    };
    let takeover = Update::new(op, desired, live, &live.value(), fitted).takeover(stale);
    let mut version = live.metadata.resource_version.clone();
    if takeover.is_needed() || refusal.is_some() {
        let patch = takeover.patch(refusal.is_some());
        version = op.send::<Partial>(desired, Write::MergePatch(&patch)).await?.metadata.resource_version;
    }
    let mut body = fitted.body.clone();
    if fitted.depends_on_live {
        body["metadata"]["resourceVersion"] = version.into();
    }
    op.send(desired, Write::Apply(&body.to_string())).await
}

async fn recreate(op: &OperationContext<'_>, desired: &Desired) -> Result<LiveState, ApiError> {
    let annotations = &desired.value()["metadata"]["annotations"];
    let propagation = annotations[PROPAGATION].as_str().unwrap_or("Background");
    if !["Background", "Foreground", "Orphan"].contains(&propagation) {
        return Err(ApiError::new(
            ApiErrorKind::Invalid,
            format!("{PROPAGATION} must be Background, Foreground or Orphan"),
        ));
    }
    delete_and_wait(op, &desired.id, &desired.resource, propagation).await?;
    create(op, desired).await
}

/// Deletes our object so that it can be created again, and waits until it is gone.
pub async fn delete_and_wait(
    op: &OperationContext<'_>,
    id: &ObjectId,
    resource: &ApiResource,
    propagation: &str,
) -> Result<(), ApiError> {
    let started = Instant::now();
    while let Some(live) = op.cluster.get::<Live>(resource, &id.namespace, &id.name).await? {
        // The new StatefulSet adopts the PersistentVolumeClaims, which would otherwise be deleted with the old one.
        let propagation = if contents::takes_its_claims(id, &live.value()) { "Orphan" } else { propagation };
        let live = live.metadata;
        if started.elapsed() > DELETION_TIME || op.check_cancelled("").is_err() {
            return Err(ApiError::new(
                ApiErrorKind::Conflict,
                format!("the old object is not gone yet{}", guard::finalizers(&live)),
            ));
        }
        if live.is_terminating() {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        }
        let permit = guard::permit_recreation(id, &live, &op.ctx.policy)
            .map_err(|why| ApiError::new(ApiErrorKind::Forbidden, format!("it cannot be replaced, as {why}")))?;
        if propagation != "Orphan" {
            op.detach_dependants(id, &live).await?;
        }
        match op.delete(resource, id, &permit, propagation).await {
            Ok(None) => break,
            Err(refusal) if refusal.why != ApiErrorKind::Conflict => return Err(refusal),
            _ => {}
        }
    }
    Ok(())
}

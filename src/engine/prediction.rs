//! Finding, by dry runs, the update that leaves an object as creating it afresh would.
//!
//! An apply alone does not: it keeps a dropped field that another manager shares, and a default that the server derived
//! from a field that has since changed.

use super::operation::OperationContext;
use crate::cluster::{Cluster, Write};
use crate::model::{ApiError, ApiErrorKind, Digest, Live, Partial};
use crate::plan::adjust::{self, Fitted, Scaling};
use crate::plan::directives::Directive;
use crate::plan::fields::Field;
use crate::plan::leftovers::{self, Leftovers, Owners, without};
use crate::plan::managers::IgnoredFields;
use crate::plan::takeover::{self, Rules, Takeover};
use crate::plan::{Desired, deployers, diff, overlay};
use serde_json::Value;

/// How many rejections in a row are retried after changing the fields that they name.
const ATTEMPTS: usize = 4;

/// The answer to the dry run of an apply.
pub type Rehearsal = Result<Live, ApiError>;

pub struct Prediction {
    pub fitted: Fitted,
    /// The object as it would be stored.
    pub after: Value,
    pub how: How,
    /// The field manager whose fields the update takes back.
    pub manager: Option<String>,
    /// The error that a plain apply gets.
    pub refusal: Option<ApiError>,
}

impl Prediction {
    pub fn changes(&self, live: &Live, desired: &Desired) -> bool {
        diff::content(live.value(), &desired.resource) != diff::content(self.after.clone(), &desired.resource)
    }
}

pub enum How {
    Apply,
    /// An apply after a takeover, which is also to take these fields.
    TakeOver(Vec<Field>),
    /// The server accepts the object, though not by apply, so this is sent as a patch.
    Patch(Value),
    /// No update is accepted, though the manifest could be created.
    Never,
}

/// With `may_be_mutated`, a difference from the manifest may be what an admission webhook made of it at creation.
/// `rehearsed` is the answer to a dry run of the manifest as it is, if one has been made already.
pub async fn predict(
    op: &OperationContext<'_>,
    desired: &Desired,
    live: &Live,
    may_be_mutated: bool,
    rehearsed: Option<Rehearsal>,
) -> Result<Prediction, ApiError> {
    let current = live.value();
    let fitted = op.fit(desired, live, &current).await?;
    let still_holds = |answer: &Rehearsal| match answer {
        Ok(applied) => applied.metadata.resource_version == live.metadata.resource_version,
        // Asking again would only take as long again.
        Err(refusal) => refusal.is_transient(),
    };
    let rehearsed = rehearsed.filter(|answer| still_holds(answer) && fitted.body == desired.value());
    let prediction = Update::new(op, desired, live, &current, &fitted).predict(rehearsed).await?;
    let is_immutable = prediction.refusal.as_ref().is_some_and(|refusal| refusal.why == ApiErrorKind::Immutable);
    if !is_immutable && (!may_be_mutated || prediction.manager.is_some()) {
        return Ok(prediction);
    }
    let [before, after] = [&current, &prediction.after].map(|object| diff::content(object.clone(), &desired.resource));
    let mut changes = diff::changed_fields(&before, &after);
    changes.retain(|pointer| before.pointer(pointer).is_some());
    if changes.is_empty() {
        return Ok(prediction);
    }
    let Some(fresh) = create_afresh(op, desired, fitted.for_creation()).await else { return Ok(prediction) };
    changes.retain(|pointer| fresh.pointer(pointer) == before.pointer(pointer));
    match fitted.keeping(&changes, &current) {
        Some(fitted) => Box::pin(Update::new(op, desired, live, &current, &fitted).predict(None)).await,
        None => Ok(prediction),
    }
}

pub async fn rehearse(cluster: &Cluster, Desired { id, resource, .. }: &Desired, body: &str) -> Rehearsal {
    Ok(cluster.dry_run::<Live>(resource, &id.namespace, &id.name, Write::Apply(body)).await?.object)
}

/// What the server would make of `body` under another name.
async fn create_afresh(op: &OperationContext<'_>, desired: &Desired, body: &Value) -> Option<Value> {
    let id = &desired.id;
    let mut body = body.clone();
    let name = format!("{}x{}", id.name.chars().take(40).collect::<String>(), Digest::of([&id.name]).short(6));
    body["metadata"]["name"] = name.as_str().into();
    let cluster = op.cluster.without_warnings();
    let created = cluster.dry_run::<Live>(&desired.resource, &id.namespace, &name, Write::Create(&body)).await;
    Some(created.ok()?.object.value())
}

impl OperationContext<'_> {
    pub async fn fit(&self, desired: &Desired, live: &Live, current: &Value) -> Result<Fitted, ApiError> {
        let scaling = match current["spec"]["replicas"].as_i64() {
            Some(replicas) => self.scaling(desired, &live.metadata, replicas).await?,
            None => Scaling::Manual,
        };
        let policy = &self.ctx.policy;
        let stored = self.ctx.cache.ledger();
        let injected = stored.iter().flat_map(|stored| &stored.ledger.root.settings.injected_labels);
        let injected: Vec<_> = injected.chain(policy.inject_labels.keys()).collect();
        Ok(adjust::fit(desired, &live.metadata, current, scaling, &injected))
    }
}

/// The update of one live object to one manifest.
pub struct Update<'a> {
    op: &'a OperationContext<'a>,
    live: &'a Live,
    current: &'a Value,
    fitted: &'a Fitted,
    rules: Rules<'a>,
    owners: Owners,
    leftovers: Leftovers,
    /// The answer to a plain apply, if that was accepted.
    applied: Option<(Live, Value)>,
    /// Whether the update is a patch. A patch owns the defaults that it caused, so they always look dropped.
    is_patched: bool,
}

impl<'a> Update<'a> {
    pub fn new(
        op: &'a OperationContext<'a>,
        desired: &'a Desired,
        live: &'a Live,
        current: &'a Value,
        fitted: &'a Fitted,
    ) -> Self {
        let policy = &*op.ctx.policy;
        let is_new_to_us = !deployers::is_ours(&live.metadata, policy);
        let rules = Rules { desired, body: &fitted.body, policy, is_new_to_us };
        let owners = Owners::of(&live.metadata, &desired.resource.api_version());
        let mut leftovers = Leftovers::find(&owners, current, &rules);
        leftovers.dropped.extend(fitted.abandoned.clone());
        leftovers.spare(&IgnoredFields::of(&live.metadata, &desired.ignored_managers));
        Self { op, live, current, fitted, rules, owners, leftovers, applied: None, is_patched: false }
    }

    pub fn takeover(&self, stale: &[Field]) -> Takeover {
        let stubborn = self.leftovers.stubborn(stale, &self.owners, self.current, self.rules.body);
        match &self.applied {
            Some((applied, value)) => Takeover::of(&applied.metadata, value, &self.rules, &stubborn),
            None => Takeover::of(&self.live.metadata, self.current, &self.rules, &stubborn),
        }
    }

    async fn predict(mut self, rehearsed: Option<Rehearsal>) -> Result<Prediction, ApiError> {
        let Desired { resource, .. } = self.rules.desired;
        let answer = match rehearsed {
            Some(answer) => answer,
            None => rehearse(&self.op.cluster, self.rules.desired, &self.rules.body.to_string()).await,
        };
        let refusal = match answer {
            Ok(applied) => {
                let value = applied.value();
                self.applied = Some((applied, value));
                adjust::silently_kept(self.rules.desired, self.current, || self.sketch(&[]))
            }
            Err(refusal)
                if matches!(
                    refusal.why,
                    ApiErrorKind::Immutable | ApiErrorKind::Invalid | ApiErrorKind::Unmergeable
                ) =>
            {
                Some(self.if_creatable(refusal).await?)
            }
            Err(refusal) => return Err(refusal),
        };
        self.is_patched = refusal.as_ref().is_some_and(|refusal| refusal.why == ApiErrorKind::Unmergeable);
        let is_to_be_replaced =
            self.rules.policy.profile.recreates_eagerly && self.rules.desired.directives.has(Directive::Recreate);
        let settled = match &refusal {
            Some(it) if it.why == ApiErrorKind::Immutable || it.why == ApiErrorKind::Invalid && is_to_be_replaced => {
                Err(it.clone())
            }
            _ => match self.settle().await {
                // The answer to the apply may hold what the server derived from a field that is to go.
                Err(last) if last.why == ApiErrorKind::Invalid && self.applied.take().is_some() => self.settle().await,
                settled => settled,
            },
        };
        let (stale, mut after) = match settled {
            Ok(settled) => settled,
            Err(last) if !matches!(last.why, ApiErrorKind::Immutable | ApiErrorKind::Invalid) => return Err(last),
            Err(last) => {
                let fitted = self.fitted.clone();
                let after = self.sketch(&[]);
                return Ok(Prediction { fitted, after, how: How::Never, manager: None, refusal: Some(last) });
            }
        };
        let takeover = self.takeover(&stale);
        let mut sent = self.sketch(&stale);
        let mut needs_patch =
            refusal.as_ref().is_some_and(|it| it.why != ApiErrorKind::Invalid || !takeover.may_unblock());
        if !needs_patch && leftovers::empties(&self.owners, self.rules.body, &after) {
            // Without its key, an item that the apply has added to a list would be added again.
            let mut shape = self.owners.all.clone();
            if let Some((applied, _)) = &self.applied {
                shape.add(&Owners::of(&applied.metadata, &resource.api_version()).all);
            }
            sent = overlay::overlay(&sent, self.rules.body, Some(&shape));
            let patched = self.picture(&sent).await?;
            needs_patch = takeover.is_needed() || patched["spec"] != after["spec"];
            after = if needs_patch { patched } else { after };
        }
        let is_changed = diff::content(after.clone(), resource) != diff::content(self.current.clone(), resource);
        let overruled = match &self.applied {
            Some((applied, _)) => takeover::overruled(&self.live.metadata, &applied.metadata),
            None => takeover::editor(&self.live.metadata, self.current, &after),
        };
        let manager = overruled.filter(|_| is_changed || takeover.is_needed()).or(takeover.from.first().cloned());
        let how = match () {
            () if needs_patch => How::Patch(takeover.with_content(self.current, &sent, resource.has_status)),
            () if refusal.is_some() || takeover.is_needed() => How::TakeOver(stale),
            () => How::Apply,
        };
        Ok(Prediction { fitted: self.fitted.clone(), after, how, manager, refusal })
    }

    /// Returns `Ok(refusal)` if the manifest could be created. Otherwise the manifest itself is wrong.
    async fn if_creatable(&self, refusal: ApiError) -> Result<ApiError, ApiError> {
        let Desired { id, resource, .. } = self.rules.desired;
        let create = Write::Create(self.fitted.for_creation());
        match self.op.cluster.dry_run::<Partial>(resource, &id.namespace, &id.name, create).await {
            // The live object itself holds the name, and perhaps the port and the quota.
            Err(creation)
                if matches!(
                    creation.why,
                    ApiErrorKind::AlreadyExists | ApiErrorKind::Allocated | ApiErrorKind::OverQuota
                ) =>
            {
                Ok(refusal)
            }
            // An error that names no field does not fault the manifest, as when a webhook rejects a duplicate host.
            Err(creation) if refusal.why == ApiErrorKind::Unmergeable && creation.fields.is_empty() => Ok(refusal),
            Err(creation) if refusal.why == ApiErrorKind::Unmergeable => Err(creation),
            _ => Err(refusal),
        }
    }

    /// Returns the stale fields to remove besides the dropped ones, and the object without them.
    async fn settle(&self) -> Result<(Vec<Field>, Value), ApiError> {
        let sketch = self.sketch(&[]);
        let plain = match &self.applied {
            Some((_, applied)) if !self.takeover(&[]).is_needed() => Ok(applied.clone()),
            _ => self.picture(&sketch).await,
        };
        let plain = match plain {
            Err(refusal) if !matches!(refusal.why, ApiErrorKind::Immutable | ApiErrorKind::Invalid) => {
                return Err(refusal);
            }
            plain => plain,
        };
        if let Some(plain) = plain.as_ref().ok().filter(|plain| self.only_relabels(plain)) {
            return Ok((Vec::new(), plain.clone()));
        }
        let (defaults, unproven) = self.defaults(plain.as_ref().unwrap_or(&sketch)).await;
        let (mut stale, mut after) = match plain {
            Ok(plain) => (Vec::new(), plain),
            Err(refusal) if refusal.why == ApiErrorKind::Immutable => return Err(refusal),
            Err(refusal) => self.unblock(refusal).await?,
        };
        if defaults.is_empty() {
            return Ok((stale, after));
        }
        let Ok(derived) = self.picture(&self.sketch(&[stale.clone(), defaults.clone()].concat())).await else {
            return Ok((stale, after));
        };
        // A field that the server would not derive again blocks an apply, even if a patch need not remove it.
        let kept = self.applied.as_ref().map_or(self.current, |(_, applied)| applied);
        let is_outdated = |field: &&Field| {
            // A default may also keep the server from filling in its neighbours.
            let part = field.undeclared_part(self.rules.body);
            field.get(kept).is_some_and(|it| field.get(&derived) != Some(it) || part.get(&derived) != part.get(&after))
        };
        let outdated: Vec<_> = defaults.iter().filter(is_outdated).cloned().collect();
        let proven = self.prove(outdated.clone(), &unproven, &derived).await;
        if proven.is_empty() {
            return Ok((stale, after));
        }
        let is_all = proven.len() == outdated.len();
        let all = [stale.clone(), proven].concat();
        if let Ok(derived) = if is_all { Ok(derived) } else { self.picture(&self.sketch(&all)).await } {
            stale = all;
            after = derived;
        }
        Ok((stale, after))
    }

    /// Whether only labels or annotations change. No default depends on them, so no more dry runs are needed.
    fn only_relabels(&self, after: &Value) -> bool {
        let is_changed = |field: &&str| after["metadata"][field] != self.current["metadata"][field];
        after["spec"] == self.current["spec"]
            && ["labels", "annotations"].iter().any(is_changed)
            && self.declares_the_same()
    }

    /// Whether the manifest sets exactly the same fields of the spec as the last one.
    fn declares_the_same(&self) -> bool {
        let ours = |applied: &Live| Owners::of(&applied.metadata, &self.rules.desired.resource.api_version()).ours;
        self.applied.as_ref().is_some_and(|(applied, _)| ours(applied).field("spec") == self.owners.ours.field("spec"))
    }

    /// Returns the fields that may be defaults, and the subset that a webhook may have set instead.
    async fn defaults(&self, after: &Value) -> (Vec<Field>, Vec<Field>) {
        let desired = self.rules.desired;
        let template = |object: &Value| object["spec"]["template"].clone();
        let drops_from_template = !self.is_patched && self.leftovers.dropped.iter().any(leftovers::returns_by_alias);
        let changes_template = drops_from_template || template(after) != template(self.current);
        let eligible = |fields: &[Field]| -> Vec<_> {
            fields.iter().filter(|field| leftovers::may_be_derived(desired, field, changes_template)).cloned().collect()
        };
        let unowned = eligible(&self.leftovers.unowned);
        let mut foreign = eligible(&self.leftovers.foreign);
        let content = |object: &Value| diff::content(object.clone(), &desired.resource)["spec"].take();
        let is_changed = !self.declares_the_same() || content(after) != content(self.current);
        foreign.retain(|field| is_changed && field.get(after).is_some());
        ([self.reproducible(foreign).await, unowned.clone()].concat(), unowned)
    }

    /// Returns the `fields` that the server restores unchanged when they are removed from the live object: alone, or
    /// with a parent that the last manifest left out, since the server fills some in only along with that.
    async fn reproducible(&self, mut fields: Vec<Field>) -> Vec<Field> {
        let was_declared = |field: &Field| self.rules.is_new_to_us || self.owners.ours.at(field).is_some();
        let widened = |field: &Field| field.parent().filter(|it| !was_declared(it)).unwrap_or(field.clone());
        let alone = self.put_back(fields.clone(), Field::clone).await;
        fields.retain(|field| !alone.contains(field) && widened(field) != *field);
        [alone, self.put_back(fields, widened).await].concat()
    }

    async fn put_back(&self, mut fields: Vec<Field>, removed_for: impl Fn(&Field) -> Field) -> Vec<Field> {
        for _ in 0..ATTEMPTS {
            if fields.is_empty() {
                break;
            }
            let removed: Vec<_> = fields.iter().map(&removed_for).collect();
            match self.picture(&without(self.current.clone(), &removed)).await {
                Ok(derived) => {
                    fields.retain(|field| field.get(&derived) == field.get(self.current));
                    return fields;
                }
                Err(refusal) => {
                    let needed = leftovers::blamed(&fields, self.current, &refusal.fields);
                    if needed.is_empty() {
                        break;
                    }
                    fields.retain(|field| !needed.contains(field));
                }
            }
        }
        Vec::new()
    }

    /// Filters out the fields that a webhook sets only at creation, and so would not restore.
    async fn prove(&self, mut outdated: Vec<Field>, unproven: &[Field], derived: &Value) -> Vec<Field> {
        let mut doubtful: Vec<_> = outdated.extract_if(.., |field| unproven.contains(field)).collect();
        if !doubtful.is_empty() {
            match create_afresh(self.op, self.rules.desired, self.fitted.for_creation()).await {
                Some(fresh) => doubtful.retain(|field| field.get(&fresh) == field.get(derived)),
                None => doubtful = self.reproducible(doubtful).await,
            }
        }
        [outdated, doubtful].concat()
    }

    /// Finds the undeclared fields that make the update invalid, such as the old source of a volume.
    async fn unblock(&self, first: ApiError) -> Result<(Vec<Field>, Value), ApiError> {
        let candidates = [&self.leftovers.unowned[..], &self.leftovers.foreign].concat();
        let mut stale = Vec::new();
        let mut outcome = Err(first.clone());
        for _ in 0..ATTEMPTS {
            let Err(refusal) = &outcome else { break };
            let blamed = leftovers::blamed(&candidates, &self.sketch(&stale), &refusal.fields);
            if blamed.is_empty() || refusal.why != ApiErrorKind::Invalid {
                break;
            }
            stale.extend(blamed);
            outcome = self.picture(&self.sketch(&stale)).await;
        }
        let mut after = outcome.map_err(|last| if last.why == ApiErrorKind::Invalid { first } else { last })?;
        // Restore each field in turn, so that only the fields that block the update are removed.
        for field in stale.clone() {
            let fewer: Vec<_> = stale.iter().filter(|other| **other != field).cloned().collect();
            if field.get(&after) == field.get(self.current) {
                stale = fewer;
            } else if let Ok(accepted) = self.picture(&self.sketch(&fewer)).await {
                stale = fewer;
                after = accepted;
            }
        }
        Ok((stale, after))
    }

    /// The object that the update would hand to the server, before that fills in defaults.
    fn sketch(&self, stale: &[Field]) -> Value {
        let mut object = match &self.applied {
            Some((_, applied)) => applied.clone(),
            None => overlay::overlay(self.current, self.rules.body, Some(&self.owners.all)),
        };
        self.takeover(stale).predict(&mut object, self.rules.body);
        without(object, &self.leftovers.going(stale, self.current, self.rules.body))
    }

    /// Returns what the server would store for `object`, by a dry run.
    async fn picture(&self, object: &Value) -> Result<Value, ApiError> {
        let Desired { id, resource, .. } = self.rules.desired;
        let cluster = self.op.cluster.without_warnings();
        let patch = overlay::patch(self.current, object, resource.has_status).into();
        Ok(cluster.dry_run::<Live>(resource, &id.namespace, &id.name, Write::JsonPatch(&patch)).await?.object.value())
    }
}

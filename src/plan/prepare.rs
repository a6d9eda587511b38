//! From manifests to desired objects, or to the reasons why they cannot be applied.

use super::body::{self, Marks};
use super::desired::{Desired, DesiredSet, DriftRules};
use super::directives::{self, Directive, Directives};
use super::hook::{self, Hook};
use super::images;
use super::{adjust, blanks, chart, documents, kinds, managers, namespace, order};
use crate::health::HealthChecker;
use crate::model::chart::{Generated, RenderedChart};
use crate::model::id::split_api_version;
use crate::model::ledger::Entries;
use crate::model::parallel::side_by_side;
use crate::model::profile::Annotations;
use crate::model::{
    ApiResource, ChartPart, Code, Digest, Discovery, GroupKind, Manifest, Meta, ObjectId, Policy, Position, Redactor,
    Rendered, SyncError,
};
use serde_json::Value;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

pub const MAX_PROBLEMS: usize = 200;
/// How many objects are built at a time. A full batch is worth a second thread.
const BATCH: usize = 256;

pub struct Context<'a> {
    pub policy: &'a Policy,
    /// Empty when there is no cluster to ask.
    pub discovery: &'a Discovery,
    pub entries: &'a Entries,
    pub health_checker: &'a HealthChecker,
}

pub struct Builder<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) marks: Marks,
    pub(super) redactor: &'a Redactor,
    pub(super) generated: Vec<&'a Generated>,
    /// See `RenderedChart::create_only_crds`.
    create_only_crds: Vec<&'a String>,
    charts: &'a [RenderedChart],
    pub(super) defined: Discovery,
    /// The workloads that an autoscaler of the revision targets.
    pub(super) autoscaled: HashSet<ObjectId>,
    pub(super) rendered: Digest,
}

pub fn prepare(rendered: &Rendered, context: &Context<'_>) -> Result<DesiredSet, Vec<SyncError>> {
    let digest = rendered.digest();
    let mut set = DesiredSet { rendered: digest, ..DesiredSet::default() };
    let marks = Marks::of(context.policy);
    let defined = Discovery::default();
    let autoscaled = HashSet::new();
    let redactor = &rendered.redactor;
    let generated = rendered.charts.iter().flat_map(|it| &it.generated).collect();
    let create_only_crds = rendered.charts.iter().flat_map(|it| &it.create_only_crds).collect();
    let charts = &rendered.charts;
    let mut builder = Builder {
        context,
        marks,
        redactor,
        generated,
        create_only_crds,
        charts,
        defined,
        autoscaled,
        rendered: digest,
    };
    builder.read_ahead(rendered, &mut set);
    let mut problems = Vec::new();
    let mut places = HashMap::<ObjectId, Position>::with_capacity(rendered.manifests.len());
    let refused = |id: &ObjectId, manifest: &Manifest| {
        let limits = context.policy.limits.as_ref()?;
        // With no cluster to ask, a custom kind that is taken for namespaced may well not be.
        let is_guessed = context.discovery.all().next().is_none()
            && !kinds::is_built_in_group(&id.group)
            && builder.defined.versions(&id.group_kind()).is_empty()
            && documents::document(manifest, context.policy).is_none();
        let why = if is_guessed { limits.refusal_in_any_scope(id) } else { limits.refusal(id) }?;
        Some(SyncError::about(id, &manifest.position, Code::Manifest, why))
    };
    for (manifest, built) in
        rendered.manifests.chunks(BATCH).flat_map(|batch| batch.iter().zip(builder.build_all(batch)))
    {
        if let Some(Ok(document)) = documents::document(manifest, context.policy) {
            problems.extend(refused(&document.id, manifest));
            // Its own tool would delete all that it has deployed if it were pruned, so it is released.
            let was_applied = context.entries.contains_key(&document.id);
            set.documents.push(document);
            if !was_applied {
                continue;
            }
        }
        match built {
            Ok(desired)
                if !desired.directives.has(Directive::Skip)
                    && !desired.hook.as_ref().is_some_and(|hook| hook.is_never_applied())
                    && let Some(problem) = refused(&desired.id, manifest) =>
            {
                problems.push(problem)
            }
            Ok(desired) => problems.extend(set.add(desired, manifest, &mut places).err()),
            Err(problem) => problems.push(problem),
        }
    }
    set.hooks.iter().for_each(|hook| _ = places.entry(hook.id.clone()).or_insert_with(|| hook.source.clone()));
    if problems.is_empty() {
        problems.extend(emptied_files(rendered, context.entries, &places));
        problems.extend(order::check(&set.objects).err());
    }
    problems.truncate(MAX_PROBLEMS);
    if problems.is_empty() { Ok(set) } else { Err(problems) }
}

impl DesiredSet {
    /// `places` has where each object is declared, apart from the hooks of charts, which may share any name.
    pub(super) fn add(
        &mut self,
        mut desired: Desired,
        manifest: &Manifest,
        places: &mut HashMap<ObjectId, Position>,
    ) -> Result<(), SyncError> {
        if !desired.is_chart_hook()
            && let Some(first) = places.insert(desired.id.clone(), desired.source.clone())
        {
            let is_crds = |desired: &Desired| desired.chart == Some(ChartPart::Crds);
            return match self.objects.iter_mut().find(|earlier| earlier.id == desired.id) {
                // Helm installs a file of crds/ only where the object is missing.
                Some(_) if is_crds(&desired) => Ok(()),
                Some(earlier) if is_crds(earlier) && desired.hook.is_none() => {
                    *earlier = Arc::new(Desired { chart: earlier.chart, ..desired });
                    Ok(())
                }
                Some(earlier)
                    if earlier.chart.is_some() && earlier.chart == desired.chart && earlier.body == desired.body =>
                {
                    Ok(())
                }
                _ => Err(desired.problem(Code::Manifest, format!("it is also declared at {first}; remove one"))),
            };
        }
        let Some(hook) = &mut desired.hook else {
            self.objects.push(Arc::new(desired));
            return Ok(());
        };
        hook.namesakes = self.hooks.iter().filter(|earlier| earlier.id == desired.id).count();
        if hook.runs_on_delete() {
            // `delete` does not know the Sync's `readAs`, so the manifest records whether the hook is a chart's.
            let mut manifest = manifest.clone();
            manifest.chart = hook.chart.map(ChartPart::Templates);
            self.delete_hooks.push(manifest);
        }
        self.hooks.push(Arc::new(desired));
        Ok(())
    }
}

/// Errors for files that lost an owned object and have a non-manifest document, which probably means damage.
pub fn emptied_files(rendered: &Rendered, entries: &Entries, desired: &HashMap<ObjectId, Position>) -> Vec<SyncError> {
    let skipped: BTreeMap<_, _> = rendered.skipped.iter().map(|place| (&place.file, place)).collect();
    let lost = entries.iter().filter(|(id, entry)| entry.role.is_desired() && !desired.contains_key(id));
    let blamed: BTreeMap<_, _> = lost.filter_map(|(id, entry)| Some((*skipped.get(&entry.source.file)?, id))).collect();
    let problem = |(place, id)| {
        let advice = "restore the manifest, or remove the document to prune the object";
        SyncError::new(Code::Manifest, format!("{place} is no manifest, yet this file used to declare {id}; {advice}"))
    };
    blamed.into_iter().map(problem).collect()
}

impl Builder<'_> {
    /// Reads CRDs and autoscalers first, because they affect other objects wherever they are in the source.
    pub(super) fn read_ahead(&mut self, rendered: &Rendered, set: &mut DesiredSet) {
        let may_bear = |manifest: &&Manifest| {
            manifest.json().contains("\"CustomResourceDefinition\"") || manifest.json().contains("\"scaleTargetRef\"")
        };
        for object in rendered.manifests.iter().filter(may_bear).map(Manifest::value) {
            let Ok(meta) = body::metadata(&object) else { continue };
            let (group, _) = split_api_version(object["apiVersion"].as_str().unwrap_or_default());
            let id = ObjectId::new(group, object["kind"].as_str().unwrap_or_default(), "", &meta.name);
            if Directives::of(&meta).has(Directive::Skip) {
                continue;
            } else if id.is_crd() {
                for resource in kinds::defined_by(&object) {
                    set.defined.insert(resource.group_kind(), id.clone());
                    self.defined.add(resource);
                }
            } else if adjust::is_autoscaler(&id) {
                let policy = self.context.policy;
                let namespace = if meta.namespace.is_empty() { &policy.default_namespace } else { &meta.namespace };
                self.autoscaled.extend(adjust::scale_targets(&object["spec"], namespace, policy));
            }
        }
    }

    fn build_all(&self, batch: &[Manifest]) -> Vec<Result<Desired, SyncError>> {
        let build = |part: &[Manifest]| part.iter().map(|manifest| self.build(manifest)).collect::<Vec<_>>();
        if batch.len() < BATCH {
            return build(batch);
        }
        let (first, second) = batch.split_at(BATCH / 2);
        side_by_side("prepare", || build(first), || build(second)).into_iter().flatten().collect()
    }

    pub(super) fn build(&self, manifest: &Manifest) -> Result<Desired, SyncError> {
        let mut object = manifest.value();
        let kind = object["kind"].as_str().unwrap_or("object").to_owned();
        let named = object["metadata"]["name"].as_str().map(|name| format!("{kind}/{name}")).unwrap_or(kind);
        self.build_from(&mut object, manifest)
            .map_err(|what| SyncError::new(Code::Manifest, format!("{named} ({}): {what}", manifest.position)))
    }

    pub(super) fn build_from(&self, object: &mut Value, manifest: &Manifest) -> Result<Desired, String> {
        let policy = self.context.policy;
        let required = |field: &str| {
            object[field].as_str().filter(|text| !text.is_empty()).ok_or_else(|| format!("it has no {field}; add one"))
        };
        let (group, version) = split_api_version(required("apiVersion")?);
        let kind = GroupKind::new(group, required("kind")?);
        let template = if let Some(ChartPart::Templates(chart)) = manifest.chart { Some(chart) } else { None };
        let mut meta = body::metadata(object)?;
        documents::document(manifest, policy).transpose()?;
        if template.is_some() {
            hook::read_as_helm(&mut meta, policy.reads_as_argo);
        }
        directives::check_own(&meta.annotations)?;
        let (directives, hook, wave, depends_on) = match policy.profile.annotations {
            Annotations::Gardener => (Directives::of_gardener(&meta), None, 0, Vec::new()),
            Annotations::Deployers => {
                (Directives::of(&meta), Hook::of(&meta, template)?, order::wave(&meta)?, order::depends_on(&meta)?)
            }
        };
        let skipped = policy.expands.then(|| documents::skipped(&kind, self.context.discovery, &self.defined));
        let directives = skipped.flatten().map_or(directives, |why| directives.with(Directive::Skip).with(why));
        let is_create_only = manifest.chart == Some(ChartPart::Crds) && self.create_only_crds.contains(&&meta.name);
        let directives = if is_create_only { directives.with(Directive::CreateOnly) } else { directives };
        let directives = if policy.recreate { directives.with(Directive::Recreate) } else { directives };
        let hook = hook.filter(|_| !directives.has(Directive::Skip));
        let resource = self.resource(&kind, version, &meta);
        let id = self.identity(&resource, &meta, object, hook.is_some() || directives.has(Directive::Skip))?;
        let mut ignored = adjust::ignored_fields(&id, &meta, object, policy);
        ignored.extend(self.autoscaled.contains(&id).then(|| adjust::REPLICAS.into()));
        let ignored_managers = managers::named_for(&id, policy);
        let drift_rules = DriftRules::of(&id, policy);
        body::tidy(object, &id, &resource)?;
        namespace::add_metadata(object, &id, policy);
        if template.is_some() {
            blanks::empty_null_labels(object, &id);
        }
        match directives::is_ignored_by_gardener(&meta, policy) {
            true => self.marks.put_label_on(object),
            false => self.marks.put_on(object),
        }
        let health_checker = self.context.health_checker;
        let has_health_check =
            health_checker.needs_body(&kind, resource.has_status) && !health_checker.is_healthy_by_existing(object);
        let expires = id.is("batch", "Job") && object["spec"]["ttlSecondsAfterFinished"].is_number();
        let conceals = !id.is_secret() && self.redactor.is_within(object);
        let mut body = Vec::with_capacity(manifest.json().len() + 256);
        serde_json::to_writer(&mut body, object).map_err(|error| error.to_string())?;
        let overwrites = [u8::from(policy.force_overwrite_labels), u8::from(policy.force_overwrite_annotations)];
        let rules = ignored.iter().chain(&ignored_managers).map(String::as_bytes);
        // What was only created may differ from this body, so it must be compared once it is to be upgraded.
        let rules = rules.chain(is_create_only.then_some(&b"create-only"[..]));
        let digest = Digest::of([&body[..], &overwrites].into_iter().chain(rules));
        // Strip after the digest, which must match the ledger's for the same manifest, or an expired Job runs again.
        let blanked = blanks::strip(object, &id);
        let body = manifest.spliced(&if blanked.is_empty() {
            String::from_utf8_lossy(&body)
        } else {
            object.to_string().into()
        });
        let source = manifest.position.clone();
        let hook = hook.map(Box::new);
        let generated = self.generated.iter().filter(|it| chart::names(&it.id, &id));
        let generated = generated.flat_map(|it| it.fields.iter().cloned()).collect();
        let data_of = template.and_then(|at| self.charts.get(at as usize)).filter(|chart| {
            let is_generated = id.is_secret() && chart.generating_files.contains(&source.file);
            is_generated || id.is("", "PersistentVolumeClaim") || id.is("apps", "StatefulSet")
        });
        Ok(Desired {
            data_of: data_of.map(|chart| chart.release_id.clone()),
            id,
            resource,
            source,
            body,
            digest,
            directives,
            wave,
            depends_on,
            hook,
            chart: manifest.chart,
            generated,
            ignored,
            ignored_managers,
            drift_rules,
            blanked,
            has_health_check,
            expires,
            conceals,
            images: images::named(object).filter(|image| !conceals || !self.redactor.is_in(image)).collect(),
        })
    }

    pub(super) fn resource(&self, kind: &GroupKind, version: &str, meta: &Meta) -> Arc<ApiResource> {
        let discovery = self.context.discovery;
        if let Some(known) = self.defined.exact(kind, version).or(discovery.exact(kind, version)) {
            return known.clone();
        }
        let was_cluster_scoped =
            self.context.entries.contains_key(&ObjectId::new(&kind.group, &kind.kind, "", &meta.name));
        let namespaced = match self.defined.nearest(kind, version).or(discovery.nearest(kind, version)) {
            Some(other_version) => other_version.namespaced,
            None => !kinds::is_built_in_cluster_scoped(kind) && !was_cluster_scoped,
        };
        Arc::new(ApiResource { namespaced, ..ApiResource::known(&kind.group, version, &kind.kind, "") })
    }

    pub(super) fn identity(
        &self,
        resource: &ApiResource,
        meta: &Meta,
        object: &Value,
        may_be_nameless: bool,
    ) -> Result<ObjectId, String> {
        let name = match (meta.name.as_str(), object["metadata"]["generateName"].as_str()) {
            // The suffix is deterministic, so that the ledger can record the name before the object exists.
            ("", Some(prefix)) if may_be_nameless => {
                let suffix = Digest::of([self.rendered.as_ref(), object.to_string().as_bytes()]).short(8);
                prefix.chars().take(55).chain(suffix.chars()).collect()
            }
            ("", Some(_)) => return Err("only a hook may use generateName; give it metadata.name".into()),
            ("", None) => return Err("it has no metadata.name; add one".into()),
            (name, _) => name.to_owned(),
        };
        let policy = self.context.policy;
        let namespace = match meta.namespace.as_str() {
            _ if !resource.namespaced => "",
            "" => &policy.default_namespace,
            namespace => namespace,
        };
        let id = ObjectId::new(&resource.group, &resource.kind, namespace, &name);
        if name.starts_with("espalier.") && name.starts_with(&policy.owner.record_name()) {
            return Err("this name belongs to the ledger; choose another".into());
        }
        Ok(id)
    }
}

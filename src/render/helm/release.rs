//! Chooses a chart's release: the stored one, a new one, or one that is in the cluster already.

use super::overlaid::{self, Applied, Overlay};
use super::template::Renderer;
use super::{stored, version};
use crate::model::chart::{
    ChartHistory, ChartRecord, ChartRelease, Inputs, Operation, Output, OwnObjects, Purpose, RenderedChart,
};
use crate::model::{ChartPart, Code, Manifest, SyncError};
use crate::plan::chart::adoption::{self, HelmRelease, Presence};
use crate::plan::chart::generated::{self, RenderedTwice};
use crate::plan::chart::releases::{self, Course};
use crate::plan::chart::{id_as_written, version_of};
use crate::render::options::ChartCluster;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How often to compare. Two renders may agree by chance, as in the order of map keys, making a third seem changed.
const COMPARISONS: usize = 3;

pub struct Releaser<'a> {
    pub renderer: &'a Renderer<'a>,
    pub history: &'a ChartHistory,
    pub inputs: Inputs,
    /// The Sync's merged values.
    pub values: &'a Value,
    /// The chart's name, if the Sync has several charts and so a Helm release must be matched by name.
    pub one_of_several: Option<&'a str>,
    pub overlay: Option<&'a dyn Overlay>,
}

/// A render, paired with a second one that reveals which values are generated.
struct Trial {
    release: ChartRelease,
    own_objects: OwnObjects,
    manifests: Vec<Manifest>,
    pairs: Vec<RenderedTwice>,
    applied: Applied,
}

/// For each manifest of a trial, the matching object in the cluster or in Helm's release.
type Counterparts = Vec<Option<Value>>;

impl Releaser<'_> {
    /// Renders or reuses the chart's release. The caller fills in the folder and name.
    pub fn release(&self, record: Option<&ChartRecord>) -> Result<RenderedChart, SyncError> {
        let Some(cluster) = self.renderer.ctx.options.cluster() else {
            return self.fresh(self.numbered(Operation::Install, 1));
        };
        let Some(record) = record else { return self.first(cluster) };
        let (operation, revision) = releases::next(record);
        let next = self.numbered(operation, revision);
        let course = releases::course(record, self.inputs, self.history);
        let (Course::Reuse(earlier) | Course::Compare(earlier)) = course else {
            return self.anew(cluster, record, next);
        };
        let same = self.numbered(earlier.operation, earlier.revision);
        let is_unchanged = course == Course::Reuse(earlier) || self.history.purpose == Purpose::Recall;
        let Some(output) = cluster.output(earlier)? else {
            let found =
                if is_unchanged { self.restore(cluster, &same)? } else { self.recover(cluster, &[same], next)? };
            return Ok(RenderedChart { is_output_lost: true, ..found });
        };
        match &output.files {
            _ if is_unchanged => Ok(chart_of(same, output)),
            Some(files) if self.renderer.survey.may_derive_from_change(files) => self.anew(cluster, record, next),
            Some(files) => match self.is_alike_with(files, &next) {
                Ok(true) => Ok(chart_of(same, output)),
                Ok(false) => self.anew(cluster, record, next),
                // A chart may fail on every upgrade, as when it requires an existing password.
                Err(_) if self.is_alike_with(files, &same) == Ok(true) => Ok(chart_of(same, output)),
                Err(problem) => Err(problem),
            },
            None => self.recover(cluster, &[same], next),
        }
    }

    /// Renders the release that follows those of `record`. If `lookup` cannot find the chart's own objects, it cannot
    /// keep their passwords, so every generated value is kept for it.
    fn anew(
        &self,
        cluster: &dyn ChartCluster,
        record: &ChartRecord,
        next: ChartRelease,
    ) -> Result<RenderedChart, SyncError> {
        let survey = self.renderer.survey;
        let may_have_moved = record.is_overlaid && survey.may_look_up() && survey.may_generate();
        if !self.may_miss_own_objects() && !may_have_moved {
            return self.fresh(next);
        }
        let trial = self.trial(next, OwnObjects::Shown)?;
        // The overlay may give the objects new names in the same step, and then only the stored output has the values.
        let stored = record.releases().next().map(|earlier| cluster.output(earlier)).transpose()?.flatten();
        let stored: Vec<_> = stored.iter().flat_map(|output| &output.manifests).map(Manifest::value).collect();
        let earlier = |pair: &RenderedTwice| stored.iter().find(|it| id_as_written(it) == id_as_written(&pair.first));
        let found: Vec<_> = self.live(cluster, &trial)?.into_iter().zip(&trial.pairs).collect();
        let is_elsewhere = |(live, pair): &(Option<Value>, &RenderedTwice)| {
            live.is_none() && pair.first != pair.second && is_object(&pair.first) && earlier(pair).is_some()
        };
        if !(self.misses_own_objects(&trial) || may_have_moved && found.iter().any(is_elsewhere)) {
            return self.marked(trial.release, trial.manifests);
        }
        let in_use = found.into_iter().map(|(live, pair)| live.or_else(|| earlier(pair).cloned())).collect();
        Ok(self.upgrade(&in_use, trial))
    }

    fn may_miss_own_objects(&self) -> bool {
        let survey = self.renderer.survey;
        (self.overlay.is_some() || self.renderer.is_blind()) && survey.may_look_up() && survey.may_generate()
    }

    fn misses_own_objects(&self, trial: &Trial) -> bool {
        let namespace = &self.renderer.ctx.options.namespace;
        let is_displaced = |(pair, applied): (&RenderedTwice, &Option<Value>)| {
            let Some((applied, overlay)) = applied.as_ref().zip(self.overlay) else { return false };
            overlaid::is_displaced(&pair.first, namespace, applied, overlay.default_namespace())
        };
        self.may_miss_own_objects()
            && (self.renderer.is_blind() || trial.pairs.iter().zip(&trial.applied).any(is_displaced))
    }

    /// Whether the chart renders the same with the earlier `files` as with its current ones. Both are rendered now, so
    /// that changes in the cluster do not count.
    fn is_alike_with(&self, files: &BTreeMap<String, String>, next: &ChartRelease) -> Result<bool, SyncError> {
        for _ in 0..if self.renderer.survey.may_generate() { COMPARISONS } else { 1 } {
            let trial = self.trial(next.clone(), OwnObjects::Shown)?;
            match self.renderer.with_files(next, files) {
                Ok(then) if generated::is_alike(&trial.manifests, &trial.pairs, &then) => return Ok(true),
                Err(problem) if problem.code != Code::Render => return Err(problem),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Renders `release` again, keeping the generated values that are live. Any other difference is drift.
    fn restore(&self, cluster: &dyn ChartCluster, release: &ChartRelease) -> Result<RenderedChart, SyncError> {
        let trial = match self.attempts(release).next() {
            Some(trial) => trial,
            None => self.trial(release.clone(), OwnObjects::Shown)?,
        };
        Ok(self.keep(&self.live(cluster, &trial)?, trial))
    }

    /// Installs or adopts a chart that has no release in the ledger.
    fn first(&self, cluster: &dyn ChartCluster) -> Result<RenderedChart, SyncError> {
        if let Some(helms) = self.helm_release(cluster)? {
            let objects = helms.manifests.iter().filter(|it| !adoption::is_hook(it));
            let helm_objects = objects.map(|it| (id_as_written(it), version_of(it).into())).collect();
            return Ok(RenderedChart { helm_objects, ..self.adopt_from_helm(cluster, &helms)? });
        }
        let install = self.numbered(Operation::Install, 1);
        let manifests = self.renderer.once(&install, OwnObjects::Shown)?;
        let applied = self.applied(&manifests)?.into_iter().zip(&manifests);
        let templated = applied.filter(|(_, manifest)| manifest.chart != Some(ChartPart::Crds));
        let objects: Vec<_> = templated.filter_map(|(it, _)| it).filter(adoption::counts_for_presence).collect();
        match adoption::presence(&cluster.objects(&objects.iter().collect::<Vec<_>>())?) {
            Presence::None => self.marked(install, manifests),
            Presence::Few => {
                let trial = self.trial(install, OwnObjects::Shown)?;
                Ok(self.keep(&self.live(cluster, &trial)?, trial))
            }
            Presence::Installed => {
                let guesses = [1, 2].map(|revision| self.numbered(Operation::Adoption, revision));
                self.recover(cluster, &guesses, self.numbered(Operation::Upgrade, 2))
            }
        }
    }

    /// Uses the first of `guesses` that matches the live objects, or else `next`. Generated values are kept either way,
    /// since the values that the objects were made from are unknown.
    fn recover(
        &self,
        cluster: &dyn ChartCluster,
        guesses: &[ChartRelease],
        next: ChartRelease,
    ) -> Result<RenderedChart, SyncError> {
        for trial in guesses.iter().flat_map(|guess| self.attempts(guess)) {
            let live = self.live(cluster, &trial)?;
            if self.is_live(&trial, &live)? {
                return Ok(self.keep(&live, trial));
            }
        }
        let trial = self.trial(next, OwnObjects::Shown)?;
        Ok(self.upgrade(&self.live(cluster, &trial)?, trial))
    }

    /// Helm's release of this chart, if Helm still manages any of its objects.
    fn helm_release(&self, cluster: &dyn ChartCluster) -> Result<Option<HelmRelease>, SyncError> {
        let options = self.renderer.ctx.options;
        let storage = options.helm.as_ref().and_then(|it| it.storage_namespace.as_deref().or(it.namespace.as_deref()));
        let found = cluster.helm_release(options.release_name(), storage)?.and_then(|stored| stored::decode(&stored));
        let Some(found) = found.filter(|it| self.one_of_several.is_none_or(|chart| chart == it.chart)) else {
            return Ok(None);
        };
        let objects: Vec<_> = found.manifests.iter().filter(|it| !adoption::is_hook(it)).collect();
        let is_helms = |live: &Value| adoption::is_of_release(live, options.release_name(), &options.namespace);
        Ok(cluster.objects(&objects)?.iter().flatten().any(is_helms).then_some(found))
    }

    fn adopt_from_helm(&self, cluster: &dyn ChartCluster, helms: &HelmRelease) -> Result<RenderedChart, SyncError> {
        let same = self.numbered(Operation::Adoption, helms.revision);
        // Flux's suffix may hold an earlier commit, or a counter that only its cluster knows.
        let own_version = self.renderer.version.borrow().clone();
        if own_version.as_ref().is_some_and(|own| version::bare(own) == version::bare(&helms.version)) {
            self.renderer.version.replace(Some(helms.version.clone()));
        }
        for trial in helms.is_deployed.then(|| self.attempts(&same)).into_iter().flatten() {
            let theirs: Counterparts = trial.counterparts_in(helms);
            let is_same = |ours: &Value, theirs: &Value| adoption::is_same(ours, theirs, self.has_variables());
            let live = self.live(cluster, &trial)?;
            // A Secret that `lookup` would have kept must not go back to what it was at the install.
            let keeps_secrets = |ours: &Value, live: &Value| {
                !id_as_written(ours).is_secret() || adoption::is_within(ours, live, self.has_variables())
            };
            if self.agrees(&trial, &theirs, |_| true, is_same)?
                && (trial.own_objects == OwnObjects::Shown || self.agrees(&trial, &live, is_object, keeps_secrets)?)
            {
                // Someone may have changed a password since, and a hook's object may be gone.
                let in_use = live.into_iter().zip(theirs).map(|(live, theirs)| live.or(theirs)).collect();
                return Ok(self.keep(&in_use, trial));
            }
        }
        self.renderer.version.replace(own_version);
        let upgrade = self.numbered(Operation::Upgrade, helms.revision.saturating_add(1));
        // Flux bakes values files into the chart's defaults, so the values that it has Helm store say too little.
        let has_flux_label = |it: &Value| it["metadata"]["labels"]["helm.toolkit.fluxcd.io/name"].is_string();
        let objects: Vec<_> = helms.manifests.iter().filter(|it| is_object(it)).collect();
        let has_other_values =
            helms.values != *self.values && !cluster.objects(&objects)?.iter().flatten().any(has_flux_label);
        if has_other_values && !self.may_miss_own_objects() {
            return self.fresh(upgrade);
        }
        let trial = self.trial(upgrade, OwnObjects::Shown)?;
        if has_other_values && !self.misses_own_objects(&trial) {
            return self.marked(trial.release, trial.manifests);
        }
        Ok(self.upgrade(&self.live(cluster, &trial)?, trial))
    }

    /// The ways in which `release` may have been rendered; failed renders are skipped. An install is first tried with
    /// its own objects hidden from `lookup`: they did not exist then, and a chart may omit an object that it finds.
    fn attempts(&self, release: &ChartRelease) -> impl Iterator<Item = Trial> {
        let blind = release.is_install() && self.renderer.survey.may_look_up();
        let ways = blind.then_some(OwnObjects::Hidden).into_iter().chain([OwnObjects::Shown]);
        ways.filter_map(|own_objects| self.trial(release.clone(), own_objects).ok())
    }

    fn is_live(&self, trial: &Trial, live: &Counterparts) -> Result<bool, SyncError> {
        self.agrees(trial, live, is_object, |ours, live| adoption::is_within(ours, live, self.has_variables()))
    }

    /// Whether each manifest that `counts` has a counterpart, and `fits` it after taking over its generated values.
    fn agrees(
        &self,
        trial: &Trial,
        others: &Counterparts,
        counts: fn(&Value) -> bool,
        fits: impl Fn(&Value, &Value) -> bool,
    ) -> Result<bool, SyncError> {
        let kept = trial.with(trial.keeping(others));
        let applied = if kept == trial.manifests { trial.applied.clone() } else { self.applied(&kept)? };
        Ok(kept.iter().zip(applied).zip(others).all(|((manifest, applied), other)| {
            // Helm neither records nor upgrades crds/.
            let Some(applied) = applied.filter(|it| manifest.chart != Some(ChartPart::Crds) && counts(it)) else {
                return true;
            };
            // Helm 3 passes no hook through a post-renderer.
            let fits_as_hook = |other| self.overlay.is_some() && !is_object(&applied) && fits(&manifest.value(), other);
            other.as_ref().is_some_and(|other| fits(&applied, other) || fits_as_hook(other))
        }))
    }

    fn applied(&self, manifests: &[Manifest]) -> Result<Applied, SyncError> {
        match self.overlay {
            Some(overlay) => overlay.apply(manifests, &self.renderer.secrets()),
            None => Ok(manifests.iter().map(|manifest| Some(manifest.value())).collect()),
        }
    }

    fn has_variables(&self) -> bool {
        self.renderer.ctx.options.variables.is_some()
    }

    fn live(&self, cluster: &dyn ChartCluster, trial: &Trial) -> Result<Counterparts, SyncError> {
        let mut found = cluster.objects(&trial.applied.iter().flatten().collect::<Vec<_>>())?.into_iter();
        let as_written = |(applied, pair): (&Option<Value>, &RenderedTwice)| {
            let live = applied.as_ref().and_then(|_| found.next())??;
            Some(generated::as_written(live, &pair.first, self.has_variables()))
        };
        Ok(trial.applied.iter().zip(&trial.pairs).map(as_written).collect())
    }

    fn fresh(&self, release: ChartRelease) -> Result<RenderedChart, SyncError> {
        let manifests = self.renderer.once(&release, OwnObjects::Shown)?;
        self.marked(release, manifests)
    }

    /// Builds the result and, for a preview only, marks which values are generated.
    fn marked(&self, release: ChartRelease, manifests: Vec<Manifest>) -> Result<RenderedChart, SyncError> {
        let mut generated = Vec::new();
        if self.history.purpose == Purpose::Preview {
            let again = self.renderer.again(&release, OwnObjects::Shown, &manifests)?;
            generated = generated::find(&generated::pair(&manifests, &again));
        }
        Ok(RenderedChart { generated, ..chart_of(release, self.renderer.output(manifests, Vec::new())) })
    }

    fn trial(&self, release: ChartRelease, own_objects: OwnObjects) -> Result<Trial, SyncError> {
        let manifests = self.renderer.once(&release, own_objects)?;
        let pairs = generated::pair(&manifests, &self.renderer.again(&release, own_objects, &manifests)?);
        Ok(Trial { release, own_objects, applied: self.applied(&manifests)?, manifests, pairs })
    }

    /// Finishes the trial, keeping the generated values from `in_use`.
    fn keep(&self, in_use: &Counterparts, trial: Trial) -> RenderedChart {
        self.finish(trial.keeping(in_use), trial)
    }

    /// Like `keep`, but also renews checksums, if the release changes a Secret or ConfigMap.
    fn upgrade(&self, in_use: &Counterparts, trial: Trial) -> RenderedChart {
        let mut kept = trial.keeping(in_use);
        if kept.iter().zip(in_use).any(|(kept, in_use)| adoption::changes_data(kept, in_use.as_ref())) {
            kept.iter_mut().zip(&trial.pairs).for_each(|(kept, pair)| adoption::renew_checksums(kept, &pair.first));
        }
        self.finish(kept, trial)
    }

    fn finish(&self, kept: Vec<Value>, trial: Trial) -> RenderedChart {
        let taken = |(kept, pair): (&Value, &RenderedTwice)| {
            let rendered = generated::secret_values(&pair.first);
            generated::secret_values(kept).into_iter().filter(move |value| !rendered.contains(value))
        };
        let secrets = kept.iter().zip(&trial.pairs).flat_map(taken).collect();
        chart_of(trial.release.clone(), self.renderer.output(trial.with(kept), secrets))
    }

    fn numbered(&self, operation: Operation, revision: u64) -> ChartRelease {
        ChartRelease { inputs: self.inputs, operation, revision, ..ChartRelease::default() }
    }
}

impl Trial {
    fn keeping(&self, in_use: &Counterparts) -> Vec<Value> {
        generated::keep(&self.pairs, in_use)
    }

    /// Helm has stored each manifest as a post-renderer left it, or else as the chart rendered it.
    fn counterparts_in(&self, helms: &HelmRelease) -> Counterparts {
        let counterpart = |(pair, applied): (&RenderedTwice, &Option<Value>)| {
            let changed = applied.as_ref().filter(|applied| id_as_written(applied) != id_as_written(&pair.first));
            let changed = changed.map(|it| RenderedTwice { first: it.clone(), second: it.clone() });
            changed.and_then(|changed| helms.counterpart(&changed)).or_else(|| helms.counterpart(pair)).cloned()
        };
        self.pairs.iter().zip(&self.applied).map(counterpart).collect()
    }

    fn with(&self, bodies: Vec<Value>) -> Vec<Manifest> {
        let with = |((manifest, pair), body): ((&Manifest, &RenderedTwice), Value)| match pair.first == body {
            true => manifest.clone(),
            false => manifest.with_body(&body),
        };
        self.manifests.iter().zip(&self.pairs).zip(bodies).map(with).collect()
    }
}

fn is_object(manifest: &Value) -> bool {
    !adoption::is_hook(manifest)
}

fn chart_of(release: ChartRelease, output: Output) -> RenderedChart {
    let release = ChartRelease { output: output.digest(), ..release };
    RenderedChart { release, output: Arc::new(output), ..RenderedChart::default() }
}
